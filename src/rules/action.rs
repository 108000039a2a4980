//! What a rule does, and the JSON `attrs` that go with it.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::condition::{TIME_FORMS, time};
use super::error::{Error, unknown};
use crate::notation::excerpt;
use crate::sql::Priority;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Kill,
    Log,
    Exempt,
    AddProperties(Properties),
    /// To the leaf with this declared path.
    Resubmit(String),
    /// Refuses this share of the statements, from 0 to 1.
    Block(f64),
}

/// At least one is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties {
    pub priority: Option<Priority>,
    pub query_timeout: Option<Duration>,
    pub queue_timeout: Option<Duration>,
}

pub struct ActionInfo {
    pub name: &'static str,
    /// An example; empty if the action takes none.
    pub attrs: &'static str,
    pub help: &'static str,
    /// The one key at the top of its attrs, and the keys inside that.
    keys: Option<(&'static str, &'static [&'static str])>,
    read: fn(&Attrs) -> Result<Action, Error>,
}

/// In the order of [`Action`].
pub const ACTIONS: [ActionInfo; 6] = [
    ActionInfo {
        name: "KILL",
        attrs: "",
        help: "Refuses, dequeues or cancels the statement, or closes the idle session.",
        keys: None,
        read: |_| Ok(Action::Kill),
    },
    ActionInfo {
        name: "LOG",
        attrs: "",
        help: "Records an event and a log line, and lets the search go on.",
        keys: None,
        read: |_| Ok(Action::Log),
    },
    ActionInfo {
        name: "EXEMPT",
        attrs: "",
        help: "Shields the statement from rules of the same or a lower priority, and from protection.",
        keys: None,
        read: |_| Ok(Action::Exempt),
    },
    ActionInfo {
        name: "ADD_PROPERTIES",
        attrs: r#"{"add_prop":{"query_priority":"low"}}"#,
        help: "Sets query_priority, query_timeout or queue_timeout.",
        keys: Some(("add_prop", &[PRIORITY, QUERY_TIMEOUT, QUEUE_TIMEOUT])),
        read: read_properties,
    },
    ActionInfo {
        name: "RESUBMIT_RESOURCE_GROUP",
        attrs: r#"{"resubmit":{"resource_group":"batch"}}"#,
        help: "Moves the statement to another leaf group. A running one goes on running.",
        keys: Some(("resubmit", &[GROUP])),
        read: |attrs| {
            let group = attrs.get(GROUP, "a group's name", |name| Some(name.to_owned()))?;
            Ok(Action::Resubmit(group.unwrap_or_default()))
        },
    },
    ActionInfo {
        name: "BLOCK_WITH_PROB",
        attrs: r#"{"block":{"prob":0.3}}"#,
        help: "Refuses that share of the matching statements.",
        keys: Some(("block", &[SHARE])),
        read: |attrs| {
            let read = |text: &str| text.parse().ok().filter(|it| (0.0..=1.0).contains(it));
            let share = attrs.get(SHARE, "a number from 0 to 1", read)?;
            Ok(Action::Block(share.unwrap_or_default()))
        },
    },
];

const PRIORITY: &str = "query_priority";
const QUERY_TIMEOUT: &str = "query_timeout";
const QUEUE_TIMEOUT: &str = "queue_timeout";
const GROUP: &str = "resource_group";
const SHARE: &str = "prob";

impl Action {
    /// Names and keys are in any letter case. Empty attrs are the same as none.
    pub fn parse(name: &str, attrs: Option<&str>) -> Result<Self, Error> {
        let info = ACTIONS
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name.trim()));
        let info = info.ok_or_else(|| unknown("action", name, ACTIONS.iter().map(|it| it.name)))?;
        (info.read)(&Attrs::parse(info, attrs.unwrap_or_default())?)
    }

