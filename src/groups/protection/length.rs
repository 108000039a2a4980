//! Whether a pattern's next run will be long, going by its last ones.

use std::time::Duration;

use crate::workload::{Measure, Pattern, Stat};

/// How many runs make a pattern's history worth more than its last few runs.
pub(super) const ESTABLISHED: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Short,
    Long,
    /// Never seen, or with runs of both kinds.
    Unknown,
    /// Short as a rule but not of late: a plan gone bad, or only a stall of the server.
    Troubled,
}

impl Length {
    /// Runs of `long` or more are long.
    pub fn of(pattern: &Pattern, long: Duration) -> Self {
        let pace = *pattern.pace();
        if pace.runs > 0 && pace.long_runs.count_ones() * 16 <= pace.runs {
            return Self::Short;
        }
        // One short run is enough to be tried again, so a pattern that has become cheap does not
        // have to prove it from the back of the lane.
        let is_long_lately =
            pace.long_runs & 1 == 1 && (pace.long_runs & 0xff).count_ones() * 2 > pace.runs.min(8);
        match (pace.runs, is_usually_long(pattern, long)) {
            (0, Some(true)) => Self::Long,
            (0, Some(false)) => Self::Short,
            (_, Some(false)) if pattern.count() >= ESTABLISHED => Self::Troubled,
            _ if is_long_lately => Self::Long,
            _ => Self::Unknown,
        }
    }

    /// Notes one run. Call it before the run enters the pattern's history.
    pub fn note(pattern: &Pattern, long: Duration, was_long: bool) {
        let mut pace = pattern.pace();
        // A first run that is short, perhaps for an error, does not outweigh a long history.
        if pace.runs == 0 && is_usually_long(pattern, long) == Some(true) {
            (pace.long_runs, pace.runs) = (1, 1);
        }
        pace.long_runs = pace.long_runs << 1 | u32::from(was_long);
        pace.runs = (pace.runs + 1).min(u32::BITS);
    }
}

fn is_usually_long(pattern: &Pattern, long: Duration) -> Option<bool> {
    pattern
        .figure(Measure::ExecutionTime, Stat::P50)
        .map(|median| Duration::from_micros(median) >= long)
}
