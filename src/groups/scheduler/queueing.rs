//! Waiting statements: entering and leaving a queue, giving up, and changes while they wait.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::queue::Rank;
use super::{
    Blocker, Overdraft, QueueRefusal, Scheduler, Statement, StatementState, Ticket, Waiter, Woken,
};
use crate::groups::{Route, SchedulingPolicy};
use crate::notation::LONGEST;
use crate::sql::Priority;

impl<T> Waiter<T> {
    fn timeout(&self) -> (&'static str, Duration) {
        match self.own_timeout {
            Some(own) if own < self.group_timeout => ("queue_timeout", own),
            _ => ("max_queued_time", self.group_timeout),
        }
    }

    fn deadline(&self) -> Instant {
        let expiry = self.since + self.timeout().1;
        self.credit_at.map_or(expiry, |at| at.min(expiry))
    }
}

impl<T> Scheduler<T> {
    /// Which limit of which group a waiting statement waits for.
    pub fn waits_for(&self, ticket: Ticket) -> Option<Blocker> {
        self.blocker(self.waiting(ticket)?.instance)
    }

    pub fn reprioritize(&mut self, ticket: Ticket, priority: Priority) {
        self.amend(ticket, |waiter| waiter.priority = priority);
    }

    /// Puts a waiter ahead of the others of its priority in its queue.
    pub fn promote(&mut self, ticket: Ticket) {
        self.amend(ticket, |waiter| waiter.is_promoted = true);
    }

    /// Sets a waiter's `queue_timeout`, which counts from its arrival.
    pub fn limit_wait(&mut self, ticket: Ticket, timeout: Duration) {
        self.amend(ticket, |waiter| waiter.own_timeout = Some(timeout));
    }

    /// Somebody waits for a lock that this waiter may hold, so it starts, whatever holds it back.
    pub fn start_awaited(&mut self, now: Instant, ticket: Ticket, out: &mut Woken<T>) {
        self.advance(now, out);
        if self.waiting(ticket).is_some() {
            self.start(ticket.index, Some(Overdraft::Jam), out);
        }
    }

    /// Moves a waiter to another group, where it starts, waits or is refused like a newcomer. It
    /// keeps its time of arrival.
    pub(super) fn requeue(&mut self, index: usize, route: &Route, out: &mut Woken<T>) {
        let from = self.statements[index].instance;
        let holds_locks =
            matches!(&self.statements[index].state, StatementState::Waiting(it) if it.holds_locks);
        let to = match self.instance(route) {
            Ok(to) if to == from => return,
            Ok(to) => to,
            Err(_) if holds_locks => return,
            Err(nearest) => {
                let why = self.too_many_instances(route, nearest);
                self.dequeue(index);
                return self.fail(index, why, out);
            }
        };
        self.dequeue(index);
        if let Some(Err(why)) = self
            .blocker(to)
            .filter(|_| !holds_locks)
            .map(|blocker| self.check_room(to, blocker))
        {
            return self.fail(index, why, out);
        }
        self.refresh(from);
        let group_timeout = self.group_timeout(to);
        self.statements[index].instance = to;
        if let StatementState::Waiting(waiter) = &mut self.statements[index].state {
            waiter.group_timeout = group_timeout;
        }
        self.enqueue(index);
        self.dispatch(out);
        // It may already have waited longer than its new group allows.
        self.advance(self.now, out);
    }

    /// Whether every queue on the path has room for one more; counts the refusal if not.
    pub(super) fn check_room(
        &mut self,
        instance: usize,
        blocker: Blocker,
    ) -> Result<(), QueueRefusal> {
        let full = self
            .path(instance)
            .map(|index| &self.instances[index])
            .find_map(|instance| {
                let max_queued = instance
                    .group
                    .settings
                    .max_queued
                    .filter(|max| instance.queued >= *max)?;
                Some((instance.route.name().clone(), max_queued))
            });
        let Some((group, max_queued)) = full else {
            return Ok(());
        };
        self.climb(instance, None, |instance| instance.counters.refused += 1);
        self.list_if_spare(instance);
        Err(QueueRefusal::QueueFull {
            group,
            max_queued,
            blocker: Box::new(blocker),
        })
    }

