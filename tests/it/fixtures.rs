//! What the other tests take for granted about their fixtures.

use std::env;
use std::process::Command;

use crate::support::raw::Caps;
use crate::support::*;

async fn every_client_reaches_the_test_database(db: Db) {
    let (direct, sql) = (db.direct(), "SELECT DATABASE()");
    assert_eq!(direct.raw(&db.app).await.value(sql).await, db.name);
    let mut encrypted = Login::new(&db.bi).with(Caps::CLIENT_SSL).at(&direct).await;
    assert_eq!(encrypted.value(sql).await, db.name);
    for opts in [direct.opts(&db.admin), direct.tls_opts(&db.admin)] {
        assert_eq!(Conn::new(opts).await.unwrap().value(sql).await, db.name);
    }
    for flavor in Flavor::installed() {
        let output = run_with_input(direct.cli(flavor, &db.app).arg("-N"), sql).await;
        assert_eq!(output.success().trim(), db.name);
    }
}

async fn a_batch_gives_its_last_result_or_its_error(db: Db) {
    let mut app = db.direct().connect(&db.app).await;
    assert_eq!(app.value("DO 1; SELECT 2; DO 3; SELECT 4").await, "4");
    for batch in ["DO 1; SELECT nothing", "SELECT 1; DO 2; SELECT nothing"] {
        assert_eq!(app.error(batch).await.code, 1054);
    }
    assert_eq!(
        app.rows("SELECT 1 AS a FROM DUAL WHERE 0").await.columns,
        ["a"]
    );
}

async fn a_gate_holds_statements_until_it_opens(db: Db) {
    let mut gate = db.gate().await;
    let first = db.direct().connect(&db.app).await.start(&gate.sql());
    let second = db.direct().connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(2).await;
    assert_eq!(db.running(first.id).await, Some(gate.sql()));
    gate.open().await;
    assert_eq!(first.rows().await.value(), "1");
    assert_eq!(second.rows().await.value(), "1");
}

async fn a_private_server_keeps_its_data_when_killed(flavor: Flavor) {
    let db = Db::private(flavor, &[]).await;
    db.run("CREATE TABLE t AS SELECT 7 AS a").await;
    db.server.restart().await;
    assert_eq!(db.value("SELECT a FROM t").await, "7");
    assert_eq!(
        db.direct()
            .connect(&db.app)
            .await
            .value("SELECT a FROM t")
            .await,
        "7"
    );
}

#[tokio::test]
async fn a_test_without_its_server_is_ignored_or_fails_and_never_passes() {
    const RUNNER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sandbox/runner.sh");
    const TEST: &str = "fixtures::a_gate_holds_statements_until_it_opens::mysql";
    let nowhere = scratch();
    let run_under = async |runner: &str, ci: &str, threads: &str| {
        let mut command = Command::new(runner);
        command
            .arg(env::current_exe().unwrap())
            .args(["--exact", TEST, "--test-threads", threads])
            .env_remove("WLM_TEST_SKIPPED")
            .env("WLM_TEST_MYSQL", nowhere.path())
            .env("CI", ci);
        run(&mut command).await
    };
    for threads in ["1", "2"] {
        let report = run_under(RUNNER, "", threads).await.success();
        let verdict = format!("test {TEST} ... ignored, needs mysql");
        assert!(report.contains(&verdict), "{report}");
        assert!(
            report.contains(" 0 passed; 0 failed; 1 ignored"),
            "{report}"
        );
    }
    for (runner, ci) in [(RUNNER, "true"), ("env", "")] {
        let Output { status, stdout, .. } = run_under(runner, ci, "2").await;
        assert!(
            !status.success() && stdout.contains("needs mysql"),
            "{stdout}"
        );
        assert!(
            stdout.contains(" 0 passed; 1 failed; 0 ignored"),
            "{stdout}"
        );
    }
}

on_each_server!(
    every_client_reaches_the_test_database,
    a_batch_gives_its_last_result_or_its_error,
    a_gate_holds_statements_until_it_opens,
    a_private_server_keeps_its_data_when_killed,
);
