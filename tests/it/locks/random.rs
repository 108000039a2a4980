//! Random transactions, DDL, named locks and reports in small groups.
//!
//! Each client notes which locks it holds, when it sent each statement, and when the server began
//! it. A stall is the time that one statement spent on the server while a client with a conflicting
//! lock was kept in the proxy; a direct connection has none. The blocker's own work is no part of it.
//!
//! A stall may last 1 s. Where the server cannot name the blocker, suspects start one a second, so
//! it may last a second more for each other transaction that left a queue in that time.

use std::collections::BTreeSet;
use std::env;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::support::*;

/// Times are in seconds, by the clock that the server and the clients share.
const BOUND: f64 = 1.0;
/// What a slow machine may add.
const MOST_FOR_LOAD: f64 = 2.0;
/// It fills the group of the reports, and outlasts the bound with that allowance.
const LONG_REPORT: &str = "SELECT /* report */ COUNT(*), SLEEP(4) FROM facts";
/// A statement that took longer to reach the server has been in a queue.
const QUEUED: f64 = 0.1;

/// A circle of row locks and metadata locks is seen by neither detector, and ends in a timeout.
const DEADLOCKS: [u16; 3] = [1205, 1213, 3058];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Lock {
    Row { table: u8, id: u8 },
    SharedTable(u8),
    ExclusiveTable(u8),
    Named(u8),
}

impl Lock {
    fn conflicts_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::ExclusiveTable(table), rival) | (rival, Self::ExclusiveTable(table)) => {
                rival.table() == Some(table)
            }
            (Self::SharedTable(_), _) => false,
            _ => self == other,
        }
    }

    fn table(self) -> Option<u8> {
        match self {
            Self::Row { table, .. } | Self::SharedTable(table) | Self::ExclusiveTable(table) => {
                Some(table)
            }
            Self::Named(_) => None,
        }
    }
}

/// A statement, and the lock that it takes.
type Step = (String, Option<Lock>);

/// Steps that end with no lock held.
fn script(random: &mut Rng) -> Vec<Step> {
    let plain = |sql: &str| (sql.to_owned(), None);
    let access = |random: &mut Rng, writes: bool| {
        let (table, id) = (random.u8(..2), random.u8(..2));
        if !writes {
            let sql = format!("SELECT a FROM t{table} WHERE id = {id}");
            return (sql, Some(Lock::SharedTable(table)));
        }
        let sql = if random.bool() {
            format!("UPDATE t{table} SET a = a + 1 WHERE id = {id}")
        } else {
            format!("SELECT a FROM t{table} WHERE id = {id} FOR UPDATE")
        };
        (sql, Some(Lock::Row { table, id }))
    };
    // Either a pattern that is known to be long, or one that has no history.
    let report = |random: &mut Rng| {
        let column = if random.bool() {
            "SLEEP(0.12)".to_owned()
        } else {
            format!("1 AS c{}", random.u32(..))
        };
        plain(&format!(
            "SELECT /* report */ COUNT(*), {column} FROM facts"
        ))
    };
    let (table, name) = (random.u8(..2), random.u8(..2));
    match random.u8(..12) {
        kind @ 0..7 => {
            let (begin, end) = match random.u8(..3) {
                0 => ("SET autocommit = 0", "COMMIT; SET autocommit = 1"),
                1 => ("BEGIN", "ROLLBACK"),
                _ => ("BEGIN", "COMMIT"),
            };
            let mut steps = vec![plain(begin)];
            for _ in 0..random.u8(1..3) {
                let writes = kind >= 2 && random.u8(..4) > 0;
                steps.push(access(random, writes));
                if random.bool() {
                    steps.push(report(random));
                }
            }
            steps.push(plain(end));
            steps
        }
        7..10 => {
            let take = format!("SELECT GET_LOCK('name{name}', 600)");
            let release = format!("DO RELEASE_LOCK('name{name}')");
            vec![
                (take, Some(Lock::Named(name))),
                report(random),
                plain(&release),
            ]
        }
        10 => {
            let sql = format!("ALTER TABLE t{table} COMMENT '{}'", random.u32(..));
            vec![(sql, Some(Lock::ExclusiveTable(table)))]
        }
        _ => {
            let take = format!("LOCK TABLES facts READ, t{table} WRITE");
            vec![
                (take, Some(Lock::ExclusiveTable(table))),
                report(random),
                plain("UNLOCK TABLES"),
            ]
        }
    }
}

#[derive(Debug)]
struct Execution {
    client: usize,
    sql: String,
    /// When it was sent.
    holds: Vec<Lock>,
    wants: Option<Lock>,
    in_proxy: Range<f64>,
    on_server: Range<f64>,
}

#[derive(Default)]
struct Run {
    is_over: AtomicBool,
    executions: Mutex<Vec<Execution>>,
    /// Round trips through the proxy that wait for nothing but the machine.
    probes: Mutex<Vec<Range<f64>>>,
}

