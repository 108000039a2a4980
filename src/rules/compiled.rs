//! The compiled form of a set of rules, kept up to date without compiling them all at each change.
//!
//! As in a log-structured merge tree, a new rule goes into a small segment, and segments of like
//! size are merged, so each rule is compiled a logarithmic number of times. A rule that is changed
//! or deleted stays in its segment, where matches skip it, until the next merge. Compaction leaves
//! one segment, which is the fastest to match.

use std::sync::Arc;

use imbl::OrdMap;

use super::bit_set::BitSet;
use super::predicate_index::{Caching, Memo};
use super::property::Stage;
use super::rule::Rule;
use super::segment::{Entry, Segment};
use super::set::RuleChange;
use super::values::PropertyValues;

/// A segment of fewer rules is merged with the next change, so a small set is always compact.
const SMALL: usize = 32;

#[derive(Clone)]
pub struct CompiledRules {
    /// The present form of every rule, disabled ones too, by id.
    entries: OrdMap<u64, Entry>,
    main: Arc<Segment>,
    /// Each is less than half the size of the one before it.
    recent: Vec<Arc<Segment>>,
    is_compact: bool,
    /// The number of enabled rules in each stage.
    in_stage: [usize; Stage::ALL.len()],
    /// The number of enabled first-stage rules that can come into force by the clock alone.
    windows: usize,
}

impl Default for CompiledRules {
    fn default() -> Self {
        Self {
            entries: OrdMap::new(),
            main: Segment::compile(Vec::new(), Caching::Off),
            recent: Vec::new(),
            is_compact: true,
            in_stage: [0; Stage::ALL.len()],
            windows: 0,
        }
    }
}

impl CompiledRules {
    /// `generation` must be higher than at any earlier call.
    pub fn apply<'a>(&mut self, changes: impl Iterator<Item = RuleChange<'a>>, generation: u64) {
        let mut added = Vec::new();
        for change in changes {
            match change {
                RuleChange::Put(rule) => added.extend(self.put(rule, generation)),
                RuleChange::Delete(id) => drop(self.remove(id)),
            }
        }
        let enabled: usize = self.in_stage.iter().sum();
        let compiled: usize = self.segments().map(|it| it.entries.len()).sum();
        let outdated = compiled + added.len() - enabled;
        if enabled <= SMALL || outdated > enabled {
            return self.compact();
        }
        if !added.is_empty() {
            self.add_segment(added);
        } else if outdated > 0 {
            self.is_compact = false;
        }
    }

    pub fn compact(&mut self) {
        let enabled = self.entries.values().filter(|entry| entry.rule.enabled);
        self.main = Segment::compile(enabled.cloned().collect(), Caching::On);
        self.recent.clear();
        self.is_compact = true;
    }

    pub fn is_compact(&self) -> bool {
        self.is_compact
    }

    /// In the order of ids.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        self.in_stage[stage as usize] > 0
    }

    pub fn has_windows(&self) -> bool {
        self.windows > 0
    }

    /// Gives `visit` the rules of a stage that cover the declared group and whose predicate holds,
    /// in the order of precedence, until it returns false. `only` takes rules out before the
    /// statement's text is looked at.
    pub fn for_each_match<'a>(
        &'a self,
        stage: Stage,
        statement: &PropertyValues,
        group: &str,
        memo: &mut Memo,
        only: Option<&dyn Fn(&Entry) -> bool>,
        visit: impl FnMut(&'a Entry) -> bool,
    ) {
        if self.is_compact {
            matches(&self.main, stage, statement, group, memo, only).all(visit);
            return;
        }
        let mut found = Vec::from_iter(matches(&self.main, stage, statement, group, memo, only));
        for segment in &self.recent {
            let memo = &mut Memo::default();
            found.extend(matches(segment, stage, statement, group, memo, only));
        }
        found.retain(|entry| self.is_present(entry));
        found.sort_by_key(|entry| entry.rule.precedence());
        found.into_iter().all(visit);
    }

    /// Returns the entry to compile, if the rule is enabled.
    fn put(&mut self, rule: &Arc<Rule>, generation: u64) -> Option<Entry> {
        let old = self.remove(rule.id);
        let is_same_version = |old: &&Entry| old.rule.enabled && old.rule.version == rule.version;
        let since = old.as_ref().filter(is_same_version).map(|old| old.since);
        let entry = Entry {
            rule: Arc::clone(rule),
            hits: old.map(|old| old.hits).unwrap_or_default(),
            generation,
            since: since.unwrap_or(generation),
        };
        self.entries.insert(rule.id, entry.clone());
        if !rule.enabled {
            return None;
        }
        self.in_stage[rule.stage() as usize] += 1;
        self.windows += usize::from(has_window(rule));
        Some(entry)
    }

    fn remove(&mut self, id: u64) -> Option<Entry> {
        let entry = self.entries.remove(&id)?;
        if entry.rule.enabled {
            self.in_stage[entry.rule.stage() as usize] -= 1;
            self.windows -= usize::from(has_window(&entry.rule));
        }
        Some(entry)
    }

    fn add_segment(&mut self, mut entries: Vec<Entry>) {
        let merges_with = |segment: &Segment, entries: &[Entry]| {
            segment.entries.len() < SMALL || segment.entries.len() <= 2 * entries.len()
        };
        while let Some(last) = self.recent.pop_if(|last| merges_with(last, &entries)) {
            let present = last.entries.iter().filter(|entry| self.is_present(entry));
            entries.extend(present.cloned());
        }
        if self.recent.is_empty() && merges_with(&self.main, &entries) {
            return self.compact();
        }
        self.recent.push(Segment::compile(entries, Caching::Off));
        self.is_compact = false;
    }

    fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        [&self.main].into_iter().chain(&self.recent)
    }

    /// Whether the rule has been neither changed nor deleted since this entry was made.
    fn is_present(&self, entry: &Entry) -> bool {
        let present = self.entries.get(&entry.rule.id);
        present.is_some_and(|present| present.generation == entry.generation)
    }
}

fn matches<'s, 'm>(
    segment: &'s Segment,
    stage: Stage,
    statement: &PropertyValues,
    group: &str,
    memo: &'m mut Memo,
    only: Option<&dyn Fn(&Entry) -> bool>,
) -> impl Iterator<Item = &'s Entry> + use<'s, 'm> {
    let entry = |place: u32| &segment.entries[place as usize];
    let narrow = |places: &mut BitSet| {
        if let Some(only) = only {
            places.retain(|place| only(entry(place)));
        }
    };
    let places = segment
        .index
        .matching(stage, statement, group, memo, narrow);
    places.iter().map(entry)
}

fn has_window(rule: &Rule) -> bool {
    rule.stage() == Stage::BeforeQueueing && rule.validity.can_open()
}
