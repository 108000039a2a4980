//! The short statements: sysbench, with every transaction's time kept.

use std::fs;
use std::ops::Range;
use std::process::Command;
use std::time::SystemTime;

use crate::mixes::{Mix, ROWS};
use crate::support::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/flood/oltp.lua");

fn sysbench(db: &Db, endpoint: &Endpoint) -> Command {
    let mut command = Command::new("sysbench");
    command.args([
        format!("--mysql-host={}", endpoint.address.ip()),
        format!("--mysql-port={}", endpoint.address.port()),
        format!("--mysql-user={}", db.app),
        format!("--mysql-password={}", db.app.password),
        format!("--mysql-db={}", db.name),
        format!("--table-size={ROWS}"),
    ]);
    command
}

pub async fn create_table(db: &Db) {
    run(sysbench(db, &db.direct()).args(["oltp_read_only", "prepare"]))
        .await
        .success();
}

pub struct Oltp {
    process: Process,
    logs: tempfile::TempDir,
    /// In seconds since 1970, the clock that sysbench's threads share with us.
    started: f64,
}

impl Oltp {
    pub fn start(db: &Db, endpoint: &Endpoint, mix: &Mix, seconds: u32) -> Self {
        let (logs, mut command) = (scratch(), sysbench(db, endpoint));
        command.args([
            SCRIPT,
            &format!("--threads={}", mix.oltp_threads),
            &format!("--time={seconds}"),
            "run",
        ]);
        let process = Process::spawn(command.env("OLTP_TEST", mix.oltp).current_dir(&logs));
        Self {
            process,
            logs,
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64(),
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub async fn finish(self) -> Transactions {
        self.process.exited().await.success();
        let mut all = Vec::new();
        for log in fs::read_dir(&self.logs).unwrap() {
            for line in fs::read_to_string(log.unwrap().path()).unwrap().lines() {
                let (end, took) = line.split_once(' ').unwrap();
                all.push((
                    end.parse::<f64>().unwrap() - self.started,
                    took.parse().unwrap(),
                ));
            }
        }
        Transactions(all)
    }
}

/// When each ended, counted from the start of the run, and how long it took. In seconds.
pub struct Transactions(Vec<(f64, f64)>);

#[derive(Clone, Copy)]
pub struct Speed {
    pub per_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Transactions {
    pub fn during(&self, span: Range<f64>) -> Speed {
        let mut times: Vec<_> = self
            .0
            .iter()
            .filter(|(end, _)| span.contains(end))
            .map(|(_, took)| *took)
            .collect();
        times.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            times
                .get(times.len() * percent / 100)
                .map_or(f64::NAN, |took| took * 1e3)
        };
        Speed {
            per_second: times.len() as f64 / (span.end - span.start),
            p50_ms: percentile(50),
            p99_ms: percentile(99),
        }
    }
}
