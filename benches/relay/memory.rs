//! Resident memory: at start, per idle session, with a full pattern table, and for a huge result.

use std::fs;

use crate::contenders::{Contender, OURS, Setup, close_all, idle_sessions};
use crate::load::{Load, Script};
use crate::moving::CONNECTIONS;
use crate::policy::Policy;
use crate::support::{Db, Proxy};
use crate::workloads::NEW_PATTERN;
use crate::{Options, verdict};

pub const CASES: [&str; 5] = [START, IDLE, PARKED, RESULT, PATTERNS];
const START: &str = "memory/start";
const IDLE: &str = "memory/idle-session";
const PARKED: &str = "memory/parked-session";
const RESULT: &str = "memory/huge-result";
const PATTERNS: &str = "memory/full-pattern-table";

const IDLE_SESSIONS: usize = 5_000;
const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

pub async fn run(db: &Db, options: &Options) {
    if options.wants(START) {
        let proxy = db.proxy().args(["--threads", "1"]).start().await;
        proxy.raw(&db.app).await;
        report(START, proxy.memory("VmRSS") as f64 / MIB, "MiB", 15.0);
    }
    if options.wants(IDLE) {
        per_idle_session(db, options, IDLE, Setup::PLAIN).await;
    }
    if options.wants(PARKED) {
        let setup = Setup {
            server_connections: Some(CONNECTIONS),
            ..Setup::PLAIN
        };
        per_idle_session(db, options, PARKED, setup).await;
    }
    if options.wants(RESULT) {
        report(
            RESULT,
            added_by_a_huge_result(db).await / MIB,
            "MiB more for 200 MB",
            1.0,
        );
    }
    if options.wants(PATTERNS) {
        let proxy = Policy::Everyday.start(db, 1).await;
        let patterns = fill_patterns(db, &proxy).await;
        report(
            PATTERNS,
            proxy.memory("VmHWM") as f64 / MIB,
            &format!("MiB with {patterns} patterns"),
            100.0,
        );
    }
}

fn report(case: &str, value: f64, unit: &str, ceiling: f64) {
    println!(
        "\n{case}\n  => {value:.2} {unit}; {}",
        verdict(value, ceiling)
    );
}

async fn per_idle_session(db: &Db, options: &Options, case: &str, setup: Setup) {
    println!("\n{case}");
    for relay in Contender::relays(db, options, setup).await {
        let resident = || relay.process().unwrap().memory("VmRSS") as f64;
        // The first sessions pay for code and tables that all of them share.
        let mut sessions = idle_sessions(db, &relay.endpoint, 100).await;
        let before = resident();
        sessions.extend(idle_sessions(db, &relay.endpoint, IDLE_SESSIONS).await);
        let each = (resident() - before) / IDLE_SESSIONS as f64 / KIB;
        println!("  {:<26}{each:>12.2} KiB", relay.name);
        if relay.name == OURS {
            println!("  => {}", verdict(each, 6.0));
        }
        close_all(db, sessions).await;
    }
}

async fn added_by_a_huge_result(db: &Db) -> f64 {
    let proxy = Policy::Everyday.start(db, 1).await;
    let mut raw = proxy.raw(&db.app).await;
    raw.query("SELECT line FROM thousand WHERE id = 1").await;
    // This resets the peak to what is resident now.
    fs::write(format!("/proc/{}/clear_refs", proxy.pid()), "5").unwrap();
    let before = proxy.memory("VmRSS");
    assert!(
        raw.query("SELECT REPEAT(line, 1000) FROM thousand")
            .await
            .len()
            > 1_000
    );
    proxy.memory("VmHWM").saturating_sub(before) as f64
}

/// Sends new patterns until the table takes in less than half of them, and says how many it holds.
pub async fn fill_patterns(db: &Db, proxy: &Proxy) -> i64 {
    const BATCH: i64 = 20_000;
    let load = Load::new(db, &Script::Numbered(NEW_PATTERN.into()), 8, false);
    let mut held = 0;
    loop {
        load.start(db, proxy, &["--time=0", &format!("--events={BATCH}")])
            .exited()
            .await
            .success();
        let status = proxy.wlm("wlm status").await;
        let now: i64 = status.iter().find(|row| &row[0] == "patterns").unwrap()[1]
            .parse()
            .unwrap();
        if now - held < BATCH / 2 {
            return now;
        }
        held = now;
    }
}
