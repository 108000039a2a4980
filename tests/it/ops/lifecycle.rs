//! Signals, reloads and logs.

use std::fs;

use mysql_async::SslOpts;
use serde_json::Value;
use tokio::net::TcpStream;

use super::metric_reaches;
use crate::support::*;

on_each_server!(
    sigterm_lets_work_finish_and_fails_what_waits,
    a_shutdown_leaves_no_read_on_the_server,
    a_time_limit_holds_after_the_control_connection_is_lost
);
on_mariadb!(
    the_grace_period_or_a_second_signal_ends_the_wait,
    sighup_takes_up_certificates_and_admins_or_changes_nothing,
    sighup_takes_up_a_rotated_password,
    a_flood_of_refusals_makes_few_log_lines_and_none_with_a_literal,
    the_proxy_is_ready_only_while_the_server_answers,
);

async fn sigterm_lets_work_finish_and_fails_what_waits(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let mut proxy = db
        .proxy()
        .http()
        .config("shutdown_grace = '10m'")
        .start()
        .await;
    proxy
        .wlm("wlm add_group name=bi hard_concurrency_limit=1")
        .await;
    proxy
        .wlm(&format!("wlm add_selector group=bi user={}", db.bi))
        .await;
    let mut gate = db.gate().await;
    let running = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    let queued = proxy.connect(&db.bi).await.start("SELECT * FROM t");
    metric_reaches(&proxy, "wlm_group_queued{group=\"bi\"}", 1.0).await;
    let idle = proxy.connect(&db.app).await;
    let mut writer = proxy.connect(&db.app).await;
    writer.run("BEGIN").await;
    writer.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(proxy.get("/readyz").await.status, 200);

    proxy.signal("TERM");
    assert!(queued.error().await.message.contains("shutting down"));
    assert_eq!(proxy.get("/readyz").await.status, 503);
    assert_eq!(proxy.get("/healthz").await.status, 200);
    eventually("the port to close", async || {
        TcpStream::connect(proxy.address).await.is_err()
    })
    .await;
    eventually("the idle session to close", async || {
        !db.is_connected(idle.id()).await
    })
    .await;
    writer.run("INSERT INTO t VALUES (2)").await;
    writer.run("COMMIT").await;
    gate.open().await;
    assert_eq!(running.rows().await.value(), "1");
    proxy.exited().await.success();
    assert_eq!(db.value("SELECT COUNT(*) FROM t").await, "2");

    proxy.restart().await;
    let history = proxy.wlm("wlm list_pattern").await;
    let inserts = history
        .iter()
        .find(|row| row["pattern"].starts_with("INSERT"));
    assert_eq!(inserts.unwrap().number("count"), 2);
}

async fn a_shutdown_leaves_no_read_on_the_server(db: Db) {
    let proxy = db.proxy().config("shutdown_grace = '100ms'").start().await;
    let read = proxy
        .connect(&db.bi)
        .await
        .start("SELECT BENCHMARK(1e11, SHA2('x', 256))");
    let id = read.id;
    eventually("it to run", async || db.running(id).await.is_some()).await;
    proxy.signal("TERM");
    proxy.exited().await.success();
    eventually("it to end", async || db.running(id).await.is_none()).await;
    assert!(read.error().await.message.contains("shutting down"));
}

async fn the_grace_period_or_a_second_signal_ends_the_wait(db: Db) {
    for (grace, second_signal) in [("100ms", false), ("10m", true)] {
        let proxy = db
            .proxy()
            .config(&format!("shutdown_grace = '{grace}'"))
            .start()
            .await;
        let mut gate = db.gate().await;
        let running = proxy.connect(&db.app).await.start(&gate.sql());
        gate.reached_by(1).await;
        proxy.signal("TERM");
        proxy.logged("shutting down").await;
        if second_signal {
            proxy.signal("INT");
            assert!(proxy.exited().await.failure().contains("second signal"));
        } else {
            proxy.exited().await.success();
        }
        assert!(running.finish().await.1.is_err());
    }
}

async fn sighup_takes_up_certificates_and_admins_or_changes_nothing(db: Db) {
    let (old, new, live) = (
        Certificates::generate(),
        Certificates::generate(),
        scratch(),
    );
    let (cert, key) = (live.path().join("cert.pem"), live.path().join("key.pem"));
    fs::copy(&old.cert, &cert).unwrap();
    fs::copy(&old.key, &key).unwrap();
    let tls = format!("tls = {{ cert = {cert:?}, key = {key:?} }}\n");
    let proxy = Launch::new(&db.server.url(&db.server.control()))
        .config(&tls)
        .start()
        .await;
    let trusting = async |certificates: &Certificates| {
        let ssl = SslOpts::default().with_root_certs(vec![certificates.ca.clone().into()]);
        Conn::new(proxy.opts(&db.bi).ssl_opts(ssl)).await.ok()
    };
    let mut session = trusting(&old).await.unwrap();

    // Caught half-way through a renewal: the key does not fit yet.
    fs::copy(&new.cert, &cert).unwrap();
    proxy.write_config(&format!("{tls}admins = ['{}']\nhttp_hosts = ['a']", db.bi));
    proxy.signal("HUP");
    assert!(proxy.logged("changed nothing").await.contains("cert.pem"));
    assert!(trusting(&old).await.is_some() && trusting(&new).await.is_none());
    assert_eq!(session.error("wlm status").await.code, 1227);

    fs::copy(&new.key, &key).unwrap();
    proxy.signal("HUP");
    eventually("the new certificate", async || {
        trusting(&new).await.is_some()
    })
    .await;
    assert!(trusting(&old).await.is_none());
    session.run("wlm status").await;
    assert!(proxy.logged("takes a restart").await.contains("http_hosts"));
}

