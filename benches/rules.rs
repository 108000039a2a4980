//! What rules and history cost a statement, what a change of rules costs, and what a full history
//! takes from the process. Fails if judging or a change is over its budget.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use wlm_proxy::groups::{RouteMemo, Tree};
use wlm_proxy::rules::{Action, Fired, Matcher, Memo, Predicate, Rule, RuleSet, Stage};
use wlm_proxy::sql::{Batch, Dialect, PatternHash};
use wlm_proxy::workload::{Client, Facts, Measure, Pattern, Patterns, Run, Stat};

const SQL: &str =
    "SELECT id, status, total FROM orders WHERE customer_id = 48213 ORDER BY id DESC LIMIT 20";
const HISTORY_BYTES: usize = 64 << 20;
const ROUNDS: usize = 15;
const CALLS: usize = 10_000;

/// None matches. A third are regexes or `like`, and half name the statement's own user, table or
/// kind, so that no single condition rules most of them out.
fn predicate(n: u64) -> String {
    match n % 15 {
        0 => format!("user=user{n}"),
        1 => format!("user=app && table=table{n}"),
        2 => format!(
            "source_ip in 172.16.{}.0/24,192.0.2.{} && query_task_type=select",
            n % 250,
            n % 200
        ),
        3 => format!("pattern_hash={n}"),
        4 => format!("database=tenant{n} && query_task_type in 1,3"),
        5 => format!(r"sql regexp ^select .* from\s+archive_{n}\b"),
        6 => format!("user=app && sql like %report_{n}%"),
        7 => format!(r"pattern regexp join (big|huge)_{n} on"),
        8 => format!("user like etl{n}% && table=orders"),
        9 => format!("user=app && pattern_execution_time_p95>{}", 1000 + n),
        10 => format!(
            "table=orders && pattern_count>5 && pattern_result_rows_avg>{}",
            1000 + n
        ),
        11 => format!("source=tool{n} && user!=root"),
        12 => format!("client_tags=job{n}"),
        13 => format!(r"query_task_type=1 && sql regexp sleep\(\s*{n}\d*\)"),
        _ => format!("user=user{n} && pattern_rt_p50>0.001"),
    }
}

fn rule(n: u64) -> Result<Arc<Rule>> {
    let predicate = Predicate::parse(&predicate(n))?;
    Ok(Arc::new(Rule::new(
        n,
        &format!("rule{n}"),
        predicate,
        Action::Kill,
    )))
}

fn build(rules: &[Arc<Rule>]) -> Matcher {
    Matcher::default().update(&rules.iter().cloned().collect(), &TimeZone::UTC)
}

fn client() -> Arc<Client> {
    let client = Client::new("app", [10, 0, 0, 7].into());
    Arc::new(Client {
        source: "libmysql".into(),
        ..client
    })
}

fn normal_form(sql: &str) -> (PatternHash, Vec<u8>) {
    let mut batch = Batch::default();
    batch.scan(sql.as_bytes(), Dialect::default());
    let statement = &batch.statements()[0];
    (statement.hash, batch.pattern(statement).to_vec())
}

fn facts<'a>(client: &'a Arc<Client>, pattern: &'a Pattern, sql: &'a str) -> Facts<'a> {
    Facts {
        client,
        pattern,
        sql: sql.as_bytes(),
        dialect: Dialect::default(),
        priority: Default::default(),
        progress: Default::default(),
    }
}

/// Times from 100 µs to 100 ms, most of them short.
fn some_run(random: &mut fastrand::Rng) -> Run {
    let micros = 100.0 * 1000_f64.powf(random.f64().powi(4));
    Run {
        executed: Duration::from_micros(micros as u64),
        rows: random.u64(..=20),
        ..Run::default()
    }
}

fn median(mut round: impl FnMut() -> Duration) -> Duration {
    let mut times: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
    times.sort();
    times[ROUNDS / 2]
}

fn each(mut call: impl FnMut(usize)) -> Duration {
    let start = Instant::now();
    (0..CALLS).for_each(&mut call);
    start.elapsed() / CALLS as u32
}

fn report(what: &str, time: Duration) -> Duration {
    println!("{what:<52} {time:>10.2?}");
    time
}

/// First, while the process is still small.
fn full_history() {
    let (patterns, client, now) = (Patterns::new(HISTORY_BYTES), client(), Instant::now());
    let mut random = fastrand::Rng::with_seed(1);
    let mut lookups = Vec::new();
    for n in 0..300_000 {
        let (hash, text) = normal_form(&SQL.replace("total", &format!("total{n}")));
        let start = Instant::now();
        let pattern = patterns.get("shop", hash, &text);
        lookups.push(start.elapsed());
        black_box(pattern.shape());
        let runs = if n % 100 == 0 { 300 } else { 1 };
        (0..runs).for_each(|_| pattern.record(now, &client, some_run(&mut random)));
    }
    lookups.sort();
    report("add a pattern, median", lookups[lookups.len() / 2]);
    report(
        "add a pattern, 99.9th percentile",
        lookups[lookups.len() / 1000 * 999],
    );
    drop(lookups);
    println!(
        "full history: {} patterns, {} MiB counted",
        patterns.len(),
        patterns.bytes() >> 20
    );
    // Only Linux has this file.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .filter(|line| line.starts_with("VmRSS"))
        .for_each(|line| println!("{line}"));
}

