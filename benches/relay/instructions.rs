//! The user instructions of one statement, by callgrind. Unlike a time, the count does not drift.

use std::fs;

use crate::load::{Load, Script};
use crate::policy::Policy;
use crate::support::*;
use crate::workloads::NEW_PATTERN;
use crate::{Options, verdict};

pub const CASES: [&str; 5] = [
    "instructions/point-1-client",
    "instructions/point-32-clients",
    SHARED,
    "instructions/point-prepared",
    "instructions/new-patterns",
];
/// The case before it, with connections shared and to spare.
const SHARED: &str = "instructions/point-32-clients-shared";
const SHARING_CEILING: f64 = 1.02;
const CEILING: f64 = 8_000.0;
const STATEMENTS: u32 = 20_000;

pub async fn run(db: &Db, options: &Options) {
    let point = |prepared| Script::Oltp {
        test: "oltp_point_select",
        prepared,
    };
    let loads = [
        (point(false), 1),
        (point(false), 32),
        (point(false), 32),
        (point(true), 32),
        (Script::Numbered(NEW_PATTERN.into()), 32),
    ];
    let mut previous = None;
    for (case, (script, clients)) in CASES
        .into_iter()
        .zip(loads)
        .filter(|(case, _)| options.wants(case))
    {
        let count = count(db, &Load::new(db, &script, clients, false), case, options).await;
        print!("\n{case:<40}{count:>8.0} instructions a statement");
        match (script, previous.replace(count)) {
            (_, Some(unshared)) if case == SHARED => {
                let ratio = count / unshared;
                println!(
                    "; {ratio:.3} of the last, {}",
                    verdict(ratio, SHARING_CEILING)
                );
            }
            (Script::Oltp { .. }, _) => println!("; {}", verdict(count, CEILING)),
            _ => println!(),
        }
    }
}

/// Of all the proxy's threads. Logins and the first statements are left out, as the difference
/// between a long run and a short one.
async fn count(db: &Db, load: &Load, case: &str, options: &Options) -> f64 {
    let dir = scratch();
    let file = dir.path().join("callgrind.out");
    let valgrind = [
        "valgrind",
        "--tool=callgrind",
        &format!("--callgrind-out-file={}", file.display()),
    ];
    let proxy = Policy::Everyday
        .launch(db, 1)
        .args((case == SHARED).then_some("--share-connections"))
        .under(valgrind)
        .start()
        .await;
    let mut totals = Vec::new();
    for (dump, events) in (1..).zip([1_000, 1_000, 1_000 + STATEMENTS]) {
        let sysbench = load.start(db, &proxy, &["--time=0", &format!("--events={events}")]);
        sysbench.exited().await.success();
        let mut control = std::process::Command::new("callgrind_control");
        crate::support::run(control.args(["--dump", &proxy.pid().to_string()]))
            .await
            .success();
        let profile = fs::read_to_string(format!("{}.{dump}", file.display())).unwrap();
        let total = profile
            .lines()
            .find_map(|line| line.strip_prefix("totals: "));
        totals.push(total.unwrap().parse::<f64>().unwrap());
        if let Some(directory) = &options.profiles {
            fs::write(directory.join(case.replace('/', "-")), profile).unwrap();
        }
    }
    (totals[2] - totals[1]) / f64::from(STATEMENTS)
}
