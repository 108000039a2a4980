//! What rules know of a session as a whole. A figure that would be a guess is left unknown.

use std::sync::Arc;
use std::time::Instant;

use super::last_statement::{blank_pattern, is_blank};
use super::lifecycle::Serial;
use super::registry::{SessionEntry, SessionStatus};
use super::wait_graph::WaitGraph;
use crate::backend::{Backend, LockWait};
use crate::groups::Route;
use crate::workload::{Client, Facts, Pattern, Patterns, Progress, SessionFigures};

/// Looks at sessions in the light of one reading of the server's lock waits.
pub(super) struct Observer<'a> {
    backend: &'a Backend,
    pub graph: Option<Arc<WaitGraph>>,
}

/// A copy, so that the session need not wait while it is judged.
pub struct IdleSession {
    pub(super) serial: Serial,
    pub(super) client: Arc<Client>,
    /// That of its last statement, or else a blank one.
    pub(super) pattern: Arc<Pattern>,
    pub(super) route: Option<Route>,
    figures: SessionFigures,
}

impl<'a> Observer<'a> {
    pub fn new(backend: &'a Backend, graph: Option<Arc<WaitGraph>>) -> Self {
        let graph = graph.filter(|it| it.is_recent());
        Self { backend, graph }
    }

    /// The reading and the id of the session's thread, if that id means this session in it: a
    /// restarted server gives out its ids again.
    pub fn graph_of(&self, entry: &SessionEntry) -> Option<(&WaitGraph, u32)> {
        let (graph, thread) = (self.graph.as_deref()?, entry.thread_on(self.backend)?);
        self.backend
            .would_show(thread)
            .then_some((graph, thread.id))
    }

    /// The wait of the query that the session is running.
    pub fn wait_of(&self, entry: &SessionEntry, status: &SessionStatus) -> Option<&LockWait> {
        let started = status.lifecycle.started()?;
        let (graph, id) = self.graph_of(entry)?;
        graph.waits.wait_of(id).filter(|it| it.since > started)
    }

    pub fn figures(
        &self,
        entry: &SessionEntry,
        status: &SessionStatus,
        now: Instant,
    ) -> SessionFigures {
        let since = status.lifecycle.since();
        // An earlier reading may show locks that the session has given back.
        let began = status.transaction_since.unwrap_or(since);
        let graph = self
            .graph_of(entry)
            .filter(|(it, _)| it.waits.asked_at > began);
        let blocking = graph.and_then(|(graph, id)| {
            let since = graph.blocking(id)?.since.max(began);
            Some(graph.waits.read_at - since)
        });
        SessionFigures {
            idle: status.lifecycle.is_idle().then(|| now - since),
            transaction: status.transaction_since.map(|since| now - since),
            blocking,
            blocked: graph.and_then(|(graph, id)| graph.blocked_count(id)),
        }
    }

    /// `None` unless the session is idle.
    pub fn idle_session(&self, entry: &SessionEntry, patterns: &Patterns) -> Option<IdleSession> {
        let status = entry.status.lock();
        if !status.lifecycle.is_idle() {
            return None;
        }
        let figures = self.figures(entry, &status, Instant::now());
        let (serial, client) = (status.lifecycle.serial(), Arc::clone(&status.client));
        let (last, database) = (status.last.clone(), status.database.clone());
        drop(status);
        let (pattern, route) = match last {
            Some(last) => (last.pattern, Some(last.route)),
            None => (
                blank_pattern(patterns, database.as_deref().unwrap_or("")),
                None,
            ),
        };
        Some(IdleSession {
            serial,
            client,
            pattern,
            route,
            figures,
        })
    }
}

impl IdleSession {
    /// Whether it has a last statement.
    pub fn has_run(&self) -> bool {
        !is_blank(&self.pattern)
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            client: &self.client,
            pattern: &self.pattern,
            sql: b"",
            dialect: Default::default(),
            priority: Default::default(),
            progress: Progress {
                session: self.figures,
                ..Progress::default()
            },
        }
    }
}
