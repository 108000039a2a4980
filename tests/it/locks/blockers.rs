//! Seeing the blocker, and the recipes that end it. Each test has a server on which nothing else waits.

use serde_json::Value;

use super::sessions::{TABLE, closed, listed, session};
use crate::support::*;

on_each_server!(
    a_forgotten_transaction_is_named_everywhere_and_the_recipe_ends_it,
    a_blocker_outside_the_proxy_is_listed_first_and_left_alone,
    the_recipe_cancels_ddl_only_once_others_pile_up_behind_it,
    a_running_blocker_loses_its_statement_and_keeps_its_session,
    sessions_are_listed_while_the_server_hangs,
);
on_mariadb!(where_the_server_names_no_blocker_no_rule_guesses_one);

/// The statement of docs/rules.md that adds this rule.
fn recipe(name: &str) -> &'static str {
    let page = include_str!("../../../docs/rules.md");
    let start = page.find(&format!("wlm add_rule name={name} ")).unwrap();
    page[start..].split(';').next().unwrap()
}

async fn waits_for(proxy: &Proxy, id: u32, expected: &str) {
    eventually(expected, async || {
        let live = proxy.wlm("wlm list_query").await;
        live.find("id", &id.to_string())
            .is_some_and(|row| &row["waits_for"] == expected)
    })
    .await;
}

async fn has_metric(proxy: &Proxy, line: &str) {
    eventually(line, async || {
        let page = proxy.get("/metrics").await.body;
        page.lines().any(|it| it == line)
    })
    .await;
}

async fn a_forgotten_transaction_is_named_everywhere_and_the_recipe_ends_it(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        db.run(TABLE).await;
        let proxy = db.proxy().http().start().await;
        let mut innocent = session(&proxy, &db.bi, "BEGIN; UPDATE t SET a = 5 WHERE id = 2").await;
        let forgotten = "BEGIN; UPDATE t SET a = 4711 WHERE id = 1; SELECT 1";
        let mut holder = session(&proxy, &db.bi, forgotten).await;
        let id = holder.id().to_string();
        let checkout = proxy.connect(&db.app).await;
        let checkout = checkout.start("UPDATE t SET a = a + 1 WHERE id = 1");

        let expected = format!("a row lock on {}.t; blocked by {id}", db.name);
        waits_for(&proxy, checkout.id, &expected).await;
        let sessions = proxy.wlm("wlm list_session").await;
        let pattern = "UPDATE t SET a = ? WHERE id = ?";
        for (column, value) in [
            ("id", &*id),
            ("user", &db.bi.name),
            ("source_ip", "127.0.0.1"),
            ("database", &db.name),
            ("proxied", "1"),
            ("state", "idle"),
            ("may_hold", "row locks, metadata locks"),
            ("blocked_sessions", "1"),
            ("blocked_by", "NULL"),
            ("resource_group", "default"),
            ("pattern", pattern),
        ] {
            assert_eq!(&sessions[0][column], value, "{column}");
        }
        assert!(sessions[0].number("transaction_ms") >= sessions[0].number("idle_ms"));
        assert_eq!(sessions[1].number("id"), i64::from(checkout.id));
        assert_eq!(
            [&sessions[1]["state"], &sessions[1]["blocked_by"]],
            ["running", &id]
        );
        assert_eq!(sessions[2].number("id"), i64::from(innocent.id()));
        assert_eq!(&sessions[2]["blocked_sessions"], "0");

        has_metric(&proxy, "wlm_root_blockers{state=\"idle\"} 1.0").await;
        has_metric(&proxy, "wlm_lock_waiters 1.0").await;
        let blamed = proxy
            .wlm("wlm list_pattern order_by=blocked_sessions")
            .await;
        assert_eq!(
            [&blamed[0]["pattern"], &blamed[0]["blocked_sessions"]],
            [pattern, "1"]
        );
        let json = proxy.get("/state.json").await.body;
        let state: Value = serde_json::from_str(&json).unwrap();
        let shown = &state["locks"]["blockers"][0];
        assert_eq!(
            (shown["id"].to_string(), &shown["pattern"]),
            (id, &pattern.into())
        );
        let trial = proxy
            .wlm("wlm test_rule predicate='session_blocked_count>0'")
            .await;
        assert_eq!(trial.column("statements"), ["1", "NULL"]);
        assert_eq!(&trial[0]["pattern"], pattern);

        proxy.wlm(recipe("idle_blocker")).await;
        checkout.rows().await;
        let error = holder.error("COMMIT").await;
        assert_eq!((error.code, &*error.state), (1152, "08S01"));
        assert_eq!(
            error.message,
            "wlm: session closed by rule 'idle_blocker' while idle; its transaction was rolled back"
        );
        innocent.run("COMMIT").await;
        assert_eq!(
            db.rows("SELECT a FROM t ORDER BY id").await.column("a"),
            ["1", "5"]
        );
        let event = closed(&proxy, &db.bi).await;
        assert_eq!(&event["pattern_hash"], &sessions[0]["pattern_hash"]);
        has_metric(
            &proxy,
            "wlm_refusals_total{group=\"default\",reason=\"rule_close\"} 1.0",
        )
        .await;
        has_metric(&proxy, "wlm_lock_waiters 0.0").await;
    })
    .await;
}

