//! Running statements: the slots they hold, what they use, and moves between groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::instance::Instance;
use super::{Limit, Overdraft, Scheduler, Statement, StatementState, Ticket, Usage, Woken};
use crate::groups::Route;

impl<T> Scheduler<T> {
    pub fn report(&mut self, now: Instant, ticket: Ticket, usage: Usage, out: &mut Woken<T>) {
        self.advance(now, out);
        let Some((instance, before)) = self.running(ticket) else {
            return;
        };
        // No sum of statements can overflow, whatever the server reports.
        let memory = usage.memory.min(1 << 44);
        self.statements[ticket.index].state = StatementState::Running { memory };
        self.climb(instance, None, |instance| {
            instance.memory = instance.memory - before + memory
        });
        self.charge(instance, usage.cpu);
        self.refresh(instance);
        self.dispatch(out);
    }

    /// Whether a statement waits for a limit that this running one helps to fill.
    pub fn is_awaited(&self, ticket: Ticket) -> bool {
        let is_full = |index: usize| {
            let instance = &self.instances[index];
            instance.queued > 0
                && instance
                    .limit_reached(self.now)
                    .is_some_and(Limit::lifts_with_an_end)
        };
        self.running(ticket)
            .is_some_and(|(instance, _)| self.path(instance).any(is_full))
    }

    /// A running statement goes on running and counts in `route` from now on. A waiting one
    /// queues there instead, and may start or be refused, through `out`.
    pub fn resubmit(&mut self, now: Instant, ticket: Ticket, route: &Route, out: &mut Woken<T>) {
        self.advance(now, out);
        if let Some((from, memory)) = self.running(ticket) {
            let to = self.transfer(ticket.index, route, memory);
            self.refresh(from);
            self.refresh(to);
            self.dispatch(out);
        } else if self.statement(ticket).is_some() {
            self.requeue(ticket.index, route, out);
        }
    }

    /// Of the groups in which a statement runs, the one that is furthest past its slots, and by how many.
    pub fn excess(&self, ticket: Ticket) -> Option<(Arc<str>, u32)> {
        let groups = self
            .path(self.running(ticket)?.0)
            .map(|index| &self.instances[index]);
        let is_asleep = self.statement(ticket)?.is_asleep;
        let slots = if is_asleep {
            Instance::hard_slots
        } else {
            Instance::slots
        };
        let (group, excess) = groups
            .filter_map(|it| Some((it, it.running.checked_sub(slots(it))?)))
            .max_by_key(|(_, excess)| *excess)?;
        Some((group.route.name().clone(), excess))
    }

    /// Moves a slot. Groups above both ends see no change, so they are not overdrawn.
    fn transfer(&mut self, index: usize, route: &Route, memory: u64) -> usize {
        let from = self.statements[index].instance;
        let (Ok(to) | Err(to)) = self.instance(route);
        if to != from {
            let shared = self
                .path(to)
                .find(|above| self.path(from).any(|other| other == *above));
            let is_asleep = self.mark_asleep(index, false);
            self.statements[index].instance = to;
            self.mark_asleep(index, is_asleep);
            self.vacate(from, shared, memory);
            self.occupy(to, shared, memory, Some(Overdraft::Moved));
        }
        to
    }

    #[inline]
    pub(super) fn occupy(
        &mut self,
        instance: usize,
        until: Option<usize>,
        memory: u64,
        overdraft: Option<Overdraft>,
    ) {
        let (now, overdraft) = (self.now, overdraft.filter(|_| !self.paused));
        self.climb(instance, until, |instance| {
            if let Some(overdraft) = overdraft
                && instance.limit_reached(now).is_some()
            {
                instance.counters.overdrafts[overdraft as usize] += 1;
            }
            instance.running += 1;
            instance.memory += memory;
            instance.used = true;
        });
    }

    #[inline]
    pub(super) fn vacate(&mut self, instance: usize, until: Option<usize>, memory: u64) {
        self.climb(instance, until, |instance| {
            instance.running -= 1;
            instance.memory -= memory;
        });
    }

    #[inline]
    pub(super) fn count_start(&mut self, instance: usize, waited: Duration) {
        let (now, paused) = (self.now, self.paused);
        self.climb(instance, None, |instance| {
            instance.counters.count_start(waited);
            // A pause runs up no debt.
            if let Some(bucket) = &mut instance.bucket
                && (!paused || bucket.wait(now).is_zero())
            {
                bucket.take(now);
            }
        });
    }

    #[inline]
    pub(super) fn charge(&mut self, instance: usize, cpu: Duration) {
        let now = self.now;
        self.climb(instance, None, |instance| {
            instance.counters.cpu = instance.counters.cpu.saturating_add(cpu);
            if let Some(account) = &mut instance.cpu {
                account.charge(now, cpu);
            }
        });
    }

    /// The instance and the memory of a statement that runs.
    fn running(&self, ticket: Ticket) -> Option<(usize, u64)> {
        match *self.statement(ticket)? {
            Statement {
                instance,
                state: StatementState::Running { memory },
                ..
            } => Some((instance, memory)),
            _ => None,
        }
    }
}
