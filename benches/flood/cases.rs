//! The three questions: under a flood, with reports alone, and with OLTP alone.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::mixes::Mix;
use crate::oltp::Oltp;
use crate::reports::Reports;
use crate::support::*;

/// The phases of a flood, in seconds from the start of OLTP.
const WARM: u32 = 2;
const FLOOD: u32 = WARM + 4;
const SETTLED: u32 = FLOOD + 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Direct,
    Proxy,
    Protected,
}

const WAYS: [Way; 3] = [Way::Direct, Way::Proxy, Way::Protected];

impl Way {
    fn name(self) -> &'static str {
        ["direct", "proxy", "protected"][self as usize]
    }

    /// Each proxy is new, with no history.
    async fn open(self, db: &Db) -> (Endpoint, Option<Proxy>) {
        if self == Self::Direct {
            return (db.direct(), None);
        }
        let proxy = db.proxy().start().await;
        if self == Self::Protected {
            proxy.wlm("wlm enable_protection").await;
        }
        (Endpoint::clone(&proxy), Some(proxy))
    }
}

pub struct Bench<'a> {
    pub db: &'a Db,
    pub mix: &'a Mix,
    pub reports: Reports,
    pub seconds: u32,
}

pub async fn until(start: Instant, seconds: u32) {
    sleep_until(start + Duration::from_secs(seconds.into())).await;
}

fn verdict(target: &str, is_met: bool) {
    println!("  {target}: {}", if is_met { "met" } else { "MISSED" });
}

impl Bench<'_> {
    /// Each way is compared with its own quiet seconds, just before.
    pub async fn flood(&self) {
        let Self { db, mix, .. } = *self;
        println!(
            "  {:<10}{:>11}{:>11}{:>7}{:>11}{:>11}{:>7}{:>9}",
            "", "quiet tx/s", "flood tx/s", "kept", "quiet p99", "flood p99", "rise", "reports"
        );
        for way in WAYS {
            let (endpoint, _proxy) = way.open(db).await;
            let (start, end) = (Instant::now(), SETTLED + self.seconds);
            let oltp = Oltp::start(db, &endpoint, mix, end);
            until(start, FLOOD).await;
            let flood = self.reports.flood(db, &endpoint, usize::MAX).await;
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
            println!(
                "  {:<10}{:>11.0}{:>11.0}{kept:>6.0}%{:>8.2} ms{:>8.2} ms{rise:>6.2}x{reports:>9}",
                way.name(),
                quiet.per_second,
                flooded.per_second,
                quiet.p99_ms,
                flooded.p99_ms
            );
            if way == Way::Protected {
                verdict("OLTP keeps at least 75%", kept >= 75.0);
                verdict("its p99 rises at most 2.2 times", rise <= 2.2);
                verdict("reports keep finishing", reports > 0);
            }
        }
    }

    /// Reports that share the server all end together, so a fixed batch is timed.
    pub async fn reports_alone(&self) {
        let mut rates = Vec::new();
        for way in WAYS {
            let (endpoint, _proxy) = way.open(self.db).await;
            let flood = self.reports.flood(self.db, &endpoint, 1).await;
            let start = Instant::now();
            let rate = flood.run_out().await as f64 / start.elapsed().as_secs_f64();
            println!("  {:<10}{rate:>7.2} reports/s", way.name());
            rates.push(rate);
        }
        let share = 100.0 * rates[2] / rates[1];
        verdict(
            &format!("{share:.0}% of the unprotected proxy, at least 90%"),
            share >= 90.0,
        );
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

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
