//! The conditions that many rules put on one tier, arranged so that few need checking.
//!
//! A rule's conditions in the tier form a clause, which rules with the same conditions share. Each
//! clause stands behind the gate of its most telling key, and is checked only if that lets it by.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Rule;
use super::bits::Bits;
use super::condition::Condition;
use super::gate::{Gate, Key};
use super::property::{Field, Tier};
use super::subject::Subject;

#[derive(Default)]
pub struct Index {
    /// The rules that have no condition in this tier.
    free: Bits,
    clauses: Vec<Clause>,
    /// Each with the rules behind it.
    gates: Vec<(Gate, Bits)>,
    /// Clauses with no key, such as `user!=root`, and their rules.
    ungated: Vec<u32>,
    ungated_rules: Bits,
}

struct Clause {
    conditions: SmallVec<[Arc<Condition>; 2]>,
    rules: SmallVec<[u32; 2]>,
}

impl Index {
    /// Rules come with their places.
    pub fn new<'a>(tier: Tier, rules: impl Iterator<Item = (u32, &'a Rule)>) -> Self {
        let mut index = Self::default();
        let mut by_text = HashMap::new();
        for (place, rule) in rules {
            let conditions = rule.predicate.conditions().iter();
            let conditions = conditions.filter(|it| it.property.tier() == tier);
            let texts: SmallVec<[&str; 2]> = conditions.clone().map(|it| &*it.text).collect();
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
        index.add_gates();
        index
    }

    fn add_gates(&mut self) {
        let mut gates = HashMap::<Field, (Vec<(Key, u32)>, Bits)>::new();
        for ((number, clause), key) in (0..).zip(&self.clauses).zip(best_keys(&self.clauses)) {
            let rules = match key {
                Some((field, key)) => {
                    let (keys, rules) = gates.entry(field).or_default();
                    keys.push((key, number));
                    rules
                }
                None => {
                    self.ungated.push(number);
                    &mut self.ungated_rules
                }
            };
            rules.extend(clause.rules.iter().copied());
        }
        let gates = gates.into_iter();
        self.gates = gates
            .map(|(field, (keys, rules))| (Gate::new(field, keys), rules))
            .collect();
    }

    /// Whether every rule passes, whatever the statement.
    pub fn is_open(&self) -> bool {
        self.clauses.is_empty()
    }

    /// Sets `passed` to the rules of `among` whose conditions in this tier all hold.
    pub fn select(&self, subject: &Subject, among: &Bits, passed: &mut Bits) {
        passed.copy_from(&self.free);
        passed.keep_only(among);
        let mut checked = Bits::default();
        let mut check = |number: u32| {
            let Clause { conditions, rules } = &self.clauses[number as usize];
            let wanted = || rules.iter().copied().filter(|&rule| among.contains(rule));
            if wanted().next().is_some()
                && checked.insert(number)
                && conditions.iter().all(|it| it.holds(subject))
            {
                passed.extend(wanted());
            }
        };
        for (gate, rules) in &self.gates {
            if rules.intersects(among) {
                gate.find(subject, &mut check);
            }
        }
        if self.ungated_rules.intersects(among) {
            self.ungated.iter().copied().for_each(check);
        }
    }
}

/// For each clause, the key that is least common in traffic and least shared with other clauses:
/// in a hundred regexes like `select .* from t17`, that is not `select `.
fn best_keys(clauses: &[Clause]) -> Vec<Option<(Field, Key)>> {
    let keys_of = |clause: &Clause| -> Vec<(usize, (Field, Key))> {
        let keys = clause.conditions.iter().flat_map(|condition| {
            let keys = Key::all_of(condition).into_iter();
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
