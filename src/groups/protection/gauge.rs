//! How much slower than usual short statements are. Each is compared with its own pattern's past,
//! so that a change in the mix of statements does not read as a change in speed.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use super::length::ESTABLISHED;
use crate::workload::{Measure, Pace, Pattern, Stat};

/// A run counts as at most this many times its baseline, plus [`SLACK`]: beyond that it was held up
/// by something other than a share of the server, such as a lock.
const CLIP: f32 = 10.0;
/// A few of the kernel's time slices, in microseconds.
const SLACK: f32 = 10_000.0;
/// How much a pattern's best time rises each second, so that it follows a table that grows.
const CREEP: f32 = 1.005;
/// How many plain reads make the writes, which also wait for each other's locks, not worth hearing.
const ENOUGH_READS: u32 = 20;

/// The short statements that ended in some span of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    reads: Sums,
    writes: Sums,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    took: f64,
    usual: f64,
    count: u32,
}

impl Sums {
    fn add(&mut self, took: f32, usual: f32) {
        *self += Self {
            took: took.min(usual * CLIP + SLACK).into(),
            usual: usual.into(),
            count: 1,
        };
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.took += other.took;
        self.usual += other.usual;
        self.count = self.count.saturating_add(other.count);
    }
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.writes += other.writes;
    }
}

impl Reading {
    /// The time that they took over the time that they usually take, and how many they were.
    pub(super) fn slowness(&self) -> Option<(f64, u32)> {
        let sums = if self.reads.count >= self.writes.count.min(ENOUGH_READS) {
            self.reads
        } else {
            self.writes
        };
        (sums.count > 0).then(|| (sums.took / sums.usual, sums.count))
    }

    fn add(&mut self, took: f32, usual: f32, takes_locks: bool) {
        if takes_locks {
            &mut self.writes
        } else {
            &mut self.reads
        }
        .add(took, usual);
    }
}

#[derive(Debug)]
pub struct Gauge {
    origin: Instant,
    second: u32,
    /// The first of the seconds, up to this one, in which no adaptive group has run anything.
    calm_since: u32,
    against_baseline: Reading,
    against_best: Reading,
    overload: f64,
    /// `overload`, or the number of running statements if that is less.
    stretch: f64,
}

impl Gauge {
    pub fn new(now: Instant) -> Self {
        let (against_baseline, against_best) = Default::default();
        Self {
            origin: now,
            second: 0,
            calm_since: 1,
            against_baseline,
            against_best,
            overload: 1.0,
            stretch: 1.0,
        }
    }

    /// How long a statement takes now that would take `time` on a server with room to spare.
    pub fn stretched(&self, time: Duration) -> Duration {
        time.mul_f64(self.stretch)
    }

    /// A run of a pattern that was expected to be short, without the time that it waited for locks.
    pub fn record(&mut self, pattern: &Pattern, took: Duration) {
        let took = (took.as_secs_f32() * 1e6).max(1.0);
        let mut pace = pattern.pace();
        if pace.second != self.second {
            self.fold(&mut pace);
        }
        if pace.baseline == 0.0 && pattern.count() >= ESTABLISHED {
            pace.baseline = pattern
                .figure(Measure::ExecutionTime, Stat::P50)
                .unwrap_or(0)
                .max(1) as f32;
            pace.best = pace.baseline;
        }
        pace.count += 1;
        if pace.baseline == 0.0 {
            pace.sum += took;
            return;
        }
        pace.sum += took.min(pace.baseline * CLIP + SLACK);
        let takes_locks = pattern.shape().takes_locks;
        self.against_baseline.add(took, pace.baseline, takes_locks);
        self.against_best.add(took, pace.best, takes_locks);
    }

    fn fold(&self, pace: &mut Pace) {
        let count = pace.count as f32;
        if count > 0.0 && pace.second >= self.calm_since {
            // A busy pattern forgets in a few seconds, and a rare one in a few dozen runs.
            let weight = pace.weight.min(3.0 * count.max(8.0));
            pace.baseline = (pace.baseline * weight + pace.sum) / (weight + count);
            pace.weight = weight + count;
        }
        if count > 0.0 && pace.baseline > 0.0 {
            let crept = if pace.best > 0.0 {
                pace.best * CREEP
            } else {
                f32::MAX
            };
            pace.best = crept.min(pace.baseline);
        }
        (pace.second, pace.sum, pace.count) = (self.second, 0.0, 0);
    }

    /// Returns what has been recorded since the last call. `is_calm` says that no adaptive group
    /// runs anything, and `running` how many statements the server is working on.
    pub fn read(&mut self, now: Instant, is_calm: bool, running: u32) -> Reading {
        self.second = (now - self.origin).as_secs() as u32;
        if !is_calm {
            self.calm_since = self.second + 1;
        }
        // Slow statements end seldom, so the last word stands for a second or so.
        let (overload, share) = std::mem::take(&mut self.against_best)
            .slowness()
            .map_or((1.0, 0.1), |(it, _)| (it, 0.5));
        self.overload += (overload - self.overload) * share;
        // Sharing the server with n others makes a statement at most n times slower. Past that, it
        // is the pattern itself that has become slow.
        self.stretch = self.overload.min(running.into()).max(1.0);
        std::mem::take(&mut self.against_baseline)
    }
}
