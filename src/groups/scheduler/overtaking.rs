//! Adaptive LIFO. In a full queue whose clients give up, first come first served starts each
//! statement just as its client leaves, and answers nobody.
//!
//! So once clients keep leaving, a waiter that can no longer finish in time is *late*: it stands
//! behind the others of its priority, and a group with only late waiters behind its siblings. Among
//! the late, the newest goes first. A waiter that outlasts those who leave has its place back.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::patience::{Departure, Patience};
use super::reviews::Standing;
use super::{Scheduler, Statement, StatementState, Ticket};
use crate::groups::Route;

/// When a crowd leaves from many groups at once, all waiters are looked at no more often than this.
const FULL_REVIEW_GAP: Duration = Duration::from_millis(50);

/// A statement whose client has given up, by leaving or by `KILL QUERY`.
#[derive(Clone, Debug)]
pub struct Abandoned {
    /// It may be spent.
    pub ticket: Ticket,
    pub route: Route,
    pub waited: Duration,
    pub ran: Duration,
}

impl<T> Scheduler<T> {
    /// Learns from a client that gave up. Call it before the statement [leaves](Self::leave), if
    /// that is known in time. It starts and ends nothing.
    pub fn note_abandoned(&mut self, now: Instant, statement: &Abandoned) {
        self.now = self.now.max(now);
        // One that hardly waited was given up for its own slowness, which no order would cure.
        if statement.waited <= statement.ran / 8 {
            return;
        }
        let was_late = self.statement(statement.ticket).is_some_and(is_late);
        let mut next = self.by_key.get(statement.route.key()).copied();
        while let Some(instance) = next.map(|index| &mut self.instances[index]) {
            next = instance.parent;
            if instance.limit_reached(self.now).is_none() {
                continue;
            }
            let departure = Departure {
                leaf: statement.route.declared(),
                after: statement.waited + statement.ran,
                was_late,
                running: instance.running,
                started: instance.counters.started,
            };
            let new = || Box::new(Patience::new(self.now, departure.started));
            let patience = instance.patience.get_or_insert_with(new);
            self.reviews.is_all_due |= patience.note(self.now, &departure);
        }
    }

    /// Of a waiter, by the lowest group on its path that clients keep leaving.
    pub(super) fn standing(&self, index: usize) -> Standing {
        let statement = &self.statements[index];
        let StatementState::Waiting(waiter) = &statement.state else {
            return Standing::default();
        };
        // Others may be waiting for its locks, whatever its own client does.
        if waiter.holds_locks {
            return Standing::default();
        }
        let leaf = self.instances[statement.instance].route.declared();
        let late_waits = self.path(statement.instance).find_map(|index| {
            let patience = self.instances[index].patience.as_ref()?;
            patience.late_waits(self.now, leaf)
        });
        let waited = self.now - waiter.since;
        match late_waits {
            Some(waits) if waited < waits.start => Standing {
                late: None,
                review: Some(waiter.since + waits.start),
            },
            Some(waits) if waited < waits.end => Standing {
                late: Some(Reverse(statement.serial)),
                review: Some(waiter.since + waits.end),
            },
            _ => Standing::default(),
        }
    }

    /// Before a waiter is picked: puts each where it now stands.
    pub(super) fn review_waiters(&mut self) {
        let reviews = &mut self.reviews;
        let is_rested = |last| self.now >= last + FULL_REVIEW_GAP;
        if reviews.is_all_due && reviews.last_full.is_none_or(is_rested) {
            (reviews.is_all_due, reviews.last_full) = (false, Some(self.now));
            for index in self.waiters() {
                if !is_late(&self.statements[index]) && self.standing(index).review.is_some() {
                    self.review(index);
                }
            }
        }
        while let Some(&(_, index)) = self.reviews.due.first().filter(|(at, _)| *at <= self.now) {
            self.review(index);
        }
    }

    fn review(&mut self, index: usize) {
        self.leave_queue(index);
        self.join_queue(index);
        self.refresh(self.statements[index].instance);
    }
}

fn is_late<T>(statement: &Statement<T>) -> bool {
    matches!(&statement.state, StatementState::Waiting(waiter) if waiter.standing.late.is_some())
}
