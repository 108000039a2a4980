//! The life of a session's queries, one at a time. A plain value that is told the time.
//!
//! ```text
//!          arrive                grant               finish
//! Idle ──────────────► Queued ──────────► Running ──────────► Idle
//!   │                    │ stop            ▲  │ stop           ▲
//!   │                    ▼                 │  ▼       finish   │
//!   │                 Dequeued ─► Idle     │ Cancelling ───────┘
//!   └──────────────────────────────────────┘
//!          arrive, with room
//! ```
//!
//! With shared connections, a query that has its slot may have to wait for one. It is then
//! `Connecting`, which a stop ends as it ends `Queued`.
//!
//! Between queries a session can also be busy with another command, or be due to close. Whatever
//! it begins next voids that order.
//!
//! Each call returns what its driver must do. A slot that was given to it comes back exactly once,
//! from [`Lifecycle::stop`], [`Lifecycle::requeue`], [`Lifecycle::finish`] or one of the calls on a
//! held slot.

mod messages;
#[cfg(test)]
mod tests;

use std::mem;
use std::time::{Duration, Instant};

pub use self::messages::{
    Arrival, Clearance, Directive, FinishedQuery, KillOutcome, LiveState, Presence, Safety, Serial,
    Stopped, Stopping,
};
use super::refusal::Refusal;

/// A KILL that overtakes its statement on the way to the server has no effect, so it is repeated
/// while the statement runs, less and less often.
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// How long an idle lock holder keeps its slot.
const HOLD_TIME: Duration = Duration::from_secs(1);
/// How long the server must not have had a query before its reply is given up for lost.
const MISSING_TIME: Duration = Duration::from_secs(1);

/// `Slot` is a place in a queue, and then the slot that it leads to.
pub struct Lifecycle<Slot> {
    phase: Phase<Slot>,
    serial: Serial,
    /// When the query arrived; while idle, when the last one ended.
    since: Instant,
    /// The slot that a lock holder keeps between its queries, and since when.
    held: Option<(Slot, Instant)>,
    /// It belongs to the server connection, and can outlive the query that it is meant for.
    kill: Kill,
}

enum Phase<Slot> {
    Idle,
    /// Idle, and to be closed if it still is when its session looks.
    Closing(Box<Refusal>),
    /// Busy with a command that admission does not see, such as a fetch or a binlog dump.
    Command,
    Queued(Slot),
    /// It has its slot, if it needs one, and waits for a server connection.
    Connecting(Option<Slot>),
    /// Out of its queue, and its session has not yet heard why.
    Dequeued(Box<Refusal>),
    Running(Execution<Slot>),
    Cancelling(Execution<Slot>, Box<Cancel>),
}

#[derive(Clone, Copy)]
struct Execution<Slot> {
    /// `None` for a query that needs none.
    slot: Option<Slot>,
    started: Instant,
    has_client: bool,
    thread: Sighting,
}

/// What samples have shown of the server's thread.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sighting {
    NotYet,
    Seen,
    Missing { since: Instant, was_seen: bool },
    Lost,
}

struct Cancel {
    reason: Refusal,
    /// `None` until the canceller has found out. No KILL is sent before.
    safety: Option<Safety>,
    first_kill: Option<Instant>,
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kill {
    None,
    InFlight(Serial),
    /// It may yet hit any later query, or none can reach this connection.
    Lost,
}

impl<Slot> Execution<Slot> {
    fn new(slot: Option<Slot>, started: Instant) -> Self {
        Self {
            slot,
            started,
            has_client: true,
            thread: Sighting::NotYet,
        }
    }
}

impl Cancel {
    fn stopped(&self) -> Option<Stopped> {
        Some(Stopped {
            reason: self.reason.clone(),
            safety: self.safety?,
            first_kill: self.first_kill,
        })
    }
}

impl<Slot: Copy> Lifecycle<Slot> {
    pub fn new(now: Instant) -> Self {
        Self {
            phase: Phase::Idle,
            serial: Serial(0),
            since: now,
            held: None,
            kill: Kill::None,
        }
    }

    /// Only between queries.
    pub fn arrive(&mut self, now: Instant, arrival: Arrival<Slot>) {
        debug_assert!(self.is_between_queries());
        self.serial.0 += 1;
        self.since = now;
        self.enter(now, arrival);
    }

    /// Only between queries. A query may arrive before the command has ended.
    pub fn begin_command(&mut self) {
        debug_assert!(self.is_between_queries());
        self.serial.0 += 1;
        self.phase = Phase::Command;
    }

    pub fn end_command(&mut self, now: Instant) {
        if matches!(self.phase, Phase::Command) {
            self.phase = Phase::Idle;
            self.since = now;
        }
    }

    /// A query has changed what its session holds. That is told just after it has finished, and
    /// whatever was made of the session in between is void.
    pub fn revise(&mut self) {
        self.serial.0 += 1;
        if matches!(self.phase, Phase::Closing(_)) {
            self.phase = Phase::Idle;
        }
    }

