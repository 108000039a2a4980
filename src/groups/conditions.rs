//! The keys of a selector, and the typed conditions that they fill in.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use regex::Regex;
use serde_json::Value;

use super::java_regex;
use super::keys::{self, Key, set};
use crate::notation::{micros, parse_duration, parse_network, parse_size};
use crate::sql::QueryType;
use crate::workload::Measure;

#[derive(Debug, Default)]
pub struct Conditions {
    pub(super) regexes: Vec<(Field, Regex)>,
    pub(super) source_ip: Option<Vec<IpNet>>,
    pub(super) query_type: Option<QueryType>,
    pub(super) client_tags: Vec<String>,
    /// Ranges for the pattern's medians, in the units of the history.
    pub(super) estimates: Vec<(Measure, RangeInclusive<u64>)>,
    pub(super) warnings: Vec<String>,
}

/// What a regex is matched against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    User,
    OriginalUser,
    UserGroup,
    Source,
    Database,
    QueryText,
}

/// Every key of a selector but `group`.
pub const SELECTOR_KEYS: &[Key<Conditions>] = &[
    Key {
        name: "user",
        help: "A regex for the session's user.",
        read: |c, text| c.regex(Field::User, text),
    },
    Key {
        name: "original_user",
        help: "A regex for the user before any change of user.",
        read: |c, text| c.regex(Field::OriginalUser, text),
    },
    Key {
        name: "authenticated_user",
        help: "The same as user.",
        read: |c, text| c.regex(Field::User, text),
    },
    Key {
        name: "user_group",
        help: "A regex for one of the user's groups in [user_groups].",
        read: |c, text| c.regex(Field::UserGroup, text),
    },
    Key {
        name: "source",
        help: "A regex for the program_name connection attribute, else _client_name.",
        read: |c, text| c.regex(Field::Source, text),
    },
    Key {
        name: "source_ip",
        help: "A list of client addresses and ranges.",
        read: |c, text| set(&mut c.source_ip, networks(text)),
    },
    Key {
        name: "database",
        help: "A regex for the current database.",
        read: |c, text| c.regex(Field::Database, text),
    },
    Key {
        name: "query_text",
        help: "A regex for the SQL text, comments included.",
        read: |c, text| c.regex(Field::QueryText, text),
    },
    Key {
        name: "query_type",
        help: "SELECT, EXPLAIN, DESCRIBE, INSERT, UPDATE, DELETE, ANALYZE or DATA_DEFINITION.",
        read: |c, text| set(&mut c.query_type, keys::choice(text, &QueryType::NAMES)),
    },
    Key {
        name: "client_tags",
        help: "A list of tags that must all be present.",
        read: |c, text| list(text).map(|tags| c.client_tags = tags),
    },
    Key {
        name: "selector_resource_estimate",
        help: r#"Bounds on the pattern's median executionTime, cpuTime or peakMemory, as in {"executionTime":{"min":"1s"}}."#,
        read: |c, text| estimates(text).map(|estimates| c.estimates = estimates),
    },
];

impl Conditions {
    fn regex(&mut self, field: Field, text: &str) -> Result<(), String> {
        let (regex, warnings) = java_regex::compile(text)
            .map_err(|problem| format!("bad regex '{text}': {problem}"))?;
        self.regexes.push((field, regex));
        // A warning shows more widely than the regex, which may hold private values.
        let warnings = warnings.iter();
        self.warnings
            .extend(warnings.map(|warning| format!("in a regex, {warning}")));
        Ok(())
    }

    /// Whether one of the regexes has a group `(?<name>…)`.
    pub(super) fn captures(&self, name: &str) -> bool {
        let mut regexes = self.regexes.iter();
        regexes.any(|(_, regex)| regex.capture_names().any(|own| own == Some(name)))
    }
}

/// A JSON list of texts, or texts separated by commas.
pub(super) fn list(text: &str) -> Result<Vec<String>, String> {
    if text.trim_start().starts_with(['[', '{']) {
        return serde_json::from_str(text).map_err(|_| format!("'{text}' is not a list of texts"));
    }
    let items: Vec<String> = text.split(',').map(|item| item.trim().into()).collect();
    if items.iter().any(String::is_empty) {
        return Err(format!("'{text}' has an empty item"));
    }
    Ok(items)
}

fn networks(text: &str) -> Result<Vec<IpNet>, String> {
    list(text)?.iter().map(|item| parse_network(item)).collect()
}

fn estimates(text: &str) -> Result<Vec<(Measure, RangeInclusive<u64>)>, String> {
    let json = serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?;
    let mut estimates = Vec::new();
    for (figure, bounds) in members(&json, ["executionTime", "cpuTime", "peakMemory"])? {
        // The server does not report CPU time per statement, so execution time stands in for it.
        let measure = if figure == "peakMemory" {
            Measure::PeakMemory
        } else {
            Measure::ExecutionTime
        };
        let (mut min, mut max) = (0, u64::MAX);
        for (bound, value) in members(bounds, ["min", "max"])? {
            let value = value
                .as_str()
                .ok_or_else(|| format!("{value} is not a text with a unit"))?;
            *(if bound == "min" { &mut min } else { &mut max }) = match measure {
                Measure::PeakMemory => parse_size(value)?,
                _ => micros(parse_duration(value)?),
            };
        }
        if min > max {
            return Err(format!("the min of {figure} exceeds its max"));
        }
        estimates.push((measure, min..=max));
    }
    Ok(estimates)
}

fn members<'a, const N: usize>(
    json: &'a Value,
    names: [&'static str; N],
) -> Result<Vec<(&'static str, &'a Value)>, String> {
    let object = json
        .as_object()
        .ok_or_else(|| format!("{json} is not an object"))?;
    let named = |(key, value): (&String, &'a Value)| {
        Ok((
            keys::find(key, names).map_err(|problem| format!("'{key}': {problem}"))?,
            value,
        ))
    };
    object
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(named)
        .collect()
}
