//! When the server, a client or the machine fails, those affected get an error or a closed
//! connection, nothing is replayed, no partial result looks whole, and every slot comes back.

mod clients;
mod machine;
mod server;
mod slow_readers;

use serde_json::json;

use crate::support::*;

/// Far more than any buffer holds.
const ENDLESS: &str = "SELECT REPEAT('x', 1000) FROM digits a, digits b, digits c, digits d, \
                       digits e, digits f, digits g, digits h";

async fn create_tables(db: &Db) {
    db.run(
        "CREATE TABLE digits (n INT); INSERT INTO digits VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9); \
         CREATE TABLE runs (what VARCHAR(20)); CREATE TABLE loaded (n INT)",
    )
    .await;
}

fn with_slots(db: &Db, slots: u32) -> Launch {
    db.proxy().groups(json!({
        "rootGroups": [{"name": "all", "hardConcurrencyLimit": slots, "maxQueued": 10}],
        "selectors": [{"group": "all"}],
    }))
}

/// Waits for the group to have so many statements running and queued. The console needs no server.
async fn reach(proxy: &Proxy, running: i64, queued: i64) {
    let mut console = proxy.console().await;
    let what = format!("{running} running and {queued} queued");
    eventually(&what, async || {
        let groups = console.rows("wlm list_group").await;
        let count = |column| groups.iter().map(|row| row.number(column)).sum::<i64>();
        let listed = console.rows("wlm list_query").await.len() as i64;
        (count("running"), count("queued"), listed) == (running, queued, running + queued)
    })
    .await;
}

async fn assert_recovered(db: &Db, proxy: &Proxy) {
    reach(proxy, 0, 0).await;
    let mut client = proxy.connect(&db.app).await;
    assert_eq!(client.value("SELECT COUNT(*) FROM digits").await, "10");
}

async fn sent(db: &Db, proxy: &Proxy, sql: &str) -> Raw {
    let mut raw = proxy.raw(&db.app).await;
    raw.send_query(sql).await;
    raw
}

/// Has read the first rows of a result that goes on.
async fn mid_result(db: &Db, proxy: &Proxy) -> Raw {
    first_row_of(db, proxy, ENDLESS).await
}

async fn first_row_of(db: &Db, proxy: &Proxy, sql: &str) -> Raw {
    let mut raw = sent(db, proxy, sql).await;
    while let packet = raw.receive().await
        && packet.payload.len() < 1000
    {
        assert!(!packet.is_error(), "{}", packet.error());
    }
    raw
}

/// Has sent whole lines of a file that goes on.
async fn mid_upload(db: &Db, proxy: &Proxy) -> Raw {
    // So that the server's own patience is never what ends it.
    let sql = "SET net_read_timeout = 9999";
    let mut raw = proxy.raw(&db.app).await;
    assert!(raw.query(sql).await[0].is_ok());
    let load = "LOAD DATA LOCAL INFILE 'file' INTO TABLE loaded";
    assert!(raw.query(load).await[0].asks_for_file());
    raw.send("1\n".repeat(10_000).as_bytes()).await;
    raw
}

/// Reads to the end of the connection, and finds nothing that says a statement has succeeded.
async fn assert_cut_off(raw: &mut Raw) {
    while let Some(packet) = raw.try_receive().await {
        let succeeded = packet.is_ok() || packet.ends_rows() && !packet.is_error();
        assert!(!succeeded, "{packet:?}");
    }
}
