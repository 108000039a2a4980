//! The ways to reach the server, and the medians of a case's figures for each.

use crate::support::*;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Way {
    Direct,
    /// With protection off.
    Proxy,
    /// With protection off and a single report client: the best that a queue can do.
    Ideal,
    Protected,
    /// Protected, with a replica for the reports.
    Replica,
}

impl Way {
    pub fn name(self) -> &'static str {
        ["direct", "proxy", "ideal", "protected", "replica"][self as usize]
    }

    /// Each proxy is new, with no history.
    pub async fn open(self, db: &Db) -> (Endpoint, Option<Proxy>) {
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

/// How often to run each way, and which ways to leave out.
#[derive(Clone)]
pub struct Plan {
    pub runs: usize,
    pub skipped: Vec<Way>,
}

pub struct Medians<const N: usize>(Vec<(Way, [f64; N])>);

impl Plan {
    /// Runs the ways in turn, so that drift of the machine hits them alike, and prints a table.
    pub async fn measure<const N: usize>(
        &self,
        ways: &[Way],
        columns: [&str; N],
        run: impl AsyncFn(Way) -> [f64; N],
    ) -> Medians<N> {
        let ways = ways.iter().filter(|way| !self.skipped.contains(way));
        let mut results: Vec<_> = ways.map(|way| (*way, Vec::new())).collect();
        for _ in 0..self.runs {
            for (way, runs) in &mut results {
                runs.push(run(*way).await);
            }
        }
        let mut medians = Vec::new();
        for (way, runs) in results {
            let of_column = |column: usize| Vec::from_iter(runs.iter().map(|run| run[column]));
            let figures = std::array::from_fn(|column| quartiles(of_column(column))[1]);
            println!("  {}", way.name());
            for (column, name) in columns.iter().enumerate() {
                println!(
                    "    {name:<36}{:>10.2}   {:.2?}",
                    figures[column],
                    of_column(column)
                );
            }
            medians.push((way, figures));
        }
        Medians(medians)
    }
}

impl<const N: usize> Medians<N> {
    /// `None` if the way was left out.
    pub fn of(&self, way: Way) -> Option<[f64; N]> {
        self.0
            .iter()
            .find(|(it, _)| *it == way)
            .map(|(_, figures)| *figures)
    }

    /// Judges the protected way.
    pub fn expect(&self, target: &str, is_met: impl FnOnce([f64; N]) -> bool) {
        if let Some(figures) = self.of(Way::Protected) {
            verdict(target, is_met(figures));
        }
    }

    /// Judges one figure of the protected way as a share of that of another.
    pub fn expect_share(&self, column: usize, of: Way, percent: f64) {
        if let (Some(own), Some(other)) = (self.of(Way::Protected), self.of(of)) {
            let share = 100.0 * own[column] / other[column];
            verdict(
                &format!(
                    "{share:.0}% of the way '{}', at least {percent}%",
                    of.name()
                ),
                share >= percent,
            );
        }
    }
}

pub fn verdict(target: &str, is_met: bool) {
    println!("  {target}: {}", if is_met { "met" } else { "MISSED" });
}

pub fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}
