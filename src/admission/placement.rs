//! What protection has made of one statement, and the trial that it may hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::groups::Route;
use crate::groups::protection::Trials;

#[derive(Default)]
pub(super) struct Placement {
    /// Where it takes its slot instead of in its leaf.
    pub lane: Option<Route>,
    /// From what time on it is long. `None` if there is nothing to learn from its end.
    pub long: Option<Duration>,
    pub trial: Option<Trial>,
    pub has_trusted_session: bool,
    /// Whether its time says something about the load on the server.
    pub is_gauged: bool,
    /// Whether its pattern already knows that this run is long.
    pub is_noted: bool,
}

pub(super) struct TrialPlaces {
    /// Indexed by whether the statement is trusted.
    trials: [Mutex<Trials>; 2],
    pub freed: Notify,
}

/// A place in [`Trials`], given back when dropped.
pub(super) struct Trial {
    places: Arc<TrialPlaces>,
    is_trusted: bool,
    was_long: Option<bool>,
}

impl Placement {
    pub fn end_trial(&mut self, was_long: Option<bool>) {
        if let Some(mut trial) = self.trial.take() {
            trial.was_long = was_long;
        }
    }
}

impl TrialPlaces {
    pub fn new(now: Instant) -> Arc<Self> {
        Arc::new(Self {
            trials: [Trials::untrusted(now), Trials::trusted(now)].map(Mutex::new),
            freed: Notify::new(),
        })
    }

    pub fn begin(self: &Arc<Self>, now: Instant, is_trusted: bool) -> Option<Trial> {
        let is_free = self.trials[usize::from(is_trusted)].lock().begin(now);
        is_free.then(|| Trial {
            places: Arc::clone(self),
            is_trusted,
            was_long: None,
        })
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        let now = Instant::now();
        let mut trials = self.places.trials[usize::from(self.is_trusted)].lock();
        trials.end(now, self.was_long);
        if trials.is_crowded(now) {
            self.places.freed.notify_one();
        }
    }
}
