//! What a client and the database see when a rule cancels a running statement.

use super::*;

async fn with_time_limit(db: Db) -> Rig {
    let rig = Rig::new(db).await;
    rig.add(
        "r",
        "action=kill",
        "query_execution_time>50 && sql like %slow%",
    )
    .await;
    rig
}

async fn a_cancelled_read_ends_in_an_error_even_where_the_server_gives_a_row(db: Db) {
    let rig = with_time_limit(db).await;
    let (gate, mut app) = (rig.db.gate().await, rig.app().await);
    for expression in [
        "SLEEP(60)",
        "BENCHMARK(1e11, SHA2('x', 256))",
        &gate.expression(),
    ] {
        let sql = format!("SELECT {expression} AS slow");
        assert_killed(app.error(&sql).await, "r");
        assert_killed(
            server_error(app.exec_drop(&sql, ()).await.unwrap_err()),
            "r",
        );
        assert_eq!(app.value("SELECT SLEEP(0.01)").await, "0");
    }
    assert_killed(app.error("DO /* slow */ SLEEP(60)").await, "r");
}

async fn a_cancelled_write_says_that_it_may_have_run_and_whether_a_transaction_is_open(db: Db) {
    let rig = with_time_limit(db).await;
    let mut locker = rig.db.root().await;
    locker.run("BEGIN; SELECT * FROM t FOR UPDATE").await;
    let mut app = rig.app().await;
    let message = assert_killed(app.error("UPDATE t slow SET a = 0").await, "r");
    assert!(
        message.contains("may have partly run; no transaction is open"),
        "{message}"
    );

    app.run("BEGIN; INSERT INTO u VALUES (1)").await;
    let message = assert_killed(app.error("UPDATE t slow SET a = 0").await, "r");
    assert!(
        message.contains("may have partly run; a transaction is still open"),
        "{message}"
    );
    app.run("COMMIT").await;
    assert_eq!(rig.db.value("SELECT a FROM u").await, "1");
    assert_eq!(rig.db.value("SELECT SUM(a) FROM t").await, "6");
}

async fn a_cancelled_call_keeps_what_it_had_committed_and_is_not_run_again(db: Db) {
    let rig = Rig::new(db).await;
    let body = "INSERT INTO u VALUES (1); DELETE FROM t; INSERT INTO u VALUES (2);";
    rig.db
        .run(&format!("CREATE PROCEDURE p() BEGIN {body} END"))
        .await;
    let mut locker = rig.db.root().await;
    locker.run("BEGIN; SELECT * FROM t FOR UPDATE").await;
    let running = rig.app().await.start("CALL p()");
    eventually("the first insert", async || {
        !rig.db.rows("SELECT a FROM u").await.is_empty()
    })
    .await;
    rig.add("r", "action=kill", "query_execution_time>0").await;
    assert!(assert_killed(running.error().await, "r").contains("may have partly run"));
    assert_eq!(rig.db.value("SELECT a FROM u").await, "1");
}

/// An interrupted GET_LOCK or SLEEP can use up the server's kill, and what follows it runs on.
async fn a_cancel_that_the_server_swallows_is_repeated(db: Db) {
    let rig = with_time_limit(db).await;
    let (gate, mut app) = (rig.db.gate().await, rig.app().await);
    for wait in ["SLEEP(600)", &gate.expression()] {
        let sql = format!("SELECT {wait} AS slow; DO {wait}; SELECT {wait}");
        assert_killed(app.error(&sql).await, "r");
        assert_eq!(app.value("SELECT SLEEP(0.01)").await, "0");
    }
}

/// The cancel and the end of each write race, and either may win.
async fn a_write_is_reported_as_done_exactly_if_it_was_and_the_next_statement_is_unharmed(db: Db) {
    let rig = Rig::new(db).await;
    rig.add(
        "r",
        "action=kill",
        "query_execution_time>0 && query_task_type=insert",
    )
    .await;
    let (mut app, mut done) = (rig.app().await, Vec::new());
    for number in 0.. {
        let sql = format!("INSERT INTO u VALUES ({number} + 0 * SLEEP(0.002))");
        if !is_killed(&mut app, &sql).await {
            done.push(number.to_string());
        }
        assert_eq!(app.value("SELECT SLEEP(0.001)").await, "0");
        if rig.hits("r").await >= 10 {
            break;
        }
    }
    assert_eq!(rig.db.rows("SELECT a FROM u").await.column("a"), done);
}

async fn a_cancel_ends_the_rest_of_its_packet(db: Db) {
    let rig = with_time_limit(db).await;
    let mut locker = rig.db.root().await;
    locker.run("LOCK TABLES t WRITE").await;
    let mut app = rig.app().await;
    assert_killed(
        app.error("SELECT * FROM t slow; INSERT INTO u VALUES (1)")
            .await,
        "r",
    );
    assert_eq!(app.value("SELECT COUNT(*) FROM u").await, "0");
}

async fn a_rule_cancels_while_the_server_is_at_max_connections(flavor: Flavor) {
    let rig = Rig::new(Db::private(flavor, &["--max-connections=10"]).await).await;
    rig.add("r", "action=kill enabled=0", "query_execution_time>0")
        .await;
    let (_gate, running) = rig.occupy().await;
    // The server keeps one more connection for an administrator, so fill it as one.
    let (direct, dba, mut fillers) = (rig.db.direct(), rig.db.server.dba(), Vec::new());
    let refusal = loop {
        match direct.try_connect(&dba).await {
            Ok(conn) => fillers.push(conn),
            Err(error) => break error,
        }
    };
    assert!(
        refusal.to_string().contains("Too many connections"),
        "{refusal}"
    );
    rig.wlm("wlm enable_rule name=r").await;
    assert_killed(running.error().await, "r");
}

on_each_server!(
    a_cancelled_read_ends_in_an_error_even_where_the_server_gives_a_row,
    a_cancelled_write_says_that_it_may_have_run_and_whether_a_transaction_is_open,
    a_cancelled_call_keeps_what_it_had_committed_and_is_not_run_again,
    a_write_is_reported_as_done_exactly_if_it_was_and_the_next_statement_is_unharmed,
    a_cancel_that_the_server_swallows_is_repeated,
    a_cancel_ends_the_rest_of_its_packet,
    a_rule_cancels_while_the_server_is_at_max_connections,
);
