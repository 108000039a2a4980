//! The table of workloads.

use std::fmt::Write;

use crate::load::Script;
use crate::policy::Policy;

pub struct Workload {
    pub name: &'static str,
    pub script: Script,
    pub clients: u32,
    pub policy: Policy,
    pub tls: bool,
    /// Sessions that stay logged in and do nothing.
    pub idle: usize,
    pub threads: u32,
    pub goal: Goal,
}

pub enum Goal {
    None,
    /// A ceiling on the proxy's CPU time over HAProxy's.
    Ratio(f64),
    /// A ceiling, in µs, on the CPU time over that of the same proxy without rules.
    AddedByRules(f64),
    /// The input is ten times that of the workload before it.
    Tenfold,
}

fn workload(name: &'static str, script: Script, clients: u32, goal: Goal) -> Workload {
    Workload {
        name,
        script,
        clients,
        policy: Policy::Everyday,
        tls: false,
        idle: 0,
        threads: 1,
        goal,
    }
}

/// The ceiling of every row of small statements.
const SMALL: f64 = 1.05;

pub const NEW_PATTERN: &str = "SELECT c AS c%s FROM sbtest1 WHERE id = 1";

pub fn all() -> Vec<Workload> {
    let point = || Script::Oltp {
        test: "oltp_point_select",
        prepared: false,
    };
    let prepared = Script::Oltp {
        test: "oltp_point_select",
        prepared: true,
    };
    let read_only = Script::Oltp {
        test: "oltp_read_only",
        prepared: false,
    };
    let repeat = |sql: &str| Script::Repeat(sql.into());
    let busy = |name, goal| workload(name, point(), 32, goal);
    let load = repeat("LOAD DATA LOCAL INFILE 'upload.csv' INTO TABLE sink");
    vec![
        workload("main/point-1-client", point(), 1, Goal::Ratio(SMALL)),
        busy("main/point-32-clients", Goal::Ratio(SMALL)),
        workload("main/point-prepared", prepared, 32, Goal::Ratio(SMALL)),
        workload("main/read-only", read_only, 32, Goal::Ratio(SMALL)),
        workload("main/point-512-clients", point(), 512, Goal::Ratio(SMALL)),
        Workload {
            policy: Policy::Regexes,
            ..busy("main/regex-rules", Goal::Ratio(SMALL))
        },
        workload(
            "main/wide-rows",
            repeat("SELECT line FROM thousand"),
            4,
            Goal::Ratio(1.0),
        ),
        workload(
            "main/narrow-rows",
            repeat("SELECT id FROM thousand"),
            4,
            Goal::Ratio(1.2),
        ),
        workload(
            "main/insert-850kB",
            repeat(&insert(850_000)),
            4,
            Goal::Ratio(1.3),
        ),
        workload(
            "main/connect",
            Script::Reconnect("SELECT c FROM sbtest1 WHERE id = 1".into()),
            4,
            Goal::Ratio(1.1),
        ),
        Workload {
            policy: Policy::Mixed,
            ..busy("extra/mixed-rules", Goal::AddedByRules(1.5))
        },
        Workload {
            tls: true,
            ..busy("extra/tls", Goal::None)
        },
        Workload {
            policy: Policy::Contended,
            ..busy("extra/contended-queue", Goal::None)
        },
        Workload {
            idle: 5_000,
            ..busy("extra/beside-idle-sessions", Goal::None)
        },
        Workload {
            threads: 2,
            ..busy("extra/two-threads", Goal::None)
        },
        workload(
            "extra/new-patterns",
            Script::Numbered(NEW_PATTERN.into()),
            32,
            Goal::None,
        ),
        workload("extra/report-2kB", repeat(&report(2_000)), 4, Goal::None),
        workload(
            "extra/report-20kB",
            repeat(&report(20_000)),
            4,
            Goal::Tenfold,
        ),
        workload("extra/in-list-1k", repeat(&in_list(1_000)), 4, Goal::None),
        workload(
            "extra/in-list-10k",
            repeat(&in_list(10_000)),
            4,
            Goal::Tenfold,
        ),
        workload("extra/load-data-1MB", load, 4, Goal::None),
    ]
}

/// `head`, then pieces until there are `bytes`.
fn grown(head: &str, bytes: usize, piece: impl Fn(usize) -> String) -> String {
    let mut sql = head.to_owned();
    for n in 1.. {
        if sql.len() >= bytes {
            break;
        }
        sql += &piece(n);
    }
    sql
}

/// Rows shaped like sysbench's own: a number and two strings.
fn insert(bytes: usize) -> String {
    let (long, short) = ("01234567890-".repeat(10), "01234567890-".repeat(5));
    grown("INSERT INTO sink VALUES (0, '', '')", bytes, |n| {
        format!(",({n},'{long}','{short}')")
    })
}

/// As a BI tool writes them: mostly names and keywords, which cannot be skipped as literals can.
fn report(bytes: usize) -> String {
    let columns = grown("/* app='bi' */ SELECT `s`.`id`", bytes, |n| {
        format!(
            ",\n  SUM(CASE WHEN `s`.`k` > {n} AND `s`.`c` <> 'region {n}' THEN `s`.`k` ELSE 0 END) AS `total_{n}`"
        )
    });
    columns + "\nFROM `sbtest1` AS `s` WHERE `s`.`id` = 1 GROUP BY `s`.`id`"
}

fn in_list(items: usize) -> String {
    let mut sql = "SELECT COUNT(*) FROM thousand WHERE id = 1 AND id IN (1".to_owned();
    for n in 1..items {
        write!(sql, ", {}", 100_000 + n).unwrap();
    }
    sql + ")"
}
