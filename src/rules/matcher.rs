//! All rules of one policy, and the order in which those that match take effect.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::bits::Bits;
use super::subject::Subject;
use super::tiers::Tiers;
use super::{Action, Fired, Memo, Rule, Stage, Validity, Verdict};
use crate::groups::Route;
use crate::workload::Facts;

pub struct Matcher {
    /// One more than that of the matcher before it.
    generation: u64,
    /// In the order of ids.
    rules: Vec<Arc<Rule>>,
    hits: Vec<Arc<Hits>>,
    /// The enabled rules, in the order of precedence.
    entries: Vec<Entry>,
    tiers: Tiers,
    has_stage: [bool; 3],
    /// Whether a first-stage rule can come into force by the clock alone.
    has_windows: bool,
    zone: TimeZone,
}

struct Entry {
    rule: Arc<Rule>,
    hits: Arc<Hits>,
    /// The generation in which the rule was added, enabled or changed.
    since: u64,
}

#[derive(Default)]
struct Hits {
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

/// Where a live statement is when new rules catch up with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Queued,
    /// `read_only` is whether all that the server is running for it is safe to cancel.
    Running {
        read_only: bool,
    },
}

impl Default for Matcher {
    fn default() -> Self {
        Self::assemble(0, Vec::new(), Vec::new(), Vec::new(), TimeZone::UTC)
    }
}

impl Matcher {
    /// `previous` is the matcher in force, from which hit counts and the rules' ages carry over.
    /// Regexes were compiled with their predicates, so none is compiled here.
    pub fn build(mut rules: Vec<Arc<Rule>>, previous: &Self, zone: TimeZone) -> Self {
        let generation = previous.generation + 1;
        rules.sort_by_key(|rule| rule.id);
        let old_hits = |rule: &Arc<Rule>| {
            let index = previous.rules.binary_search_by_key(&rule.id, |old| old.id);
            index.map_or_else(
                |_| Arc::default(),
                |index| Arc::clone(&previous.hits[index]),
            )
        };
        let hits: Vec<_> = rules.iter().map(old_hits).collect();
        let ages = previous
            .entries
            .iter()
            .map(|it| ((it.rule.id, it.rule.version), it.since));
        let ages: HashMap<_, _> = ages.collect();
        let enabled = rules.iter().zip(&hits).filter(|(rule, _)| rule.enabled);
        let entries = enabled.map(|(rule, hits)| Entry {
            rule: Arc::clone(rule),
            hits: Arc::clone(hits),
            since: *ages.get(&(rule.id, rule.version)).unwrap_or(&generation),
        });
        let entries = entries.collect();
        Self::assemble(generation, rules, hits, entries, zone)
    }

    fn assemble(
        generation: u64,
        rules: Vec<Arc<Rule>>,
        hits: Vec<Arc<Hits>>,
        mut entries: Vec<Entry>,
        zone: TimeZone,
    ) -> Self {
        entries.sort_by_cached_key(|entry| entry.rule.precedence());
        let enabled: Vec<&Rule> = entries.iter().map(|entry| &*entry.rule).collect();
        let opens =
            |rule: &&Rule| rule.stage() == Stage::BeforeQueueing && rule.validity.can_open();
        Self {
            generation,
            tiers: Tiers::new(&enabled),
            has_stage: Stage::ALL.map(|stage| enabled.iter().any(|rule| rule.stage() == stage)),
            has_windows: enabled.iter().any(opens),
            rules,
            hits,
            entries,
            zone,
        }
    }

    /// Disabled ones too, in the order of ids.
    pub fn rules(&self) -> &[Arc<Rule>] {
        &self.rules
    }

    pub fn stats(&self) -> Vec<RuleStat> {
        let stats = self.rules.iter().zip(&self.hits).map(|(rule, hits)| {
            let second = Some(hits.last_second.load(Relaxed)).filter(|&second| second != 0);
            RuleStat {
                rule: Arc::clone(rule),
                hits: hits.count.load(Relaxed),
                last_hit: second.and_then(|second| Timestamp::from_second(second).ok()),
            }
        });
        stats.collect()
    }

    /// Whether any enabled rule belongs to the stage.
    pub fn has_stage(&self, stage: Stage) -> bool {
        self.has_stage[stage as usize]
    }

