//! Ordinary workloads, in which protection must leave nobody worse off whom it does not limit.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::application::{Application, End, Kind};
use crate::cases::{Bench, until};
use crate::measure::Way;
use crate::oltp::Oltp;
use crate::support::*;

pub const CASES: &[&str] = &[
    "pool-sleeps",
    "pool-scans",
    "dashboard",
    "late-oltp",
    "turns-heavy",
    "trusted-adhoc",
    "packet",
    "cold-cache",
    "stall",
    "slow-tenant",
    "checkout",
];

const WAYS: &[Way] = &[Way::Direct, Way::Protected];

fn lookup(number: usize) -> (Kind, String) {
    (
        Kind::Cheap,
        format!("SELECT c FROM sbtest1 WHERE id = {}", number + 1),
    )
}

/// One of a few patterns, which takes `seconds` more than a lookup.
fn delayed(pattern: usize, id: usize, seconds: f64) -> (Kind, String) {
    (
        Kind::Cheap,
        format!(
            "SELECT c AS page{pattern}, SLEEP({seconds}) FROM sbtest1 WHERE id = {}",
            id + 1
        ),
    )
}

/// The most scans that the server runs at once within this time.
async fn most_scans(db: &Db, seconds: u32) -> f64 {
    let list = db.flavor.processlist();
    let count = format!(
        "SELECT COUNT(*) FROM {list} WHERE user = '{}' AND info LIKE '%SHA2%'",
        db.app
    );
    let (mut root, mut most) = (db.root().await, 0.0);
    let end = Instant::now() + Duration::from_secs(seconds.into());
    while Instant::now() < end {
        sleep(Duration::from_millis(200)).await;
        most = f64::max(most, root.value(&count).await.parse().unwrap());
    }
    most
}

