//! A set of small numbers, here the places of rules in their order of precedence.

use smallvec::SmallVec;

/// Up to 1,024 without the heap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BitSet(SmallVec<u64, 16>);

impl BitSet {
    /// Says whether it was new.
    pub fn insert(&mut self, place: u32) -> bool {
        let (word, bit) = locate(place);
        if self.0.len() <= word {
            self.0.resize(word + 1, 0);
        }
        let is_new = self.0[word] & bit == 0;
        self.0[word] |= bit;
        is_new
    }

    pub fn contains(&self, place: u32) -> bool {
        let (word, bit) = locate(place);
        self.0.get(word).is_some_and(|word| word & bit != 0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().fold(0, |all, word| all | word) == 0
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    /// Keeps its allocation.
    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        if let ([own], [word]) = (&mut self.0[..], &other.0[..]) {
            *own = *word;
            return;
        }
        self.0.clear();
        self.0.extend(&other.0);
    }

    pub fn keep_only(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(a, b)| *a &= b);
    }

    pub fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        for (index, word) in self.0.iter_mut().enumerate() {
            for place in places(index, *word).filter(|&place| !keep(place)) {
                *word &= !locate(place).1;
            }
        }
    }

    /// In rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        let words = self.0.iter().enumerate();
        words.flat_map(|(index, &word)| places(index, word))
    }
}

impl Extend<u32> for BitSet {
    fn extend<I: IntoIterator<Item = u32>>(&mut self, places: I) {
        for place in places {
            self.insert(place);
        }
    }
}

fn locate(place: u32) -> (usize, u64) {
    (place as usize / 64, 1 << (place % 64))
}

fn places(index: usize, word: u64) -> impl Iterator<Item = u32> {
    let nonzero = |word: u64| (word != 0).then_some(word);
    std::iter::successors(nonzero(word), move |word| nonzero(word & (word - 1)))
        .map(move |word| index as u32 * 64 + word.trailing_zeros())
}
