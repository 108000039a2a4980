//! Finds, with one look at a property, the few clauses that its value could satisfy.
//!
//! A prefilter may let too much through, since what it finds is checked in full, but never too little.

use std::collections::HashMap;
use std::hash::BuildHasherDefault;
use std::net::IpAddr;

use ipnet::IpNet;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::condition::{Comparison, Condition};
use super::literals::{self, AnyOf, ODD_LETTERS};
use super::property::{Field, Stage, Type};
use super::searcher::LiteralSearcher;
use super::values::PropertyValues;
use crate::workload::Prehashed;

type Clauses = SmallVec<u32, 2>;

/// Something that a value must have for a condition to hold.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FilterKey {
    /// One of these hashes.
    Exact(Vec<u64>),
    Networks(Vec<IpNet>),
    Literals(AnyOf),
    AtLeast(u64),
    AtMost(u64),
}

impl FilterKey {
    /// Any one of the keys will do as the condition's prefilter.
    pub fn all_of(condition: &Condition) -> Vec<Self> {
        if condition.operator.is_negative() {
            return Vec::new();
        }
        match &condition.comparison {
            Comparison::Texts(texts) if condition.property.value_type == Type::Sql => {
                let required = texts.iter().map(|text| literals::required_by_text(text));
                Vec::from_iter(literals::either(required).map(Self::Literals))
            }
            Comparison::Texts(texts) => {
                vec![Self::Exact(
                    texts.iter().map(|it| text_hash(it.as_bytes())).collect(),
                )]
            }
            Comparison::Search(pattern) => pattern
                .required
                .iter()
                .cloned()
                .map(Self::Literals)
                .collect(),
            Comparison::Networks(networks) => vec![Self::Networks(networks.clone())],
            Comparison::Numbers(numbers) => vec![Self::Exact(
                numbers.iter().copied().map(number_hash).collect(),
            )],
            Comparison::Range(range) if *range.start() > 0 => vec![Self::AtLeast(*range.start())],
            Comparison::Range(range) => vec![Self::AtMost(*range.end())],
        }
    }

    /// A guess at how often traffic has this key. Only the order matters.
    pub fn commonness(&self, condition: &Condition) -> usize {
        match self {
            // Checked again and again while a statement lives, so it had better not search the text.
            Self::AtLeast(_) if condition.property.stage() != Stage::BeforeQueueing => 0,
            Self::Exact(_) if matches!(condition.property.field, Field::Kind | Field::Priority) => {
                1000
            }
            Self::Exact(_) if condition.property.field == Field::Hash => 1,
            Self::Exact(_) | Self::Networks(_) => 4,
            Self::Literals(any) => 4 + 256 / literals::shortest(any).max(1).pow(2),
            Self::AtLeast(_) => 100,
            Self::AtMost(_) => 500,
        }
    }
}

pub struct Prefilter {
    field: Field,
    exact: HashMap<u64, Clauses, BuildHasherDefault<Prehashed>>,
    /// Of the networks in `exact`.
    prefix_lengths: Vec<u8>,
    searcher: Option<LiteralSearcher>,
    /// By the searcher's pattern numbers.
    literals: Vec<Clauses>,
    /// Each from the bound that most values pass to the one that fewest do.
    floors: Vec<(u64, u32)>,
    ceilings: Vec<(u64, u32)>,
}

impl Prefilter {
    pub fn new(field: Field, keys: Vec<(FilterKey, u32)>) -> Self {
        let mut exact = HashMap::<u64, Clauses, _>::default();
        let mut literals = HashMap::<Vec<u8>, Clauses>::new();
        let (mut prefix_lengths, mut floors, mut ceilings) = (Vec::new(), Vec::new(), Vec::new());
        for (key, clause) in keys {
            let mut add_exact = |hash| exact.entry(hash).or_default().push(clause);
            match key {
                FilterKey::Exact(hashes) => hashes.into_iter().for_each(add_exact),
                FilterKey::Networks(networks) => networks.into_iter().for_each(|network| {
                    prefix_lengths.push(network.prefix_len());
                    add_exact(network_hash(network));
                }),
                FilterKey::Literals(any) => any.into_iter().for_each(|literal| {
                    literals.entry(literal).or_default().push(clause);
                }),
                FilterKey::AtLeast(bound) => floors.push((bound, clause)),
                FilterKey::AtMost(bound) => ceilings.push((bound, clause)),
            }
        }
        prefix_lengths.sort_unstable();
        prefix_lengths.dedup();
        floors.sort_unstable();
        ceilings.sort_unstable_by(|a, b| b.cmp(a));
        let (texts, literals): (Vec<_>, Vec<_>) = literals.into_iter().unzip();
        let searcher = LiteralSearcher::new(&texts);
        Self {
            field,
            exact,
            prefix_lengths,
            searcher,
            literals,
            floors,
            ceilings,
        }
    }

    /// May name a clause more than once.
    pub fn find(&self, statement: &PropertyValues, found: &mut impl FnMut(u32)) {
        if let Some(number) = statement.number(self.field) {
            self.find_exact(|| number_hash(number), found);
            let floors = self.floors.iter().take_while(|it| it.0 <= number);
            let ceilings = self.ceilings.iter().take_while(|it| it.0 >= number);
            floors.chain(ceilings).for_each(|it| found(it.1));
            return;
        }
        for &length in &self.prefix_lengths {
            if let Ok(network) = IpNet::new(statement.address(), length) {
                self.find_exact(|| network_hash(network), found);
            }
        }
        statement.any_text(self.field, |text| {
            self.find_exact(|| text_hash(text.bytes), found);
            self.find_literals(text.bytes, found);
            false
        });
    }

    fn find_exact(&self, hash: impl FnOnce() -> u64, found: &mut impl FnMut(u32)) {
        if !self.exact.is_empty() {
            self.exact
                .get(&hash())
                .into_iter()
                .flatten()
                .for_each(|&it| found(it));
        }
    }

    fn find_literals(&self, text: &[u8], found: &mut impl FnMut(u32)) {
        if self.literals.is_empty() {
            return;
        }
        let Some(searcher) = self.searcher.as_ref().filter(|_| !has_odd_letter(text)) else {
            return self.literals.iter().flatten().for_each(|&it| found(it));
        };
        searcher.find(text, |literal| {
            self.literals[literal].iter().for_each(|&it| found(it))
        });
    }
}

fn has_odd_letter(text: &[u8]) -> bool {
    let holds =
        |c: char| memchr::memmem::find(text, c.encode_utf8(&mut [0; 4]).as_bytes()).is_some();
    !text.is_ascii() && ODD_LETTERS.into_iter().any(holds)
}

/// Of the start of the text, ignoring letter case.
fn text_hash(text: &[u8]) -> u64 {
    let mut start = [0; 64];
    let length = text.len().min(start.len());
    start[..length].copy_from_slice(&text[..length]);
    start[..length].make_ascii_lowercase();
    xxh3_64(&start[..length])
}

fn number_hash(number: u64) -> u64 {
    xxh3_64(&number.to_le_bytes())
}

fn network_hash(network: IpNet) -> u64 {
    let bits = match network.network() {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    };
    xxh3_64_with_seed(&bits.to_le_bytes(), network.prefix_len().into())
}
