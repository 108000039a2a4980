//! Automatic protection in front of real servers. `SLEEP` stands for work, so that one pattern can
//! be short or long at will.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::*;

const FOR_EVER: &str = "SELECT SLEEP(600)";

/// A protected proxy whose lane has one slot, and cannot adapt its way to more.
async fn protected(db: &Db) -> Proxy {
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm enable_protection long_query=500ms").await;
    proxy
        .wlm("wlm update_group name=default_long hard_concurrency_limit=1")
        .await;
    proxy
}

async fn send(proxy: &Proxy, user: &User, sql: &str) -> Pending {
    proxy.connect(user).await.start(sql)
}

/// Waits until the statement is in this state, in a group whose name starts so.
async fn comes_to(proxy: &Proxy, statement: &Pending, state: &str, group: &str) {
    eventually(
        &format!("statement {} to be {state} in {group}", statement.id),
        async || {
            let live = proxy.wlm("wlm list_query").await;
            let row = live.find("id", &statement.id.to_string());
            row.is_some_and(|row| {
                &row["state"] == state && row["resource_group"].starts_with(group)
            })
        },
    )
    .await;
}

/// Fills the lane, which also teaches the proxy that the pattern of [`FOR_EVER`] is long.
async fn fill_lane(proxy: &Proxy, db: &Db) -> Pending {
    let hog = send(proxy, &db.bi, FOR_EVER).await;
    comes_to(proxy, &hog, "running", "default_long.").await;
    hog
}

async fn cancel(db: &Db, statement: Pending) {
    db.run(&format!("KILL QUERY {}", statement.id)).await;
    let _ = statement.finish().await;
}

async fn lane(proxy: &Proxy, column: &str) -> i64 {
    proxy
        .wlm("wlm list_group")
        .await
        .find("name", "default_long")
        .unwrap()
        .number(column)
}

async fn export(proxy: &Proxy) -> String {
    proxy
        .wlm("wlm export")
        .await
        .iter()
        .map(|row| format!("{row:?}\n"))
        .collect()
}

async fn a_statement_that_turns_out_long_is_moved_and_the_next_like_it_waits(db: Db) {
    db.run("CREATE TABLE t (a INT) AS SELECT 7 AS a").await;
    let proxy = protected(&db).await;
    let hog = fill_lane(&proxy, &db).await;

    let next = send(&proxy, &db.app, "SELECT SLEEP(0)").await;
    comes_to(&proxy, &next, "queued", &format!("default_long.{}", db.app)).await;
    assert_eq!(db.running(next.id).await, None);
    assert_eq!(
        proxy.connect(&db.app).await.value("SELECT a FROM t").await,
        "7"
    );
    let explained = proxy
        .wlm(&format!("wlm explain database={} SELECT SLEEP(1)", db.name))
        .await;
    assert!(
        explained
            .column("value")
            .iter()
            .any(|value| value.starts_with("default_long.")),
        "{explained:?}"
    );

    assert!(!hog.is_finished(), "protection kills nothing");
    cancel(&db, hog).await;
    assert_eq!(next.rows().await.value(), "0");
}

async fn a_burst_of_new_heavy_patterns_is_contained_while_an_application_goes_on(db: Db) {
    db.run("CREATE TABLE t (a INT) AS SELECT 7 AS a").await;
    let proxy = protected(&db).await;
    let mut app = proxy.connect(&db.app).await;
    for _ in 0..10 {
        app.run("SELECT a FROM t").await;
    }
    let mut burst = Vec::new();
    for n in 0..20 {
        burst.push(send(&proxy, &db.app, &format!("{FOR_EVER} AS report{n}")).await);
    }
    eventually("the burst to be in the lane", async || {
        lane(&proxy, "running").await + lane(&proxy, "queued").await == 20
    })
    .await;
    let sleeping = format!(
        "SELECT 1 FROM {} WHERE user = '{}' AND info LIKE '%SLEEP%'",
        db.flavor.processlist(),
        db.app
    );
    // Three at first, and one more trial now and then if this machine is slow.
    let started = db.rows(&sleeping).await.len();
    assert!((3..10).contains(&started), "{started}");
    for n in 0..50 {
        assert_eq!(app.value(&format!("SELECT a AS page{n} FROM t")).await, "7");
    }
}