    pub(super) fn group_timeout(&self, instance: usize) -> Duration {
        let declared = self.instances[instance].group.max_queued_time;
        declared.unwrap_or(self.tree.context.queue_time.min(LONGEST))
    }

    pub(super) fn enqueue(&mut self, index: usize) {
        let instance = self.statements[index].instance;
        self.join_queue(index);
        self.climb(instance, None, |instance| instance.queued += 1);
        self.refresh(instance);
    }

    /// The caller decides what becomes of the statement, and then refreshes its instance.
    pub(super) fn dequeue(&mut self, index: usize) {
        self.leave_queue(index);
        self.climb(self.statements[index].instance, None, |instance| {
            instance.queued -= 1
        });
    }

    pub(super) fn join_queue(&mut self, index: usize) {
        let standing = self.standing(index);
        let Statement {
            serial,
            instance,
            state: StatementState::Waiting(waiter),
            ..
        } = &mut self.statements[index]
        else {
            return;
        };
        let instance = &mut self.instances[*instance];
        let (policy, priority) = (instance.group.queue_policy, waiter.priority.get());
        let urgency = if policy == SchedulingPolicy::QueryPriority {
            -priority.cast_signed()
        } else {
            0
        };
        let tickets =
            (policy == SchedulingPolicy::Weighted && !waiter.holds_locks).then_some(priority);
        waiter.position = Some(instance.waiters.join(
            index,
            Rank {
                is_ahead: Reverse(waiter.holds_locks),
                urgency,
                keeps_turn: !waiter.is_promoted,
                late: standing.late,
                turn: *serial,
                ..Rank::default()
            },
            tickets,
        ));
        self.deadlines.insert((waiter.deadline(), index));
        waiter.standing = standing;
        self.reviews.enter(index, standing);
    }

    pub(super) fn leave_queue(&mut self, index: usize) {
        if let Statement {
            instance,
            state: StatementState::Waiting(waiter),
            ..
        } = &mut self.statements[index]
            && let Some(position) = waiter.position.take()
        {
            self.instances[*instance].waiters.leave(index, position);
            self.deadlines.remove(&(waiter.deadline(), index));
            self.reviews.withdraw(index, waiter.standing);
        }
    }

    pub(super) fn expire(&mut self, index: usize, out: &mut Woken<T>) {
        let Statement {
            instance,
            state: StatementState::Waiting(ref waiter),
            ..
        } = self.statements[index]
        else {
            unreachable!("only waiters have deadlines");
        };
        if waiter.credit_at.is_some_and(|at| at <= self.now) {
            return self.start(index, Some(Overdraft::LockHolder), out);
        }
        let (setting, limit) = waiter.timeout();
        // The timer's own lateness is not worth reporting.
        let waited = Some(self.now - waiter.since)
            .filter(|waited| *waited > limit + Duration::from_millis(100));
        let group = self.instances[instance].route.name().clone();
        let why = QueueRefusal::Timeout {
            group,
            waited: waited.unwrap_or(limit),
            setting,
            limit,
            blocker: self.blocker(instance).map(Box::new),
        };
        self.climb(instance, None, |instance| instance.counters.timed_out += 1);
        self.dequeue(index);
        self.fail(index, why, out);
    }

    /// Ends a statement that has been dequeued.
    fn fail(&mut self, index: usize, why: QueueRefusal, out: &mut Woken<T>) {
        let statement = self.statements.remove(index);
        self.refresh(statement.instance);
        if let StatementState::Waiting(waiter) = statement.state {
            out.push((waiter.handle, Err(why)));
        }
    }

    pub(super) fn waiting(&self, ticket: Ticket) -> Option<&Statement<T>> {
        self.statement(ticket)
            .filter(|statement| matches!(statement.state, StatementState::Waiting(_)))
    }

    fn amend(&mut self, ticket: Ticket, change: impl FnOnce(&mut Waiter<T>)) {
        let Some(&Statement { instance, .. }) = self.waiting(ticket) else {
            return;
        };
        self.leave_queue(ticket.index);
        if let StatementState::Waiting(waiter) = &mut self.statements[ticket.index].state {
            change(waiter);
        }
        self.join_queue(ticket.index);
        self.refresh(instance);
    }
}
