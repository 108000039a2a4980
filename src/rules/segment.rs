//! Some enabled rules, compiled together. Successive matchers share the segments that did not change.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;

use super::action::Action;
use super::predicate_index::{Caching, PredicateIndex};
use super::rule::Rule;

pub struct Segment {
    /// In the order of precedence. An entry's place is its number in the index.
    pub entries: Vec<Entry>,
    pub index: PredicateIndex,
}

/// One form of a rule.
#[derive(Clone)]
pub struct Entry {
    pub rule: Arc<Rule>,
    /// Shared by all forms of the rule.
    pub hits: Arc<Hits>,
    /// The generation that made this entry.
    pub generation: u64,
    /// The generation in which the rule was added, enabled or given a new version.
    pub since: u64,
}

#[derive(Default)]
pub struct Hits {
    count: AtomicU64,
    last_second: AtomicI64,
}

/// A row of `list_rule_stat`. Hits are counted since the proxy started.
#[derive(Clone, Debug)]
pub struct RuleStat {
    pub rule: Arc<Rule>,
    pub hits: u64,
    pub last_hit: Option<Timestamp>,
}

impl Segment {
    /// Regexes were compiled with their predicates, so none is compiled here.
    pub fn compile(mut entries: Vec<Entry>, caching: Caching) -> Arc<Self> {
        entries.sort_by_cached_key(|entry| entry.rule.precedence());
        let rules: Vec<&Rule> = entries.iter().map(|entry| &*entry.rule).collect();
        let index = PredicateIndex::new(&rules, caching);
        Arc::new(Self { entries, index })
    }
}

impl Entry {
    /// Counts a match, and says whether the action takes effect.
    pub fn hit(&self, now: Timestamp) -> bool {
        self.hits.count.fetch_add(1, Relaxed);
        self.hits.last_second.store(now.as_second(), Relaxed);
        match self.rule.action {
            Action::Block(share) => fastrand::f64() < share,
            _ => true,
        }
    }

    pub fn stat(&self) -> RuleStat {
        let second = Some(self.hits.last_second.load(Relaxed)).filter(|&second| second != 0);
        RuleStat {
            rule: Arc::clone(&self.rule),
            hits: self.hits.count.load(Relaxed),
            last_hit: second.and_then(|second| Timestamp::from_second(second).ok()),
        }
    }
}
