use serde_json::json;

use super::*;

async fn a_second_report_waits_for_the_first_while_others_pass(db: Db) {
    let tree = json!({
        "rootGroups": [{"name": "all", "hardConcurrencyLimit": 10, "maxQueued": 10, "subGroups": [
            {"name": "bi", "hardConcurrencyLimit": 1, "maxQueued": 1},
            {"name": "rest", "hardConcurrencyLimit": 10},
        ]}],
        "selectors": [{"user": db.bi.name, "group": "all.bi"}, {"group": "all.rest"}],
    });
    let proxy = db.proxy().groups(tree).start().await;
    let mut gate = db.gate().await;
    let first = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    let second = proxy.connect(&db.bi).await;
    let id = second.id();
    let second = second.start("SELECT SLEEP(0)");
    eventually("the second to queue", async || {
        figure(&proxy, "all.bi", "queued").await == 1
    })
    .await;

    assert_eq!(db.running(id).await, None);
    let live = proxy.wlm("wlm list_query").await;
    let waits_for = &live.find("id", &id.to_string()).unwrap()["waits_for"];
    assert!(
        waits_for.contains("'all.bi' has 1 of 1 slots busy"),
        "{waits_for}"
    );

    let mut third = proxy.connect(&db.bi).await;
    let full = third.error("SELECT SLEEP(0)").await;
    assert_eq!((full.code, &*full.state), (1226, "42000"));
    assert!(
        full.message.starts_with("wlm: not run:") && full.message.contains("'all.bi'"),
        "{full}"
    );
    // Neither trivial nor control statements need a slot.
    assert_eq!(third.value("SELECT 1").await, "1");
    third.run("BEGIN; SET NAMES utf8mb4; COMMIT").await;
    assert_eq!(
        proxy.connect(&db.app).await.value("SELECT SLEEP(0)").await,
        "0"
    );

    gate.open().await;
    assert_eq!(first.rows().await.value(), "1");
    assert_eq!(second.rows().await.value(), "0");
}

async fn two_hundred_clients_never_run_more_than_four(db: Db) {
    install_meter(&db).await;
    let proxy = limited(&db, "hard_concurrency_limit=0").await;
    let mut load = Load::default();
    load.add(&proxy, &db.bi, 200, "CALL work(0)").await;
    settles(&proxy, 0, 200).await;
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=4")
        .await;
    let answered = load.finish().await;
    assert_eq!(
        (meter(&db, 0, "peak").await, meter(&db, 0, "runs").await),
        (4, answered)
    );
    settles(&proxy, 0, 0).await;
}

async fn weights_of_one_to_three_share_the_server_so(db: Db) {
    install_meter(&db).await;
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_group name=g hard_concurrency_limit=0 scheduling_policy=weighted_fair")
        .await;
    let mut load = Load::default();
    for (name, weight, user, sql) in [
        ("a", 1, &db.app, "CALL work(0)"),
        ("b", 3, &db.bi, "CALL work(1)"),
    ] {
        proxy
            .wlm(&format!(
                "wlm add_group name=g.{name} scheduling_weight={weight}"
            ))
            .await;
        proxy
            .wlm(&format!("wlm add_selector group=g.{name} user={user}"))
            .await;
        load.add(&proxy, user, 16, sql).await;
    }
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=4")
        .await;
    eventually("enough runs", async || meter(&db, 0, "runs").await >= 150).await;
    let runs = db.rows("SELECT runs FROM meter ORDER BY lane").await;
    load.finish().await;
    let ratio = runs[1].number("runs") as f64 / runs[0].number("runs") as f64;
    assert!((2.7..=3.3).contains(&ratio), "{ratio}");
}

async fn a_waiter_times_out_and_its_session_goes_on(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=0 max_queued_time=50ms").await;
    db.run("CREATE TABLE t (a INT)").await;
    let mut bi = proxy.connect(&db.bi).await;
    let error = bi.error("INSERT INTO t VALUES (1)").await;
    assert_eq!(error.code, 1226);
    assert!(error.message.contains("max_queued_time=50ms"), "{error}");
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=1")
        .await;
    assert_eq!(bi.value("SELECT COUNT(*) FROM t").await, "0");
}

