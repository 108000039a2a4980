//! More clients than sysbench has threads for, whose statements are counted as they are answered.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{sleep, sleep_until};

use crate::contenders::{Contender, idle_sessions};
use crate::load::{MARGIN, Measured, cpu_by_thread, cpu_per_statement};
use crate::support::*;

/// Long enough for connections to have begun changing hands.
const WARM_UP: Duration = Duration::from_secs(1);
const ROWS: u32 = 100_000;

pub struct Crowd {
    pub clients: usize,
    /// What each client sends in turn. `{id}` is a random row, the same for all of them.
    pub statements: &'static [&'static str],
    /// The mean pause after the last of them.
    pub pause: Duration,
}

impl Crowd {
    pub async fn measure(&self, db: &Db, through: &Contender, seconds: u32) -> Measured {
        let sessions = idle_sessions(db, &through.endpoint, self.clients).await;
        let start = Instant::now() + WARM_UP;
        let end = start + Duration::from_secs(seconds.into());
        let micros = RefCell::new(Vec::new());
        let client = async |mut raw: Raw| {
            while Instant::now() < end + MARGIN {
                if !self.pause.is_zero() {
                    sleep(self.pause.mul_f64(2.0 * fastrand::f64())).await;
                }
                let id = fastrand::u32(1..=ROWS).to_string();
                for statement in self.statements {
                    let sent = Instant::now();
                    let reply = raw.query(statement.replace("{id}", &id)).await;
                    assert!(
                        !reply[0].is_error(),
                        "{}: {}",
                        through.name,
                        reply[0].error()
                    );
                    if (start..end).contains(&Instant::now()) {
                        micros.borrow_mut().push(sent.elapsed().as_secs_f64() * 1e6);
                    }
                }
            }
        };
        let cpu_at = async |time: Instant| {
            sleep_until(time.into()).await;
            through.process().map(cpu_by_thread).unwrap_or_default()
        };
        let clients = FuturesUnordered::from_iter(sessions.into_iter().map(client));
        let (before, after, ()) = tokio::join!(cpu_at(start), cpu_at(end), clients.collect());

        let mut micros = micros.take();
        micros.sort_by(f64::total_cmp);
        Measured {
            per_second: micros.len() as f64 / f64::from(seconds),
            p50: micros[micros.len() / 2],
            p99: micros[micros.len() * 99 / 100],
            cpu_by_thread: cpu_per_statement(&before, &after, micros.len() as f64),
        }
    }
}
