//! A vocabulary of keys: how one is found from what the user typed, and how its value is read.

use std::collections::BTreeMap;

use super::{Error, Place};
use crate::notation::{nearest, same_name};

/// Values as they were declared, by the key's name in snake_case.
pub type Values = BTreeMap<String, String>;

/// One key of a group or a selector. `T` is what the keys of that vocabulary fill in.
pub struct Key<T> {
    /// In snake_case; camelCase is accepted too.
    pub name: &'static str,
    pub help: &'static str,
    pub(super) read: fn(&mut T, &str) -> Result<(), String>,
}

/// Whether `typed` spells `name`, in any letter case, with or without underscores.
pub(super) fn spells(typed: &str, name: &str) -> bool {
    same_name(typed, name) || (name == "hard_concurrency_limit" && same_name(typed, "max_running"))
}

/// Trino's keys that have no meaning on MySQL.
pub(super) fn is_unsupported(typed: &str) -> bool {
    [
        "hard_physical_data_scan_limit",
        "physical_data_scan_quota_period",
    ]
    .iter()
    .any(|name| spells(typed, name))
}

/// The one of `names` that `typed` spells; otherwise a message that suggests the nearest.
pub(super) fn find<'a>(
    typed: &str,
    names: impl IntoIterator<Item = &'a str> + Clone,
) -> Result<&'a str, String> {
    if let Some(name) = names.clone().into_iter().find(|name| spells(typed, name)) {
        return Ok(name);
    }
    if is_unsupported(typed) {
        return Err("not supported: MySQL does not report the bytes that a statement scans".into());
    }
    Err(format!(
        "unknown key; the nearest is '{}'",
        nearest(typed, names)
    ))
}

/// `pairs` under the names that `table` gives their keys.
pub(super) fn values<T>(
    table: &[Key<T>],
    pairs: &[(impl AsRef<str>, impl AsRef<str>)],
    place: &Place,
) -> Result<Values, Error> {
    let mut values = Values::new();
    for (typed, value) in pairs {
        let (typed, value) = (typed.as_ref(), value.as_ref());
        let name = find(typed, names(table)).map_err(|problem| place.error(typed, problem))?;
        if values.insert(name.into(), value.into()).is_some() {
            return Err(place.error(typed, "given twice"));
        }
    }
    Ok(values)
}

pub(super) fn names<T>(table: &[Key<T>]) -> impl Iterator<Item = &'static str> + Clone {
    table.iter().map(|key| key.name)
}

pub(super) fn read<T: Default>(
    table: &[Key<T>],
    values: &Values,
    place: &Place,
) -> Result<T, Error> {
    let mut filled = T::default();
    for (name, value) in values {
        let key = table.iter().find(|key| key.name == name);
        let key = key.ok_or_else(|| place.error(name, "unknown key"))?;
        (key.read)(&mut filled, value).map_err(|problem| place.error(name, problem))?;
    }
    Ok(filled)
}

/// The value that `text` names in `choices`, in any letter case.
pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| spells(text.trim(), name));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("'{text}' is not one of {}", names.join(", "))
    })
}

/// Stores a value that was read, for the one-line readers of the key tables.
pub(super) fn set<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    *field = Some(value?);
    Ok(())
}
