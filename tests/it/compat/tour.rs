//! Each thing that the proxy does, once, in SQL that every supported server knows. `make compat`
//! repeats it on the older versions of MySQL.

use crate::support::*;

const ENDLESS: &str = "SELECT BENCHMARK(100000000000, SHA2('x', 256))";

/// A proxy on which the user `bi` is in the group `g`, which has `limits`.
async fn limited(db: &Db, limits: &str) -> Proxy {
    db.run("CREATE TABLE t (a INT PRIMARY KEY, b LONGTEXT); INSERT INTO t VALUES (1, 'one'), (2, '🪁')").await;
    crate::groups::limited(db, limits).await
}

async fn queued(proxy: &Proxy) -> Row {
    let waiter = async || {
        proxy
            .wlm("wlm list_query")
            .await
            .find("state", "queued")
            .cloned()
    };
    eventually_some("a waiter", waiter).await
}

async fn logins_work_with_and_without_tls_on_either_side(db: Db) {
    let mut modes = vec!["disabled", "preferred"];
    // conda-forge's 5.7 cannot load the tests' certificate, and so offers no TLS.
    modes.extend((!db.flavor.is_mysql_5()).then_some("required"));
    for mode in modes {
        let proxy = db.proxy().presenting(&db.server.certificates);
        let proxy = proxy
            .backend_options(&format!("ssl-mode={mode}"))
            .start()
            .await;
        for tls in [false, true] {
            // A new user, so that the first login is a full one and the second is cached.
            let user = db.user(&format!("{mode}{tls}")).await;
            let opts = if tls {
                proxy.tls_opts(&user)
            } else {
                proxy.opts(&user)
            };
            for _ in 0..2 {
                let mut conn = Conn::new(opts.clone()).await.unwrap();
                assert_eq!(
                    conn.value("SELECT CURRENT_USER()").await,
                    format!("{user}@%")
                );
                let cipher = conn.rows("SHOW SESSION STATUS LIKE 'Ssl_cipher'").await;
                match mode {
                    "disabled" => assert_eq!(&cipher[0][1], ""),
                    "required" => assert_ne!(&cipher[0][1], ""),
                    _ => {}
                }
            }
            let wrong = Conn::new(opts.pass(Some("wrong"))).await.unwrap_err();
            assert_eq!(server_error(wrong).code, 1045);
        }
        let mut conn = proxy.connect(&db.app).await;
        let to_bi = mysql_async::ChangeUserOpts::new()
            .with_user(Some(db.bi.name.clone()))
            .with_pass(Some(db.bi.password.clone()));
        conn.change_user(to_bi).await.unwrap();
        assert_eq!(
            conn.value("SELECT CURRENT_USER()").await,
            format!("{}@%", db.bi)
        );
    }
}

async fn replies_are_those_of_the_server(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=1").await;
    db.run("CREATE PROCEDURE p() BEGIN SELECT 1; SELECT * FROM t; END")
        .await;
    let (mut ours, mut direct) = (
        proxy.connect(&db.bi).await,
        db.direct().connect(&db.bi).await,
    );
    for sql in [
        "SELECT * FROM t",
        "CALL p()",
        "DO 1; SELECT nothing",
        "SELECT REPEAT('x', 17 << 20)",
    ] {
        assert!(
            ours.try_rows(sql).await == direct.try_rows(sql).await,
            "{sql}"
        );
    }
    let prepared = ours.prep("SELECT b FROM t WHERE a = ?").await.unwrap();
    for (a, b) in [(1, "one"), (2, "🪁")] {
        assert_eq!(
            ours.exec_first(&prepared, (a,)).await.unwrap(),
            Some(b.to_owned())
        );
    }
    let script = "wlm add_rule name=r action=kill predicate='table=u'; SELECT b FROM t WHERE a = 1";
    let output = run_with_input(&mut proxy.cli(db.flavor, &db.admin), script)
        .await
        .success();
    assert!(output.ends_with("b\none\n"), "{output}");
}