async fn sighup_takes_up_a_rotated_password(db: Db) {
    let dir = scratch();
    let file = dir.path().join("password");
    fs::write(&file, "stale").unwrap();
    let launch = db.proxy().backend(&db.server.url(&db.bi)).http();
    let proxy = launch
        .config(&format!("backend_password_file = {file:?}"))
        .start()
        .await;
    assert!(
        proxy
            .logged("control connection is down")
            .await
            .contains("1045")
    );
    assert_eq!(proxy.connect(&db.app).await.value("SELECT 1").await, "1");
    assert_eq!(proxy.get("/readyz").await.status, 200);

    fs::write(&file, &db.bi.password).unwrap();
    proxy.signal("HUP");
    metric_reaches(&proxy, "wlm_control_up", 1.0).await;
}

async fn a_time_limit_holds_after_the_control_connection_is_lost(db: Db) {
    db.run(&format!("GRANT ALL ON *.* TO {}", db.bi)).await;
    let proxy = db
        .proxy()
        .backend(&db.server.url(&db.bi))
        .http()
        .start()
        .await;
    metric_reaches(&proxy, "wlm_control_granted{need=\"cancel\"}", 1.0).await;
    proxy
        .wlm("wlm add_rule name=slow action=kill predicate='query_execution_time>50'")
        .await;
    let lanes = format!(
        "SELECT id FROM {} WHERE user = '{}'",
        db.flavor.processlist(),
        db.bi
    );
    eventually("both lanes", async || db.rows(&lanes).await.len() == 2).await;
    for lane in db.rows(&lanes).await.column("id") {
        db.run(&format!("KILL {lane}")).await;
    }
    let mut app = proxy.connect(&db.app).await;
    assert_eq!(app.error("SELECT SLEEP(600)").await.code, 1317);

    db.run(&format!(
        "REVOKE ALL PRIVILEGES, GRANT OPTION FROM {}",
        db.bi
    ))
    .await;
    metric_reaches(&proxy, "wlm_control_granted{need=\"cancel\"}", 0.0).await;
    assert!(
        proxy
            .logged("cannot cancel")
            .await
            .contains("GRANT CONNECTION")
    );
    let error = proxy
        .try_wlm("wlm add_rule name=other action=kill predicate='query_execution_time>9s'")
        .await;
    assert!(error.unwrap_err().message.contains("GRANT CONNECTION"));
    assert_eq!(app.value("SELECT 1").await, "1");
}

async fn the_proxy_is_ready_only_while_the_server_answers(flavor: Flavor) {
    let db = Db::private(flavor, &[]).await;
    db.server.kill();
    let proxy = db.proxy().http().start().await;
    assert_eq!(proxy.get("/healthz").await.status, 200);
    assert_eq!(proxy.get("/readyz").await.status, 503);
    db.server.restart().await;
    eventually("readiness", async || {
        proxy.get("/readyz").await.status == 200
    })
    .await;
    assert_eq!(proxy.connect(&db.app).await.value("SELECT 1").await, "1");
}

async fn a_flood_of_refusals_makes_few_log_lines_and_none_with_a_literal(db: Db) {
    const FLOOD: u64 = 1500;
    let proxy = db
        .proxy()
        .args(["--log-format", "json", "--log-level", "trace"])
        .start()
        .await;
    proxy
        .wlm("wlm add_rule name=no action=kill predicate='table=t'")
        .await;
    let mut app = proxy.connect(&db.app).await;
    for _ in 0..FLOOD {
        app.error("SELECT * FROM t WHERE card = 'private-literal'")
            .await;
    }
    proxy.stop().await;

    let log = proxy.log();
    assert!(!log.contains("private-literal") && !log.contains("secret"));
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let written = lines
        .iter()
        .filter(|line| line["message"] == "refused" && line["rule"] == "no")
        .count() as u64;
    let left_out: u64 = lines.iter().filter_map(|line| line["lines"].as_u64()).sum();
    assert!(left_out > 0);
    assert_eq!(written + left_out, FLOOD);
}
