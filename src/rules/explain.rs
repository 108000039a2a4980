//! Why each rule would or would not fire on a statement.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

use super::subject::Subject;
use super::{Action, Fired, Matcher, Rule, Stage, Verdict};
use crate::groups::Route;
use crate::workload::Facts;

#[derive(Clone, Debug)]
pub struct Explanation {
    /// Of the first stage. A BLOCK_WITH_PROB rule is shown as refusing.
    pub verdict: Verdict,
    /// Every rule, in the order tried.
    pub rules: Vec<(Arc<Rule>, Outcome)>,
}

/// Prints as a phrase such as `no match: user=ann does not hold (user is 'bob')`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Fires,
    /// A rule of a later stage that has only these conditions left.
    Watches(String),
    Disabled,
    OutsideValidity,
    /// Holds the statement's group.
    OtherGroup(String),
    /// The first condition that does not hold, and the value that it met.
    Fails {
        condition: String,
        found: Option<String>,
    },
    /// It matches, but the rule with this name ended the search.
    Outranked(String),
    /// It matches, but the EXEMPT rule with this name shields the statement.
    Shielded(String),
}

impl Matcher {
    /// The verdict comes from the code that judges live traffic. No hit is counted.
    pub fn explain(&self, facts: &Facts, route: &Route, now: Timestamp) -> Explanation {
        let (subject, mut fired) = (Subject::new(facts), Fired::default());
        let verdict = self.rehearse(&subject, route, now, &mut fired);
        let mut rules = self.rules().to_vec();
        rules.sort_by_cached_key(|rule| (rule.stage(), rule.precedence()));
        let first = |wanted: fn(&Action) -> bool| {
            let rule = rules
                .iter()
                .find(|rule| fired.has(rule) && wanted(&rule.action));
            rule.map(|rule| rule.name.clone()).unwrap_or_default()
        };
        let winner = first(|action| *action != Action::Log);
        let shield = first(|action| *action == Action::Exempt);
        // Later stages see the statement in the group that it was resubmitted to.
        let outcome = |rule: &Rule| {
            let is_late = rule.stage() != Stage::BeforeQueueing;
            let group = verdict
                .target()
                .filter(|_| is_late)
                .unwrap_or(route.declared());
            if fired.has(rule) {
                Outcome::Fires
            } else if let Some(outcome) = self.why_not(rule, &subject, group, now) {
                outcome
            } else if fired.shields_from(rule) {
                Outcome::Shielded(shield.clone())
            } else if is_late {
                Outcome::Watches(late_conditions(rule))
            } else {
                Outcome::Outranked(winner.clone())
            }
        };
        let rules = rules
            .iter()
            .map(|rule| (Arc::clone(rule), outcome(rule)))
            .collect();
        Explanation { verdict, rules }
    }

    fn why_not(
        &self,
        rule: &Rule,
        subject: &Subject,
        group: &str,
        now: Timestamp,
    ) -> Option<Outcome> {
        if !rule.enabled {
            return Some(Outcome::Disabled);
        }
        if !rule.validity.holds(now, self.zone()) {
            return Some(Outcome::OutsideValidity);
        }
        if !rule.covers(group) {
            return Some(Outcome::OtherGroup(group.into()));
        }
        let conditions = rule.predicate.conditions().iter();
        let mut early = conditions.filter(|it| it.property.stage() == Stage::BeforeQueueing);
        let failed = early.find(|it| !it.holds(subject))?;
        let found = subject.show(failed.property);
        Some(Outcome::Fails {
            condition: failed.text.clone(),
            found: found.map(|value| format!("{} is {value}", failed.property.name)),
        })
    }
}

fn late_conditions(rule: &Rule) -> String {
    let conditions = rule.predicate.conditions().iter();
    let late = conditions.filter(|it| it.property.stage() != Stage::BeforeQueueing);
    late.map(|it| &*it.text).collect::<Vec<_>>().join(" && ")
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fires => f.write_str("fires"),
            Self::Watches(conditions) => write!(f, "fires once {conditions}"),
            Self::Disabled => f.write_str("disabled"),
            Self::OutsideValidity => f.write_str("outside its validity"),
            Self::OtherGroup(group) => write!(f, "no match: it does not cover group '{group}'"),
            Self::Fails { condition, found } => {
                write!(f, "no match: {condition} does not hold")?;
                found.iter().try_for_each(|found| write!(f, " ({found})"))
            }
            Self::Outranked(name) => write!(f, "matches, but rule '{name}' comes first"),
            Self::Shielded(name) => write!(f, "matches, but rule '{name}' exempts the statement"),
        }
    }
}
