//! Clients vanish, half-close or stall.

use super::*;

#[derive(Clone, Copy)]
enum Exit {
    Vanish,
    HalfClose,
}

const EXITS: [Exit; 2] = [Exit::Vanish, Exit::HalfClose];

impl Exit {
    async fn take(self, mut raw: Raw) {
        if let Self::HalfClose = self {
            raw.shut_down().await;
            assert_cut_off(&mut raw).await;
        }
    }
}

/// The start of an INSERT that is whole SQL as it stands.
async fn mid_command(db: &Db, proxy: &Proxy) -> Raw {
    let mut raw = proxy.raw(&db.app).await;
    let whole = raw::frames(
        0,
        &raw.query_payload("INSERT INTO runs VALUES ('a'), ('b')"),
    );
    raw.write(&whole[..whole.len() - ", ('b')".len()]).await;
    raw
}

async fn assert_left_no_trace(db: &Db, proxy: &Proxy, id: u32) {
    eventually("the server to drop it", async || !db.is_connected(id).await).await;
    assert_recovered(db, proxy).await;
    let written = "SELECT (SELECT COUNT(*) FROM runs) + (SELECT COUNT(*) FROM loaded)";
    assert_eq!(db.value(written).await, "0");
}

async fn a_client_that_leaves_in_the_middle_leaves_no_trace(db: Db) {
    create_tables(&db).await;
    let proxy = with_slots(&db, 1).start().await;
    for exit in EXITS {
        let leave = async |raw: Raw| {
            let id = raw.id();
            exit.take(raw).await;
            assert_left_no_trace(&db, &proxy, id).await;
        };
        leave(Raw::dial(proxy.address).await.unwrap()).await;
        leave(mid_command(&db, &proxy).await).await;
        leave(mid_result(&db, &proxy).await).await;
        leave(mid_upload(&db, &proxy).await).await;

        // It burns CPU and sends nothing, so the server would never notice by itself.
        let sql = "SET @before = 1; SELECT BENCHMARK(1e12, SHA2('x', 256))";
        let mut busy = sent(&db, &proxy, sql).await;
        assert!(busy.receive().await.is_ok());
        eventually("it to run", async || db.running(busy.id()).await.is_some()).await;
        let queued = sent(&db, &proxy, "INSERT INTO runs VALUES ('queued')").await;
        reach(&proxy, 1, 1).await;
        exit.take(queued).await;
        reach(&proxy, 1, 0).await;
        leave(busy).await;

        let mut in_transaction = proxy.raw(&db.app).await;
        let begun = in_transaction.query("BEGIN; INSERT INTO runs VALUES ('open')");
        assert!(begun.await.iter().all(Packet::is_ok));
        leave(in_transaction).await;
    }
}

async fn a_write_whose_client_has_left_keeps_its_slot_and_finishes_once(db: Db) {
    create_tables(&db).await;
    db.run("CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0)")
        .await;
    let proxy = with_slots(&db, 1).start().await;
    for (exit, count) in EXITS.into_iter().zip(["1", "2"]) {
        let mut locker = db.root().await;
        locker.run("BEGIN; SELECT * FROM counter FOR UPDATE").await;
        let writer = sent(&db, &proxy, "UPDATE counter SET n = n + 1").await;
        let (list, id) = (db.flavor.processlist(), writer.id());
        let waits = format!("SELECT 1 FROM {list} WHERE state = 'updating' AND id = {id}");
        eventually("it to run", async || !db.rows(&waits).await.is_empty()).await;
        exit.take(writer).await;

        let next = proxy.connect(&db.bi).await.start("SELECT n FROM counter");
        reach(&proxy, 1, 1).await;
        locker.run("COMMIT").await;
        assert_eq!(next.rows().await.value(), count);
    }
    assert_recovered(&db, &proxy).await;
}

async fn a_client_that_stalls_in_the_middle_is_dropped_and_an_idle_one_is_not(db: Db) {
    create_tables(&db).await;
    let limits = "[limits]\nclient_stall = '2s'";
    let proxy = with_slots(&db, 2).config(limits).start().await;
    let mut idle = proxy.connect(&db.app).await;
    let stalled = [
        mid_command(&db, &proxy).await,
        mid_upload(&db, &proxy).await,
    ];
    for raw in &stalled {
        assert_left_no_trace(&db, &proxy, raw.id()).await;
    }
    for mut raw in stalled {
        assert_cut_off(&mut raw).await;
    }
    assert_eq!(idle.value("SELECT 'here'").await, "here");
}

async fn a_client_hears_why_the_server_gave_up_on_its_upload(db: Db) {
    create_tables(&db).await;
    let proxy = with_slots(&db, 1).start().await;
    let last_words = async |endpoint: &Endpoint| {
        let mut raw = endpoint.raw(&db.app).await;
        raw.query("SET net_read_timeout = 1").await;
        raw.query("LOAD DATA LOCAL INFILE 'file' INTO TABLE loaded")
            .await;
        raw.try_receive().await.map(|packet| packet.error().code)
    };
    let direct = db.direct();
    let (direct, proxied) = tokio::join!(last_words(&direct), last_words(&proxy));
    assert_eq!(proxied, direct);
    assert_recovered(&db, &proxy).await;
}

on_each_server!(
    a_client_that_leaves_in_the_middle_leaves_no_trace,
    a_write_whose_client_has_left_keeps_its_slot_and_finishes_once,
    a_client_that_stalls_in_the_middle_is_dropped_and_an_idle_one_is_not,
    a_client_hears_why_the_server_gave_up_on_its_upload,
);
