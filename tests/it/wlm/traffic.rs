//! Looking at traffic, and trying statements and predicates on it.

use super::{status, value_of};
use crate::support::*;

async fn hash_of(proxy: &Proxy, sql: &str) -> String {
    proxy.wlm(&format!("wlm calc_pattern_hash {sql}")).await[0]["pattern_hash"].into()
}

async fn live_statements_show_with_what_they_wait_for(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm update_group name=default hard_concurrency_limit=1")
        .await;
    let mut gate = db.gate().await;
    let running = proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    let short = "/*+ query_priority=high */ CREATE USER u IDENTIFIED BY 'hunter2'";
    let long = format!("CREATE USER u IDENTIFIED BY '{}'", "hunter2".repeat(200));
    let queued = [
        proxy.connect(&db.bi).await.start(short),
        proxy.connect(&db.bi).await.start(&long),
    ];
    eventually("two waiters", async || {
        status(&proxy, "queued").await == "2"
    })
    .await;

    let live = proxy.wlm("wlm list_query").await;
    let [first, second] =
        [running.id, queued[0].id].map(|id| live.find("id", &id.to_string()).unwrap());
    let columns = ["user", "state", "resource_group", "database", "priority"];
    assert_eq!(
        columns.map(|it| &first[it]),
        [&db.app.name, "running", "default", &db.name, "25"]
    );
    assert_eq!(
        columns.map(|it| &second[it]),
        [&db.bi.name, "queued", "default", &db.name, "35"]
    );
    assert_eq!(&first["sql"], gate.sql());
    assert_eq!(&first["pattern_hash"], hash_of(&proxy, &gate.sql()).await);
    assert_eq!(
        &second["waits_for"],
        "group 'default' has 1 of 1 slots busy"
    );
    assert!(
        second["sql"].contains("CREATE USER") && !format!("{live:?}").contains("hunter"),
        "{live:?}"
    );

    // A statement that has never finished is already the heaviest.
    let patterns = proxy.wlm("wlm list_pattern").await;
    assert_eq!(patterns[0]["pattern_hash"], first["pattern_hash"]);
    let counts = |row: &Row| ["count", "running", "queued"].map(|column| row.number(column));
    assert_eq!(
        patterns.iter().map(counts).collect::<Vec<_>>(),
        [[0, 1, 0], [0, 0, 2]]
    );

    proxy.wlm("wlm pause").await;
    for statement in queued {
        assert!(!statement.error().await.message.starts_with("wlm:"));
    }
}

async fn history_is_listed_ordered_and_reset(db: Db) {
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2), (3)")
        .await;
    let proxy = db.proxy().start().await;
    let mut bi = proxy.connect(&db.bi).await;
    for a in 0..3 {
        bi.run(&format!("SELECT a FROM t WHERE a = {a}")).await;
    }
    bi.run("SELECT * FROM t").await;
    bi.run("SELECT SLEEP(0.05)").await;
    bi.ping().await.unwrap();
    let top = async |column: &str| {
        proxy
            .wlm(&format!("wlm list_pattern order_by={column} limit=1"))
            .await
    };

    let most_run = top("count").await;
    let hash = hash_of(&proxy, "select a from t where a=9").await;
    assert_eq!(most_run.column("pattern_hash"), [&hash]);
    assert_eq!(&most_run[0]["count"], "3");
    assert_eq!(&top("RESULT_ROWS_P50").await[0]["result_rows_p50"], "3");
    assert!(
        top("execution_time_max").await[0]["execution_time_max"]
            .parse::<f64>()
            .unwrap()
            >= 49.0
    );

    assert_eq!(
        proxy
            .wlm(&format!("wlm reset_pattern hash={hash}"))
            .await
            .value(),
        format!("reset pattern {hash}")
    );
    assert_eq!(
        proxy
            .wlm("wlm list_pattern")
            .await
            .find("pattern_hash", &hash),
        None
    );
}

async fn explain_and_test_rule_foretell_what_a_rule_does_and_count_nothing(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = db.proxy().start().await;
    let (mut bi, mut app) = (proxy.connect(&db.bi).await, proxy.connect(&db.app).await);
    bi.run("SELECT * FROM t").await;
    bi.run("SELECT * FROM t").await;
    app.run("SELECT * FROM t").await;
    app.run("DELETE FROM t").await;
    app.ping().await.unwrap();
    bi.ping().await.unwrap();

    let trial = proxy
        .wlm("wlm test_rule predicate='table=t && query_task_type=select'")
        .await;
    assert_eq!(trial.column("user"), [&db.bi.name, &db.app.name]);
    assert_eq!(trial.column("statements"), ["2", "1"]);
    let trial = proxy
        .wlm("wlm test_rule predicate='table=t && sql like %x%' limit=1")
        .await;
    assert!(
        trial[1]["note"].contains("history cannot tell"),
        "{trial:?}"
    );
    assert!(trial[2]["note"].starts_with("1 of 3 matches"), "{trial:?}");

    proxy
        .wlm(&format!(
            "wlm add_rule name=stop action=kill predicate='user={} && table=t'",
            db.bi
        ))
        .await;
    proxy
        .wlm("wlm add_rule name=far action=log predicate='source_ip=192.0.2.0/24 && source=etl'")
        .await;
    let explain = async |what: &str| proxy.wlm(&format!("wlm explain {what}")).await;
    let rows = explain(&format!("user={} select * from t", db.bi)).await;
    assert_eq!(
        ["class", "resource_group", "rule 'stop'"].map(|it| value_of(&rows, it)),
        ["work", "default", "fires"]
    );
    assert_eq!(value_of(&rows, "verdict"), "refused: killed by rule 'stop'");
    let rows =
        explain("source_ip=192.0.2.9 source=etl /*+ query_priority=low */ select * from t").await;
    assert_eq!(
        ["priority", "rule 'far'"].map(|it| value_of(&rows, it)),
        ["low", "fires"]
    );
    assert!(value_of(&rows, "rule 'stop'").starts_with("no match: user="));
    let many = explain("delete a from a, b, c, d, e, f, g, h, i, x.j").await;
    assert_eq!(
        ["kind", "tables"].map(|it| value_of(&many, it)),
        ["delete", "a, b, c, d, e, f, g, h, i, x.j"]
    );
    assert_eq!(value_of(&explain("commit").await, "class"), "control");
    assert_eq!(
        proxy.wlm("wlm list_rule_stat").await.column("hits"),
        ["0", "0"]
    );

    assert_eq!(bi.error("SELECT * FROM t").await.code, 1317);
    let stats = proxy.wlm("wlm list_rule_stat").await;
    assert_eq!(stats.column("hits"), ["1", "0"]);
    assert!(stats[0].get("last_hit").is_some() && stats[1].get("last_hit").is_none());
    let event = &proxy.wlm("wlm list_event limit=1").await[0];
    assert_eq!(
        ["kind", "rule", "user"].map(|it| &event[it]),
        ["refused", "stop", &db.bi.name]
    );
    assert_eq!(event["pattern_hash"], *value_of(&rows, "pattern_hash"));
}

on_mariadb!(
    live_statements_show_with_what_they_wait_for,
    history_is_listed_ordered_and_reset,
    explain_and_test_rule_foretell_what_a_rule_does_and_count_nothing,
);
