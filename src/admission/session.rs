//! A session's way through admission. Its place in a queue and its slot belong to a [`Permit`],
//! which gives them back when it is dropped, so no way out of a session can leak one.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::abandonment::{Abandonment, note_abandoned};
use super::cancel_report::{CancelReport, Mark};
use super::holdings::{Held, Holdings};
use super::journal::{About, Execution};
use super::judge::Judge;
use super::last_statement::{LastStatement, blank_pattern};
use super::lifecycle::{Arrival, Clearance, Directive, Serial};
use super::query::{EffectiveLimits, Query};
use super::queues::Turn;
use super::refusal::Refusal;
use super::registry::{SessionEntry, SessionStatus};
use super::service::Admission;
use super::statement::ParsedStatement;
use crate::backend::ServerThread;
use crate::groups::protection::Timing;
use crate::groups::{self, Claim, Ticket, Why};
use crate::sql::{Effect, Priority};
use crate::wire::Ending;
use crate::workload::{Client, Syntax};

/// The server's error for a statement that a KILL QUERY has stopped.
const INTERRUPTED: u16 = 1317;

/// A session's entry in the registry, for as long as it lives.
pub struct SessionHandle {
    admission: Arc<Admission>,
    entry: Arc<SessionEntry>,
    client: Arc<Client>,
    judge: Judge,
    /// The next query, unless the registry has it.
    query: Option<Box<Query>>,
    /// As the registry has it.
    published: Aftermath,
    /// Spare most queries a look at the lifecycle.
    may_hold_slot: bool,
    may_lack_clearance: bool,
    is_in_command: bool,
}

/// The state of the session that sends a query.
pub struct AdmitRequest<'a> {
    /// For statements without a hint.
    pub priority: Priority,
    pub holdings: &'a Holdings,
    pub in_read_only_transaction: bool,
}

/// A query that waits or runs.
pub struct Permit<'a> {
    session: &'a mut SessionHandle,
    /// While it waits.
    turn: Option<Turn>,
    victims: Vec<Victim>,
}

/// How the server's reply ended.
pub struct ReplyEnd<'a> {
    pub at: Instant,
    pub ending: Ending,
    /// Where each statement ended, but for the last that started.
    pub marks: &'a [Mark],
}

/// The state in which a query has left its session.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Aftermath {
    pub held: Held,
    pub transaction_since: Option<Instant>,
}

/// A query that a KILL QUERY names, and that waits or has waited.
struct Victim {
    entry: Arc<SessionEntry>,
    /// Of one that still waits, in whose place the server sees only an idle session.
    waiter: Option<Serial>,
    abandonment: Abandonment,
    /// Of the KILL in its packet.
    ordinal: usize,
}

impl ReplyEnd<'_> {
    /// Whether the statement with this ordinal has.
    pub fn succeeded(&self, ordinal: usize) -> bool {
        !self.ending.is_error() || ordinal < self.marks.len()
    }
}

impl SessionHandle {
    /// Call it on the session's own task, which is what admission will wake.
    pub async fn register(
        admission: Arc<Admission>,
        thread: ServerThread,
        client: Arc<Client>,
    ) -> Self {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        Self {
            entry: admission.registry.add(thread, Arc::clone(&client), waker),
            admission,
            client,
            judge: Judge::new(thread.id),
            query: None,
            published: Aftermath::default(),
            may_hold_slot: false,
            may_lack_clearance: false,
            is_in_command: false,
        }
    }

    /// The server has dropped the session's transaction and locks, and may have changed its user.
    pub fn reset(&mut self, client: &Arc<Client>) {
        self.client = Arc::clone(client);
        let mut status = self.entry.status.lock();
        status.client = Arc::clone(client);
        status.last = None;
        drop(status);
        self.release_held(Instant::now());
        self.publish(Aftermath::default());
    }

    pub fn set_database(&self, name: &str) {
        self.entry.status.lock().database = (!name.is_empty()).then(|| name.into());
    }

    /// For what is neither a query nor a ping. The session is not idle until [`Self::end_command`].
    pub fn begin_command(&mut self) {
        self.is_in_command = true;
        self.entry.status.lock().lifecycle.begin_command();
    }

    pub fn end_command(&mut self) {
        if std::mem::take(&mut self.is_in_command) {
            let now = Instant::now();
            self.entry.status.lock().lifecycle.end_command(now);
        }
    }

    /// Why a rule wants this idle session closed, if one does. The session is woken when one does.
    pub fn order_to_close(&self) -> Option<Box<Refusal>> {
        if !self.entry.take_news() {
            return None;
        }
        let status = self.entry.status.lock();
        status.lifecycle.closing().cloned().map(Box::new)
    }