fn history() {
    let (patterns, client, now) = (Patterns::new(HISTORY_BYTES), client(), Instant::now());
    let (hash, text) = normal_form(SQL);
    let pattern = patterns.get("shop", hash, &text);
    let mut random = fastrand::Rng::with_seed(1);
    let runs: Vec<Run> = (0..CALLS).map(|_| some_run(&mut random)).collect();
    let look_up = |_| drop(black_box(patterns.get(black_box("shop"), hash, &text)));
    report("look up a known pattern", median(|| each(look_up)));
    report(
        "record a run",
        median(|| each(|n| pattern.record(now, &client, runs[n]))),
    );
    let read = |_| _ = black_box(pattern.figure(Measure::ExecutionTime, Stat::P95));
    report("read a percentile", median(|| each(read)));
}

fn judging(rules: &[Arc<Rule>]) -> Result<Duration> {
    let (patterns, client) = (Patterns::new(HISTORY_BYTES), client());
    let texts: Vec<_> = (0..CALLS)
        .map(|n| SQL.replace("total", &format!("total{n}")))
        .collect();
    let known = texts.iter().map(|sql| {
        let (hash, text) = normal_form(sql);
        let pattern = patterns.get("shop", hash, &text);
        black_box(pattern.shape());
        (0..10).for_each(|_| {
            pattern.record(
                Instant::now(),
                &client,
                Run {
                    executed: Duration::from_millis(1),
                    ..Run::default()
                },
            )
        });
        pattern
    });
    let known: Vec<_> = known.collect();
    let route = Tree::default().select(&facts(&client, &known[0], SQL), &mut RouteMemo::default());
    let route = route.context("the default tree takes every statement")?;
    let judge = |matcher: &Matcher, n: usize, memo: &mut Memo| {
        let (facts, fired) = (facts(&client, &known[n], &texts[n]), &mut Fired::default());
        let verdict = matcher.judge(
            Stage::BeforeQueueing,
            &facts,
            &route,
            Timestamp::now,
            memo,
            fired,
        );
        assert!(black_box(verdict).fired.is_empty());
    };
    let (matcher, memo, size) = (build(rules), &mut Memo::default(), rules.len());
    let steady = median(|| each(|n| judge(&matcher, n % 100, memo)));
    report(&format!("{size} rules, a statement"), steady);
    let new_session = median(|| each(|n| judge(&matcher, n % 100, &mut Memo::default())));
    report(
        &format!("{size} rules, a session's first statement"),
        new_session,
    );
    let mut loaded = Matcher::default();
    one_by_one(&mut loaded, rules, add);
    report(
        &format!("{size} rules, a statement before compaction"),
        median(|| each(|n| judge(&loaded, n % 100, memo))),
    );
    // To a new matcher every pattern is new.
    let new_pattern = median(|| {
        let matcher = build(rules);
        each(|n| judge(&matcher, n, memo))
    });
    report(
        &format!("{size} rules, a pattern's first statement"),
        new_pattern,
    );
    Ok(steady)
}

type Edit = fn(&mut RuleSet, &Arc<Rule>);

fn add(set: &mut RuleSet, rule: &Arc<Rule>) {
    set.insert(Arc::clone(rule));
}

fn update(set: &mut RuleSet, rule: &Arc<Rule>) {
    let mut rule = Rule::clone(rule);
    rule.version += 1;
    set.insert(rule.into());
}

fn delete(set: &mut RuleSet, rule: &Arc<Rule>) {
    set.remove(rule.id);
}

/// How long each edit took, with the new matcher that it needs.
fn one_by_one(matcher: &mut Matcher, rules: &[Arc<Rule>], edit: Edit) -> Vec<Duration> {
    let times = rules.iter().map(|rule| {
        let start = Instant::now();
        let mut set = matcher.rules().clone();
        edit(&mut set, rule);
        *matcher = matcher.update(&set, &TimeZone::UTC);
        start.elapsed()
    });
    times.collect()
}

/// The means should be alike at both sizes. Returns the time of the slowest change.
fn changing(rules: &[Arc<Rule>]) -> Duration {
    let edits: [(&str, Edit); 3] = [("add", add), ("update", update), ("delete", delete)];
    let mut slowest = Duration::ZERO;
    for size in [1000, rules.len()] {
        let mut matcher = Matcher::default();
        for (verb, edit) in edits {
            let times = one_by_one(&mut matcher, &rules[..size], edit);
            let mean = times.iter().sum::<Duration>() / size as u32;
            report(&format!("{verb} {size} rules one by one, mean"), mean);
            slowest = times.into_iter().fold(slowest, Duration::max);
        }
    }
    report("the slowest of these changes", slowest)
}

fn main() -> Result<()> {
    full_history();
    history();
    let start = Instant::now();
    let rules = (1..=10_000).map(rule).collect::<Result<Vec<_>>>()?;
    report("parse 10000 rules", start.elapsed());
    let statement = judging(&rules[..1000])?;
    judging(&rules)?;
    let change = changing(&rules);
    ensure!(
        statement <= Duration::from_nanos(1500),
        "1000 rules may cost a statement 1.5 µs"
    );
    ensure!(
        change <= Duration::from_millis(100),
        "the slowest change to a rule may take 100 ms"
    );
    Ok(())
}
