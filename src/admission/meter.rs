//! One query's usage. No server reports CPU time while a statement runs, so CPU is the time for
//! which the query was not seen to wait.

use std::time::{Duration, Instant};

use crate::backend::{Activity, Sample};
use crate::groups::Usage;
use crate::groups::protection::Sighting;

#[derive(Default)]
pub(super) struct Meter {
    /// At the last sample; `None` before the first.
    pub activity: Option<Activity>,
    memory: Option<u64>,
    pub peak_memory: Option<u64>,
    /// The time for which it was not seen to wait for a lock or for its client.
    pub worked: Duration,
    /// The part of that for which a sample showed it busy.
    busy: Duration,
    /// How much of its running time has been counted.
    counted: Duration,
    uncharged: Duration,
    /// How long it had run when it was first seen in its present wait for a lock.
    lock_wait_from: Option<Duration>,
}

impl Meter {
    pub fn is_working(&self) -> bool {
        matches!(
            self.activity,
            None | Some(Activity::Busy | Activity::Sleeping)
        )
    }

    /// Without a sample the query is taken to go on as it was.
    pub fn observe(&mut self, started: Instant, now: Instant, sample: Option<&Sample>) {
        let executed = now - started;
        // A rule can act on this figure, so it is never carried on without a sample.
        let waits = sample.is_some_and(|it| it.activity == Activity::LockWait);
        self.lock_wait_from = waits.then(|| self.lock_wait_from.unwrap_or(executed));
        if let Some(sample) = sample {
            self.activity = Some(sample.activity);
            self.memory = sample.memory;
            self.peak_memory = self.peak_memory.max(sample.memory);
        }
        self.count(executed);
    }

    /// Of its present wait for a lock, up to the last sample; zero if it has none.
    pub fn lock_wait(&self) -> Option<Duration> {
        if self.activity? != Activity::LockWait {
            return Some(Duration::ZERO);
        }
        self.lock_wait_from
            .map(|from| self.counted.saturating_sub(from))
    }

    pub fn sighting(&self) -> Sighting {
        Sighting {
            is_sleeping: self.activity == Some(Activity::Sleeping),
            busy: self.busy,
        }
    }

    pub fn close(&mut self, executed: Duration) {
        self.count(executed);
        self.memory = None;
    }

    pub fn take_usage(&mut self) -> Usage {
        Usage {
            cpu: std::mem::take(&mut self.uncharged),
            memory: self.memory.unwrap_or(0),
        }
    }

    fn count(&mut self, executed: Duration) {
        let span = executed.saturating_sub(std::mem::replace(&mut self.counted, executed));
        if self.is_working() {
            self.worked += span;
        }
        if matches!(self.activity, None | Some(Activity::Busy)) {
            self.uncharged += span;
        }
        if self.activity == Some(Activity::Busy) {
            self.busy += span;
        }
    }
}