    pub fn name(&self) -> &'static str {
        self.info().name
    }

    /// Compact JSON, which [`parse`](Self::parse) reads back.
    pub fn attrs(&self) -> Option<String> {
        let (section, _) = self.info().keys?;
        let millis = |time: Duration| match time.subsec_nanos() % 1_000_000 {
            0 => json!(time.as_millis() as u64),
            nanos if nanos % 1_000 == 0 => json!(time.as_secs_f64() * 1e3),
            // A smaller number would be written with an exponent.
            _ => json!(format!("{}ns", time.as_nanos())),
        };
        let entries = match self {
            Self::AddProperties(set) => vec![
                (PRIORITY, set.priority.map(|it| json!(it.to_string()))),
                (QUERY_TIMEOUT, set.query_timeout.map(millis)),
                (QUEUE_TIMEOUT, set.queue_timeout.map(millis)),
            ],
            Self::Resubmit(group) => vec![(GROUP, Some(json!(group)))],
            Self::Block(share) => vec![(SHARE, Some(json!(share)))],
            Self::Kill | Self::Log | Self::Exempt => Vec::new(),
        };
        let entries = entries
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)));
        Some(json!({ section: Value::from_iter(entries) }).to_string())
    }

    /// The group that it resubmits to.
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::Resubmit(group) => Some(group),
            _ => None,
        }
    }

    fn info(&self) -> &'static ActionInfo {
        &ACTIONS[match self {
            Self::Kill => 0,
            Self::Log => 1,
            Self::Exempt => 2,
            Self::AddProperties(_) => 3,
            Self::Resubmit(_) => 4,
            Self::Block(_) => 5,
        }]
    }
}

fn read_properties(attrs: &Attrs) -> Result<Action, Error> {
    let priorities = "lowest, low, normal, high or an integer from 1 to 1000000";
    let above_zero = |text: &str| time(text).filter(|time| !time.is_zero());
    Ok(Action::AddProperties(Properties {
        priority: attrs.get(PRIORITY, priorities, |text| text.parse().ok())?,
        query_timeout: attrs.get(QUERY_TIMEOUT, &format!("{TIME_FORMS}, above 0"), above_zero)?,
        queue_timeout: attrs.get(QUEUE_TIMEOUT, TIME_FORMS, time)?,
    }))
}

/// The entries inside an action's one section. There is at least one, if it has a section.
#[derive(Default)]
struct Attrs(Map<String, Value>);

impl Attrs {
    fn parse(action: &ActionInfo, text: &str) -> Result<Self, Error> {
        let ActionInfo {
            name,
            attrs: example,
            ..
        } = action;
        let json = match text.trim() {
            "" => json!({}),
            _ => serde_json::from_str(text).map_err(|error| {
                Error::Value(format!(
                    "attrs {} is not valid JSON: {error}",
                    excerpt(text)
                ))
            })?,
        };
        let Some((section, keys)) = action.keys else {
            let extra =
                || Error::Value(format!("{name} takes no attrs, but got {}", excerpt(text)));
            return (json == json!({})).then(Self::default).ok_or_else(extra);
        };
        let missing = || Error::Value(format!("{name} needs attrs such as '{example}'"));
        let entries = |json: Option<Value>, keys: &[&str]| match json {
            Some(Value::Object(entries)) if !entries.is_empty() => known(entries, keys),
            _ => Err(missing()),
        };
        entries(entries(Some(json), &[section])?.remove(section), keys).map(Self)
    }

    /// A value may be a JSON string or number.
    fn get<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        let Some(value) = self.0.get(key) else {
            return Ok(None);
        };
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), |it| it.trim().into());
        let is_scalar = (value.is_string() || value.is_number()) && !text.is_empty();
        let wrong = || {
            Error::Value(format!(
                "{key} in attrs: {} is not {expected}",
                excerpt(&text)
            ))
        };
        read(&text)
            .filter(|_| is_scalar)
            .map(Some)
            .ok_or_else(wrong)
    }
}

/// The entries under lower-case keys.
fn known(entries: Map<String, Value>, keys: &[&str]) -> Result<Map<String, Value>, Error> {
    let lowered = entries.into_iter().map(|(typed, value)| {
        let key = typed.to_ascii_lowercase();
        match keys.contains(&&*key) {
            true => Ok((key, value)),
            false => Err(unknown("attrs key", &typed, keys.iter().copied())),
        }
    });
    lowered.collect()
}
