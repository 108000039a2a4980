//! The groups and rules that the proxy runs with. No rule matches the benchmarks' statements.

use serde_json::json;

use crate::support::{Db, Proxy};

const MANY: usize = 1_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// Three levels of groups with an instance per user, and ten rules.
    Everyday,
    NoRules,
    Regexes,
    Mixed,
    /// As `Everyday`, with four slots.
    Contended,
}

impl Policy {
    pub async fn start(self, db: &Db, threads: u32) -> Proxy {
        let slots = if self == Self::Contended { 4 } else { 1_000 };
        let group = |name: &str, children| json!({"name": name, "hardConcurrencyLimit": slots, "maxQueued": 1_000, "subGroups": children});
        let users = group("users", json!([group("${USER}", json!(null))]));
        let groups = json!({
            "rootGroups": [group("all", json!([group("reports", json!(null)), users]))],
            "selectors": [{"user": "bi.*", "group": "all.reports"}, {"group": "all.users.${USER}"}],
        });
        let proxy = db
            .proxy()
            .groups(groups)
            // With TLS, sysbench checks the certificate against the server's authority.
            .presenting(&db.server.certificates)
            .args(["--threads", &threads.to_string()])
            .start()
            .await;
        match self {
            Self::NoRules => {}
            Self::Everyday | Self::Contended => add_rules(&proxy, (0..10).map(mixed)).await,
            Self::Mixed => add_rules(&proxy, (0..MANY).map(mixed)).await,
            Self::Regexes => {
                add_rules(
                    &proxy,
                    self.regexes().map(|regex| format!("sql regexp {regex}")),
                )
                .await;
            }
        }
        proxy
    }

    /// The rules that ProxySQL can be given too.
    pub fn regexes(self) -> impl Iterator<Item = String> {
        (0..if self == Self::Regexes { MANY } else { 0 }).map(regex)
    }
}

fn regex(n: usize) -> String {
    format!("^SELECT.*FROM +archive_{n} +WHERE")
}

pub fn mixed(n: usize) -> String {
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

pub fn add_rule(name: &str, predicate: &str) -> String {
    format!("wlm add_rule name={name} action=kill predicate='{predicate}';")
}

pub async fn add_rules(proxy: &Proxy, predicates: impl Iterator<Item = String>) {
    for (n, predicate) in predicates.enumerate() {
        proxy.wlm(&add_rule(&format!("rule{n}"), &predicate)).await;
    }
}
