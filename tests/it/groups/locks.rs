use std::process::Command;

use super::*;

async fn accounts(db: &Db) {
    db.run("CREATE TABLE t (id INT PRIMARY KEY, a INT); INSERT INTO t VALUES (1,0), (2,0), (3,0), (4,0)").await;
}

async fn a_lock_holder_never_waits_for_those_who_wait_for_it(db: Db) {
    accounts(&db).await;
    let proxy = limited(&db, "hard_concurrency_limit=1").await;
    for (take, release) in [
        ("BEGIN; UPDATE t SET a = a + 1 WHERE id = 1", "COMMIT"),
        ("BEGIN; SELECT a FROM t WHERE id = 1 FOR UPDATE", "ROLLBACK"),
        ("LOCK TABLES t WRITE", "UNLOCK TABLES"),
    ] {
        let mut holder = proxy.connect(&db.bi).await;
        holder.run(take).await;
        let victim = proxy.connect(&db.bi).await;
        let id = victim.id();
        // It gets the slot once the idle holder has given it back, and then waits for the lock.
        let victim = victim.start("UPDATE t SET a = a + 1 WHERE id = 1");
        eventually("the victim to start", async || {
            db.running(id).await.is_some()
        })
        .await;
        holder.run("UPDATE t SET a = a + 1 WHERE id = 2").await;
        holder.run(release).await;
        victim.rows().await;
    }
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 3);
    settles(&proxy, 0, 0).await;
}

async fn a_session_that_holds_no_locks_queues_as_usual(Undisturbed(db): Undisturbed) {
    accounts(&db).await;
    let proxy = limited(&db, "").await;
    let mut bi = proxy.connect(&db.bi).await;
    for before in [
        "SET autocommit = 0; SELECT * FROM t",
        "UPDATE t SET a = 1; COMMIT AND CHAIN",
        "UPDATE t SET a = 2; BEGIN",
        "COMMIT; SET autocommit = 1; UPDATE t SET a = 3",
    ] {
        bi.run(before).await;
        proxy
            .wlm("wlm update_group name=g hard_concurrency_limit=0 max_queued=0")
            .await;
        assert_eq!(
            bi.error("SELECT * FROM t").await.code,
            1226,
            "after {before}"
        );
        proxy
            .wlm("wlm update_group name=g hard_concurrency_limit=1")
            .await;
    }
}

async fn a_failed_write_without_autocommit_makes_a_holder(Undisturbed(db): Undisturbed) {
    accounts(&db).await;
    let proxy = limited(&db, "").await;
    let mut bi = proxy.connect(&db.bi).await;
    // Not COUNT(*): MySQL starts threads for that, and on a busy machine it is no short statement.
    for _ in 0..20 {
        bi.run("SELECT MAX(id) FROM t").await;
    }
    bi.run("SET autocommit = 0").await;
    assert_eq!(bi.error("INSERT INTO t VALUES (1, 0)").await.code, 1062);
    proxy
        .wlm("wlm update_group name=g hard_concurrency_limit=0 max_queued=0")
        .await;
    assert_eq!(bi.value("SELECT MAX(id) FROM t").await, "4");
    bi.reset().await.unwrap();
    assert_eq!(bi.error("SELECT MAX(id) FROM t").await.code, 1226);
    settles(&proxy, 0, 0).await;
}

async fn four_forgotten_transactions_do_not_stop_a_group_of_four(db: Db) {
    accounts(&db).await;
    let proxy = limited(&db, "hard_concurrency_limit=4").await;
    let mut forgotten = Vec::new();
    for id in 1..=4 {
        let mut conn = proxy.connect(&db.bi).await;
        conn.run(&format!("BEGIN; UPDATE t SET a = 1 WHERE id = {id}"))
            .await;
        forgotten.push(conn);
    }
    assert_eq!(
        proxy
            .connect(&db.bi)
            .await
            .value("SELECT SUM(a) FROM t")
            .await,
        "0"
    );
    settles(&proxy, 0, 0).await;
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 0);
}

async fn an_alter_behind_a_queued_reader_clears(Undisturbed(db): Undisturbed) {
    accounts(&db).await;
    let proxy = limited(&db, "hard_concurrency_limit=2").await;
    let mut reader = proxy.connect(&db.bi).await;
    reader.run("SET autocommit = 0; SELECT * FROM t").await;
    let alter = db.root().await;
    let id = alter.id();
    let alter = alter.start("ALTER TABLE t ADD b INT");
    let state = format!(
        "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID = {id} AND STATE LIKE '%metadata lock'"
    );
    eventually("the ALTER to wait", async || db.value(&state).await == "1").await;
    let mut victims = Vec::new();
    for _ in 0..3 {
        victims.push(proxy.connect(&db.bi).await.start("SELECT COUNT(*) FROM t"));
    }
    settles(&proxy, 2, 1).await;

    assert_eq!(reader.value("SELECT COUNT(*) FROM t").await, "4");
    reader.run("COMMIT").await;
    alter.rows().await;
    for victim in victims {
        assert_eq!(victim.rows().await.value(), "4");
    }
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 1);
}

async fn sysbench_transactions_pass_a_small_group_without_a_timeout(db: Db) {
    let user = match db.flavor {
        // Debian's sysbench cannot fetch an RSA key; this warms the server's password cache.
        Flavor::MySql => db
            .direct()
            .try_connect(&db.bi)
            .await
            .map(|_| &db.bi)
            .unwrap(),
        Flavor::MariaDb => &db.bi,
    };
    let proxy = limited(&db, "hard_concurrency_limit=4 max_queued_time=25s").await;
    for step in [
        &["prepare"][..],
        &["--threads=64", "--events=300", "--time=0", "run"],
    ] {
        let mut sysbench = Command::new("sysbench");
        sysbench.args([
            "oltp_read_write",
            "--table-size=2000",
            "--mysql-host=127.0.0.1",
        ]);
        sysbench
            .arg(format!("--mysql-port={}", proxy.address.port()))
            .arg(format!("--mysql-db={}", db.name));
        sysbench
            .arg(format!("--mysql-user={user}"))
            .arg(format!("--mysql-password={}", user.password));
        run(sysbench.args(step)).await.success();
    }
    assert!(figure(&proxy, "g", "waits").await > 0);
    assert_eq!(figure(&proxy, "g", "timed_out").await, 0);
    settles(&proxy, 0, 0).await;
}

on_each_server!(
    a_lock_holder_never_waits_for_those_who_wait_for_it,
    a_session_that_holds_no_locks_queues_as_usual,
    a_failed_write_without_autocommit_makes_a_holder,
    four_forgotten_transactions_do_not_stop_a_group_of_four,
    an_alter_behind_a_queued_reader_clears,
    sysbench_transactions_pass_a_small_group_without_a_timeout,
);
