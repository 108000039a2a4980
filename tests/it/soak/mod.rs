//! Everything at once, for a long time: transfers, reports, cancels, disconnects, rule changes and
//! reloads. `make soak` runs the long form.

mod bank;
mod clients;
mod operator;
mod spans;
mod vitals;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use self::bank::Bank;
use self::operator::LIMITS;
use self::spans::Spans;
use self::vitals::Vitals;
use crate::support::*;

/// A run goes on until each of these has happened, so that a slow machine does not skip any.
const MUST_HAPPEN: [&str; 11] = [
    "transfer committed",
    "transfer rolled back",
    "transfer abandoned",
    "report complete",
    "report abandoned",
    "write abandoned",
    "interrupted by a client",
    "refused by the proxy",
    "cancelled by the proxy",
    "rule changed",
    "groups reloaded",
];

/// What the clients and the operator share. They all run on one task.
struct Soak<'a> {
    db: &'a Db,
    proxy: &'a Proxy,
    clients: u32,
    deadline: Instant,
    bank: Bank,
    spans: Spans,
    happened: RefCell<BTreeMap<&'static str, u64>>,
}

impl Soak<'_> {
    fn count(&self, what: &'static str) {
        *self.happened.borrow_mut().entry(what).or_default() += 1;
    }

    fn goes_on(&self) -> bool {
        let happened = self.happened.borrow();
        Instant::now() < self.deadline || !MUST_HAPPEN.iter().all(|it| happened.contains_key(it))
    }
}

async fn soak(db: &Db, clients: u32, duration: Duration) -> Vitals {
    let (bank, spans) = (Bank::open(db).await, Spans::prepare(db).await);
    let proxy = operator::launch(db).start().await;
    let mut vitals = Vitals::at_rest(&proxy).await;
    let soak = Soak {
        db,
        proxy: &proxy,
        clients,
        deadline: Instant::now() + duration,
        bank,
        spans,
        happened: RefCell::default(),
    };
    tokio::join!(
        join_all((0..clients).map(|number| clients::run(&soak, number))),
        operator::run(&soak),
        vitals.watch(&soak),
    );
    println!("{:#?}", soak.happened.borrow());
    let metrics = proxy.get("/metrics").await.body;
    let refusals = metrics.lines().filter(|it| it.starts_with("wlm_refusals"));
    refusals.for_each(|line| println!("{line}"));

    vitals.assert_back_at_rest(db, &proxy).await;
    soak.bank.audit(db).await;
    soak.spans.collect_abandoned(db).await;
    let groups = proxy.wlm("wlm list_group").await;
    for (group, limit) in LIMITS {
        let row = groups.find("name", group).unwrap();
        let (overdrafts, waits) = (row.number("overdrafts"), row.number("waits"));
        let seen = soak.spans.against(group, limit);
        println!("{group}: limit {limit}, {waits} waits, {overdrafts} overdrafts; {seen:?}");
        assert!(
            seen.beyond_limit <= overdrafts as usize,
            "{group} ran more than its limit and its overdrafts allow"
        );
    }
    proxy.stop().await;
    vitals
}

async fn a_few_seconds_of_everything_leave_the_books_straight(db: Db) {
    soak(&db, 40, Duration::from_secs(3)).await;
}

on_each_server!(a_few_seconds_of_everything_leave_the_books_straight);

#[tokio::test]
#[ignore = "takes 20 minutes: make soak"]
async fn a_long_run_leaves_the_books_straight_and_memory_flat() {
    let flavor = match env::var("WLM_SOAK_SERVER").as_deref() {
        Ok("mariadb") | Err(_) => Flavor::MariaDb,
        Ok("mysql") => Flavor::MySql,
        Ok(other) => panic!("unknown server '{other}': expected mariadb or mysql"),
    };
    let seconds = env::var("WLM_SOAK_SECONDS").map_or(20 * 60, |text| text.parse().unwrap());
    let db = Db::shared(flavor).await;
    let vitals = soak(&db, 500, Duration::from_secs(seconds)).await;
    vitals.assert_memory_is_flat();
}
