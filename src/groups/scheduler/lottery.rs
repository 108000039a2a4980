//! A weighted draw in logarithmic time, on a Fenwick tree.

use slab::Slab;

#[derive(Debug, Default)]
pub(super) struct Lottery {
    /// Each entrant and its tickets, by entry.
    entries: Slab<(usize, u32)>,
    /// `sums[i - 1]` holds the tickets of the entries from `i - lowest_bit(i)` up to but not
    /// including `i`. The length is a power of two, so the last sum is the total.
    sums: Vec<u64>,
}

impl Lottery {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the entrant's entry. `tickets` is positive.
    pub fn enter(&mut self, entrant: usize, tickets: u32) -> usize {
        let entry = self.entries.insert((entrant, tickets));
        if entry >= self.sums.len() {
            let total = self.total();
            self.sums.resize((entry + 1).next_power_of_two() - 1, 0);
            self.sums.push(total);
        }
        self.add(entry, tickets.into());
        entry
    }

    pub fn withdraw(&mut self, entry: usize) {
        let (_, tickets) = self.entries.remove(entry);
        self.add(entry, -i64::from(tickets));
    }

    pub fn draw(&self, random: &mut fastrand::Rng) -> Option<usize> {
        if self.is_empty() {
            return None;
        }
        let mut ticket = random.u64(..self.total());
        let (mut entry, mut step) = (0, self.sums.len() / 2);
        while step > 0 {
            let before = self.sums[entry + step - 1];
            if before <= ticket {
                ticket -= before;
                entry += step;
            }
            step /= 2;
        }
        Some(self.entries[entry].0)
    }

    fn total(&self) -> u64 {
        self.sums.last().copied().unwrap_or(0)
    }

    fn add(&mut self, entry: usize, tickets: i64) {
        let mut index = entry + 1;
        while let Some(sum) = self.sums.get_mut(index - 1) {
            *sum = sum.wrapping_add_signed(tickets);
            index += 1 << index.trailing_zeros();
        }
    }
}
