//! What automatic protection remembers of a pattern.

use std::time::{Duration, Instant};

/// Unlike the history, this leaves out waits for locks, allows for overload, and forgets quickly.
/// It is not saved.
#[derive(Debug, Default)]
pub struct Pace {
    /// A bit for each of the last `runs` runs, the latest lowest, set if the run was long.
    pub long_runs: u32,
    pub runs: u32,
    /// Runs that have started outside the lane, and are not yet known to be short.
    pub unproven: u32,
    /// The most of those that there have been when one ended short.
    pub most_unproven: u32,
    /// Whether a run waits in the lane that a short one could let out.
    pub is_awaited: bool,
    /// A bit for each of the last `sampled_runs` runs that the server has shown asleep or busy, set
    /// if the run was busy for long.
    pub loading_runs: u8,
    pub sampled_runs: u8,
    /// About what a long run takes, in seconds; 0 until known.
    pub long_time: f32,
    pub baseline: Baseline,
    /// Only while its long runs have a bearing on the next.
    pub trouble: Option<Box<Trouble>>,
}

/// What a short run usually takes. Times are in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Baseline {
    /// Whether a run has been recorded.
    pub is_begun: bool,
    /// The mean time of a run with no long statement beside it; 0 until known.
    pub mean: f32,
    /// How many runs `mean` rests on.
    pub weight: f32,
    /// The lowest that `mean` has been lately.
    pub best: f32,
    /// The runs of one second, which are folded into the above once it is over.
    pub second: u32,
    pub sum: f32,
    pub count: u32,
}

/// A pattern's recent long runs.
#[derive(Debug)]
pub struct Trouble {
    /// The long runs since the last short one. Those that overlap count once: they may share a cause.
    pub strikes: u32,
    /// When the first and the last of them turned out long.
    pub since: Instant,
    pub struck_at: Instant,
    /// Whether the pattern was short as a rule before the first.
    pub was_short: bool,
    /// When a long run was last seen running.
    pub last_seen: Instant,
    /// Long runs that are running past their lane's limit, and since when there have been any.
    pub escaped: u32,
    pub escaped_since: Instant,
    pub suspects: Vec<Suspect>,
}

/// A literal or a session that has been in long runs of a pattern, and in no short one since.
#[derive(Clone, Copy, Debug)]
pub struct Suspect {
    pub hash: u64,
    pub last_seen: Instant,
    /// When a run without it was first short.
    pub singled_out: Option<Instant>,
    /// It has been in another long run since then.
    pub is_confirmed: bool,
}

impl Trouble {
    pub fn new(now: Instant) -> Self {
        Self {
            strikes: 0,
            since: now,
            struck_at: now,
            was_short: false,
            last_seen: now,
            escaped: 0,
            escaped_since: now,
            suspects: Vec::new(),
        }
    }

    /// From the first strike to the last.
    pub fn span(&self) -> Duration {
        self.struck_at - self.since
    }
}
