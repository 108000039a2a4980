//! What the proxy costs, beside a direct connection and other relays in the same run.
//! docs/performance.md gives the method.
#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code, unused_imports, unused_macros)] // Only a part of it is used here.
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod admin;
mod contenders;
mod crowd;
mod instructions;
mod load;
mod memory;
mod moving;
mod policy;
mod table;
mod workloads;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use support::{Db, Flavor};

#[derive(Parser)]
struct Options {
    /// Runs only the cases whose name holds this, such as `main/`, `prepared` or `memory/`
    #[arg(default_value = "")]
    filter: String,
    /// The length of one run
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Runs per relay and workload, of which the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The path of a ProxySQL binary, to measure it too
    #[arg(long)]
    proxysql: Option<PathBuf>,
    /// A directory in which to keep the callgrind profile of each `instructions/` case
    #[arg(long)]
    profiles: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn wants(&self, case: &str) -> bool {
        case.contains(&self.filter)
    }
}

#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let workloads = workloads::all();
    let names = workloads.iter().map(|workload| workload.name);
    let names: Vec<_> = names
        .chain(moving::CASES)
        .chain(instructions::CASES)
        .chain(memory::CASES)
        .chain(admin::CASES)
        .collect();
    if !names.iter().any(|name| options.wants(name)) {
        eprintln!(
            "No case matches '{}'. There are:\n{}",
            options.filter,
            names.join("\n")
        );
        return ExitCode::FAILURE;
    }

    let flags = [
        "--max-connections=12000",
        "--innodb-buffer-pool-size=256M",
        "--max-prepared-stmt-count=100000",
    ];
    let db = Db::private(Flavor::MariaDb, &flags).await;
    load::prepare(&db).await;
    println!(
        "MariaDB {}, {} cores; the median of {} runs of {} s",
        db.value("SELECT VERSION()").await,
        std::thread::available_parallelism().unwrap(),
        options.rounds,
        options.seconds,
    );

    table::run(&db, &options, &workloads).await;
    moving::run(&db, &options).await;
    instructions::run(&db, &options).await;
    memory::run(&db, &options).await;
    admin::run(&db, &options).await;
    ExitCode::SUCCESS
}

/// The upper one of an even number.
fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn verdict(value: f64, ceiling: f64) -> String {
    format!(
        "at most {ceiling}: {}",
        if value <= ceiling { "met" } else { "MISSED" }
    )
}
