//! A backfill that writes faster than its replica applies. The lag is taken from a heartbeat row,
//! apart from the proxy's own clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::{Cluster, Proxy, Sql};

const WRITERS: u32 = 4;
const ROWS: u32 = 65_536;
const CHUNK: u32 = 256;
const BEAT: Duration = Duration::from_millis(50);

pub async fn run(cluster: &Cluster, duration: Duration, has_index: bool) {
    cluster
        .run("CREATE TABLE beat (id INT PRIMARY KEY, ms BIGINT); INSERT INTO beat VALUES (1, 0)")
        .await;
    cluster.run("CREATE TABLE t (id INT PRIMARY KEY, n INT, pad CHAR(100)); INSERT INTO t VALUES (0, 0, '')").await;
    for doubling in 0..ROWS.ilog2() {
        cluster
            .run(&format!(
                "INSERT INTO t SELECT id + {}, 0, SHA2(id, 224) FROM t",
                1 << doubling
            ))
            .await;
    }
    // Replicas commonly carry indexes for reports, which is one reason why they fall behind.
    cluster.caught_up().await;
    let index = format!("CREATE INDEX for_reports ON {}.t (n, pad)", cluster.name);
    if has_index {
        cluster.replica().run(&index).await;
    }

    let proxy = cluster.launch().start().await;
    proxy.wlm("wlm add_group name=backfill").await;
    proxy
        .wlm(&format!(
            "wlm add_selector group=backfill user={}",
            cluster.bi
        ))
        .await;
    for limit in ["1s", "null"] {
        proxy
            .wlm(&format!(
                "wlm update_group name=backfill pause_at_replica_lag={limit}"
            ))
            .await;
        cluster.run("UPDATE beat SET ms = 0").await;
        cluster.caught_up().await;
        let (start, rows) = (Instant::now(), Cell::new(0));
        let writers = (0..WRITERS).map(|it| write(cluster, &proxy, it, start + duration, &rows));
        let (_, peak) = tokio::join!(join_all(writers), peak_lag(cluster, start, duration));
        println!(
            "  pause_at_replica_lag={limit}: peak lag {peak:.1?}, {} rows, all on the replica after {:.1?}",
            rows.get(),
            start.elapsed(),
        );
    }
}

async fn write(cluster: &Cluster, proxy: &Proxy, writer: u32, until: Instant, rows: &Cell<u32>) {
    let mut connection = proxy.connect(&cluster.bi).await;
    let share = ROWS / WRITERS;
    for first in (writer * share..(writer + 1) * share)
        .step_by(CHUNK as usize)
        .cycle()
    {
        if Instant::now() >= until {
            return;
        }
        let last = first + CHUNK - 1;
        connection
            .run(&format!(
                "UPDATE t SET n = n + 1 WHERE id BETWEEN {first} AND {last}"
            ))
            .await;
        rows.set(rows.get() + CHUNK);
    }
}

/// Goes on until the replica has a heartbeat from after the backfill.
async fn peak_lag(cluster: &Cluster, start: Instant, duration: Duration) -> Duration {
    let mut primary = cluster.root().await;
    let mut replica = cluster.replica().direct().connect(&cluster.app).await;
    let mut peak = Duration::ZERO;
    loop {
        primary
            .run(&format!(
                "UPDATE beat SET ms = {}",
                start.elapsed().as_millis()
            ))
            .await;
        sleep(BEAT).await;
        let seen =
            Duration::from_millis(replica.value("SELECT ms FROM beat").await.parse().unwrap());
        peak = peak.max(start.elapsed() - seen);
        if seen > duration {
            return peak;
        }
    }
}
