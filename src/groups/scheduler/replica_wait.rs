//! Holding the `replica_only` groups that have no fresh replica. A transaction that is under way has
//! had its lag judged, so its statements pass this limit, and no other.

use std::sync::Arc;
use std::time::Instant;

use super::{Limit, Scheduler, Ticket, Woken};

impl<T> Scheduler<T> {
    /// These leaves, by their declared paths, have no room until the next call.
    pub fn set_without_replica(&mut self, now: Instant, groups: Vec<Arc<str>>, out: &mut Woken<T>) {
        self.advance(now, out);
        self.without_replica = groups;
        let mut changed = Vec::new();
        for (index, instance) in &mut self.instances {
            let is_held = self.without_replica.contains(instance.route.declared());
            if std::mem::replace(&mut instance.lacks_replica, is_held) != is_held {
                changed.push(index);
            }
        }
        changed.into_iter().for_each(|index| self.refresh(index));
        self.dispatch(out);
    }

    /// Whether no other limit on the path is reached.
    pub(super) fn lacks_only_replica(&self, instance: usize) -> bool {
        self.instances[instance].lacks_replica
            && self.path(instance).all(|index| {
                let limit = self.instances[index].limit_reached(self.now);
                limit.is_none_or(|it| it == Limit::NoReplica)
            })
    }

    pub(super) fn let_pass(&mut self, ticket: Ticket) {
        let mut passing = std::mem::take(&mut self.passing);
        passing.retain(|it| self.waiting(*it).is_some());
        passing.push(ticket);
        self.passing = passing;
    }

    pub(super) fn start_passing(&mut self, out: &mut Woken<T>) {
        if self.without_replica.is_empty() {
            return;
        }
        let mut passing = std::mem::take(&mut self.passing);
        passing.retain(|ticket| {
            let Some(instance) = self.waiting(*ticket).map(|it| it.instance) else {
                return false;
            };
            let starts = self.lacks_only_replica(instance);
            if starts {
                self.start(ticket.index, None, out);
            }
            !starts
        });
        self.passing = passing;
    }
}
