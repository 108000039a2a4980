//! Counts a server's connections and, with sharing, has sessions reviewed and parked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::holder::Order;
use super::server_pool::{Lease, ServerPool};
use crate::backend::Health;
use crate::sql::Flavor;

const TICK: Duration = Duration::from_millis(100);
/// Between two rounds while sessions wait for a connection, and the least between any two.
const HURRIED: Duration = Duration::from_millis(5);
const REST: Duration = Duration::from_millis(1);
/// In ticks. A crashed server cannot be asked, so a session is asked once it has been idle for so long.
const REVIEW_AFTER: u64 = 10;
/// In ticks. A session that has been idle for less is likely to be in the middle of a request.
const PAUSE: u64 = 2;
/// Between two counts, and the same while over half of the connections are in use.
const COUNT_PERIODS: [Duration; 2] = [Duration::from_secs(1), Duration::from_millis(250)];
/// A server that has answered nothing for so long may have lost its connections without a word.
const SILENCE: Duration = Duration::from_secs(2);

/// Runs for ever.
pub(super) async fn keep(pool: Arc<ServerPool>) {
    let counting = async {
        loop {
            count(&pool).await;
        }
    };
    let parking = async {
        let began = Instant::now();
        while pool.sharing().is_none() {
            pool.keeper.notified().await;
        }
        loop {
            pool.tick
                .store(began.elapsed().div_duration_f32(TICK) as u64, Relaxed);
            let is_anybody_waiting = round(&pool, is_gone(&pool));
            sleep(REST).await;
            let pause = if is_anybody_waiting { HURRIED } else { TICK };
            let _ = timeout(pause, pool.keeper.notified()).await;
        }
    };
    tokio::join!(counting, parking);
}

async fn count(pool: &Arc<ServerPool>) {
    pool.recount().await;
    let usage = pool.usage();
    let is_mysql = pool
        .backend
        .facts()
        .is_some_and(|it| it.flavor == Flavor::MySql);
    if pool.sharing().is_some()
        && is_mysql
        && let Ok(rows) = pool.backend.ask(ServerPool::SHOWS_LOCKS.into()).await
    {
        pool.has_shown_locks_since(Instant::now(), rows.concat() == ["1"]);
    }
    let is_busy = usage
        .count
        .is_none_or(|it| 2 * (it.others + usage.open) > it.most);
    sleep(COUNT_PERIODS[usize::from(is_busy)]).await;
}

fn is_gone(pool: &ServerPool) -> bool {
    pool.is_removed()
        || matches!(pool.backend.health(), Health::Unreachable(_))
        || pool
            .backend
            .unanswered_since()
            .is_some_and(|since| since.elapsed() >= SILENCE)
}

/// Says whether any session waits for a connection.
fn round(pool: &Arc<ServerPool>, is_gone: bool) -> bool {
    let (now, tick) = (Instant::now(), pool.tick.load(Relaxed));
    let mut ledger = pool.ledger.lock();
    ledger.forget_waiters(|it| it.is_closed());
    let (need, waiting) = (ledger.need(), ledger.waiting());
    let surplus = (ledger.leased() + waiting).saturating_sub(ledger.bounds().target);
    let closing = Vec::from_iter(std::iter::from_fn(|| ledger.next_to_close(now, is_gone)));
    drop(ledger);
    for mut spare in closing {
        let lease = pool.lease();
        tokio::spawn(async move {
            Lease::quit(&mut spare.connection).await;
            drop(lease);
        });
    }

    let holders = pool.holders.lock();
    let mut idle = Vec::from_iter(holders.iter().filter_map(|(_, it)| Some((it.idle()?, it))));
    let mut parking = idle.iter().filter(|(seen, _)| seen.is_parking()).count();
    let may_park = idle.iter().filter(|(seen, _)| seen.may_park()).count();
    let unmet = need.saturating_sub(parking + may_park);
    if surplus > parking {
        idle.sort_unstable_by_key(|(seen, it)| (seen.since(), it.since));
    }
    for (seen, holder) in idle {
        let idle_for = tick.saturating_sub(seen.since());
        let is_due = (parking < surplus && idle_for >= PAUSE)
            || (parking < need && now - holder.since >= TICK)
            // Its state is known, so that takes no word from the server.
            || (is_gone && seen.is_reviewed());
        if is_due && seen.may_park() {
            parking += usize::from(holder.give(seen, Order::Park));
        } else if idle_for >= REVIEW_AFTER && seen.needs_review() && !is_gone {
            holder.give(seen, Order::Review);
        }
    }
    drop(holders);
    pool.wanted
        .store(need.saturating_sub(parking).min(waiting), Relaxed);
    pool.unmet.store(unmet, Relaxed);
    if unmet > 0 {
        pool.is_short.notify_one();
    }
    waiting > 0
}
