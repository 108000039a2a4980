//! How long a read waits for a replica to have the write just before it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::support::{Cluster, Sql};

const PATIENCE: Duration = Duration::from_millis(500);

pub async fn run(cluster: &Cluster) {
    cluster
        .run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0)")
        .await;
    cluster.caught_up().await;
    let clock = cluster.clock();
    clock.checked().await;
    let mut writer = cluster.root().await;
    let mut reader = cluster.replica().direct().connect(&cluster.app).await;
    let mut value = 0;
    for (waiters, writes) in [(1, 3000), (2000, 50)] {
        let (mut waits, mut missed, mut stale) = (Vec::new(), 0, 0);
        let before = selects(cluster).await;
        for _ in 0..writes {
            value += 1;
            writer.run(&format!("UPDATE t SET n = {value}")).await;
            let since = Instant::now();
            let wait = |_| {
                let clock = Arc::clone(&clock);
                async move {
                    (
                        clock.catch_up(since, |_| true, PATIENCE).await,
                        since.elapsed(),
                    )
                }
            };
            let outcomes = (0..waiters)
                .map(wait)
                .collect::<JoinSet<_>>()
                .join_all()
                .await;
            missed += outcomes.iter().filter(|(is_fresh, _)| !is_fresh).count();
            if outcomes.iter().any(|(is_fresh, _)| *is_fresh) {
                stale += usize::from(reader.value("SELECT n FROM t").await != value.to_string());
            }
            waits.extend(outcomes.into_iter().map(|(_, waited)| waited));
        }
        let samples = (selects(cluster).await - before) / f64::from(writes);
        waits.sort();
        println!(
            "  {writes} writes, {waiters} waiting for each: median {:.1?}, p99 {:.1?}, \
             {samples:.1} queries of the primary per write, {missed} gave up, {stale} stale",
            waits[waits.len() / 2],
            waits[waits.len() * 99 / 100],
        );
    }
}

async fn selects(cluster: &Cluster) -> f64 {
    let rows = cluster.rows("SHOW GLOBAL STATUS LIKE 'Com_select'").await;
    rows[0].number("Value") as f64
}
