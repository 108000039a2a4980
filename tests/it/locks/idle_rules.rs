//! Rules with a `session_` property, and what counts as idle.

use std::io::Write;
use std::process::Stdio;

use mysql_async::BinlogStreamRequest;

use super::sessions::{TABLE, closed, listed, session};
use crate::support::raw::{Command, frames};
use crate::support::*;

on_each_server!(
    a_ping_does_not_keep_a_session_but_work_on_the_wire_does,
    only_a_session_rule_closes_and_it_spares_the_exempt_and_other_groups,
    a_log_rule_fires_once_per_idle_period_and_a_pause_closes_nothing,
    the_error_says_what_was_lost_and_the_stock_client_shows_it,
    a_session_rule_meets_a_queued_statement,
    the_list_follows_the_database_and_a_reset,
    a_rule_needs_only_the_grants_that_it_uses,
);

async fn add(proxy: &Proxy, name: &str, action: &str, predicate: &str) {
    let add = format!("wlm add_rule name={name} action={action} predicate='{predicate}'");
    proxy.wlm(&add).await;
}

/// Closes idle sessions, but not the test's own.
async fn close_idle(db: &Db, proxy: &Proxy, predicate: &str) {
    add(
        proxy,
        "k",
        "kill",
        &format!("user!={} && {predicate}", db.admin),
    )
    .await;
}

async fn hits(proxy: &Proxy, rule: &str) -> i64 {
    let rules = proxy.wlm("wlm list_rule_stat").await;
    rules.find("name", rule).unwrap().number("hits")
}

async fn is_gone(db: &Db, id: u32) {
    eventually("the server to lose the session", async || {
        !db.is_connected(id).await
    })
    .await;
}

/// Returns when every session has been looked at since its idle time passed the rule's limit.
async fn outlast_two_witnesses(db: &Db, proxy: &Proxy, user: &User) {
    for _ in 0..2 {
        let witness = proxy.raw(user).await;
        is_gone(db, witness.id()).await;
    }
}

async fn a_ping_does_not_keep_a_session_but_work_on_the_wire_does(db: Db) {
    db.run(TABLE).await;
    let proxy = db.proxy().start().await;

    let mut replica = proxy.connect(&db.server.dba()).await;
    replica.run("SET @mariadb_slave_capability = 4").await;
    let replica_id = replica.id();
    let _stream = replica
        .get_binlog_stream(BinlogStreamRequest::new(replica_id + 100))
        .await
        .unwrap();

    let mut uploader = proxy.raw(&db.app).await;
    let packet = frames(0, &uploader.query_payload("SELECT COUNT(*) FROM t"));
    uploader.write(&packet[..10]).await;

    db.run("CREATE TABLE locked (a INT)").await;
    let mut locker = db.root().await;
    locker.run("LOCK TABLES locked READ").await;
    // Only an exclusive metadata lock, or a request for one, holds up a prepare.
    let truncate = db.root().await.start("TRUNCATE locked");
    let state = format!(
        "SELECT state FROM {} WHERE id = {}",
        db.flavor.processlist(),
        truncate.id
    );
    eventually("the DDL to wait", async || {
        db.value(&state).await.contains("metadata lock")
    })
    .await;
    let mut preparer = proxy.raw(&db.app).await;
    preparer.send_command(b"\x16SELECT * FROM locked").await;

    let mut gate = db.gate().await;
    let runner = proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    for id in [replica_id, uploader.id(), preparer.id()] {
        listed(&proxy, id, |it| &it["state"] == "command").await;
    }

    let mut pinger = proxy.raw(&db.bi).await;
    close_idle(&db, &proxy, "session_idle_time>500").await;
    within("the pinging session to be closed", async {
        while pinger.command(&[Command::COM_PING as u8]).await[0].is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    })
    .await;
    outlast_two_witnesses(&db, &proxy, &db.bi).await;

    assert!(db.is_connected(replica_id).await);
    uploader.write(&packet[10..]).await;
    assert!(!uploader.receive().await.is_error());
    locker.run("UNLOCK TABLES").await;
    assert!(!preparer.receive().await.is_error());
    gate.open().await;
    runner.rows().await;
}

