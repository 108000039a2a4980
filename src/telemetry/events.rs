//! Recent firings, refusals and changes.

use std::cmp::Reverse;
use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How many changes are kept, and how many events of the other kinds.
const KEPT: usize = 1_000;

/// Something that an operator may want to look back on. It never holds a client's SQL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    #[serde(with = "rfc3339")]
    pub time: Timestamp,
    pub kind: EventKind,
    /// Whose statement it was, or who made the change.
    pub user: Option<String>,
    pub rule: Option<String>,
    pub group: Option<String>,
    pub pattern_hash: Option<i64>,
    pub detail: String,
    /// The statement that undoes a change. It can quote an operator's rule, so it is not logged.
    pub undo: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    /// A rule fired and the statement went on.
    Fired,
    /// A statement was not run.
    Refused,
    /// A running statement was stopped.
    Cancelled,
    /// An idle session was closed.
    Closed,
    /// Rules, groups or settings were changed.
    Changed,
    /// Something that needs an operator, such as a reload that failed.
    Warning,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fired => "fired",
            Self::Refused => "refused",
            Self::Cancelled => "cancelled",
            Self::Closed => "closed",
            Self::Changed => "changed",
            Self::Warning => "warning",
        }
    }
}

impl Event {
    /// An event of this moment; fill in the rest with `..Event::new(…)`.
    pub fn new(kind: EventKind, detail: impl Into<String>) -> Self {
        Self {
            time: Timestamp::now(),
            kind,
            user: None,
            rule: None,
            group: None,
            pattern_hash: None,
            detail: detail.into(),
            undo: None,
        }
    }

    pub(super) fn log(&self) {
        macro_rules! line {
            ($level:ident) => {
                tracing::$level!(
                    user = self.user.as_deref(),
                    rule = self.rule.as_deref(),
                    group = self.group.as_deref(),
                    pattern_hash = self.pattern_hash,
                    detail = self.detail.as_str(),
                    "{}",
                    self.kind.name()
                )
            };
        }
        // Logs are rate-limited by call site, so a flood of one kind does not hide the others.
        match self.kind {
            EventKind::Fired => line!(info),
            EventKind::Refused => line!(info),
            EventKind::Cancelled => line!(info),
            EventKind::Closed => line!(info),
            EventKind::Changed => line!(info),
            EventKind::Warning => line!(warn),
        }
    }
}

mod rfc3339 {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(time: &Timestamp, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Timestamp, D::Error> {
        String::deserialize(input)?.parse().map_err(Error::custom)
    }
}

/// Changes are kept apart, so that a storm of refusals cannot push out the change that caused it.
#[derive(Default)]
pub(super) struct Ring {
    changes: VecDeque<(u64, Event)>,
    traffic: VecDeque<(u64, Event)>,
    count: u64,
}

impl Ring {
    pub fn push(&mut self, event: Event) {
        let ring = match event.kind {
            EventKind::Changed | EventKind::Warning => &mut self.changes,
            _ => &mut self.traffic,
        };
        if ring.len() == KEPT {
            ring.pop_front();
        }
        self.count += 1;
        ring.push_back((self.count, event));
    }

    pub fn latest(&self, limit: usize) -> Vec<Event> {
        let rings = [&self.changes, &self.traffic].into_iter();
        let mut events: Vec<_> = rings
            .flat_map(|ring| ring.iter().rev().take(limit))
            .collect();
        events.sort_by_key(|(number, _)| Reverse(*number));
        events.truncate(limit);
        events.into_iter().map(|(_, event)| event.clone()).collect()
    }

    pub fn count(&self) -> u64 {
        self.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_of_refusals_does_not_push_out_a_change() {
        let mut ring = Ring::default();
        ring.push(Event::new(EventKind::Changed, "add_rule"));
        for n in 0..3 * KEPT {
            ring.push(Event::new(EventKind::Refused, n.to_string()));
        }
        let events = ring.latest(usize::MAX);
        assert_eq!(events.len(), KEPT + 1);
        assert_eq!(events[0].detail, (3 * KEPT - 1).to_string());
        assert_eq!(events[KEPT].detail, "add_rule");
        assert_eq!(ring.latest(2), events[..2]);
    }
}