fn now() -> f64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    since_epoch.as_secs_f64()
}

fn length(span: &Range<f64>) -> f64 {
    (span.end - span.start).max(0.0)
}

fn overlap(a: &Range<f64>, b: &Range<f64>) -> Range<f64> {
    a.start.max(b.start)..a.end.min(b.end)
}

async fn play(run: Arc<Run>, client: usize, mut conn: Conn, mut random: Rng) {
    while !run.is_over.load(Relaxed) {
        let mut holds = Vec::new();
        for (sql, wants) in script(&mut random) {
            let sent = now();
            let stamped = format!("SET @began = UNIX_TIMESTAMP(NOW(6)); {sql}");
            let result = conn.try_rows(&stamped).await;
            let ended = now();
            let began = conn.value("SELECT @began").await.parse().unwrap();
            run.executions.lock().push(Execution {
                client,
                sql,
                holds: holds.clone(),
                wants,
                in_proxy: sent..began,
                on_server: began..ended,
            });
            if let Err(error) = result {
                assert!(DEADLOCKS.contains(&error.code), "{stamped}: {error}");
                conn.run("ROLLBACK; SET autocommit = 1").await;
                break;
            }
            holds.extend(wants);
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..50))).await;
    }
}

async fn probe(run: Arc<Run>, mut conn: Conn) {
    while !run.is_over.load(Relaxed) {
        let asked = now();
        conn.run("SHOW PROCESSLIST").await;
        run.probes.lock().push(asked..now());
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

struct Stall<'a> {
    victim: &'a Execution,
    blocker: usize,
    lock: &'static str,
    /// From its first moment to its last.
    span: Range<f64>,
    length: f64,
}

fn stalls(executions: &[Execution]) -> Vec<Stall<'_>> {
    let is_long = |span| length(span) > QUEUED;
    let queued = Vec::from_iter(executions.iter().filter(|it| is_long(&it.in_proxy)));
    let clients = BTreeSet::from_iter(queued.iter().map(|it| it.client));
    let mut stalls = Vec::new();
    for victim in executions.iter().filter(|it| is_long(&it.on_server)) {
        let Some(wanted) = victim.wants else { continue };
        for &blocker in clients.iter().filter(|it| **it != victim.client) {
            let mut lock = "row";
            let mut parts = Vec::new();
            for execution in queued.iter().filter(|it| it.client == blocker) {
                let part = overlap(&execution.in_proxy, &victim.on_server);
                let held = execution
                    .holds
                    .iter()
                    .find(|it| wanted.conflicts_with(**it));
                match (wanted, held.filter(|_| !part.is_empty())) {
                    (_, None) => continue,
                    (Lock::Row { .. }, Some(Lock::Row { .. })) => {}
                    (Lock::Named(_), _) => lock = "named",
                    _ => lock = "table",
                }
                parts.push(part);
            }
            if let (Some(first), Some(last)) = (parts.first(), parts.last()) {
                stalls.push(Stall {
                    victim,
                    blocker,
                    lock,
                    span: first.start..last.end,
                    length: parts.iter().map(length).sum(),
                });
            }
        }
    }
    stalls
}

impl Stall<'_> {
    /// Whether the victim is, or may be behind, a statement that wants its table to itself and
    /// starts with one of `verbs`.
    fn involves(&self, verbs: &[&str], executions: &[Execution]) -> bool {
        let table = self.victim.wants.and_then(Lock::table);
        executions.iter().any(|it| {
            table.is_some_and(|table| it.wants == Some(Lock::ExclusiveTable(table)))
                && verbs.iter().any(|verb| it.sql.starts_with(verb))
                && !overlap(&it.on_server, &self.span).is_empty()
        })
    }

    /// The other transactions that may have been tried as suspects before the blocker.
    fn earlier_suspects(&self, executions: &[Execution]) -> usize {
        let turns = self.span.start - BOUND..self.span.end;
        let started = executions.iter().filter(|it| {
            it.client != self.blocker
                && it.holds.iter().any(|lock| lock.table().is_some())
                && length(&it.in_proxy) > QUEUED
                && turns.contains(&it.in_proxy.end)
        });
        BTreeSet::from_iter(started.map(|it| it.client)).len()
    }

    /// The proxy needs about three readings of several round trips each, and rests for four times as
    /// long as each took. `None` if the machine was so slow that the stall says nothing.
    fn allowance_for_load(&self, probes: &[Range<f64>]) -> Option<f64> {
        let span = self.span.start - BOUND..self.span.end;
        let during = probes.iter().filter(|it| !overlap(it, &span).is_empty());
        let times = Vec::from_iter(during.map(length));
        let mean = times.iter().sum::<f64>() / times.len() as f64;
        let slowest = times.into_iter().reduce(f64::max)?;
        Some(f64::max(100.0 * mean, 5.0 * slowest)).filter(|it| *it <= MOST_FOR_LOAD)
    }
}

