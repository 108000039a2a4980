//! What a session has prepared with `PREPARE name FROM …`, so that an `EXECUTE` is judged as the
//! statement that it runs.

use std::collections::HashMap;

use bytes::Bytes;

use super::Subject;
use super::bulk::{self, PER_STATEMENT};
use super::reader::{MAX_NAME, Source};
use crate::sql::{Batch, Effect};
use crate::workload::Patterns;

#[derive(Default)]
pub(super) struct Names {
    entries: HashMap<String, Entry>,
    /// How many programs the session has run. Each may have given any name another text.
    programs: u64,
    weight: usize,
}

pub(super) struct Entry {
    /// `None` where only the server knows what the name stands for.
    source: Option<Source>,
    /// Read at the first use, so that many uses of a long text cost no more than one.
    subjects: Box<[Subject]>,
    /// How many programs had run before it was prepared.
    programs: u64,
    weight: usize,
}

impl Names {
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Takes in a statement that was started, or that comes earlier in the same packet.
    pub fn follow(&mut self, subject: &Subject, succeeded: bool) {
        match &subject.effect {
            Effect::Prepare { name, sql } if succeeded => {
                self.forget(name);
                let entry = Entry {
                    source: sql.as_deref().map(|sql| Source {
                        sql: Bytes::copy_from_slice(sql),
                        database: subject.pattern.database().into(),
                        dialect: subject.dialect,
                    }),
                    subjects: Box::default(),
                    programs: self.programs,
                    weight: bulk::copied(&subject.effect) + PER_STATEMENT,
                };
                self.weight += entry.weight;
                self.entries.insert(name.clone(), entry);
            }
            Effect::Deallocate { name } if succeeded => self.forget(name),
            _ if !self.entries.is_empty() && subject.pattern.shape().is_program => {
                self.programs += 1
            }
            _ => {}
        }
    }

    fn forget(&mut self, name: &str) {
        self.weight -= self.entries.remove(name).map_or(0, |entry| entry.weight);
    }

    /// Also says whether no program has run since the name was given.
    pub fn get(&mut self, name: &str) -> Option<(&mut Entry, bool)> {
        let entry = self.entries.get_mut(name)?;
        let is_sure = entry.programs == self.programs;
        Some((entry, is_sure))
    }
}

impl Entry {
    /// Appends what `execute` runs, and says whether that is known.
    pub fn stand_in_for(
        &mut self,
        execute: &Subject,
        patterns: &Patterns,
        out: &mut Vec<Subject>,
    ) -> bool {
        let is_retired = |subject: &Subject| subject.pattern.is_retired();
        if self.subjects.is_empty() || self.subjects.iter().any(is_retired) {
            let read = self.source.as_ref().map(|source| read(source, patterns));
            self.subjects = read.unwrap_or_default();
            self.source.take_if(|_| self.subjects.is_empty());
        }
        out.extend(self.subjects.iter().map(|subject| Subject {
            ordinal: execute.ordinal,
            hint: execute.hint.or(subject.hint),
            ..subject.clone()
        }));
        !self.subjects.is_empty()
    }
}

/// Nothing for a text that no server would prepare. Every `EXECUTE` of it would multiply its size.
fn read(source: &Source, patterns: &Patterns) -> Box<[Subject]> {
    bulk::without_stalling(source.sql.len(), || {
        let mut batch = Batch::default();
        batch.scan(&source.sql, source.dialect);
        let statements = batch.statements();
        let mut effects = statements
            .iter()
            .filter(|it| !it.extra)
            .map(|it| &it.effect);
        match (effects.next(), effects.next()) {
            (Some(effect), None) if *effect != Effect::Wlm && bulk::copied(effect) <= MAX_NAME => {}
            _ => return Box::default(),
        }
        let Source {
            sql,
            database,
            dialect,
        } = source;
        let subject = |it| Subject::new(&batch, it, patterns, sql, database, *dialect);
        statements.iter().map(subject).collect()
    })
}
