//! Tells each adaptive group's controller what its lane does, and the scheduler what comes of that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use super::protection::Protection;
use super::queues::Queues;
use crate::groups::protection::{Controller, Lane, Reading};
use crate::groups::{Limit, Route, Tree};
use crate::pool::PRIMARY;

#[derive(Default)]
pub(super) struct AdaptiveLimits {
    /// By their adaptive group.
    controllers: HashMap<Route, Controller>,
}

/// The running queries, as one visit to every session found them.
#[derive(Default)]
pub(super) struct Runners {
    /// How many the primary is working on.
    pub working: u32,
    pub lock_waits: Vec<Route>,
    /// Of those that have been sampled, and are not asleep.
    pub seen_awake: Vec<Route>,
}

impl AdaptiveLimits {
    pub fn is_growing(&self, now: Instant) -> bool {
        self.controllers.values().any(|it| it.is_growing(now))
    }

    /// Call it every tick.
    pub fn adapt(&mut self, tree: &Tree, seen: &Runners, queues: &Queues, protection: &Protection) {
        let lane = |route: &Route| {
            let group = queues.read(|scheduler| scheduler.group(route))?;
            let count =
                |routes: &[Route]| routes.iter().filter(|it| it.is_below(route)).count() as u32;
            let running = group.running - group.asleep;
            Some(Lane {
                running,
                blocked: count(&seen.lock_waits),
                unseen: running.saturating_sub(count(&seen.seen_awake)),
                asleep: group.asleep,
                wants_more: group.queued > 0
                    && matches!(group.limit_reached, Some(Limit::Adaptive { .. })),
            })
        };
        let pools = protection.siting.pools.all();
        let groups =
            tree.adaptive_groups(&Vec::from_iter(pools.iter().map(|it| Arc::clone(&it.name))));
        let loads_primary = |route: &Route| route.server().is_none_or(|it| it == PRIMARY);
        let lanes: Vec<_> = groups
            .iter()
            .filter_map(|route| Some((route, lane(route)?)))
            .collect();
        let now = Instant::now();
        let is_calm = lanes
            .iter()
            .all(|(route, lane)| lane.running == 0 || !loads_primary(route));
        let reading = protection.triage.read_gauge(now, is_calm, seen.working);
        let runs = std::mem::take(&mut *protection.runs.lock());
        let mut before = std::mem::take(&mut self.controllers);
        for (route, lane) in lanes {
            let own = runs.iter().filter(|(it, _)| it.is_below(route));
            let own: Vec<_> = own.map(|(_, run)| *run).collect();
            let mut controller = before.remove(route).unwrap_or_else(|| Controller::new(now));
            // Short statements are heard on the primary alone.
            let reading = if loads_primary(route) {
                reading
            } else {
                Reading::default()
            };
            let limit = controller.observe(now, lane, reading, &own);
            tracing::trace!(group = %route.name(), limit, ?lane, %reading, ended = own.len(), "adaptive limit");
            queues.change(|scheduler, woken| scheduler.adapt(now, route, limit, woken));
            self.controllers.insert(route.clone(), controller);
        }
    }
}
