//! One live group: what runs and waits in it, and whether it can run more.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cpu_account::CpuAccount;
use super::patience::Patience;
use super::queue::{Load, Position, Queue, Rank};
use super::token_bucket::TokenBucket;
use super::{Blocker, Counters, Limit};
use crate::groups::{Route, SchedulingPolicy, group::Group};

#[derive(Debug)]
pub(super) struct Instance {
    pub route: Route,
    /// Newer than the route's, once the tree has changed.
    pub group: Arc<Group>,
    pub parent: Option<usize>,
    pub children: usize,
    /// These four count the whole subtree.
    pub running: u32,
    /// Of those that run.
    pub asleep: u32,
    pub queued: u32,
    pub memory: u64,
    pub cpu: Option<CpuAccount>,
    pub bucket: Option<TokenBucket>,
    pub adaptive_limit: Option<u32>,
    /// The scheduler's own, kept true only if the group pauses for it.
    pub replica_lag: Duration,
    /// It is a `replica_only` leaf, and has no fresh replica.
    pub lacks_replica: bool,
    /// Below this many running it surely has room; 0 if it has more than a fixed number of slots.
    sure_slots: u32,
    pub counters: Counters,
    /// Once a client has given up while it was full.
    pub patience: Option<Box<Patience>>,
    /// Its own statements. A leaf that is given children keeps these until they have started.
    pub waiters: Queue,
    /// The children that can run more and have something to start.
    pub ready: Queue,
    /// Where it stands in its parent's `ready`.
    pub position: Option<Position>,
    /// When time alone will let it run more, or clear its debts.
    pub alarm: Option<Instant>,
    /// No longer in the tree, and draining under its old limits.
    pub removed: bool,
    /// Whether it is on the list of instances that may be dropped, and used since it got there.
    pub listed: bool,
    pub used: bool,
}

impl Instance {
    pub fn new(route: Route, parent: Option<usize>) -> Self {
        Self {
            group: route.group().clone(),
            route,
            parent,
            children: 0,
            running: 0,
            asleep: 0,
            queued: 0,
            memory: 0,
            cpu: None,
            bucket: None,
            adaptive_limit: None,
            replica_lag: Duration::ZERO,
            lacks_replica: false,
            sure_slots: u32::MAX,
            counters: Counters::default(),
            patience: None,
            waiters: Queue::default(),
            ready: Queue::default(),
            position: None,
            alarm: None,
            removed: false,
            listed: false,
            used: false,
        }
    }

    /// Takes on the settings of `group`, or with `None` keeps the old ones to drain under.
    pub fn configure(&mut self, group: Option<&Arc<Group>>, now: Instant) {
        self.removed = group.is_none();
        if let Some(group) = group {
            self.group = group.clone();
        }
        let settings = &self.group.settings;
        self.cpu = CpuAccount::new(settings, self.cpu, now);
        self.bucket = TokenBucket::new(settings, self.bucket, now);
        self.adaptive_limit = settings
            .adaptive_concurrency
            .then(|| self.adaptive_limit.unwrap_or(1));
        let is_plain = self.cpu.is_none()
            && self.bucket.is_none()
            && self.adaptive_limit.is_none()
            && settings.pause_at_replica_lag.is_none()
            && self.group.replicas.as_ref().is_none_or(|it| !it.is_only)
            && self.group.memory_limit.is_none();
        self.sure_slots = if is_plain { self.slots() } else { 0 };
    }

    /// The concurrency limit before CPU use takes its toll.
    pub fn slots(&self) -> u32 {
        let adaptive = self.adaptive_limit.unwrap_or(u32::MAX);
        self.hard_slots().min(adaptive.saturating_add(self.asleep))
    }

    pub fn hard_slots(&self) -> u32 {
        let hard = self.group.settings.hard_concurrency_limit;
        hard.unwrap_or(u32::MAX)
    }

    /// Whether it could run more, but for an adaptive limit.
    pub fn has_room_to_sleep(&self, now: Instant) -> bool {
        self.limit_reached_with(self.hard_slots(), now).is_none()
    }

    /// The limit that keeps it from running more. Those that time does not lift come first, but for
    /// the lack of a replica, which some statements pass.
    pub fn limit_reached(&self, now: Instant) -> Option<Limit> {
        self.limit_reached_with(self.slots(), now)
    }

