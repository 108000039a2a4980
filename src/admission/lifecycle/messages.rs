//! What a lifecycle is told, and what it answers.

use std::time::Instant;

use crate::admission::refusal::Refusal;

/// Tells a query from the session's earlier and later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial(pub(super) u64);

/// What a query can have written when it is cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safety {
    /// Nothing.
    ReadOnly,
    /// What its text shows. Those of its statements that look like reads are reads.
    Writes,
    /// Even a SELECT may have, through a function or a view.
    HiddenWrites,
}

pub enum Arrival<Slot> {
    Run(Option<Slot>),
    Wait(Slot),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveState {
    Queued,
    Running,
    /// The server is being asked to stop it.
    Cancelling,
    /// A lock holder between queries, which keeps its slot.
    Holding,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Stopping<Slot> {
    /// Give this place back, and wake the session.
    Dequeue(Slot),
    /// Wake the session, whose query has no place to give back.
    Refuse,
    /// Start a canceller for this query.
    Cancel(Serial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KillOutcome {
    Acknowledged,
    /// It was not sent, or the server refused it.
    Failed,
    /// It was sent, and not answered.
    Unacknowledged,
    /// The control connections lead to another server than the session's.
    OutOfReach,
}

/// What a sample shows of a running query's thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Working,
    Idle,
    Gone,
}

/// What the session must do about its running query.
#[derive(Debug)]
pub enum Directive {
    Relay,
    /// Read the reply to its end without waiting for the client.
    Drain(Safety),
    /// The cancel of this read is lost, so neither it nor the session can end well.
    GiveUp(Stopped),
    /// No more of the reply will come.
    ServerLost,
}

/// A running query that the proxy set out to cancel.
#[derive(Clone, Debug)]
pub struct Stopped {
    pub reason: Refusal,
    pub safety: Safety,
    /// When the first KILL was sent, if one was.
    pub first_kill: Option<Instant>,
}

pub struct FinishedQuery<Slot> {
    pub slot: Option<Slot>,
    pub arrived: Instant,
    /// `None` if it never ran.
    pub started: Option<Instant>,
    pub stopped: Option<Box<Stopped>>,
}

/// Whether the session may send the server its next command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Clear,
    /// Not until a KILL has been answered, or its thread is back in its own resource group.
    Wait,
    Never,
    /// Its thread is overdue from a `server_resource_group`.
    Demoted,
}

impl LiveState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Cancelling => "cancelling",
            Self::Holding => "holding",
        }
    }
}
