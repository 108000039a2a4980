//! All rules of one policy, and the order in which those that match take effect.

use std::cell::LazyCell;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::action::Action;
use super::compiled::CompiledRules;
use super::explain::Explanation;
use super::predicate_index::Memo;
use super::property::Stage;
use super::rule::Rule;
use super::segment::{Entry, RuleStat};
use super::set::RuleSet;
use super::validity::Validity;
use super::values::PropertyValues;
use super::verdict::{Fired, Verdict};
use crate::groups::Route;
use crate::workload::Facts;

#[derive(Clone)]
pub struct Matcher {
    /// One more than that of the matcher that it was updated from.
    generation: u64,
    rules: RuleSet,
    compiled: CompiledRules,
    zone: TimeZone,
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

/// What rules may know of an idle session.
pub struct IdleFacts<'a> {
    /// With the pattern of its last statement, and no text.
    pub facts: Facts<'a>,
    /// Without a last statement, the pattern tells only the database.
    pub has_run: bool,
    /// A declared path.
    pub group: &'a str,
}

impl Default for Matcher {
    fn default() -> Self {
        Self {
            generation: 0,
            rules: RuleSet::default(),
            compiled: CompiledRules::default(),
            zone: TimeZone::UTC,
        }
    }
}

impl Matcher {
    /// The matcher of `rules`, to which hit counts and the rules' ages carry over. If `rules` is an
    /// edited copy of this one's, the time taken goes with the size of the edit.
    pub fn update(&self, rules: &RuleSet, zone: &TimeZone) -> Self {
        let generation = self.generation + 1;
        let mut compiled = self.compiled.clone();
        compiled.apply(rules.changes_since(&self.rules), generation);
        Self {
            generation,
            rules: rules.clone(),
            compiled,
            zone: zone.clone(),
        }
    }

    /// Whether [`update`](Self::update) would have nothing to do.
    pub fn is_of(&self, rules: &RuleSet, zone: &TimeZone) -> bool {
        self.zone == *zone && rules.changes_since(&self.rules).next().is_none()
    }

    /// The same rules in one index. It gives the same verdicts, and sooner.
    pub fn compacted(&self) -> Self {
        let mut matcher = self.clone();
        matcher.compiled.compact();
        matcher
    }

    pub fn is_compact(&self) -> bool {
        self.compiled.is_compact()
    }

    /// Disabled ones too.
    pub fn rules(&self) -> &RuleSet {
        &self.rules
    }

    /// In the order of ids.
    pub fn stats(&self) -> Vec<RuleStat> {
        self.compiled.entries().map(Entry::stat).collect()
    }

    /// Whether any enabled rule belongs to the stage.
    pub fn has_stage(&self, stage: Stage) -> bool {
        self.compiled.has_stage(stage)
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
        let mut verdict = Verdict::default();
        if !self.has_stage(stage) {
            return verdict;
        }
        let statement = &PropertyValues::new(facts);
        let now = LazyCell::new(clock);
        if stage == Stage::BeforeQueueing {
            self.mark_judged(fired, || *now);
        }
        let hit = |entry: &Entry| entry.hit(*now);
        let decide = self.decider(&mut verdict, statement, || *now, fired, hit);
        self.compiled
            .for_each_match(stage, statement, route.declared(), memo, None, decide);
        verdict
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
        let mut verdict = Verdict::default();
        let (generation, judged_at) = (fired.generation, fired.judged_at);
        // A caller may still hold the matcher before the one that judged the statement.
        if generation > self.generation
            || (generation == self.generation && !self.compiled.has_windows())
        {
            return verdict;
        }
        self.mark_judged(fired, || now);
        let is_due = |Entry { rule, since, .. }: &Entry| {
            let applies = match phase {
                Phase::Queued => true,
                Phase::Running { read_only } => {
                    rule.action == Action::Exempt || (rule.action == Action::Kill && read_only)
                }
            };
            let was_closed = |then| !rule.validity.holds(then, &self.zone);
            applies && (*since > generation || judged_at.is_some_and(was_closed))
        };
        let statement = &PropertyValues::new(facts);
        let decide = self.decider(
            &mut verdict,
            statement,
            || now,
            fired,
            |entry| entry.hit(now),
        );
        let stage = Stage::BeforeQueueing;
        self.compiled.for_each_match(
            stage,
            statement,
            route.declared(),
            memo,
            Some(&is_due),
            decide,
        );
        verdict
    }