async fn a_blocker_outside_the_proxy_is_listed_first_and_left_alone(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        db.run(TABLE).await;
        let proxy = db.proxy().start().await;
        let mut outsider = db.direct().connect(&db.bi).await;
        outsider.run("BEGIN; UPDATE t SET a = 1 WHERE id = 1").await;
        let middle = session(&proxy, &db.app, "BEGIN; UPDATE t SET a = 2 WHERE id = 2").await;
        let middle = middle.start("UPDATE t SET a = 2 WHERE id = 1; COMMIT");
        let last = proxy.connect(&db.app).await;
        let last = last.start("UPDATE t SET a = 3 WHERE id = 2");
        let (table, root) = (format!("{}.t", db.name), outsider.id());
        let expected = format!("a row lock on {table}; blocked by {}; root blocker {root}", middle.id);
        waits_for(&proxy, last.id, &expected).await;

        let sessions = proxy.wlm("wlm list_session limit=3").await;
        assert_eq!(sessions.column("id"), [root, middle.id, last.id].map(|id| id.to_string()));
        assert_eq!(sessions.column("proxied"), ["0", "1", "1"]);
        assert_eq!(sessions.column("blocked_sessions"), ["2", "1", "0"]);
        assert_eq!([&sessions[0]["user"], &sessions[0]["state"]], [&db.bi.name, "idle"]);
        assert!(sessions[0].get("transaction_ms").is_some());

        proxy.wlm("wlm add_rule name=k action=kill predicate='session_idle_time>0 && session_blocked_count>0'").await;
        proxy.wlm("wlm add_rule name=seen action=log predicate='session_blocking_time>1500'").await;
        eventually("the rule to meet the blocker in the middle", async || {
            let rules = proxy.wlm("wlm list_rule_stat").await;
            rules.find("name", "seen").unwrap().number("hits") > 0
        })
        .await;
        outsider.run("COMMIT").await;
        middle.rows().await;
        last.rows().await;
    })
    .await;
}

