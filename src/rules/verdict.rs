//! What the rules decided about a statement, and what the statement remembers of it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use smallvec::SmallVec;

use super::action::Action;
use super::property::Field;
use super::rule::Rule;
use super::values::PropertyValues;
use crate::sql::Priority;

/// The outcome of one stage. With a refusal, nothing else is set but `fired`.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub refusal: Option<RuleRefusal>,
    pub priority: Option<Priority>,
    pub query_timeout: Option<Ruling<Duration>>,
    pub queue_timeout: Option<Ruling<Duration>>,
    /// The rule whose action names the target: see [`Verdict::target`].
    pub resubmit: Option<Arc<Rule>>,
    pub exempt: bool,
    /// In the order tried. A BLOCK_WITH_PROB rule that let the statement pass is not among them.
    pub fired: SmallVec<Arc<Rule>, 2>,
}

/// A value, and the rule that set it.
#[derive(Clone, Debug)]
pub struct Ruling<T> {
    pub value: T,
    pub rule: Arc<Rule>,
}

/// Prints as `killed by rule 'x'` or `blocked by rule 'x'`, with any figures from history.
#[derive(Clone, Debug)]
pub struct RuleRefusal {
    pub rule: Arc<Rule>,
    history: Option<String>,
}

/// What one statement has met so far. Start each statement with the default.
#[derive(Clone, Debug, Default)]
pub struct Fired {
    /// Ids and versions.
    rules: SmallVec<(u64, u64), 2>,
    /// The priority of the EXEMPT rule.
    exemption: Option<i64>,
    /// The matcher whose first-stage rules it last met, and when, if that matcher has windows.
    pub(super) generation: u64,
    pub(super) judged_at: Option<Timestamp>,
}

impl Verdict {
    /// The declared path of the group to resubmit to.
    pub fn target(&self) -> Option<&str> {
        self.resubmit.as_ref()?.action.target()
    }

    /// On a conflict the earlier rule wins, but a refusal beats all else.
    pub(super) fn add(&mut self, rule: &Arc<Rule>, statement: &PropertyValues) {
        self.fired.push(Arc::clone(rule));
        if self.refusal.is_some() {
            return;
        }
        let ruling = |value| Ruling {
            value,
            rule: Arc::clone(rule),
        };
        match &rule.action {
            Action::Log => {}
            Action::Exempt => self.exempt = true,
            Action::Kill | Action::Block(_) => {
                *self = Self {
                    refusal: Some(RuleRefusal::new(rule, statement)),
                    fired: std::mem::take(&mut self.fired),
                    ..Self::default()
                };
            }
            Action::AddProperties(set) => {
                self.priority = self.priority.or(set.priority);
                self.query_timeout = self.query_timeout.take().or(set.query_timeout.map(ruling));
                self.queue_timeout = self.queue_timeout.take().or(set.queue_timeout.map(ruling));
            }
            Action::Resubmit(_) => _ = self.resubmit.get_or_insert_with(|| Arc::clone(rule)),
        }
    }
}

impl RuleRefusal {
    fn new(rule: &Arc<Rule>, statement: &PropertyValues) -> Self {
        let properties = rule.predicate.conditions().iter().map(|it| it.property);
        let mut figures: Vec<String> = properties
            .filter(|it| matches!(it.field, Field::Count | Field::History(..)))
            .filter_map(|it| Some(format!("{} is {}", it.name, statement.show(it)?)))
            .collect();
        figures.dedup();
        let history = (!figures.is_empty()).then(|| {
            let (figures, hash) = (figures.join(", "), statement.facts().pattern.hash());
            format!("{figures}; wlm reset_pattern hash={hash} forgets this history")
        });
        let rule = Arc::clone(rule);
        Self { rule, history }
    }

    /// BLOCK_WITH_PROB rather than KILL. The two have different error codes.
    pub fn is_block(&self) -> bool {
        matches!(self.rule.action, Action::Block(_))
    }
}

impl fmt::Display for RuleRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.rule.name;
        match self.rule.action {
            Action::Block(share) => write!(f, "blocked by rule '{name}' (prob={share})")?,
            _ => write!(f, "killed by rule '{name}'")?,
        }
        match &self.history {
            Some(history) => write!(f, " ({history})"),
            None => Ok(()),
        }
    }
}

impl Fired {
    /// Whether an EXEMPT rule has fired, in any stage so far.
    pub fn is_exempt(&self) -> bool {
        self.exemption.is_some()
    }

    pub(super) fn exempts_from(&self, rule: &Rule) -> bool {
        self.exemption
            .is_some_and(|exemption| rule.priority <= exemption)
    }

    pub(super) fn has(&self, rule: &Rule) -> bool {
        self.rules.contains(&(rule.id, rule.version))
    }

    pub(super) fn add(&mut self, rule: &Rule) {
        self.rules.push((rule.id, rule.version));
        if rule.action == Action::Exempt {
            self.exemption = Some(rule.priority);
        }
    }
}
