//! What one full group has learnt from the clients that gave up on it: how long a statement can
//! wait and still be answered in time, and how long a wait shows that its client will stay.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// This many departures in a row, each of a client that was there when the last one left, are a
/// trend. Fewer are somebody's Ctrl-C.
const TREND: u32 = 3;
/// How many departures the typical patience is taken from.
const SAMPLES: usize = 16;
/// Over about this many starts the time in a slot is averaged.
const STARTS: f64 = 16.0;

/// One client that gave up, and the group's state at that moment.
pub(super) struct Departure<'a> {
    /// The declared leaf of its statement.
    pub leaf: &'a Arc<str>,
    /// From the statement's arrival.
    pub after: Duration,
    /// Whether newer statements were going ahead of it.
    pub was_late: bool,
    pub running: u32,
    /// How many statements the group has ever started.
    pub started: u64,
}

#[derive(Debug)]
pub(super) struct Patience {
    last_departure: Instant,
    /// When all this is forgotten, unless another client leaves.
    expires: Instant,
    /// Stays at [`TREND`] once it is there.
    streak: u32,
    /// Where they left from. The clients of another leaf have shown no impatience.
    leaves: HashSet<Arc<str>>,
    recent: VecDeque<Duration>,
    /// The lower quartile and the median of `recent`.
    short: Duration,
    median: Duration,
    /// The most patient client that left although nothing overtook it, and when it is forgotten.
    /// One that was overtaken does not count, or a long horizon would keep itself alive.
    longest: (Duration, Instant),
    /// By Little's law, their ratio is the time for which a statement holds its slot. So no
    /// statement has to be timed for it.
    slot_seconds: f64,
    starts: f64,
    started: u64,
}

/// For how long a departure after this wait is remembered.
fn memory(after: Duration) -> Duration {
    (after * 4).max(Duration::from_secs(5))
}

impl Patience {
    pub fn new(now: Instant, started: u64) -> Self {
        Self {
            last_departure: now,
            expires: now,
            streak: 0,
            leaves: HashSet::new(),
            recent: VecDeque::new(),
            short: Duration::ZERO,
            median: Duration::ZERO,
            longest: (Duration::ZERO, now),
            slot_seconds: 0.0,
            starts: 0.0,
            started,
        }
    }

    /// Says whether statements that were thought to be in time may now be late.
    pub fn note(&mut self, now: Instant, departure: &Departure) -> bool {
        let after = departure.after;
        let is_new_streak = self.streak < TREND && now - self.last_departure > after;
        if now >= self.expires || is_new_streak {
            *self = Self::new(now, departure.started);
        }
        let before = self.late_waits(now, departure.leaf);
        self.streak = TREND.min(self.streak + 1);
        self.expires = self.expires.max(now + memory(after));
        self.leaves.insert(Arc::clone(departure.leaf));
        self.time_slots(now, departure);
        self.sample(after);
        if now >= self.longest.1 {
            self.longest.0 = Duration::ZERO;
        }
        if !departure.was_late && after >= self.longest.0 {
            self.longest = (after, now + memory(after));
        }
        self.late_waits(now, departure.leaf).is_some()
            && before.is_none_or(|before| after >= before.end && !departure.was_late)
    }

    pub fn is_trend(&self, now: Instant) -> bool {
        self.streak == TREND && now < self.expires
    }

    /// The waits at which a statement of `leaf` is late. Before them it can finish with time to
    /// spare; after them it has outlasted the clients that leave.
    pub fn late_waits(&self, now: Instant, leaf: &str) -> Option<Range<Duration>> {
        if !self.is_trend(now) || !self.leaves.contains(leaf) {
            return None;
        }
        let in_slot = Duration::try_from_secs_f64(self.slot_seconds / self.starts.max(1.0));
        let spare = self.short.saturating_sub(in_slot.unwrap_or(Duration::MAX));
        // A sibling's long statements count in that time, and must not make every waiter late.
        let cutoff = (spare / 2).max(self.short / 16);
        Some(cutoff..self.median.max(self.longest.0) * 5 / 4)
    }

    fn time_slots(&mut self, now: Instant, departure: &Departure) {
        let span = now - std::mem::replace(&mut self.last_departure, now);
        self.slot_seconds += span.as_secs_f64() * f64::from(departure.running);
        self.starts += (departure.started - self.started) as f64;
        self.started = departure.started;
        if self.starts > STARTS {
            self.slot_seconds *= STARTS / self.starts;
            self.starts = STARTS;
        }
    }

    fn sample(&mut self, after: Duration) {
        self.recent.truncate(SAMPLES - 1);
        self.recent.push_front(after);
        let mut sorted = Vec::from(self.recent.clone());
        sorted.sort_unstable();
        self.short = sorted[sorted.len() / 4];
        self.median = sorted[sorted.len() / 2];
    }
}