async fn the_recipe_cancels_ddl_only_once_others_pile_up_behind_it(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        let is_mariadb = flavor == Flavor::MariaDb;
        if is_mariadb {
            db.run("INSTALL SONAME 'metadata_lock_info'").await;
        }
        db.run(TABLE).await;
        let proxy = db.proxy().start().await;
        proxy.wlm(recipe("stuck_ddl")).await;
        let mut reader = session(&proxy, &db.bi, "BEGIN; SELECT * FROM t").await;
        let alter = proxy
            .connect(&db.app)
            .await
            .start("ALTER TABLE t ADD b INT");
        let lock = format!("a table or metadata lock on {}.t", db.name);
        waits_for(
            &proxy,
            alter.id,
            &format!("{lock}; blocked by {}", reader.id()),
        )
        .await;
        listed(&proxy, alter.id, |it| {
            it["lock_wait_ms"].parse().is_ok_and(|ms: u32| ms > 3000)
        })
        .await;

        let mut shopper = proxy.connect(&db.app).await;
        assert_eq!(shopper.value("SELECT COUNT(*) FROM t").await, "2");
        let error = alter.error().await;
        assert!(error.message.contains("rule 'stuck_ddl'"), "{error}");
        reader.run("COMMIT").await;
        if is_mariadb {
            db.run("UNINSTALL SONAME 'metadata_lock_info'").await;
        }
    })
    .await;
}

async fn where_the_server_names_no_blocker_no_rule_guesses_one(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        db.run(TABLE).await;
        let proxy = db.proxy().start().await;
        proxy.wlm(recipe("stuck_ddl")).await;
        let mut reader = session(&proxy, &db.bi, "BEGIN; SELECT * FROM t").await;
        let alter = proxy
            .connect(&db.app)
            .await
            .start("ALTER TABLE t ADD b INT");
        let lock = format!("a table or metadata lock on {}.t", db.name);
        waits_for(
            &proxy,
            alter.id,
            &format!("{lock}; the server does not say whose"),
        )
        .await;
        let shopper = proxy.connect(&db.app).await.start("SELECT * FROM t");
        proxy
            .wlm("wlm add_rule name=k action=kill predicate='session_blocked_count>0'")
            .await;
        listed(&proxy, shopper.id, |it| {
            it["lock_wait_ms"].parse().is_ok_and(|ms: u32| ms > 3000)
        })
        .await;

        let sessions = proxy.wlm("wlm list_session limit=3").await;
        assert_eq!(
            sessions.column("blocked_by"),
            ["unknown", "unknown", "NULL"]
        );
        assert_eq!(sessions.column("blocked_sessions"), ["NULL"; 3]);
        assert_eq!(sessions[2].number("id"), i64::from(reader.id()));
        assert_eq!(&sessions[2]["may_hold"], "metadata locks");

        proxy.wlm(recipe("waiting_ddl")).await;
        let error = alter.error().await;
        assert!(error.message.contains("rule 'waiting_ddl'"), "{error}");
        shopper.rows().await;
        reader.run("COMMIT").await;
    })
    .await;
}

async fn a_running_blocker_loses_its_statement_and_keeps_its_session(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        db.run(TABLE).await;
        let proxy = db.proxy().start().await;
        let holder = session(&proxy, &db.bi, "BEGIN; UPDATE t SET a = 1").await;
        let holder = holder.start("SELECT SLEEP(600) FROM t");
        let victim = db.root().await.start("UPDATE t SET a = a + 10");
        let predicate = "session_blocking_time>200 && query_execution_time>0";
        proxy
            .wlm(&format!(
                "wlm add_rule name=k action=kill predicate='{predicate}'"
            ))
            .await;
        let (mut holder, result) = holder.finish().await;
        assert_eq!(server_error(result.unwrap_err()).code, 1317);
        holder.run("COMMIT").await;
        victim.rows().await;
        assert_eq!(db.value("SELECT MIN(a) FROM t").await, "11");
    })
    .await;
}

async fn sessions_are_listed_while_the_server_hangs(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        let proxy = db.proxy().start().await;
        let client = session(&proxy, &db.app, "BEGIN").await;
        let mut console = proxy.console().await;
        db.server.signal("STOP");
        let sessions = eventually_some("the last reading to be outdated", async || {
            let sessions = console.rows("wlm list_session").await;
            sessions[0]
                .get("blocked_sessions")
                .is_none()
                .then_some(sessions)
        })
        .await;
        db.server.signal("CONT");
        assert_eq!(sessions.column("id"), [client.id().to_string()]);
        assert!(sessions[0].get("transaction_ms").is_some());
    })
    .await;
}
