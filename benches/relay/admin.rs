//! `wlm` statements with as much to handle as the limits allow, and what they do to other traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde_json::json;

use crate::contenders::{close_all, idle_sessions};
use crate::memory::fill_patterns;
use crate::policy::Policy;
use crate::support::{Db, Proxy, eventually};
use crate::{Options, median, verdict};

pub const CASES: [&str; 4] = [RULES, LOADING, QUERIES, PATTERNS];
const RULES: &str = "admin/rules";
const LOADING: &str = "admin/loading-rules";
const QUERIES: &str = "admin/queries-and-groups";
const PATTERNS: &str = "admin/patterns";

/// Just under the limits on connections and on instances of groups.
const WAITERS: usize = 9_800;
const SELECTORS: usize = 1_000;

pub async fn run(db: &Db, options: &Options) {
    if options.wants(RULES) {
        rules(db, options).await;
    }
    if options.wants(LOADING) {
        loading(db).await;
    }
    if options.wants(QUERIES) {
        queries_and_groups(db, options).await;
    }
    if options.wants(PATTERNS) {
        let proxy = Policy::Everyday.start(db, 1).await;
        let patterns = fill_patterns(db, &proxy).await;
        heading(PATTERNS);
        for text in [
            "wlm list_pattern",
            &format!("wlm list_pattern limit={patterns}"),
        ] {
            time(db, &proxy, options, text, async || {}).await;
        }
    }
}

async fn rules(db: &Db, options: &Options) {
    let proxy = Policy::AlmostFull.start(db, 1).await;
    heading(RULES);
    for text in [
        "wlm list_rule",
        "wlm list_rule_stat",
        "wlm list_event limit=1000",
        "wlm export",
    ] {
        time(db, &proxy, options, text, async || {}).await;
    }
    let add = "wlm add_rule name=last action=kill predicate='sql regexp ^DELETE.*FROM +ledger'";
    let undo = async || drop(proxy.wlm("wlm delete_rule name=last").await);
    let milliseconds = time(db, &proxy, options, add, undo).await;
    println!(
        "  => adding the last rule takes {milliseconds:.1} ms; {}",
        verdict(milliseconds, 100.0)
    );
}

/// From statement to reply, disk included. The last thousand should take as long as the first.
async fn loading(db: &Db) {
    let proxy = Policy::NoRules.start(db, 1).await;
    let mut admin = proxy.raw(&db.admin).await;
    let mut thousands = Vec::new();
    for thousand in 0..10 {
        let start = Instant::now();
        for n in (0..1000).map(|n| thousand * 1000 + n) {
            let predicate = format!("sql regexp from +t{n} +where");
            let add = format!("wlm add_rule name=r{n} action=kill predicate='{predicate}'");
            let reply = admin.query(&add).await;
            assert!(!reply[0].is_error(), "{reply:?}");
        }
        thousands.push(milliseconds_since(start));
    }
    println!("\n{LOADING}\n  ms for each thousand of 10,000 add_rule: {thousands:.0?}");
    let growth = thousands[9] / thousands[0];
    println!(
        "  => the last thousand takes {growth:.2} of the first; {}",
        verdict(growth, 1.5)
    );
}

/// Each waiter is in a group of its own, which has no slot.
async fn queries_and_groups(db: &Db, options: &Options) {
    let mut selectors = vec![json!({"queryText": "DO .*", "group": "held_${PATTERN_HASH}"})];
    selectors.extend((2..SELECTORS).map(|n| json!({"user": format!("user{n}"), "group": "free"})));
    selectors.push(json!({"group": "free"}));
    let groups = json!({
        "rootGroups": [
            {"name": "held_${PATTERN_HASH}", "hardConcurrencyLimit": 0, "maxQueued": 1},
            {"name": "free", "hardConcurrencyLimit": 100},
        ],
        "selectors": selectors,
    });
    let proxy = db
        .proxy()
        .groups(groups)
        .args(["--threads", "1"])
        .start()
        .await;
    let mut waiters = idle_sessions(db, &proxy, WAITERS).await;
    for (n, waiter) in waiters.iter_mut().enumerate() {
        waiter.send_query(format!("DO function{n}()")).await;
    }
    eventually("all to queue", async || {
        proxy.wlm("wlm list_query").await.len() >= WAITERS
    })
    .await;

    heading(QUERIES);
    for text in ["wlm list_query", "wlm list_group", "wlm list_selector"] {
        time(db, &proxy, options, text, async || {}).await;
    }
    close_all(db, waiters).await;
}

fn heading(case: &str) {
    println!(
        "\n{case:<40}{:>10}{:>10}{:>28}",
        "rows", "ms", "slowest other statement, ms"
    );
}

/// Times `text` while another session runs point selects, and returns the median in ms.
async fn time(db: &Db, proxy: &Proxy, options: &Options, text: &str, undo: impl AsyncFn()) -> f64 {
    let mut admin = proxy.raw(&db.admin).await;
    let (mut times, mut stalls, mut rows) = (Vec::new(), Vec::new(), 0);
    for _ in 0..options.rounds {
        let mut other = proxy.raw(&db.app).await;
        let done = Arc::new(AtomicBool::new(false));
        let is_done = done.clone();
        // On another thread, so that reading a long reply here is not taken for a stall.
        let beside = tokio::spawn(async move {
            let mut slowest = 0.0;
            while !is_done.load(Ordering::Relaxed) {
                let start = Instant::now();
                other.value("SELECT c FROM sbtest1 WHERE id = 1").await;
                slowest = milliseconds_since(start).max(slowest);
            }
            slowest
        });
        let start = Instant::now();
        let reply = admin.query(text).await;
        times.push(milliseconds_since(start));
        done.store(true, Ordering::Relaxed);
        stalls.push(beside.await.unwrap());

        assert!(!reply[0].is_error(), "{reply:?}");
        // Besides rows there are the count of columns, their definitions and two EOFs.
        rows = reply.len() as u64 - reply[0].column_count() - 3;
        undo().await;
    }
    let time = median(times);
    println!(
        "  {text:<38.38}{rows:>10}{time:>10.1}{:>28.1}",
        median(stalls)
    );
    time
}

fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}