async fn rules_refuse_text_and_prepared_statements(db: Db) {
    let proxy = limited(&db, "").await;
    let mut bi = proxy.connect(&db.bi).await;
    let prepared = bi.prep("DELETE FROM t WHERE a = ?").await.unwrap();
    proxy
        .wlm("wlm add_rule name=r action=kill predicate='query_task_type=delete'")
        .await;
    for sql in [
        "DELETE FROM t",
        "SELECT 1; DELETE FROM t",
        "/*!50700 DELETE FROM t */",
    ] {
        // MariaDB takes the comments that name MySQL 5.7 for plain comments.
        if db.flavor == Flavor::MySql || !sql.starts_with("/*") {
            assert_eq!(bi.error(sql).await.code, 1317, "{sql}");
        }
    }
    assert_eq!(
        server_error(bi.exec_drop(&prepared, (1,)).await.unwrap_err()).code,
        1317
    );
    assert_eq!(bi.value("SELECT COUNT(*) FROM t").await, "2");
    proxy.wlm("wlm delete_rule id=1").await;
    bi.exec_drop(&prepared, (1,)).await.unwrap();
    assert_eq!(db.value("SELECT a FROM t").await, "2");
}

async fn a_full_group_queues_and_then_refuses_but_not_a_lock_holder(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=1 max_queued=1").await;
    let mut holder = proxy.connect(&db.bi).await;
    holder
        .run("BEGIN; UPDATE t SET b = 'new' WHERE a = 1")
        .await;
    let mut gate = db.gate().await;
    let running = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    let waiter = proxy
        .connect(&db.bi)
        .await
        .start("SELECT b FROM t WHERE a = 1");
    queued(&proxy).await;
    assert_eq!(db.running(waiter.id).await, None);
    assert_eq!(
        proxy
            .connect(&db.bi)
            .await
            .error("SELECT * FROM t")
            .await
            .code,
        1226
    );
    holder.run("UPDATE t SET b = 'newer' WHERE a = 1").await;
    holder.run("COMMIT").await;
    gate.open().await;
    running.rows().await;
    assert_eq!(waiter.rows().await.value(), "newer");
}

async fn a_time_limit_or_a_new_rule_stops_a_running_statement(db: Db) {
    let proxy = limited(&db, "max_execution_time=1s").await;
    let mut bi = proxy.connect(&db.bi).await;
    let error = bi.error(ENDLESS).await;
    assert!(error.message.contains("max_execution_time"), "{error}");
    eventually("it to end", async || db.running(bi.id()).await.is_none()).await;
    assert_eq!(bi.value("SELECT 1").await, "1");

    let mut gate = db.gate().await;
    let running = proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    proxy
        .wlm(&format!(
            "wlm add_rule name=r action=kill predicate='user={}'",
            db.app
        ))
        .await;
    assert_eq!(running.error().await.code, 1317);
    gate.reached_by(0).await;
}

async fn samples_tell_a_sleeper_from_a_cpu_hog(db: Db) {
    let proxy = limited(&db, "hard_cpu_limit=1s cpu_quota_period=1h").await;
    let group = async || {
        proxy
            .wlm("wlm list_group")
            .await
            .find("name", "g")
            .cloned()
            .unwrap()
    };
    let mut bi = proxy.connect(&db.bi).await;
    bi.run("SELECT SLEEP(2)").await;
    assert!(group().await.number("cpu_ms") < 1000);
    let hog = bi.start(ENDLESS);
    eventually("the limit", async || {
        group().await.get("limit_reached").is_some()
    })
    .await;
    let _waiter = proxy.connect(&db.bi).await.start("SELECT * FROM t");
    assert!(queued(&proxy).await["waits_for"].contains("hard_cpu_limit"));
    let kill = format!("KILL QUERY {}", hog.id);
    proxy.connect(&db.bi).await.run(&kill).await;
}

async fn memory_is_sampled_or_its_limit_is_refused(db: Db) {
    let proxy = limited(&db, "").await;
    let limit = proxy
        .try_wlm("wlm add_group name=m soft_memory_limit=1GB")
        .await;
    if db.flavor.is_mysql_5() {
        let error = limit.unwrap_err();
        return assert!(error.message.contains("MySQL 8.0.31 or later"), "{error}");
    }
    limit.unwrap();
    let gate = db.gate().await;
    let _running = proxy.connect(&db.bi).await.start(&gate.sql());
    eventually("a sample", async || {
        proxy
            .wlm("wlm list_group")
            .await
            .find("name", "g")
            .unwrap()
            .number("memory")
            > 0
    })
    .await;
}

on_each_server!(
    logins_work_with_and_without_tls_on_either_side,
    replies_are_those_of_the_server,
    rules_refuse_text_and_prepared_statements,
    a_full_group_queues_and_then_refuses_but_not_a_lock_holder,
    a_time_limit_or_a_new_rule_stops_a_running_statement,
    samples_tell_a_sleeper_from_a_cpu_hog,
    memory_is_sampled_or_its_limit_is_refused,
);
