//! Counters, histograms and the ring of recent events: what everyone above writes, and what the
//! metrics, the dashboard and `wlm` read.
//!
//! The calls that every statement makes ([`Telemetry::statement`], [`Telemetry::executed`]) are
//! atomic additions. Those that take a lock are for statements that waited or were refused.

mod events;
mod histogram;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

pub use events::{Event, EventKind};
pub use histogram::Distribution;

use events::Ring;
use histogram::Histogram;

use crate::net::Party;

/// How a statement is treated: passed on, judged, given a slot, or answered by the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Control,
    Trivial,
    Work,
    Wlm,
}

/// In the order of the variants.
const CLASSES: [&str; 4] = ["control", "trivial", "work", "wlm"];
const ENDINGS: [&str; 4] = ["client", "server", "proxy", "none"];
const LOGIN_REFUSALS: [&str; 2] = ["denied", "too_many_connections"];

#[derive(Default)]
pub struct Telemetry {
    statements: [AtomicU64; CLASSES.len()],
    executed: Histogram,
    sessions_opened: AtomicU64,
    sessions_closed: [AtomicU64; ENDINGS.len()],
    logins_refused: [AtomicU64; LOGIN_REFUSALS.len()],
    groups: Mutex<BTreeMap<String, GroupCounts>>,
    events: Mutex<Ring>,
}

/// What happened in one declared group. The empty name stands for no group.
#[derive(Clone, Debug, Default)]
pub struct GroupCounts {
    pub waited: Distribution,
    /// By reason.
    pub refused: BTreeMap<&'static str, u64>,
}

/// Every count since the start.
#[derive(Clone, Debug)]
pub struct Counts {
    /// By class.
    pub statements: Vec<(&'static str, u64)>,
    pub executed: Distribution,
    pub sessions_opened: u64,
    /// By whose fault it was.
    pub sessions_closed: Vec<(&'static str, u64)>,
    /// By reason.
    pub logins_refused: Vec<(&'static str, u64)>,
    pub groups: BTreeMap<String, GroupCounts>,
}

/// Puts a session's id, user and address on the lines that are logged within it. It is made only
/// when there is something to log: entered at each poll, it would cost a tenth of a statement.
pub fn session_span(id: u32, user: &str, address: std::net::IpAddr) -> tracing::Span {
    tracing::error_span!("session", id, user, %address)
}

impl Telemetry {
    /// A statement arrived.
    pub fn statement(&self, class: Class) {
        self.statements[class as usize].fetch_add(1, Relaxed);
    }

    /// The server finished a statement.
    pub fn executed(&self, took: Duration) {
        self.executed.record(took);
    }

    /// A statement left a queue. Naming the group as declared keeps the labels bounded.
    pub fn waited(&self, declared_group: &str, took: Duration) {
        self.in_group(declared_group, |group| group.waited.record(took));
    }

    /// A statement was refused, dequeued or cancelled.
    pub fn refused(&self, reason: &'static str, declared_group: &str) {
        self.in_group(declared_group, |group| {
            *group.refused.entry(reason).or_default() += 1;
        });
    }

    pub fn session_opened(&self) {
        self.sessions_opened.fetch_add(1, Relaxed);
    }

    /// The server has turned a login away, or there was no room on it. `shortage` is the cause of one
    /// that failed for want of connections.
    pub fn login_refused(&self, shortage: Option<String>) {
        self.logins_refused[usize::from(shortage.is_some())].fetch_add(1, Relaxed);
        if let Some(cause) = shortage {
            self.event(Event::new(EventKind::Refused, cause));
        }
    }

    pub fn logins_refused_for_connections(&self) -> u64 {
        self.logins_refused[1].load(Relaxed)
    }

    pub fn session_closed(&self, fault: Option<Party>) {
        let ending = fault.map_or(ENDINGS.len() - 1, |party| party as usize);
        self.sessions_closed[ending].fetch_add(1, Relaxed);
    }

    /// Logs the event and keeps it among the recent ones.
    pub fn event(&self, event: Event) {
        event.log();
        self.events.lock().push(event);
    }

    /// The latest events, newest first.
    pub fn events(&self, limit: usize) -> Vec<Event> {
        self.events.lock().latest(limit)
    }

    /// How many events there have been, so that a saver can tell when there is nothing new.
    pub fn event_count(&self) -> u64 {
        self.events.lock().count()
    }

    /// Takes back saved events, in any order, without logging them again.
    pub fn restore_events(&self, mut events: Vec<Event>) {
        events.sort_by_key(|event| event.time);
        let mut ring = self.events.lock();
        events.into_iter().for_each(|event| ring.push(event));
    }

    pub fn counts(&self) -> Counts {
        let read = |labels: &[&'static str], counters: &[AtomicU64]| {
            let values = counters.iter().map(|counter| counter.load(Relaxed));
            labels.iter().copied().zip(values).collect()
        };
        Counts {
            statements: read(&CLASSES, &self.statements),
            executed: self.executed.read(),
            sessions_opened: self.sessions_opened.load(Relaxed),
            sessions_closed: read(&ENDINGS, &self.sessions_closed),
            logins_refused: read(&LOGIN_REFUSALS, &self.logins_refused),
            groups: self.groups.lock().clone(),
        }
    }

    fn in_group(&self, name: &str, count: impl FnOnce(&mut GroupCounts)) {
        let mut groups = self.groups.lock();
        match groups.get_mut(name) {
            Some(group) => count(group),
            None => count(groups.entry(name.to_owned()).or_default()),
        }
    }
}
