//! Packets that fill a frame or span several, and results too large to hold.

use super::*;
use crate::support::raw::FULL_FRAME;

async fn rows_around_the_size_of_a_frame_do_not_end_the_result(db: Db) {
    alike_under(&db, extremes(&db.app), async |raw| {
        // The first row fills a frame, so an empty one follows. The second begins with 0xFE, as an
        // EOF does, and so does its second frame.
        for (length, on_the_wire) in [(FULL_FRAME - 4, FULL_FRAME), (1 << 24, (1 << 24) + 9)] {
            let reply = raw
                .query(format!(
                    "SELECT REPEAT(x'FE', {length}) AS a; SELECT 'after'"
                ))
                .await;
            assert!(
                reply
                    .iter()
                    .any(|packet| packet.payload.len() == on_the_wire)
            );
            assert!(holds(&reply[reply.len() - 2..], "after"));
        }
    })
    .await;
}

async fn statements_around_the_size_of_a_frame_arrive_whole(db: Db) {
    alike_under(&db, extremes(&db.app), async |raw| {
        let around = raw.query_payload("SELECT LENGTH('') AS a").len();
        for size in [FULL_FRAME, FULL_FRAME + 1] {
            let literal = "a".repeat(size - around);
            let length = raw.value(format!("SELECT LENGTH('{literal}') AS a")).await;
            assert_eq!(length, literal.len().to_string());
        }
        let id = raw.prepare("SELECT CONCAT(LENGTH(?), ' bytes')").await;
        let execute = raw.execute_payload(id, false, &[Some(&vec![b'a'; 17_000_000])]);
        assert!(holds(&raw.command(&execute).await, "17000000 bytes"));
    })
    .await;
}

async fn a_statement_of_several_frames_is_judged_whole(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_rule name=r action=kill predicate='table=forbidden'")
        .await;
    let mut raw = proxy.raw(&db.app).await;
    let sql = format!("SELECT '{}' FROM forbidden", "a".repeat(FULL_FRAME));
    assert_eq!(error_code(&raw.query(sql).await), KILLED);
    assert_eq!(raw.value("SELECT 'next'").await, "next");
}

async fn a_client_that_does_not_read_holds_back_the_server_and_costs_little(db: Db) {
    db.run(THREE_ROWS).await;
    let proxy = one_slot(&db, 10).start().await;
    // 19,683 rows of 100 kB.
    let sql = "SELECT REPEAT('x', 100000) FROM t a, t b, t c, t d, t e, t f, t g, t h, t i";
    let [mut text, mut binary] = [proxy.raw(&db.app).await, proxy.raw(&db.app).await];
    let id = binary.prepare(sql).await;
    let commands = [
        text.query_payload(sql),
        binary.execute_payload(id, false, &[]),
    ];

    for (raw, command) in [&mut text, &mut binary].into_iter().zip(commands) {
        succeeded(
            raw.query("SET net_write_timeout = 1; SELECT * FROM t")
                .await,
        );
        let before = proxy.memory("RssAnon");
        raw.send_command(&command).await;
        eventually("the server to give up writing", async || {
            !db.is_connected(raw.id()).await
        })
        .await;
        let growth = proxy.memory("RssAnon").saturating_sub(before);
        assert!(growth < 4 << 20, "the proxy grew by {growth} bytes");

        let received = raw.until_closed().await;
        let last = received.last().unwrap();
        assert!(
            last.is_error() || !last.ends_rows(),
            "a partial result looks complete"
        );
    }
    proxy.connect(&db.bi).await.run("DO 1").await;
}

on_each_server!(
    rows_around_the_size_of_a_frame_do_not_end_the_result,
    statements_around_the_size_of_a_frame_arrive_whole,
    a_statement_of_several_frames_is_judged_whole,
    a_client_that_does_not_read_holds_back_the_server_and_costs_little,
);