    /// Tries the rules of one stage. Pass `Timestamp::now` as the clock: it is seldom read.
    pub fn judge(
        &self,
        stage: Stage,
        facts: &Facts,
        route: &Route,
        clock: impl FnOnce() -> Timestamp,
        memo: &mut Memo,
        fired: &mut Fired,
    ) -> Verdict {
        if !self.has_stage(stage) {
            return Verdict::default();
        }
        let (subject, now) = (Subject::new(facts), LazyCell::new(clock));
        if stage == Stage::BeforeQueueing {
            self.mark_judged(fired, || *now);
        }
        let matching = self.tiers.matching(stage, &subject, route, memo, |_| ());
        self.decide(matching, &subject, || *now, fired, |entry| entry.hit(*now))
    }

    /// Tries, on a live statement, the first-stage rules that have come into force since it last
    /// met that stage. A running statement meets only EXEMPT rules and, if it is a read, KILL rules.
    pub fn catch_up(
        &self,
        phase: Phase,
        facts: &Facts,
        route: &Route,
        now: Timestamp,
        memo: &mut Memo,
        fired: &mut Fired,
    ) -> Verdict {
        let (generation, judged_at) = (fired.generation, fired.judged_at);
        // A caller may still hold the matcher before the one that judged the statement.
        if generation > self.generation || (generation == self.generation && !self.has_windows) {
            return Verdict::default();
        }
        self.mark_judged(fired, || now);
        let is_due = |place: u32| {
            let Entry { rule, since, .. } = &self.entries[place as usize];
            let applies = match phase {
                Phase::Queued => true,
                Phase::Running { read_only } => {
                    rule.action == Action::Exempt || (rule.action == Action::Kill && read_only)
                }
            };
            let was_closed = |then| !rule.validity.holds(then, &self.zone);
            applies && (*since > generation || judged_at.is_some_and(was_closed))
        };
        let subject = Subject::new(facts);
        let narrow = |rules: &mut Bits| rules.retain(is_due);
        let matching = self
            .tiers
            .matching(Stage::BeforeQueueing, &subject, route, memo, narrow);
        self.decide(matching, &subject, || now, fired, |entry| entry.hit(now))
    }

    /// The first stage as [`judge`](Self::judge) runs it, but counting no hit and throwing no dice.
    pub(super) fn rehearse(
        &self,
        subject: &Subject,
        route: &Route,
        now: Timestamp,
        fired: &mut Fired,
    ) -> Verdict {
        let mut memo = Memo::default();
        let matching =
            self.tiers
                .matching(Stage::BeforeQueueing, subject, route, &mut memo, |_| ());
        self.decide(
            matching,
            subject,
            || now,
            fired,
            |entry| entry.rule.action != Action::Block(0.0),
        )
    }

    pub(super) fn zone(&self) -> &TimeZone {
        &self.zone
    }

    fn mark_judged(&self, fired: &mut Fired, now: impl FnOnce() -> Timestamp) {
        fired.generation = self.generation;
        fired.judged_at = self.has_windows.then(now);
    }

    /// The first match but a LOG rule wins, and takes the rest of its compatible group along.
    /// `hit` is told of each rule that fires, and says whether its action takes effect.
    fn decide(
        &self,
        matching: &Bits,
        subject: &Subject,
        now: impl Fn() -> Timestamp,
        fired: &mut Fired,
        hit: impl Fn(&Entry) -> bool,
    ) -> Verdict {
        let mut verdict = Verdict::default();
        let mut winning_group = None;
        for place in matching.iter() {
            let entry = &self.entries[place as usize];
            let rule = &entry.rule;
            if fired.shields_from(rule) {
                break;
            }
            let group = rule.compatible_group.as_deref().filter(|it| !it.is_empty());
            let is_passed_over = fired.has(rule)
                || (winning_group.is_some() && group != winning_group)
                || (rule.validity != Validity::Always && !rule.validity.holds(now(), &self.zone));
            if is_passed_over {
                continue;
            }
            fired.add(rule);
            if hit(entry) {
                verdict.add(rule, subject);
            }
            match (&rule.action, group) {
                (Action::Log, _) => {}
                (_, None) => break,
                (_, group) => winning_group = group,
            }
        }
        verdict
    }
}

impl Entry {
    fn hit(&self, now: Timestamp) -> bool {
        self.hits.count.fetch_add(1, Relaxed);
        self.hits.last_second.store(now.as_second(), Relaxed);
        match self.rule.action {
            Action::Block(share) => fastrand::f64() < share,
            _ => true,
        }
    }
}
