//! Changes under load: a new tree, a pause, a new adaptive limit, a replica's lag.

use std::time::{Duration, Instant};
use std::{cmp::Reverse, sync::Arc};

use super::{ROOT, Scheduler, StatementState, Woken};
use crate::groups::{Route, Tree};

impl<T> Scheduler<T> {
    /// Keeps counts, accounts and queues. A raised limit starts statements at once, and a lowered
    /// one stops and evicts nothing. Routes made from earlier trees go on working.
    pub fn reconfigure(&mut self, now: Instant, tree: Arc<Tree>, out: &mut Woken<T>) {
        self.advance(now, out);
        if Arc::ptr_eq(&tree, &self.tree) {
            return;
        }
        self.tree = tree;
        self.inherited.retain(|path, _| self.tree.contains(path));

        // Any policy may have changed, so every queue is formed again: from the leaves up, and
        // among siblings in the order in which they stood.
        let mut order: Vec<_> = self
            .instances
            .iter()
            .map(|(index, _)| index)
            .filter(|index| *index != ROOT)
            .collect();
        order.sort_by_cached_key(|&index| {
            (
                Reverse(self.path(index).count()),
                self.instances[index]
                    .position
                    .map_or(u64::MAX, |position| position.rank.turn),
            )
        });
        for &index in &order {
            self.leave_line(index);
            let instance = &mut self.instances[index];
            instance.replica_lag = self.replica_lag;
            instance.configure(self.tree.group(instance.route.declared()), self.now);
        }
        let waiters = self.waiters();
        waiters.iter().for_each(|index| self.leave_queue(*index));
        for index in waiters {
            let timeout = self.group_timeout(self.statements[index].instance);
            if let StatementState::Waiting(waiter) = &mut self.statements[index].state {
                waiter.group_timeout = waiter.group_timeout.max(timeout);
            }
            self.join_queue(index);
        }
        for index in order {
            self.reposition(index, self.instances[index].parent.unwrap_or(ROOT));
            self.list_if_spare(index);
        }
        self.create_fixed_instances();
        self.dispatch(out);
    }

    /// While paused everything starts at once, and is still counted.
    pub fn set_paused(&mut self, now: Instant, paused: bool, out: &mut Woken<T>) {
        self.advance(now, out);
        self.paused = paused;
        if paused {
            self.waiters()
                .into_iter()
                .for_each(|index| self.start(index, None, out));
        }
    }

    /// Sets the limit of a group that has `adaptive_concurrency`. It never goes below 1.
    pub fn adapt(&mut self, now: Instant, group: &Route, limit: u32, out: &mut Woken<T>) {
        self.advance(now, out);
        if let Some(&index) = self.by_key.get(group.key())
            && let Some(current) = &mut self.instances[index].adaptive_limit
        {
            *current = limit.max(1);
            self.refresh(index);
            self.dispatch(out);
        }
    }

    /// The lag of the worst replica, which stands until the next call. A group whose
    /// `pause_at_replica_lag` it exceeds has no room, and running statements go on.
    pub fn set_replica_lag(&mut self, now: Instant, lag: Duration, out: &mut Woken<T>) {
        self.advance(now, out);
        self.replica_lag = lag;
        let mut crossed = Vec::new();
        for (index, instance) in &mut self.instances {
            if let Some(limit) = instance.group.settings.pause_at_replica_lag {
                crossed.extend(((instance.replica_lag > limit) != (lag > limit)).then_some(index));
                instance.replica_lag = lag;
            }
        }
        crossed.into_iter().for_each(|index| self.refresh(index));
        self.dispatch(out);
    }

    /// All waiting statements, in order of arrival.
    pub(super) fn waiters(&self) -> Vec<usize> {
        let mut waiters: Vec<_> = self.deadlines.iter().map(|(_, index)| *index).collect();
        waiters.sort_unstable_by_key(|index| self.statements[*index].serial);
        waiters
    }
}
