//! The binary protocol: prepare, execute, cursors, long data and MariaDB's extensions.

use super::*;

const LAST_PREPARED: u32 = u32::MAX;
const UNKNOWN_STATEMENT: u16 = 1243;

fn about(command: Command, id: u32, rest: &[u8]) -> Vec<u8> {
    payload(command, &[&id.to_le_bytes(), rest])
}

async fn execute(raw: &mut Raw, id: u32, parameters: &[Option<&[u8]>]) -> Vec<Packet> {
    raw.command(&raw.execute_payload(id, false, parameters))
        .await
}

async fn send_long_data(raw: &mut Raw, id: u32, data: &str) {
    let first_parameter = [&[0, 0], data.as_bytes()].concat();
    raw.command(&about(
        Command::COM_STMT_SEND_LONG_DATA,
        id,
        &first_parameter,
    ))
    .await;
}

async fn statements_with_and_without_parameters_and_columns_run(db: Db) {
    db.run(THREE_ROWS).await;
    alike(&db, async |raw| {
        for sql in [
            "DO 1",
            "DO ?",
            "SELECT * FROM t",
            "SELECT * FROM t WHERE a > ?",
        ] {
            let id = raw.prepare(sql).await;
            // With MariaDB's metadata cache, a repeated execute has no column definitions.
            for value in [b"0", b"9"] {
                let parameters = vec![Some(&value[..]); sql.matches('?').count()];
                succeeded(execute(raw, id, &parameters).await);
            }
            succeeded(raw.command(&about(Command::COM_STMT_RESET, id, &[])).await);
            raw.command(&about(Command::COM_STMT_CLOSE, id, &[])).await;
        }
        assert_eq!(
            error_code(
                &raw.command(&payload(Command::COM_STMT_PREPARE, &[b"SELEC"]))
                    .await
            ),
            1064
        );
        assert_eq!(
            error_code(&execute(raw, 0x7FFF_FFFF, &[]).await),
            UNKNOWN_STATEMENT
        );
    })
    .await;
}

async fn a_prepared_call_gives_its_results_and_out_parameters(db: Db) {
    db.run("CREATE PROCEDURE p(INOUT x TEXT) BEGIN SELECT 'inner'; SET x = CONCAT(x, '-out'); END")
        .await;
    alike(&db, async |raw| {
        let id = raw.prepare("CALL p(?)").await;
        for _ in 0..2 {
            let reply = execute(raw, id, &[Some(b"in")]).await;
            assert!(
                holds(&reply, "inner") && holds(&reply, "in-out"),
                "{reply:?}"
            );
        }
    })
    .await;
}

async fn a_cursor_is_opened_and_fetched_in_pieces(db: Db) {
    db.run(THREE_ROWS).await;
    alike(&db, async |raw| {
        let id = raw.prepare("SELECT * FROM t WHERE a > ?").await;
        let fetch_two = about(Command::COM_STMT_FETCH, id, &2_u32.to_le_bytes());
        for (above, pieces) in [(b"0", &[2, 1][..]), (b"9", &[0])] {
            let opened = raw
                .command(&raw.execute_payload(id, true, &[Some(above)]))
                .await;
            assert!(status(&opened).contains(Status::SERVER_STATUS_CURSOR_EXISTS));
            for rows in pieces {
                succeeded(raw.query("SELECT 'between fetches'").await);
                assert_eq!(raw.command(&fetch_two).await.len(), rows + 1);
            }
        }
        // A statement without a result opens no cursor, although one is asked for.
        let id = raw.prepare("DELETE FROM t WHERE a > 9").await;
        let reply = raw.command(&raw.execute_payload(id, true, &[])).await;
        assert!(reply[0].is_ok(), "{reply:?}");
    })
    .await;
}

async fn long_data_has_no_reply_and_joins_the_execute(db: Db) {
    alike(&db, async |raw| {
        let id = raw.prepare("SELECT CONCAT(?, ?)").await;
        send_long_data(raw, id, "first ").await;
        send_long_data(raw, id, "second ").await;
        assert!(holds(
            &execute(raw, id, &[None, Some(b"third")]).await,
            "first second third"
        ));
    })
    .await;
}

async fn long_data_of_a_refused_execute_does_not_join_the_next(db: Db) {
    let proxy = db.proxy().start().await;
    forbid(&proxy).await;
    let mut raw = proxy.raw(&db.app).await;
    let id = raw.prepare("SELECT CONCAT('<', ?, '>') AS forbidden").await;
    send_long_data(&mut raw, id, "stale").await;
    assert_eq!(error_code(&execute(&mut raw, id, &[None]).await), KILLED);

    proxy.wlm("wlm delete_rule name=forbid").await;
    send_long_data(&mut raw, id, "fresh").await;
    assert!(holds(&execute(&mut raw, id, &[None]).await, "<fresh>"));
}

/// The execute of one parameter, with its type only if one is given.
fn typed(raw: &Raw, id: u32, kind: Option<u8>, value: &[u8]) -> Vec<u8> {
    let attributes = raw.capabilities.contains(Caps::CLIENT_QUERY_ATTRIBUTES);
    let mut rest = vec![0, 1, 0, 0, 0];
    rest.extend(attributes.then_some(1));
    rest.extend([0, kind.is_some().into()]);
    if let Some(kind) = kind {
        rest.extend([kind, 0]);
        rest.extend(attributes.then_some(0));
    }
    about(Command::COM_STMT_EXECUTE, id, &[&rest, value].concat())
}