async fn hundreds_of_new_cheap_patterns_pass_a_lane_that_is_full(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = protected(&db).await;
    let _hog = fill_lane(&proxy, &db).await;
    // So that a stall of this machine makes none of them long.
    proxy
        .wlm("wlm update_group name=default long_query_time=1m")
        .await;
    let mut conns = Vec::new();
    for _ in 0..20 {
        conns.push(proxy.connect(&db.app).await);
    }
    let warm_ups = conns.iter_mut().enumerate().map(async |(client, conn)| {
        for n in 0..15 {
            conn.run(&format!("SELECT a AS c{client}_{n} FROM t")).await;
        }
    });
    futures_util::future::join_all(warm_ups).await;
    assert_eq!(
        (lane(&proxy, "running").await, lane(&proxy, "started").await),
        (1, 0)
    );
}

async fn a_pattern_that_has_become_cheap_leaves_the_lane(db: Db) {
    let proxy = protected(&db).await;
    cancel(&db, fill_lane(&proxy, &db).await).await;
    let mut conn = proxy.connect(&db.app).await;
    for _ in 0..5 {
        conn.run("SELECT SLEEP(0)").await;
    }
    assert_eq!(lane(&proxy, "started").await, 1);
}

async fn a_wait_for_a_lock_does_not_make_a_pattern_long(flavor: Flavor) {
    // The server's list of lock waits goes stale if several proxies read it.
    let db = Db::private(flavor, &[]).await;
    db.run("CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1, 0)")
        .await;
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm enable_protection").await;
    let mut holder = db.root().await;
    holder.run("BEGIN; UPDATE t SET a = 1 WHERE id = 1").await;
    let waiter = send(&proxy, &db.app, "UPDATE t SET a = 2 WHERE id = 1").await;
    eventually("the wait to be well past long_query", async || {
        let live = proxy.wlm("wlm list_query").await;
        live.iter()
            .any(|row| row.get("execution_ms").is_some() && row.number("execution_ms") > 1500)
    })
    .await;
    assert_eq!(lane(&proxy, "running").await, 0);
    holder.run("COMMIT").await;
    waiter.rows().await;
    proxy
        .connect(&db.app)
        .await
        .run("UPDATE t SET a = 3 WHERE id = 1")
        .await;
    assert_eq!(lane(&proxy, "started").await, 0);
}

async fn a_lock_holders_long_statement_waits_in_the_lane_and_an_exempt_one_does_not(
    Undisturbed(db): Undisturbed,
) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = protected(&db).await;
    let backup = db.user("backup").await;
    proxy
        .wlm(&format!(
            "wlm add_rule name=backup action=exempt predicate='user={backup}'"
        ))
        .await;
    let hog = fill_lane(&proxy, &db).await;

    let mut holder = proxy.connect(&db.app).await;
    holder.run("BEGIN; INSERT INTO t VALUES (1)").await;
    let report = holder.start("SELECT SLEEP(0.6)");
    comes_to(&proxy, &report, "queued", "default_long.").await;
    proxy.connect(&backup).await.run("SELECT SLEEP(1)").await;
    assert_eq!(lane(&proxy, "overdrafts").await, 0);
    cancel(&db, hog).await;
    report.rows().await;
}

async fn the_leafs_rules_and_time_limit_follow_a_statement_into_the_lane(db: Db) {
    let proxy = protected(&db).await;
    let hog = fill_lane(&proxy, &db).await;
    proxy.wlm("wlm add_rule name=r resource_group=default action=kill predicate='query_execution_time>0'").await;
    assert!(hog.error().await.message.contains("rule 'r'"));

    proxy
        .wlm("wlm delete_rule name=r; wlm update_group name=default max_execution_time=300ms")
        .await;
    let error = proxy.connect(&db.bi).await.error(FOR_EVER).await;
    assert!(error.message.contains("max_execution_time"), "{error}");
    assert_eq!(lane(&proxy, "started").await, 1);
}

async fn protection_takes_over_what_runs_and_lets_go_of_what_waits(db: Db) {
    let proxy = db.proxy().start().await;
    let hog = send(&proxy, &db.bi, FOR_EVER).await;
    comes_to(&proxy, &hog, "running", "default").await;
    proxy.wlm("wlm enable_protection fair_by=database; wlm update_group name=default_long hard_concurrency_limit=1").await;
    comes_to(
        &proxy,
        &hog,
        "running",
        &format!("default_long.{}", db.name),
    )
    .await;

    let next = send(&proxy, &db.app, "SELECT SLEEP(0)").await;
    comes_to(&proxy, &next, "queued", "default_long.").await;
    proxy.wlm("wlm disable_protection").await;
    assert_eq!(next.rows().await.value(), "0");
}

