//! Which predicates hold for a statement, deciding each part as seldom as it can change.
//!
//! What depends on the client is remembered in the session's [`Memo`], and what depends on the
//! database and pattern in the pattern itself. Only the rest is looked at for each statement.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::bit_set::BitSet;
use super::clause_index::ClauseIndex;
use super::property::{Scope, Stage};
use super::rule::Rule;
use super::values::PropertyValues;
use crate::groups::ROOT_GROUP;
use crate::workload::Client;

/// Patterns that pass the same rules share one set. With more sets than this, the rest of the
/// patterns go through the index each time.
const PATTERN_SETS: u64 = 4096;

/// What a session remembers between statements. It notices a new matcher or client by itself.
#[derive(Default)]
pub struct Memo {
    /// Holding the client keeps another from taking its address.
    made_for: Option<(u64, Arc<Client>)>,
    of_client: BitSet,
    candidates: BitSet,
    matched: BitSet,
}

/// Whether an index keeps its results in the patterns. A pattern has room for those of one index.
#[derive(Clone, Copy)]
pub enum Caching {
    On,
    Off,
}

pub struct PredicateIndex {
    /// Tells this index's memos and notes from any other's. A nonzero multiple of `PATTERN_SETS`.
    stamp: u64,
    all: BitSet,
    session: ClauseIndex,
    pattern: ClauseIndex,
    pattern_sets: Box<[OnceLock<Arc<BitSet>>]>,
    set_numbers: Mutex<HashMap<Arc<BitSet>, u64>>,
    stages: [StageRules; Stage::ALL.len()],
}

struct StageRules {
    /// The rules that cover every group.
    everywhere: BitSet,
    by_group: HashMap<String, Vec<u32>>,
    statement: ClauseIndex,
}

impl PredicateIndex {
    /// A rule's place in `rules` is its number in every set.
    pub fn new(rules: &[&Rule], caching: Caching) -> Self {
        let sets = match caching {
            Caching::On => PATTERN_SETS,
            Caching::Off => 0,
        };
        let placed = || (0..).zip(rules.iter().copied());
        let mut all = BitSet::default();
        all.extend(placed().map(|(place, _)| place));
        let stages = Stage::ALL
            .map(|stage| StageRules::new(placed().filter(move |(_, rule)| rule.stage() == stage)));
        Self {
            stamp: fastrand::u64(1..u64::MAX / PATTERN_SETS) * PATTERN_SETS,
            all,
            session: ClauseIndex::new(Scope::Session, placed()),
            pattern: ClauseIndex::new(Scope::Pattern, placed()),
            pattern_sets: (0..sets).map(|_| OnceLock::new()).collect(),
            set_numbers: Mutex::default(),
            stages,
        }
    }

    /// The rules of a stage that cover the declared group and whose predicate holds. `narrow` may
    /// take rules out before the statement itself is looked at.
    pub fn matching<'m>(
        &self,
        stage: Stage,
        statement: &PropertyValues,
        group: &str,
        memo: &'m mut Memo,
        narrow: impl FnOnce(&mut BitSet),
    ) -> &'m BitSet {
        let stage = &self.stages[stage as usize];
        stage.covering(group, &mut memo.candidates);
        self.keep_for_client(statement, memo);
        self.keep_for_pattern(statement, memo);
        narrow(&mut memo.candidates);
        if stage.statement.is_open() || memo.candidates.is_empty() {
            return &memo.candidates;
        }
        stage
            .statement
            .select(statement, &memo.candidates, &mut memo.matched);
        &memo.matched
    }

    fn keep_for_client(&self, statement: &PropertyValues, memo: &mut Memo) {
        if self.session.is_open() {
            return;
        }
        let client = statement.facts().client;
        let is_current = |(stamp, known): &_| *stamp == self.stamp && Arc::ptr_eq(known, client);
        if !memo.made_for.as_ref().is_some_and(is_current) {
            self.session
                .select(statement, &self.all, &mut memo.of_client);
            memo.made_for = Some((self.stamp, Arc::clone(client)));
        }
        memo.candidates.keep_only(&memo.of_client);
    }

    fn keep_for_pattern(&self, statement: &PropertyValues, memo: &mut Memo) {
        if self.pattern.is_open() {
            return;
        }
        let pattern = statement.facts().pattern;
        // Another index's note gives a number far out of range.
        let number = usize::try_from(pattern.note().load(Acquire) ^ self.stamp).ok();
        if let Some(set) = number.and_then(|number| self.pattern_sets.get(number)?.get()) {
            return memo.candidates.keep_only(set);
        }
        self.pattern.select(statement, &self.all, &mut memo.matched);
        if let Some(number) = self.number_of(&memo.matched) {
            pattern.note().store(self.stamp | number, Release);
        }
        memo.candidates.keep_only(&memo.matched);
    }

    fn number_of(&self, set: &BitSet) -> Option<u64> {
        if self.pattern_sets.is_empty() {
            return None;
        }
        let mut numbers = self.set_numbers.lock();
        if let Some(&number) = numbers.get(set) {
            return Some(number);
        }
        let number = numbers.len();
        let set = self
            .pattern_sets
            .get(number)?
            .get_or_init(|| Arc::new(set.clone()));
        numbers.insert(Arc::clone(set), number as u64);
        Some(number as u64)
    }
}

impl StageRules {
    fn new<'a>(rules: impl Iterator<Item = (u32, &'a Rule)> + Clone) -> Self {
        let mut by_group = HashMap::<String, Vec<u32>>::default();
        let mut everywhere = BitSet::default();
        for (place, rule) in rules.clone() {
            match &*rule.resource_group {
                ROOT_GROUP => _ = everywhere.insert(place),
                group => by_group.entry(group.into()).or_default().push(place),
            }
        }
        let statement = ClauseIndex::new(Scope::Statement, rules);
        Self {
            everywhere,
            by_group,
            statement,
        }
    }

    fn covering(&self, leaf: &str, rules: &mut BitSet) {
        rules.copy_from(&self.everywhere);
        if self.by_group.is_empty() {
            return;
        }
        let lineage = std::iter::successors(Some(leaf), |path| Some(path.rsplit_once('.')?.0));
        rules.extend(
            lineage
                .filter_map(|path| self.by_group.get(path))
                .flatten()
                .copied(),
        );
    }
}