    /// Orders the session closed, if it has been idle since `serial`. Says whether to wake it.
    pub fn close_idle(&mut self, serial: Serial, reason: &Refusal) -> bool {
        let is_due = self.is_idle() && self.serial == serial;
        if is_due {
            self.phase = Phase::Closing(Box::new(reason.clone()));
        }
        is_due
    }

    /// Why the session must close, if nothing has come from its client since that was ordered.
    pub fn closing(&self) -> Option<&Refusal> {
        match &self.phase {
            Phase::Closing(reason) => Some(reason),
            _ => None,
        }
    }

    /// The scheduler has given the waiter its slot. A stop that came first stands.
    pub fn grant(&mut self, now: Instant) {
        if let Phase::Queued(slot) = self.phase {
            self.phase = Phase::Running(Execution::new(Some(slot), now));
        }
    }

    /// A query that has just got its slot is not yet on its way. A stop that came first stands.
    pub fn await_connection(&mut self) {
        if let Phase::Running(execution) = self.phase {
            self.phase = Phase::Connecting(execution.slot);
        }
    }

    /// Its execution counts from now. A stop that came first stands.
    pub fn connect(&mut self, now: Instant) {
        if let Phase::Connecting(slot) = self.phase {
            self.phase = Phase::Running(Execution::new(slot, now));
        }
    }

    /// Only while it is `Connecting`: it needs another slot, and gives back the one that it had.
    pub fn requeue(&mut self, now: Instant, arrival: Arrival<Slot>) -> Option<Slot> {
        debug_assert!(self.is_connecting());
        let old = self.slot();
        self.enter(now, arrival);
        old
    }

    fn enter(&mut self, now: Instant, arrival: Arrival<Slot>) {
        self.phase = match arrival {
            Arrival::Run(slot) => Phase::Running(Execution::new(slot, now)),
            Arrival::Wait(slot) => Phase::Queued(slot),
        };
    }

    /// A KILL that was lost can hit nothing of this session's any more.
    pub fn leave_connection(&mut self) {
        self.kill = Kill::None;
    }

    /// The query must not run, or not go on. The first stop stands.
    pub fn stop(&mut self, reason: &Refusal) -> Option<Stopping<Slot>> {
        match self.phase {
            Phase::Queued(_) | Phase::Connecting(_) => {
                let slot = self.slot();
                self.phase = Phase::Dequeued(Box::new(reason.clone()));
                Some(slot.map_or(Stopping::Refuse, Stopping::Dequeue))
            }
            Phase::Running(execution) => {
                let cancel = Cancel {
                    reason: reason.clone(),
                    safety: None,
                    first_kill: None,
                    pause: FIRST_RETRY,
                };
                self.phase = Phase::Cancelling(execution, Box::new(cancel));
                Some(Stopping::Cancel(self.serial))
            }
            _ => None,
        }
    }

    /// Says whether the query is still there to be cancelled.
    pub fn assess(&mut self, serial: Serial, safety: Safety) -> bool {
        let cancel = self.cancel(serial);
        cancel.map(|cancel| cancel.safety = Some(safety)).is_some()
    }

    /// Call it just before a KILL is sent. If it says no, the query has ended and none may be.
    pub fn begin_kill(&mut self, now: Instant, serial: Serial) -> bool {
        let Some(cancel) = self.cancel(serial) else {
            return false;
        };
        cancel.first_kill.get_or_insert(now);
        if self.kill == Kill::None {
            self.kill = Kill::InFlight(serial);
        }
        true
    }

    /// Returns when to try again, if the query still runs.
    pub fn end_kill(
        &mut self,
        now: Instant,
        serial: Serial,
        outcome: KillOutcome,
    ) -> Option<Instant> {
        let pause = self.cancel(serial).map(|cancel| {
            let next = LAST_RETRY.min(cancel.pause * 2);
            mem::replace(&mut cancel.pause, next)
        });
        // A pool would keep a session that no cancel can reach for ever, past every limit. The
        // first try can be too early to tell, on a server that has just started.
        let is_out_of_reach = outcome == KillOutcome::OutOfReach && pause > Some(FIRST_RETRY);
        if outcome == KillOutcome::Unacknowledged || is_out_of_reach {
            self.kill = Kill::Lost;
        } else if self.kill == Kill::InFlight(serial) {
            self.kill = Kill::None;
        }
        pause.map(|pause| now + pause)
    }

    pub fn lose_client(&mut self) {
        if let Phase::Running(execution) | Phase::Cancelling(execution, _) = &mut self.phase {
            execution.has_client = false;
        }
    }

