//! Text queries, and each shape that their replies take.

use super::*;

async fn results_and_errors_come_back_packet_for_packet(db: Db) {
    db.run(THREE_ROWS).await;
    // More columns than one byte can count, and more rows than the sequence id can.
    let wide = format!("SELECT {}", vec!["1"; 300].join(", "));
    let long = "SELECT 1 FROM t a, t b, t c, t d, t e, t f";
    alike(&db, async |raw| {
        // The rows of the last two begin as an OK and a request for a file do.
        for sql in [
            "SELECT * FROM t",
            "SELECT * FROM t WHERE a > 9",
            "DO 1 / 0",
            "SHOW WARNINGS",
            "SELECT ''",
            "SELECT NULL",
            &wide,
        ] {
            succeeded(raw.query(sql).await);
        }
        assert!(raw.query(long).await.len() > 729);
        assert_eq!(error_code(&raw.query("SELECT * FROM missing").await), 1146);
        assert_eq!(error_code(&raw.query("").await), 1065);
        assert_eq!(error_code(&raw.query("SELECT 'unclosed").await), 1064);
        raw.query("/* only a comment */").await;
    })
    .await;
}

async fn an_error_after_some_rows_ends_the_reply(db: Db) {
    db.run(THREE_ROWS).await;
    alike(&db, async |raw| {
        let reply = raw
            .query("SELECT b, (SELECT 1 FROM t i WHERE i.a <= t.a) FROM t ORDER BY a")
            .await;
        assert!(holds(&reply, "one"), "{reply:?}");
        assert_eq!(error_code(&reply), 1242);
    })
    .await;
}

async fn batches_and_procedures_give_all_their_results(db: Db) {
    db.run(THREE_ROWS).await;
    db.run("CREATE PROCEDURE two() BEGIN SELECT * FROM t; SELECT 'second'; END")
        .await;
    db.run("CREATE PROCEDURE breaks() BEGIN SELECT 'first'; SELECT * FROM missing; END")
        .await;
    alike(&db, async |raw| {
        assert!(holds(
            &raw.query("DO 1; SELECT * FROM t; CALL two(); SELECT 'last';")
                .await,
            "last"
        ));
        for sql in [
            "CALL breaks()",
            "SELECT 'first'; SELECT * FROM missing; SELECT 3",
        ] {
            let reply = raw.query(sql).await;
            assert!(holds(&reply, "first"));
            assert_eq!(error_code(&reply), 1146);
        }
    })
    .await;
}

async fn text_that_is_not_utf8_passes_both_ways(db: Db) {
    alike(&db, async |raw| {
        let reply = raw.query(b"SELECT _binary'\xFF\xFE\x00' AS a").await;
        assert!(
            reply
                .iter()
                .any(|packet| packet.payload == b"\x03\xFF\xFE\x00")
        );
        succeeded(raw.query("SET NAMES latin1").await);
        assert_eq!(raw.value(b"SELECT HEX('\xE9') AS `\xE9`").await, "E9");
    })
    .await;
}

async fn session_tracking_and_status_flags_are_the_servers(db: Db) {
    db.run(THREE_ROWS).await;
    alike(&db, async |raw| {
        let tracked = raw.capabilities.contains(Caps::CLIENT_SESSION_TRACK);
        for (sql, news) in [
            ("USE information_schema", "information_schema"),
            ("SET time_zone = '+01:00'", "+01:00"),
        ] {
            assert_eq!(holds(&raw.query(sql).await, news), tracked);
        }
        succeeded(
            raw.query("SET session_track_transaction_info = CHARACTERISTICS")
                .await,
        );
        raw.query(format!("USE {}", db.name)).await;
        assert!(status(&raw.query("BEGIN").await).contains(Status::SERVER_STATUS_IN_TRANS));
        succeeded(raw.query("SELECT * FROM t").await);
        assert!(!status(&raw.query("COMMIT").await).contains(Status::SERVER_STATUS_IN_TRANS));
    })
    .await;
}

