//! What the reads that wait for a replica ask of one server's poller, however many they are.

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub(super) struct Demand {
    /// The latest time that anybody needs to see, and until when anybody waits.
    wanted: Mutex<Option<(Instant, Instant)>>,
    pub wake: Notify,
}

impl Demand {
    pub fn raise(&self, since: Instant, until: Instant) {
        let mut wanted = self.wanted.lock();
        let before = wanted.unwrap_or((since, until));
        *wanted = Some((before.0.max(since), before.1.max(until)));
        drop(wanted);
        self.wake.notify_one();
    }

    /// The latest time that anybody who still waits needs to see.
    pub fn wanted(&self, now: Instant) -> Option<Instant> {
        let (since, until) = (*self.wanted.lock())?;
        (now < until).then_some(since)
    }
}
