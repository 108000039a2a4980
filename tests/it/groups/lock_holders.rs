//! Locks are no way round a limit.

use super::*;

const REPORT: &str = "SELECT SUM(a), SLEEP(0.15) FROM t";

async fn rig(db: &Db) -> Proxy {
    db.run("CREATE TABLE t (id INT PRIMARY KEY AUTO_INCREMENT, a INT); INSERT INTO t VALUES (1,0), (2,0)").await;
    limited(db, "").await
}

async fn limit(proxy: &Proxy, limits: &str) {
    proxy
        .wlm(&format!("wlm update_group name=g {limits}"))
        .await;
}

async fn what_locks_nothing_shared_makes_no_holder(db: Db) {
    let proxy = rig(&db).await;
    let mut rival = db.root().await;
    rival.run("DO GET_LOCK(DATABASE(), 0)").await;
    let taken = format!("SELECT GET_LOCK('{}', 0)", db.name);
    for habit in [
        "SELEC 1",
        "DELETE FROM mysql.user",
        "INSERT INTO missing VALUES (1)",
        "INSERT INTO t (missing) VALUES (1)",
        "CREATE TABLE t (a INT)",
        "CREATE TEMPORARY TABLE `#Tableau_1` (a INT); INSERT INTO `#Tableau_1` VALUES (1); DROP TABLE `#Tableau_1`",
        "CREATE TEMPORARY TABLE scratch SELECT * FROM t; UPDATE scratch SET a = 1; DELETE FROM scratch",
        "DO GET_LOCK(USER(), 0); DO RELEASE_LOCK(USER())",
        "SELECT GET_LOCK(REPEAT('x', 300), 0)",
        &taken,
        &format!("{taken} = 1"),
    ] {
        limit(&proxy, "hard_concurrency_limit=1 max_queued=0").await;
        let mut bi = proxy.connect(&db.bi).await;
        bi.run("SET autocommit = 0; SELECT * FROM t").await;
        let _ = bi.try_rows(habit).await;
        limit(&proxy, "hard_concurrency_limit=0").await;
        assert_eq!(
            bi.error("SELECT * FROM t").await.code,
            1226,
            "after {habit}"
        );
    }
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 0);
}

async fn a_holder_is_not_refused_for_a_full_queue(db: Db) {
    let proxy = rig(&db).await;
    let [get_a, get_b] = ["a", "b"].map(|it| format!("SELECT GET_LOCK('{}{it}', 9)", db.name));
    let release_b = format!("SELECT RELEASE_LOCK('{}b')", db.name);
    let join = "CREATE TEMPORARY TABLE own SELECT 1 AS id; BEGIN; UPDATE own JOIN t USING (id) SET t.a = 1";
    for habit in [
        &[&*get_a, &get_b, &release_b][..],
        &[&get_a, &release_b],
        &[join],
    ] {
        let mut holder = proxy.connect(&db.bi).await;
        for sql in habit {
            holder.run(sql).await;
        }
        limit(
            &proxy,
            "hard_concurrency_limit=0 max_queued=0 max_queued_time=100ms",
        )
        .await;
        if let Err(error) = holder.try_rows(REPORT).await {
            assert!(
                error.message.contains("max_queued_time"),
                "{habit:?}: {error}"
            );
        }
        limit(&proxy, "hard_concurrency_limit=1").await;
    }
}

async fn a_write_takes_no_report_past_the_limit(Undisturbed(db): Undisturbed) {
    let proxy = rig(&db).await;
    let mut sessions = Vec::new();
    for _ in 0..6 {
        let mut bi = proxy.connect(&db.bi).await;
        bi.run("SET autocommit = 0; INSERT INTO t (a) VALUES (0)")
            .await;
        sessions.push(bi);
    }
    limit(&proxy, "hard_concurrency_limit=0 max_queued=0").await;
    let reports: Vec<_> = sessions.into_iter().map(|bi| bi.start(REPORT)).collect();
    settles(&proxy, 0, 6).await;
    limit(&proxy, "hard_concurrency_limit=1").await;
    for report in reports {
        report.rows().await;
    }
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 0);
}

