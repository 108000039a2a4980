//! Protection's rounds: moves live queries into and out of their lanes, and sets adaptive limits.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::protection::Protection;
use super::queues::Queues;
use super::registry::Registry;
use crate::backend::Activity;
use crate::groups::protection::{Controller, Lane};
use crate::groups::{Limit, Route, Tree};
use crate::policy::Policy;
use crate::ticker::ticker;

const PERIOD: Duration = Duration::from_millis(100);

pub(super) struct LaneKeeper<'a> {
    pub registry: &'a Registry,
    pub queues: &'a Queues,
    pub protection: &'a Protection,
    /// By the declared path of their adaptive group.
    pub controllers: HashMap<Arc<str>, Controller>,
}

/// The running queries, as one visit to every session found them.
#[derive(Default)]
struct Census {
    working: u32,
    lock_waits: Vec<Route>,
}

impl LaneKeeper<'_> {
    pub async fn run(mut self, policy: &ArcSwap<Policy>) {
        let mut ticks = ticker(PERIOD);
        let mut was_on = false;
        loop {
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                () = self.protection.trial_freed() => false,
            };
            let tree = Arc::clone(&policy.load().tree);
            // One more visit after it is turned off lets the waiters out of their lane.
            if std::mem::replace(&mut was_on, tree.has_protection()) || was_on {
                let census = self.visit_sessions(&tree);
                if is_tick {
                    self.adapt_limits(&tree, &census);
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn visit_sessions(&self, tree: &Tree) -> Census {
        let mut census = Census::default();
        let mut waiting = Vec::new();
        for entry in self.registry.busy() {
            let status = &mut *entry.status.lock();
            let is_open = status.lifecycle.is_open();
            let Some(query) = status
                .query
                .as_mut()
                .filter(|it| is_open && !it.routings.is_empty())
            else {
                continue;
            };
            if status.lifecycle.is_queued() {
                waiting.push((status.lifecycle.since(), Arc::clone(&entry)));
                continue;
            }
            census.working += u32::from(status.meter.is_working());
            if status.meter.activity == Some(Activity::LockWait) {
                census.lock_waits.extend(query.limits.route.clone());
            }
            self.protection
                .follow(query, &status.client, &status.meter, tree);
            status.update_limits(self.queues, Instant::now());
        }
        // The newest get the free trials: the oldest are about to get a slot in the lane anyway.
        waiting.sort_unstable_by_key(|(arrived, _)| Reverse(*arrived));
        for (_, entry) in waiting {
            let status = &mut *entry.status.lock();
            if let Some(query) = status
                .query
                .as_mut()
                .filter(|_| status.lifecycle.is_queued())
            {
                let now = Instant::now();
                self.protection.reconsider(now, query, &status.client, tree);
                status.update_limits(self.queues, now);
            }
        }
        census
    }

    fn adapt_limits(&mut self, tree: &Tree, census: &Census) {
        let lane = |route: &Route| {
            let group = self.queues.read(|scheduler| scheduler.group(route))?;
            let blocked = census
                .lock_waits
                .iter()
                .filter(|it| it.is_within(route.declared()));
            Some(Lane {
                running: group.running,
                blocked: blocked.count() as u32,
                wants_more: group.queued > 0
                    && matches!(group.limit_reached, Some(Limit::Adaptive { .. })),
            })
        };
        let lanes: Vec<_> = tree
            .adaptive_groups()
            .filter_map(|route| Some((route, lane(route)?)))
            .collect();
        let now = Instant::now();
        let is_calm = lanes.iter().all(|(_, lane)| lane.running == 0);
        let reading = self.protection.read_gauge(now, is_calm, census.working);
        let mut before = std::mem::take(&mut self.controllers);
        for (route, lane) in lanes {
            let mut controller = before
                .remove(route.declared())
                .unwrap_or_else(|| Controller::new(now));
            let limit = controller.observe(now, lane, reading);
            self.queues
                .change(|scheduler, woken| scheduler.adapt(now, route, limit, woken));
            self.controllers
                .insert(Arc::clone(route.declared()), controller);
        }
    }
}
