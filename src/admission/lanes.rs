//! Protection's rounds: moves live statements into and out of their lanes, and sets adaptive limits.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use super::part::{Part, Terms};
use super::seat::{Live, Seat, State};
use super::{Admission, Policy};
use crate::backend::Activity;
use crate::groups::protection::{Controller, Lane};
use crate::groups::{Limit, Route, Tree};

const PERIOD: Duration = Duration::from_millis(100);

/// The running statements, as one visit to every seat found them.
#[derive(Default)]
struct Census {
    working: u32,
    lock_waits: Vec<Route>,
}

impl Admission {
    /// Runs for ever.
    pub(super) async fn protect(&self) {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut controllers, mut was_on) = (HashMap::new(), false);
        loop {
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                () = self.protection.trial_freed() => false,
            };
            let policy = self.policy();
            // One more visit after it is turned off lets the waiters out of their lane.
            if std::mem::replace(&mut was_on, policy.tree.has_protection()) || was_on {
                let census = self.visit_seats(&policy);
                if is_tick {
                    self.adapt_limits(&policy.tree, &census, &mut controllers);
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn visit_seats(&self, policy: &Policy) -> Census {
        let (mut census, mut waiting) = (Census::default(), Vec::new());
        for seat in self.busy_seats() {
            self.revise(&seat, |live, parts| {
                match (live.started, live.meter.activity) {
                    (None, _) => waiting.push((live.arrived, Arc::clone(&seat))),
                    (Some(_), activity) => {
                        census.working += u32::from(live.meter.is_working());
                        census.lock_waits.extend(
                            live.terms
                                .route
                                .clone()
                                .filter(|_| activity == Some(Activity::LockWait)),
                        );
                        self.protection.follow(live, parts, &policy.tree);
                    }
                }
            });
        }
        // The newest get the free trials: the oldest are about to get a slot in the lane anyway.
        waiting.sort_unstable_by_key(|(arrived, _)| Reverse(*arrived));
        for (_, seat) in waiting {
            self.revise(&seat, |live, parts| {
                if live.started.is_none() {
                    self.protection
                        .reconsider(Instant::now(), live, parts, &policy.tree);
                }
            });
        }
        census
    }

    /// Lets `change` alter the lanes of a seat's live statements, and tells the scheduler.
    fn revise(&self, seat: &Seat, change: impl FnOnce(&Live, &mut [Part])) {
        let State { live, parts, .. } = &mut *seat.state.lock();
        if let Some(live) = live.as_mut().filter(|live| live.stop.is_none()) {
            change(live, parts);
            let terms = Terms::of(parts);
            if terms.route != live.terms.route {
                self.renegotiate(live, terms, Instant::now());
            }
        }
    }

    fn adapt_limits(
        &self,
        tree: &Tree,
        census: &Census,
        controllers: &mut HashMap<Arc<str>, Controller>,
    ) {
        let lane = |route: &Route| {
            let group = self.slots.read(|scheduler| scheduler.group(route))?;
            let blocked = census
                .lock_waits
                .iter()
                .filter(|waiter| waiter.is_within(route.declared()))
                .count() as u32;
            let wants_more =
                group.queued > 0 && matches!(group.limit_reached, Some(Limit::Adaptive { .. }));
            Some(Lane {
                running: group.running,
                blocked,
                wants_more,
            })
        };
        let lanes: Vec<_> = tree
            .adaptive_groups()
            .filter_map(|route| Some((route, lane(route)?)))
            .collect();
        let (now, is_calm) = (
            Instant::now(),
            lanes.iter().all(|(_, lane)| lane.running == 0),
        );
        let reading = self.protection.read_gauge(now, is_calm, census.working);
        let mut before = std::mem::take(controllers);
        for (route, lane) in lanes {
            let mut controller = before
                .remove(route.declared())
                .unwrap_or_else(|| Controller::new(now));
            let limit = controller.observe(now, lane, reading);
            self.slots
                .change(|scheduler, woken| scheduler.adapt(now, route, limit, woken));
            controllers.insert(Arc::clone(route.declared()), controller);
        }
    }
}
