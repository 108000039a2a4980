//! A session's way into admission, and what it keeps there between its queries.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::attachment::SessionThread;
use super::holdings::{Held, Holdings};
use super::journal::About;
use super::judge::Judge;
use super::last_statement::blank_pattern;
use super::lifecycle::{Arrival, Clearance};
use super::link::SessionLink;
use super::query::{EffectiveLimits, Query};
use super::queues::Turn;
use super::refusal::Refusal;
use super::registry::{End, SessionEntry, SessionStatus};
use super::service::Admission;
use super::statement::ParsedStatement;
use crate::groups::{self, Claim, QueueRefusal, Ticket};
use crate::net::{Fault, Party};
use crate::sql::Priority;
use crate::workload::Client;

/// A session's entry in the registry, for as long as it lives.
pub struct SessionHandle {
    pub(super) admission: Arc<Admission>,
    pub(super) entry: Arc<SessionEntry>,
    pub(super) client: Arc<Client>,
    judge: Judge,
    /// The next query, unless the registry has it.
    pub(super) query: Option<Box<Query>>,
    /// As the registry has it.
    pub(super) published: Aftermath,
    /// Spare most queries a look at the lifecycle.
    pub(super) may_hold_slot: bool,
    pub(super) may_lack_clearance: bool,
    /// Of its query, as it arrived or left its queue.
    pub(super) may_use_replicas: bool,
    is_in_command: bool,
}

/// The state of the session that sends a query.
pub struct AdmitRequest<'a> {
    /// For statements without a hint.
    pub priority: Priority,
    pub holdings: &'a Holdings,
    pub in_read_only_transaction: bool,
    pub has_autocommit: bool,
    /// Its transaction is under way on a replica.
    pub is_on_replica: bool,
}

/// The state in which a query has left its session.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Aftermath {
    pub held: Held,
    pub transaction_since: Option<Instant>,
}

impl SessionHandle {
    /// Call it on the session's own task, which is what admission will wake.
    pub async fn register(
        admission: Arc<Admission>,
        id: u32,
        thread: SessionThread,
        client: Arc<Client>,
    ) -> Self {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        Self {
            entry: admission
                .registry
                .add(id, thread, Arc::clone(&client), waker),
            admission,
            client,
            judge: Judge::new(id),
            query: None,
            published: Aftermath::default(),
            may_hold_slot: false,
            may_lack_clearance: false,
            may_use_replicas: false,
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

    pub fn link(&self) -> SessionLink {
        SessionLink(Arc::clone(&self.entry))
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
            session_id: self.entry.id,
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

    /// Between queries: gives back the memory that is kept for the next.
    pub fn shrink(&mut self) {
        self.query = None;
    }

    /// The query then runs, or waits for the turn that is returned.
    pub(super) fn arrive(&mut self, request: &AdmitRequest) -> Result<Option<Turn>, Box<Refusal>> {
        let mut query = self.query.take().unwrap_or_default();
        let now = Instant::now();
        if let Err(refusal) = self.route(now, request, &mut query) {
            return Err(self.turn_down(query, refusal));
        }
        let mut claim = self.claim(request.holdings.held(), &query);
        if claim == Claim::None && request.is_on_replica {
            claim = Claim::OnReplica;
        }
        let mut turn = None;
        let mut status = self.entry.status.lock();
        let arrival = match &query.limits.route {
            None => Arrival::Run(None),
            Some(route) => {
                let held = status.lifecycle.take_held();
                if status.awaited_until.is_some_and(|until| now < until) {
                    claim = Claim::Awaited;
                }
                let slot_request = groups::SlotRequest {
                    route,
                    priority: query.limits.priority,
                    queue_timeout: query.limits.queue_timeout,
                    claim,
                };
                match self.ask_for_slot(now, slot_request, held, &mut turn) {
                    Ok(arrival) => arrival,
                    Err(why) => {
                        drop(status);
                        return Err(self.refuse_at_queue(query, why));
                    }
                }
            }
        };
        status.lifecycle.arrive(now, arrival);
        self.may_use_replicas = query.replica_route().is_some();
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
        Ok(turn)
    }

    /// Judging can be slow, so it is done outside the session's lock.
    fn route(
        &mut self,
        now: Instant,
        request: &AdmitRequest,
        query: &mut Query,
    ) -> Result<(), Box<Refusal>> {
        let Self {
            admission, client, ..
        } = self;
        let (policy, priority) = (admission.policy.load(), request.priority);
        self.judge
            .judge(now, &policy, &admission.journal, client, priority, query)?;
        if policy.tree.has_protection() && !policy.paused {
            query.placement.holds_locks = self.published.held.is_holder();
            query.placement.in_transaction = self.published.transaction_since.is_some();
            query.placement.lacks_autocommit = !request.has_autocommit;
            admission
                .protection
                .receive(now, query, &self.entry, client, &policy.tree);
        }
        query.limits = EffectiveLimits::of(&query.routings);
        Ok(())
    }

    /// Where the server's lock waits cannot be seen, a holder must be taken to be awaited.
    pub(super) fn claim(&self, held: Held, query: &Query) -> Claim {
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

    pub(super) fn ask_for_slot(
        &self,
        now: Instant,
        slot_request: groups::SlotRequest,
        held: Option<Ticket>,
        turn: &mut Option<Turn>,
    ) -> Result<Arrival<Ticket>, QueueRefusal> {
        self.admission.queues.change(|scheduler, woken| {
            let waker = || {
                let (waker, receiver) = oneshot::channel();
                *turn = Some(receiver);
                waker
            };
            let arrival = match held {
                Some(kept) => scheduler.arrive_after(now, kept, slot_request, waker, woken),
                None => scheduler.arrive(now, slot_request, waker, woken),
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

    fn refuse_at_queue(&mut self, query: Box<Query>, why: QueueRefusal) -> Box<Refusal> {
        let refusal = Box::new(Refusal::Queue(why));
        if let Some(statement) = query.main_statement() {
            let about = About {
                session_id: self.entry.id,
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

    pub(super) fn publish(&mut self, aftermath: Aftermath) {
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

    pub(super) fn release_held(&mut self, now: Instant) {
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
        let clearance = self.entry.status.lock().clearance();
        self.may_lack_clearance = clearance != Clearance::Clear;
        clearance
    }

    /// The session is woken when this turns true.
    pub fn is_closing(&self) -> bool {
        self.admission.is_closing()
    }

    /// Ends when the session must: its server has sent nothing to anybody for `limits.server_silence`,
    /// or a client has killed it while it was parked.
    pub fn cut_off(&self) -> impl Future<Output = Fault> + Unpin + use<> {
        let (admission, entry) = (Arc::clone(&self.admission), Arc::clone(&self.entry));
        let mut before = admission.liveness.cut_offs();
        poll_fn(move |_| {
            let is_news = std::mem::replace(&mut before, admission.liveness.cut_offs()) != before;
            Poll::Ready(match entry.must_end() {
                Some(End::Killed) => Party::Client.fault("was ended by a KILL"),
                None if !(is_news && entry.is_on_primary.load(Relaxed)) => return Poll::Pending,
                None | Some(End::ReplicaSilent) => {
                    let limit = admission.liveness.limit;
                    Party::Server.fault(format!(
                        "answered nobody for {limit:?} (limits.server_silence)"
                    ))
                }
            })
        })
    }
}

impl Drop for SessionHandle {
    fn drop(&mut self) {
        self.release_held(Instant::now());
        self.admission.registry.remove(&self.entry);
    }
}
