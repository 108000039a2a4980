//! `pause_at_replica_lag`.

use crate::support::*;

async fn a_backfill_waits_for_a_replica_that_answers_and_for_no_other(cluster: Cluster) {
    cluster
        .run("CREATE TABLE t (a INT); INSERT INTO t VALUES (0)")
        .await;
    let proxy = cluster.launch().start().await;
    proxy
        .wlm("wlm add_group name=backfill pause_at_replica_lag=1s")
        .await;
    proxy
        .wlm(&format!(
            "wlm add_selector group=backfill user={}",
            cluster.bi
        ))
        .await;
    let mut app = proxy.connect(&cluster.app).await;
    let replica = cluster.replica();

    let mut stalled_write = async || {
        replica.stop_replication().await;
        app.run("UPDATE t SET a = a + 1").await;
        eventually("the group to pause", async || {
            let groups = proxy.wlm("wlm list_group").await;
            groups
                .find("name", "backfill")
                .unwrap()
                .get("limit_reached")
                .is_some()
        })
        .await;
        let write = proxy
            .connect(&cluster.bi)
            .await
            .start("UPDATE t SET a = a + 100");
        let waits_for = eventually_some("the write to queue", async || {
            let queries = proxy.wlm("wlm list_query").await;
            Some(
                queries
                    .find("state", "queued")?
                    .get("waits_for")?
                    .to_owned(),
            )
        });
        let waits_for = waits_for.await;
        assert!(
            waits_for.contains("(pause_at_replica_lag=1s)"),
            "{waits_for}"
        );
        app.run("UPDATE t SET a = a + 1").await;
        write
    };

    let write = stalled_write().await;
    assert_eq!(cluster.value("SELECT a FROM t").await, "2");
    replica.start_replication().await;
    write.rows().await;

    let write = stalled_write().await;
    replica.kill();
    write.rows().await;
    assert_eq!(cluster.value("SELECT a FROM t").await, "204");
}

async fn a_paused_lock_holder_starts_once_somebody_waits_for_it(cluster: Cluster) {
    cluster
        .run("CREATE TABLE t (a INT PRIMARY KEY, b INT); INSERT INTO t VALUES (1, 0)")
        .await;
    let proxy = cluster.launch().start().await;
    proxy
        .wlm("wlm add_group name=backfill pause_at_replica_lag=1s")
        .await;
    proxy
        .wlm(&format!(
            "wlm add_selector group=backfill user={}",
            cluster.bi
        ))
        .await;
    let mut backfill = proxy.connect(&cluster.bi).await;
    backfill.run("BEGIN").await;
    backfill.run("UPDATE t SET b = 1 WHERE a = 1").await;

    cluster.replica().stop_replication().await;
    cluster.run("CREATE TABLE other (a INT)").await;
    let group_has = async |column| {
        let groups = proxy.wlm("wlm list_group").await;
        groups
            .find("name", "backfill")
            .unwrap()
            .get(column)
            .is_some_and(|it| it != "0")
    };
    eventually("the group to pause", async || {
        group_has("limit_reached").await
    })
    .await;
    let next = backfill.start("INSERT INTO t VALUES (2, 0)");
    eventually("the holder to queue", async || group_has("queued").await).await;

    let rival = proxy
        .connect(&cluster.app)
        .await
        .start("UPDATE t SET b = 2 WHERE a = 1");
    let (mut backfill, outcome) = next.finish().await;
    outcome.unwrap();
    backfill.run("COMMIT").await;
    rival.rows().await;
}

on_each_server!(
    a_backfill_waits_for_a_replica_that_answers_and_for_no_other,
    a_paused_lock_holder_starts_once_somebody_waits_for_it,
);
