//! A rule as the keys of `add_rule` and `update_rule`: reading them, and writing them back.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::arguments::Arguments;
use super::cursor::format_statement;
use super::error::{Error, bad_value};
use super::verb::{Key, optional, required};
use crate::groups::ROOT_GROUP;
use crate::notation::excerpt;
use crate::rules::{Action, Predicate, Rule, Validity};

const LONGEST_NAME: usize = 128;

pub(super) const ID: Key = optional("id", "The rule's id.");

pub(super) const ADD_KEYS: &[Key] = &[
    required("name", "The rule's name, which no other rule has."),
    optional("type", "Always query."),
    required("action", "What the rule does; see wlm help actions."),
    required(
        "predicate",
        "Conditions joined by &&; see wlm help properties and wlm help operators.",
    ),
    optional("attrs", "The JSON that the action takes."),
    optional(
        "resource_group",
        "The rule applies in this group and below. The default, user_default, covers all.",
    ),
    optional("description", "A note for operators."),
    optional(
        "compatible_group",
        "Matching rules with the same value fire together.",
    ),
    optional("enabled", "1, the default, or 0."),
    optional("priority", "Higher is tried first. The default is 0."),
    optional(
        "valid_begin",
        "A time such as '2027-01-31 18:00:00', or a time of every day such as '09:00'.",
    ),
    optional("valid_end", "The same, or a time from now such as '+30m'."),
];

/// An id, and the same keys with none required.
pub(super) const UPDATE_KEYS: &[Key] = &{
    let mut keys = [ID; ADD_KEYS.len() + 1];
    let mut index = 0;
    while index < ADD_KEYS.len() {
        keys[index + 1] = optional(ADD_KEYS[index].name, ADD_KEYS[index].help);
        index += 1;
    }
    keys
};

/// The rule that `add_rule` describes, without an id yet.
pub(super) fn new_rule(given: &Arguments, now: Timestamp, zone: &TimeZone) -> Result<Rule, Error> {
    let predicate = Predicate::parse(given.required("predicate"))?;
    let action = Action::parse(given.required("action"), given.get("attrs"))?;
    let mut rule = Rule::new(0, "", predicate, action);
    set_other_keys(&mut rule, given, now, zone)?;
    Ok(rule)
}

/// Changes only what is given. A new action does not inherit the attrs of the old one.
pub(super) fn update(
    rule: &mut Rule,
    given: &Arguments,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<(), Error> {
    if let Some(predicate) = given.get("predicate") {
        rule.predicate = Predicate::parse(predicate)?;
    }
    let action = given.get("action").unwrap_or(rule.action.name());
    if given.get("attrs").is_some() || !action.trim().eq_ignore_ascii_case(rule.action.name()) {
        rule.action = Action::parse(action, given.get("attrs"))?;
    }
    set_other_keys(rule, given, now, zone)
}

fn set_other_keys(
    rule: &mut Rule,
    given: &Arguments,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<(), Error> {
    for (key, value) in &given.params {
        let unless_empty = || (!value.is_empty()).then(|| value.clone());
        let refuse = |expected| {
            Err(bad_value(format_args!(
                "{key}={} must be {expected}",
                excerpt(value)
            )))
        };
        match key.as_str() {
            "name" if !is_name(value) => {
                return refuse(&*format!(
                    "1 to {LONGEST_NAME} characters on one line, with no space at either end"
                ));
            }
            "name" => rule.name.clone_from(value),
            "type" if !value.eq_ignore_ascii_case("query") => return refuse("query"),
            "resource_group" => rule.resource_group = unless_empty().unwrap_or(ROOT_GROUP.into()),
            "description" => rule.description = unless_empty(),
            "compatible_group" => rule.compatible_group = unless_empty(),
            "enabled" => match value.to_ascii_lowercase().as_str() {
                "1" | "true" => rule.enabled = true,
                "0" | "false" => rule.enabled = false,
                _ => return refuse("1 or 0"),
            },
            _ => {}
        }
    }
    rule.priority = given.number("priority")?.unwrap_or(rule.priority);
    let (begin, end) = (given.get("valid_begin"), given.get("valid_end"));
    if begin.or(end).is_some() {
        let [old_begin, old_end] = rule.validity.texts(zone);
        rule.validity = Validity::parse(
            begin.or(old_begin.as_deref()),
            end.or(old_end.as_deref()),
            now,
            zone,
        )?;
    }
    Ok(rule.check()?)
}

fn is_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.chars().count())
        && name.trim() == name
        && !name.contains(char::is_control)
}

/// The `add_rule` that makes this rule again.
pub fn format_add_rule(rule: &Rule, zone: &TimeZone) -> String {
    let plain = Rule::new(
        rule.id,
        &rule.name,
        rule.predicate.clone(),
        rule.action.clone(),
    );
    let essential = values(rule, zone)
        .into_iter()
        .take(4)
        .filter(|(_, value)| !value.is_empty());
    format_statement("add_rule", essential.chain(differences(&plain, rule, zone)))
}

/// The `update_rule` that turns `from` into `to`, if they differ.
pub(super) fn format_update_rule(from: &Rule, to: &Rule, zone: &TimeZone) -> Option<String> {
    let differences = differences(from, to, zone);
    let id = [("id", to.id.to_string())];
    (!differences.is_empty())
        .then(|| format_statement("update_rule", id.into_iter().chain(differences)))
}

fn differences(from: &Rule, to: &Rule, zone: &TimeZone) -> Vec<(&'static str, String)> {
    let before = values(from, zone);
    values(to, zone)
        .into_iter()
        .filter(|value| !before.contains(value))
        .collect()
}

/// The first four are those that have no default. An empty value is an absent one.
fn values(rule: &Rule, zone: &TimeZone) -> [(&'static str, String); 11] {
    let [begin, end] = rule.validity.texts(zone);
    [
        ("name", rule.name.clone()),
        ("action", rule.action.name().into()),
        ("predicate", rule.predicate.to_string()),
        ("attrs", rule.action.attrs().unwrap_or_default()),
        ("resource_group", rule.resource_group.clone()),
        ("description", rule.description.clone().unwrap_or_default()),
        (
            "compatible_group",
            rule.compatible_group.clone().unwrap_or_default(),
        ),
        ("enabled", u8::from(rule.enabled).to_string()),
        ("priority", rule.priority.to_string()),
        ("valid_begin", begin.unwrap_or_default()),
        ("valid_end", end.unwrap_or_default()),
    ]
}
