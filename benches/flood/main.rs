//! OLTP beside a flood of reports: direct, through the proxy, and with protection.
//! docs/protection.md gives the method.
#![allow(clippy::unwrap_used, clippy::panic)]

#[allow(dead_code, unused_imports, unused_macros)] // Only a part of it is used here.
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod application;
mod cases;
mod chart;
mod everyday;
mod held_out;
mod impatience;
mod measure;
mod mixes;
mod oltp;
mod on_replica;
mod priorities;
mod reports;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use cases::Bench;
use measure::{Plan, Way};
use mixes::{MIXES, Mix};
use reports::Reports;
use support::{Cluster, Db, Flavor};

const CASES: [&str; 3] = ["flood", "reports-alone", "oltp-alone"];
const BUFFER_POOL: &str = "--innodb-buffer-pool-size=512M";

#[derive(Parser)]
struct Options {
    /// Runs only the cases whose name, such as `mariadb/scans/flood`, holds one of these
    #[arg(default_value = "")]
    filter: Vec<String>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Leaves out these ways to reach the server
    #[arg(long, value_delimiter = ',')]
    skip: Vec<Way>,
    /// How long each measurement of OLTP lasts
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..=60))]
    seconds: u32,
    /// How many clients send reports, instead of the mix's own number
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=500))]
    reporters: Option<u16>,
    /// Records one run of `scans` on MariaDB instead, and draws it to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(path) = &options.chart {
        let db = server(Flavor::MariaDb).await;
        std::fs::write(
            path,
            chart::record(&bench(&db, &MIXES[0], &options).await).await,
        )
        .unwrap();
        return ExitCode::SUCCESS;
    }
    let mut has_run = false;
    for flavor in installed_servers() {
        let name = |mix: &Mix, case: &str| format!("{}/{}/{case}", flavor.name(), mix.name);
        let cases = |mix: &Mix| {
            // The everyday cases take their reports and their OLTP from the first mix.
            let everyday = everyday::CASES
                .iter()
                .chain(held_out::CASES)
                .filter(|_| mix.name == MIXES[0].name);
            CASES
                .into_iter()
                .chain(everyday.copied())
                .filter(|case| options.filter.iter().any(|it| name(mix, case).contains(it)))
                .collect::<Vec<_>>()
        };
        let mut db = None;
        for mix in MIXES.iter().filter(|mix| !cases(mix).is_empty()) {
            let db = match &db {
                Some(db) => db,
                None => db.insert(server(flavor).await),
            };
            let bench = bench(db, mix, &options).await;
            for case in cases(mix) {
                println!("{}", name(mix, case));
                match case {
                    "flood" => bench.flood().await,
                    "reports-alone" => bench.reports_alone().await,
                    "oltp-alone" => bench.oltp_alone().await,
                    "small-pool" => bench.small_pool().await,
                    "remote-calls" => bench.remote_calls().await,
                    "payments" => bench.payments().await,
                    "two-apps" => bench.two_apps().await,
                    _ => bench.everyday(case).await,
                }
            }
            has_run = true;
        }
        has_run |= run_queue_cases(flavor, &options).await;
    }
    if !has_run {
        let [flavors, mixes] = [
            installed_servers().map(Flavor::name).collect(),
            MIXES.iter().map(|mix| mix.name).collect::<Vec<_>>(),
        ];
        eprintln!(
            "No case matches '{}'. Names are {}/{}/{}, SERVER/replica/MIX, SERVER/impatience/direct|proxy and mysql/priorities.",
            options.filter.join(" "),
            flavors.join("|"),
            mixes.join("|"),
            [&CASES, everyday::CASES, held_out::CASES]
                .concat()
                .join("|")
        );
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// The cases that belong to no mix. Says whether any has run.
async fn run_queue_cases(flavor: Flavor, options: &Options) -> bool {
    let is_wanted = |case: &str| {
        let name = format!("{}/{case}", flavor.name());
        let is_wanted = options.filter.iter().any(|it| name.contains(it));
        if is_wanted {
            println!("\n{name}");
        }
        is_wanted
    };
    let mut has_run = false;
    for (case, is_proxied) in [("impatience/direct", false), ("impatience/proxy", true)] {
        if is_wanted(case) {
            impatience::run(&Db::private(flavor, &[]).await, is_proxied, options.seconds).await;
            has_run = true;
        }
    }
    for mix in MIXES
        .iter()
        .filter(|it| is_wanted(&format!("replica/{}", it.name)))
    {
        let cluster = Cluster::start_with(flavor, 1, &[BUFFER_POOL], &[BUFFER_POOL]).await;
        oltp::create_table(&cluster).await;
        cluster.caught_up().await;
        bench(&cluster, mix, options)
            .await
            .on_replica(&cluster)
            .await;
        has_run = true;
    }
    if flavor == Flavor::MySql && is_wanted("priorities") {
        priorities::run(&server(flavor).await, &MIXES[1], options.seconds).await;
        has_run = true;
    }
    has_run
}

async fn server(flavor: Flavor) -> Db {
    let db = Db::private(flavor, &[BUFFER_POOL]).await;
    oltp::create_table(&db).await;
    let cores = std::thread::available_parallelism().unwrap();
    println!(
        "\n{} {}, {cores} cores",
        flavor.name(),
        db.value("SELECT VERSION()").await
    );
    db
}

async fn bench<'a>(db: &'a Db, mix: &'a Mix, options: &Options) -> Bench<'a> {
    let mut reports = Reports::calibrate(db, mix).await;
    reports.clients = options.reporters.map_or(reports.clients, usize::from);
    println!(
        "\n{}: {} with {} threads, and {} clients with reports of {:.2} s",
        mix.name, mix.oltp, mix.oltp_threads, reports.clients, reports.seconds_each
    );
    Bench {
        db,
        mix,
        reports,
        seconds: options.seconds,
        plan: Plan {
            runs: options.runs.into(),
            skipped: options.skip.clone(),
        },
    }
}

fn installed_servers() -> impl Iterator<Item = Flavor> {
    Flavor::ALL
        .into_iter()
        .filter(|flavor| flavor.is_installed())
}
