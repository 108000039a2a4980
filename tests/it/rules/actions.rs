//! KILL, LOG, EXEMPT, BLOCK_WITH_PROB and the timeouts, and pausing them all.

use mysql_async::BinlogStreamRequest;

use super::*;

async fn a_refused_write_never_runs_and_its_transaction_goes_on(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", "action=kill", "query_task_type=delete").await;
    let mut app = rig.app().await;
    app.run("BEGIN; INSERT INTO t VALUES (4)").await;
    let message = assert_killed(app.error("DELETE FROM t").await, "r");
    assert!(message.starts_with("wlm: not run: "), "{message}");
    assert_killed(
        app.error("INSERT INTO t VALUES (5); DELETE FROM t").await,
        "r",
    );
    app.run("COMMIT").await;
    assert_eq!(rig.db.rows(READ).await.column("a"), ["1", "2", "3", "4"]);
}

async fn log_records_a_match_without_its_literals_and_changes_nothing(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("watch_t", "action=log", "table=t").await;
    let mut app = rig.app().await;
    app.run("SELECT * FROM u").await;
    assert_eq!(rig.hits("watch_t").await, 0);
    assert_eq!(
        app.value("SELECT 'top-secret' FROM t LIMIT 1").await,
        "top-secret"
    );
    assert_eq!(rig.hits("watch_t").await, 1);

    let events = rig.wlm("wlm list_event").await;
    assert_eq!(
        &events.find("user", &rig.db.app.name).unwrap()["rule"],
        "watch_t"
    );
    let is_firing = |line: &str| line.contains("watch_t") && line.contains(&rig.db.app.name);
    eventually("the log line", async || rig.log().lines().any(is_firing)).await;
    assert!(!format!("{events:?}{}", rig.log()).contains("top-secret"));
}

async fn block_with_prob_refuses_its_share(db: Db) {
    let rig = Rig::new(db).await;
    let mut app = rig.app().await;
    // Chance leaves the middle range less than once in a million runs.
    for (share, expected) in [(0.0, 0..=0), (0.3, 28..=95), (1.0, 200..=200)] {
        let keys = format!(r#"action=block_with_prob attrs='{{"block":{{"prob":{share}}}}}'"#);
        rig.add("r", &keys, "table=t").await;
        let mut refused = 0;
        for _ in 0..200 {
            if let Err(error) = app.try_rows(READ).await {
                assert!(
                    error.code == OVER_LIMIT && error.message.contains("rule 'r'"),
                    "{error}"
                );
                refused += 1;
            }
        }
        assert!(
            expected.contains(&refused),
            "prob={share} refused {refused} of 200"
        );
        app.run("SELECT * FROM u").await;
        rig.delete("r").await;
    }
}

async fn query_timeout_cancels_only_the_statements_that_it_was_set_on(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", &set(r#""query_timeout":50"#), "user={bi}")
        .await;
    let (gate, older) = rig.occupy().await;
    let message = assert_killed(rig.bi().await.error(&gate.sql()).await, "r");
    assert!(message.contains("query_timeout=50ms"), "{message}");
    gate.open().await;
    assert_eq!(older.rows().await.value(), "1");
}

async fn an_exempt_backup_survives_a_time_limit(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("limit", "action=kill", "query_execution_time>100")
        .await;
    rig.add("backups", "action=exempt", "user={bi}").await;
    let mut locker = rig.db.root().await;
    locker.run("LOCK TABLES t WRITE").await;

    let mut dump = rig.tool(rig.db.flavor, "dump", &rig.db.bi);
    dump.args(["--no-tablespaces", "--skip-triggers"]);
    if rig.db.flavor == Flavor::MySql {
        dump.args(["--set-gtid-purged=OFF", "--loose-skip-masking-policies"]);
    }
    let dump = Process::spawn(dump.args([&rig.db.name, "t"]));
    rig.reviewed(1, "user={bi} && query_execution_time>250")
        .await;
    assert_killed(rig.app().await.error(READ).await, "limit");
    locker.run("UNLOCK TABLES").await;
    assert!(dump.exited().await.success().contains("(3)"));
}

async fn a_binlog_client_needs_no_exemption_from_a_time_limit(flavor: Flavor) {
    use futures_util::StreamExt;
    let rig = Rig::new(Db::private(flavor, &["--log-bin=binlog", "--server-id=1"]).await).await;
    rig.db
        .run(&format!("GRANT REPLICATION SLAVE ON *.* TO {}", rig.db.bi))
        .await;
    let mut replica = rig.bi().await;
    if flavor == Flavor::MariaDb {
        replica.run("SET @mariadb_slave_capability = 4").await;
    }
    let mut events = replica
        .get_binlog_stream(BinlogStreamRequest::new(7))
        .await
        .unwrap();
    within("the first event", events.next())
        .await
        .unwrap()
        .unwrap();

    rig.add("limit", "action=kill", "query_execution_time>100")
        .await;
    assert_killed(rig.app().await.error("SELECT SLEEP(60)").await, "limit");
    rig.db.run("CREATE TABLE after_the_limit (a INT)").await;
    loop {
        let event = within("an event", events.next()).await.unwrap().unwrap();
        if String::from_utf8_lossy(event.data()).contains("after_the_limit") {
            break;
        }
    }
    assert_eq!(rig.hits("limit").await, 1);
}

async fn while_paused_rules_and_history_count_but_nothing_is_stopped_until_resume(db: Db) {
    let mut rig = Rig::new(db).await;
    rig.add("r", "action=kill", "table=t").await;
    rig.add(
        "limit",
        "action=kill",
        "query_execution_time>0 && sql like %get_lock%",
    )
    .await;
    rig.wlm("wlm pause").await;
    rig.proxy.restart().await;

    let mut app = rig.app().await;
    assert_eq!(app.rows(READ).await.len(), 3);
    assert_eq!(
        (rig.hits("r").await, rig.pattern(READ).await.number("count")),
        (1, 1)
    );
    let (gate, running) = rig.occupy().await;
    eventually("the time limit to match", async || {
        rig.hits("limit").await == 1
    })
    .await;
    gate.open().await;
    assert_eq!(running.rows().await.value(), "1");

    let (_gate, running) = rig.occupy().await;
    eventually("the time limit to match again", async || {
        rig.hits("limit").await == 2
    })
    .await;
    rig.wlm("wlm resume").await;
    assert_killed(running.error().await, "limit");
    assert_killed(app.error(READ).await, "r");
}

on_each_server!(
    a_refused_write_never_runs_and_its_transaction_goes_on,
    log_records_a_match_without_its_literals_and_changes_nothing,
    block_with_prob_refuses_its_share,
    query_timeout_cancels_only_the_statements_that_it_was_set_on,
    an_exempt_backup_survives_a_time_limit,
    a_binlog_client_needs_no_exemption_from_a_time_limit,
    while_paused_rules_and_history_count_but_nothing_is_stopped_until_resume,
);
