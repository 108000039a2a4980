//! The long statements: clients that send one report after another, on OLTP's own account.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use tokio::task::JoinSet;

use crate::measure::Way;
use crate::mixes::{Mix, ROWS};
use crate::support::*;

#[derive(Clone)]
pub struct Reports {
    texts: Arc<[String]>,
    /// How many rows the last of them reads.
    rows: f64,
    pub clients: usize,
    /// What one takes on the idle server, on average.
    pub seconds_each: f64,
}

impl Reports {
    /// Sizes the reports on a direct connection, so that no proxy has seen them.
    pub async fn calibrate(db: &Db, mix: &Mix) -> Self {
        let mut conn = db.direct().connect(&db.app).await;
        let mut time = async |text: &str| {
            let start = Instant::now();
            conn.run(&text.replace("{n}", "0")).await;
            start.elapsed().as_secs_f64()
        };
        let (mut texts, mut total, mut rows) = (Vec::new(), 0.0, 0.0);
        for report in mix.reports {
            let over = |rows: f64| report.replace("{rows}", &(rows as u32).to_string());
            let share = mix.report_seconds / time(&over(ROWS.into())).await;
            rows = f64::from(ROWS) * share.min(1.0);
            let text = over(rows);
            total += time(&text).await;
            texts.push(text);
        }
        Self {
            seconds_each: total / texts.len() as f64,
            texts: texts.into(),
            rows,
            clients: mix.reporters,
        }
    }

    /// The mix's last report, over this share of its rows.
    pub fn sized(&self, mix: &Mix, share: f64, number: usize) -> String {
        let (report, rows) = (mix.reports.last().unwrap(), (self.rows * share) as u32);
        report
            .replace("{rows}", &rows.max(1).to_string())
            .replace("{n}", &number.to_string())
    }

    pub fn for_way(&self, way: Way) -> Self {
        Self {
            clients: if way == Way::Ideal { 1 } else { self.clients },
            ..self.clone()
        }
    }

    /// All clients start at once, and each sends up to `each` reports.
    pub async fn flood(&self, db: &Db, endpoint: &Endpoint, each: usize) -> Flood {
        let mut flood = Flood {
            clients: JoinSet::new(),
            ids: Vec::new(),
            finished: Arc::default(),
        };
        let mut conns = Vec::new();
        for _ in 0..self.clients {
            conns.push(endpoint.connect(&db.app).await);
        }
        for (client, mut conn) in conns.into_iter().enumerate() {
            let (texts, clients, finished) =
                (self.texts.clone(), self.clients, flood.finished.clone());
            flood.ids.push(conn.id());
            flood.clients.spawn(async move {
                for turn in 0..each {
                    let number = (turn * clients + client).to_string();
                    conn.query_drop(texts[(client + turn) % texts.len()].replace("{n}", &number))
                        .await
                        .unwrap();
                    finished.fetch_add(1, Relaxed);
                }
            });
        }
        flood
    }
}

pub struct Flood {
    clients: JoinSet<()>,
    ids: Vec<u32>,
    finished: Arc<AtomicUsize>,
}

impl Flood {
    pub fn finished(&self) -> usize {
        self.finished.load(Relaxed)
    }

    /// Returns how many reports there were.
    pub async fn run_out(mut self) -> usize {
        while let Some(client) = self.clients.join_next().await {
            client.unwrap();
        }
        self.finished()
    }

    /// Leaves the server idle.
    pub async fn stop(mut self, db: &Db) {
        assert!(self.clients.try_join_next().is_none(), "a report failed");
        self.clients.shutdown().await;
        kill(db, &self.ids).await;
    }
}

/// Returns once the server has closed these connections.
pub async fn kill(db: &Db, ids: &[u32]) {
    let mut root = db.root().await;
    for id in ids {
        // A connection that has already gone gives an error.
        let _ = root.try_rows(&format!("KILL {id}")).await;
    }
    let ids = Vec::from_iter(ids.iter().map(u32::to_string)).join(", ");
    let left = format!(
        "SELECT 1 FROM {} WHERE id IN ({ids})",
        db.flavor.processlist()
    );
    eventually("the clients to stop", async || {
        db.rows(&left).await.is_empty()
    })
    .await;
}
