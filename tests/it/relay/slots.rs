//! A slot is held to the last packet of a reply, and what drivers send on connecting needs none.

use super::*;

/// For a group with one slot and no queue.
async fn slot_is_taken(bystander: &mut Conn) -> bool {
    let outcome = bystander.try_rows("DO SLEEP(0)").await;
    outcome.is_err_and(|error| error.code == QUEUE_FULL)
}

async fn a_slot_is_held_until_the_last_result(db: Db) {
    let proxy = one_slot(&db, 0).start().await;
    let mut bystander = proxy.connect(&db.bi).await;
    for login in extremes(&db.app) {
        let mut gate = db.gate().await;
        // The first result is too long for the server to keep it back in its buffer.
        let body = format!(
            "SELECT 'first'; SELECT REPEAT('x', 100000); {};",
            gate.sql()
        );
        db.run(&format!(
            "DROP PROCEDURE IF EXISTS p; CREATE PROCEDURE p() BEGIN {body} END"
        ))
        .await;
        let mut raw = login.at(&proxy).await;
        let id = raw.prepare("CALL p()").await;
        raw.send_command(&raw.execute_payload(id, false, &[])).await;

        gate.reached_by(1).await;
        // What has come so far is passed on without waiting for the rest.
        while !raw.receive().await.ends_rows() {}
        assert!(slot_is_taken(&mut bystander).await);
        gate.open().await;
        eventually("the slot to be free", async || {
            !slot_is_taken(&mut bystander).await
        })
        .await;
        bystander.ping().await.unwrap();
    }
}

async fn a_progress_report_does_not_end_a_statement(db: Db) {
    db.run("CREATE TABLE t AS SELECT seq FROM seq_1_to_1000")
        .await;
    let proxy = one_slot(&db, 0).start().await;
    let mut bystander = proxy.connect(&db.bi).await;
    let mut raw = extremes(&db.app)[1].at(&proxy).await;
    let mut gate = db.gate().await;
    raw.send_query(format!(
        "ALTER TABLE t ADD b INT, ALGORITHM=COPY; {}",
        gate.sql()
    ))
    .await;

    gate.reached_by(1).await;
    assert!(raw.receive().await.is_progress());
    assert!(slot_is_taken(&mut bystander).await);
    gate.open().await;
    assert!(holds(&succeeded(raw.reply().await), "GET_LOCK"));
    assert_in_step(&mut raw).await;
}

async fn drivers_connect_while_every_slot_is_taken(db: Db) {
    let proxy = one_slot(&db, 0).start().await;
    let mut gate = db.gate().await;
    let holder = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;

    let (mut direct, mut proxied) = (
        db.direct().connect(&db.app).await,
        proxy.connect(&db.app).await,
    );
    assert!(slot_is_taken(&mut proxied).await);
    for sql in [
        "SET NAMES utf8mb4 COLLATE utf8mb4_general_ci",
        "SET @@SESSION.sql_mode = CONCAT(CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), ',NO_AUTO_VALUE_ON_ZERO'), @@SESSION.wait_timeout = 2147483",
        "SET sql_mode=(SELECT CONCAT(@@sql_mode, ',PIPES_AS_CONCAT')), time_zone='+00:00'",
        "SET autocommit=1, character_set_results = NULL",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "/* a driver */ SELECT @@session.auto_increment_increment AS auto_increment_increment, @@sql_mode",
        "select @@version_comment limit 1",
        "SELECT VERSION(), DATABASE(), USER()",
        "SELECT 1",
        "SHOW COLLATION",
        "SHOW VARIABLES LIKE 'lower_case_%'",
        "SHOW WARNINGS",
        "ROLLBACK",
        "select $$",
    ] {
        assert_eq!(
            proxied.try_rows(sql).await,
            direct.try_rows(sql).await,
            "{sql}"
        );
    }
    proxied.ping().await.unwrap();
    assert!(proxied.reset().await.unwrap());
    for flavor in Flavor::installed() {
        let mut cli = proxy.cli(flavor, &db.app);
        // Without this, MySQL's CLI sends its own commands to the server.
        cli.args((flavor == Flavor::MySql).then_some("--loose-commands"));
        assert!(
            run(cli.args(["-e", "status"]))
                .await
                .success()
                .contains("Uptime")
        );
    }
    gate.open().await;
    holder.rows().await;
}

on_each_server!(
    a_slot_is_held_until_the_last_result,
    drivers_connect_while_every_slot_is_taken
);
on_mariadb!(a_progress_report_does_not_end_a_statement);