async fn only_a_session_rule_closes_and_it_spares_the_exempt_and_other_groups(db: Db) {
    db.run(TABLE).await;
    let (backup, elsewhere) = (db.user("backup").await, db.user("elsewhere").await);
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm add_group name=g").await;
    proxy
        .wlm("wlm add_selector group=g user='(app|backup).*'")
        .await;
    let mut spared = Vec::new();
    for user in [&backup, &elsewhere] {
        spared.push(session(&proxy, user, "BEGIN; SELECT * FROM t").await);
        spared.push(proxy.connect(user).await);
    }
    let doomed = session(&proxy, &db.app, "BEGIN; SELECT * FROM t").await;
    add(&proxy, "backups", "exempt", &format!("user={backup}")).await;
    add(&proxy, "statements", "kill", &format!("user={elsewhere}")).await;
    proxy
        .wlm(
            "wlm add_rule name=later action=kill predicate='session_idle_time>0' valid_begin='+1h'",
        )
        .await;
    proxy
        .wlm("wlm add_rule name=k action=kill resource_group=g predicate='session_idle_time>200'")
        .await;

    is_gone(&db, doomed.id()).await;
    outlast_two_witnesses(&db, &proxy, &db.app).await;
    for conn in &mut spared {
        conn.run("COMMIT").await;
    }
}

async fn a_log_rule_fires_once_per_idle_period_and_a_pause_closes_nothing(db: Db) {
    db.run(TABLE).await;
    let proxy = db.proxy().start().await;
    let of_app = format!("user={} && table=t && session_idle_time", db.app);
    add(&proxy, "seen", "log", &format!("{of_app}>0")).await;
    let mut app = proxy.connect(&db.app).await;
    for period in 1..=2 {
        app.run("SELECT * FROM t").await;
        listed(&proxy, app.id(), |it| it.number("idle_ms") > 2500).await;
        eventually("the rule to fire", async || {
            hits(&proxy, "seen").await == period
        })
        .await;
    }

    proxy.wlm("wlm pause").await;
    add(&proxy, "k", "kill", &format!("{of_app}>0")).await;
    eventually("a hit", async || hits(&proxy, "k").await == 1).await;
    let idle = listed(&proxy, app.id(), |_| true).await.number("idle_ms");
    listed(&proxy, app.id(), |it| it.number("idle_ms") > idle + 1500).await;
    assert_eq!(
        [hits(&proxy, "seen").await, hits(&proxy, "k").await],
        [2, 1]
    );
    proxy.wlm("wlm resume").await;
    assert_eq!(&closed(&proxy, &db.app).await["rule"], "k");
}

async fn the_error_says_what_was_lost_and_the_stock_client_shows_it(db: Db) {
    db.run(TABLE).await;
    let proxy = db.proxy().start().await;
    let xid = db.unique("x");
    let cases = [
        ("SELECT * FROM t".into(), "while idle"),
        (
            "BEGIN; UPDATE t SET a = 1 WHERE id = 1".into(),
            "its transaction was rolled back",
        ),
        (
            format!("DO GET_LOCK('{xid}', 0)"),
            "its locks were released",
        ),
        (
            format!(
                "XA START '{xid}'; UPDATE t SET a = 2 WHERE id = 2; XA END '{xid}'; XA PREPARE '{xid}'"
            ),
            "stays on the server (see XA RECOVER)",
        ),
    ];
    let mut sessions = Vec::new();
    for (sql, _) in &cases {
        sessions.push(session(&proxy, &db.app, sql).await);
    }
    close_idle(&db, &proxy, "table=t && session_idle_time>100").await;
    add(
        &proxy,
        "named",
        "kill",
        "pattern like %get_lock% && session_idle_time>100",
    )
    .await;
    for (conn, (_, ending)) in sessions.iter_mut().zip(&cases) {
        is_gone(&db, conn.id()).await;
        let error = conn.error("SELECT 1").await;
        assert!(error.message.ends_with(ending), "{error}");
    }
    db.run(&format!("XA COMMIT '{xid}'")).await;
    assert_eq!(
        db.rows("SELECT a FROM t ORDER BY id").await.column("a"),
        ["0", "2"]
    );
    assert_eq!(
        db.value(&format!("SELECT IS_FREE_LOCK('{xid}')")).await,
        "1"
    );

    let mut cli = proxy.cli(db.flavor, &db.bi);
    let mut cli = cli
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = cli.stdin.take().unwrap();
    input.write_all(b"BEGIN;\nUPDATE t SET a = 9;\n").unwrap();
    closed(&proxy, &db.bi).await;
    input.write_all(b"COMMIT;\n").unwrap();
    drop(input);
    let said = String::from_utf8(cli.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("closed by rule 'k'"), "{said}");
}

