//! Clients that read their result slowly, or stop reading it.

use std::time::Duration;

use tokio::time::sleep;

use super::*;

/// Ten megabytes: more than the sockets hold.
const LARGE: &str = "SELECT REPEAT('x', 1000) FROM digits a, digits b, digits c, digits d";

/// Reads the rest of a result whose rows have begun, and gives their number and its last packet.
async fn rest_of_rows(raw: &mut Raw) -> (usize, Packet) {
    for rows in 0.. {
        let packet = raw.receive().await;
        if packet.payload.len() < 1000 {
            return (rows, packet);
        }
    }
    unreachable!()
}

async fn a_time_limit_frees_the_slot_of_a_client_that_reads_nothing(db: Db) {
    create_tables(&db).await;
    db.run("CREATE VIEW numbers AS SELECT * FROM digits").await;
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm update_group name=default max_execution_time=2s")
        .await;
    for table in ["digits", "numbers"] {
        let sql = format!("{LARGE}, digits e, {table} f");
        let mut raw = first_row_of(&db, &proxy, &sql).await;
        reach(&proxy, 0, 0).await;
        eventually("it to end", async || db.running(raw.id()).await.is_none()).await;

        let error = rest_of_rows(&mut raw).await.1.error();
        assert!(error.message.contains("max_execution_time=2s"), "{error}");
        assert_eq!(raw.value("SELECT 'in step'").await, "in step");
    }
}

async fn a_stalled_reader_is_closed_only_when_another_waits_for_its_slot(db: Db) {
    create_tables(&db).await;
    let proxy = with_slots(&db, 1)
        .config("[limits]\nclient_stall = '200ms'")
        .start()
        .await;
    let mut raw = first_row_of(&db, &proxy, LARGE).await;
    eventually("the stall to outlast the limit", async || {
        proxy.wlm("wlm list_query").await[0].number("execution_ms") > 2000
    })
    .await;
    let (rows, end) = rest_of_rows(&mut raw).await;
    assert_eq!((rows, end.is_error()), (9_999, false));

    let mut stalled = mid_result(&db, &proxy).await;
    assert_eq!(
        proxy
            .connect(&db.bi)
            .await
            .value("SELECT COUNT(*) FROM digits")
            .await,
        "10"
    );
    proxy.logged("session ended").await;
    let log = proxy.log();
    let line = log.lines().find(|it| it.contains("session ended")).unwrap();
    for part in [
        "limits.client_stall",
        &format!("id={}", stalled.id()),
        &db.app.to_string(),
        "127.0.0.1",
    ] {
        assert!(line.contains(part), "{line}");
    }
    assert_cut_off(&mut stalled).await;
}

/// The kernel reports room in a large send buffer only once a third of it is free.
async fn a_steady_reader_is_not_taken_for_a_stalled_one(db: Db) {
    create_tables(&db).await;
    let proxy = with_slots(&db, 1)
        .config("[limits]\nclient_stall = '4s'")
        .start()
        .await;
    let mut raw = mid_result(&db, &proxy).await;
    let waiter = proxy
        .connect(&db.bi)
        .await
        .start("SELECT COUNT(*) FROM digits");
    reach(&proxy, 1, 1).await;
    for _ in 0..60 {
        for _ in 0..20 {
            raw.receive().await;
        }
        sleep(Duration::from_millis(100)).await;
    }
    assert!(!waiter.is_finished());
    drop(raw);
    assert_eq!(waiter.rows().await.value(), "10");
}

on_each_server!(
    a_time_limit_frees_the_slot_of_a_client_that_reads_nothing,
    a_stalled_reader_is_closed_only_when_another_waits_for_its_slot,
    a_steady_reader_is_not_taken_for_a_stalled_one,
);