    /// Tries the session stage's KILL and LOG rules on an idle session. The caller keeps `fired`
    /// for as long as the session stays idle.
    pub fn judge_idle(
        &self,
        session: &IdleFacts,
        now: Timestamp,
        memo: &mut Memo,
        fired: &mut Fired,
    ) -> Verdict {
        let statement = &PropertyValues::new(&session.facts);
        let mut matching = |stage, wanted: &dyn Fn(&Rule) -> bool| {
            let only = |Entry { rule, .. }: &Entry| {
                wanted(rule) && rule.predicate.suits_idle_session(session.has_run)
            };
            let mut found = Vec::new();
            let note = |entry| {
                found.push(entry);
                true
            };
            self.compiled
                .for_each_match(stage, statement, session.group, memo, Some(&only), note);
            found
        };
        let mut verdict = Verdict::default();
        let rules: Vec<&Entry> = matching(Stage::Session, &|rule| {
            rule.acts_on_idle_sessions() && !fired.has(rule)
        });
        if rules.is_empty() {
            return verdict;
        }
        let exemptions = matching(Stage::BeforeQueueing, &|rule| {
            rule.action == Action::Exempt && rule.validity.holds(now, &self.zone)
        });
        let exemption = exemptions.first().map(|entry| entry.rule.priority);
        let hit = |entry: &Entry| entry.hit(now);
        let decide = self.decider(&mut verdict, statement, || now, fired, hit);
        rules
            .into_iter()
            .take_while(|entry| exemption < Some(entry.rule.priority))
            .all(decide);
        verdict
    }

    /// The first stage as [`judge`](Self::judge) runs it, but counting no hit and throwing no dice.
    pub fn explain(&self, facts: &Facts, route: &Route, now: Timestamp) -> Explanation {
        let mut verdict = Verdict::default();
        let mut fired = Fired::default();
        let statement = &PropertyValues::new(facts);
        let hit = |entry: &Entry| entry.rule.action != Action::Block(0.0);
        let decide = self.decider(&mut verdict, statement, || now, &mut fired, hit);
        let stage = Stage::BeforeQueueing;
        self.compiled.for_each_match(
            stage,
            statement,
            route.declared(),
            &mut Memo::default(),
            None,
            decide,
        );
        Explanation::new(
            verdict,
            &fired,
            &self.rules,
            statement,
            route,
            now,
            &self.zone,
        )
    }

    fn mark_judged(&self, fired: &mut Fired, now: impl FnOnce() -> Timestamp) {
        fired.generation = self.generation;
        fired.judged_at = self.compiled.has_windows().then(now);
    }

    /// Takes matching rules in the order of precedence, and says after each whether to go on. The
    /// first but a LOG rule wins, and takes the rest of its compatible group along. `hit` is told of
    /// each rule that fires, and says whether its action takes effect.
    fn decider<'a>(
        &self,
        verdict: &mut Verdict,
        statement: &PropertyValues,
        now: impl Fn() -> Timestamp,
        fired: &mut Fired,
        hit: impl Fn(&Entry) -> bool,
    ) -> impl FnMut(&'a Entry) -> bool {
        let mut winning_group = None;
        move |entry| {
            let rule = &entry.rule;
            if fired.exempts_from(rule) {
                return false;
            }
            let group = rule.compatible_group.as_deref().filter(|it| !it.is_empty());
            let is_passed_over = fired.has(rule)
                || (winning_group.is_some() && group != winning_group)
                || (rule.validity != Validity::Always && !rule.validity.holds(now(), &self.zone));
            if is_passed_over {
                return true;
            }
            fired.add(rule);
            if hit(entry) {
                verdict.add(rule, statement);
            }
            if rule.action == Action::Log {
                return true;
            }
            winning_group = group;
            group.is_some()
        }
    }
}
