//! Protection's rounds: moves live queries into and out of their lanes, and orders and sheds those
//! that wait there.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use arc_swap::ArcSwap;

use super::adaptive_limits::{AdaptiveLimits, Runners};
use super::canceller::Canceller;
use super::lifecycle::Serial;
use super::protection::Protection;
use super::queues::Queues;
use super::refusal::Refusal;
use super::registry::{Registry, SessionEntry, SessionStatus};
use crate::backend::Activity;
use crate::groups::Tree;
use crate::groups::protection::{Member, Pool, ShortFirst, Sleepers, Stake, TICK, Waiter};
use crate::policy::Policy;
use crate::ticker::ticker;
use crate::workload::Client;

pub(super) struct LaneKeeper<'a> {
    registry: &'a Registry,
    queues: &'a Queues,
    canceller: &'a Canceller,
    protection: &'a Protection,
    limits: AdaptiveLimits,
    /// By the name of their queue in a lane.
    orders: HashMap<Arc<str>, ShortFirst>,
    pools: HashMap<PoolKey, Pool>,
}

/// A user, an address and a source.
type PoolKey = (String, IpAddr, String);

/// A live query, which may have ended by the time that it is looked at again.
struct Seen {
    entry: Arc<SessionEntry>,
    serial: Serial,
}

/// The live queries, as one visit to every session found them.
#[derive(Default)]
struct Census {
    runners: Runners,
    escaped: Vec<Seen>,
    sleepers: Sleepers,
    /// By name.
    queues: HashMap<Arc<str>, LaneQueue>,
}

#[derive(Default)]
struct LaneQueue {
    /// How many of its running queries kept the order, and how many went ahead.
    in_order: u32,
    ahead: u32,
    /// The newest first.
    waiters: Vec<(Seen, Waiter)>,
}

impl Seen {
    fn new(entry: &Arc<SessionEntry>, status: &SessionStatus) -> Self {
        Self {
            entry: Arc::clone(entry),
            serial: status.lifecycle.serial(),
        }
    }

    fn revisit(&self, visit: impl FnOnce(&mut SessionStatus)) {
        let mut status = self.entry.status.lock();
        if status.lifecycle.serial() == self.serial && status.lifecycle.is_open() {
            visit(&mut status);
        }
    }
}

impl Census {
    fn queue_of(&mut self, status: &SessionStatus) -> Option<&mut LaneQueue> {
        let query = status.query.as_ref().filter(|it| it.is_in_lane())?;
        Some(
            self.queues
                .entry(Arc::clone(query.limits.route.as_ref()?.name()))
                .or_default(),
        )
    }
}

fn pool_key(client: &Client) -> PoolKey {
    (client.user.clone(), client.address, client.source.clone())
}

fn stake(status: &SessionStatus) -> Option<Stake> {
    let query = status
        .query
        .as_ref()
        .filter(|it| it.is_in_lane() && status.lifecycle.is_open())?;
    let (arrived, placement) = (status.lifecycle.since(), &query.placement);
    let is_about_to_start = || arrived.elapsed() < TICK && placement.is_known_to_sleep();
    Some(Stake {
        arrived,
        may_be_shed: status.lifecycle.is_queued()
            && placement.may_be_shed()
            && !is_about_to_start(),
    })
}

impl<'a> LaneKeeper<'a> {
    pub fn new(
        registry: &'a Registry,
        queues: &'a Queues,
        canceller: &'a Canceller,
        protection: &'a Protection,
    ) -> Self {
        Self {
            registry,
            queues,
            canceller,
            protection,
            limits: AdaptiveLimits::default(),
            orders: HashMap::new(),
            pools: HashMap::new(),
        }
    }

