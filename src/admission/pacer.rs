//! Tells the scheduler how the replicas stand: the worst lag, for `pause_at_replica_lag`, and which
//! `replica_only` groups have no replica to run on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::queues::Queues;
use crate::backend::Replicas;
use crate::groups::Tree;
use crate::policy::Policy;
use crate::ticker::ticker;

const PERIOD: Duration = Duration::from_millis(50);
/// A replica that keeps up can show this much. A read with a lower limit has the clock sample at once.
const LEAST_HOLDING_LAG: Duration = Duration::from_millis(500);

/// Runs for ever, and sleeps while no replica is configured and nothing is held.
pub(super) async fn pace(replicas: &Replicas, policy: &ArcSwap<Policy>, queues: &Queues) {
    let (mut ticks, mut told_lag, mut told_groups) = (ticker(PERIOD), Duration::ZERO, Vec::new());
    loop {
        let (now, changed) = (Instant::now(), replicas.changed());
        let lag = pausing_lag(replicas, &policy.load().tree, now);
        if lag != told_lag {
            told_lag = lag;
            queues.change(|scheduler, woken| scheduler.set_replica_lag(now, lag, woken));
        }
        let groups = without_replica(replicas, &policy.load().tree, now);
        if groups != told_groups {
            told_groups.clone_from(&groups);
            queues.change(|scheduler, woken| scheduler.set_without_replica(now, groups, woken));
        }
        if replicas.all().is_empty() && told_lag.is_zero() && told_groups.is_empty() {
            changed.await;
        }
        ticks.tick().await;
    }
}

/// A lag that pauses nobody is not worth the scheduler's lock, and counts as none.
fn pausing_lag(replicas: &Replicas, tree: &Tree, now: Instant) -> Duration {
    let worst = replicas.all().iter().filter_map(|it| it.lag(now)).max();
    let pauses = |lag: &Duration| tree.least_pausing_lag().is_some_and(|least| *lag > least);
    worst.filter(pauses).unwrap_or_default()
}

fn without_replica(replicas: &Replicas, tree: &Tree, now: Instant) -> Vec<Arc<str>> {
    let replicas = replicas.all();
    let held = tree.replica_only_leaves().filter(|(_, policy)| {
        let allowed = replicas.iter().filter(|it| policy.allows(&it.name));
        let freshest = allowed.filter_map(|it| it.fresh_as_of()).max();
        let limit = policy.max_lag.max(LEAST_HOLDING_LAG);
        freshest.is_none_or(|at| now.saturating_duration_since(at) > limit)
    });
    held.map(|(path, _)| Arc::clone(path)).collect()
}
