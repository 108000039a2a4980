//! The wait for a replica to show a write, and a backfill with and without `pause_at_replica_lag`.
//! docs/replicas.md has the figures.
#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code, unused_imports, unused_macros)] // Only a part of it is used here.
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod backfill;
mod catch_up;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

use support::{Cluster, Flavor};

#[derive(Parser)]
struct Options {
    /// Runs only the cases whose name, such as `mariadb/backfill`, holds one of these
    #[arg(default_value = "")]
    filter: Vec<String>,
    /// How long each backfill writes
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut has_run = false;
    for flavor in Flavor::ALL.into_iter().filter(|it| it.is_installed()) {
        for case in ["catch-up", "backfill/plain", "backfill/indexed"] {
            let name = format!("{}/{case}", flavor.name());
            if !options.filter.iter().any(|it| name.contains(it)) {
                continue;
            }
            let cluster = Cluster::start_with(flavor, 1, &["--binlog-format=ROW"], &[]).await;
            println!("\n{name}, {}", cluster.value("SELECT VERSION()").await);
            match case {
                "catch-up" => catch_up::run(&cluster).await,
                _ => {
                    let duration = Duration::from_secs(options.seconds);
                    backfill::run(&cluster, duration, case == "backfill/indexed").await;
                }
            }
            has_run = true;
        }
    }
    if !has_run {
        eprintln!(
            "No case matches. Names are mariadb|mysql/catch-up|backfill/plain|backfill/indexed."
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