async fn a_holders_short_statements_start_at_once_and_its_others_go_first(
    Undisturbed(db): Undisturbed,
) {
    let proxy = rig(&db).await;
    let mut holder = proxy.connect(&db.bi).await;
    for _ in 0..20 {
        holder.run("UPDATE t SET a = a + 1 WHERE id = 1").await;
    }
    holder.run(REPORT).await;
    holder
        .run("BEGIN; UPDATE t SET a = a + 1 WHERE id = 1")
        .await;
    limit(&proxy, "hard_concurrency_limit=0 max_queued=1").await;
    let earlier = proxy
        .connect(&db.bi)
        .await
        .start("SELECT a FROM t WHERE id = 1");
    eventually("it to queue", async || {
        figure(&proxy, "g", "queued").await == 1
    })
    .await;

    holder.run("UPDATE t SET a = a + 1 WHERE id = 2").await;
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 1);
    let report = holder.start(&format!("{REPORT}; COMMIT"));
    settles(&proxy, 0, 2).await;
    limit(&proxy, "hard_concurrency_limit=1").await;
    report.rows().await;
    assert_eq!(earlier.rows().await.value(), "21");
}

async fn starts_past_a_rate_are_counted_and_paid_back(db: Db) {
    let proxy = rig(&db).await;
    let mut holder = proxy.connect(&db.bi).await;
    for _ in 0..20 {
        holder.run("SELECT a FROM t WHERE id = 2").await;
    }
    limit(&proxy, "max_starts_per_second=0.1 max_queued_time=15s").await;
    holder.run("BEGIN; UPDATE t SET a = 1 WHERE id = 1").await;
    for _ in 0..30 {
        holder.run("SELECT a FROM t WHERE id = 2").await;
    }
    holder.run("COMMIT").await;
    assert_eq!(figure(&proxy, "g", "overdrafts").await, 30);

    // At the new rate an empty bucket has a start within 0.1 s, and a debt of thirty takes 3 s.
    limit(&proxy, "max_starts_per_second=10 max_queued_time=300ms").await;
    let error = holder.error("SELECT a FROM t WHERE id = 2").await;
    assert!(error.message.contains("max_starts_per_second"), "{error}");
}

async fn a_session_whose_prepared_transaction_was_committed_elsewhere_queues_again(db: Db) {
    let proxy = rig(&db).await;
    let (mut bi, xid) = (proxy.connect(&db.bi).await, &db.name);
    bi.run("SELECT * FROM t").await;
    bi.run(&format!(
        "XA START '{xid}'; UPDATE t SET a = 1; XA END '{xid}'; XA PREPARE '{xid}'"
    ))
    .await;
    db.run(&format!("XA COMMIT '{xid}'")).await;
    limit(&proxy, "hard_concurrency_limit=0 max_queued=0").await;
    assert_eq!(bi.error("SELECT * FROM t").await.code, 1226);
}

async fn a_holder_does_not_wait_where_lock_waits_cannot_be_seen(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let blind = db.user("blind").await;
    let proxy = db.proxy().backend(&db.server.url(&blind)).start().await;
    let mut holder = proxy.connect(&db.bi).await;
    holder.run("BEGIN; INSERT INTO t VALUES (1)").await;
    proxy
        .wlm("wlm update_group name=default hard_concurrency_limit=0")
        .await;
    assert_eq!(holder.value("SELECT COUNT(*) FROM t").await, "1");
    assert_eq!(figure(&proxy, "default", "overdrafts").await, 1);
    let status = proxy.wlm("wlm status").await;
    let words = &status.find("name", "lock_waits").unwrap()["value"];
    assert!(
        words.contains("GRANT PROCESS") && words.contains("does not wait"),
        "{words}"
    );
}

on_each_server!(
    what_locks_nothing_shared_makes_no_holder,
    a_holder_is_not_refused_for_a_full_queue,
    a_write_takes_no_report_past_the_limit,
    a_holders_short_statements_start_at_once_and_its_others_go_first,
    starts_past_a_rate_are_counted_and_paid_back,
    a_holder_does_not_wait_where_lock_waits_cannot_be_seen,
);
on_mysql!(a_session_whose_prepared_transaction_was_committed_elsewhere_queues_again);
