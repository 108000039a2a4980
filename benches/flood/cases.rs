//! The three questions: under a flood, with reports alone, and with OLTP alone.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::measure::{Plan, Way, quartiles, verdict};
use crate::mixes::Mix;
use crate::oltp::Oltp;
use crate::reports::Reports;
use crate::support::*;

/// The phases of a flood, in seconds from the start of OLTP.
const WARM: u32 = 2;
const FLOOD: u32 = WARM + 4;
const SETTLED: u32 = FLOOD + 5;

pub const FLOOD_COLUMNS: [&str; 5] = [
    "quiet tx/s",
    "kept in the flood, %",
    "quiet p99, ms",
    "its rise, times",
    "reports finished",
];
const WAYS: [Way; 3] = [Way::Direct, Way::Proxy, Way::Protected];

pub struct Bench<'a> {
    pub db: &'a Db,
    pub mix: &'a Mix,
    pub reports: Reports,
    pub seconds: u32,
    pub plan: Plan,
}

pub async fn until(start: Instant, seconds: u32) {
    sleep_until(start + Duration::from_secs(seconds.into())).await;
}

impl Bench<'_> {
    /// Gives the [`FLOOD_COLUMNS`]. `prepare` is told the process id of OLTP.
    pub async fn one_flood(
        &self,
        way: Way,
        endpoint: &Endpoint,
        prepare: impl AsyncFnOnce(u32),
    ) -> [f64; 5] {
        let Self { db, mix, .. } = *self;
        let (start, end) = (Instant::now(), SETTLED + self.seconds);
        let oltp = Oltp::start(db, endpoint, mix, end);
        until(start, WARM / 2).await;
        prepare(oltp.pid()).await;
        until(start, FLOOD).await;
        let flood = self
            .reports
            .for_way(way)
            .flood(db, endpoint, usize::MAX)
            .await;
        until(start, SETTLED).await;
        let before = flood.finished();
        until(start, end).await;
        let reports = flood.finished() - before;
        flood.stop(db).await;

        let transactions = oltp.finish().await;
        let [quiet, flooded] = [(WARM, FLOOD), (SETTLED, end)]
            .map(|(from, to)| transactions.during(from.into()..to.into()));
        let (kept, rise) = (
            100.0 * flooded.per_second / quiet.per_second,
            flooded.p99_ms / quiet.p99_ms,
        );
        [quiet.per_second, kept, quiet.p99_ms, rise, reports as f64]
    }

    /// Each way is compared with its own quiet seconds, just before.
    pub async fn flood(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            self.one_flood(way, &endpoint, async |_| ()).await
        };
        let ways = [Way::Direct, Way::Proxy, Way::Ideal, Way::Protected];
        let medians = self.plan.measure(&ways, FLOOD_COLUMNS, run).await;
        medians.expect("OLTP keeps at least 75%", |[_, kept, ..]| kept >= 75.0);
        medians.expect("its p99 rises at most 2.2 times", |[.., rise, _]| {
            rise <= 2.2
        });
        medians.expect("reports keep finishing", |[.., reports]| reports > 0.0);
    }

    /// Reports that share the server all end together, so a fixed batch is timed.
    pub async fn reports_alone(&self) {
        let run = async |way: Way| {
            let (endpoint, _proxy) = way.open(self.db).await;
            let flood = self.reports.flood(self.db, &endpoint, 1).await;
            let start = Instant::now();
            [flood.run_out().await as f64 / start.elapsed().as_secs_f64()]
        };
        let medians = self.plan.measure(&WAYS, ["reports/s"], run).await;
        medians.expect_share(0, Way::Proxy, 90.0);
    }

    /// The ways take turns of a second, so that drift of the machine hits them alike.
    pub async fn oltp_alone(&self) {
        let mut ways = Vec::new();
        for way in WAYS {
            ways.push((way, way.open(self.db).await, Vec::new()));
        }
        for round in 0..self.seconds {
            for index in if round % 2 == 0 { [0, 1, 2] } else { [0, 2, 1] } {
                let (_, (endpoint, _), rates) = &mut ways[index];
                rates.push(
                    Oltp::start(self.db, endpoint, self.mix, 1)
                        .finish()
                        .await
                        .during(0.2..1.0)
                        .per_second,
                );
            }
        }
        for (way, _, rates) in &ways {
            println!(
                "  {:<10}{:>7.0} tx/s",
                way.name(),
                quartiles(rates.clone())[1]
            );
        }
        let costs = ways[2]
            .2
            .iter()
            .zip(&ways[1].2)
            .map(|(protected, plain)| 100.0 * (1.0 - protected / plain));
        let [low, cost, high] = quartiles(costs.collect());
        verdict(
            &format!("protection costs {cost:.1}% (quartiles {low:.1} to {high:.1}), under 3%"),
            cost < 3.0,
        );
    }
}