    pub async fn run(mut self, policy: &ArcSwap<Policy>) {
        let mut ticks = ticker(TICK);
        let mut was_on = false;
        loop {
            let is_tick = tokio::select! {
                biased;
                _ = ticks.tick() => true,
                () = self.protection.waiter_freed.notified() => false,
            };
            let tree = Arc::clone(&policy.load().tree);
            // One more visit after it is turned off lets the waiters out of their lane.
            if std::mem::replace(&mut was_on, tree.has_protection()) || was_on {
                let census = self.visit_sessions(&tree);
                if is_tick {
                    self.put_short_first(&census);
                    self.limits
                        .adapt(&tree, &census.runners, self.queues, self.protection);
                    self.absorb_escapes(&census);
                    self.guard_pools();
                }
            }
            tokio::task::yield_now().await;
        }
    }

    fn visit_sessions(&mut self, tree: &Tree) -> Census {
        let mut census = Census::default();
        let mut waiting = Vec::new();
        for entry in self.registry.busy() {
            let status = &mut *entry.status.lock();
            if status.lifecycle.is_queued() {
                waiting.push((status.lifecycle.since(), Seen::new(&entry, status)));
            } else if status.lifecycle.is_open() {
                self.visit_runner(&entry, status, tree, &mut census);
            }
            // One that has been started asleep may not have heard of it yet.
            if let Some(query) = status.query.as_ref().filter(|it| it.is_in_adaptive_group())
                && let Some(case) = &query.placement.case
                && (case.is_asleep() || status.lifecycle.started().is_some())
            {
                case.count_in(&mut census.sleepers);
            }
        }
        // The newest get the free trials: the oldest are about to get a slot in the lane anyway.
        waiting.sort_unstable_by_key(|(arrived, _)| Reverse(*arrived));
        for (_, seen) in &waiting {
            seen.revisit(|status| self.visit_waiter(&seen.entry, status, tree, &mut census));
        }
        for (_, seen) in waiting.iter().rev() {
            seen.revisit(|status| self.start_if_sleeper(status, &mut census.sleepers));
        }
        census
    }

    fn start_if_sleeper(&self, status: &mut SessionStatus, sleepers: &mut Sleepers) {
        if let Some(ticket) = status.lifecycle.slot()
            && let Some(query) = status.query.as_mut().filter(|it| it.is_in_adaptive_group())
            && let Some(case) = &mut query.placement.case
        {
            case.start_asleep(sleepers, || {
                self.queues.change(|scheduler, woken| {
                    scheduler.start_asleep(Instant::now(), ticket, woken)
                })
            });
        }
    }

    fn visit_runner(
        &self,
        entry: &Arc<SessionEntry>,
        status: &mut SessionStatus,
        tree: &Tree,
        census: &mut Census,
    ) {
        let query = status.query.as_mut().filter(|it| !it.routings.is_empty());
        let (Some(query), Some(started)) = (query, status.lifecycle.started()) else {
            return;
        };
        census.runners.working +=
            u32::from(status.meter.is_working() && entry.is_on_primary.load(Relaxed));
        if status.meter.activity == Some(Activity::LockWait) {
            census.runners.lock_waits.extend(query.limits.route.clone());
        }
        self.protection
            .follow(started, query, entry, &status.client, &status.meter, tree);
        if status.meter.activity.is_some() && !query.placement.is_asleep() {
            census.runners.seen_awake.extend(query.limits.route.clone());
        }
        let is_promoted = query.placement.is_promoted;
        if query
            .placement
            .case
            .as_ref()
            .is_some_and(|it| it.has_escaped())
        {
            census.escaped.push(Seen::new(entry, status));
        }
        status.update_limits(self.queues, Instant::now());
        if let Some(queue) = census.queue_of(status) {
            queue.ahead += u32::from(is_promoted);
            queue.in_order += u32::from(!is_promoted);
        }
    }