    /// Takes in a sample, and says whether the session must be woken.
    ///
    /// A thread that was never seen may only be hidden, as behind another proxy, so a client that
    /// still waits for it is left to wait. One that is idle may have sent a reply that the client
    /// is slow to take.
    pub fn observe(&mut self, now: Instant, presence: Presence) -> bool {
        let (execution, is_cancelling) = match &mut self.phase {
            Phase::Running(execution) => (execution, false),
            Phase::Cancelling(execution, _) => (execution, true),
            _ => return false,
        };
        let is_missing = match presence {
            Presence::Working => false,
            Presence::Idle => !execution.has_client,
            Presence::Gone => true,
        };
        execution.thread = match execution.thread {
            Sighting::Lost => return false,
            _ if !is_missing => Sighting::Seen,
            Sighting::Missing { since, was_seen }
                if now - since >= MISSING_TIME
                    && (was_seen || is_cancelling || !execution.has_client) =>
            {
                Sighting::Lost
            }
            missing @ Sighting::Missing { .. } => missing,
            before => Sighting::Missing {
                since: now,
                was_seen: before == Sighting::Seen,
            },
        };
        execution.thread == Sighting::Lost
    }

    /// The server has stopped, or the query will never reach it.
    pub fn finish(&mut self, now: Instant) -> FinishedQuery<Slot> {
        let (slot, started) = (self.slot(), self.started());
        let stopped = match mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Cancelling(_, cancel) => cancel.stopped().map(Box::new),
            _ => None,
        };
        FinishedQuery {
            slot,
            arrived: mem::replace(&mut self.since, now),
            started,
            stopped,
        }
    }

    /// Keeps the slot of the query that has just finished for the next one.
    pub fn hold(&mut self, now: Instant, slot: Slot) {
        debug_assert!(self.held.is_none());
        self.held = Some((slot, now));
    }

    pub fn take_held(&mut self) -> Option<Slot> {
        self.held.take().map(|(slot, _)| slot)
    }

    /// The held slot, once it has gone unused for too long.
    pub fn expire_held(&mut self, now: Instant) -> Option<Slot> {
        let expired = self.held.take_if(|(_, since)| now - *since >= HOLD_TIME);
        expired.map(|(slot, _)| slot)
    }

    pub fn directive(&self) -> Directive {
        let (execution, stopped) = match &self.phase {
            Phase::Running(execution) => (execution, None),
            Phase::Cancelling(execution, cancel) => (execution, cancel.stopped()),
            _ => return Directive::Relay,
        };
        match stopped {
            _ if execution.thread == Sighting::Lost => Directive::ServerLost,
            // A write is waited for, since it may yet be reported as done.
            Some(stopped) if self.kill == Kill::Lost && stopped.safety == Safety::ReadOnly => {
                Directive::GiveUp(stopped)
            }
            Some(stopped) => Directive::Drain(stopped.safety),
            None => Directive::Relay,
        }
    }

    /// A KILL of ours must never hit the next query.
    pub fn clearance(&self) -> Clearance {
        match self.kill {
            Kill::None => Clearance::Clear,
            Kill::InFlight(_) => Clearance::Wait,
            Kill::Lost => Clearance::Never,
        }
    }

    /// Why the query has been taken out of its queue.
    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.phase {
            Phase::Dequeued(reason) => Some(reason),
            _ => None,
        }
    }

    /// `None` if there is nothing to watch.
    pub fn state(&self) -> Option<LiveState> {
        match self.phase {
            Phase::Idle | Phase::Closing(_) | Phase::Command | Phase::Dequeued(_) => {
                self.held.map(|_| LiveState::Holding)
            }
            Phase::Queued(_) | Phase::Connecting(_) => Some(LiveState::Queued),
            Phase::Running(_) => Some(LiveState::Running),
            Phase::Cancelling(..) => Some(LiveState::Cancelling),
        }
    }

    /// Whether a query waits or runs that nobody has stopped.
    pub fn is_open(&self) -> bool {
        matches!(
            self.phase,
            Phase::Queued(_) | Phase::Connecting(_) | Phase::Running(_)
        )
    }

    /// Not if it is due to close.
    pub fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Idle)
    }

    fn is_between_queries(&self) -> bool {
        matches!(self.phase, Phase::Idle | Phase::Closing(_) | Phase::Command)
    }

    pub fn is_queued(&self) -> bool {
        matches!(self.phase, Phase::Queued(_))
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Connecting(_))
    }

    pub fn serial(&self) -> Serial {
        self.serial
    }

    /// When the query arrived; while idle, when the last query or command ended.
    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn started(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Running(execution) | Phase::Cancelling(execution, _) => Some(execution.started),
            _ => None,
        }
    }

    /// The query's place in a queue, or its slot.
    pub fn slot(&self) -> Option<Slot> {
        match &self.phase {
            Phase::Queued(slot) => Some(*slot),
            Phase::Connecting(slot) => *slot,
            Phase::Running(execution) | Phase::Cancelling(execution, _) => execution.slot,
            Phase::Idle | Phase::Closing(_) | Phase::Command | Phase::Dequeued(_) => None,
        }
    }

    fn cancel(&mut self, serial: Serial) -> Option<&mut Cancel> {
        match &mut self.phase {
            Phase::Cancelling(_, cancel) if self.serial == serial => Some(cancel),
            _ => None,
        }
    }
}
