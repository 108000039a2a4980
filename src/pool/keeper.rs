//! Counts a server's connections and, with sharing, has sessions reviewed and parked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::lock_visibility::LockVisibility;
use super::server_pool::{Lease, ServerPool};
use crate::backend::Health;
use crate::sql::Flavor;

const TICK: Duration = Duration::from_millis(100);
/// Between two rounds while sessions wait for a connection, and the least between any two.
const HURRIED: Duration = Duration::from_millis(5);
const REST: Duration = Duration::from_millis(1);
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
        while pool.sharing().is_none() {
            pool.keeper.notified().await;
        }
        loop {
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
        && let Ok(rows) = pool.backend.ask(LockVisibility::QUERY.into()).await
    {
        pool.locks
            .has_shown_locks_since(Instant::now(), rows.concat() == ["1"]);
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
    let (now, is_removed) = (Instant::now(), pool.is_removed());
    let mut ledger = pool.ledger.lock();
    ledger.forget_waiters(|it| it.is_closed());
    let closing = Vec::from_iter(std::iter::from_fn(|| ledger.next_to_close(now, is_gone)));
    let mut demand = ledger.demand();
    if is_removed {
        demand.surplus = usize::MAX;
    }
    let yielding = pool.holders.give_orders(now, demand, is_gone);
    ledger.expect_back(yielding);
    pool.dispatch(ledger);
    for mut spare in closing {
        let pool = Arc::clone(pool);
        tokio::spawn(async move {
            Lease::quit(&mut spare.connection).await;
            let mut ledger = pool.ledger.lock();
            ledger.note_closed();
            pool.dispatch(ledger);
        });
    }
    if pool.holders.unmet() > 0 {
        pool.is_short.notify_one();
    }
    demand.waiting > 0
}
