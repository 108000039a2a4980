use super::*;

const ENDLESS: &str = "SELECT BENCHMARK(100000000000, SHA2('x', 256))";

async fn kill_query_dequeues_a_statement_if_the_server_allows_the_kill(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = limited(&db, "hard_concurrency_limit=0").await;
    let waiter = proxy.connect(&db.bi).await;
    let kill = format!("KILL QUERY {}", waiter.id());
    let waiter = waiter.start("INSERT INTO t VALUES (1)");
    settles(&proxy, 0, 1).await;

    assert_eq!(proxy.connect(&db.app).await.error(&kill).await.code, 1095);
    assert_eq!(figure(&proxy, "g", "queued").await, 1);

    proxy.connect(&db.bi).await.run(&kill).await;
    let (mut conn, result) = waiter.finish().await;
    assert_eq!(server_error(result.unwrap_err()).code, 1317);
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=1")
        .await;
    assert_eq!(
        conn.value("SELECT COUNT(*) + SLEEP(0.01) FROM t").await,
        "0"
    );
}

async fn killing_a_waiters_connection_frees_its_place(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=0").await;
    let waiter = proxy.connect(&db.bi).await;
    let id = waiter.id();
    let waiter = waiter.start("SELECT SLEEP(0)");
    settles(&proxy, 0, 1).await;
    db.run(&format!("KILL {id}")).await;
    assert!(waiter.finish().await.1.is_err());
    settles(&proxy, 0, 0).await;
}

async fn a_vanished_clients_queued_statement_is_dropped(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = limited(&db, "hard_concurrency_limit=0").await;
    let mut client = proxy.raw(&db.bi).await;
    client.send_query("INSERT INTO t VALUES (1)").await;
    settles(&proxy, 0, 1).await;
    drop(client);
    settles(&proxy, 0, 0).await;
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=1")
        .await;
    assert_eq!(
        proxy
            .connect(&db.bi)
            .await
            .value("SELECT COUNT(*) FROM t")
            .await,
        "0"
    );
}

async fn a_vanished_clients_read_is_cancelled(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=1").await;
    let mut client = proxy.raw(&db.bi).await;
    let id = client.id();
    client.send_query(ENDLESS).await;
    eventually("the read to run", async || db.running(id).await.is_some()).await;
    drop(client);
    settles(&proxy, 0, 0).await;
    eventually("the server to stop", async || !db.is_connected(id).await).await;
}

async fn a_vanished_clients_write_finishes_and_holds_its_slot_till_then(db: Db) {
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (0)")
        .await;
    let proxy = limited(&db, "hard_concurrency_limit=1").await;
    let mut holder = db.root().await;
    holder.run("BEGIN; UPDATE t SET a = 1").await;
    let mut client = proxy.raw(&db.bi).await;
    let id = client.id();
    client.send_query("UPDATE t SET a = a + 10").await;
    eventually("the write to run", async || db.running(id).await.is_some()).await;
    drop(client);

    let next = proxy.connect(&db.bi).await.start("SELECT a FROM t");
    settles(&proxy, 1, 1).await;
    holder.run("COMMIT").await;
    assert_eq!(next.rows().await.value(), "11");
}

async fn the_execution_limit_cancels_and_spares_the_next_statement(db: Db) {
    let proxy = limited(&db, "max_execution_time=100ms").await;
    let mut bi = proxy.connect(&db.bi).await;
    for sql in [
        "SELECT SLEEP(100)",
        ENDLESS,
        "DO SLEEP(100)",
        "SELECT SLEEP(100); SELECT 2",
    ] {
        let error = bi.error(sql).await;
        assert_eq!(error.code, 1317, "{sql}");
        assert!(
            error
                .message
                .contains("max_execution_time=100ms of group 'g'"),
            "{sql}: {error}"
        );
        proxy
            .wlm("wlm update_group name=g max_execution_time=1m")
            .await;
        // Long enough for a repeated cancel to hit it.
        assert_eq!(bi.value("SELECT SLEEP(0.2)").await, "0");
        proxy
            .wlm("wlm update_group name=g max_execution_time=100ms")
            .await;
    }
}

on_each_server!(
    kill_query_dequeues_a_statement_if_the_server_allows_the_kill,
    killing_a_waiters_connection_frees_its_place,
    a_vanished_clients_queued_statement_is_dropped,
    a_vanished_clients_read_is_cancelled,
    a_vanished_clients_write_finishes_and_holds_its_slot_till_then,
    the_execution_limit_cancels_and_spares_the_next_statement,
);