async fn the_lane_grows_when_there_are_no_short_statements(db: Db) {
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm enable_protection").await;
    let mut reports = vec![fill_lane(&proxy, &db).await];
    for _ in 0..3 {
        reports.push(send(&proxy, &db.bi, FOR_EVER).await);
    }
    eventually("all to run in the lane", async || {
        lane(&proxy, "running").await == 4
    })
    .await;
    assert_eq!(lane(&proxy, "overdrafts").await, 0);
}

/// With no short statements and no run that ends, the limit itself would need minutes to get to 24.
async fn statements_that_the_server_shows_waiting_take_none_of_the_adaptive_limit(db: Db) {
    let mut calls = vec![FOR_EVER];
    if db.flavor == Flavor::MariaDb {
        calls.push("SELECT MASTER_GTID_WAIT('7-7-7', 600)");
    }
    for sql in calls {
        let proxy = db.proxy().start().await;
        proxy.wlm("wlm enable_protection").await;
        proxy
            .wlm("wlm update_group name=default_long hard_concurrency_limit=24")
            .await;
        let mut calls = Vec::new();
        for _ in 0..26 {
            calls.push(send(&proxy, &db.bi, sql).await);
        }
        eventually("the hard limit to be reached", async || {
            running_of(&proxy, 26).await == 24
        })
        .await;
        proxy
            .wlm("wlm add_rule name=r action=kill predicate='query_execution_time>0'")
            .await;
        for call in calls {
            call.error().await;
        }
    }
}

async fn disabling_removes_exactly_what_enabling_added(db: Db) {
    let mut proxy = db.proxy().start().await;
    proxy.wlm("wlm add_group name=bi scheduling_policy=query_priority; wlm add_group name=bi.adhoc hard_concurrency_limit=4").await;
    proxy
        .wlm("wlm add_group name=t; wlm add_group name='t.${DATABASE}' hard_concurrency_limit=2")
        .await;
    let before = export(&proxy).await;
    for (leaf, lane, limit) in [
        ("default", "default_long", None),
        ("bi.adhoc", "bi.adhoc_long", Some("4")),
        ("t.${DATABASE}", "t.DATABASE_long", None),
    ] {
        proxy
            .wlm(&format!("wlm enable_protection resource_group='{leaf}'"))
            .await;
        proxy
            .wlm(&format!("wlm update_group name={lane} max_queued=77"))
            .await;
        proxy
            .wlm(&format!(
                "wlm enable_protection resource_group='{leaf}' long_query=250 fair_by=DATABASE"
            ))
            .await;
        // Keys that are left out stay as they are.
        proxy
            .wlm(&format!("wlm enable_protection resource_group='{leaf}'"))
            .await;
        proxy.restart().await;
        let groups = proxy.wlm("wlm list_group").await;
        let row = groups.find("name", lane).unwrap();
        assert_eq!(
            (
                &row["adaptive_concurrency"],
                &row["max_queued"],
                row.get("hard_concurrency_limit")
            ),
            ("1", "77", limit)
        );
        let exported = export(&proxy).await;
        assert!(
            exported.contains("long_query_time=250ms") && !exported.contains("${USER}"),
            "{exported}"
        );
        proxy
            .wlm(&format!("wlm disable_protection resource_group='{leaf}'"))
            .await;
        assert_eq!(export(&proxy).await, before);
    }
}

async fn what_cannot_be_protected_is_refused_with_the_reason(db: Db) {
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm add_group name=bi; wlm add_group name=bi.a; wlm add_group name=bi.b long_query_group=bi.a").await;
    proxy
        .wlm("wlm add_group name=x; wlm add_group name=x_long")
        .await;
    let before = export(&proxy).await;
    for (statement, reason) in [
        ("enable_protection resource_group=bi", "has children"),
        ("enable_protection resource_group=nowhere", "does not exist"),
        (
            "enable_protection resource_group=x",
            "'x_long' already exists",
        ),
        ("enable_protection fair_by=host", "user or database"),
        (
            "enable_protection long_query=soon",
            "'soon' is not a number",
        ),
        ("disable_protection", "is not protected"),
        ("disable_protection resource_group=bi.b", "did not set up"),
    ] {
        let error = proxy
            .try_wlm(&format!("wlm {statement}"))
            .await
            .unwrap_err();
        assert!(error.message.contains(reason), "{statement}: {error}");
    }
    assert_eq!(export(&proxy).await, before);
}

