//! Long queries that load nothing. While the server shows a query asleep, it cannot be what slows
//! others, so it takes none of an adaptive limit.
//!
//! A sample comes too late to keep up with a stream of them. So a pattern's record vouches for its
//! next runs, but only for so many at a time: it may have turned heavy.

use std::collections::HashMap;
use std::time::Duration;

use super::forecast::ESCAPES;
use crate::workload::Pace;

/// What is known of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sleep {
    #[default]
    Unseen,
    /// Started past the limit on its pattern's record, and not yet sampled.
    Promised,
    Asleep,
    /// It has slept, but counts: it has woken, or its like go on to load the server.
    Slept,
    /// It has been busy for as long as makes a query long.
    Loaded,
}

/// What the server shows of a running query.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub is_sleeping: bool,
    /// For how long it has been seen busy in all.
    pub busy: Duration,
}

/// Whether at most one in four of its sampled runs has loaded the server; `None` without any.
pub(super) fn sleeps_as_a_rule(pace: &Pace) -> Option<bool> {
    let loading = pace.loading_runs.count_ones();
    (pace.sampled_runs > 0).then(|| loading * 4 <= pace.sampled_runs.into())
}

fn push(pace: &mut Pace, has_loaded: bool) {
    pace.loading_runs = pace.loading_runs << 1 | u8::from(has_loaded);
    pace.sampled_runs = (pace.sampled_runs + 1).min(u8::BITS as u8);
}

impl Sleep {
    pub fn see(&mut self, sighting: Sighting, long: Duration, pace: &mut Pace) {
        *self = match *self {
            Self::Loaded => Self::Loaded,
            // One sample may only have caught it on its way out.
            Self::Asleep if !sighting.is_sleeping => Self::Slept,
            _ if sighting.busy >= long => {
                push(pace, true);
                Self::Loaded
            }
            _ if sighting.is_sleeping => match sleeps_as_a_rule(pace) {
                Some(false) => Self::Slept,
                Some(true) | None => Self::Asleep,
            },
            Self::Asleep | Self::Slept => Self::Slept,
            Self::Unseen | Self::Promised => Self::Unseen,
        };
    }

    /// For a run that has come to its own end.
    pub fn end(self, pace: &mut Pace) {
        if self.has_only_slept() {
            push(pace, false);
        }
    }

    pub fn has_only_slept(self) -> bool {
        matches!(self, Self::Asleep | Self::Slept)
    }
}

/// The runs of each pattern in adaptive groups, at one moment.
#[derive(Debug, Default)]
pub struct Sleepers(HashMap<u64, Runs>);

#[derive(Debug, Default)]
struct Runs {
    asleep: u32,
    others: u32,
}

impl Sleepers {
    pub(super) fn count(&mut self, key: u64, sleep: Sleep) {
        let runs = self.0.entry(key).or_default();
        match sleep {
            Sleep::Asleep => runs.asleep += 1,
            _ => runs.others += 1,
        }
    }

    /// Whether one more may start past the limit. Until a run has ended, those asleep are the record.
    pub(super) fn vouch_for(&self, key: u64, record: Option<bool>) -> bool {
        let (asleep, others) = self.0.get(&key).map_or((0, 0), |it| (it.asleep, it.others));
        record.unwrap_or(asleep > 0) && others < ESCAPES.max(asleep)
    }
}
