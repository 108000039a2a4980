//! What a lane's own runs show of the server.
//!
//! Up to some number of slots, the knee, a run takes the same time however many run beside it.
//! Beyond it they share what there is, and each takes longer in proportion: more slots gain nothing.
//! The knee is fitted to recent runs, each compared with others of its own pattern.
//!
//! Quick runs end first, so a level judged by those that have ended would look better than it is.
//! A run therefore counts only once a slow one that started with it would have ended too.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::TICK;

const RUNS: usize = 1024;
const TIMES: usize = 8;
const TICKS: usize = 600;
/// A run is remembered for this long, and for eight times its own length.
const MEMORY: Duration = Duration::from_secs(30);
/// A run says nothing of one level of concurrency if that varied by more than this share meanwhile.
const STEADY: f64 = 0.25;
/// Levels of concurrency within this factor of each other are the same.
pub(super) const SAME_LEVEL: f64 = 1.15;
/// A knee must explain this many times the variance of one run's time.
const SIGNIFICANT: f64 = 10.0;
/// Until runs show otherwise, their times are taken to vary by a tenth, as if two had shown so.
const PRIOR_VARIANCE: f64 = 0.01;
const PRIOR_RUNS: f64 = 2.0;
/// A run is unaffected if its time is within this factor of what it was, while that of short
/// statements has risen by [`AFFECTED`].
const UNAFFECTED: f64 = 1.02;
const AFFECTED: f64 = 1.15;

/// A query that has ended in an adaptive group.
#[derive(Clone, Copy, Debug)]
pub struct LaneRun {
    /// The same for all runs of a pattern.
    pub key: u64,
    pub ended: Instant,
    pub took: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    run: LaneRun,
    counted_at: Instant,
    /// Means over the run: how many ran in the lane, and how slow short statements were.
    level: f64,
    slowness: f64,
    is_steady: bool,
}

#[derive(Debug, Default)]
pub(super) struct Throughput {
    /// For each tick, the latest first: how many worked in the lane, and how slow short ones were.
    ticks: VecDeque<(f64, f64)>,
    /// What the last few runs took.
    times: VecDeque<Duration>,
    uncounted: Vec<LaneRun>,
    samples: VecDeque<Sample>,
}

/// The logarithms of a steady run's level and time.
#[derive(Clone, Copy)]
struct Point {
    level: f64,
    time: f64,
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), it| (sum + it, count + 1.0));
    sum / count
}

/// The squared error that is left if time rises with the level from `knee` on.
fn misfit(groups: &[Vec<Point>], knee: f64) -> f64 {
    let alone = |it: &Point| it.time - (it.level - knee).max(0.0);
    let of_group = |group: &Vec<Point>| {
        let usual = mean(group.iter().map(alone));
        group
            .iter()
            .map(|it| (alone(it) - usual).powi(2))
            .sum::<f64>()
    };
    groups.iter().map(of_group).sum()
}

impl Throughput {
    /// `runs` have ended since the last tick. Says whether any run has come to count.
    pub fn tick(&mut self, now: Instant, working: u32, slowness: f64, runs: &[LaneRun]) -> bool {
        self.times.extend(runs.iter().map(|it| it.took));
        self.times.drain(..self.times.len().saturating_sub(TIMES));
        self.uncounted
            .extend(runs.iter().take(RUNS.saturating_sub(self.uncounted.len())));
        let longest = self.run_time();
        let is_due = |run: &mut LaneRun| now + run.took >= run.ended + longest;
        let due: Vec<_> = self.uncounted.extract_if(.., is_due).collect();
        for &run in &due {
            self.samples.extend(self.sample(now, run));
        }
        self.samples
            .drain(..self.samples.len().saturating_sub(RUNS));
        self.samples
            .retain(|it| now < it.run.ended + MEMORY.max(8 * it.run.took));
        self.ticks.push_front((working.into(), slowness));
        self.ticks.truncate(TICKS);
        !due.is_empty()
    }

