//! A session's way through admission. The gate owns the session's place in a queue and its slot,
//! and gives them back when it is dropped, so no way out of a session can leak one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::bulk::{self, BULKY};
use super::part::Terms;
use super::protection::Streak;
use super::seat::{Kept, Live, Review, Seat, State, Stop};
use super::{Admission, Refusal, Stopped, Subject};
use crate::groups::{self, Arrival, Overdraft, RouteMemo, Ticket, Why};
use crate::rules::Memo;
use crate::sql::Priority;
use crate::workload::{Client, Syntax};

/// A packet of statements, and the state of the session that sent it.
pub struct Ask<'a> {
    pub client: &'a Arc<Client>,
    pub subjects: &'a [Subject],
    /// For statements without a hint.
    pub priority: Priority,
    pub holds_locks: bool,
    pub in_transaction: bool,
}

impl Ask<'_> {
    /// The last must be a read, since a cancelled packet's last result is replaced by an error.
    fn is_read_only(&self) -> bool {
        let mut shapes = self.subjects.iter().map(|it| it.pattern.shape());
        shapes.next_back().is_some_and(|last| last.read_only)
            && shapes.all(|shape| shape.read_only || shape.is_setup)
    }
}

pub enum Decision {
    Run,
    /// Until [`Gate::turn`].
    Wait,
    Refuse(Box<Refusal>),
}

/// Where one statement of a packet ended.
#[derive(Clone, Copy)]
pub struct Mark {
    pub at: Instant,
    /// Of the whole reply so far.
    pub rows: u64,
}

pub struct Gate {
    pub(super) admission: Arc<Admission>,
    pub(super) seat: Arc<Seat>,
    key: u64,
    serial: u64,
    pub(super) routes: RouteMemo,
    pub(super) rules: Memo,
    pub(super) streak: Streak,
    waiting: Option<oneshot::Receiver<Result<(), Why>>>,
    /// An idle session waits on this after every statement, which takes no lock as a `Notify` does.
    closed: oneshot::Receiver<()>,
    pub(super) was_stopped: bool,
}

impl Admission {
    pub fn gate(self: &Arc<Self>, thread: crate::backend::ServerThread) -> Gate {
        let (closer, closed) = oneshot::channel();
        let seat = Arc::new(Seat::new(thread.id, thread.opened, closer));
        let key = self.next_seat.fetch_add(1, Relaxed);
        self.seats.insert(key, Arc::clone(&seat));
        Gate {
            admission: Arc::clone(self),
            seat,
            key,
            serial: 0,
            routes: RouteMemo::default(),
            rules: Memo::default(),
            streak: Streak::default(),
            waiting: None,
            closed,
            was_stopped: false,
        }
    }

    pub(super) fn release(&self, now: Instant, ticket: Ticket, cpu: Duration) {
        self.slots
            .change(|scheduler, woken| scheduler.leave(now, ticket, cpu, woken));
    }

    /// Ends a live statement that never started.
    fn turn_down(
        &self,
        seat: &Seat,
        state: &mut State,
        Stop { refusal, part }: Stop,
    ) -> Box<Refusal> {
        if let Some(live) = state.live.take() {
            if let Some(ticket) = live.ticket {
                self.release(Instant::now(), ticket, Duration::ZERO);
            }
            let part = &state.parts[part];
            let route = live.terms.route.as_ref().unwrap_or(&part.route);
            self.journal
                .refused(&refusal, &live.client, &part.text.pattern, Some(route));
        }
        state.parts.clear();
        seat.publish(state);
        refusal
    }
}

impl Gate {
    /// After `Run`, or a turn that succeeds, the session must call [`Gate::finish`].
    pub fn admit(&mut self, ask: &Ask<'_>) -> Decision {
        let now = Instant::now();
        // Judging can be slow, so it is done outside the seat's lock.
        let mut parts = std::mem::take(&mut self.seat.state.lock().parts);
        let judged = self.judge(now, ask, &mut parts);
        let mut state = self.seat.state.lock();
        state.parts = parts;
        if let Err(refusal) = judged {
            state.parts.clear();
            return Decision::Refuse(refusal);
        }
        if state.parts.is_empty() {
            return Decision::Run;
        }

        let terms = Terms::of(&state.parts);
        let kept = state.kept.take_if(|_| terms.route.is_some());
        let arrival = terms.route.as_ref().map(|route| {
            self.admission.slots.change(|scheduler, woken| {
                if let Some(kept) = kept {
                    scheduler.reuse(now, kept.ticket, route, woken);
                    return Arrival::Run(kept.ticket);
                }
                let overdraft = ask.holds_locks.then_some(Overdraft::LockHolder);
                let Terms {
                    priority,
                    queue_timeout,
                    ..
                } = terms;
                let waker = || {
                    let (waker, waiting) = oneshot::channel();
                    self.waiting = Some(waiting);
                    waker
                };
                scheduler.arrive(
                    now,
                    groups::Ask {
                        route,
                        priority,
                        queue_timeout,
                        overdraft,
                    },
                    waker,
                    woken,
                )
            })
        });

        self.serial += 1;
        let live = state.live.insert(Live {
            serial: self.serial,
            client: Arc::clone(ask.client),
            terms,
            ticket: None,
            arrived: now,
            started: Some(now),
            read_only: ask.is_read_only(),
            in_transaction: ask.in_transaction,
            meter: Default::default(),
            review: match bulk::effort(ask.subjects) > BULKY {
                true => Review::Aside,
                false => Review::Inline,
            },
            stop: None,
        });
        let decision = match arrival {
            None => Decision::Run,
            Some(Arrival::Run(ticket)) => {
                live.ticket = Some(ticket);
                Decision::Run
            }
            Some(Arrival::Wait(ticket)) => {
                (live.ticket, live.started) = (Some(ticket), None);
                Decision::Wait
            }
            Some(Arrival::Refuse(why)) => {
                let refusal = Refusal::Queue(why).into();
                Decision::Refuse(self.admission.turn_down(&self.seat, &mut state, refusal))
            }
        };
        self.progress(0, 0);
        self.seat.publish(&state);
        decision
    }

