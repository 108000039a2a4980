//! A query's place in a queue and its slot. They belong to a [`Permit`], which gives them back when
//! it is dropped, so no way out of a session can leak one.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use super::abandonment::note_abandoned;
use super::cancel_report::{CancelReport, Mark};
use super::holdings::Held;
use super::journal::ExecutionReport;
use super::last_statement::LastStatement;
use super::lifecycle::Directive;
use super::queues::Turn;
use super::refusal::Refusal;
use super::registry::SessionEntry;
use super::session::{AdmitRequest, Aftermath, SessionHandle};
use super::statement::ParsedStatement;
use super::victims::Victims;
use crate::groups::protection::Timing;
use crate::sql::{Effect, SessionUse};
use crate::wire::Ending;
use crate::workload::Syntax;

/// The server's error for a statement that a KILL QUERY has stopped.
const INTERRUPTED: u16 = 1317;

/// A query that waits or runs.
pub struct Permit<'a> {
    pub(super) session: &'a mut SessionHandle,
    /// While it waits.
    pub(super) turn: Option<Turn>,
    victims: Victims,
}

/// How the server's reply ended.
pub struct ReplyEnd<'a> {
    pub at: Instant,
    pub ending: Ending,
    /// Where each statement ended, but for the last that started.
    pub marks: &'a [Mark],
}

impl ReplyEnd<'_> {
    /// Whether the statement with this ordinal has.
    pub fn succeeded(&self, ordinal: usize) -> bool {
        !self.ending.is_error() || ordinal < self.marks.len()
    }
}

impl<'a> Permit<'a> {
    /// Puts [`SessionHandle::statements`] before the rules and the queues.
    pub fn request(
        session: &'a mut SessionHandle,
        request: &AdmitRequest,
    ) -> Result<Self, Box<Refusal>> {
        let statements = session.query.as_ref().map_or(&[][..], |it| &it.statements);
        let victims = Victims::of(statements, &session.admission.registry);
        let turn = session.arrive(request)?;
        Ok(Self {
            session,
            turn,
            victims,
        })
    }

    pub fn is_queued(&self) -> bool {
        self.turn.is_some()
    }

    /// Ready when the query has its slot or is refused. A stop goes before a slot, even if both
    /// have come.
    pub fn poll_turn(&mut self, cx: &mut Context) -> Poll<Result<(), Box<Refusal>>> {
        let SessionHandle {
            admission, entry, ..
        } = &*self.session;
        let Some(turn) = &mut self.turn else {
            return Poll::Ready(Ok(()));
        };
        let answer = match Pin::new(turn).poll(cx) {
            Poll::Ready(Ok(answer)) => Some(answer.map_err(Refusal::Queue)),
            _ if admission.is_closing() => Some(Err(Refusal::ShuttingDown)),
            // Only a stop takes a waiter away without an answer.
            Poll::Ready(Err(_)) => None,
            Poll::Pending => return Poll::Pending,
        };
        let now = Instant::now();
        let mut status = entry.status.lock();
        self.turn = None;
        match answer {
            Some(Ok(())) => status.lifecycle.grant(now),
            Some(Err(refusal)) => admission.canceller.stop(entry, &mut status, &refusal),
            None => {}
        }
        if let Some(refusal) = status.lifecycle.refusal() {
            return Poll::Ready(Err(Box::new(refusal.clone())));
        }
        let route = status
            .query
            .as_ref()
            .and_then(|query| query.limits.route.as_ref());
        let group = route.map_or("", |route| route.declared());
        admission
            .journal
            .telemetry
            .waited(group, now - status.lifecycle.since());
        let may_use_replicas = status
            .query
            .as_ref()
            .and_then(|it| it.replica_route())
            .is_some();
        drop(status);
        self.session.may_use_replicas = may_use_replicas;
        Poll::Ready(Ok(()))
    }

    /// What the first statement of its packet does with the session's state.
    pub fn first_uses(&self) -> SessionUse {
        let status = self.session.entry.status.lock();
        let statements = status.query.iter().flat_map(|it| &it.statements);
        statements
            .filter(|it| it.ordinal == 0)
            .map(|it| it.shape().session)
            .collect()
    }

    /// Whether its group names replicas.
    pub fn may_use_replicas(&self) -> bool {
        self.session.may_use_replicas
    }

    /// The size of the reply so far.
    pub fn progress(&self, rows: u64, bytes: u64) {
        self.session.entry.rows.store(rows, Relaxed);
        self.session.entry.bytes.store(bytes, Relaxed);
        if self.session.entry.is_on_primary.load(Relaxed) {
            self.session.admission.liveness.note_reply();
        }
    }

    /// `None` unless there is news. The session is woken when there is.
    pub fn directive(&self) -> Option<Directive> {
        let entry = &self.session.entry;
        entry
            .take_news()
            .then(|| entry.status.lock().lifecycle.directive())
    }

    /// Whether the statement with this ordinal ends with a result that has rows, or that has none.
    pub fn ends_statement(&self, ordinal: usize, had_rows: bool) -> bool {
        let status = self.session.entry.status.lock();
        let statements = status
            .query
            .as_ref()
            .map_or(&[][..], |query| &query.statements);
        let current = statements.get(statements.partition_point(|it| it.ordinal < ordinal));
        current.is_some_and(|it| !(had_rows && it.shape().is_routine))
    }

