//! A predicate: conditions joined by `&&`, and how its text is read.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use super::condition::Condition;
use super::error::{Error, unknown};
use super::operator::{OPERATORS, Operator, split_word};
use super::property::{Field, PROPERTIES, Property, Stage, Type};
use crate::notation::excerpt;
use crate::workload::Measure;

const AND: &str = "&&";

/// Says what is wrong with an unquoted value, if anything.
type Advise = fn(&Property, Operator, &str) -> Option<&'static str>;

/// Cheap to clone: clones share their compiled regexes. Prints as it was typed.
#[derive(Clone, Debug)]
pub struct Predicate {
    conditions: Arc<[Arc<Condition>]>,
}

impl Predicate {
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::read(text, likely_mistake)
    }

    /// For text that was accepted before. What counts as a likely mistake can grow.
    pub fn parse_stored(text: &str) -> Result<Self, Error> {
        Self::read(text, |_, _, _| None)
    }

    fn read(text: &str, advise: Advise) -> Result<Self, Error> {
        let mut conditions = Vec::new();
        let mut rest = text;
        loop {
            let (condition, after) = read_condition(rest.trim_start(), advise)?;
            conditions.push(Arc::new(condition));
            match after.trim_start().strip_prefix(AND) {
                Some(next) => rest = next,
                None if after.trim().is_empty() => break,
                None => return Err(expected("&& or the end", after)),
            }
        }
        let conditions = conditions.into();
        Ok(Self { conditions })
    }

    /// The latest stage among its properties.
    pub fn stage(&self) -> Stage {
        let stages = self.conditions.iter().map(|it| it.property.stage());
        stages.max().unwrap_or(Stage::BeforeQueueing)
    }

    /// Whether it reads memory, which only the control connection can sample.
    pub fn needs_memory(&self) -> bool {
        let mut fields = self.conditions.iter().map(|it| it.property.field);
        fields.any(|it| matches!(it, Field::Memory | Field::History(Measure::PeakMemory, _)))
    }

    /// Whether it reads the server's lock waits.
    pub fn needs_lock_waits(&self) -> bool {
        let mut fields = self.conditions.iter().map(|it| it.property.field);
        fields.any(|it| matches!(it, Field::LockWait | Field::Blocking | Field::Blocked))
    }

    /// Whether an idle session has all that it reads. `has_run` says that it has a last statement.
    pub fn suits_idle_session(&self, has_run: bool) -> bool {
        let mut properties = self.conditions.iter().map(|it| it.property);
        properties.all(|it| it.is_known_when_idle(has_run))
    }

    /// Whether it can hold for an idle session only.
    pub(super) fn needs_idle_session(&self) -> bool {
        (self.conditions.iter()).any(|it| it.property.field == Field::Idle)
    }

    /// The `predicate` column of `list_rule`.
    pub fn to_json(&self) -> String {
        let conditions = self.conditions.iter().map(|it| {
            serde_json::json!({
                "property": it.property.path(),
                "value": it.value,
                "operator": it.operator.name(),
            })
        });
        serde_json::Value::from_iter(conditions).to_string()
    }

    pub(super) fn conditions(&self) -> &[Arc<Condition>] {
        &self.conditions
    }
}

impl FromStr for Predicate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<&str> = self.conditions.iter().map(|it| &*it.text).collect();
        f.write_str(&texts.join(" && "))
    }
}

