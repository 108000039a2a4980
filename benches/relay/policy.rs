//! The groups and rules that the proxy runs with. No rule matches the benchmarks' statements.

use std::path::Path;

use serde_json::json;
use wlm_proxy::rules::{Action, Predicate, Rule};
use wlm_proxy::store::Store;
use wlm_proxy::telemetry::{Event, EventKind};

use crate::support::{Db, Launch, Proxy};

const MANY: usize = 1_000;
const RULE_LIMIT: usize = 10_000;
const EVENT_LIMIT: usize = 1_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Three levels of groups with an instance per user, and ten rules.
    Everyday,
    NoRules,
    Regexes,
    Mixed,
    /// Room for just one more rule.
    AlmostFull,
    /// As `Everyday`, with four slots.
    Contended,
}

impl Policy {
    pub async fn start(self, db: &Db, threads: u32) -> Proxy {
        let proxy = self.launch(db, threads).start().await;
        assert_eq!(
            proxy.wlm("wlm list_rule_stat").await.len(),
            self.predicates().len()
        );
        proxy
    }

    pub fn launch(self, db: &Db, threads: u32) -> Launch {
        self.launch_with_replicas(db, threads, "none")
    }

    /// `replicas` is that key of the benchmarks' group.
    pub fn launch_with_replicas(self, db: &Db, threads: u32, replicas: &str) -> Launch {
        let slots = if self == Self::Contended { 4 } else { 1_000 };
        let group = |name: &str, children| {
            json!({
                "name": name,
                "hardConcurrencyLimit": slots,
                "maxQueued": 10_000,
                "subGroups": children,
            })
        };
        let mut users = group("users", json!([group("${USER}", json!(null))]));
        users["replicas"] = json!(replicas);
        let groups = json!({
            "rootGroups": [group("all", json!([group("reports", json!(null)), users]))],
            "selectors": [{"user": "bi.*", "group": "all.reports"}, {"group": "all.users.${USER}"}],
        });
        let launch = db
            .proxy()
            .groups(groups)
            // With TLS, sysbench checks the certificate against the server's authority.
            .presenting(&db.server.certificates)
            .args(["--threads", &threads.to_string()]);
        store(&launch.data_dir(), &self.predicates());
        launch
    }

    fn predicates(self) -> Vec<String> {
        match self {
            Self::NoRules => Vec::new(),
            Self::Everyday | Self::Contended => (0..10).map(mixed).collect(),
            Self::Mixed => (0..MANY).map(mixed).collect(),
            Self::AlmostFull => (1..RULE_LIMIT).map(mixed).collect(),
            Self::Regexes => self
                .regexes()
                .map(|it| format!("sql regexp {it}"))
                .collect(),
        }
    }

    /// The rules that ProxySQL can be given too.
    pub fn regexes(self) -> impl Iterator<Item = String> {
        (0..if self == Self::Regexes { MANY } else { 0 }).map(regex)
    }
}

fn regex(n: usize) -> String {
    format!("^SELECT.*FROM +archive_{n} +WHERE")
}

fn mixed(n: usize) -> String {
    match n % 10 {
        0 => format!("user=user{n}"),
        1 => format!("table=table{n} && query_task_type=select"),
        2 => format!("source_ip in 10.{}.0.0/16,192.0.2.1", n % 250),
        3 => format!("pattern_hash={n}"),
        4 | 5 => format!("sql regexp {}", regex(n)),
        6 => format!("sql like %report_{n}%"),
        7 => format!("database=database{n} && query_task_type=delete"),
        8 => format!(
            "pattern_execution_time_p50>{} && pattern_count>3",
            60_000 + n
        ),
        _ => format!("query_execution_time>{}", 600_000 + n),
    }
}

/// Leaves what `wlm add_rule` would, in one commit instead of thousands.
fn store(data_dir: &Path, predicates: &[String]) {
    let store = Store::open(data_dir).unwrap();
    let empty = store.load().unwrap();
    let mut saved = empty.clone();
    for (id, predicate) in (1..).zip(predicates) {
        let predicate = Predicate::parse(predicate).unwrap();
        saved
            .rules
            .insert(Rule::new(id, &format!("rule{id}"), predicate, Action::Kill).into());
        saved.last_rule_id = id;
    }
    let change = Event::new(EventKind::Changed, "insert the benchmark's rules");
    store.commit(&empty, &saved, &change).unwrap();
    let refusal = Event::new(EventKind::Refused, "killed by rule 'rule1'");
    store
        .save_events(&vec![refusal; predicates.len().min(EVENT_LIMIT)])
        .unwrap();
}
