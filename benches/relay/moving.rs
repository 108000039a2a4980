//! Sessions that move: many clients on few connections, and reads on a replica.

use std::time::Duration;

use crate::contenders::{Contender, OURS, PROXYSQL, Setup};
use crate::crowd::Crowd;
use crate::policy::Policy;
use crate::support::*;
use crate::table::{self, Runs};
use crate::{Options, load, verdict};

pub const CASES: [&str; 5] = [
    "sharing/busy",
    "sharing/mostly-idle",
    "sharing/transactions",
    "replica/staying",
    "replica/alternating",
];
pub const CONNECTIONS: u32 = 100;
const READ: &str = "SELECT c FROM sbtest1 WHERE id = {id}";
const WRITE: &str = "UPDATE sbtest1 SET pad = 'x' WHERE id = {id}";

fn crowd(clients: usize, statements: &'static [&'static str], pause: u64) -> Crowd {
    Crowd {
        clients,
        statements,
        pause: Duration::from_millis(pause),
    }
}

pub async fn run(db: &Db, options: &Options) {
    let [busy, idle, transactions, staying, alternating] = CASES;
    let sharing = [
        (busy, crowd(1_000, &[READ], 0), Some(1.0)),
        (idle, crowd(5_000, &[READ], 1_000), Some(0.5)),
        (
            transactions,
            crowd(1_000, &["BEGIN", READ, WRITE, "COMMIT"], 0),
            None,
        ),
    ];
    for (case, crowd, ceiling) in sharing.iter().filter(|it| options.wants(it.0)) {
        let setup = Setup {
            server_connections: Some(CONNECTIONS),
            ..Setup::PLAIN
        };
        let all = compare(
            db,
            options,
            case,
            crowd,
            Contender::relays(db, options, setup).await,
        )
        .await;
        let named = |name| all.iter().find(|it| it.name == name);
        if let (Some(ours), Some(theirs)) = (named(OURS), named(PROXYSQL)) {
            let ratio = ours.against(theirs, |ours, theirs| ours / theirs);
            let verdict = ceiling.map(|it| format!("; {}", verdict(ratio, it)));
            println!(
                "  => {ratio:.2} of ProxySQL's CPU{}",
                verdict.unwrap_or_default()
            );
        }
    }

    let replicas = [
        (staying, crowd(32, &[READ], 0), Some(1.1)),
        (alternating, crowd(32, &[READ, WRITE], 0), None),
    ];
    for (case, crowd, ceiling) in replicas.iter().filter(|it| options.wants(it.0)) {
        let cluster = Cluster::start(Flavor::MariaDb, 1).await;
        load::prepare(&cluster).await;
        cluster.caught_up().await;
        let mut ways = Vec::new();
        for (name, replicas) in [("on the primary", "none"), ("on the replica", "r1")] {
            let replica = format!("--replica=r1={}", cluster.replica().url());
            let proxy = Policy::Everyday
                .launch_with_replicas(&cluster, 1, replicas)
                .args([replica])
                .start()
                .await;
            ways.push(Contender::ours(name, proxy));
        }
        let reads = async || {
            let rows = cluster
                .replica()
                .run("SHOW GLOBAL STATUS LIKE 'Handler_read_key'")
                .await;
            rows[0].number("Value")
        };
        let before = reads().await;
        let all = compare(&cluster, options, case, crowd, ways).await;
        assert!(reads().await > before + 1_000, "the replica was not used");
        let ratio = all[1].against(&all[0], |replica, primary| replica / primary);
        let verdict = ceiling.map(|it| format!("; {}", verdict(ratio, it)));
        println!(
            "  => {ratio:.2} of the CPU on the primary{}",
            verdict.unwrap_or_default()
        );
    }
}

/// The first contender is what the others are compared with.
async fn compare(
    db: &Db,
    options: &Options,
    case: &str,
    crowd: &Crowd,
    contenders: Vec<Contender>,
) -> Vec<Runs> {
    let run = async |through: &Contender| crowd.measure(db, through, options.seconds).await;
    let all = table::in_rounds(options, &contenders, run).await;
    table::print(case, &all, &all[0]);
    all
}
