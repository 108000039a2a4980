//! Making instances on first use, and dropping those that are idle and owe nothing.

use std::time::Duration;

use super::instance::Instance;
use super::{QueueRefusal, ROOT, Scheduler};
use crate::groups::Route;

/// A spare instance stays for one to two of these, so that a busy tenant's is not remade for
/// every statement and its counters can be seen.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

impl<T> Scheduler<T> {
    /// The instance for `route`. If there is no room to make it, the nearest one above it.
    #[inline]
    pub(super) fn instance(&mut self, route: &Route) -> Result<usize, usize> {
        if let Some(&index) = self.by_key.get(route.key()) {
            return Ok(index);
        }
        self.new_instance(route)
    }

    #[inline(never)]
    fn new_instance(&mut self, route: &Route) -> Result<usize, usize> {
        let parent = route
            .parent()
            .map_or(Ok(ROOT), |parent| self.instance(&parent))?;
        // Counted first, so that making room does not drop the parent.
        self.instances[parent].children += 1;
        let has_room = !route.group().is_template || self.make_room();
        self.instances[parent].children -= 1;
        if has_room {
            Ok(self.create(route.clone(), Some(parent)))
        } else {
            Err(parent)
        }
    }

    pub(super) fn create(&mut self, route: Route, parent: Option<usize>) -> usize {
        let mut instance = Instance::new(route, parent);
        instance.replica_lag = self.replica_lag;
        instance.lacks_replica = self.without_replica.contains(instance.route.declared());
        // The route may come from an earlier tree.
        instance.configure(self.tree.group(instance.route.declared()), self.now);
        self.template_instances += usize::from(instance.group.is_template);
        self.by_key
            .insert(instance.route.key().clone(), self.instances.vacant_key());
        if let Some(parent) = parent {
            self.instances[parent].children += 1;
        }
        self.instances.insert(instance)
    }

    pub(super) fn create_fixed_instances(&mut self) {
        for route in self.tree.clone().fixed_routes() {
            // Only templates can lack room.
            let _ = self.instance(route);
        }
    }

    pub(super) fn too_many_instances(&mut self, route: &Route, nearest: usize) -> QueueRefusal {
        self.inherited
            .entry(route.declared().clone())
            .or_default()
            .refused += 1;
        self.climb(nearest, None, |instance| instance.counters.refused += 1);
        self.list_if_spare(nearest);
        QueueRefusal::TooManyInstances {
            group: route.name().clone(),
            limit: self.tree.context.max_instances,
        }
    }

    pub(super) fn list_if_spare(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        if !instance.listed && instance.is_spare() && index != ROOT {
            instance.listed = true;
            self.spare.push_back(index);
            self.next_sweep.get_or_insert(self.now + SWEEP_INTERVAL);
        }
    }

    pub(super) fn sweep(&mut self) {
        if self.next_sweep.take_if(|at| *at <= self.now).is_none() {
            return;
        }
        for index in std::mem::take(&mut self.spare) {
            if std::mem::take(&mut self.instances[index].used) {
                self.instances[index].listed = false;
                self.list_if_spare(index);
            } else {
                self.drop_if_clear(index);
            }
        }
    }

    /// Each instance looked at leaves the list, so a run of refusals does not scan it again.
    fn make_room(&mut self) -> bool {
        while self.template_instances >= self.tree.context.max_instances {
            let Some(index) = self.spare.pop_front() else {
                return false;
            };
            self.drop_if_clear(index);
        }
        true
    }

    /// `index` has been taken off the list. If it still owes, its alarm will put it back.
    fn drop_if_clear(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        instance.listed = false;
        if !instance.is_spare() {
            return;
        }
        let owes_until = instance.owes_until(self.now);
        if !instance.removed && owes_until.is_none_or(|until| until > self.now) {
            return self.set_alarm(index, owes_until);
        }
        self.set_alarm(index, None);
        let instance = self.instances.remove(index);
        self.by_key.remove(instance.route.key());
        self.template_instances -= usize::from(instance.group.is_template);
        if !instance.removed {
            self.inherited
                .entry(instance.group.path.clone())
                .or_default()
                .add(&instance.counters);
        }
        if let Some(parent) = instance.parent {
            self.instances[parent].children -= 1;
            self.list_if_spare(parent);
        }
    }
}
