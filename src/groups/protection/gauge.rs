//! How much slower than usual short statements are. Each is compared with its own pattern's past,
//! so that a change in the mix of statements does not read as a change in speed.

use std::fmt;
use std::ops::AddAssign;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::TICK;
use crate::workload::{Baseline, Measure, Pattern, Stat};

/// A run counts as at most this many times its baseline, plus [`SLACK`]: beyond that it was held up
/// by something other than a share of the server, such as a lock.
const CLIP: f32 = 10.0;
/// A few of the kernel's time slices, in microseconds.
const SLACK: f32 = 10_000.0;
/// A run that takes this many times its baseline has had to wait for the server.
const DELAYED: f32 = 3.0;
/// How much a pattern's best time rises each second, so that it follows a table that grows.
const CREEP: f32 = 1.005;
/// How many runs are good for a first baseline.
const ESTABLISHED: u32 = 16;
/// How many plain reads make the writes, which also wait for each other's locks, not worth hearing.
const ENOUGH_READS: u32 = 20;
/// A slowdown is measured as if this many more statements were always running, unharmed. So a few
/// statements that each lose a millisecond do not outweigh long ones that lose seconds.
const BALLAST: f64 = 0.5;
pub(super) const BEAT: Duration = Duration::from_millis(500);
const SHARDS: usize = 32;

/// The short statements that ended in some ticks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    reads: Sums,
    writes: Sums,
    ticks: u32,
}

/// In microseconds.
#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    took: f64,
    usual: f64,
    count: u32,
    delayed: u32,
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.took += other.took;
        self.usual += other.usual;
        self.delayed = self.delayed.saturating_add(other.delayed);
        self.count = self.count.saturating_add(other.count);
    }
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.reads += other.reads;
        self.writes += other.writes;
        self.ticks += other.ticks;
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Sums {
            took,
            usual,
            count,
            delayed,
        } = self.heard();
        write!(
            f,
            "{count} short statements took {took:.0}us, usually {usual:.0}us; {delayed} delayed"
        )
    }
}

impl Reading {
    fn heard(&self) -> Sums {
        if self.reads.count >= self.writes.count.min(ENOUGH_READS) {
            self.reads
        } else {
            self.writes
        }
    }

    fn micros(&self) -> f64 {
        TICK.as_secs_f64() * 1e6 * f64::from(self.ticks.max(1))
    }

    pub(super) fn count(&self) -> u32 {
        self.heard().count
    }

    /// The share of them that has had to wait, but for two strays.
    pub(super) fn delayed(&self) -> f64 {
        let heard = self.heard();
        f64::from(heard.delayed.saturating_sub(2)) / f64::from(heard.count.max(1))
    }

    /// How many short statements were running at a time.
    pub(super) fn load(&self) -> f64 {
        (self.reads.took + self.writes.took) / self.micros()
    }

    /// The time that they took over the time that they usually take.
    pub(super) fn slowness(&self) -> Option<f64> {
        let heard = self.heard();
        (heard.count > 0).then(|| heard.took / heard.usual)
    }

    /// [`Reading::slowness`] against `normal`, and weighed by how much time is lost in all.
    pub(super) fn slowdown(&self, normal: f64) -> f64 {
        let (heard, ballast) = (self.heard(), BALLAST * self.micros());
        (heard.took + ballast) / (heard.usual * normal + ballast)
    }

    fn add(&mut self, took: f32, usual: f32, takes_locks: bool) {
        let sums = if takes_locks {
            &mut self.writes
        } else {
            &mut self.reads
        };
        *sums += Sums {
            took: took.into(),
            usual: usual.into(),
            count: 1,
            delayed: u32::from(took > DELAYED * usual),
        };
    }
}

/// Threads record into parts of their own, which lie on separate cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
struct Shard {
    against_baseline: Reading,
    against_best: Reading,
}

#[derive(Debug)]
pub(super) struct Gauge {
    origin: Instant,
    /// Half seconds since `origin`.
    beat: AtomicU32,
    /// The first of the seconds, up to this one, in which no adaptive group has run anything.
    calm_since: AtomicU32,
    shards: Box<[Mutex<Shard>; SHARDS]>,
    /// How much slower than at their best short statements are, and that figure again, but at most
    /// the number of running statements.
    overload: Mutex<(f64, f64)>,
}

