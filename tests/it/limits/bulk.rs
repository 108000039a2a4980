//! SQL that is deep, huge, or stands for far more than its size.

use std::time::{Duration, Instant};

use super::*;

async fn deeply_nested_sql_is_judged_like_any_other(db: Db) {
    let proxy = capped(&db, "").start().await;
    proxy
        .wlm(&format!(
            "wlm add_rule name=all action=kill predicate='user={}'",
            db.app
        ))
        .await;
    let mut client = proxy.connect(&db.app).await;
    // Shallow ones go to the parser, and deep ones must not.
    for depth in [40, 400, 20_000] {
        for (start, open, middle, close) in [
            ("SELECT a FROM t WHERE ", "(", "a", ")"),
            ("", "(SELECT * FROM ", "t", ") x"),
            ("SELECT a FROM t WHERE ", "NOT -", "a", ""),
            ("SELECT ", "CASE WHEN a THEN ", "a", " END"),
            ("SELECT a FROM t WHERE ", "a OR ", "a", ""),
            ("", "SELECT a FROM t UNION ", "TABLE t", ""),
            ("", "WITH a AS (", "TABLE t", ") TABLE a"),
            ("", "SET STATEMENT a=1 FOR ", "DO 1", ""),
            ("BEGIN NOT ATOMIC ", "BEGIN ", "DO 1;", " END;"),
        ] {
            let sql = [start, &open.repeat(depth), middle, &close.repeat(depth)].concat();
            assert_names(&client.error(&sql).await, "rule 'all'");
        }
    }
}

async fn a_short_packet_cannot_stand_for_a_vast_one(db: Db) {
    let proxy = capped(&db, "").start().await;
    let mut client = proxy.connect(&db.app).await;
    let (long, uses) = ("a".repeat(200_000), "EXECUTE s;".repeat(5_000));
    let distinct: String = (0..5_000).map(|index| format!("a{index};")).collect();
    let before = proxy.memory("VmHWM");
    for sql in [
        format!("PREPARE s FROM '{}'; {uses}", "a;".repeat(10_000)),
        format!("PREPARE s FROM 'USE {long}'; {uses}"),
        format!("PREPARE s FROM 'SELECT {long}('; {uses}"),
        format!("USE {long}; {distinct}"),
        format!("SET query_priority = {}", "+".repeat(4 * MIB)),
        format!("{}DO 1", "SET STATEMENT a=f() FOR ".repeat(20_000)),
        format!("wlm explain '{}'", "a;".repeat(20_000)),
    ] {
        client.error(&sql).await;
    }
    assert_grew_less(&proxy, before, 64 * MIB);
}

/// Compares two times of one run, so that the speed of the machine cancels out.
async fn assert_never_held_up(mut step: impl AsyncFnMut(), huge: &Pending) {
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    while !huge.is_finished() {
        let asked = Instant::now();
        step().await;
        longest = longest.max(asked.elapsed());
    }
    let whole = began.elapsed();
    assert!(longest < whole / 2, "held up for {longest:?} of {whole:?}");
}

async fn reading_a_huge_statement_holds_up_no_other_session(db: Db) {
    let proxy = capped(&db, "").args(["--threads", "1"]).start().await;
    proxy
        .wlm("wlm add_rule name=huge action=kill predicate='table=huge'")
        .await;
    let mut bystander = proxy.connect(&db.bi).await;
    let sql = format!("INSERT INTO huge VALUES {}(1,2)", "(1,2),".repeat(2 * MIB));
    let huge = proxy.connect(&db.app).await.start(&sql);
    assert_never_held_up(async || bystander.run("DO 1").await, &huge).await;
    assert_names(&huge.error().await, "rule 'huge'");
}

async fn a_late_rule_on_a_huge_statement_holds_up_nobody(db: Db) {
    let proxy = capped(&db, "").groups(one_slot()).start().await;
    let mut gate = db.gate().await;
    let _holder = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    // Random text, and an expression with too many states to cache, make the search slow.
    let noise: String = (0..2 * MIB).map(|_| fastrand::char('a'..='b')).collect();
    let sql = format!("DO SLEEP(0), '{noise}{}z'", "a".repeat(21));
    let huge = proxy.connect(&db.app).await.start(&sql);
    listed(&proxy, 2).await;
    proxy
        .wlm("wlm add_rule name=late action=kill predicate='sql regexp a[ab]{20}[y-z]'")
        .await;
    assert_never_held_up(async || drop(proxy.wlm("wlm list_query").await), &huge).await;
    assert_names(&huge.error().await, "rule 'late'");
}

on_each_server!(
    deeply_nested_sql_is_judged_like_any_other,
    a_short_packet_cannot_stand_for_a_vast_one,
);
// These end before the server sees anything.
on_mariadb!(
    reading_a_huge_statement_holds_up_no_other_session,
    a_late_rule_on_a_huge_statement_holds_up_nobody,
);
