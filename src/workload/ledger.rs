//! What a table shares with its patterns: the count of bytes, the calendar and a secret key.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

/// Minutes since 1970. History outlives the process, so it cannot be dated by `Instant`.
pub type Minute = u32;

/// Adds two pairs of figures for today and yesterday.
pub fn add_days(one: [u64; 2], other: [u64; 2]) -> [u64; 2] {
    [0, 1].map(|day| one[day].saturating_add(other[day]))
}

pub struct Ledger {
    bytes: AtomicUsize,
    /// Of those, what the patterns take that have proved useful.
    protected_bytes: AtomicUsize,
    origin: Instant,
    origin_seconds: u64,
    key: RandomState,
}

impl Ledger {
    pub fn new() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            bytes: AtomicUsize::new(0),
            protected_bytes: AtomicUsize::new(0),
            origin: Instant::now(),
            origin_seconds: since_1970.as_secs(),
            key: RandomState::new(),
        }
    }

    pub fn minute(&self, now: Instant) -> Minute {
        let seconds = self.origin_seconds + now.saturating_duration_since(self.origin).as_secs();
        (seconds / 60) as Minute
    }

    /// A hash that clients cannot predict.
    pub fn fingerprint(&self, text: &[u8]) -> u64 {
        self.key.hash_one(text)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub fn probation_bytes(&self) -> usize {
        self.bytes()
            .saturating_sub(self.protected_bytes.load(Relaxed))
    }

    pub fn adjust_protected(&self, old: usize, new: usize) {
        self.protected_bytes
            .fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// Replaces a charge of `old` bytes with one of `new`.
    pub fn adjust(&self, old: usize, new: usize) {
        self.bytes.fetch_add(new.wrapping_sub(old), Relaxed);
    }
}

/// What an allocation of `size` bytes costs the process: the allocator's header and rounding, and a
/// quarter more for holes. Evicted blocks stay with the thread that allocated them, and a table that
/// was restored and then turned over was measured to take that much more than its blocks.
pub fn allocated(size: usize) -> usize {
    match size {
        0 => 0,
        _ => (size + 8).next_multiple_of(16).max(32) / 4 * 5,
    }
}
