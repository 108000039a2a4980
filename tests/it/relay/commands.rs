//! The commands other than queries, and commands that do not wait for their turn.

use super::*;

async fn each_command_gets_the_reply_of_its_own_shape(db: Db) {
    db.run(THREE_ROWS).await;
    alike(&db, async |raw| {
        let mut send = async |command, rest: &[u8]| raw.command(&payload(command, &[rest])).await;
        succeeded(send(Command::COM_PING, b"").await);
        assert_eq!(
            error_code(&send(Command::COM_INIT_DB, b"mysql").await),
            1044
        );
        succeeded(send(Command::COM_INIT_DB, db.name.as_bytes()).await);
        succeeded(send(Command::COM_RESET_CONNECTION, b"").await);
        assert_eq!(error_code(&send(Command::COM_DEBUG, b"").await), 1227);
        // MySQL 9 no longer knows these three.
        send(Command::COM_FIELD_LIST, b"t\0").await;
        error_code(&send(Command::COM_FIELD_LIST, b"missing\0").await);
        error_code(&send(Command::COM_REFRESH, &[4]).await);
        error_code(&send(Command::COM_PROCESS_KILL, &[0xFF, 0xFF, 0xFF, 0x7F]).await);
    })
    .await;
}

async fn replies_that_change_by_the_second_keep_their_shape(db: Db) {
    let proxy = one_slot(&db, 10).start().await;
    for login in framings(&db.app) {
        let mut raw = login.at(&proxy).await;
        assert!(holds(
            &raw.command(&payload(Command::COM_STATISTICS, &[])).await,
            "Uptime"
        ));
        let processes = raw.command(&payload(Command::COM_PROCESS_INFO, &[])).await;
        assert!(holds(&processes, &db.app.name) || error_code(&processes) == 1047);
        assert_in_step(&mut raw).await;
    }
}

async fn batches_can_be_switched_off_and_on(db: Db) {
    alike(&db, async |raw| {
        assert!(
            raw.command(&payload(Command::COM_SET_OPTION, &[&[1, 0]]))
                .await[0]
                .ends_rows()
        );
        assert_eq!(error_code(&raw.query("DO 1; DO 2").await), 1064);
        succeeded(
            raw.command(&payload(Command::COM_SET_OPTION, &[&[0, 0]]))
                .await,
        );
        assert_eq!(raw.query("DO 1; DO 2").await.len(), 2);
    })
    .await;
}

async fn an_unknown_command_gets_an_error(db: Db) {
    let proxy = db.proxy().start().await;
    for command in [
        Command::COM_SLEEP as u8,
        Command::COM_TIME as u8,
        0x63,
        0xF0,
    ] {
        let direct = db.direct().raw(&db.app).await.command(&[command]).await;
        let mut raw = proxy.raw(&db.app).await;
        assert_eq!(
            error_code(&raw.command(&[command]).await),
            error_code(&direct)
        );
    }
}

async fn pipelined_commands_are_answered_in_order(db: Db) {
    db.run(THREE_ROWS).await;
    // Over TLS, MariaDB itself overlooks commands that it has already decrypted.
    let mut logins = framings(&db.app);
    logins.retain(|login| !login.capabilities.contains(Caps::CLIENT_SSL));
    alike_under(&db, logins, async |raw| {
        let mut commands = vec![
            payload(Command::COM_RESET_CONNECTION, &[]),
            raw.query_payload("SET NAMES utf8mb4"),
            raw.query_payload("SELECT * FROM missing"),
            payload(Command::COM_STMT_CLOSE, &[&[0; 4]]),
            payload(Command::COM_PING, &[]),
        ];
        commands.extend((0..50).map(|n| raw.query_payload(format!("SELECT {n}, t.* FROM t"))));
        raw.write(&pipelined(&commands)).await;
        for command in commands {
            raw.reply_to(command[0]).await;
        }
    })
    .await;
}

async fn the_proxys_own_replies_keep_their_place_in_a_pipeline(db: Db) {
    let proxy = db.proxy().start().await;
    forbid(&proxy).await;
    for login in extremes(&db.app) {
        let mut gate = db.gate().await;
        let mut raw = login.at(&proxy).await;
        let texts = [
            &gate.sql(),
            "SELECT 'forbidden'",
            "wlm calc_pattern_hash DO 1",
            "SELECT 'last'",
        ];
        raw.write(&pipelined(&texts.map(|sql| raw.query_payload(sql))))
            .await;
        gate.reached_by(1).await;
        // Bytes that come while a statement runs are not a sign that the client has gone.
        raw.write(&pipelined(&[payload(Command::COM_PING, &[])]))
            .await;
        gate.open().await;

        assert!(holds(&succeeded(raw.reply().await), "GET_LOCK"));
        assert_eq!(error_code(&raw.reply().await), KILLED);
        assert!(holds(&raw.reply().await, "pattern_hash"));
        assert!(holds(&raw.reply().await, "last"));
        assert!(raw.reply().await[0].is_ok());
    }
}

async fn a_command_may_arrive_a_byte_at_a_time(db: Db) {
    alike_under(&db, extremes(&db.app), async |raw| {
        for byte in frames(0, &raw.query_payload("SELECT 'whole'")) {
            raw.write(&[byte]).await;
            // A round trip elsewhere gives the byte time to be read on its own.
            db.run("DO 1").await;
        }
        assert!(holds(&raw.reply().await, "whole"));
    })
    .await;
}

async fn a_write_sent_together_with_quit_is_done(db: Db) {
    db.run(THREE_ROWS).await;
    let proxy = db.proxy().start().await;
    let mut raw = proxy.raw(&db.app).await;
    raw.write(&pipelined(&[
        raw.query_payload("DELETE FROM t"),
        payload(Command::COM_QUIT, &[]),
    ]))
    .await;
    assert_eq!(raw.until_closed().await[0].affected_rows(), 3);
    eventually("the server's end to close", async || {
        !db.is_connected(raw.id()).await
    })
    .await;
}

on_each_server!(
    each_command_gets_the_reply_of_its_own_shape,
    replies_that_change_by_the_second_keep_their_shape,
    batches_can_be_switched_off_and_on,
    an_unknown_command_gets_an_error,
    pipelined_commands_are_answered_in_order,
    the_proxys_own_replies_keep_their_place_in_a_pipeline,
    a_command_may_arrive_a_byte_at_a_time,
    a_write_sent_together_with_quit_is_done,
);
