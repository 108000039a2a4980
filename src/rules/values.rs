//! Reads the value of a property off a statement's facts.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;
use std::time::Duration;

use smallvec::SmallVec;

use super::property::{Field, Property, Type};
use crate::notation::{micros, show_duration, show_size};
use crate::workload::Facts;

pub struct PropertyValues<'a> {
    facts: &'a Facts<'a>,
    pattern_text: OnceCell<Cow<'a, [u8]>>,
}

/// One value of a text property.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub bytes: &'a [u8],
    /// A table is offered twice: as `t`, and with this set as `db.t`.
    pub is_qualified: bool,
}

impl<'a> PropertyValues<'a> {
    pub fn new(facts: &'a Facts<'a>) -> Self {
        let pattern_text = OnceCell::new();
        Self {
            facts,
            pattern_text,
        }
    }

    pub fn facts(&self) -> &Facts<'a> {
        self.facts
    }

    pub fn address(&self) -> IpAddr {
        self.facts.client.address.to_canonical()
    }

    /// `None` if the figure is not known yet, or the field is not a number.
    pub fn number(&self, field: Field) -> Option<u64> {
        let Facts {
            pattern, progress, ..
        } = self.facts;
        match field {
            Field::Kind => Some(pattern.shape().kind.code().into()),
            Field::Hash => Some(pattern.hash().0.cast_unsigned()),
            Field::Priority => Some(self.facts.priority.get().into()),
            Field::Count => Some(pattern.count()),
            Field::History(measure, stat) => pattern.figure(measure, stat),
            Field::Queued => progress.queued.map(micros),
            Field::Executing => progress.executing.map(micros),
            Field::Submitted => progress.submitted.map(micros),
            Field::Memory => progress.peak_memory,
            Field::Rows => progress.rows,
            Field::Bytes => progress.bytes,
            Field::LockWait => progress.lock_wait.map(micros),
            Field::Idle => progress.session.idle.map(micros),
            Field::Transaction => progress.session.transaction.map(micros),
            Field::Blocking => progress.session.blocking.map(micros),
            Field::Blocked => progress.session.blocked.map(u64::from),
            _ => None,
        }
    }

    /// Whether any value of a text field passes. Stops at the first that does.
    pub fn any_text(&self, field: Field, mut passes: impl FnMut(Text) -> bool) -> bool {
        let Facts {
            client,
            pattern,
            sql,
            ..
        } = self.facts;
        let mut offer = |bytes: &[u8], is_qualified| {
            passes(Text {
                bytes,
                is_qualified,
            })
        };
        match field {
            Field::User => offer(client.user.as_bytes(), false),
            Field::Source => offer(client.source.as_bytes(), false),
            Field::Database => offer(pattern.database().as_bytes(), false),
            Field::Sql => offer(sql, false),
            Field::Pattern => offer(
                self.pattern_text.get_or_init(|| self.facts.pattern_text()),
                false,
            ),
            Field::Tags => self.facts.tags().any(|tag| offer(tag.as_bytes(), false)),
            Field::Table => pattern.shape().tables.iter().any(|table| {
                let database = table.database.as_deref().unwrap_or(pattern.database());
                let mut qualified = SmallVec::<u8, 160>::from(database.as_bytes());
                qualified.push(b'.');
                qualified.extend(table.name.as_bytes());
                offer(table.name.as_bytes(), false) || offer(&qualified, true)
            }),
            _ => false,
        }
    }

    /// The value in words. `None` for texts of SQL, which are long and may hold literals.
    pub fn show(&self, property: &Property) -> Option<String> {
        let Facts {
            pattern, priority, ..
        } = self.facts;
        let figure = |show: fn(u64) -> String| {
            let number = self.number(property.field);
            number.map_or_else(|| "not known yet".into(), show)
        };
        Some(match property.value_type {
            Type::Sql => return None,
            Type::Name | Type::Identifier => self.show_texts(property.field),
            Type::Address => self.address().to_string(),
            Type::Kind => pattern.shape().kind.name().into(),
            Type::Hash => pattern.hash().to_string(),
            Type::Priority => priority.to_string(),
            Type::Count => figure(|count| count.to_string()),
            Type::Time => figure(|micros| show_duration(Duration::from_micros(micros))),
            Type::Size => figure(show_size),
        })
    }

    fn show_texts(&self, field: Field) -> String {
        const SHOWN: usize = 8;
        let mut texts = Vec::new();
        self.any_text(field, |text| {
            if text.is_qualified == (field == Field::Table) && !text.bytes.is_empty() {
                let text = String::from_utf8_lossy(text.bytes);
                texts.push(crate::notation::excerpt(
                    text.strip_prefix('.').unwrap_or(&text),
                ));
            }
            texts.len() > SHOWN
        });
        if let Some(beyond) = texts.get_mut(SHOWN) {
            *beyond = "…".into();
        }
        if texts.is_empty() {
            "empty".into()
        } else {
            texts.join(", ")
        }
    }
}