async fn session_state_stays_with_the_session(db: Db) {
    db.run("CREATE PROCEDURE make() CREATE TEMPORARY TABLE made (id INT AUTO_INCREMENT KEY) AUTO_INCREMENT 41").await;
    alike_under(&db, extremes(&db.app), async |raw| {
        succeeded(raw.query("CALL make()").await);
        succeeded(raw.query("INSERT INTO made VALUES (), ()").await);
        assert_eq!(raw.value("SELECT ROW_COUNT()").await, "2");
        assert_eq!(raw.value("SELECT LAST_INSERT_ID()").await, "41");
        succeeded(raw.query("SELECT CAST('x' AS SIGNED)").await);
        assert_eq!(raw.value("SELECT @@warning_count").await, "1");
    })
    .await;
}

async fn the_server_receives_exactly_what_the_client_sent(db: Db) {
    db.run(THREE_ROWS).await;
    let tap = Tap::before(&db.server).await;
    let proxy = db.proxy().backend(&tap.url).start().await;
    let mut raw = Login::new(&db.app)
        .with(Caps::CLIENT_QUERY_ATTRIBUTES)
        .at(&proxy)
        .await;
    let login = tap.traffic(raw.id()).to_server.len();

    let commands = [
        raw.query_payload("  /*+ query_priority=high */ SeLeCt  *\r\nFROM t -- why\n;"),
        raw.query_payload("BEGIN; UPDATE t SET b = 'x'"),
        raw.query_payload("INSERT INTO t VALUES (1, 'duplicate')"),
        payload(Command::COM_STMT_PREPARE, &[b"SELECT ?"]),
        raw.query_payload("ROLLBACK"),
        payload(Command::COM_INIT_DB, &[db.name.as_bytes()]),
        payload(Command::COM_RESET_CONNECTION, &[]),
        raw.query_payload("SELECT 1"),
    ];
    for command in &commands {
        raw.command(command).await;
    }
    let received = &tap.traffic(raw.id()).to_server[login..];
    assert_eq!(
        received.escape_ascii().to_string(),
        pipelined(&commands).escape_ascii().to_string()
    );
}

/// A query with a string, a NULL, an integer and a date as attributes.
fn with_attributes(sql: &str) -> Vec<u8> {
    let types: &[u8] = b"\xFE\x00\x04text\x06\x00\x04none\x08\x00\x06number\x0C\x00\x04when";
    let values = [
        &length_encoded(b"forbidden")[..],
        &42_u64.to_le_bytes(),
        b"\x04\xEB\x07\x01\x1F",
    ];
    payload(
        Command::COM_QUERY,
        &[&[4, 1, 0b0010, 1], types, &values.concat(), sql.as_bytes()],
    )
}

async fn query_attributes_reach_the_server_and_hide_no_statement(db: Db) {
    db.run("INSTALL COMPONENT 'file://component_query_attributes'")
        .await;
    let proxy = db.proxy().start().await;
    forbid(&proxy).await;
    let mut raw = Login::new(&db.app)
        .with(Caps::CLIENT_QUERY_ATTRIBUTES)
        .at(&proxy)
        .await;
    for (name, value) in [
        ("text", "forbidden"),
        ("number", "42"),
        ("when", "2027-01-31"),
    ] {
        let sql = format!("SELECT mysql_query_attribute_string('{name}')");
        let reply = raw.command(&with_attributes(&sql)).await;
        assert!(holds(&succeeded(reply)[2..], value));
    }
    assert_eq!(
        error_code(&raw.command(&with_attributes("SELECT 'forbidden'")).await),
        KILLED
    );
    assert!(holds(
        &raw.command(&with_attributes("wlm calc_pattern_hash DO 1"))
            .await,
        "pattern_hash"
    ));
}

on_each_server!(
    results_and_errors_come_back_packet_for_packet,
    an_error_after_some_rows_ends_the_reply,
    batches_and_procedures_give_all_their_results,
    text_that_is_not_utf8_passes_both_ways,
    session_tracking_and_status_flags_are_the_servers,
    session_state_stays_with_the_session,
    the_server_receives_exactly_what_the_client_sent,
);
on_mysql!(query_attributes_reach_the_server_and_hide_no_statement);
