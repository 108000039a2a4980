//! The distribution of one measure over today and yesterday.
//!
//! The crates for this keep dense arrays, of kilobytes each, and walk them on every read. Most
//! patterns run only a few times and rules read on every statement, so this one is sparse and
//! remembers where each percentile lay.

use serde::{Deserialize, Serialize};

use super::ledger::{add_days, allocated};

/// A way to sum up a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stat {
    P50,
    P90,
    P95,
    P99,
    Avg,
    Max,
}

/// In the order of the percentiles in [`Stat`].
const PERCENTS: [u64; 4] = [50, 90, 95, 99];

/// 32 buckets to each doubling put a bucket's middle within 1/64 of all its values.
const PRECISION: u32 = 5;

const COUNT_BITS: u32 = 48;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// Sorted by key; none is empty.
    buckets: Vec<Bucket>,
    /// Today's, then yesterday's.
    sum: [u64; 2],
    max: [u64; 2],
    count: u64,
    #[serde(skip)]
    cursors: [Cursor; PERCENTS.len()],
}

/// The key above the count of both days, and yesterday's share of that count.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bucket(Packed, u64);

/// A bucket's index above the number of values in the buckets before it.
type Cursor = Packed;

/// A 16-bit label above a 48-bit count.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Packed(u64);

impl Packed {
    fn new(label: usize, count: u64) -> Self {
        Self((label as u64) << COUNT_BITS | count)
    }

    fn label(self) -> usize {
        (self.0 >> COUNT_BITS) as usize
    }

    fn count(self) -> u64 {
        self.0 & ((1 << COUNT_BITS) - 1)
    }
}

impl Histogram {
    pub fn record(&mut self, value: u64) {
        let key = key_of(value);
        let index = self.buckets.partition_point(|it| it.0.label() < key);
        let is_new = self.buckets.get(index).is_none_or(|it| it.0.label() != key);
        if is_new {
            if self.buckets.is_empty() {
                self.buckets.reserve_exact(1);
            }
            self.buckets.insert(index, Bucket(Packed::new(key, 0), 0));
        }
        self.buckets[index].0.0 += 1;
        for cursor in &mut self.cursors {
            if index < cursor.label() {
                cursor.0 += Packed::new(is_new.into(), 1).0;
            }
        }
        self.count += 1;
        self.sum[0] = self.sum[0].saturating_add(value);
        self.max[0] = self.max[0].max(value);
    }

    /// Both must stand at the same day.
    pub fn absorb(&mut self, other: &Self) {
        for &Bucket(both, yesterday) in &other.buckets {
            match self
                .buckets
                .binary_search_by_key(&both.label(), |it| it.0.label())
            {
                Ok(index) => {
                    self.buckets[index].0.0 += both.count();
                    self.buckets[index].1 += yesterday;
                }
                Err(index) => self.buckets.insert(index, Bucket(both, yesterday)),
            }
        }
        self.count += other.count;
        self.sum = add_days(self.sum, other.sum);
        self.max = [0, 1].map(|day| self.max[day].max(other.max[day]));
        self.cursors = Default::default();
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn sum(&self) -> u64 {
        self.sum[0].saturating_add(self.sum[1])
    }

    /// Percentiles are by nearest rank.
    pub fn read(&mut self, stat: Stat) -> Option<u64> {
        if self.count == 0 {
            return None;
        }
        let max = self.max[0].max(self.max[1]);
        Some(match stat {
            Stat::Avg => self.sum() / self.count,
            Stat::Max => max,
            percentile => middle_of(self.seek(percentile as usize)).min(max),
        })
    }

    /// Moves a cursor to its percentile's bucket, which is seldom more than a step away.
    fn seek(&mut self, which: usize) -> usize {
        let rank = (self.count * PERCENTS[which]).div_ceil(100);
        let (mut index, mut below) = (self.cursors[which].label(), self.cursors[which].count());
        while below >= rank {
            index -= 1;
            below -= self.buckets[index].0.count();
        }
        while below + self.buckets[index].0.count() < rank {
            below += self.buckets[index].0.count();
            index += 1;
        }
        self.cursors[which] = Packed::new(index, below);
        self.buckets[index].0.label()
    }

    /// Forgets yesterday, and makes today yesterday.
    pub fn turn_day(&mut self) {
        self.buckets.retain_mut(|Bucket(both, yesterday)| {
            both.0 -= *yesterday;
            *yesterday = both.count();
            *yesterday > 0
        });
        self.buckets.shrink_to_fit();
        self.count = self.buckets.iter().map(|it| it.1).sum();
        self.sum = [0, self.sum[0]];
        self.max = [0, self.max[0]];
        self.cursors = Default::default();
    }

    /// Whether a histogram read from disk keeps the promises that the other methods rely on.
    pub fn is_sound(&self) -> bool {
        let fits = |Bucket(both, yesterday): &Bucket| {
            both.label() <= key_of(u64::MAX) && both.count() >= (*yesterday).max(1)
        };
        self.buckets.iter().all(fits)
            && self.buckets.is_sorted_by(|a, b| a.0.label() < b.0.label())
            && self.buckets.iter().map(|it| it.0.count()).sum::<u64>() == self.count
            && self.count < 1 << (COUNT_BITS - 1)
    }

    pub fn heap_bytes(&self) -> usize {
        allocated(self.buckets.capacity() * size_of::<Bucket>())
    }
}

/// Values below 64 have a bucket each.
fn key_of(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(PRECISION);
    ((u64::from(shift) << PRECISION) + (value >> shift)) as usize
}

fn middle_of(key: usize) -> u64 {
    let shift = (key >> PRECISION).saturating_sub(1);
    let lowest = ((key - (shift << PRECISION)) as u64) << shift;
    lowest + (1 << shift) / 2
}