impl PartialEq for Predicate {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

fn read_condition(text: &str, advise: Advise) -> Result<(Condition, &str), Error> {
    let (name, rest) = split_word(text);
    if name.is_empty() {
        return Err(expected("a property", text));
    }
    let names = PROPERTIES.iter().map(|it| it.name);
    let property = Property::named(name).ok_or_else(|| unknown("property", name, names))?;
    let (operator, mut rest) = Operator::read(rest).ok_or_else(|| {
        let symbols = OPERATORS.map(|it| it.1).join(", ");
        expected(&format!("an operator ({symbols}) after {name}"), rest)
    })?;
    let mut values = Vec::new();
    loop {
        let (value, after) = read_value(property, operator, rest.trim_start(), advise)?;
        values.push(value);
        rest = after;
        match after.trim_start().strip_prefix(',') {
            Some(next) if operator.takes_list() => rest = next,
            _ => break,
        }
    }
    let typed = text[..text.len() - rest.len()].trim_end();
    Ok((Condition::new(property, operator, &values, typed)?, rest))
}

fn read_value<'a>(
    property: &Property,
    operator: Operator,
    text: &'a str,
    advise: Advise,
) -> Result<(String, &'a str), Error> {
    if let Some(quote) = text.chars().next().filter(|c| matches!(c, '"' | '\'')) {
        return read_quoted(text, quote);
    }
    let ends_here = |&(at, c): &(usize, char)| {
        text[at..].starts_with(AND) || (c == ',' && operator.takes_list())
    };
    let end = text
        .char_indices()
        .find(ends_here)
        .map_or(text.len(), |it| it.0);
    let (value, rest) = (text[..end].trim_end(), &text[end..]);
    if value.is_empty() {
        return Err(expected(&format!("a value for {}", property.name), text));
    }
    let Some(advice) = advise(property, operator, value) else {
        return Ok((value.into(), rest));
    };
    let value = excerpt(value);
    Err(Error::Syntax(format!(
        "in the predicate at {value}: {advice}; if this is all one value, put it in double quotes"
    )))
}

/// Each of these would make a rule that is accepted and then never matches.
fn likely_mistake(property: &Property, operator: Operator, value: &str) -> Option<&'static str> {
    let is_plain = property.value_type != Type::Sql && !operator.is_search();
    Some(if hides_a_condition(value) {
        "conditions are joined by && only, so write one rule for each alternative"
    } else if is_plain && value.contains(',') {
        "a list takes in or not in"
    } else if is_plain && value.starts_with(['(', '[']) {
        "a list takes no brackets"
    } else if is_plain && property.value_type == Type::Identifier && value.contains(['*', '%']) {
        "a wildcard takes like and %"
    } else if is_plain && property.field == Field::User && is_account(value) {
        "user is the name without a host; test the address with source_ip"
    } else {
        return None;
    })
}

/// A doubled quote stands for one. Backslashes stay, for the sake of regexes.
fn read_quoted(text: &str, quote: char) -> Result<(String, &str), Error> {
    let mut value = String::new();
    let mut rest = &text[1..];
    loop {
        let unclosed = || expected("a closing quote", text);
        let (part, after) = rest.split_once(quote).ok_or_else(unclosed)?;
        value.push_str(part);
        match after.strip_prefix(quote) {
            Some(more) => rest = more,
            None => return Ok((value, after)),
        }
        value.push(quote);
    }
}

/// As in `ann@localhost` or `ann@10.%`, but not `ann@example.com`, which may well be a name.
fn is_account(value: &str) -> bool {
    value.rsplit_once('@').is_some_and(|(_, host)| {
        host.contains('%') || host.contains("localhost") || host.parse::<IpAddr>().is_ok()
    })
}

/// As in `a || user=b` or `a and user=b`.
fn hides_a_condition(value: &str) -> bool {
    let lower = value.to_ascii_lowercase().replace(char::is_whitespace, " ");
    let joints = ["|", "&", ",", ";", " or ", " and "].into_iter();
    let mut tails = joints.flat_map(|joint| lower.split(joint).skip(1));
    tails.any(|tail| {
        let (name, rest) = split_word(tail);
        Property::named(name).is_some() && Operator::read(rest).is_some()
    })
}

fn expected(what: &str, at: &str) -> Error {
    let place = match at.trim() {
        "" => "its end".into(),
        text => excerpt(text),
    };
    Error::Syntax(format!("in the predicate at {place}: expected {what}"))
}
