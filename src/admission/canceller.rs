//! Stops queries: a waiter by waking its session, a running one through the server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal::{About, Journal};
use super::lifecycle::{KillOutcome, Safety, Serial, Stopping};
use super::queues::Queues;
use super::refusal::Refusal;
use super::registry::{SessionEntry, SessionStatus};
use crate::backend::{self, Backend};
use crate::telemetry::session_span;

const ASK_AGAIN: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Canceller {
    /// The primary.
    pub backend: Arc<Backend>,
    pub queues: Arc<Queues>,
    pub journal: Arc<Journal>,
}

impl Canceller {
    /// For what befalls a query as a whole.
    pub fn stop(&self, entry: &Arc<SessionEntry>, status: &mut SessionStatus, reason: &Refusal) {
        self.stop_for(entry, status, reason, 0);
    }

    /// `routing` is that of the statement which has earned it. Control statements are never stopped.
    pub fn stop_for(
        &self,
        entry: &Arc<SessionEntry>,
        status: &mut SessionStatus,
        reason: &Refusal,
        routing: usize,
    ) {
        let Some(query) = &status.query else { return };
        let Some((statement, routing)) = query.routed().nth(routing) else {
            return;
        };
        let about = About {
            session_id: entry.id,
            client: &status.client,
            pattern: &statement.pattern,
            route: query.limits.route.as_ref().or(Some(&routing.route)),
        };
        match status.lifecycle.stop(reason) {
            Some(stopping @ (Stopping::Dequeue(_) | Stopping::Refuse)) => {
                if let Stopping::Dequeue(ticket) = stopping {
                    self.queues.release(Instant::now(), ticket, Duration::ZERO);
                }
                self.journal.refused(reason, about);
                entry.wake();
            }
            Some(Stopping::Cancel(serial)) => {
                self.journal.cancelled(reason, about);
                tokio::spawn(self.clone().cancel(Arc::clone(entry), serial));
            }
            None => {}
        }
    }

    /// Cancels the session's running query if it can have written nothing, and says whether so. A
    /// server that is too busy to say is asked again.
    pub async fn stop_if_read_only(
        self,
        entry: Arc<SessionEntry>,
        serial: Serial,
        reason: Refusal,
    ) -> bool {
        loop {
            let safety = self.assess(&entry).await;
            {
                let mut status = entry.status.lock();
                if status.lifecycle.serial() != serial || status.lifecycle.started().is_none() {
                    return false;
                }
                if safety == Some(Safety::ReadOnly) {
                    self.stop(&entry, &mut status, &reason);
                }
            }
            match safety {
                Some(safety) => return safety == Safety::ReadOnly,
                None => tokio::time::sleep(ASK_AGAIN).await,
            }
        }
    }

    /// The text shows a call of a stored function. Only the server knows what is a view, and
    /// `None` stands for no answer from it.
    async fn assess(&self, entry: &SessionEntry) -> Option<Safety> {
        let (patterns, by_text) = {
            let status = entry.status.lock();
            let query = status.query.as_ref()?;
            let by_text = if query.reads_only() {
                Safety::ReadOnly
            } else {
                Safety::Writes
            };
            if by_text == Safety::ReadOnly && status.in_read_only_transaction {
                return Some(by_text);
            }
            let reads = query.statements.iter().filter(|it| it.shape().read_only);
            (
                Vec::from_iter(reads.map(|it| Arc::clone(&it.pattern))),
                by_text,
            )
        };
        if patterns.iter().any(|it| it.shape().calls_stored_function) {
            return Some(Safety::HiddenWrites);
        }
        let tables = patterns.iter().flat_map(|pattern| {
            let tables = pattern.shape().tables.iter();
            tables.map(|it| {
                (
                    it.database.as_deref().unwrap_or(pattern.database()),
                    &*it.name,
                )
            })
        });
        let tables: Vec<_> = tables.collect();
        let thread = entry.thread();
        let backend = thread.as_ref().map_or(&self.backend, |it| &it.pool.backend);
        let has_no_view = tables.is_empty() || backend.are_base_tables(&tables).await?;
        Some(if has_no_view {
            by_text
        } else {
            Safety::HiddenWrites
        })
    }

    async fn cancel(self, entry: Arc<SessionEntry>, serial: Serial) {
        let safety = self.assess(&entry).await.unwrap_or(Safety::HiddenWrites);
        if !entry.status.lock().lifecycle.assess(serial, safety) {
            return;
        }
        entry.wake();
        loop {
            let is_wanted = || {
                entry
                    .status
                    .lock()
                    .lifecycle
                    .begin_kill(Instant::now(), serial)
            };
            let sent = match entry.thread() {
                Some(it) => it.pool.backend.cancel(it.thread, is_wanted).await,
                None => Err(backend::Error::Down),
            };
            let outcome = match &sent {
                Ok(()) => KillOutcome::Acknowledged,
                Err(backend::Error::Restarted) => KillOutcome::OutOfReach,
                Err(error) if error.may_still_land() => KillOutcome::Unacknowledged,
                Err(_) => KillOutcome::Failed,
            };
            let retry = {
                let mut status = entry.status.lock();
                if let Err(error) = sent {
                    let span = session_span(entry.id, &status.client.user, status.client.address);
                    span.in_scope(|| tracing::warn!(%error, "cannot cancel a statement"));
                }
                status.lifecycle.end_kill(Instant::now(), serial, outcome)
            };
            entry.wake();
            let Some(retry) = retry else { return };
            tokio::time::sleep_until(retry.into()).await;
        }
    }
}
