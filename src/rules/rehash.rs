//! What a predicate needs when the spelling of patterns changes.

use super::Predicate;
use super::condition::{Comparison, Condition};
use super::property::Field;
use crate::sql::PatternHash;

impl Predicate {
    /// Those that its `pattern_hash` conditions name.
    pub fn hashes(&self) -> impl Iterator<Item = PatternHash> {
        self.conditions().iter().flat_map(|it| hashes_of(it))
    }

    /// Its text with each hash replaced. A condition that does not change stays as it was typed.
    pub fn rehashed(&self, rehash: impl Fn(PatternHash) -> PatternHash) -> String {
        let texts = self.conditions().iter().map(|it| {
            if hashes_of(it).all(|hash| rehash(hash) == hash) {
                return it.text.clone();
            }
            let mut hashes: Vec<_> = hashes_of(it).map(&rehash).collect();
            hashes.sort_unstable();
            hashes.dedup();
            let hashes: Vec<_> = hashes.iter().map(PatternHash::to_string).collect();
            let gap = if it.operator.takes_list() { " " } else { "" };
            [it.property.name, it.operator.symbol(), &hashes.join(",")].join(gap)
        });
        texts.collect::<Vec<_>>().join(" && ")
    }

    /// Whether a `like` or `regexp` on `pattern` matches just one of the two.
    pub fn tells_patterns_apart(&self, one: &[u8], other: &[u8]) -> bool {
        self.conditions().iter().any(|it| match &it.comparison {
            Comparison::Search(search) if it.property.field == Field::Pattern => {
                search.is_match(one) != search.is_match(other)
            }
            _ => false,
        })
    }
}

fn hashes_of(condition: &Condition) -> impl Iterator<Item = PatternHash> {
    let numbers = match &condition.comparison {
        Comparison::Numbers(numbers) if condition.property.field == Field::Hash => &numbers[..],
        _ => &[],
    };
    numbers
        .iter()
        .map(|number| PatternHash(number.cast_signed()))
}