async fn the_types_of_a_refused_execute_hold_for_the_next(db: Db) {
    const LONG: u8 = 3;
    const STRING: u8 = 0xFE;
    let proxy = db.proxy().start().await;
    for login in extremes(&db.app) {
        let mut raw = login.at(&proxy).await;
        let id = raw.prepare("SELECT CONCAT('<', ?, '>') AS forbidden").await;
        let seven = typed(&raw, id, Some(LONG), &[7, 0, 0, 0]);
        assert!(holds(&raw.command(&seven).await, "<7>"));

        // Four bytes, which as a number are 1667391747.
        let [bound, again] = [Some(STRING), None].map(|kind| typed(&raw, id, kind, b"\x03abc"));
        forbid(&proxy).await;
        assert_eq!(error_code(&raw.command(&bound).await), KILLED);
        assert_eq!(error_code(&raw.command(&again).await), KILLED);
        proxy.wlm("wlm delete_rule name=forbid").await;
        for _ in 0..2 {
            assert!(holds(&raw.command(&again).await, "<abc>"));
        }
        assert!(holds(&raw.command(&seven).await, "<7>"));
    }
}

async fn prepare_and_execute_at_once(raw: &mut Raw, sql: &str) -> Vec<Packet> {
    let prepare = payload(Command::COM_STMT_PREPARE, &[sql.as_bytes()]);
    raw.write(&pipelined(&[
        prepare,
        raw.execute_payload(LAST_PREPARED, false, &[]),
    ]))
    .await;
    raw.reply_to(Command::COM_STMT_PREPARE as u8).await;
    raw.reply().await
}

async fn the_last_prepared_statement_runs_without_its_id_where_the_server_allows(db: Db) {
    alike_under(&db, framings(&db.app)[..4].to_vec(), async |raw| {
        let reply = prepare_and_execute_at_once(raw, "SELECT 'at once'").await;
        match db.flavor {
            Flavor::MariaDb => assert!(holds(&reply, "at once")),
            Flavor::MySql => assert_eq!(error_code(&reply), UNKNOWN_STATEMENT),
        }
        assert_eq!(
            error_code(&prepare_and_execute_at_once(raw, "SELEC").await),
            UNKNOWN_STATEMENT
        );
    })
    .await;
}

async fn the_last_prepared_statement_is_judged_and_never_an_older_one(db: Db) {
    let proxy = db.proxy().start().await;
    forbid(&proxy).await;
    let mut raw = proxy.raw(&db.app).await;
    raw.prepare("SELECT 'older'").await;
    // The server never hears of these two, so its last statement is still the older one.
    for sql in ["wlm no_such_verb", "wlm calc_pattern_hash DO 1"] {
        let reply = prepare_and_execute_at_once(&mut raw, sql).await;
        assert!(!holds(&reply, "older"), "{reply:?}");
    }
    assert_eq!(
        error_code(&prepare_and_execute_at_once(&mut raw, "SELECT 'forbidden'").await),
        KILLED
    );
}

async fn a_statement_prepared_earlier_meets_new_rules_and_new_columns(db: Db) {
    let proxy = db.proxy().start().await;
    for login in extremes(&db.app) {
        db.run("DROP TABLE IF EXISTS forbidden; CREATE TABLE forbidden AS SELECT 1 AS a")
            .await;
        let mut raw = login.at(&proxy).await;
        let id = raw.prepare("SELECT * FROM forbidden").await;
        assert_eq!(execute(&mut raw, id, &[]).await[0].column_count(), 1);

        forbid(&proxy).await;
        assert_eq!(error_code(&execute(&mut raw, id, &[]).await), KILLED);
        proxy.wlm("wlm delete_rule name=forbid").await;

        db.run("ALTER TABLE forbidden ADD b INT").await;
        assert_eq!(execute(&mut raw, id, &[]).await[0].column_count(), 2);
    }
}

async fn a_bulk_execute_is_a_statement_like_any_other(db: Db) {
    db.run("CREATE TABLE forbidden (a TINYINT)").await;
    let proxy = one_slot(&db, 10).start().await;
    let mut raw = extremes(&db.app)[1].at(&proxy).await;
    let id = raw.prepare("INSERT INTO forbidden VALUES (?)").await;
    // Types follow; one TINY; then three rows of an indicator and a value.
    let bulk = about(
        Command::COM_STMT_BULK_EXECUTE,
        id,
        &[128, 0, 1, 0, 0, 7, 0, 8, 0, 9],
    );
    assert_eq!(raw.command(&bulk).await[0].affected_rows(), 3);

    forbid(&proxy).await;
    assert_eq!(error_code(&raw.command(&bulk).await), KILLED);
    assert_eq!(db.value("SELECT SUM(a) FROM forbidden").await, "24");

    // A refused one binds a SHORT, and the next relies on that.
    let mut bulk = async |rest| {
        raw.command(&about(Command::COM_STMT_BULK_EXECUTE, id, rest))
            .await
    };
    assert_eq!(error_code(&bulk(&[128, 0, 2, 0, 0, 99, 0]).await), KILLED);
    proxy.wlm("wlm delete_rule name=forbid").await;
    assert_eq!(bulk(&[0, 0, 0, 99, 0]).await[0].affected_rows(), 1);
    assert_eq!(db.value("SELECT MAX(a) FROM forbidden").await, "99");
}

on_each_server!(
    statements_with_and_without_parameters_and_columns_run,
    a_prepared_call_gives_its_results_and_out_parameters,
    a_cursor_is_opened_and_fetched_in_pieces,
    long_data_has_no_reply_and_joins_the_execute,
    long_data_of_a_refused_execute_does_not_join_the_next,
    the_types_of_a_refused_execute_hold_for_the_next,
    the_last_prepared_statement_runs_without_its_id_where_the_server_allows,
    a_statement_prepared_earlier_meets_new_rules_and_new_columns,
);
on_mariadb!(
    the_last_prepared_statement_is_judged_and_never_an_older_one,
    a_bulk_execute_is_a_statement_like_any_other,
);
