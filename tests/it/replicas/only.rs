//! `replica_only`.

use super::place::*;
use crate::support::*;

const ONLY: &str = "replicas=* replica_only=true";

async fn whole_transactions_views_and_functions_run_on_the_replica(cluster: Cluster) {
    let proxy = proxy_with(&cluster, &format!("{ONLY} max_replica_lag=1m")).await;
    cluster
        .run(
            "CREATE VIEW seen AS SELECT name FROM place; CREATE TABLE t (a INT); \
             CREATE FUNCTION here() RETURNS TEXT RETURN (SELECT name FROM place)",
        )
        .await;
    cluster.caught_up().await;
    let snapshot = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
    let openings: [&[_]; _] = [
        &["BEGIN"],
        &["SET autocommit = 0"],
        &["BEGIN", "SET time_zone = '+01:00'"],
        &["START TRANSACTION READ ONLY"],
        &["START TRANSACTION READ WRITE"],
        &["SET SESSION TRANSACTION READ ONLY", snapshot],
        &["SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "BEGIN"],
    ];
    let count = "SELECT COUNT(*) FROM t";
    for opening in openings {
        let mut bi = proxy.connect(&cluster.bi).await;
        // The session is first on the primary, and then on the replica.
        for end in ["COMMIT", "ROLLBACK"] {
            for sql in opening {
                bi.run(sql).await;
            }
            let before = cluster.value(count).await;
            assert_eq!(bi.value(count).await, before, "{opening:?}");
            cluster.run("INSERT INTO t VALUES (1)").await;
            cluster.caught_up().await;
            assert_eq!(bi.value(WHERE).await, "r1", "{opening:?}");
            assert_eq!(bi.value(count).await, before, "{opening:?}");
            bi.run(end).await;
        }
    }

    let mut bi = proxy.connect(&cluster.bi).await;
    assert_eq!(bi.value("SELECT @@server_id").await, "2");
    bi.run("SET @name = (SELECT name FROM place)").await;
    assert_eq!(bi.rows("SHOW TABLES").await.len(), 3);
    for sql in [
        "SELECT @name",
        "SELECT name FROM seen",
        "SELECT here()",
        "SELECT 1; SELECT name FROM place",
    ] {
        assert_eq!(bi.value(sql).await, "r1", "{sql}");
    }
    let name: Option<String> = bi
        .exec_first("SELECT CONCAT(here(), ?)", ("!",))
        .await
        .unwrap();
    assert_eq!(name.unwrap(), "r1!");
    // A KILL of the replica's own id would hit another session on the primary.
    assert_eq!(
        bi.value("SELECT CONNECTION_ID()").await,
        bi.id().to_string()
    );
    let error = bi.error("SELECT CONNECTION_ID(), name FROM place").await;
    assert!(error.message.contains("SELECT of its own"), "{error}");

    a_begin_takes_its_server_from_the_next_statement(&cluster, &proxy).await;
    a_session_that_cannot_move_is_told_why(&cluster, &proxy).await;
    without_a_fresh_replica_new_work_waits_in_the_queue(&cluster, &proxy).await;
}

/// Sends the statements of `app` that read `place` to the group.
async fn route_by_table(proxy: &Proxy) {
    let rule = r#"wlm add_rule name=away action=resubmit_resource_group predicate='table=place'
                  attrs='{"resubmit":{"resource_group":"bi"}}'"#;
    proxy.wlm(rule).await;
}

async fn a_begin_takes_its_server_from_the_next_statement(cluster: &Cluster, proxy: &Proxy) {
    route_by_table(proxy).await;
    let mut app = proxy.connect(&cluster.app).await;
    for _ in 0..2 {
        app.run("BEGIN").await;
        assert_eq!(app.value(WHERE).await, "r1");
        assert_eq!(app.value("SELECT @@server_id").await, "2");
        assert_eq!(app.error("INSERT INTO t VALUES (2)").await.code, 1792);
        app.run("COMMIT").await;

        app.run("BEGIN").await;
        app.run("INSERT INTO t VALUES (2)").await;
        let error = app.error(WHERE).await;
        assert!(error.message.contains("transaction open"), "{error}");
        app.run("ROLLBACK").await;
    }
    assert_eq!(
        cluster.value("SELECT COUNT(*) FROM t WHERE a = 2").await,
        "0"
    );
}

async fn a_session_that_cannot_move_is_told_why(cluster: &Cluster, proxy: &Proxy) {
    let mut app = proxy.connect(&cluster.app).await;
    app.run("CREATE TEMPORARY TABLE own AS SELECT 7 AS a").await;
    let error = app.error(WHERE).await;
    assert_eq!(error.code, 1235);
    assert!(error.message.contains("a temporary table"), "{error}");
    assert_eq!(app.value("SELECT a FROM own").await, "7");
}

async fn without_a_fresh_replica_new_work_waits_in_the_queue(cluster: &Cluster, proxy: &Proxy) {
    proxy
        .wlm("wlm update_group name=bi max_replica_lag=1s max_queued=1 hard_concurrency_limit=4")
        .await;
    let mut sessions = Vec::new();
    for opening in ["BEGIN", "BEGIN", "DO 0"] {
        let mut bi = proxy.connect(&cluster.bi).await;
        bi.run(opening).await;
        assert_eq!(bi.value(WHERE).await, "r1");
        sessions.push(bi);
    }
    let [mut under_way, mut chained, mut idle] = sessions.try_into().unwrap();
    cluster.replica().stop_replication().await;
    cluster.run("INSERT INTO t VALUES (3)").await;
    eventually("the group to be held", async || {
        let groups = proxy.wlm("wlm list_group").await;
        groups
            .find("name", "bi")
            .unwrap()
            .get("limit_reached")
            .is_some()
    })
    .await;

    assert_eq!(under_way.value(WHERE).await, "r1");
    eventually("a ping", async || idle.try_rows("SELECT 1").await.is_ok()).await;
    chained.run("COMMIT AND CHAIN").await;
    let waiter = chained.start("SELECT COUNT(*) FROM t WHERE a = 3");
    let row = listed(proxy, &waiter, "waits_for").await;
    assert_eq!(&row["state"], "queued");
    assert_eq!(
        &row["waits_for"],
        "group 'bi' has no fresh replica (replica_only)"
    );
    let error = idle.error(WHERE).await;
    assert!(error.message.contains("max_queued=1"), "{error}");
    assert_eq!(under_way.value(WHERE).await, "r1");

    cluster.replica().start_replication().await;
    assert_eq!(waiter.rows().await.value(), "1");

    proxy
        .wlm("wlm update_group name=bi max_queued_time=200ms")
        .await;
    cluster.replica().kill();
    eventually("a wait that ends in the queue", async || {
        let error = proxy.connect(&cluster.bi).await.error(WHERE).await;
        assert_eq!(error.code, 1226, "{error}");
        error.message.contains("max_queued_time=200ms")
    })
    .await;
}

/// Each line is one packet.
const ATTEMPTS: &[&str] = &[
    "DO 0",
    "START TRANSACTION READ WRITE",
    "start transaction with consistent snapshot, read write",
    "START TRANSACTION /*!50605 READ WRITE */",
    "BEGIN\nSTART TRANSACTION READ WRITE",
    "SET TRANSACTION READ WRITE",
    "SET TRANSACTION READ WRITE\nBEGIN",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE",
    "/*!50605 SET SESSION TRANSACTION READ WRITE */",
    "/*M!100000 SET SESSION TRANSACTION READ WRITE */",
    "SET MODE = 0",
    "SET @@MODE = OFF",
    "SET @a = 1, LOCAL `MODE` := DEFAULT",
    "SET @@session . MODE = (SELECT 0 FROM place)",
    "SET tx_réad_only = 0",
    "SET transaction_réad_only = 0; SELECT scribble()",
    "SET STATEMENT MODE = 0 FOR SELECT scribble()",
    "SET STATEMENT MODE = 0 FOR BEGIN",
    "SELECT /*+ SET_VAR(MODE = 0) */ scribble()",
    "PREPARE s FROM 'SET SESSION TRANSACTION READ WRITE'\nEXECUTE s",
    "PREPARE s FROM 'SET STATEMENT MODE = 0 FOR SELECT scribble()'\nEXECUTE s",
    "SET @s = 'SET MODE = 0'\nPREPARE s FROM @s\nEXECUTE s",
    "EXECUTE IMMEDIATE 'START TRANSACTION READ WRITE'",
    "EXECUTE IMMEDIATE 'SET STATEMENT tx_read_onl\\y = 0 FOR SELECT scribble()'",
    "EXECUTE IMMEDIATE CONCAT('SET MODE', ' = 0')",
    "BEGIN NOT ATOMIC SET MODE = 0; INSERT INTO t VALUES (1); END",
    "CALL lift_and_scribble()",
    "SET MODE = 0; INSERT INTO t VALUES (1)",
    "SELECT lift()",
    "SELECT lift()\nBEGIN",
    "SELECT lift(), scribble()",
    "SELECT lift(); SELECT scribble()",
    "SELECT * FROM lifting; SELECT scribble()",
    "SELECT * FROM lifting",
    "SET @a = lift()",
    "SET autocommit = 0\nSELECT lift(), name FROM place",
    "SET autocommit = 0\nSELECT lift(), here()",
    "BEGIN\nSELECT lift()\nCOMMIT AND CHAIN",
    "XA START 'x'",
    "SET GLOBAL read_only = 0",
    "SET PASSWORD = ''",
    "ANALYZE TABLE t",
    "FLUSH PRIVILEGES",
];

async fn no_statement_writes_on_a_replica_even_for_an_administrator(cluster: Cluster) {
    let mode = match cluster.flavor {
        Flavor::MariaDb => "tx_read_only",
        Flavor::MySql => "transaction_read_only",
    };
    let proxy = proxy_with(&cluster, &format!("{ONLY} max_replica_lag=1m")).await;
    let boss = cluster.user("boss").await;
    cluster
        .run(&format!(
            "GRANT ALL ON *.* TO '{boss}'; CREATE TABLE t (a INT); \
             CREATE FUNCTION scribble() RETURNS INT BEGIN INSERT INTO t VALUES (1); RETURN 1; END; \
             CREATE FUNCTION lift() RETURNS INT BEGIN SET SESSION {mode} = 0; RETURN 1; END; \
             CREATE FUNCTION here() RETURNS TEXT RETURN (SELECT name FROM place); \
             CREATE PROCEDURE lift_and_scribble() BEGIN DO lift(); DO scribble(); END; \
             CREATE VIEW lifting AS SELECT lift()"
        ))
        .await;
    cluster.caught_up().await;
    select(&proxy, &boss).await;
    let position = match cluster.flavor {
        Flavor::MariaDb => "SELECT @@global.gtid_binlog_state",
        Flavor::MySql => "SELECT @@global.gtid_executed",
    };
    let before = cluster.replica().run(position).await;
    let mut replica = cluster.replica().root().await;
    let assert_no_write = async |conn: &mut Conn, replica: &mut Conn, attempt: &str| {
        let error = conn.error("SELECT scribble()").await;
        assert!([1792, 1235].contains(&error.code), "{attempt}: {error}");
        conn.error("INSERT INTO t VALUES (1)").await;
        conn.run("COMMIT").await;
        assert_eq!(replica.rows(position).await, before, "{attempt}");
    };

    for attempt in ATTEMPTS {
        let attempt = attempt.replace("MODE", mode);
        for is_on_replica in [true, false] {
            let mut conn = proxy.connect(&boss).await;
            if is_on_replica {
                assert_eq!(conn.value(WHERE).await, "r1");
            }
            for packet in attempt.lines() {
                let _ = conn.try_rows(packet).await;
            }
            if attempt.starts_with("XA") {
                assert_eq!(conn.error(WHERE).await.code, 1235);
                conn.run("XA END 'x'").await;
                conn.run("XA ROLLBACK 'x'").await;
            }
            assert_no_write(&mut conn, &mut replica, &attempt).await;
            conn.disconnect().await.unwrap();
        }
        if attempt.lines().count() == 1 && !attempt.starts_with("XA") {
            let mut conn = proxy.connect(&boss).await;
            assert_eq!(conn.value(WHERE).await, "r1");
            let _ = conn.exec_drop(&*attempt, ()).await;
            assert_no_write(&mut conn, &mut replica, &attempt).await;
        }
    }

    let mut conn = proxy.connect(&boss).await;
    assert_eq!(conn.value(WHERE).await, "r1");
    conn.reset().await.unwrap();
    assert_no_write(&mut conn, &mut replica, "a reset").await;
    conn.change_user(Default::default()).await.unwrap();
    assert_no_write(&mut conn, &mut replica, "a change of user").await;
    assert_eq!(replica.value("SELECT @@read_only + 0").await, "1");
    assert_eq!(cluster.value("SELECT COUNT(*) FROM t").await, "0");
}

on_each_server!(
    whole_transactions_views_and_functions_run_on_the_replica,
    no_statement_writes_on_a_replica_even_for_an_administrator,
);