    /// Waits until the statement has its slot or is turned down. Safe to cancel.
    pub async fn turn(&mut self) -> Result<(), Box<Refusal>> {
        let mut outcome = None;
        loop {
            if let Some(turn) = self.take_turn(outcome) {
                self.waiting = None;
                return turn;
            }
            let Some(waiting) = &mut self.waiting else {
                return Ok(());
            };
            outcome = tokio::select! {
                biased;
                told = waiting => Some(told.map_or(Err(Refusal::ShuttingDown), |told| told.map_err(Refusal::Queue))),
                () = self.seat.poke.notified() => None,
            };
        }
    }

    /// A stop goes before a slot, even if both have come.
    fn take_turn(&self, outcome: Option<Result<(), Refusal>>) -> Option<Result<(), Box<Refusal>>> {
        let admission = &self.admission;
        let mut state = self.seat.state.lock();
        let live = state.live.as_mut()?;
        let stop = match (live.stop.take(), outcome) {
            (Some(stop), _) => stop,
            (None, Some(Err(refusal))) => refusal.into(),
            (None, _) if admission.is_closing() => Refusal::ShuttingDown.into(),
            (None, None) => return None,
            (None, Some(Ok(()))) => {
                let now = Instant::now();
                live.started = Some(now);
                let group = live
                    .terms
                    .route
                    .as_ref()
                    .map_or("", |route| route.declared());
                admission
                    .journal
                    .telemetry
                    .waited(group, now - live.arrived);
                return Some(Ok(()));
            }
        };
        Some(Err(admission.turn_down(&self.seat, &mut state, stop)))
    }

    /// The size of the reply so far.
    pub fn progress(&self, rows: u64, bytes: u64) {
        self.seat.rows.store(rows, Relaxed);
        self.seat.bytes.store(bytes, Relaxed);
        if bytes > 0 {
            self.admission.note_heard();
        }
    }

    /// The server has stopped. With `keep_slot` the session holds locks, and keeps its slot for its
    /// next statement. `last` is of the last statement that started. Says if the proxy had asked for a cancel.
    pub fn finish(
        &mut self,
        now: Instant,
        marks: &[Mark],
        last: Syntax,
        keep_slot: bool,
    ) -> Option<Stopped> {
        let admission = &self.admission;
        let mut guard = self.seat.state.lock();
        let state = &mut *guard;
        let mut stopped = None;
        if let Some(mut live) = state.live.take() {
            if let Some(started) = live.started {
                let end = Mark {
                    at: now,
                    rows: self.seat.rows.load(Relaxed),
                };
                live.meter.close(started, now);
                admission
                    .protection
                    .learn(&live, &mut state.parts, marks.len(), &mut self.streak);
                admission
                    .journal
                    .ran(&admission.patterns, &live, &state.parts, marks, end, last);
            }
            let usage = live.meter.take_usage();
            match (live.ticket, live.terms.route) {
                (Some(ticket), Some(route)) if keep_slot => {
                    admission
                        .slots
                        .change(|scheduler, woken| scheduler.report(now, ticket, usage, woken));
                    state.kept = Some(Kept {
                        ticket,
                        since: now,
                        route,
                        client: live.client,
                    });
                }
                (Some(ticket), _) => admission.release(now, ticket, usage.cpu),
                (None, _) => {}
            }
            stopped = live.stop.map(|Stop { refusal, .. }| Stopped {
                refusal,
                read_only: live.read_only,
            });
            state.parts.clear();
            state.parts.shrink_to(1);
        }
        if let Some(kept) = state.kept.take_if(|_| !keep_slot) {
            admission.release(now, kept.ticket, Duration::ZERO);
        }
        self.seat.publish(state);
        self.was_stopped |= stopped.is_some();
        stopped
    }

    /// The session's locks are gone by other means than a statement.
    pub fn give_back_slot(&mut self) {
        self.finish(Instant::now(), &[], Syntax::Unknown, false);
    }

    pub fn is_closing(&self) -> bool {
        self.admission.is_closing()
    }

    /// Waits for the proxy to shut down.
    pub async fn closing(&mut self) {
        if !self.is_closing() {
            let _ = (&mut self.closed).await;
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.give_back_slot();
        self.admission.seats.remove(&self.key);
    }
}