    /// Once the session has obeyed [`Self::order_to_close`].
    pub fn note_closed(&self, reason: &Refusal) {
        let last = self.entry.status.lock().last.clone();
        let pattern = match &last {
            Some(last) => Arc::clone(&last.pattern),
            None => blank_pattern(self.admission.patterns(), ""),
        };
        let about = About {
            session_id: self.entry.thread.id,
            client: &self.client,
            pattern: &pattern,
            route: last.as_ref().map(|it| &it.route),
        };
        self.admission.journal.closed(reason, about);
    }

    /// The statements of the next query, for the session to fill.
    pub fn statements(&mut self) -> &mut Vec<ParsedStatement> {
        &mut self
            .query
            .get_or_insert_with(Query::with_room_for_one)
            .statements
    }

    /// For statements that are not to be admitted after all.
    pub fn discard(&mut self) {
        self.query.iter_mut().for_each(|query| query.clear());
    }

    /// Puts [`Self::statements`] before the rules and the queues.
    pub fn admit(&mut self, request: &AdmitRequest) -> Result<Permit<'_>, Box<Refusal>> {
        let mut query = self.query.take().unwrap_or_default();
        let now = Instant::now();
        if let Err(refusal) = self.route(now, request.priority, &mut query) {
            return Err(self.turn_down(query, refusal));
        }
        let victims = self.victims(&query.statements);
        let mut claim = self.claim(request.holdings.held(), &query);
        let mut turn = None;
        let mut status = self.entry.status.lock();
        let arrival = match &query.limits.route {
            None => Arrival::Run(None),
            Some(route) => {
                let held = status.lifecycle.take_held();
                if status.awaited_until.is_some_and(|until| now < until) {
                    claim = Claim::Awaited;
                }
                let ask = groups::Ask {
                    route,
                    priority: query.limits.priority,
                    queue_timeout: query.limits.queue_timeout,
                    claim,
                };
                match self.ask_for_slot(now, ask, held, &mut turn) {
                    Ok(arrival) => arrival,
                    Err(why) => {
                        drop(status);
                        return Err(self.refuse_at_queue(query, why));
                    }
                }
            }
        };
        status.lifecycle.arrive(now, arrival);
        status.query = Some(query);
        if turn.is_some() {
            status.touched = request.holdings.touched();
        }
        status.in_read_only_transaction = request.in_read_only_transaction;
        self.entry.rows.store(0, Relaxed);
        self.entry.bytes.store(0, Relaxed);
        self.entry.publish(&status);
        if turn.is_some() {
            self.shed(now, &mut status);
        }
        drop(status);
        Ok(Permit {
            session: self,
            turn,
            victims,
        })
    }

    /// Judging can be slow, so it is done outside the session's lock.
    fn route(
        &mut self,
        now: Instant,
        priority: Priority,
        query: &mut Query,
    ) -> Result<(), Box<Refusal>> {
        let Self {
            admission, client, ..
        } = self;
        let policy = admission.policy.load();
        self.judge
            .judge(now, &policy, &admission.journal, client, priority, query)?;
        if policy.tree.has_protection() && !policy.paused {
            let holds_locks = self.published.held.is_holder();
            admission.protection.receive(
                now,
                query,
                &self.entry,
                client,
                holds_locks,
                &policy.tree,
            );
        }
        query.limits = EffectiveLimits::of(&query.routings);
        Ok(())
    }

    /// Where the server's lock waits cannot be seen, a holder must be taken to be awaited.
    fn claim(&self, held: Held, query: &Query) -> Claim {
        if !held.is_holder() {
            Claim::None
        } else if query.is_short() {
            Claim::ShortOfHolder
        } else if self.admission.canceller.backend.sees_lock_waits().is_ok() {
            Claim::Holder
        } else {
            Claim::Awaited
        }
    }

    fn ask_for_slot(
        &self,
        now: Instant,
        ask: groups::Ask,
        held: Option<Ticket>,
        turn: &mut Option<Turn>,
    ) -> Result<Arrival<Ticket>, Why> {
        self.admission.queues.change(|scheduler, woken| {
            let waker = || {
                let (waker, receiver) = oneshot::channel();
                *turn = Some(receiver);
                waker
            };
            let arrival = match held {
                Some(kept) => scheduler.arrive_after(now, kept, ask, waker, woken),
                None => scheduler.arrive(now, ask, waker, woken),
            };
            match arrival {
                groups::Arrival::Run(ticket) => Ok(Arrival::Run(Some(ticket))),
                groups::Arrival::Wait(ticket) => Ok(Arrival::Wait(ticket)),
                groups::Arrival::Refuse(why) => Err(why),
            }
        })
    }

    /// Refuses a query that has had to queue, if its application's pool cannot spare the connection.
    fn shed(&self, now: Instant, status: &mut SessionStatus) {
        let Admission {
            protection,
            canceller,
            ..
        } = &*self.admission;
        let query = status.query.as_deref();
        if let Some(full) = query.and_then(|it| protection.shed(now, it, &self.entry)) {
            canceller.stop(&self.entry, status, &Refusal::PoolFull(full));
        }
    }

    fn refuse_at_queue(&mut self, query: Box<Query>, why: Why) -> Box<Refusal> {
        let refusal = Box::new(Refusal::Queue(why));
        if let Some(statement) = query.main_statement() {
            let about = About {
                session_id: self.entry.thread.id,
                client: &self.client,
                pattern: &statement.pattern,
                route: query.limits.route.as_ref(),
            };
            self.admission.journal.refused(&refusal, about);
        }
        self.turn_down(query, refusal)
    }

    fn turn_down(&mut self, query: Box<Query>, refusal: Box<Refusal>) -> Box<Refusal> {
        self.query.insert(query).clear();
        refusal
    }

    /// Noted before the KILL is forwarded, so that it cannot hit a later query. Only the KILLs that
    /// open a packet count: behind other SQL, an OK is no proof that the server allowed one.
    fn victims(&self, statements: &[ParsedStatement]) -> Vec<Victim> {
        if !matches!(statements.first(), Some(first) if matches!(first.effect, Effect::Kill { .. }))
        {
            return Vec::new();
        }
        let mut ordinals = HashMap::new();
        for statement in statements {
            let Effect::Kill { id, query_only } = statement.effect else {
                break;
            };
            if query_only {
                ordinals.entry(id).or_insert(statement.ordinal);
            }
        }
        let victim = |entry: Arc<SessionEntry>| {
            let ordinal = *ordinals.get(&entry.thread.id.into())?;
            let status = entry.status.lock();
            let abandonment = Abandonment::of(&status)?;
            let waiter = status
                .lifecycle
                .is_queued()
                .then(|| status.lifecycle.serial());
            drop(status);
            Some(Victim {
                entry,
                waiter,
                abandonment,
                ordinal,
            })
        };
        self.admission
            .registry
            .busy()
            .into_iter()
            .filter_map(victim)
            .collect()
    }

    fn publish(&mut self, aftermath: Aftermath) {
        if std::mem::replace(&mut self.published, aftermath) == aftermath {
            return;
        }
        let mut status = self.entry.status.lock();
        status.lifecycle.revise();
        status.held = aftermath.held;
        status.transaction_since = aftermath.transaction_since;
        if aftermath.held.is_empty() {
            status.touched = Default::default();
            status.awaited_until = None;
        }
        self.entry.publish_locks(&status);
    }

    fn release_held(&mut self, now: Instant) {
        if !std::mem::take(&mut self.may_hold_slot) {
            return;
        }
        let mut status = self.entry.status.lock();
        if let Some(ticket) = status.lifecycle.take_held() {
            self.admission.queues.release(now, ticket, Duration::ZERO);
        }
        self.entry.publish(&status);
    }

    /// Whether the next command may be sent. The session is woken when `Wait` is over.
    pub fn clearance(&mut self) -> Clearance {
        if !self.may_lack_clearance {
            return Clearance::Clear;
        }
        let status = self.entry.status.lock();
        let clearance = match status.lifecycle.clearance() {
            Clearance::Clear => status.demotion.clearance(),
            not_clear => not_clear,
        };
        self.may_lack_clearance = clearance != Clearance::Clear;
        clearance
    }

    /// The session is woken when this turns true.
    pub fn is_closing(&self) -> bool {
        self.admission.is_closing()
    }

    /// Ends, with the limit, when the server has sent nothing to anybody for `limits.server_silence`.
    pub fn server_silence(&self) -> impl Future<Output = Duration> + Unpin + use<> {
        let admission = Arc::clone(&self.admission);
        let before = admission.liveness.cut_offs();
        poll_fn(move |_| {
            if admission.liveness.cut_offs() == before {
                return Poll::Pending;
            }
            Poll::Ready(admission.liveness.limit)
        })
    }
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        self.release_held(Instant::now());
        self.admission.registry.remove(&self.entry);
    }
}

impl Permit<'_> {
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
        Poll::Ready(Ok(()))
    }

    /// The size of the reply so far.
    pub fn progress(&self, rows: u64, bytes: u64) {
        self.session.entry.rows.store(rows, Relaxed);
        self.session.entry.bytes.store(bytes, Relaxed);
        self.session.admission.liveness.note_reply();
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
        self.dequeue_victims(end);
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

    /// The server has checked the privilege for each KILL that it accepted.
    fn dequeue_victims(&mut self, end: &ReplyEnd) {
        for victim in self.victims.iter().filter(|it| end.succeeded(it.ordinal)) {
            let mut status = victim.entry.status.lock();
            victim
                .abandonment
                .report(&mut status, &self.session.admission.queues);
            if Some(status.lifecycle.serial()) == victim.waiter {
                self.session.admission.canceller.stop(
                    &victim.entry,
                    &mut status,
                    &Refusal::KillQuery,
                );
            }
        }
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
            let execution = Execution {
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