fn own_shard() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static SHARD: usize = NEXT.fetch_add(1, Relaxed));
    SHARD.with(|shard| shard % SHARDS)
}

impl Gauge {
    pub fn new(now: Instant) -> Self {
        Self {
            origin: now,
            beat: AtomicU32::new(0),
            calm_since: AtomicU32::new(1),
            shards: Box::default(),
            overload: Mutex::new((1.0, 1.0)),
        }
    }

    pub fn beat(&self) -> u32 {
        self.beat.load(Relaxed)
    }

    /// How long a statement takes now that would take `time` on a server with room to spare.
    pub fn stretched(&self, time: Duration) -> Duration {
        time.mul_f64(self.overload.lock().1)
    }

    /// A short run of `pattern`, without the time that it waited for locks.
    pub fn record(
        &self,
        pattern: &Pattern,
        baseline: &mut Baseline,
        takes_locks: bool,
        took: Duration,
    ) {
        let took = (took.as_secs_f32() * 1e6).max(1.0);
        let second = self.beat() / 2;
        if baseline.second != second {
            self.fold(baseline, second);
        }
        // Only a history from before protection knew the pattern can be from better times.
        if !std::mem::replace(&mut baseline.is_begun, true) && pattern.count() >= ESTABLISHED.into()
        {
            let median = pattern.figure(Measure::ExecutionTime, Stat::P50);
            baseline.mean = median.unwrap_or(0).max(1) as f32;
            baseline.best = baseline.mean;
        }
        let usual = if baseline.mean > 0.0 {
            baseline.mean
        } else if baseline.count >= ESTABLISHED {
            baseline.sum / baseline.count as f32
        } else {
            (baseline.sum, baseline.count) = (baseline.sum + took, baseline.count + 1);
            return;
        };
        let took = took.min(usual * CLIP + SLACK);
        (baseline.sum, baseline.count) = (baseline.sum + took, baseline.count + 1);
        let best = if baseline.best > 0.0 {
            baseline.best
        } else {
            usual
        };
        let mut shard = self.shards[own_shard()].lock();
        shard.against_baseline.add(took, usual, takes_locks);
        shard.against_best.add(took, best, takes_locks);
    }

    fn fold(&self, baseline: &mut Baseline, second: u32) {
        let count = baseline.count as f32;
        if count > 0.0 && baseline.second >= self.calm_since.load(Relaxed) {
            // A busy pattern forgets in a few seconds, and a rare one in a few dozen runs.
            let weight = baseline.weight.min(3.0 * count.max(8.0));
            baseline.mean = (baseline.mean * weight + baseline.sum) / (weight + count);
            baseline.weight = weight + count;
        } else if baseline.mean == 0.0 {
            // For want of a calm second its first runs will do, though with no weight.
            if baseline.count < ESTABLISHED {
                baseline.second = second;
                return;
            }
            baseline.mean = baseline.sum / count;
        }
        if count > 0.0 && baseline.mean > 0.0 {
            let crept = if baseline.best > 0.0 {
                baseline.best * CREEP
            } else {
                f32::MAX
            };
            baseline.best = crept.min(baseline.mean);
        }
        (baseline.second, baseline.sum, baseline.count) = (second, 0.0, 0);
    }

    /// Returns what has been recorded since the last tick.
    pub fn read(&self, now: Instant, is_calm: bool, running: u32) -> Reading {
        let beat = ((now - self.origin).as_millis() / BEAT.as_millis()) as u32;
        if !is_calm {
            self.calm_since.store(beat / 2 + 1, Relaxed);
        }
        self.beat.store(beat, Relaxed);
        let empty = Reading {
            ticks: 1,
            ..Reading::default()
        };
        let (mut against_baseline, mut against_best) = (empty, empty);
        for shard in self.shards.iter() {
            let shard = std::mem::take(&mut *shard.lock());
            against_baseline += shard.against_baseline;
            against_best += shard.against_best;
        }
        // Slow statements end seldom, so the last word stands for a second or so.
        let share = if against_best.count() > 0 { 0.5 } else { 0.1 };
        let (overload, stretch) = &mut *self.overload.lock();
        *overload += (against_best.slowdown(1.0) - *overload) * share;
        // Sharing the server with n others makes a statement at most n times slower. Past that, it
        // is the pattern itself that has become slow.
        *stretch = overload.min(running.into()).max(1.0);
        against_baseline
    }
}
