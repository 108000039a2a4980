//! Which pattern leaves a full table.
//!
//! A new pattern is on probation, in a queue. At the front it is dropped, unless it has proved
//! useful; then it is protected. A flood of one-off statements only runs through the queue, and
//! protected patterns give way only when they have taken most of the table.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Pattern;
use super::ledger::Ledger;

/// Probation may always use this fraction of the table, so that a new pattern has time for a
/// second run.
const PROBATION_SHARE: usize = 10;

/// Two statements, or one that took 10 ms.
const USEFUL: u64 = 2;

/// The least useful of so many protected patterns gives way.
const SAMPLE: usize = 8;

pub struct Eviction {
    probation: VecDeque<Arc<Pattern>>,
    probation_reserve: usize,
    protected: Vec<Arc<Pattern>>,
    random: fastrand::Rng,
}

impl Eviction {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            probation: VecDeque::new(),
            probation_reserve: max_bytes / PROBATION_SHARE,
            protected: Vec::new(),
            random: fastrand::Rng::new(),
        }
    }

    pub fn add(&mut self, pattern: Arc<Pattern>) {
        self.probation.push_back(pattern);
    }

    /// One step of bounded work, which may yield a pattern to drop.
    pub fn step(&mut self, ledger: &Ledger) -> Option<Arc<Pattern>> {
        let is_short =
            self.probation.is_empty() || ledger.probation_bytes() <= self.probation_reserve;
        if is_short && !self.protected.is_empty() {
            return self.least_protected();
        }
        let pattern = self.probation.pop_front()?;
        // One that names a vast number of tables is not worth all that it would push out.
        if worth(&pattern) < USEFUL || pattern.charged() > self.probation_reserve {
            return Some(pattern);
        }
        pattern.mark_protected();
        self.protected.push(pattern);
        None
    }

    fn least_protected(&mut self) -> Option<Arc<Pattern>> {
        // The newest is always in the sample: it has to beat another pattern to stay.
        let newest = self.protected.len().checked_sub(1)?;
        let others = std::iter::repeat_with(|| self.random.usize(..=newest));
        let sample = std::iter::once(newest).chain(others).take(SAMPLE);
        let least = sample.min_by_key(|&index| worth(&self.protected[index]))?;
        Some(self.protected.swap_remove(least))
    }
}

/// A pattern that a statement holds may be on its first run, and that run a very long one. It gets
/// no more than the benefit of the doubt, since one packet can hold a table's worth.
fn worth(pattern: &Arc<Pattern>) -> u64 {
    const HELD_BY_TABLE: usize = 2;
    let is_held = Arc::strong_count(pattern) > HELD_BY_TABLE;
    pattern.worth().max(if is_held { USEFUL + 1 } else { 0 })
}
