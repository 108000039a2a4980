//! Stopping statements on a replica, and replicas that fail or go.

use super::place::*;
use crate::support::*;

const SLEEP: &str = "SELECT name FROM place WHERE SLEEP(600) = 0";

/// A read that the replica runs, and that would take ten minutes.
async fn sleeper(cluster: &Cluster, proxy: &Proxy) -> Pending {
    let statement = proxy.connect(&cluster.bi).await.start(SLEEP);
    sleeping(cluster, 1).await;
    statement
}

async fn sleeping(cluster: &Cluster, count: usize) {
    eventually(&format!("{count} sleepers on the replica"), async || {
        running(cluster.replica(), "SLEEP(600)").await == count
    })
    .await;
}

async fn a_statement_is_sampled_and_stopped_on_its_replica(cluster: Cluster) {
    let proxy = proxy_with(&cluster, "replicas=* replica_only=true").await;
    // Whatever id the victim has on the replica, one of these is likely to have it on the primary.
    let mut gate = cluster.gate().await;
    // The proxy learns a SHA-2 password from the account's first login.
    let mut killer = proxy.connect(&cluster.bi).await;
    let mut bystanders = Vec::new();
    for _ in 0..40 {
        bystanders.push(
            cluster
                .direct()
                .connect(&cluster.bi)
                .await
                .start(&gate.sql()),
        );
    }
    gate.reached_by(bystanders.len()).await;

    let victim = sleeper(&cluster, &proxy).await;
    assert_eq!(
        &listed(&proxy, &victim, "peak_memory").await["server"],
        "r1"
    );
    let kill = format!("KILL QUERY {}", victim.id);
    let mut stranger = proxy.connect(&cluster.app).await;
    assert_eq!(stranger.error(&kill).await.code, 1095);
    assert_eq!(stranger.value(WHERE).await, "primary");
    killer.run(&kill).await;
    assert_eq!(victim.finish().await.0.value(WHERE).await, "r1");

    let victim = sleeper(&cluster, &proxy).await;
    killer.run(&format!("KILL {}", victim.id)).await;
    assert!(victim.finish().await.0.ping().await.is_err());
    sleeping(&cluster, 0).await;

    let cli = Process::spawn(proxy.cli(cluster.flavor, &cluster.bi).args(["-e", SLEEP]));
    sleeping(&cluster, 1).await;
    cli.signal("INT");
    sleeping(&cluster, 0).await;
    cli.exited().await;

    let mut leaver = proxy.raw(&cluster.bi).await;
    leaver.send_query(SLEEP).await;
    sleeping(&cluster, 1).await;
    drop(leaver);
    sleeping(&cluster, 0).await;

    proxy
        .wlm("wlm update_group name=bi max_execution_time=300ms")
        .await;
    let error = killer.error(SLEEP).await;
    assert!(
        error.message.contains("max_execution_time=300ms"),
        "{error}"
    );
    sleeping(&cluster, 0).await;
    proxy
        .wlm("wlm update_group name=bi max_execution_time=null")
        .await;
    assert_eq!(killer.value(WHERE).await, "r1");

    proxy
        .wlm("wlm add_rule name=sampled action=kill predicate='query_peak_memory>1'")
        .await;
    let error = killer.error(SLEEP).await;
    assert!(error.message.contains("'sampled'"), "{error}");
    assert_eq!(gate.waiting().await, bystanders.len());
}

async fn a_replica_that_fails_takes_only_its_running_reads_with_it(cluster: Cluster) {
    let table = format!("[replicas]\nr1 = '{}'", cluster.replica().url());
    let launch = cluster.proxy().config(&table);
    let proxy = start(
        &cluster,
        launch,
        "replicas=* read_your_writes=none max_replica_lag=1h",
    )
    .await;
    let replica = cluster.replica();
    let mut app = proxy.connect(&cluster.app).await;
    app.run("BEGIN").await;
    let mut readers = Vec::new();
    for _ in 0..3 {
        let mut bi = proxy.connect(&cluster.bi).await;
        bi.run("SET time_zone = '+03:00'").await;
        readers.push(bi);
    }
    let mut all_reach = async |server: &str| {
        for bi in &mut readers {
            reaches(bi, server).await;
            let zero = bi.value("SELECT FROM_UNIXTIME(0) FROM place").await;
            assert_eq!(zero, "1970-01-01 03:00:00");
        }
    };
    let start_read = async || loop {
        let mut bi = proxy.connect(&cluster.bi).await;
        reaches(&mut bi, "r1").await;
        let lock = lock_place(&cluster).await;
        let read = bi.start(WHERE);
        if &listed(&proxy, &read, "server").await["server"] == "r1" {
            break (read, lock);
        }
    };

    all_reach("r1").await;
    let (read, lock) = start_read().await;
    replica.kill();
    drop(lock);
    // The primary would have answered it.
    assert!(read.finish().await.1.is_err());
    left_out(&proxy, "r1").await;
    all_reach("primary").await;
    replica.restart().await;
    all_reach("r1").await;

    let (read, lock) = start_read().await;
    replica.signal("STOP");
    drop(lock);
    left_out(&proxy, "r1").await;
    all_reach("primary").await;
    replica.signal("CONT");
    assert_eq!(read.rows().await.value(), "r1");
    all_reach("r1").await;

    let (read, lock) = start_read().await;
    proxy.write_config("");
    proxy.wlm("wlm reload").await;
    drop(lock);
    let (mut bi, rows) = read.finish().await;
    assert_eq!(rows.unwrap().value(), "r1");
    let (table_of_threads, user) = (cluster.flavor.processlist(), &cluster.bi);
    let threads = format!("SELECT id FROM {table_of_threads} WHERE user IN ('wlm', '{user}')");
    eventually("idle sessions to leave it", async || {
        replica.run(&threads).await.is_empty()
    })
    .await;
    assert_eq!(bi.value(WHERE).await, "primary");
    all_reach("primary").await;
    proxy.write_config(&table);
    proxy.wlm("wlm reload").await;
    all_reach("r1").await;
    app.run("COMMIT").await;
}

async fn a_replica_that_stays_frozen_ends_its_running_reads_and_no_idle_session(cluster: Cluster) {
    let launch = cluster.launch().config("[limits]\nserver_silence = '5s'");
    let proxy = start(&cluster, launch, "replicas=* replica_only=true").await;
    let read = sleeper(&cluster, &proxy).await;
    let mut idle = proxy.connect(&cluster.bi).await;
    assert_eq!(idle.value(WHERE).await, "r1");
    let mut app = proxy.connect(&cluster.app).await;
    cluster.replica().signal("STOP");
    assert!(read.finish().await.1.is_err());
    assert_eq!(app.value(WHERE).await, "primary");
    let waiter = idle.start(WHERE);
    assert_eq!(
        &listed(&proxy, &waiter, "waits_for").await["state"],
        "queued"
    );
    cluster.replica().signal("CONT");
    assert_eq!(waiter.rows().await.value(), "r1");
}

on_each_server!(
    a_statement_is_sampled_and_stopped_on_its_replica,
    a_replica_that_fails_takes_only_its_running_reads_with_it,
);
on_mariadb!(a_replica_that_stays_frozen_ends_its_running_reads_and_no_idle_session);
