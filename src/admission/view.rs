//! What operators see of the live queries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::lifecycle::LiveState;
use super::queues::Queues;
use super::registry::SessionEntry;
use super::session_facts::Observer;
use crate::backend::{Activity, LockWait};
use crate::groups::{Blocker, Route};
use crate::pool::Detour;
use crate::sql::{Dialect, Priority};
use crate::workload::{Client, Pattern, Progress};

/// A queued or running query, or an idle slot holder.
pub struct LiveQuery {
    pub connection_id: u32,
    pub client: Arc<Client>,
    pub state: LiveState,
    /// `None` for a query that needs no slot.
    pub route: Option<Route>,
    /// Of several statements, the first that is work. `None` for an idle holder.
    pub pattern: Option<Arc<Pattern>>,
    /// With its literals and passwords.
    pub sql: Bytes,
    pub dialect: Dialect,
    pub priority: Priority,
    pub progress: Progress,
    /// At the last sample.
    pub activity: Option<Activity>,
    pub lock_wait: Option<LockWait>,
    pub waits_for: Option<Blocker>,
    /// What it waits for once it has its slot.
    pub awaits: Option<&'static str>,
    /// The one that runs it.
    pub server: Option<Arc<str>>,
    pub detour: Option<Detour>,
    /// How long a holder has been idle.
    pub idle: Option<Duration>,
}

impl LiveQuery {
    /// `None` for an idle session, or one that runs only control statements.
    pub(super) fn of(entry: &SessionEntry, queues: &Queues, observer: &Observer) -> Option<Self> {
        let status = entry.status.lock();
        let (now, lifecycle) = (Instant::now(), &status.lifecycle);
        let holder = Self {
            connection_id: entry.id,
            client: Arc::clone(&status.client),
            state: lifecycle.state()?,
            route: status.held_route.clone(),
            pattern: None,
            sql: Bytes::new(),
            dialect: Dialect::default(),
            priority: Priority::default(),
            progress: Progress::default(),
            activity: None,
            lock_wait: None,
            waits_for: None,
            awaits: None,
            server: None,
            detour: None,
            idle: Some(now - lifecycle.since()),
        };
        if holder.state == LiveState::Holding {
            return Some(holder);
        }
        let query = status.query.as_ref()?;
        let statement = query.main_statement()?;
        let place = lifecycle.slot().filter(|_| lifecycle.is_queued());
        Some(Self {
            route: query.limits.route.clone(),
            pattern: Some(Arc::clone(&statement.pattern)),
            sql: statement.sql.clone(),
            dialect: statement.dialect,
            priority: query.limits.priority,
            progress: Progress {
                session: observer.figures(entry, &status, now),
                ..entry.progress(&status, now)
            },
            lock_wait: observer.wait_of(entry, &status).cloned(),
            activity: status.meter.activity,
            waits_for: place
                .and_then(|ticket| queues.read(|scheduler| scheduler.waits_for(ticket))),
            awaits: query.awaits.filter(|_| lifecycle.is_connecting()),
            server: lifecycle
                .started()
                .and(entry.thread())
                .filter(|_| query.is_routed || query.replica_route().is_none())
                .map(|it| Arc::clone(&it.pool.name)),
            detour: query.detour.as_deref().cloned(),
            idle: None,
            ..holder
        })
    }
}
