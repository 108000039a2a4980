//! Whose record a query goes by. While a packet runs nobody can tell which of its statements takes
//! the time, so a packet with several has a record of its own.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::{Mutex, MutexGuard};

use super::forecast::{self, Forecast};
use crate::workload::{Pace, Pattern};

/// How many packets' records are kept.
const PACKETS: usize = 4096;

pub(super) enum PaceOwner {
    Pattern(Arc<Pattern>),
    Packet(Box<Packet>),
}

pub(super) struct Packet {
    key: u64,
    pace: Arc<Mutex<Pace>>,
    pub patterns: Vec<Arc<Pattern>>,
}

#[derive(Default)]
pub(super) struct Packets(DashMap<u64, Arc<Mutex<Pace>>>);

impl Packets {
    /// `None` without a pattern.
    pub fn owner<'a>(
        &self,
        mut patterns: impl Iterator<Item = &'a Arc<Pattern>>,
    ) -> Option<PaceOwner> {
        let first = patterns.next()?;
        let Some(second) = patterns.next() else {
            return Some(PaceOwner::Pattern(Arc::clone(first)));
        };
        let mut patterns: Vec<_> = [first, second]
            .into_iter()
            .chain(patterns)
            .cloned()
            .collect();
        // Batches of the same statements, and of about the same size, are one.
        let mut hasher = self.0.hasher().build_hasher();
        patterns.len().ilog2().hash(&mut hasher);
        patterns.sort_unstable_by_key(|it| it.hash().0);
        patterns.dedup_by(|a, b| Arc::ptr_eq(a, b));
        for pattern in &patterns {
            (pattern.database(), Pattern::hash(pattern).0).hash(&mut hasher);
        }
        let key = hasher.finish();
        let pace = self
            .0
            .get(&key)
            .map(|it| Arc::clone(&it))
            .unwrap_or_else(|| {
                self.make_room();
                Arc::clone(&self.0.entry(key).or_default())
            });
        Some(PaceOwner::Packet(Box::new(Packet {
            key,
            pace,
            patterns,
        })))
    }

    /// A short packet is the cheapest to forget, since its patterns speak for it.
    fn make_room(&self) {
        if self.0.len() >= PACKETS {
            self.0.retain(|_, pace| pace.lock().trouble.is_some());
            if self.0.len() >= PACKETS / 2 {
                self.0.clear();
            }
        }
    }
}

impl PaceOwner {
    pub fn pace(&self) -> MutexGuard<'_, Pace> {
        match self {
            Self::Pattern(pattern) => pattern.pace(),
            Self::Packet(packet) => packet.pace.lock(),
        }
    }

    /// Tells its runs from those of others.
    pub fn key(&self) -> u64 {
        match self {
            Self::Pattern(pattern) => {
                Arc::as_ptr(pattern).addr() as u64 ^ Pattern::hash(pattern).0.cast_unsigned()
            }
            Self::Packet(packet) => packet.key,
        }
    }

    pub fn takes_locks(&self) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.shape().takes_locks,
            Self::Packet(packet) => packet.patterns.iter().any(|it| it.shape().takes_locks),
        }
    }

    /// Its record, and whether one of its statements is long even when sent alone. A packet that
    /// has not run yet is short if all its statements are.
    pub fn recall(&self, now: Instant, long: Duration) -> (MutexGuard<'_, Pace>, bool) {
        match self {
            Self::Pattern(pattern) => {
                let mut pace = pattern.pace();
                forecast::recall(&mut pace, pattern, now, long);
                (pace, false)
            }
            Self::Packet(packet) => {
                let (mut all_short, mut any_long) = (true, false);
                for pattern in &packet.patterns {
                    let forecast = forecast::of_pattern(pattern, now, long);
                    all_short &= matches!(forecast, Forecast::Short | Forecast::Deferred);
                    any_long |= forecast == Forecast::Long;
                }
                let mut pace = packet.pace.lock();
                pace.runs = pace.runs.max(all_short.into());
                (pace, any_long)
            }
        }
    }
}
