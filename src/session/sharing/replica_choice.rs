//! Which replicas are fresh enough for one read, and which of those is to run it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::mover::Mover;
use crate::backend::Replica;
use crate::groups::{ReadYourWrites, ReplicaPolicy};
use crate::pool::ServerPool;

/// How long a read waits for a replica to get its account's last write.
const CATCH_UP: Duration = Duration::from_millis(20);
/// A move costs more than an uneven load, so a session leaves its replica only for one that runs this
/// many statements fewer, and no more often than this.
const IMBALANCE: usize = 2;
const SETTLED: Duration = Duration::from_millis(100);

/// The time as of which a replica must be fresh now, for a read that came at `arrived`.
pub(super) fn least_freshness(
    mover: &mut Mover,
    policy: &ReplicaPolicy,
    arrived: Instant,
) -> Option<Instant> {
    let written = match policy.read_your_writes {
        // The writes of those sessions are not followed.
        ReadYourWrites::Account if mover.shared.pools.primary.has_unshared_sessions() => {
            Some(arrived)
        }
        // A write that has ended since the read arrived is none of its business.
        ReadYourWrites::Account => Some(mover.movable.passport.account.last_write().min(arrived)),
        ReadYourWrites::Session => Some(mover.movable.travel().last_write),
        ReadYourWrites::None => None,
    };
    written.max(Instant::now().checked_sub(policy.max_lag))
}

pub(super) struct ReplicaChoice<'a, 'b> {
    pub mover: &'a Mover<'b>,
    pub policy: &'a ReplicaPolicy,
    pub fresh_as_of: Option<Instant>,
    /// The session cannot leave the replica that it is on.
    pub is_pinned: bool,
}

impl ReplicaChoice<'_, '_> {
    /// Waits briefly for a replica that is about to be fresh enough.
    pub async fn find(&self) -> Option<Arc<ServerPool>> {
        let lightest = self.least_loaded(|it| self.is_fresh(it, self.fresh_as_of));
        match (lightest, self.last_read()) {
            (Some(pool), _) if self.accepts(&pool) => return Some(pool),
            // Without this a session that never pauses could never change its replica.
            (Some(pool), _) => {
                _ = self
                    .catch_up(self.needed_of(&pool), |it| is(&pool, it))
                    .await
            }
            (None, None) => _ = self.catch_up(self.fresh_as_of, |_| true).await,
            (None, Some((own, at))) => {
                if !self.catch_up(self.fresh_as_of, |it| is(own, it)).await {
                    let since = self.fresh_as_of.max(Some(*at));
                    self.catch_up(since, |it| !is(own, it)).await;
                }
            }
        }
        self.least_loaded(|it| self.accepts(it))
    }

    pub fn accepts(&self, pool: &Arc<ServerPool>) -> bool {
        self.is_fresh(pool, self.needed_of(pool))
    }

    pub fn is_refused_by_all(&self) -> bool {
        let pools = self.mover.shared.pools.of_replicas();
        let mut allowed = pools.iter().filter(|it| self.policy.allows(&it.name));
        allowed.clone().next().is_some() && allowed.all(|it| self.is_refused_by(&it.name))
    }

    /// The replica of the session's last read, and when that ended.
    fn last_read(&self) -> Option<&(Arc<ServerPool>, Instant)> {
        self.mover.movable.travel.as_ref()?.last_read.as_ref()
    }

    /// A session's time never runs backwards: another replica must have all that the last can have shown.
    fn needed_of(&self, pool: &Arc<ServerPool>) -> Option<Instant> {
        let elsewhere = self.last_read().filter(|(it, _)| !Arc::ptr_eq(it, pool));
        self.fresh_as_of.max(elsewhere.map(|(_, at)| *at))
    }

    fn is_fresh(&self, pool: &ServerPool, needed: Option<Instant>) -> bool {
        pool.replica.as_ref().is_some_and(|replica| {
            let fresh = replica.fresh_as_of();
            fresh.is_some() && fresh >= needed && self.is_candidate(replica)
        })
    }

    fn is_candidate(&self, replica: &Replica) -> bool {
        let is_present = self.mover.pool().is_some_and(|it| is(it, replica));
        self.policy.allows(&replica.name)
            && (is_present || !(self.is_pinned || self.is_refused_by(&replica.name)))
    }

    fn is_refused_by(&self, replica: &str) -> bool {
        let credential = self.mover.movable.passport.credential.as_ref();
        credential.is_ok_and(|it| it.is_refused_by(replica))
    }

    async fn catch_up(&self, since: Option<Instant>, among: impl Fn(&Replica) -> bool) -> bool {
        let Some(since) = since else {
            return false;
        };
        let among = |it: &Replica| among(it) && self.is_candidate(it);
        let replicas = &self.mover.shared.pools.replicas;
        Box::pin(replicas.catch_up(since, among, CATCH_UP)).await
    }

    fn least_loaded(&self, among: impl Fn(&Arc<ServerPool>) -> bool) -> Option<Arc<ServerPool>> {
        let lease = self.mover.connections.lease.as_ref();
        let cost = |pool: &&Arc<ServerPool>| {
            let load = pool.running.load(Relaxed);
            if self
                .last_read()
                .is_none_or(|(it, _)| !Arc::ptr_eq(it, pool))
            {
                // Of equals, any.
                (load + IMBALANCE - 1, fastrand::u32(1..))
            } else if lease.is_some_and(|it| Arc::ptr_eq(it.pool(), pool) && it.tenure() < SETTLED)
            {
                (0, 0)
            } else {
                (load, 0)
            }
        };
        let pools = self.mover.shared.pools.of_replicas();
        pools
            .iter()
            .filter(|it| among(it))
            .min_by_key(cost)
            .cloned()
    }
}

fn is(pool: &ServerPool, replica: &Replica) -> bool {
    let own = pool.replica.as_deref();
    own.is_some_and(|own| std::ptr::eq(own, replica))
}
