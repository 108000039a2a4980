//! The replies that the proxy writes itself must pass for the server's.

use super::*;

/// One is answered with an OK and the other with rows.
const OWN: [&str; 2] = [
    "SET SESSION query_priority = low",
    "wlm calc_pattern_hash DO 1",
];

async fn own_replies_carry_the_sessions_flags_and_no_stale_news(db: Db) {
    db.run(THREE_ROWS).await;
    let proxy = db.proxy().start().await;
    for login in framings(&db.app) {
        let mut raw = login.at(&proxy).await;
        for sql in [
            "USE information_schema",
            &format!("USE {}", db.name),
            "SET sql_mode = 'NO_BACKSLASH_ESCAPES'",
            "START TRANSACTION READ ONLY",
            "COMMIT",
            "SET autocommit = 0",
            "SELECT * FROM t WHERE b = 'uses no index'",
        ] {
            succeeded(raw.query(sql).await);
            let own = [
                status(&raw.query(OWN[0]).await),
                status(&raw.query(OWN[1]).await),
            ];
            let lasting = status(&raw.command(&payload(Command::COM_PING, &[])).await);
            assert_eq!(own, [lasting; 2], "after {sql}");
        }
    }
}

/// An error has no flags, although the statement may have begun a transaction.
async fn own_replies_know_of_a_transaction_that_an_error_began(db: Db) {
    db.run(THREE_ROWS).await;
    let proxy = db.proxy().start().await;
    for own in OWN {
        let mut raw = proxy.raw(&db.app).await;
        succeeded(raw.query("SET autocommit = 0").await);
        assert_eq!(
            error_code(&raw.query("INSERT INTO t VALUES (1, '')").await),
            1062
        );
        let ours = status(&raw.query(own).await);
        let servers = status(&raw.command(&payload(Command::COM_PING, &[])).await);
        assert_eq!(ours, servers, "{own}");
    }
}

async fn a_refusal_leaves_the_transaction_open(db: Db) {
    db.run(THREE_ROWS).await;
    let proxy = db.proxy().start().await;
    forbid(&proxy).await;
    let mut app = proxy.connect(&db.app).await;
    app.run("BEGIN; DELETE FROM t WHERE a = 1").await;
    let error = app.error("DELETE FROM t /* forbidden */").await;
    assert_eq!((error.code, &*error.state), (KILLED, "70100"));
    assert_eq!(db.value("SELECT COUNT(*) FROM t").await, "3");
    app.run("COMMIT").await;
    assert_eq!(db.value("SELECT COUNT(*) FROM t").await, "2");
}

async fn both_clis_show_a_refusal_and_go_on(db: Db) {
    let proxy = one_slot(&db, 0).start().await;
    forbid(&proxy).await;
    let mut gate = db.gate().await;
    let _holder = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    for flavor in Flavor::installed() {
        let script = "SELECT 'forbidden';\nDO SLEEP(0);\nSELECT 'went on';\n";
        let output =
            run_with_input(proxy.cli(flavor, &db.app).args(["--force", "-N"]), script).await;
        assert_eq!(output.stdout, "went on\n");
        for error in [
            "ERROR 1317 (70100) at line 1: wlm:",
            "ERROR 1226 (42000) at line 2: wlm:",
        ] {
            assert!(output.stderr.contains(error), "{}", output.stderr);
        }
    }
}

on_each_server!(
    own_replies_carry_the_sessions_flags_and_no_stale_news,
    own_replies_know_of_a_transaction_that_an_error_began,
    a_refusal_leaves_the_transaction_open,
    both_clis_show_a_refusal_and_go_on,
);