async fn a_session_rule_meets_a_queued_statement(db: Db) {
    db.run(TABLE).await;
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_group name=g hard_concurrency_limit=0")
        .await;
    proxy
        .wlm(&format!("wlm add_selector group=g user={}", db.bi))
        .await;
    let outside = proxy.connect(&db.bi).await.start("SELECT * FROM t");
    let inside = session(&proxy, &db.bi, "BEGIN")
        .await
        .start("SELECT * FROM t");
    listed(&proxy, inside.id, |it| &it["state"] == "queued").await;
    add(
        &proxy,
        "k",
        "kill",
        "session_transaction_time>100 && query_queued_time>0",
    )
    .await;
    assert_eq!(
        inside.error().await.message,
        "wlm: not run: killed by rule 'k'"
    );
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=1")
        .await;
    outside.rows().await;
}

async fn the_list_follows_the_database_and_a_reset(db: Db) {
    db.run(TABLE).await;
    let proxy = db.proxy().start().await;
    let mut login = Login::new(&db.app);
    login.attributes = vec![("program_name".into(), "shop".into())];
    let mut raw = login.at(&proxy).await;
    let shows = async |raw: &Raw, expected: [&str; 4]| {
        let columns = ["source", "database", "may_hold", "pattern"];
        listed(&proxy, raw.id(), |it| {
            columns.map(|name| &it[name]) == expected
        })
        .await;
    };
    shows(&raw, ["shop", &db.name, "NULL", "NULL"]).await;
    raw.query("LOCK TABLES t READ").await;
    raw.query("SELECT a FROM t").await;
    raw.query("USE information_schema").await;
    shows(
        &raw,
        [
            "shop",
            "information_schema",
            "table locks",
            "SELECT a FROM t",
        ],
    )
    .await;
    raw.command(&[&[Command::COM_INIT_DB as u8], db.name.as_bytes()].concat())
        .await;
    raw.command(&[Command::COM_RESET_CONNECTION as u8]).await;
    shows(&raw, ["shop", &db.name, "NULL", "NULL"]).await;
    login.change_user(&mut raw, "information_schema").await;
    shows(&raw, ["shop", "information_schema", "NULL", "NULL"]).await;
}

async fn a_rule_needs_only_the_grants_that_it_uses(db: Db) {
    let control = db.user("control").await;
    let proxy = db.proxy().backend(&db.server.url(&control)).start().await;
    let try_add = async |action: &str, predicate: &str| {
        let add = format!("wlm add_rule name=r action={action} predicate='{predicate}'");
        proxy.try_wlm(&add).await.map(drop).map_err(|it| it.message)
    };
    let error = try_add("kill", "session_transaction_time>1h")
        .await
        .unwrap_err();
    assert!(error.contains("cannot cancel"), "{error}");
    let mut error = String::new();
    for property in [
        "session_blocking_time",
        "session_blocked_count",
        "query_lock_wait_time",
    ] {
        error = try_add("log", &format!("{property}>1")).await.unwrap_err();
        assert!(error.contains("cannot see who waits"), "{error}");
    }
    close_idle(&db, &proxy, "session_idle_time>100").await;
    outlast_two_witnesses(&db, &proxy, &db.app).await;

    db.run(error.rsplit_once("run: ").unwrap().1).await;
    let blocker = "session_idle_time>5s && session_blocked_count>0";
    eventually("the grants to count", async || {
        try_add("kill", blocker).await.is_ok()
    })
    .await;
}
