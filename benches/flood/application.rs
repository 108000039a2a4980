//! An application with a connection pool. Requests arrive at random, whether or not earlier ones
//! have been answered, and fail if no connection is free within a second.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use crate::reports::kill;
use crate::support::*;

const POOL_TIMEOUT: Duration = Duration::from_secs(1);
const ER_USER_LIMIT_REACHED: u16 = 1226;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cheap,
    Slow,
    /// Slow without loading the server, where a case has both.
    Call,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// After so many seconds.
    Answered(f64),
    NoConnection,
    Refused,
    /// It still waited or ran when the case was over.
    Open,
}

/// Each request's kind, its arrival in seconds from the start, and its end.
#[derive(Clone, Default)]
pub struct Requests(Vec<(Kind, f64, End)>);

pub struct Application {
    pool: Arc<Pool>,
    ids: Vec<u32>,
    tasks: JoinSet<()>,
    start: Instant,
}

struct Pool {
    free: Semaphore,
    conns: Mutex<VecDeque<Conn>>,
    requests: Mutex<Requests>,
}

impl Pool {
    async fn serve(&self, sql: &str, arrived: Instant) -> End {
        let Ok(_permit) = timeout(POOL_TIMEOUT, self.free.acquire()).await else {
            return End::NoConnection;
        };
        let mut conn = self.conns.lock().pop_front().unwrap();
        let result = conn.try_rows(sql).await;
        self.conns.lock().push_back(conn);
        match result {
            Ok(_) => End::Answered(arrived.elapsed().as_secs_f64()),
            Err(error) if error.code == ER_USER_LIMIT_REACHED => End::Refused,
            Err(error) => panic!("{error}"),
        }
    }
}

impl Application {
    pub async fn connect(db: &Db, endpoint: &Endpoint, size: usize) -> Self {
        Self::connect_as(&db.app, endpoint, size).await
    }

    pub async fn connect_as(user: &User, endpoint: &Endpoint, size: usize) -> Self {
        let mut conns = VecDeque::new();
        for _ in 0..size {
            conns.push_back(endpoint.connect(user).await);
        }
        Self {
            ids: conns.iter().map(Conn::id).collect(),
            pool: Arc::new(Pool {
                free: Semaphore::new(size),
                conns: Mutex::new(conns),
                requests: Mutex::default(),
            }),
            tasks: JoinSet::new(),
            start: Instant::now(),
        }
    }

    pub fn send(&mut self, kind: Kind, sql: String) {
        let (pool, arrived) = (Arc::clone(&self.pool), Instant::now());
        let requests = &mut self.pool.requests.lock().0;
        let index = requests.len();
        requests.push((kind, (arrived - self.start).as_secs_f64(), End::Open));
        self.tasks.spawn(async move {
            let end = pool.serve(&sql, arrived).await;
            pool.requests.lock().0[index].2 = end;
        });
    }

    /// Sends `rate` requests a second from now until `until` seconds after the start. `request` is
    /// given each one's number. The arrivals are the same in every run.
    pub async fn serve(
        &mut self,
        until: f64,
        rate: f64,
        request: impl Fn(usize) -> (Kind, String),
    ) {
        let mut random = fastrand::Rng::with_seed(until.to_bits());
        let (mut next, end) = (Instant::now(), self.start + Duration::from_secs_f64(until));
        for number in 0.. {
            next += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
            sleep_until(next.min(end)).await;
            if next >= end {
                break;
            }
            let (kind, sql) = request(number);
            self.send(kind, sql);
        }
    }

    /// Waits for all that has been sent, but for no more than `limit`.
    pub async fn settle(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
        while let Ok(Some(task)) = timeout_at(deadline, self.tasks.join_next()).await {
            task.unwrap();
        }
    }

    /// Lets the last requests time out, and leaves the server idle.
    pub async fn stop(mut self, db: &Db) -> Requests {
        self.settle(POOL_TIMEOUT).await;
        self.abandon(db).await
    }

    pub async fn abandon(mut self, db: &Db) -> Requests {
        self.tasks.shutdown().await;
        kill(db, &self.ids).await;
        self.pool.requests.lock().clone()
    }
}

impl Requests {
    /// Those of a kind that arrived in these seconds.
    pub fn of(&self, kind: Kind, seconds: Range<f64>) -> Self {
        let chosen = self
            .0
            .iter()
            .filter(|it| it.0 == kind && seconds.contains(&it.1));
        Self(chosen.copied().collect())
    }

    pub fn count(&self, end: End) -> f64 {
        self.0.iter().filter(|it| it.2 == end).count() as f64
    }

    fn latencies(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|it| match it.2 {
            End::Answered(after) => after,
            _ => f64::INFINITY,
        })
    }

    pub fn answered(&self) -> f64 {
        self.latencies().filter(|it| it.is_finite()).count() as f64
    }

    pub fn percent_within(&self, seconds: f64) -> f64 {
        100.0 * self.latencies().filter(|it| *it < seconds).count() as f64 / self.0.len() as f64
    }

    pub fn percent_answered(&self) -> f64 {
        self.percent_within(f64::INFINITY)
    }

    /// In seconds. A request without an answer took for ever.
    pub fn percentile(&self, percent: usize) -> f64 {
        let mut latencies: Vec<_> = self.latencies().collect();
        latencies.sort_by(f64::total_cmp);
        latencies[(latencies.len() - 1) * percent / 100]
    }

    /// In seconds from the start.
    pub fn first_answer(&self) -> f64 {
        let answers = self
            .0
            .iter()
            .zip(self.latencies())
            .map(|(it, after)| it.1 + after);
        answers.fold(f64::INFINITY, f64::min)
    }
}