    /// Whether another query waits for want of the slot that this one holds.
    pub fn is_awaited(&self) -> bool {
        let slot = self.session.entry.status.lock().lifecycle.slot();
        slot.is_some_and(|ticket| {
            self.session
                .admission
                .queues
                .read(|it| it.is_awaited(ticket))
        })
    }

    /// The client has gone. Cancels the query if it can have written nothing, and says whether it
    /// looks like a read.
    pub fn abandon(&self, reason: Refusal) -> bool {
        let SessionHandle {
            admission, entry, ..
        } = &*self.session;
        let mut status = entry.status.lock();
        note_abandoned(&mut status, &admission.queues);
        status.lifecycle.lose_client();
        let reads_only = status
            .query
            .as_ref()
            .is_some_and(|query| query.reads_only());
        if reads_only {
            let canceller = admission.canceller.clone();
            tokio::spawn(canceller.stop_if_read_only(
                Arc::clone(entry),
                status.lifecycle.serial(),
                reason,
            ));
        }
        reads_only
    }

    /// The server has answered in full. `follow` is given the statements, to note their effects. A
    /// session that then holds row or table locks keeps its slot for its next query.
    pub fn finish(
        mut self,
        end: &ReplyEnd,
        follow: impl FnOnce(&[ParsedStatement]) -> Aftermath,
    ) -> Option<Box<CancelReport>> {
        self.victims
            .dequeue(&self.session.admission, |ordinal| end.succeeded(ordinal));
        let syntax = match end.ending {
            Ending::Error { code } => {
                // The KILL may have come by another way than this proxy.
                if code == INTERRUPTED {
                    self.note_abandoned();
                }
                Syntax::after_error(code)
            }
            _ => Syntax::Accepted,
        };
        self.end(end, syntax, follow)
    }

    fn note_abandoned(&self) {
        note_abandoned(
            &mut self.session.entry.status.lock(),
            &self.session.admission.queues,
        );
    }

    fn end(
        &mut self,
        end: &ReplyEnd,
        syntax: Syntax,
        follow: impl FnOnce(&[ParsedStatement]) -> Aftermath,
    ) -> Option<Box<CancelReport>> {
        let session = &mut *self.session;
        let mut status = session.entry.status.lock();
        let query = session.query.insert(status.query.take()?);
        let finished = status.lifecycle.finish(end.at);
        if finished.started.is_some() {
            LastStatement::update(&mut status.last, query);
        }
        let mut meter = std::mem::take(&mut status.meter);
        session.may_lack_clearance |= status.demotion.recall();
        session.entry.publish(&status);
        drop(status);

        let admission = &*session.admission;
        let was_stopped = finished.stopped.is_some();
        if let Some(started) = finished.started.filter(|_| !query.routings.is_empty()) {
            let execution = ExecutionReport {
                queued: if started == finished.arrived {
                    Duration::ZERO
                } else {
                    started - finished.arrived
                },
                started,
                executed: end.at - started,
                marks: end.marks,
                end: Mark {
                    at: end.at,
                    rows: session.entry.rows.load(Relaxed),
                },
                peak_memory: meter.peak_memory,
                was_stopped,
                syntax,
            };
            meter.close(execution.executed);
            let timing = Timing {
                started,
                worked: meter.worked,
            };
            admission.protection.learn(
                end.at,
                query,
                &session.entry,
                timing,
                was_stopped,
                end.marks.len(),
            );
            admission.journal.ran(&session.client, query, &execution);
        }
        let aftermath = follow(&query.statements);
        let report = finished.stopped.and_then(|stopped| {
            CancelReport::of(
                &stopped,
                &query.statements,
                end.marks,
                end.ending,
                aftermath.transaction_since.is_some(),
            )
            .map(Box::new)
        });
        if aftermath.held.contains(Held::TABLES) {
            note_locked_tables(&session.entry, &query.statements);
        }
        let usage = meter.take_usage();
        let keeps_slot = aftermath.held.intersects(Held::ROWS | Held::TABLES);
        match finished.slot {
            Some(ticket) if keeps_slot && finished.started.is_some() => {
                admission
                    .queues
                    .change(|scheduler, woken| scheduler.report(end.at, ticket, usage, woken));
                let mut status = session.entry.status.lock();
                status.lifecycle.hold(end.at, ticket);
                status.held_route = query.limits.route.take();
                session.entry.publish(&status);
                session.may_hold_slot = true;
            }
            Some(ticket) => admission.queues.release(end.at, ticket, usage.cpu),
            None => {}
        }
        query.clear();
        session.may_lack_clearance |= was_stopped;
        session.publish(aftermath);
        if !keeps_slot {
            session.release_held(end.at);
        }
        report
    }
}

/// A session can be in the way of others with these while it is idle.
fn note_locked_tables(entry: &SessionEntry, statements: &[ParsedStatement]) {
    let locks = |it: &&ParsedStatement| matches!(it.effect, Effect::LockTables(_));
    if let Some(statement) = statements.iter().rfind(locks) {
        entry.status.lock().touched = [Arc::clone(&statement.pattern)].into_iter().collect();
    }
}

impl Drop for Permit<'_> {
    /// For a query that was refused, or whose reply never ended.
    fn drop(&mut self) {
        if self.session.query.is_none() {
            self.note_abandoned();
            let end = ReplyEnd {
                at: Instant::now(),
                ending: Ending::Ok(None),
                marks: &[],
            };
            let unchanged = self.session.published;
            self.end(&end, Syntax::Unknown, |_| unchanged);
        }
    }
}