async fn for_a_leaf_of_the_file_the_error_says_what_to_add_and_that_works(db: Db) {
    let mut file = json!({
        "rootGroups": [{"name": "all", "hardConcurrencyLimit": 50, "maxQueued": 100}],
        "selectors": [{"group": "all"}],
    });
    let proxy = db.proxy().groups(&file).start().await;
    let message = proxy
        .try_wlm("wlm enable_protection resource_group=all")
        .await
        .unwrap_err()
        .message;
    let (keys, group) = message
        .split_once("give it ")
        .unwrap()
        .1
        .split_once(" and add to rootGroups: ")
        .unwrap();
    let mut keys = serde_json::from_str(&format!("{{{keys}}}")).unwrap();
    file["rootGroups"][0]
        .as_object_mut()
        .unwrap()
        .append(&mut keys);
    file["rootGroups"]
        .as_array_mut()
        .unwrap()
        .push(serde_json::from_str::<Value>(group).unwrap());
    proxy.write_groups(&file);
    proxy.wlm("wlm reload").await;

    let hog = send(&proxy, &db.bi, FOR_EVER).await;
    comes_to(&proxy, &hog, "running", &format!("all_long.{}", db.bi)).await;
}

/// Waits until `count` statements are in the lane, and says how many of them run.
async fn running_of(proxy: &Proxy, count: i64) -> i64 {
    eventually_some("all to be in the lane", async || {
        let groups = proxy.wlm("wlm list_group").await;
        let lane = groups.find("name", "default_long").unwrap();
        (lane.number("running") + lane.number("queued") == count).then(|| lane.number("running"))
    })
    .await
}

async fn connect_all(proxy: &Proxy, user: &User, count: usize, sql: &str) -> Vec<Conn> {
    let mut conns = Vec::new();
    for _ in 0..count {
        conns.push(proxy.connect(user).await);
    }
    // Spread over slow logins, these would be the steady arrivals of a pool.
    for conn in &mut conns {
        conn.run(sql).await;
    }
    conns
}

async fn long_statements_past_half_of_a_pool_are_refused_but_a_lock_holder_waits(
    Undisturbed(db): Undisturbed,
) {
    const CHECKOUT: &str = "SELECT a FROM t";
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = protected(&db).await;
    let _hog = fill_lane(&proxy, &db).await;
    let mut pool = connect_all(&proxy, &db.app, 6, CHECKOUT).await;
    let mut holder = pool.pop().unwrap();
    let mut waiters = Vec::new();
    // The pool lends its next connection for reports too, once checkouts have come steadily.
    let (mut conn, since) = (pool.pop().unwrap(), Instant::now());
    while since.elapsed() < Duration::from_secs(4) {
        conn.run(CHECKOUT).await;
        if since.elapsed() > Duration::from_secs(3) && waiters.is_empty() {
            waiters.extend(pool.drain(..3).map(|it| it.start(FOR_EVER)));
            running_of(&proxy, 4).await;
        }
    }
    let error = conn.error(FOR_EVER).await;
    assert_eq!(error.code, 1226);
    assert!(
        error
            .message
            .contains("hold 3 of the 6 connections of this pool"),
        "{error}"
    );

    holder.run("BEGIN; INSERT INTO t VALUES (1)").await;
    let holder = holder.start(FOR_EVER);
    eventually(
        "the newest waiter to make room for the holder",
        async || {
            conn.run(CHECKOUT).await;
            waiters.iter().any(Pending::is_finished)
        },
    )
    .await;
    comes_to(&proxy, &holder, "queued", "default_long.").await;
}

async fn a_dashboards_reports_all_wait(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = protected(&db).await;
    let _hog = fill_lane(&proxy, &db).await;
    let tool = connect_all(&proxy, &db.app, 8, "SELECT a FROM t").await;
    let reports: Vec<_> = tool.into_iter().map(|it| it.start(FOR_EVER)).collect();
    eventually("all to have waited for long", async || {
        let live = proxy.wlm("wlm list_query").await;
        live.iter()
            .filter(|row| row.number("queued_ms") > 1500)
            .count()
            == reports.len()
    })
    .await;
}

