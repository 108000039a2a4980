//! What a session shares of its live statement, for others to read and to act on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::part::{Part, Terms};
use super::usage::Meter;
use super::{Refusal, Severance};
use crate::groups::{Route, Ticket};
use crate::workload::{Client, Progress};

pub(super) struct Seat {
    /// The server's, and so the client's too.
    pub connection_id: u32,
    pub opened: Instant,
    pub state: Mutex<State>,
    /// Whether `state` is worth a look; lets the watchdog pass over idle sessions.
    pub is_busy: AtomicBool,
    /// Wakes the session to look at `state` again.
    pub poke: Notify,
    /// Of the reply so far.
    pub rows: AtomicU64,
    pub bytes: AtomicU64,
}

#[derive(Default)]
pub(super) struct State {
    pub live: Option<Live>,
    /// The statements of `live`.
    pub parts: Vec<Part>,
    pub kept: Option<Kept>,
    pub cancel: Cancel,
    /// Dropped when the proxy shuts down.
    pub closer: Option<oneshot::Sender<()>>,
    pub severer: Option<oneshot::Sender<Severance>>,
}

/// A packet of statements that waits or runs.
pub(super) struct Live {
    /// Tells it from the session's earlier and later ones.
    pub serial: u64,
    pub client: Arc<Client>,
    pub terms: Terms,
    pub ticket: Option<Ticket>,
    pub arrived: Instant,
    /// `None` while it waits.
    pub started: Option<Instant>,
    pub read_only: bool,
    pub in_transaction: bool,
    pub meter: Meter,
    pub review: Review,
    pub stop: Option<Stop>,
}

/// Why a live statement must not run, or not go on.
#[derive(Clone)]
pub(super) struct Stop {
    pub refusal: Box<Refusal>,
    /// The part that earned it.
    pub part: usize,
}

impl From<Refusal> for Stop {
    /// For what befalls a packet as a whole.
    fn from(refusal: Refusal) -> Self {
        let refusal = Box::new(refusal);
        Self { refusal, part: 0 }
    }
}

/// Where the watchdog judges a live statement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Review {
    Inline,
    /// On a thread of its own, because it is bulky.
    Aside,
    UnderWay,
}

/// The slot that a lock holder keeps between its statements.
pub(super) struct Kept {
    pub ticket: Ticket,
    pub since: Instant,
    pub route: Route,
    pub client: Arc<Client>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Cancel {
    #[default]
    None,
    InFlight,
    /// It was sent and never acknowledged, so it may yet hit any later statement.
    Lost,
}

impl Seat {
    pub fn new(connection_id: u32, opened: Instant, closer: oneshot::Sender<()>) -> Self {
        Self {
            connection_id,
            opened,
            // Nearly every packet is one statement, and an idle session keeps room for no more.
            state: Mutex::new(State {
                parts: Vec::with_capacity(1),
                closer: Some(closer),
                ..State::default()
            }),
            is_busy: AtomicBool::new(false),
            poke: Notify::new(),
            rows: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
        }
    }

    /// After a change to `state`, under its lock.
    pub fn publish(&self, state: &State) {
        self.is_busy
            .store(state.live.is_some() || state.kept.is_some(), Relaxed);
    }

    pub fn progress(&self, live: &Live, now: Instant) -> Progress {
        let running = |counter: &AtomicU64| live.started.map(|_| counter.load(Relaxed));
        Progress {
            queued: Some(live.started.unwrap_or(now) - live.arrived),
            executing: live.started.map(|started| now - started),
            submitted: Some(now - live.arrived),
            peak_memory: live.meter.peak_memory,
            rows: running(&self.rows),
            bytes: running(&self.bytes),
        }
    }
}

impl State {
    /// The live statement, if it is still this one.
    pub fn still(&mut self, serial: u64) -> Option<&mut Live> {
        self.live.as_mut().filter(|live| live.serial == serial)
    }
}
