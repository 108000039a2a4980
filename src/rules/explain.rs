//! Why each rule would or would not fire on a statement.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::action::Action;
use super::property::Stage;
use super::rule::Rule;
use super::set::RuleSet;
use super::values::PropertyValues;
use super::verdict::{Fired, Verdict};
use crate::groups::Route;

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
    /// It matches, but the EXEMPT rule with this name exempts the statement.
    Exempted(String),
}

impl Explanation {
    /// `verdict` and `fired` are what the first stage made of the statement.
    pub(super) fn new(
        verdict: Verdict,
        fired: &Fired,
        rules: &RuleSet,
        statement: &PropertyValues,
        route: &Route,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Self {
        let mut rules = Vec::from_iter(rules.iter().cloned());
        rules.sort_by_cached_key(|rule| (rule.stage(), rule.precedence()));
        let first = |wanted: fn(&Action) -> bool| {
            let rule = rules
                .iter()
                .find(|rule| fired.has(rule) && wanted(&rule.action));
            rule.map(|rule| rule.name.clone()).unwrap_or_default()
        };
        let winner = first(|action| *action != Action::Log);
        let exemption = first(|action| *action == Action::Exempt);
        // Later stages see the statement in the group that it was resubmitted to.
        let outcome = |rule: &Rule| {
            let is_late = rule.stage() != Stage::BeforeQueueing;
            let group = verdict
                .target()
                .filter(|_| is_late)
                .unwrap_or(route.declared());
            if fired.has(rule) {
                Outcome::Fires
            } else if let Some(outcome) = why_not(rule, statement, group, now, zone) {
                outcome
            } else if fired.exempts_from(rule) {
                Outcome::Exempted(exemption.clone())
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
        Self { verdict, rules }
    }
}

fn why_not(
    rule: &Rule,
    statement: &PropertyValues,
    group: &str,
    now: Timestamp,
    zone: &TimeZone,
) -> Option<Outcome> {
    if !rule.enabled {
        return Some(Outcome::Disabled);
    }
    if !rule.validity.holds(now, zone) {
        return Some(Outcome::OutsideValidity);
    }
    if !rule.covers(group) {
        return Some(Outcome::OtherGroup(group.into()));
    }
    let conditions = rule.predicate.conditions().iter();
    let mut early = conditions.filter(|it| it.property.stage() == Stage::BeforeQueueing);
    let failed = early.find(|it| !it.holds(statement))?;
    let found = statement.show(failed.property);
    Some(Outcome::Fails {
        condition: failed.text.clone(),
        found: found.map(|value| format!("{} is {value}", failed.property.name)),
    })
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
            Self::Exempted(name) => write!(f, "matches, but rule '{name}' exempts the statement"),
        }
    }
}
