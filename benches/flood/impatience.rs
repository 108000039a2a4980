//! A full queue whose clients give up: requests arrive at their own pace, and each leaves after 1 s.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(1);
/// Requests a second, when each core runs one.
const CAPACITY: f64 = 10.0;
/// At 1.2 times the capacity, first come first served answers nobody after this many seconds.
const BUILD_UP: u32 = 5;

struct Bench<'a> {
    db: &'a Db,
    sql: Arc<str>,
    slots: usize,
    seconds: u32,
}

/// Through a proxy with one slot for each core, or else directly.
pub async fn run(db: &Db, is_proxied: bool, seconds: u32) {
    let slots = std::thread::available_parallelism().unwrap().get();
    let sql = calibrate(db, slots as f64 / CAPACITY).await.into();
    let bench = Bench {
        db,
        sql,
        slots,
        seconds,
    };
    for overload in [1.2, 3.0] {
        let (mut shares, mut runs) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            let (mut endpoint, mut proxy) = (db.direct(), None);
            if is_proxied {
                let proxy = proxy.insert(db.proxy().start().await);
                proxy
                    .wlm(&format!(
                        "wlm update_group name=default hard_concurrency_limit={slots}"
                    ))
                    .await;
                endpoint = Endpoint::clone(proxy);
            }
            let capacity = bench.capacity(&endpoint).await;
            let answers = bench.answers(&endpoint, overload * capacity).await;
            shares.push(100.0 * answers / capacity);
            runs.push(format!("{answers:.1} of {capacity:.1}"));
        }
        shares.sort_by(f64::total_cmp);
        let verdict = match shares[1] {
            _ if !is_proxied => "",
            85.0.. => "; at least 85%: met",
            _ => "; at least 85%: MISSED",
        };
        println!(
            "  at {overload} times the capacity: {:.0}% of it (answers/s: {}){verdict}",
            shares[1],
            runs.join(", ")
        );
    }
}

/// A statement that keeps a core busy for `seconds`.
async fn calibrate(db: &Db, seconds: f64) -> String {
    let sql = |rounds: f64| format!("SELECT BENCHMARK({rounds:.0}, SHA2('x', 256))");
    let (mut conn, mut rounds) = (db.direct().connect(&db.app).await, 100_000.0);
    for _ in 0..3 {
        let start = Instant::now();
        conn.run(&sql(rounds)).await;
        rounds *= seconds / start.elapsed().as_secs_f64();
    }
    sql(rounds)
}

impl Bench<'_> {
    /// Answers a second, with one patient client for each slot. It drifts, so each run has its own.
    async fn capacity(&self, endpoint: &Endpoint) -> f64 {
        let mut clients = JoinSet::new();
        for _ in 0..self.slots {
            let (mut conn, sql) = (endpoint.connect(&self.db.app).await, self.sql.clone());
            clients.spawn(async move {
                let (start, mut runs) = (Instant::now(), 0.0);
                while start.elapsed() < Duration::from_secs(1) {
                    conn.run(&sql).await;
                    runs += 1.0;
                }
                runs / start.elapsed().as_secs_f64()
            });
        }
        clients.join_all().await.iter().sum()
    }

    /// Answers a second that came in time, after the build-up. Clients give up by `KILL QUERY` and
    /// by closing their connection, in turn.
    async fn answers(&self, endpoint: &Endpoint, per_second: f64) -> f64 {
        let mut idle = Vec::new();
        let span = BUILD_UP + self.seconds;
        let requests = (per_second * f64::from(span)) as u32;
        for _ in 0..requests {
            idle.push(endpoint.raw(&self.db.app).await);
        }
        let ids: Vec<_> = idle.iter().map(Raw::id).collect();
        let killer = Arc::new(tokio::sync::Mutex::new(
            endpoint.connect(&self.db.app).await,
        ));
        let (start, answered) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let mut clients = JoinSet::new();
        for (number, mut client) in (0..requests).zip(idle) {
            let arrival = start + Duration::from_secs_f64(f64::from(number) / per_second);
            let (sql, killer, answered) = (self.sql.clone(), killer.clone(), answered.clone());
            clients.spawn(async move {
                sleep_until(arrival).await;
                match timeout_at(arrival + PATIENCE, client.query(&*sql)).await {
                    // An error is one packet.
                    Ok(reply) => answered
                        .lock()
                        .extend((reply.len() > 1).then(|| start.elapsed())),
                    Err(_) if number % 2 == 0 => {
                        let kill = format!("KILL QUERY {}", client.id());
                        killer.lock().await.run(&kill).await;
                    }
                    Err(_) => {}
                }
            });
        }
        sleep_until(start + Duration::from_secs(span.into())).await;
        clients.shutdown().await;
        self.stop(&ids).await;
        let is_measured =
            |at: &&Duration| (u64::from(BUILD_UP)..span.into()).contains(&at.as_secs());
        let answers = answered.lock().iter().filter(is_measured).count();
        answers as f64 / f64::from(self.seconds)
    }

    /// Leaves the server idle.
    async fn stop(&self, ids: &[u32]) {
        let mut root = self.db.root().await;
        for id in ids {
            // A connection that has already gone gives an error.
            let _ = root.try_rows(&format!("KILL {id}")).await;
        }
        for &id in ids {
            eventually("a request to stop", async || {
                !self.db.is_connected(id).await
            })
            .await;
        }
    }
}
