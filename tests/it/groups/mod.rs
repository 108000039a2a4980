//! Resource groups in front of real servers, with concurrency counted on the server's side.

mod cancelling;
mod changes;
mod connections;
mod impatience;
mod limits;
mod lock_holders;
mod lock_stalls;
mod locks;
mod server_groups;
mod usage;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::task::JoinSet;

use crate::support::*;

/// A proxy on which the user `bi` is in the group `g`, which has `limits`.
pub async fn limited(db: &Db, limits: &str) -> Proxy {
    let proxy = db.proxy().start().await;
    proxy.wlm(&format!("wlm add_group name=g {limits}")).await;
    proxy
        .wlm(&format!("wlm add_selector group=g user={}", db.bi))
        .await;
    proxy
}

async fn figure(proxy: &Proxy, group: &str, column: &str) -> i64 {
    proxy
        .wlm("wlm list_group")
        .await
        .find("name", group)
        .map_or(0, |row| row.number(column))
}

/// Waits until `g` has exactly this many running and queued.
async fn settles(proxy: &Proxy, running: i64, queued: i64) {
    eventually(
        &format!("{running} running and {queued} queued"),
        async || {
            let groups = proxy.wlm("wlm list_group").await;
            let group = groups.find("name", "g").unwrap();
            (group.number("running"), group.number("queued")) == (running, queued)
        },
    )
    .await;
}

/// `CALL work(lane)` takes a few milliseconds, and keeps count in the table `meter`.
async fn install_meter(db: &Db) {
    db.run(
        "CREATE TABLE meter (lane INT PRIMARY KEY, now INT, peak INT, runs INT) ENGINE=MEMORY;
         INSERT INTO meter VALUES (0, 0, 0, 0), (1, 0, 0, 0);
         CREATE PROCEDURE work(n INT) BEGIN
           UPDATE meter SET peak = GREATEST(peak, now + 1), now = now + 1 WHERE lane = n;
           DO SLEEP(0.01);
           UPDATE meter SET now = now - 1, runs = runs + 1 WHERE lane = n;
         END",
    )
    .await;
}

async fn meter(db: &Db, lane: u8, column: &str) -> i64 {
    db.value(&format!("SELECT {column} FROM meter WHERE lane = {lane}"))
        .await
        .parse()
        .unwrap()
}

/// Clients that repeat one statement until they are stopped.
#[derive(Default)]
struct Load {
    stop: Arc<AtomicBool>,
    clients: JoinSet<i64>,
}

impl Load {
    async fn add(&mut self, proxy: &Proxy, user: &User, clients: usize, sql: &'static str) {
        for _ in 0..clients {
            let (mut conn, stop) = (proxy.connect(user).await, Arc::clone(&self.stop));
            self.clients.spawn(async move {
                let mut runs = 0;
                while runs == 0 || !stop.load(Relaxed) {
                    conn.query_drop(sql).await.unwrap();
                    runs += 1;
                }
                runs
            });
        }
    }

    /// Returns how many statements were answered.
    async fn finish(self) -> i64 {
        self.stop.store(true, Relaxed);
        within("the clients to finish", self.clients.join_all())
            .await
            .iter()
            .sum()
    }
}
