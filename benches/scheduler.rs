//! What the scheduler costs per statement, under each policy: `cargo bench --bench scheduler`.
//!
//! Each figure is the median over rounds of a round's mean. The scheduler is told the time, so
//! reading the clock and taking the driver's lock are not part of it.

use std::hint::black_box;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use wlm_proxy::groups::{Arrival, Context, Route, Scheduler, SlotRequest, Spec, Tree};
use wlm_proxy::sql::{Dialect, PatternHash, Priority};
use wlm_proxy::workload::{Client, Facts, Patterns, Progress};

const LEAF: &str = "all.tenants.${USER}";
const GROUPS: usize = 10_000;
const WAITERS: usize = 100_000;
const ROUNDS: usize = 21;
const STEPS: u32 = 20_000;

fn main() -> Result<()> {
    println!(
        "{:<16}{:>32}{:>32}",
        "policy", "admit + release, depth 3", "release + dispatch + enqueue"
    );
    for policy in ["fair", "weighted_fair", "weighted", "query_priority"] {
        let (free, crowded) = (admit_and_release(policy)?, dispatch(policy)?);
        println!(
            "{policy:<16}{:>32}{:>32}",
            against(free, 200),
            against(crowded, 5000)
        );
    }
    println!("The second column has {GROUPS} sibling groups and {WAITERS} waiters.");
    Ok(())
}

fn against(cost: Duration, target: u128) -> String {
    let verdict = if cost.as_nanos() < target {
        "under"
    } else {
        "MISSES"
    };
    format!("{} ns ({verdict} {target})", cost.as_nanos())
}

fn admit_and_release(policy: &str) -> Result<Duration> {
    let (mut scheduler, routes) = scheduler(policy, 100)?;
    let (now, mut out) = (Instant::now(), Vec::new());
    time(|| {
        match scheduler.arrive(
            now,
            ask(black_box(&routes[0]), Priority::default()),
            || 0,
            &mut out,
        ) {
            Arrival::Run(ticket) => {
                scheduler.leave(now, ticket, Duration::from_micros(50), &mut out);
                Ok(())
            }
            other => bail!("a free group answered {other:?}"),
        }
    })
}

/// One slot for all. Each step ends its holder, which starts a waiter, whose group gets a new one.
fn dispatch(policy: &str) -> Result<Duration> {
    let (mut scheduler, routes) = scheduler(policy, 1)?;
    let (mut now, mut out, mut random) = (Instant::now(), Vec::new(), fastrand::Rng::with_seed(1));
    let mut priority = || Priority::new(random.u32(1..=1000)).unwrap_or_default();
    let Arrival::Run(mut running) =
        scheduler.arrive(now, ask(&routes[0], priority()), || 0, &mut out)
    else {
        bail!("the first statement did not start");
    };
    for group in (0..GROUPS).cycle().take(WAITERS) {
        scheduler.arrive(now, ask(&routes[group], priority()), || group, &mut out);
    }
    let cost = time(|| {
        now += Duration::from_micros(1);
        scheduler.leave(now, running, Duration::from_micros(50), &mut out);
        let (group, started) = out.pop().context("no waiter started")?;
        running = started?;
        scheduler.arrive(now, ask(&routes[group], priority()), || group, &mut out);
        Ok(())
    })?;
    ensure!(
        scheduler
            .totals()
            .iter()
            .any(|total| total.queued as usize == WAITERS),
        "the queues ran down"
    );
    Ok(cost)
}

fn time(mut step: impl FnMut() -> Result<()>) -> Result<Duration> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        (0..STEPS).try_for_each(|_| step())?;
        rounds.push(start.elapsed() / STEPS);
    }
    rounds.sort();
    Ok(rounds[ROUNDS / 2])
}

fn ask(route: &Route, priority: Priority) -> SlotRequest<'_> {
    SlotRequest {
        route,
        priority,
        queue_timeout: None,
        claim: Default::default(),
    }
}

/// Three levels, each with a limit and with `policy`, and a route for each of the users.
fn scheduler(policy: &str, slots: u32) -> Result<(Scheduler<usize>, Vec<Route>)> {
    let mut spec = Spec::default();
    for (path, slots) in [("all", slots), ("all.tenants", 100), (LEAF, 100)] {
        spec.add_group(
            path,
            &[
                ("scheduling_policy", policy),
                ("hard_concurrency_limit", &slots.to_string()),
            ],
        )?;
    }
    let tree = Arc::new(Tree::build(&spec, &Context::default())?);
    let sql = b"SELECT a FROM t";
    let pattern = Patterns::new(1 << 20).get("shop", PatternHash(1), sql);
    let routes = (0..GROUPS).map(|user| {
        let client = &Arc::new(Client::new(
            &format!("user{user}"),
            Ipv4Addr::LOCALHOST.into(),
        ));
        let (dialect, priority, progress) =
            (Dialect::default(), Priority::default(), Progress::default());
        tree.target(
            LEAF,
            &Facts {
                client,
                pattern: &pattern,
                sql,
                dialect,
                priority,
                progress,
            },
        )
        .context("no leaf")
    });
    let routes = routes.collect::<Result<_>>()?;
    Ok((Scheduler::new(tree, Instant::now(), 1), routes))
}
