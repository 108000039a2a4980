//! One comparison of a property with a value.

use std::cmp::Ordering;
use std::ops::RangeInclusive;
use std::time::Duration;

use ipnet::IpNet;

use super::error::Error;
use super::operator::{OPERATORS, Operator};
use super::property::{Field, Property, Type};
use super::text_pattern::TextPattern;
use super::values::PropertyValues;
use crate::notation::{excerpt, micros, parse_duration, parse_network, parse_size};
use crate::sql::{Batch, Dialect, Kind, PatternHash, Priority};

#[derive(Debug)]
pub struct Condition {
    pub property: &'static Property,
    pub operator: Operator,
    /// The whole condition as it was typed.
    pub text: String,
    /// Without quotes; the items of a list are joined by commas.
    pub value: String,
    pub comparison: Comparison,
}

/// What a value must pass. A negative operator turns the outcome round.
#[derive(Debug)]
pub enum Comparison {
    /// Sorted. Identifiers are in lower case.
    Texts(Vec<String>),
    Search(TextPattern),
    Networks(Vec<IpNet>),
    /// Sorted.
    Numbers(Vec<u64>),
    Range(RangeInclusive<u64>),
}

impl Condition {
    /// `values` has one item, unless the operator takes a list.
    pub fn new(
        property: &'static Property,
        operator: Operator,
        values: &[String],
        text: &str,
    ) -> Result<Self, Error> {
        let comparison = Comparison::new(property, operator, values)
            .map_err(|why| Error::Value(format!("in the condition {}: {why}", excerpt(text))))?;
        Ok(Self {
            property,
            operator,
            text: text.into(),
            value: values.join(","),
            comparison,
        })
    }

    pub fn holds(&self, statement: &PropertyValues) -> bool {
        let field = self.property.field;
        let passes = match &self.comparison {
            Comparison::Texts(texts) => Some(statement.any_text(field, |text| {
                texts
                    .binary_search_by(|it| self.compare(it, text.bytes))
                    .is_ok()
            })),
            Comparison::Search(pattern) => {
                let wants_qualified = field == Field::Table && pattern.has_dot;
                Some(statement.any_text(field, |text| {
                    text.is_qualified == wants_qualified && pattern.is_match(text.bytes)
                }))
            }
            Comparison::Networks(networks) => {
                let address = statement.address();
                Some(networks.iter().any(|it| it.contains(&address)))
            }
            Comparison::Numbers(numbers) => statement
                .number(field)
                .map(|it| numbers.binary_search(&it).is_ok()),
            Comparison::Range(range) => statement.number(field).map(|it| range.contains(&it)),
        };
        passes.is_some_and(|passes| passes != self.operator.is_negative())
    }

    fn compare(&self, value: &str, text: &[u8]) -> Ordering {
        match self.property.value_type {
            Type::Identifier => value.bytes().cmp(text.iter().map(u8::to_ascii_lowercase)),
            _ => value.as_bytes().cmp(text),
        }
    }
}

impl Comparison {
    fn new(property: &Property, operator: Operator, values: &[String]) -> Result<Self, String> {
        if !property.takes(operator) {
            let suiting = OPERATORS.iter().filter(|it| property.takes(it.0));
            let suiting = suiting.map(|it| it.1).collect::<Vec<_>>().join(", ");
            let (name, symbol) = (property.name, operator.symbol());
            return Err(format!("{name} does not take {symbol}; it takes {suiting}"));
        }
        let value_type = property.value_type;
        let first = values.first().map_or("", String::as_str);
        let values = values.iter().map(String::as_str);
        Ok(match (operator, value_type) {
            (Operator::Regexp, _) => Self::Search(TextPattern::regexp(first)?),
            _ if operator.is_search() => Self::Search(TextPattern::like(first)?),
            _ if operator.is_order() => Self::Range(range(operator, number(value_type, first)?)?),
            _ if property.field == Field::Pattern => Self::Texts(sorted(
                values
                    .flat_map(|text| [text.into(), normal_form(text)])
                    .collect(),
            )),
            (_, Type::Name | Type::Sql) => Self::Texts(sorted(values.map(String::from).collect())),
            (_, Type::Identifier) => {
                let names = values.map(|name| name.replace('`', "").to_ascii_lowercase());
                Self::Texts(sorted(names.collect()))
            }
            (_, Type::Address) => {
                Self::Networks(values.map(parse_network).collect::<Result<_, _>>()?)
            }
            _ => {
                let numbers = values.map(|text| number(value_type, text));
                Self::Numbers(sorted(numbers.collect::<Result<_, _>>()?))
            }
        })
    }
}

/// So that `pattern=select * from t` means what it seems to.
fn normal_form(sql: &str) -> String {
    let mut batch = Batch::default();
    batch.scan(sql.as_bytes(), Dialect::default());
    match batch.statements() {
        [statement] => String::from_utf8_lossy(batch.pattern(statement)).into_owned(),
        _ => sql.into(),
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}

fn range(operator: Operator, bound: u64) -> Result<RangeInclusive<u64>, &'static str> {
    let range = match operator {
        Operator::Greater => bound.checked_add(1).map(|low| low..=u64::MAX),
        Operator::GreaterOrEqual => Some(bound..=u64::MAX),
        Operator::Less => bound.checked_sub(1).map(|high| 0..=high),
        _ => Some(0..=bound),
    };
    range.ok_or("it can never hold")
}

fn number(value_type: Type, text: &str) -> Result<u64, String> {
    let (number, expected) = match value_type {
        Type::Kind => (
            Kind::parse(text).map(|kind| kind.code().into()),
            "0 to 8, or select, insert, update, delete, ddl, call, load, show or other",
        ),
        Type::Hash => (
            text.parse()
                .ok()
                .map(|hash: PatternHash| hash.0.cast_unsigned()),
            "a signed 64-bit integer, as wlm calc_pattern_hash gives",
        ),
        Type::Priority => {
            let priority = text
                .parse::<Priority>()
                .map_err(|error| error.to_string())?;
            return Ok(priority.get().into());
        }
        Type::Time => (time(text).map(micros), TIME_FORMS),
        Type::Size => (
            text.parse().or_else(|_| parse_size(text)).ok(),
            "a size: bytes, or a number with kB, MB, GB or TB",
        ),
        _ => (text.parse().ok(), "a whole number"),
    };
    number.ok_or_else(|| format!("{} is not {expected}", excerpt(text)))
}

pub const TIME_FORMS: &str = "a time: milliseconds, or a number with us, ms, s, m, h or d";

pub fn time(text: &str) -> Option<Duration> {
    parse_duration(text)
        .or_else(|_| parse_duration(&format!("{text}ms")))
        .ok()
}
