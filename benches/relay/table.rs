//! Runs each workload through each relay in turn, and prints the ratios.

use crate::contenders::{Contender, HAPROXY, OURS, Setup, close_all, idle_sessions};
use crate::load::{Load, Measured, Script};
use crate::policy::Policy;
use crate::support::Db;
use crate::workloads::{Goal, Workload};
use crate::{Options, median, verdict};

const WITHOUT_RULES: &str = "  without rules";
const MEAN_CEILING: f64 = 0.98;

/// One contender's runs of one workload, a run per round.
pub struct Runs {
    pub name: &'static str,
    runs: Vec<Measured>,
}

impl Runs {
    fn median(&self, figure: impl Fn(&Measured) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }

    /// Compares CPU time round by round, because a machine's speed drifts.
    pub fn against(&self, other: &Self, compare: impl Fn(f64, f64) -> f64) -> f64 {
        median(
            self.runs
                .iter()
                .zip(&other.runs)
                .map(|(ours, theirs)| compare(ours.cpu(), theirs.cpu())),
        )
    }
}

pub async fn run(db: &Db, options: &Options, workloads: &[Workload]) {
    let mut ratios = Vec::new();
    let mut previous_cpu = None;
    for workload in workloads {
        if !options.wants(workload.name) {
            previous_cpu = None;
            continue;
        }
        let all = measure(db, options, workload).await;
        let named = |name| all.iter().find(|runs| runs.name == name).unwrap();
        let (ours, haproxy) = (named(OURS), named(HAPROXY));
        print(workload.name, &all, haproxy);

        let cpu = ours.median(Measured::cpu);
        match workload.goal {
            Goal::None => {}
            Goal::Ratio(ceiling) => {
                let ratio = ours.against(haproxy, |ours, theirs| ours / theirs);
                println!(
                    "  => {ratio:.2} of HAProxy's CPU; {}",
                    verdict(ratio, ceiling)
                );
                ratios.push(ratio);
            }
            Goal::AddedByRules(ceiling) => {
                let added = ours.against(named(WITHOUT_RULES), |with, without| with - without);
                println!(
                    "  => the rules add {added:.2} µs; {}",
                    verdict(added, ceiling)
                );
            }
            Goal::Tenfold => {
                if let Some(previous) = previous_cpu {
                    println!(
                        "  => {:.1} times the CPU for ten times the input",
                        cpu / previous
                    );
                }
            }
        }
        if workload.threads > 1 {
            let share =
                |rank: usize| ours.median(|run| 100.0 * run.cpu_by_thread[rank] / run.cpu());
            println!(
                "  => the two busiest threads take {:.0}% and {:.0}%",
                share(0),
                share(1)
            );
        }
        previous_cpu = Some(cpu);
    }

    let rated = workloads
        .iter()
        .filter(|workload| matches!(workload.goal, Goal::Ratio(_)));
    if ratios.len() == rated.count() {
        let mean = ratios
            .iter()
            .product::<f64>()
            .powf(1.0 / ratios.len() as f64);
        println!(
            "\nmain/: the geometric mean is {mean:.2} of HAProxy's CPU; {}",
            verdict(mean, MEAN_CEILING)
        );
    }
}

async fn measure(db: &Db, options: &Options, workload: &Workload) -> Vec<Runs> {
    let mut contenders = vec![Contender::direct(db)];
    let setup = Setup {
        policy: workload.policy,
        threads: workload.threads,
        tls: workload.tls,
        uploads: matches!(&workload.script, Script::Repeat(sql) if sql.starts_with("LOAD DATA")),
        server_connections: None,
    };
    contenders.extend(Contender::relays(db, options, setup).await);
    if matches!(workload.goal, Goal::AddedByRules(_)) {
        contenders.push(Contender::ours(
            WITHOUT_RULES,
            Policy::NoRules.start(db, workload.threads).await,
        ));
    }
    let load = Load::new(db, &workload.script, workload.clients, workload.tls);
    let run = async |through: &Contender| {
        let (endpoint, process) = (&through.endpoint, through.process());
        let idle = idle_sessions(db, endpoint, workload.idle).await;
        let run = load.measure(db, endpoint, process, options.seconds).await;
        if !idle.is_empty() {
            close_all(db, idle).await;
        }
        run
    };
    in_rounds(options, &contenders, run).await
}

pub async fn in_rounds(
    options: &Options,
    contenders: &[Contender],
    run: impl AsyncFn(&Contender) -> Measured,
) -> Vec<Runs> {
    let mut all: Vec<Runs> = contenders
        .iter()
        .map(|it| Runs {
            name: it.name,
            runs: Vec::new(),
        })
        .collect();
    for round in 0..options.rounds as usize {
        // Each round begins with another contender, so that none always follows the same one.
        for turn in round..round + contenders.len() {
            let index = turn % contenders.len();
            all[index].runs.push(run(&contenders[index]).await);
        }
    }
    all
}

pub fn print(case: &str, all: &[Runs], base: &Runs) {
    println!(
        "\n{:<28}{:>12}{:>10}{:>10}{:>10}{:>18}{:>12}",
        case, "statements/s", "p50 µs", "p99 µs", "CPU µs", "least..most", "CPU ratio"
    );
    for runs in all {
        print!(
            "  {:<26}{:>12.0}{:>10.0}{:>10.0}",
            runs.name,
            runs.median(|run| run.per_second),
            runs.median(|run| run.p50),
            runs.median(|run| run.p99),
        );
        let cpu = runs.median(Measured::cpu);
        if cpu > 0.0 {
            let each = || runs.runs.iter().map(Measured::cpu);
            let range = format!(
                "{:.1}..{:.1}",
                each().fold(cpu, f64::min),
                each().fold(cpu, f64::max)
            );
            print!(
                "{cpu:>10.1}{range:>18}{:>12.2}",
                runs.against(base, |ours, theirs| ours / theirs)
            );
        }
        println!();
    }
}
