//! Keeping each parent's queue of ready children true, and passing the right to start down them.

use std::{mem, time::Instant};

use super::{Overdraft, ROOT, Scheduler, StatementState, Ticket, Woken};
use crate::groups::SchedulingPolicy;

impl<T> Scheduler<T> {
    /// Starts waiters until none can run. A group is queued only while it can run more and has
    /// something to start, so a descent from the root always ends at a statement.
    pub(super) fn dispatch(&mut self, out: &mut Woken<T>) {
        while self.instances[ROOT].has_something_to_start() {
            self.review_waiters();
            let mut at = ROOT;
            let index = loop {
                let instance = &self.instances[at];
                let child_is_better = instance.group.policy == SchedulingPolicy::QueryPriority
                    && instance
                        .ready
                        .best()
                        .is_some_and(|child| Some(child) < instance.waiters.best());
                if !child_is_better && let Some(index) = instance.waiters.pick(&mut self.random) {
                    break index;
                }
                at = instance
                    .ready
                    .pick(&mut self.random)
                    .expect("a ready group has something to start");
                // Having been picked, it rejoins at the back.
                self.leave_line(at);
            };
            self.start(index, None, out);
        }
        self.start_passing(out);
    }

    /// Turns a waiter into a running statement.
    pub(super) fn start(&mut self, index: usize, overdraft: Option<Overdraft>, out: &mut Woken<T>) {
        self.dequeue(index);
        let statement = &mut self.statements[index];
        let (instance, ticket) = (
            statement.instance,
            Ticket {
                index,
                serial: statement.serial,
            },
        );
        if let StatementState::Waiting(waiter) =
            mem::replace(&mut statement.state, StatementState::Running { memory: 0 })
        {
            self.occupy(instance, None, 0, overdraft);
            self.count_start(instance, self.now - waiter.since);
            self.refresh(instance);
            out.push((waiter.handle, Ok(ticket)));
        }
    }

    /// After any change to an instance: puts it and all above it where they now belong.
    pub(super) fn refresh(&mut self, mut index: usize) {
        while let Some(parent) = self.instances[index].parent {
            let instance = &self.instances[index];
            if instance.queued > 0 || instance.position.is_some() || instance.alarm.is_some() {
                self.reposition(index, parent);
            }
            self.list_if_spare(index);
            index = parent;
        }
    }

    pub(super) fn reposition(&mut self, index: usize, parent: usize) {
        let instance = &self.instances[index];
        let limit = instance.limit_reached(self.now);
        let needs_alarm = instance.queued > 0 && limit.is_some_and(|limit| limit.lifts_with_time());
        let alarm = needs_alarm
            .then(|| instance.unblocks_at(self.now))
            .flatten();
        if limit.is_none() && instance.has_something_to_start() {
            self.serial += 1;
            let policy = self.instances[parent].group.policy;
            let rank = instance.rank(
                policy,
                instance
                    .position
                    .map_or(self.serial, |position| position.rank.turn),
            );
            if instance
                .position
                .is_none_or(|position| position.rank != rank)
            {
                let tickets = (policy == SchedulingPolicy::Weighted).then(|| instance.weight());
                self.leave_line(index);
                self.instances[index].position =
                    Some(self.instances[parent].ready.join(index, rank, tickets));
            }
        } else {
            self.leave_line(index);
        }
        self.set_alarm(index, alarm);
    }

    pub(super) fn leave_line(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        if let (Some(position), Some(parent)) = (instance.position.take(), instance.parent) {
            self.instances[parent].ready.leave(index, position);
        }
    }

    pub(super) fn set_alarm(&mut self, index: usize, alarm: Option<Instant>) {
        let old = mem::replace(&mut self.instances[index].alarm, alarm);
        if old != alarm {
            if let Some(old) = old {
                self.alarms.remove(&(old, index));
            }
            self.alarms.extend(alarm.map(|at| (at, index)));
        }
    }
}