    fn limit_reached_with(&self, slots: u32, now: Instant) -> Option<Limit> {
        let (settings, running) = (&self.group.settings, self.running);
        let lag = self.replica_lag;
        if let Some(limit) = settings.pause_at_replica_lag.filter(|limit| lag > *limit) {
            return Some(Limit::ReplicaLag { lag, limit });
        }
        if running >= slots {
            let is_hard = settings.hard_concurrency_limit == Some(slots);
            return Some(if is_hard {
                Limit::Slots { running, slots }
            } else {
                Limit::Adaptive { running, slots }
            });
        }
        if let Some(limit) = self.group.memory_limit.filter(|limit| self.memory > *limit) {
            return Some(Limit::Memory {
                used: self.memory,
                limit,
            });
        }
        if let Some(cpu) = &self.cpu
            && let slots = cpu.slots(slots, now)
            && running >= slots
        {
            let used = cpu.balance(now);
            return Some(match settings.soft_cpu_limit {
                Some(limit) if slots > 0 => Limit::SoftCpu {
                    used,
                    limit,
                    running,
                    slots,
                },
                _ => Limit::HardCpu {
                    used,
                    limit: settings.hard_cpu_limit.unwrap_or_default(),
                },
            });
        }
        let is_empty = self
            .bucket
            .as_ref()
            .is_some_and(|bucket| !bucket.wait(now).is_zero());
        if is_empty {
            let per_second = settings.max_starts_per_second.unwrap_or_default();
            return Some(Limit::Rate { per_second });
        }
        let is_only = || self.group.replicas.as_ref().is_some_and(|it| it.is_only);
        (self.lacks_replica && is_only()).then_some(Limit::NoReplica)
    }

    #[inline]
    pub fn blocker(&self, now: Instant) -> Option<Blocker> {
        if self.running < self.sure_slots {
            return None;
        }
        self.limit_reached(now).map(|limit| Blocker {
            group: self.route.name().clone(),
            limit,
        })
    }

    /// When it will be able to run more, given that only limits which time lifts are reached.
    pub fn unblocks_at(&self, now: Instant) -> Option<Instant> {
        let cpu = self.cpu.map_or(Some(now), |cpu| {
            cpu.allows_more_at(self.slots(), self.running)
        })?;
        Some(cpu.max(self.bucket.map_or(now, |bucket| now + bucket.wait(now))))
    }

    /// When a fresh instance would be no different from this idle one; `None` if never.
    pub fn owes_until(&self, now: Instant) -> Option<Instant> {
        let cpu = self.cpu.map_or(Some(now), |cpu| cpu.paid_off_at())?;
        Some(cpu.max(self.bucket.map_or(now, |bucket| bucket.full_at())))
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.queued == 0
    }

    /// Whether it goes away once it owes nothing.
    pub fn is_spare(&self) -> bool {
        self.is_idle() && self.children == 0 && (self.removed || self.group.is_template)
    }

    pub fn has_something_to_start(&self) -> bool {
        self.queued > 0 && !(self.waiters.is_empty() && self.ready.is_empty())
    }

    pub fn weight(&self) -> u32 {
        self.group.settings.scheduling_weight.unwrap_or(1)
    }

    /// Its rank among its siblings under their parent's `policy`, if it stands at `turn`.
    pub fn rank(&self, policy: SchedulingPolicy, turn: u64) -> Rank {
        let at_soft_limit = self
            .group
            .settings
            .soft_concurrency_limit
            .is_some_and(|soft| self.running >= soft);
        let in_turn = Rank {
            late: self.waiters.lateness().or(self.ready.lateness()),
            at_soft_limit,
            turn,
            ..Rank::default()
        };
        match policy {
            SchedulingPolicy::Fair | SchedulingPolicy::Weighted => in_turn,
            SchedulingPolicy::WeightedFair => Rank {
                load: Load {
                    running: self.running,
                    weight: self.weight(),
                },
                ..in_turn
            },
            // Only a removed group can hold a lottery here, and so have no best statement.
            SchedulingPolicy::QueryPriority => self
                .waiters
                .best()
                .into_iter()
                .chain(self.ready.best())
                .min()
                .unwrap_or(in_turn),
        }
    }
}
