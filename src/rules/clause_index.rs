//! The conditions that many rules put on one scope, arranged so that few need checking.
//!
//! A rule's conditions in the scope form a clause, which rules with the same conditions share. Each
//! clause stands behind the prefilter of its most telling key, and is checked only if that lets it by.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::bit_set::BitSet;
use super::condition::Condition;
use super::prefilter::{FilterKey, Prefilter};
use super::property::{Field, Scope};
use super::rule::Rule;
use super::values::PropertyValues;

#[derive(Default)]
pub struct ClauseIndex {
    /// The rules that have no condition in this scope.
    free: BitSet,
    clauses: Vec<Clause>,
    /// Each with the rules behind it.
    prefilters: Vec<(Prefilter, BitSet)>,
    /// Clauses with no key, such as `user!=root`, and their rules.
    unfiltered: Vec<u32>,
    unfiltered_rules: BitSet,
}

struct Clause {
    conditions: SmallVec<Arc<Condition>, 2>,
    rules: SmallVec<u32, 2>,
}

impl ClauseIndex {
    /// Rules come with their places.
    pub fn new<'a>(scope: Scope, rules: impl Iterator<Item = (u32, &'a Rule)>) -> Self {
        let mut index = Self::default();
        let mut by_text = HashMap::new();
        for (place, rule) in rules {
            let conditions = rule.predicate.conditions().iter();
            let conditions = conditions.filter(|it| it.property.scope() == scope);
            let texts: SmallVec<&str, 2> = conditions.clone().map(|it| &*it.text).collect();
            if texts.is_empty() {
                index.free.insert(place);
                continue;
            }
            let clause = *by_text.entry(texts).or_insert_with(|| {
                let (conditions, rules) = (conditions.cloned().collect(), SmallVec::new());
                index.clauses.push(Clause { conditions, rules });
                index.clauses.len() - 1
            });
            index.clauses[clause].rules.push(place);
        }
        index.add_prefilters();
        index
    }

    fn add_prefilters(&mut self) {
        let mut prefilters = HashMap::<Field, (Vec<(FilterKey, u32)>, BitSet)>::new();
        for ((number, clause), key) in (0..).zip(&self.clauses).zip(best_keys(&self.clauses)) {
            let rules = match key {
                Some((field, key)) => {
                    let (keys, rules) = prefilters.entry(field).or_default();
                    keys.push((key, number));
                    rules
                }
                None => {
                    self.unfiltered.push(number);
                    &mut self.unfiltered_rules
                }
            };
            rules.extend(clause.rules.iter().copied());
        }
        let prefilters = prefilters.into_iter();
        self.prefilters = prefilters
            .map(|(field, (keys, rules))| (Prefilter::new(field, keys), rules))
            .collect();
    }

    /// Whether every rule passes, whatever the statement.
    pub fn is_open(&self) -> bool {
        self.clauses.is_empty()
    }

    /// Sets `passed` to the rules of `among` whose conditions in this scope all hold.
    pub fn select(&self, statement: &PropertyValues, among: &BitSet, passed: &mut BitSet) {
        passed.copy_from(&self.free);
        passed.keep_only(among);
        let mut checked = BitSet::default();
        let mut check = |number: u32| {
            let Clause { conditions, rules } = &self.clauses[number as usize];
            let wanted = || rules.iter().copied().filter(|&rule| among.contains(rule));
            if wanted().next().is_some()
                && checked.insert(number)
                && conditions.iter().all(|it| it.holds(statement))
            {
                passed.extend(wanted());
            }
        };
        for (prefilter, rules) in &self.prefilters {
            if rules.intersects(among) {
                prefilter.find(statement, &mut check);
            }
        }
        if self.unfiltered_rules.intersects(among) {
            self.unfiltered.iter().copied().for_each(check);
        }
    }
}

/// For each clause, the key that is least common in traffic and least shared with other clauses:
/// in a hundred regexes like `select .* from t17`, that is not `select `.
fn best_keys(clauses: &[Clause]) -> Vec<Option<(Field, FilterKey)>> {
    let keys_of = |clause: &Clause| -> Vec<(usize, (Field, FilterKey))> {
        let keys = clause.conditions.iter().flat_map(|condition| {
            let keys = FilterKey::all_of(condition).into_iter();
            keys.map(|key| (key.commonness(condition), (condition.property.field, key)))
        });
        keys.collect()
    };
    let choices: Vec<_> = clauses.iter().map(keys_of).collect();
    let mut sharers = HashMap::new();
    for (_, key) in choices.iter().flatten() {
        *sharers.entry(key).or_insert(0) += 1;
    }
    let best = choices.iter().map(|keys| {
        let best = keys
            .iter()
            .min_by_key(|(commonness, key)| commonness * sharers[key]);
        best.map(|(_, key)| key.clone())
    });
    best.collect()
}
