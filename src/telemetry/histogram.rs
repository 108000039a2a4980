//! Durations counted in fixed buckets, which threads can add to without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Upper bounds in microseconds, inclusive. One more bucket takes the rest.
const BOUNDS: [u64; 14] = [
    100,
    300,
    1_000,
    3_000,
    10_000,
    30_000,
    100_000,
    300_000,
    1_000_000,
    3_000_000,
    10_000_000,
    30_000_000,
    100_000_000,
    300_000_000,
];

#[derive(Default)]
pub(super) struct Histogram {
    buckets: [AtomicU64; BOUNDS.len() + 1],
    micros: AtomicU64,
}

/// A histogram at one moment.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    buckets: [u64; BOUNDS.len() + 1],
    micros: u64,
}

fn locate(took: Duration) -> (usize, u64) {
    let micros = took.as_micros() as u64;
    (BOUNDS.partition_point(|bound| *bound < micros), micros)
}

impl Histogram {
    pub fn record(&self, took: Duration) {
        let (bucket, micros) = locate(took);
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.micros.fetch_add(micros, Relaxed);
    }

    pub fn read(&self) -> Distribution {
        Distribution {
            buckets: self.buckets.each_ref().map(|count| count.load(Relaxed)),
            micros: self.micros.load(Relaxed),
        }
    }
}

impl Distribution {
    pub(super) fn record(&mut self, took: Duration) {
        let (bucket, micros) = locate(took);
        self.buckets[bucket] += 1;
        self.micros += micros;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.micros)
    }

    /// Each bucket's upper bound in seconds and its own count. The last bound is infinite.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS.iter().map(|micros| *micros as f64 / 1e6);
        bounds.chain([f64::INFINITY]).zip(self.buckets).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_own_bucket_and_the_last_takes_the_rest() {
        let histogram = Histogram::default();
        for micros in [1_000, 1_001, 999_000_000] {
            histogram.record(Duration::from_micros(micros));
        }
        let mut buckets = histogram.read().buckets();
        buckets.retain(|(_, count)| *count > 0);
        assert_eq!(buckets, [(0.001, 1), (0.003, 1), (f64::INFINITY, 1)]);
        assert_eq!(histogram.read().sum(), Duration::from_micros(999_002_001));
    }
}
