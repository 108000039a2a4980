//! Which pattern leaves a full table.
//!
//! A new pattern waits in line. At the front it is dropped, unless it has proved useful; then it
//! joins the known ones. A flood of one-off statements only runs through the line, and the known
//! patterns give way only when they have taken most of the table.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Pattern;
use super::ledger::Ledger;

/// The line may always use this fraction of the table, so that a new pattern has time for a
/// second run.
const LINE_SHARE: usize = 10;

/// Two statements, or one that took 10 ms.
const USEFUL: u64 = 2;

/// The least useful of so many known patterns gives way.
const SAMPLE: usize = 8;

pub struct Eviction {
    line: VecDeque<Arc<Pattern>>,
    line_reserve: usize,
    known: Vec<Arc<Pattern>>,
    random: fastrand::Rng,
}

impl Eviction {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            line: VecDeque::new(),
            line_reserve: max_bytes / LINE_SHARE,
            known: Vec::new(),
            random: fastrand::Rng::new(),
        }
    }

    pub fn add(&mut self, pattern: Arc<Pattern>) {
        self.line.push_back(pattern);
    }

    /// One step of bounded work, which may yield a pattern to drop.
    pub fn step(&mut self, ledger: &Ledger) -> Option<Arc<Pattern>> {
        let is_short = self.line.is_empty() || ledger.line_bytes() <= self.line_reserve;
        if is_short && !self.known.is_empty() {
            return self.least_known();
        }
        let pattern = self.line.pop_front()?;
        // One that names a vast number of tables is not worth all that it would push out.
        if worth(&pattern) < USEFUL || pattern.charged() > self.line_reserve {
            return Some(pattern);
        }
        pattern.mark_known();
        self.known.push(pattern);
        None
    }

    fn least_known(&mut self) -> Option<Arc<Pattern>> {
        // The newest is always in the sample: it has to beat another pattern to stay.
        let newest = self.known.len().checked_sub(1)?;
        let others = std::iter::repeat_with(|| self.random.usize(..=newest));
        let sample = std::iter::once(newest).chain(others).take(SAMPLE);
        let least = sample.min_by_key(|&index| worth(&self.known[index]))?;
        Some(self.known.swap_remove(least))
    }
}

/// A pattern that a statement holds may be on its first run, and that run a very long one. It gets
/// no more than the benefit of the doubt, since one packet can hold a table's worth.
fn worth(pattern: &Arc<Pattern>) -> u64 {
    const HELD_BY_TABLE: usize = 2;
    let is_held = Arc::strong_count(pattern) > HELD_BY_TABLE;
    pattern.worth().max(if is_held { USEFUL + 1 } else { 0 })
}
