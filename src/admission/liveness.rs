//! Ends sessions that would otherwise wait for ever on a server that does not answer.
//!
//! A long statement and a frozen server look alike on one connection, so no session can tell by a
//! timer of its own. The control connections can: they ask all the time, and briefly.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::registry::{End, Registry};
use crate::backend::Backend;
use crate::ticker::ticker;

const PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Liveness {
    pub limit: Duration,
    /// Set while the control connections wait for the server, and cleared by any session's reply.
    unheard: AtomicBool,
    /// How often all sessions have been cut off. One word tells them all at once, so that no waiter
    /// starts in the slot of a session that was told before it.
    cut_offs: AtomicU64,
}

impl Liveness {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            unheard: AtomicBool::new(false),
            cut_offs: AtomicU64::new(0),
        }
    }

    /// A session has had a reply, so the server lives, whatever the control connections find.
    pub fn note_reply(&self) {
        if self.unheard.load(Relaxed) {
            self.unheard.store(false, Relaxed);
        }
    }

    /// A session must end once this is no longer what it was at its login.
    pub fn cut_offs(&self) -> u64 {
        self.cut_offs.load(Relaxed)
    }

    /// The same for a replica, whose control connections alone tell.
    pub async fn watch_replica(&self, backend: &Backend, registry: &Registry) {
        let mut ticks = ticker(PERIOD);
        loop {
            ticks.tick().await;
            if backend
                .unanswered_since()
                .is_some_and(|since| since.elapsed() >= self.limit)
            {
                let sessions = registry.filter(|it| it.thread_on(backend).is_some());
                sessions.iter().for_each(|it| it.end(End::ReplicaSilent));
            }
        }
    }

    /// Silence is counted in ticks, so that a pause of the proxy itself is not held against the server.
    pub async fn run(&self, backend: &Backend, registry: &Registry) {
        let mut ticks = ticker(PERIOD);
        let mut last_asked = None;
        let mut silence = Duration::ZERO;
        loop {
            ticks.tick().await;
            let asked = backend.unanswered_since();
            let unheard = self.unheard.swap(asked.is_some(), Relaxed);
            silence = if unheard && asked == last_asked {
                silence + PERIOD
            } else {
                Duration::ZERO
            };
            last_asked = asked;
            if silence >= self.limit
                && let sessions @ 1.. = registry.filter(|it| it.is_on_primary.load(Relaxed)).len()
            {
                self.cut_offs.fetch_add(1, Relaxed);
                registry.wake_all();
                tracing::warn!(sessions, limit = ?self.limit, "the server answers nobody; closing sessions");
            }
        }
    }
}
