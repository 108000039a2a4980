//! A flood on MySQL, with the lane's reports in a `server_resource_group` of each priority.

use tokio::time::Instant;

use crate::cases::until;
use crate::mixes::Mix;
use crate::oltp::Oltp;
use crate::reports::Reports;
use crate::support::*;

/// The phases of a run, in seconds from the start of OLTP.
const WARM: u32 = 1;
const FLOOD: u32 = WARM + 3;
const SETTLED: u32 = FLOOD + 2;
/// 0 stands for protection without a resource group.
const PRIORITIES: [u32; 4] = [0, 5, 10, 19];

pub async fn run(db: &Db, mix: &Mix, seconds: u32) {
    // A priority is an absolute niceness, and the server puts a thread back at 0.
    let niceness = crate::support::run(&mut std::process::Command::new("nice"))
        .await
        .success();
    if niceness.trim() != "0" {
        return println!(
            "  NOT RUN: it needs a niceness of 0, not {}",
            niceness.trim()
        );
    }
    let reports = Reports::calibrate(db, mix).await;
    db.run(&format!(
        "GRANT RESOURCE_GROUP_USER ON *.* TO {}",
        db.server.control()
    ))
    .await;
    for priority in &PRIORITIES[1..] {
        db.run(&format!(
            "CREATE RESOURCE GROUP p{priority} TYPE = USER THREAD_PRIORITY = {priority}"
        ))
        .await;
    }
    let mut runs = PRIORITIES.map(|_| Vec::new());
    for _ in 0..3 {
        for (priority, runs) in PRIORITIES.into_iter().zip(&mut runs) {
            match flood(db, mix, &reports, priority, seconds).await {
                Ok(figures) => runs.push(figures),
                Err(cause) => return println!("  NOT RUN: {cause}"),
            }
        }
    }
    println!(
        "  medians of three, with reports of {:.2} s",
        reports.seconds_each
    );
    println!(
        "  {:<10}{:>6}{:>10}{:>9}  kept in each run",
        "priority", "kept", "p99 rise", "reports"
    );
    for (priority, runs) in PRIORITIES.into_iter().zip(runs) {
        let [kept, rise, finished] = [0, 1, 2].map(|figure| {
            let mut values: Vec<_> = runs.iter().map(|run| run[figure]).collect();
            values.sort_by(f64::total_cmp);
            values
        });
        let verdict = match priority {
            0 => "no resource group",
            _ if kept[1] >= 90.0 && finished[1] > 0.0 => "90% and reports finish: met",
            _ => "90% and reports finish: MISSED",
        };
        println!(
            "  {priority:<10}{:>5.0}%{:>9.2}x{:>9}  {kept:.0?}; {verdict}",
            kept[1], rise[1], finished[1]
        );
    }
}

/// The percentage of its throughput that OLTP keeps, the rise of its p99, and the reports that end.
async fn flood(
    db: &Db,
    mix: &Mix,
    reports: &Reports,
    priority: u32,
    seconds: u32,
) -> Result<[f64; 3], String> {
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm enable_protection").await;
    if priority > 0 {
        proxy
            .wlm(&format!(
                "wlm enable_protection server_resource_group=p{priority}"
            ))
            .await;
        let verdict = proxy.logged("server_resource_group is").await;
        if verdict.contains("not in use") {
            return Err(verdict);
        }
    }
    let (start, end) = (Instant::now(), SETTLED + seconds);
    let oltp = Oltp::start(db, &proxy, mix, end);
    until(start, FLOOD).await;
    let flood = reports.flood(db, &proxy, usize::MAX).await;
    until(start, end).await;
    let finished = flood.finished();
    flood.stop(db).await;
    let transactions = oltp.finish().await;
    let [quiet, flooded] = [(WARM, FLOOD), (SETTLED, end)]
        .map(|(from, to)| transactions.during(from.into()..to.into()));
    Ok([
        100.0 * flooded.per_second / quiet.per_second,
        flooded.p99_ms / quiet.p99_ms,
        finished as f64,
    ])
}
