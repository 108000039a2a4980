//! What operators see of each session, and of the threads outside the proxy that wait or block.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::holdings::Held;
use super::lifecycle::LiveState;
use super::registry::SessionEntry;
use super::session_facts::Observer;
use super::wait_graph::WaitGraph;
use crate::backend::{LockWait, ThreadInfo};
use crate::groups::Route;
use crate::pool::{PRIMARY, Pin};
use crate::workload::Pattern;

pub struct SessionView {
    pub id: u32,
    pub is_proxied: bool,
    /// The name of its server, and the id of its thread there. `None` while it is parked.
    pub thread: Option<(Arc<str>, u32)>,
    pub pin: Option<Pin>,
    pub user: String,
    pub address: String,
    /// This and `database` are empty if there is none.
    pub source: String,
    pub database: String,
    pub activity: SessionActivity,
    pub idle: Option<Duration>,
    pub transaction: Option<Duration>,
    pub held: Held,
    /// Of the statement that it runs or queues, or else of its last.
    pub pattern: Option<Arc<Pattern>>,
    pub route: Option<Route>,
    pub wait: Option<LockWait>,
    /// `None` if the server does not say.
    pub blocked: Option<u32>,
    /// How long its longest waiter has waited.
    pub blocking: Option<Duration>,
    is_root: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionActivity {
    Idle,
    /// Busy with something other than a statement.
    Command,
    Query(LiveState),
}

impl SessionActivity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Command => "command",
            Self::Query(state) => state.name(),
        }
    }
}

impl SessionView {
    /// Root blockers, other blockers, waiters, and then the likeliest holders of a lock. Each
    /// thread of the reading that is not among `entries` is taken to be outside the proxy.
    pub(super) fn list(entries: &[Arc<SessionEntry>], observer: &Observer) -> Vec<Self> {
        let mut sessions: Vec<_> = entries.iter().map(|it| Self::of(it, observer)).collect();
        if let Some(graph) = &observer.graph {
            let own: HashSet<_> = entries
                .iter()
                .filter_map(|it| Some(observer.graph_of(it)?.1))
                .collect();
            let outside = graph
                .waits
                .threads
                .iter()
                .filter(|it| !own.contains(&it.id));
            sessions.extend(outside.map(|thread| Self::outside(thread, graph)));
        }
        sessions.sort_by_key(|it| {
            let (blocked, waits) = (it.blocked.unwrap_or(0), it.wait.is_some());
            let suspicion = (!it.held.is_empty(), it.transaction);
            (Reverse((it.is_root, blocked, waits, suspicion)), it.id)
        });
        sessions
    }

    pub fn is_root_blocker(&self) -> bool {
        self.is_root
    }

    fn of(entry: &SessionEntry, observer: &Observer) -> Self {
        let status = entry.status.lock();
        let (now, lifecycle) = (Instant::now(), &status.lifecycle);
        let activity = match lifecycle.state().filter(|it| *it != LiveState::Holding) {
            Some(state) => SessionActivity::Query(state),
            None if lifecycle.is_idle() || lifecycle.closing().is_some() => SessionActivity::Idle,
            None => SessionActivity::Command,
        };
        let present = status.query.as_ref().and_then(|query| {
            let (statement, routing) = query.routed().find(|(_, it)| it.is_work)?;
            Some((&statement.pattern, &routing.route))
        });
        let statement = present.or(status.last.as_ref().map(|it| (&it.pattern, &it.route)));
        let (thread, pin) = {
            let attachment = entry.attachment.lock();
            let thread = attachment
                .thread()
                .map(|it| (Arc::clone(&it.pool.name), it.thread.id));
            (thread, attachment.pin(entry.id).cloned())
        };
        let view = Self {
            id: entry.id,
            thread,
            pin,
            is_proxied: true,
            user: status.client.user.clone(),
            address: status.client.address.to_string(),
            source: status.client.source.clone(),
            database: status.database.as_deref().unwrap_or("").into(),
            activity,
            idle: (activity == SessionActivity::Idle).then(|| now - lifecycle.since()),
            transaction: status.transaction_since.map(|since| now - since),
            held: status.held,
            pattern: statement.map(|(pattern, _)| Arc::clone(pattern)),
            route: statement.map(|(_, route)| route.clone()),
            wait: observer.wait_of(entry, &status).cloned(),
            blocked: None,
            blocking: None,
            is_root: false,
        };
        match observer.graph_of(entry) {
            Some((graph, id)) => view.with_waiters(graph, id),
            None => view,
        }
    }

    fn outside(thread: &ThreadInfo, graph: &WaitGraph) -> Self {
        let view = Self {
            id: thread.id,
            is_proxied: false,
            thread: Some((PRIMARY.into(), thread.id)),
            pin: None,
            user: thread.user.clone(),
            address: thread.address.clone(),
            source: String::new(),
            database: thread.database.clone(),
            activity: match thread.idle {
                Some(_) => SessionActivity::Idle,
                None => SessionActivity::Query(LiveState::Running),
            },
            idle: thread.idle,
            transaction: thread.transaction_age,
            held: Held::empty(),
            pattern: None,
            route: None,
            wait: graph.waits.wait_of(thread.id).cloned(),
            blocked: None,
            blocking: None,
            is_root: false,
        };
        view.with_waiters(graph, thread.id)
    }

    fn with_waiters(self, graph: &WaitGraph, thread: u32) -> Self {
        let blocking = graph.blocking(thread);
        Self {
            blocked: graph.blocked_count(thread),
            blocking: blocking.map(|it| graph.waits.read_at - it.since),
            is_root: blocking.is_some_and(|it| it.is_root),
            ..self
        }
    }
}
