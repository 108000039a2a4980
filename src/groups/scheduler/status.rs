//! What the scheduler shows of itself: live groups, and totals for metrics.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::instance::Instance;
use super::{Counters, Limit, Scheduler};
use crate::groups::{Route, Settings};

/// One live instance. Counts and usage include everything below it.
#[derive(Clone, Debug)]
pub struct GroupStatus {
    route: Route,
    pub name: Arc<str>,
    pub declared: Arc<str>,
    pub is_leaf: bool,
    /// No longer in the tree, and draining.
    pub removed: bool,
    pub settings: Settings,
    pub running: u32,
    /// Of those, how many load nothing and so take none of an adaptive limit.
    pub asleep: u32,
    pub queued: u32,
    /// How many may run now, with an adaptive limit and CPU use taken into account.
    pub slots: Option<u32>,
    pub memory: u64,
    /// `soft_memory_limit` in bytes.
    pub memory_limit: Option<u64>,
    /// The balance of the CPU account, if the group has a CPU limit.
    pub cpu: Option<Duration>,
    /// What keeps it from running more.
    pub limit_reached: Option<Limit>,
    /// Its clients keep giving up, so newer statements go ahead of those that cannot finish in time.
    pub is_overtaking: bool,
    pub counters: Counters,
}

impl GroupStatus {
    /// Each group with its count of `sessions`, sorted. An instance that has sessions and no
    /// statements is added.
    pub fn with_sessions(
        mut groups: Vec<Self>,
        sessions: &HashMap<Route, u32>,
        now: Instant,
    ) -> Vec<(Self, u32)> {
        let live: HashSet<_> = groups.iter().map(|it| it.route.clone()).collect();
        for route in sessions.keys().filter(|route| !live.contains(route)) {
            let mut instance = Instance::new(route.clone(), None);
            instance.configure(Some(route.group()), now);
            groups.push(instance.status(now));
        }
        Self::sort(&mut groups);
        let count = |group: Self| {
            let count = sessions.get(&group.route).copied().unwrap_or(0);
            (group, count)
        };
        groups.into_iter().map(count).collect()
    }

    /// Each parent comes before its children, and siblings by name.
    pub fn sort(groups: &mut [Self]) {
        groups.sort_unstable_by(|a, b| {
            (a.route.segments(), &a.declared).cmp(&(b.route.segments(), &b.declared))
        });
    }
}

/// All instances of one declared group, past and present.
#[derive(Clone, Debug, Default)]
pub struct GroupTotals {
    pub declared: Arc<str>,
    pub is_leaf: bool,
    pub instances: usize,
    pub running: u32,
    pub queued: u32,
    pub memory: u64,
    pub adaptive_limit: Option<u32>,
    pub counters: Counters,
}

impl<T> Scheduler<T> {
    /// In no order, so that the driver can [sort](GroupStatus::sort) them outside its lock.
    pub fn groups(&self, now: Instant) -> Vec<GroupStatus> {
        let mut groups = Vec::with_capacity(self.instances.len());
        groups.extend(
            self.live()
                .map(|instance| instance.status(now.max(self.now))),
        );
        groups
    }

    /// One live instance.
    pub fn group(&self, route: &Route) -> Option<GroupStatus> {
        self.by_key
            .get(route.key())
            .map(|index| self.instances[*index].status(self.now))
    }

    /// By declared path, so that the number of rows does not depend on what clients send.
    pub fn totals(&self) -> Vec<GroupTotals> {
        let groups = self
            .tree
            .all()
            .chain(self.live().map(|instance| &instance.group));
        let mut totals = BTreeMap::new();
        for group in groups {
            totals.entry(&group.path).or_insert_with(|| GroupTotals {
                declared: group.path.clone(),
                is_leaf: group.is_leaf,
                counters: self.inherited.get(&group.path).copied().unwrap_or_default(),
                ..GroupTotals::default()
            });
        }
        for instance in self.live() {
            totals.entry(&instance.group.path).and_modify(|total| {
                total.instances += 1;
                total.running += instance.running;
                total.queued += instance.queued;
                total.memory += instance.memory;
                total.adaptive_limit = instance.adaptive_limit.map(|_| instance.slots());
                total.counters.add(&instance.counters);
            });
        }
        totals.into_values().collect()
    }

    fn live(&self) -> impl Iterator<Item = &Instance> {
        let instances = self.instances.iter().map(|(_, instance)| instance);
        instances.filter(|instance| {
            instance.parent.is_some() && !(instance.removed && instance.is_idle())
        })
    }
}

impl Instance {
    fn status(&self, now: Instant) -> GroupStatus {
        let slots = self
            .cpu
            .map_or(self.slots(), |cpu| cpu.slots(self.slots(), now));
        GroupStatus {
            route: self.route.clone(),
            name: self.route.name().clone(),
            declared: self.group.path.clone(),
            is_leaf: self.group.is_leaf,
            removed: self.removed,
            settings: self.group.settings.clone(),
            running: self.running,
            asleep: self.asleep,
            queued: self.queued,
            slots: (self.slots() < u32::MAX || slots == 0).then_some(slots),
            memory: self.memory,
            memory_limit: self.group.memory_limit,
            cpu: self.cpu.map(|cpu| cpu.balance(now)),
            limit_reached: self.limit_reached(now),
            is_overtaking: self.patience.as_ref().is_some_and(|it| it.is_trend(now)),
            counters: self.counters,
        }
    }
}