async fn at_most_four_runs_escape_when_a_pattern_or_a_packet_turns_heavy(db: Db) {
    db.run("CREATE TABLE t (a INT) AS SELECT 7 AS a").await;
    for rest in ["", "; SELECT FOUND_ROWS()", "; SELECT a FROM t"] {
        let proxy = protected(&db).await;
        let _hog = fill_lane(&proxy, &db).await;
        let sql = |seconds| format!("SELECT SLEEP({seconds}) FROM t{rest}");
        let conns = connect_all(&proxy, &db.app, 12, &sql(0)).await;
        let _heavy: Vec<_> = conns.into_iter().map(|it| it.start(&sql(600))).collect();
        assert_eq!(running_of(&proxy, 13).await, 1 + 4, "{rest}");
        eventually("the rest to have waited for long", async || {
            let live = proxy.wlm("wlm list_query").await;
            live.iter()
                .filter(|row| &row["state"] == "queued" && row.number("queued_ms") > 2500)
                .count()
                == 8
        })
        .await;
        assert_eq!(
            proxy.connect(&db.app).await.value("SELECT a FROM t").await,
            "7"
        );
    }
}

async fn a_slow_tenant_waits_and_the_others_of_its_pattern_do_not(db: Db) {
    let proxy = protected(&db).await;
    let _hog = fill_lane(&proxy, &db).await;
    let sql = |tenant| format!("SELECT SLEEP(IF({tenant} = 7, 0.7, 0)) AS orders");
    let mut conn = proxy.connect(&db.app).await;
    for tenant in [1, 2, 3, 4, 5, 6, 7, 8, 9, 7] {
        conn.run(&sql(tenant)).await;
    }
    let slow = send(&proxy, &db.app, &sql(7)).await;
    comes_to(&proxy, &slow, "queued", "default_long.").await;
    conn.run(&sql(1)).await;
    assert!(!slow.is_finished());
}

async fn a_pattern_whose_only_run_was_slow_gets_another_trial(db: Db) {
    let proxy = protected(&db).await;
    let _hog = fill_lane(&proxy, &db).await;
    let mut conn = proxy.connect(&db.app).await;
    conn.run("SELECT SLEEP(0.7) AS cold").await;
    assert_eq!(conn.value("SELECT SLEEP(0) AS cold").await, "0");
}

async fn the_lane_starts_quicker_work_first(db: Db) {
    const CHECKOUT: &str = "SELECT SLEEP(0.6) AS checkout";
    let proxy = protected(&db).await;
    connect_all(&proxy, &db.bi, 2, CHECKOUT).await;
    let hog = fill_lane(&proxy, &db).await;
    let report = send(&proxy, &db.bi, FOR_EVER).await;
    comes_to(&proxy, &report, "queued", "default_long.").await;
    let checkout = send(&proxy, &db.bi, CHECKOUT).await;
    eventually("the hog to have shown how long its like take", async || {
        let live = proxy.wlm("wlm list_query").await;
        live.find("id", &checkout.id.to_string())
            .is_some_and(|row| row.number("queued_ms") > 2000)
    })
    .await;
    cancel(&db, hog).await;
    checkout.rows().await;
    comes_to(&proxy, &report, "running", "default_long.").await;
}

on_each_server!(
    long_statements_past_half_of_a_pool_are_refused_but_a_lock_holder_waits,
    a_dashboards_reports_all_wait,
    statements_that_the_server_shows_waiting_take_none_of_the_adaptive_limit,
    at_most_four_runs_escape_when_a_pattern_or_a_packet_turns_heavy,
    a_slow_tenant_waits_and_the_others_of_its_pattern_do_not,
    a_pattern_whose_only_run_was_slow_gets_another_trial,
    the_lane_starts_quicker_work_first,
    a_statement_that_turns_out_long_is_moved_and_the_next_like_it_waits,
    a_burst_of_new_heavy_patterns_is_contained_while_an_application_goes_on,
    a_wait_for_a_lock_does_not_make_a_pattern_long,
    a_lock_holders_long_statement_waits_in_the_lane_and_an_exempt_one_does_not,
    the_leafs_rules_and_time_limit_follow_a_statement_into_the_lane,
);

on_mariadb!(
    hundreds_of_new_cheap_patterns_pass_a_lane_that_is_full,
    a_pattern_that_has_become_cheap_leaves_the_lane,
    protection_takes_over_what_runs_and_lets_go_of_what_waits,
    the_lane_grows_when_there_are_no_short_statements,
    disabling_removes_exactly_what_enabling_added,
    what_cannot_be_protected_is_refused_with_the_reason,
    for_a_leaf_of_the_file_the_error_says_what_to_add_and_that_works,
);
