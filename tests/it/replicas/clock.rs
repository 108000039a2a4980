//! The GTID clock, through the library, against real servers.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use wlm_proxy::backend::{LeftOut, Replica};

use crate::support::*;

const AMPLE: Duration = Duration::from_secs(60);

/// Waits until it has all that the primary has now.
async fn fresh(replica: &Replica) {
    let now = Instant::now();
    eventually("a fresh replica", async || {
        replica.fresh_as_of() >= Some(now)
    })
    .await;
}

async fn left_out(replica: &Replica, reason: &str) {
    let says = |why: LeftOut| why.to_string().contains(reason);
    eventually(reason, async || replica.left_out().is_some_and(says)).await;
    assert_eq!(replica.fresh_as_of(), None);
}

async fn filter(server: &ReplicaServer, database: &str) {
    server.stop_replication().await;
    let sql = match server.flavor {
        Flavor::MariaDb => format!("SET GLOBAL replicate_ignore_db = '{database}'"),
        Flavor::MySql => format!("CHANGE REPLICATION FILTER REPLICATE_IGNORE_DB = ({database})"),
    };
    server.run(&sql).await;
    server.start_replication().await;
}

async fn a_replica_that_has_caught_up_shows_every_earlier_write(flavor: Flavor) {
    let parallel: &[_] = match flavor {
        Flavor::MariaDb => &[
            "--slave-parallel-threads=4",
            "--slave-parallel-mode=optimistic",
        ],
        Flavor::MySql => &[],
    };
    let cluster = Cluster::start_with(flavor, 1, &[], parallel).await;
    cluster
        .run("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
        .await;
    let clock = cluster.clock();
    fresh(&clock.all()[0].clone()).await;

    let write_and_read = async |id: u32| {
        let mut writer = cluster.root().await;
        let mut reader = cluster.replica().direct().connect(&cluster.app).await;
        if flavor == Flavor::MariaDb {
            writer
                .run(&format!("SET gtid_domain_id = {}", id % 3))
                .await;
        } else if id.is_multiple_of(2) {
            // MySQL has tags from 8.3 on.
            let _ = writer.try_rows("SET gtid_next = 'AUTOMATIC:tagged'").await;
        }
        for n in 0..250 {
            writer
                .run(&format!("REPLACE INTO t VALUES ({id}, {n})"))
                .await;
            let since = Instant::now();
            eventually("the write", async || {
                clock.catch_up(since, |_| true, AMPLE).await
            })
            .await;
            let seen = reader
                .value(&format!("SELECT n FROM t WHERE id = {id}"))
                .await;
            assert_eq!(seen, n.to_string());
        }
    };
    join_all((0..8).map(write_and_read)).await;
}

async fn stopped_replication_is_fresh_until_the_primary_writes(cluster: Cluster) {
    let clock = cluster.clock();
    let replica = clock.all()[0].clone();
    cluster.replica().stop_replication().await;
    fresh(&replica).await;

    cluster.run("CREATE TABLE t (a INT)").await;
    let written = Instant::now();
    assert!(
        !clock
            .catch_up(written, |_| true, Duration::from_millis(50))
            .await
    );
    let lag = || replica.lag(Instant::now());
    eventually("a lag", async || lag() > Some(Duration::from_secs(2))).await;
    assert!(replica.fresh_as_of() < Some(written));
    eventually("it to be in use", async || replica.left_out().is_none()).await;
    // So far behind, it is not waited for at all.
    let hopeless = clock.catch_up(written, |_| true, Duration::from_millis(500));
    assert_eq!(futures_util::FutureExt::now_or_never(hopeless), Some(false));

    cluster.replica().start_replication().await;
    fresh(&replica).await;
    replica.doubt();
    assert_eq!(replica.fresh_as_of(), None);
    fresh(&replica).await;
}

async fn an_unfit_replica_is_left_out_and_comes_back(cluster: Cluster) {
    let clock = cluster.clock();
    let (replica, server) = (clock.all()[0].clone(), cluster.replica());
    fresh(&replica).await;

    server.run("SET GLOBAL read_only = 0").await;
    left_out(&replica, "it is writable").await;
    server.run("SET GLOBAL read_only = 1").await;
    fresh(&replica).await;

    filter(server, "other").await;
    left_out(&replica, "this replica has the filter replicate_ignore_db").await;
    filter(server, "").await;
    fresh(&replica).await;

    server.signal("STOP");
    left_out(&replica, "no answer from the server").await;
    assert_eq!(replica.lag(Instant::now()), None);
    server.signal("CONT");
    fresh(&replica).await;

    server.kill();
    left_out(&replica, "it is down").await;
    server.restart().await;
    fresh(&replica).await;

    server.administer("STOP REPLICA; RESET REPLICA ALL").await;
    left_out(&replica, "it has no replication source").await;
    server.follow(&cluster.server).await;
    cluster.run("CREATE TABLE t (a INT)").await;
    fresh(&replica).await;
}

async fn a_delayed_replica_lags_by_its_delay(cluster: Cluster) {
    cluster.replica().delay(3600).await;
    let clock = cluster.clock();
    let replica = clock.all()[0].clone();
    fresh(&replica).await;
    cluster.run("CREATE TABLE t (a INT)").await;
    let lag = || replica.lag(Instant::now());
    eventually("a lag", async || lag() > Some(Duration::from_secs(1))).await;
    cluster.replica().delay(0).await;
    fresh(&replica).await;
}

async fn a_chained_replica_depends_on_the_filters_of_its_relay(flavor: Flavor) {
    let mut cluster = Cluster::start(flavor, 2).await;
    cluster.replicas[1].follow(cluster.replica()).await;
    cluster.run("CREATE TABLE t (a INT)").await;
    let clock = cluster.clock();
    let leaf = clock.all()[1].clone();
    fresh(&leaf).await;

    filter(cluster.replica(), "other").await;
    left_out(&leaf, "replica 'r1' has the filter replicate_ignore_db").await;
    let _relay = cluster.replicas.remove(0);
    let clock = cluster.clock();
    left_out(
        &clock.all()[0].clone(),
        "neither the primary nor a configured replica",
    )
    .await;
}

async fn a_primary_that_restarts_keeps_its_replica_and_one_that_is_reset_does_not(
    cluster: Cluster,
) {
    let clock = cluster.clock();
    let replica = clock.all()[0].clone();
    fresh(&replica).await;
    cluster.server.kill();
    eventually("the fault", async || clock.primary_fault().is_some()).await;
    assert!(
        !clock
            .catch_up(Instant::now(), |_| true, Duration::from_millis(50))
            .await
    );
    cluster.server.restart().await;
    cluster.run("CREATE TABLE t (a INT)").await;
    fresh(&replica).await;

    cluster.replica().stop_replication().await;
    let mut root = cluster.root().await;
    if root.try_rows("RESET MASTER").await.is_err() {
        root.run("RESET BINARY LOGS AND GTIDS").await;
    }
    left_out(&replica, "transactions that the primary lacks").await;
    // Three, four, five and so on are now other transactions than those that the replica has.
    for _ in 0..20 {
        root.run("INSERT INTO t VALUES (1)").await;
        let written = Instant::now();
        assert!(
            !clock
                .catch_up(written, |_| true, Duration::from_millis(200))
                .await
        );
    }
    left_out(&replica, "transactions that the primary lacks").await;
}

async fn a_filter_on_the_primarys_log_leaves_every_replica_out(flavor: Flavor) {
    let cluster = Cluster::start_with(flavor, 1, &["--binlog-ignore-db=other"], &[]).await;
    let clock = cluster.clock();
    let replica = clock.all()[0].clone();
    left_out(&replica, "the primary has the filter binlog_ignore_db").await;
    eventually("its lag all the same", async || {
        replica.lag(Instant::now()).is_some()
    })
    .await;
}

async fn a_primary_without_a_binary_log_is_named_as_the_cause(cluster: Cluster) {
    let db = Db::private(cluster.flavor, &[]).await;
    let cluster = Cluster { db, ..cluster };
    let clock = cluster.clock();
    left_out(&clock.all()[0].clone(), "the primary has no binary log").await;
}

async fn gtids_that_are_off_are_named_as_the_cause(cluster: Cluster) {
    let clock = cluster.clock();
    let replica = clock.all()[0].clone();
    fresh(&replica).await;
    cluster.replica().stop_replication().await;
    cluster.run("SET GLOBAL gtid_mode = ON_PERMISSIVE").await;
    left_out(&replica, "gtid_mode is not ON on the primary").await;
}

on_mysql!(gtids_that_are_off_are_named_as_the_cause);
on_each_server!(
    a_chained_replica_depends_on_the_filters_of_its_relay,
    a_primary_that_restarts_keeps_its_replica_and_one_that_is_reset_does_not,
    a_filter_on_the_primarys_log_leaves_every_replica_out,
    a_primary_without_a_binary_log_is_named_as_the_cause,
    a_delayed_replica_lags_by_its_delay,
    a_replica_that_has_caught_up_shows_every_earlier_write,
    stopped_replication_is_fresh_until_the_primary_writes,
    an_unfit_replica_is_left_out_and_comes_back,
);