    fn visit_waiter(
        &mut self,
        entry: &Arc<SessionEntry>,
        status: &mut SessionStatus,
        tree: &Tree,
        census: &mut Census,
    ) {
        let Some(query) = status
            .query
            .as_mut()
            .filter(|_| status.lifecycle.is_queued())
        else {
            return;
        };
        let now = Instant::now();
        self.protection
            .reconsider(now, query, entry, &status.client, tree);
        let waiter = query.placement.case.as_ref().map(|case| Waiter {
            expected: case.expected(),
            is_promoted: query.placement.is_promoted,
        });
        status.update_limits(self.queues, now);
        if let (Some(queue), Some(waiter)) = (census.queue_of(status), waiter) {
            queue.waiters.push((Seen::new(entry, status), waiter));
        }
        if stake(status).is_some_and(|it| it.may_be_shed && now >= it.arrived + TICK)
            && entry.record.conduct.lock().carries_short()
        {
            self.pools.entry(pool_key(&status.client)).or_default();
        }
    }

    fn put_short_first(&mut self, census: &Census) {
        self.orders
            .retain(|name, _| census.queues.contains_key(name));
        for (name, queue) in &census.queues {
            let (seen, waiters): (Vec<_>, Vec<_>) = queue
                .waiters
                .iter()
                .rev()
                .map(|(seen, it)| (seen, *it))
                .unzip();
            let order = self.orders.entry(Arc::clone(name)).or_default();
            for index in order.review(&waiters, queue.in_order, queue.ahead) {
                seen[index].revisit(|status| {
                    if let (Some(query), Some(ticket)) =
                        (&mut status.query, status.lifecycle.slot())
                    {
                        query.placement.is_promoted = true;
                        self.queues.change(|scheduler, _| scheduler.promote(ticket));
                    }
                });
            }
        }
    }

    /// An escaped query for which its lane now has a slot is like any other there.
    fn absorb_escapes(&self, census: &Census) {
        let mut kept = HashMap::<_, u32>::new();
        for seen in &census.escaped {
            seen.revisit(|status| {
                let ticket = status.lifecycle.slot();
                let excess =
                    ticket.and_then(|it| self.queues.read(|scheduler| scheduler.excess(it)));
                let is_excess = excess.is_some_and(|(group, excess)| {
                    let kept = kept.entry(group).or_default();
                    *kept += 1;
                    *kept <= excess
                });
                if !is_excess
                    && let Some(case) = status
                        .query
                        .as_mut()
                        .and_then(|it| it.placement.case.as_mut())
                {
                    case.release(Instant::now());
                }
            });
        }
    }

    /// Idle sessions count too, so this visits all, but only while some pool's queries are kept waiting.
    fn guard_pools(&mut self) {
        if self.pools.is_empty() {
            return;
        }
        let empty = |key: &PoolKey| (key.clone(), (Vec::new(), Vec::new()));
        let mut found: HashMap<_, _> = self.pools.keys().map(empty).collect();
        for entry in self.registry.filter(|_| true) {
            let status = entry.status.lock();
            if let Some((seen, members)) = found.get_mut(&pool_key(&status.client)) {
                seen.push(Seen::new(&entry, &status));
                members.push(Member {
                    conduct: *entry.record.conduct.lock(),
                    stake: stake(&status),
                });
            }
        }
        let (now, beat) = (Instant::now(), self.protection.triage.beat());
        let is_growing = self.limits.is_growing(now);
        for (key, pool) in &mut self.pools {
            let (seen, members) = &found[key];
            let verdict = pool.review(now, beat, is_growing, members);
            for (seen, member) in seen.iter().zip(members) {
                let full = verdict.as_ref().filter(|_| member.conduct.carries_short());
                *seen.entry.record.pool_full.lock() = full.map(|(full, _)| (*full, now + 3 * TICK));
            }
            let Some((full, refused)) = verdict else {
                continue;
            };
            for seen in refused.into_iter().map(|index| &seen[index]) {
                seen.revisit(|status| {
                    if status.lifecycle.is_queued() {
                        seen.entry.record.conduct.lock().note_refusal();
                        self.canceller
                            .stop(&seen.entry, status, &Refusal::PoolFull(full));
                    }
                });
            }
        }
        self.pools.retain(|_, pool| pool.is_watched(now));
    }
}
