//! In which server's part of a lane a long statement takes its slot, if the lane has one for each.

use std::sync::Arc;
use std::time::Instant;

use super::queues::Queues;
use crate::groups::{ReplicaPolicy, Route, Tree};
use crate::pool::{Detour, Pools, ServerPool};
use crate::workload::Facts;

pub(super) struct Siting {
    pub pools: Arc<Pools>,
    pub queues: Arc<Queues>,
}

/// What is known of where a query can run, besides its text.
#[derive(Clone, Default)]
pub(super) enum Reach {
    #[default]
    Anywhere,
    /// It runs there already, or its transaction does.
    Only(Arc<ServerPool>),
    /// On a replica only if its group leaves no other way.
    Primary(Detour),
    /// No replica was fresh enough for it at this time.
    FreshAsOf(Instant),
}

/// One statement that has a lane to go to.
pub(super) struct LaneRequest<'a> {
    pub tree: &'a Tree,
    pub path: &'a str,
    pub facts: &'a Facts<'a>,
    pub leaf: &'a Route,
    /// Where it waits now.
    pub present: Option<&'a Route>,
}

impl LaneRequest<'_> {
    fn policy(&self) -> Option<&ReplicaPolicy> {
        let of_leaf = self.leaf.replicas();
        let binding = of_leaf.filter(|it| it.is_only);
        binding.or(self.tree.replicas(self.path)).or(of_leaf)
    }

    fn on(&self, pool: &ServerPool) -> Option<Route> {
        let policy = self.policy();
        let replicas = match pool.replica {
            Some(_) => policy.map(|it| it.narrowed_to(&pool.name)),
            None => policy.filter(|it| it.is_only).cloned(),
        };
        self.tree
            .target_on(self.path, self.facts, &pool.name, replicas)
    }
}

impl Siting {
    /// Its instance of the lane, and why that is the primary's although the lane has replicas.
    pub fn lane(&self, request: &LaneRequest, reach: &Reach) -> (Option<Route>, Option<Detour>) {
        let primary = &self.pools.primary;
        let detour = match (request.policy(), reach) {
            (_, Reach::Only(pool)) => return (request.on(pool), None),
            (None, _) => return (request.on(primary), None),
            (Some(policy), _) if policy.is_only => None,
            (_, Reach::Primary(detour)) => Some(detour.clone()),
            _ => Detour::of(request.facts.pattern),
        };
        let chosen = detour.is_none().then(|| self.on_replica(request, reach));
        match chosen.flatten() {
            Some(lane) => (Some(lane), None),
            None => (request.on(primary), detour.or(Some(Detour::Stale))),
        }
    }

    fn on_replica(&self, request: &LaneRequest, reach: &Reach) -> Option<Route> {
        let policy = request.policy()?;
        let mut needed = Instant::now().checked_sub(policy.max_lag);
        if let Reach::FreshAsOf(time) = reach {
            needed = needed.max(Some(*time));
        }
        let is_fresh = |pool: &ServerPool| {
            let fresh = pool.replica.as_ref().and_then(|it| it.fresh_as_of());
            fresh.is_some() && fresh >= needed
        };
        let pools = self.pools.of_replicas();
        let allowed = || pools.iter().filter(|it| policy.allows(&it.name));
        let must_wait = policy.is_only && !allowed().any(|it| is_fresh(it));
        let lanes = allowed().filter(|it| must_wait || is_fresh(it));
        let lanes = Vec::from_iter(lanes.filter_map(|it| request.on(it)));
        let is_placed = lanes.iter().any(|it| Some(it) == request.present);
        let costs = lanes.into_iter().filter_map(|lane| {
            let is_present = Some(&lane) == request.present;
            let (waiters, turn) = self.crowding(&lane, is_present);
            // A waiter gives up its place only for a server at which nobody waits.
            (is_present || !is_placed || waiters == 0).then_some((turn, !is_present, lane))
        });
        let best = costs.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        best.map(|(_, _, lane)| lane)
    }

    /// How many wait for that server, and how many rounds of its slots it takes to serve them and this one.
    fn crowding(&self, lane: &Route, is_counted: bool) -> (u32, f64) {
        let group = lane.of_whole_server();
        let status = self.queues.read(|scheduler| scheduler.group(&group));
        let (running, queued, slots) =
            status.map_or((0, 0, None), |it| (it.running, it.queued, it.slots));
        let statements = running + queued + u32::from(!is_counted);
        (
            queued,
            f64::from(statements) / f64::from(slots.unwrap_or(1).max(1)),
        )
    }
}
