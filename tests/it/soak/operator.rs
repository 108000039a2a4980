//! The operator, who never stops changing rules and groups and looking at the proxy.

use serde_json::{Value, json};

use super::Soak;
use super::clients::pause;
use crate::support::*;

pub const TRANSFERS: &str = "transfers";
pub const REPORTS: &str = "reports";
/// These two hold throughout. All that is below them changes.
pub const LIMITS: [(&str, usize); 2] = [(TRANSFERS, 3), (REPORTS, 5)];

/// Each is added and deleted at random. None moves a statement out of its root group.
const RULES: [&str; 9] = [
    "action=kill resource_group=reports predicate='query_execution_time>40ms && query_task_type=select'",
    "action=kill resource_group=reports predicate='query_queued_time>100ms'",
    "action=kill resource_group=transfers predicate='query_execution_time>15ms'",
    "action=kill resource_group=reports predicate='query_result_rows>200'",
    "action=log predicate='pattern like %linger% && query_peak_memory>1kB'",
    r#"action=block_with_prob attrs='{"block":{"prob":0.05}}' predicate='table=accounts'"#,
    r#"action=add_properties attrs='{"add_prop":{"query_priority":"low","query_timeout":"80ms"}}' predicate='sql regexp "team=\d*7 "'"#,
    r#"action=resubmit_resource_group attrs='{"resubmit":{"resource_group":"reports.slow"}}' resource_group=reports predicate='query_execution_time>20ms'"#,
    r#"action=resubmit_resource_group attrs='{"resubmit":{"resource_group":"reports.slow"}}' resource_group=reports predicate='query_queued_time>20ms'"#,
];

const VIEWS: [&str; 6] = [
    "wlm status",
    "wlm list_query",
    "wlm list_group",
    "wlm list_event",
    "wlm list_pattern limit=5",
    "wlm export",
];

/// What the proxy may keep is capped low, so that it is full early and memory can be flat after.
pub fn launch(db: &Db) -> Launch {
    let config = "[limits]\npattern_history = '1MB'\ngroup_instances = 100";
    db.proxy().groups(groups(db)).config(config).http()
}

pub async fn run(soak: &Soak<'_>) {
    let proxy = soak.proxy;
    let mut in_force = [false; RULES.len()];
    while soak.goes_on() {
        match fastrand::u8(..10) {
            ..6 => {
                let index = fastrand::usize(..RULES.len());
                let statement = match in_force[index] {
                    true => format!("wlm delete_rule name=r{index}"),
                    false => format!("wlm add_rule name=r{index} {}", RULES[index]),
                };
                proxy.wlm(&statement).await;
                in_force[index] ^= true;
                soak.count("rule changed");
            }
            6 => {
                proxy.write_groups(r#"{"rootGroups": ["#);
                proxy.try_wlm("wlm reload").await.unwrap_err();
                soak.count("bad groups file refused");
            }
            way => {
                proxy.write_groups(groups(soak.db));
                match way {
                    7 => proxy.signal("HUP"),
                    _ => drop(proxy.wlm("wlm reload").await),
                }
                soak.count("groups reloaded");
            }
        }
        match VIEWS.get(fastrand::usize(..=VIEWS.len())) {
            Some(view) => drop(proxy.wlm(view).await),
            None => assert_eq!(proxy.get("/metrics").await.status, 200),
        }
        pause(400).await;
    }
    // A rule left behind could end a statement that the proxy had lost track of.
    for index in (0..RULES.len()).filter(|&index| in_force[index]) {
        proxy.wlm(&format!("wlm delete_rule name=r{index}")).await;
    }
}

/// Another file each time, in which the leaf for reports without a team comes and goes.
fn groups(db: &Db) -> Value {
    let group = |name: &str, limit: usize| {
        json!({
            "name": name,
            "hardConcurrencyLimit": limit,
            "maxQueued": fastrand::u8(5..60),
            "maxQueuedTime": format!("{}ms", fastrand::u32(200..2000)),
        })
    };
    let [transfers, mut reports] = LIMITS.map(|(name, limit)| group(name, limit));
    let usual = format!("usual{}", fastrand::u8(..3));
    let leaves = ["slow", "team_${team}", &usual].map(|name| group(name, fastrand::usize(2..6)));
    reports["subGroups"] = json!(leaves);
    reports["schedulingPolicy"] = json!(fastrand::choice(["fair", "weighted", "weighted_fair"]));
    json!({
        "rootGroups": [transfers, reports],
        "selectors": [
            {"user": db.app.name, "group": TRANSFERS},
            {"queryText": r".*team=(?<team>\d+).*", "group": "reports.team_${team}"},
            {"group": format!("reports.{usual}")},
        ],
    })
}
