//! One run of sysbench, and what a relay spends during it.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/relay/statement.lua");
const TABLE_SIZE: &str = "--table-size=100000";
/// Left out at each end of a run, so that logging in and out is not charged to the statements.
pub const MARGIN: Duration = Duration::from_millis(150);

pub enum Script {
    Oltp {
        test: &'static str,
        prepared: bool,
    },
    Repeat(String),
    Reconnect(String),
    /// Its `%s` is different each time.
    Numbered(String),
}

pub struct Measured {
    pub per_second: f64,
    /// Latencies in µs, of a statement or of a transaction where the script has them.
    pub p50: f64,
    pub p99: f64,
    /// The relay's CPU time per statement in µs, by thread and largest first.
    pub cpu_by_thread: Vec<f64>,
}

impl Measured {
    pub fn cpu(&self) -> f64 {
        self.cpu_by_thread.iter().sum()
    }
}

pub async fn prepare(db: &Db) {
    run(sysbench(db, &db.direct()).args([TABLE_SIZE, "oltp_read_only", "prepare"]))
        .await
        .success();
    // With InnoDB for the sink, the server would take too few uploads in a run to count them well.
    db.run(
        "CREATE TABLE thousand (id INT PRIMARY KEY, line CHAR(200)) \
           AS SELECT seq AS id, RPAD(seq, 200, 'x') AS line FROM seq_1_to_1000; \
         CREATE TABLE sink (id INT, c CHAR(120), pad CHAR(60)) ENGINE=MyISAM CHARSET=latin1",
    )
    .await;
}

fn sysbench(db: &Db, endpoint: &Endpoint) -> Command {
    let mut command = Command::new("sysbench");
    command.args([
        "--db-driver=mysql".into(),
        format!("--mysql-host={}", endpoint.address.ip()),
        format!("--mysql-port={}", endpoint.address.port()),
        format!("--mysql-user={}", db.app),
        format!("--mysql-password={}", db.app.password),
        format!("--mysql-db={}", db.name),
    ]);
    command
}

/// A script with its files, ready to run.
pub struct Load {
    args: Vec<String>,
    dir: tempfile::TempDir,
}

impl Load {
    pub fn new(db: &Db, script: &Script, clients: u32, tls: bool) -> Self {
        let dir = scratch();
        let write = |name: &str, text: &str| fs::write(dir.path().join(name), text).unwrap();
        write(
            "upload.csv",
            &format!("1\t{}\t{}\n", "c".repeat(120), "p".repeat(60)).repeat(5_400),
        );
        let repeat = |sql: &str, option: &str| {
            write("statement.sql", sql);
            vec![SCRIPT.into(), "--file=statement.sql".into(), option.into()]
        };
        let mut args = match script {
            Script::Oltp { test, prepared } => {
                let mode = if *prepared { "auto" } else { "disable" };
                vec![
                    (*test).into(),
                    TABLE_SIZE.into(),
                    format!("--db-ps-mode={mode}"),
                ]
            }
            Script::Repeat(sql) => repeat(sql, "--reconnect=off"),
            Script::Reconnect(sql) => repeat(sql, "--reconnect=on"),
            Script::Numbered(sql) => repeat(sql, "--numbered=on"),
        };
        args.push(format!("--threads={clients}"));
        if tls {
            // sysbench insists on these three names in its working directory.
            let Certificates { ca, cert, key, .. } = &db.server.certificates;
            for (from, name) in [
                (ca, "cacert.pem"),
                (cert, "client-cert.pem"),
                (key, "client-key.pem"),
            ] {
                fs::copy(from, dir.path().join(name)).unwrap();
            }
            args.push("--mysql-ssl=on".into());
        }
        Self { args, dir }
    }

    pub fn start(&self, db: &Db, endpoint: &Endpoint, until: &[&str]) -> Process {
        let mut command = sysbench(db, endpoint);
        Process::spawn(
            command
                .args(&self.args)
                .args(until)
                .args(["--histogram", "run"])
                .current_dir(&self.dir),
        )
    }

    pub async fn measure(
        &self,
        db: &Db,
        endpoint: &Endpoint,
        relay: Option<&Process>,
        seconds: u32,
    ) -> Measured {
        db.run("TRUNCATE sink").await;
        let sysbench = self.start(db, endpoint, &[&format!("--time={seconds}")]);
        let started =
            async || sysbench.status().is_some() || sysbench.output().contains("Threads started");
        eventually("sysbench to start", started).await;

        sleep(MARGIN).await;
        let before = Reading::take(db, relay).await;
        sleep(Duration::from_secs(seconds.into()) - 2 * MARGIN).await;
        let after = Reading::take(db, relay).await;
        let report = sysbench.exited().await.success();

        let statements = after.statements - before.statements;
        assert!(statements > 0.0, "no statement ran:\n{report}");
        Measured {
            per_second: statements / (after.at - before.at).as_secs_f64(),
            p50: percentile(&report, 0.5),
            p99: percentile(&report, 0.99),
            cpu_by_thread: cpu_per_statement(&before.cpu, &after.cpu, statements),
        }
    }
}

struct Reading {
    at: Instant,
    /// By the server's own count.
    statements: f64,
    /// Nanoseconds by thread id.
    cpu: BTreeMap<String, f64>,
}

impl Reading {
    async fn take(db: &Db, relay: Option<&Process>) -> Self {
        let counters = "'Com_select', 'Com_insert', 'Com_load', 'Com_begin', 'Com_commit'";
        let rows = db
            .rows(&format!(
                "SHOW GLOBAL STATUS WHERE Variable_name IN ({counters})"
            ))
            .await;
        Self {
            at: Instant::now(),
            cpu: relay.map(cpu_by_thread).unwrap_or_default(),
            statements: rows.iter().map(|row| row.number("Value") as f64).sum(),
        }
    }
}

/// From schedstat, which counts user and kernel time in nanoseconds where stat counts 10 ms ticks.
pub fn cpu_by_thread(process: &Process) -> BTreeMap<String, f64> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let read = |thread: fs::DirEntry| {
        let text = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        Some((
            thread.file_name().into_string().ok()?,
            text.split(' ').next()?.parse().ok()?,
        ))
    };
    threads.flatten().filter_map(read).collect()
}

/// In µs, by thread and largest first.
pub fn cpu_per_statement(
    before: &BTreeMap<String, f64>,
    after: &BTreeMap<String, f64>,
    statements: f64,
) -> Vec<f64> {
    let spent = after
        .iter()
        .map(|(thread, cpu)| cpu - before.get(thread).unwrap_or(&0.0));
    let mut each = Vec::from_iter(spent.map(|nanoseconds| nanoseconds / 1e3 / statements));
    each.sort_by(|a, b| b.total_cmp(a));
    each
}

/// From sysbench's histogram, whose lines are `milliseconds |*** count`.
fn percentile(report: &str, share: f64) -> f64 {
    let parse = |line: &str| {
        let (value, bar) = line.split_once('|')?;
        let count = bar.trim_matches(['*', ' ']).parse::<f64>().ok()?;
        Some((value.trim().parse::<f64>().ok()?, count))
    };
    let buckets: Vec<(f64, f64)> = report.lines().filter_map(parse).collect();
    let mut left = share * buckets.iter().map(|(_, count)| count).sum::<f64>();
    let reached = buckets.iter().find(|(_, count)| {
        left -= count;
        left <= 0.0
    });
    reached.expect("sysbench printed no histogram").0 * 1e3
}