fn setting(name: &str) -> Option<u64> {
    Some(env::var(name).ok()?.parse().expect(name))
}

/// The server names no blocker for the statements that start with one of `unexplained`.
async fn assert_stalls_are_bounded(db: Db, unexplained: &[&str]) {
    let seed = setting("WLM_TEST_SEED").unwrap_or_else(|| fastrand::u64(..));
    let seconds = setting("WLM_TEST_LOCK_SECONDS").unwrap_or(5);
    println!("WLM_TEST_SEED={seed}");
    let mut random = Rng::with_seed(seed);

    db.run(
        "SET GLOBAL innodb_lock_wait_timeout = 4;
         CREATE TABLE t0 (id INT PRIMARY KEY, a INT); INSERT INTO t0 VALUES (0, 0), (1, 0);
         CREATE TABLE t1 LIKE t0; INSERT INTO t1 SELECT * FROM t0;
         CREATE TABLE facts (a INT); INSERT INTO facts VALUES (1)",
    )
    .await;
    let proxy = db.proxy().start().await;
    for change in [
        "add_group name=reports hard_concurrency_limit=1".into(),
        "add_group name=small hard_concurrency_limit=3".into(),
        "add_selector group=reports query_text='.* report .*'".into(),
        format!("add_selector group=small user={}", db.bi),
    ] {
        proxy.wlm(&format!("wlm {change}")).await;
    }

    let run = Arc::new(Run::default());
    let mut tasks = JoinSet::new();
    let mut reporters = JoinSet::new();
    let mut reporter = proxy.connect(&db.bi).await;
    reporters.spawn(async move {
        loop {
            reporter.run(LONG_REPORT).await;
        }
    });
    tasks.spawn(probe(Arc::clone(&run), proxy.connect(&db.app).await));
    for client in 0..8 {
        let conn = match client {
            0 => db.direct().connect(&db.app).await,
            1..4 => proxy.connect(&db.app).await,
            _ => proxy.connect(&db.bi).await,
        };
        tasks.spawn(play(Arc::clone(&run), client, conn, random.fork()));
    }

    tokio::time::sleep(Duration::from_secs(seconds)).await;
    eventually("a judged stall of each kind", async || {
        if let Some(ended) = tasks.try_join_next().or_else(|| reporters.try_join_next()) {
            ended.unwrap();
        }
        let (executions, probes) = (run.executions.lock(), run.probes.lock());
        let mut stalls = stalls(&executions);
        stalls.retain(|it| it.allowance_for_load(&probes).is_some());
        BTreeSet::from_iter(stalls.iter().map(|it| it.lock)).len() == 3
    })
    .await;
    run.is_over.store(true, Relaxed);
    reporters.shutdown().await;
    proxy.wlm("wlm pause").await;
    within("the clients to finish", tasks.join_all()).await;

    let (executions, probes) = (run.executions.lock(), run.probes.lock());
    let stalls = stalls(&executions);
    let (mut excesses, mut judged) = (Vec::new(), 0);
    for stall in &stalls {
        let Some(allowance) = stall.allowance_for_load(&probes) else {
            continue;
        };
        judged += 1;
        let mut bound = BOUND + allowance;
        if stall.involves(unexplained, &executions) {
            bound += BOUND * stall.earlier_suspects(&executions) as f64;
        }
        if stall.length > bound {
            excesses.push(format!(
                "{} waited {:.2} s, of {bound:.2} s allowed, for a {} lock of the queued client {}",
                stall.victim.sql, stall.length, stall.lock, stall.blocker
            ));
        }
    }
    let longest = stalls.iter().map(|it| it.length).fold(0.0, f64::max);
    println!(
        "{} statements, {} stalls, {judged} of them judged, the longest {longest:.2} s",
        executions.len(),
        stalls.len()
    );
    assert!(excesses.is_empty(), "{}", excesses.join("\n"));
}

async fn no_queue_stalls_others_for_long(flavor: Flavor) {
    let unexplained: &[_] = match flavor {
        Flavor::MariaDb => &["ALTER", "LOCK"],
        Flavor::MySql => &[],
    };
    assert_stalls_are_bounded(Db::private(flavor, &[]).await, unexplained).await;
}

async fn no_queue_stalls_others_for_long_with_metadata_lock_info(flavor: Flavor) {
    let db = Db::private(flavor, &["--plugin-load-add=metadata_lock_info"]).await;
    // The plugin does not show which of its two tables a LOCK TABLES waits for.
    assert_stalls_are_bounded(db, &["LOCK"]).await;
}

on_each_server!(no_queue_stalls_others_for_long);
on_mariadb!(no_queue_stalls_others_for_long_with_metadata_lock_info);
