//! Finds which of many literals a text holds, in any ASCII letter case.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, packed};

use super::bit_set::BitSet;
use super::literals::LONGEST;

/// A DFA searches three times as fast as an NFA, but beyond this many bytes of literals it takes
/// too long to build.
const DFA_LIMIT: usize = 16 * 1024;
/// A long text is sieved in pieces of this size.
const PIECE: usize = 4096;
/// For a text up to this size it would take longer to clear the room for a piece than to sieve it.
const SHORT: usize = 192;
/// As many literals as the vectorised search takes.
const SIEVE_LIMIT: usize = 64;

pub struct LiteralSearcher {
    automaton: AhoCorasick,
    /// Ten times as fast as the automaton, but it knows only the literals' starts, in lower case.
    sieve: Option<packed::Searcher>,
}

impl LiteralSearcher {
    /// The literals are in lower case. `None` if there are none, or too many.
    pub fn new(literals: &[Vec<u8>]) -> Option<Self> {
        let kind = match literals.iter().map(Vec::len).sum() {
            0 => return None,
            1..=DFA_LIMIT => AhoCorasickKind::DFA,
            _ => AhoCorasickKind::ContiguousNFA,
        };
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(kind));
        Some(Self {
            automaton: builder.build(literals).ok()?,
            sieve: sieve(literals),
        })
    }

    /// Names each literal by its index, once: a long text may hold one a million times.
    pub fn find(&self, text: &[u8], mut found: impl FnMut(usize)) {
        let mut seen = BitSet::default();
        let mut search = |text: &[u8]| {
            for hit in self.automaton.find_overlapping_iter(text) {
                if seen.insert(hit.pattern().as_u32()) {
                    found(hit.pattern().as_usize());
                }
            }
        };
        match &self.sieve {
            Some(sieve) if text.len() > SHORT => {
                sift::<{ PIECE + LONGEST }>(sieve, text, &mut search)
            }
            Some(sieve) if text.len() >= sieve.minimum_len() => {
                sift::<{ SHORT + LONGEST }>(sieve, text, &mut search)
            }
            _ => search(text),
        }
    }
}

/// Has `search` look at those pieces of the text in which the sieve finds something. They overlap,
/// so that each literal lies whole in one of them.
#[inline(never)]
fn sift<const ROOM: usize>(sieve: &packed::Searcher, text: &[u8], search: &mut impl FnMut(&[u8])) {
    let mut room = [0; ROOM];
    let mut start = 0;
    while start < text.len() {
        let piece = &text[start..text.len().min(start + ROOM)];
        let lower = &mut room[..piece.len()];
        lower.copy_from_slice(piece);
        lower.make_ascii_lowercase();
        if let Some(first) = sieve.find(&*lower) {
            search(&piece[first.start()..]);
        }
        start += ROOM - LONGEST;
    }
}

/// From the longest starts of which there are few enough.
fn sieve(literals: &[Vec<u8>]) -> Option<packed::Searcher> {
    let starts = [8, 4, 3].into_iter().find_map(|length| {
        let mut starts = BTreeSet::new();
        let few = literals.iter().all(|literal| {
            starts.insert(&literal[..literal.len().min(length)]);
            starts.len() <= SIEVE_LIMIT
        });
        few.then_some(starts)
    });
    packed::Searcher::new(starts?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_is_found_wherever_it_lies_in_a_long_text() {
        let literals = [
            b"orders_2".to_vec(),
            vec![b'x'; LONGEST],
            b"orders_21".to_vec(),
        ];
        let searcher = LiteralSearcher::new(&literals).unwrap();
        for at in (0..3).chain(PIECE - 40..PIECE + 40) {
            for (needle, expected) in [
                (&b"ORDERS_2"[..], &[0][..]),
                (&[b'X'; LONGEST], &[1]),
                (b"orders_3", &[]),
            ] {
                let text = [&vec![b'.'; at], needle, &[b'.'; 300]].concat();
                let mut found = Vec::new();
                searcher.find(&text, |index| found.push(index));
                assert_eq!(found, expected, "at {at}");
            }
        }
    }
}
