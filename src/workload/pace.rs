//! What automatic protection remembers of a pattern.

/// Unlike the history, this leaves out waits for locks, allows for overload, and forgets quickly.
/// It is not saved. Times are in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// A bit for each of the last `runs` runs, the latest lowest, set if the run was long.
    pub long_runs: u32,
    pub runs: u32,
    /// The mean time of a run with no long statement beside it; 0 until known.
    pub baseline: f32,
    /// How many runs `baseline` rests on.
    pub weight: f32,
    /// The best mean time lately, whatever ran beside it; 0 until known.
    pub best: f32,
    /// The runs of one second, which are folded into the above once it is over.
    pub second: u32,
    pub sum: f32,
    pub count: u32,
}