async fn a_batch_takes_one_slot_in_its_tightest_group(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_group name=g hard_concurrency_limit=0")
        .await;
    proxy
        .wlm("wlm add_selector group=g query_type=DELETE")
        .await;
    db.run("CREATE TABLE t (a INT)").await;
    let batch = proxy
        .connect(&db.app)
        .await
        .start("INSERT INTO t VALUES (1); DELETE FROM t WHERE a = 2");
    settles(&proxy, 0, 1).await;
    assert_eq!(db.value("SELECT COUNT(*) FROM t").await, "0");
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=1")
        .await;
    batch.rows().await;
    assert_eq!(
        (
            figure(&proxy, "g", "started").await,
            figure(&proxy, "default", "started").await
        ),
        (1, 0)
    );
}

async fn a_waiter_outlives_the_servers_wait_timeout(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=0").await;
    let mut bi = proxy.connect(&db.bi).await;
    bi.run("SET wait_timeout = 2").await;
    let waiter = bi.start("SELECT SLEEP(0)");
    let mut idle = db.direct().connect(&db.bi).await;
    idle.run("SET wait_timeout = 3").await;
    eventually("the server to close an idle session", async || {
        !db.is_connected(idle.id()).await
    })
    .await;
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=1")
        .await;
    assert_eq!(waiter.rows().await.value(), "0");
}

/// Each way to a short timeout is one that the proxy cannot see.
async fn a_waiter_outlives_every_idle_timeout_and_finds_its_session_as_it_left_it(flavor: Flavor) {
    let db = Db::private(
        flavor,
        &["--init-connect=SET wait_timeout = IF(USER() LIKE 'bi%', 1, 600)"],
    )
    .await;
    db.run("CREATE TABLE t (a TINYINT); INSERT INTO t VALUES (1), (2), (3)")
        .await;
    let proxy = limited(&db, "").await;
    proxy
        .wlm("wlm add_group name=shut hard_concurrency_limit=0")
        .await;
    proxy.wlm("wlm add_rule name=r action=resubmit_resource_group attrs='{\"resubmit\":{\"resource_group\":\"shut\"}}' predicate='sql like %waits%'").await;
    let timeouts = "SET wait_timeout = 600, idle_transaction_timeout = 1, idle_readonly_transaction_timeout = 1";
    let mut cases = vec![
        (vec!["UPDATE t SET a = a + 1"], "ROW_COUNT()", "3"),
        (
            vec!["SELECT SQL_CALC_FOUND_ROWS a FROM t LIMIT 1"],
            "FOUND_ROWS()",
            "3",
        ),
    ];
    if flavor == Flavor::MariaDb {
        cases.push((
            vec![timeouts, "BEGIN", "SELECT * FROM t"],
            "@@in_transaction",
            "1",
        ));
    }
    let mut waiters = Vec::new();
    for (statements, function, value) in cases {
        let mut bi = proxy.connect(&db.bi).await;
        for sql in statements {
            bi.run(sql).await;
        }
        waiters.push((
            bi.start(&format!("SELECT {function} AS waits FROM t LIMIT 1")),
            value,
        ));
    }
    eventually("them to wait for three seconds", async || {
        let queries = proxy.wlm("wlm list_query").await;
        queries.len() == waiters.len() && queries.iter().all(|it| it.number("queued_ms") > 3000)
    })
    .await;
    proxy
        .wlm("wlm update_group name=shut hard_concurrency_limit=9")
        .await;
    for (waiter, value) in waiters {
        assert_eq!(waiter.rows().await.value(), value);
    }
}

on_each_server!(
    a_waiter_outlives_every_idle_timeout_and_finds_its_session_as_it_left_it,
    a_second_report_waits_for_the_first_while_others_pass,
    two_hundred_clients_never_run_more_than_four,
    weights_of_one_to_three_share_the_server_so,
    a_waiter_times_out_and_its_session_goes_on,
    a_batch_takes_one_slot_in_its_tightest_group,
    a_waiter_outlives_the_servers_wait_timeout,
);
