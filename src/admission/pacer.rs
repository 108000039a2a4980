//! Tells the scheduler the worst replica's lag, for `pause_at_replica_lag`.

use std::time::{Duration, Instant};

use arc_swap::ArcSwap;

use super::queues::Queues;
use crate::backend::Replicas;
use crate::policy::Policy;
use crate::ticker::ticker;

const PERIOD: Duration = Duration::from_millis(50);

/// Runs for ever, and sleeps while no replica is configured.
pub(super) async fn pace(replicas: &Replicas, policy: &ArcSwap<Policy>, queues: &Queues) {
    let (mut ticks, mut told) = (ticker(PERIOD), Duration::ZERO);
    loop {
        let (now, changed) = (Instant::now(), replicas.changed());
        let worst = replicas.all().iter().filter_map(|it| it.lag(now)).max();
        // A lag that pauses nobody is not worth the scheduler's lock.
        let least = policy.load().tree.least_pausing_lag();
        let lag = worst.filter(|lag| least.is_some_and(|least| *lag > least));
        let lag = lag.unwrap_or_default();
        if lag != told {
            told = lag;
            queues.change(|scheduler, woken| scheduler.set_replica_lag(now, lag, woken));
        }
        if replicas.all().is_empty() && told.is_zero() {
            changed.await;
        }
        ticks.tick().await;
    }
}