    fn sample(&self, now: Instant, run: LaneRun) -> Option<Sample> {
        let age = now.saturating_duration_since(run.ended) + run.took;
        // A trial counts in the lane only from its second tick or so.
        let ticks = (age.div_duration_f64(TICK) as usize)
            .saturating_sub(2)
            .max(1);
        let during = || self.ticks.iter().take(ticks);
        let level = mean(during().map(|it| it.0));
        let deviation = mean(during().map(|it| (it.0 - level).powi(2))).sqrt();
        (level > 0.0).then(|| Sample {
            run,
            counted_at: now,
            level: level.max(1.0),
            slowness: mean(during().map(|it| it.1)),
            is_steady: deviation <= STEADY * level,
        })
    }

    /// Forgets the runs at levels above `slots`.
    pub fn forget_above(&mut self, slots: u32) {
        self.samples
            .retain(|it| it.level <= f64::from(slots) * SAME_LEVEL);
    }

    /// How many runs have ended since then, with about `slots` running throughout.
    pub fn runs_at(&self, slots: u32, since: Instant) -> u32 {
        let level = f64::from(slots) / SAME_LEVEL..=f64::from(slots) * SAME_LEVEL;
        let recent = self
            .samples
            .iter()
            .rev()
            .take_while(|it| it.counted_at >= since);
        recent.filter(|it| level.contains(&it.level)).count() as u32
    }

    /// The longest of the last few runs.
    pub fn run_time(&self) -> Duration {
        self.times.iter().copied().max().unwrap_or_default()
    }

    /// The level past which more slots have been seen to gain nothing. If that was so at the lowest
    /// level seen, the knee lies lower still, and this is the next level to try.
    pub fn knee(&self) -> Option<f64> {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for sample in self.samples.iter().filter(|it| it.is_steady) {
            by_key.entry(sample.run.key).or_default().push(Point {
                level: sample.level.ln(),
                time: sample
                    .run
                    .took
                    .max(Duration::from_micros(1))
                    .as_secs_f64()
                    .ln(),
            });
        }
        // Ad hoc queries can only be compared with each other.
        let (mut groups, once): (Vec<_>, Vec<_>) =
            by_key.into_values().partition(|it| it.len() > 1);
        groups.extend(Some(once.concat()).filter(|it| it.len() > 1));

        let levels = || groups.iter().flatten().map(|it| it.level);
        let (lowest, highest) = (levels().reduce(f64::min)?, levels().reduce(f64::max)?);
        let step = SAME_LEVEL.ln() / 2.0;
        let knees = (0..)
            .map(|index| lowest + f64::from(index) * step)
            .take_while(|it| *it < highest);
        let (error, knee) = knees
            .map(|it| (misfit(&groups, it), it))
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        let freedom = (levels().count() - groups.len() - 1) as f64;
        let variance = (error + PRIOR_RUNS * PRIOR_VARIANCE) / (freedom + PRIOR_RUNS);
        let is_significant =
            misfit(&groups, highest) - error > SIGNIFICANT * variance.max(PRIOR_VARIANCE / 4.0);
        is_significant.then(|| knee.exp() / if knee == lowest { 1.5 } else { 1.0 })
    }

    /// Whether the runs that have ended since then took their usual time although short statements
    /// were slow. Whatever those are short of, these do not use it.
    pub fn is_unaffected(&self, since: Instant, running: u32) -> bool {
        let is_unaffected = |sample: &Sample| {
            let is_calmer = |it: &&Sample| {
                it.run.key == sample.run.key && it.slowness * AFFECTED <= sample.slowness
            };
            let usual = mean(
                self.samples
                    .iter()
                    .filter(is_calmer)
                    .map(|it| it.run.took.as_secs_f64()),
            );
            // With no calmer run this is not a number, and lies in no range.
            (1.0 / UNAFFECTED..UNAFFECTED).contains(&(sample.run.took.as_secs_f64() / usual))
        };
        let recent = || {
            self.samples
                .iter()
                .rev()
                .take_while(|it| it.counted_at >= since)
        };
        recent().count() >= (running as usize / 2).max(3) && recent().take(32).all(is_unaffected)
    }
}
