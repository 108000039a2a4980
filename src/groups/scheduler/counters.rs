//! The running totals of a group.

use std::time::Duration;

/// What has happened in a group and below it. Each figure only grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub started: u64,
    /// On arrival: a full queue, or no room for an instance.
    pub refused: u64,
    pub timed_out: u64,
    /// Times that this very group went past a limit, indexed by [`Overdraft`](super::Overdraft).
    pub overdrafts: [u64; 3],
    /// How many of the started statements had waited, for how long in all, and the longest.
    pub waits: u64,
    pub wait_time: Duration,
    pub longest_wait: Duration,
    pub cpu: Duration,
}

impl Counters {
    pub(super) fn count_start(&mut self, waited: Duration) {
        self.started += 1;
        if !waited.is_zero() {
            self.waits += 1;
            self.wait_time = self.wait_time.saturating_add(waited);
            self.longest_wait = self.longest_wait.max(waited);
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.started += other.started;
        self.refused += other.refused;
        self.timed_out += other.timed_out;
        self.overdrafts =
            std::array::from_fn(|kind| self.overdrafts[kind] + other.overdrafts[kind]);
        self.waits += other.waits;
        self.wait_time = self.wait_time.saturating_add(other.wait_time);
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.cpu = self.cpu.saturating_add(other.cpu);
    }
}