impl Bench<'_> {
    pub async fn everyday(&self, case: &str) {
        match case {
            "pool-sleeps" => self.deploy(false).await,
            "pool-scans" => self.deploy(true).await,
            "dashboard" => self.dashboard().await,
            "late-oltp" => self.late_oltp().await,
            "cold-cache" => self.cold_cache().await,
            "stall" => self.stall().await,
            "slow-tenant" => self.slow_tenant().await,
            "checkout" => self.checkout().await,
            _ => self.escapes(case).await,
        }
    }

    /// A scan of this share of a report's rows.
    fn scan(&self, share: f64, number: usize) -> String {
        self.reports.sized(self.mix, share, number)
    }

    /// One request in five becomes slow.
    async fn deploy(&self, is_scan: bool) {
        let columns = [
            "checkouts answered, %",
            "their p99, ms",
            "slow ones answered",
            "slow ones refused",
            "slow ones without a connection",
        ];
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut app = Application::connect(self.db, &endpoint, 20).await;
            app.serve(2.0, 50.0, lookup).await;
            let request = |number| match number % 5 {
                0 if is_scan => (Kind::Slow, self.scan(1.0, number)),
                0 => (Kind::Slow, "SELECT SLEEP(1)".into()),
                _ => lookup(number),
            };
            app.serve(8.0, 50.0, request).await;
            let requests = app.stop(self.db).await;
            let [cheap, slow] = [Kind::Cheap, Kind::Slow].map(|kind| requests.of(kind, 2.0..8.0));
            [
                cheap.percent_answered(),
                1e3 * cheap.percentile(99),
                slow.answered(),
                slow.count(End::Refused),
                slow.count(End::NoConnection),
            ]
        };
        let medians = self.plan.measure(WAYS, columns, run).await;
        if is_scan {
            medians.expect("99% of checkouts succeed", |[checkouts, ..]| {
                checkouts >= 99.0
            });
            medians.expect("scans keep finishing", |[_, _, scans, ..]| scans > 0.0);
        } else {
            medians.expect(
                "nothing fails or is refused",
                |[checkouts, _, _, refused, failed]| checkouts == 100.0 && refused + failed == 0.0,
            );
        }
    }

    /// A BI tool reads the catalogue on each of its sessions, and then sends a report on each.
    async fn dashboard(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut tool = Application::connect(self.db, &endpoint, 16).await;
            tool.serve(0.5, 100.0, lookup).await;
            (0..16).for_each(|number| tool.send(Kind::Slow, self.scan(0.3, number)));
            tool.settle(Duration::from_secs(30)).await;
            let reports = tool.stop(self.db).await.of(Kind::Slow, 0.0..f64::MAX);
            [
                reports.answered(),
                reports.count(End::Refused),
                reports.percentile(100),
            ]
        };
        let medians = self
            .plan
            .measure(
                WAYS,
                ["reports answered", "reports refused", "the last after, s"],
                run,
            )
            .await;
        medians.expect("none is refused", |[answered, ..]| answered == 16.0);
    }

    /// OLTP starts when reports have had the server to themselves.
    async fn late_oltp(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let flood = self
                .reports
                .for_way(way)
                .flood(self.db, &endpoint, usize::MAX)
                .await;
            // Only a lane needs time to settle.
            until(Instant::now(), if way == Way::Protected { 4 } else { 0 }).await;
            let reports = most_scans(self.db, 1).await;
            let transactions = Oltp::start(self.db, &endpoint, self.mix, 8).finish().await;
            flood.stop(self.db).await;
            [transactions.during(0.0..8.0).per_second, reports]
        };
        let ways = [Way::Direct, Way::Ideal, Way::Protected];
        let medians = self
            .plan
            .measure(
                &ways,
                ["tx/s in the first 8 s", "reports running before"],
                run,
            )
            .await;
        medians.expect_share(0, Way::Ideal, 90.0);
    }

    /// 24 sessions with a record of short queries send endless ones at once, to a lane of one slot.
    async fn escapes(&self, case: &str) {
        let query = |is_heavy: bool, number: usize| {
            let scan = if is_heavy {
                self.scan(1.0, number).replace("(c, 12)", "(c, 12000)")
            } else {
                self.scan(0.0, number)
            };
            match case {
                "trusted-adhoc" if is_heavy => {
                    scan.replace("COUNT(*)", &format!("COUNT(*) AS report{number}"))
                }
                "packet" => {
                    format!("{scan}; SELECT k FROM sbtest1 WHERE id = 1; SELECT FOUND_ROWS()")
                }
                _ => scan,
            }
        };
        let run = async |way: Way| {
            let (endpoint, proxy) = way.open(self.db).await;
            if let Some(proxy) = &proxy {
                proxy
                    .wlm("wlm update_group name=default_long hard_concurrency_limit=1")
                    .await;
            }
            let mut app = Application::connect(self.db, &endpoint, 24).await;
            for number in 0..if case == "packet" { 1 } else { 200 } {
                app.send(Kind::Cheap, query(false, number));
                app.settle(Duration::from_secs(30)).await;
            }
            (0..24).for_each(|number| app.send(Kind::Slow, query(true, number)));
            let most = most_scans(self.db, if proxy.is_some() { 5 } else { 1 }).await;
            app.abandon(self.db).await;
            [most]
        };
        let medians = self.plan.measure(WAYS, ["most running at once"], run).await;
        medians.expect("at most four run beside the lane's one", |[most]| {
            most <= 5.0
        });
    }

    /// A pattern's first run is slow, and the lane is full by the time of its second.
    async fn cold_cache(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut app = Application::connect(self.db, &endpoint, 20).await;
            app.send(Kind::Slow, delayed(0, 0, 0.4).1);
            app.settle(Duration::from_secs(30)).await;
            let flood = self.reports.flood(self.db, &endpoint, usize::MAX).await;
            sleep(Duration::from_millis(500)).await;
            app.serve(4.5, 5.0, |number| delayed(0, number, 0.0)).await;
            let cheap = app.stop(self.db).await.of(Kind::Cheap, 0.0..4.5);
            flood.stop(self.db).await;
            [cheap.first_answer() - 0.4, cheap.percent_answered()]
        };
        let medians = self
            .plan
            .measure(
                WAYS,
                ["first cheap answer after, s", "cheap runs answered, %"],
                run,
            )
            .await;
        medians.expect(
            "another trial within 5 s, and cheap runs go on",
            |[first, answered]| first <= 5.0 && answered >= 99.0,
        );
    }

    /// Beside a flood, every statement of an application takes 250 ms for a second.
    async fn stall(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut app = Application::connect(self.db, &endpoint, 20).await;
            app.serve(1.0, 50.0, |number| delayed(number % 5, number, 0.0))
                .await;
            let flood = self.reports.flood(self.db, &endpoint, usize::MAX).await;
            for (until, seconds) in [(2.0, 0.0), (3.0, 0.25), (5.0, 0.0)] {
                app.serve(until, 50.0, |number| delayed(number % 5, number, seconds))
                    .await;
            }
            let requests = app.stop(self.db).await;
            flood.stop(self.db).await;
            [
                requests.of(Kind::Cheap, 2.0..5.0).percent_answered(),
                requests.of(Kind::Cheap, 3.0..5.0).percent_within(0.5),
            ]
        };
        let medians = self
            .plan
            .measure(WAYS, ["answered, %", "afterwards within 0.5 s, %"], run)
            .await;
        medians.expect("cheap runs go on", |[answered, prompt]| {
            answered >= 99.0 && prompt >= 95.0
        });
    }

    /// Beside a flood, one tenant in ten makes an application's pattern a scan.
    async fn slow_tenant(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut app = Application::connect(self.db, &endpoint, 20).await;
            let flood = self.reports.flood(self.db, &endpoint, usize::MAX).await;
            let request = |number: usize| {
                let (kind, share) = if number % 10 == 7 {
                    (Kind::Slow, 0.5)
                } else {
                    (Kind::Cheap, (number % 10) as f64 / 1e5)
                };
                (
                    kind,
                    self.scan(share, number)
                        .replace("COUNT(*)", "COUNT(*) AS orders"),
                )
            };
            app.serve(1.0, 50.0, lookup).await;
            app.serve(7.0, 50.0, request).await;
            let requests = app.stop(self.db).await;
            flood.stop(self.db).await;
            let prompt = |from: u32| {
                requests
                    .of(Kind::Cheap, from.into()..(from + 1).into())
                    .percent_within(0.5)
            };
            [
                requests.of(Kind::Cheap, 1.0..7.0).percent_answered(),
                (1..7).map(prompt).fold(100.0, f64::min),
            ]
        };
        let medians = self
            .plan
            .measure(
                WAYS,
                ["cheap runs answered, %", "worst second: within 0.5 s, %"],
                run,
            )
            .await;
        medians.expect("cheap runs go on", |[answered, worst]| {
            answered >= 99.0 && worst >= 50.0
        });
    }

    /// A query of 150 ms shares the account of a flood.
    async fn checkout(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let mut app = Application::connect(self.db, &endpoint, 20).await;
            let checkout = |number| {
                (
                    Kind::Slow,
                    self.scan(0.15 / self.reports.seconds_each, number)
                        .replace("COUNT(*)", "COUNT(*) AS total"),
                )
            };
            for number in 0..2 {
                app.send(Kind::Cheap, checkout(number).1);
                app.settle(Duration::from_secs(30)).await;
            }
            let flood = self.reports.flood(self.db, &endpoint, usize::MAX).await;
            app.serve(5.0, 2.0, checkout).await;
            app.settle(Duration::from_secs(3)).await;
            let reports = flood.finished();
            let checkouts = app.abandon(self.db).await.of(Kind::Slow, 0.0..5.0);
            flood.stop(self.db).await;
            [
                checkouts.percentile(50),
                checkouts.percentile(100),
                reports as f64,
            ]
        };
        let medians = self
            .plan
            .measure(
                WAYS,
                [
                    "median checkout, s",
                    "slowest checkout, s",
                    "reports finished",
                ],
                run,
            )
            .await;
        medians.expect(
            "checkouts go first, and reports finish",
            |[_, slowest, reports]| slowest < 3.0 && reports > 0.0,
        );
    }
}
