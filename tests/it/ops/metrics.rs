//! `/metrics`.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{has_tool, metric, metric_reaches};
use crate::support::*;

on_mariadb!(metrics_follow_the_traffic_under_declared_names);

async fn metrics_follow_the_traffic_under_declared_names(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = db.proxy().http().start().await;
    for statement in [
        "wlm add_group name=bi hard_concurrency_limit=1 max_queued=1",
        "wlm add_group name='bi.${USER}'",
        "wlm add_selector group='bi.${USER}' user='(bi|app).*'",
        "wlm add_rule name=no_deletes action=kill predicate='query_task_type=delete'",
    ] {
        proxy.wlm(statement).await;
    }
    let mut gate = db.gate().await;
    let running = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    let queued = proxy.connect(&db.app).await.start("SELECT * FROM t");
    metric_reaches(&proxy, "wlm_group_queued{group=\"bi\"}", 1.0).await;
    let mut app = proxy.connect(&db.app).await;
    assert_eq!(app.error("SELECT * FROM t").await.code, 1226);
    assert_eq!(app.error("DELETE FROM t").await.code, 1317);
    assert_eq!(
        metric(&proxy, "wlm_group_running{group=\"bi\"}").await,
        Some(1.0)
    );
    assert_eq!(
        metric(&proxy, "wlm_group_instances{group=\"bi.${USER}\"}").await,
        Some(2.0)
    );
    gate.open().await;
    let _sessions = (running.finish().await, queued.finish().await);

    for (series, value) in [
        ("wlm_sessions", 4.0),
        ("wlm_statements_total{class=\"work\"}", 4.0),
        ("wlm_statements_total{class=\"wlm\"}", 4.0),
        ("wlm_execution_seconds_count", 2.0),
        ("wlm_group_running{group=\"bi\"}", 0.0),
        ("wlm_group_started_total{group=\"bi\"}", 2.0),
        ("wlm_queue_wait_seconds_count{group=\"bi.${USER}\"}", 1.0),
        (
            "wlm_refusals_total{group=\"bi.${USER}\",reason=\"queue_full\"}",
            1.0,
        ),
        (
            "wlm_rule_hits_total{rule=\"no_deletes\",action=\"KILL\"}",
            1.0,
        ),
    ] {
        metric_reaches(&proxy, series, value).await;
    }
    let page = proxy.get("/metrics").await.body;
    assert!(!page.contains(&db.bi.name), "{page}");
    let manual = include_str!("../../../docs/operations.md");
    for family in page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            manual.contains(&format!("`{family}")),
            "docs/operations.md lacks {family}"
        );
    }
    if has_tool("promtool") {
        run_with_input(Command::new("promtool").args(["check", "metrics"]), &page)
            .await
            .success();
        quantiles_agree_with_the_sums(&page).await;
    }
}

/// Asks PromQL itself, of counters that rise from nothing to the values on `page`.
async fn quantiles_agree_with_the_sums(page: &str) {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let series = samples.map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        json!({"series": series, "values": format!("0 {value}")})
    });
    let holds = |comparison: String| {
        json!({
            "expr": format!("count({comparison})"),
            "eval_time": "1m",
            "exp_samples": [{"labels": "{}", "value": 1}],
        })
    };
    let checks = ["wlm_execution_seconds", "wlm_queue_wait_seconds"].map(|name| {
        let quantile = |q| format!("histogram_quantile({q}, rate({name}_bucket[5m]))");
        let mean = format!("{name}_sum / {name}_count");
        [
            holds(format!("{} > 0", quantile(0.5))),
            holds(format!("{} <= {mean}", quantile(0.000_001))),
            holds(format!("{} >= {mean}", quantile(1.0))),
            holds(format!(
                "{name}_bucket{{le='+Inf'}} == ignoring(le) {name}_count"
            )),
        ]
    });
    let test = json!({"tests": [{
        "interval": "1m",
        "input_series": series.collect::<Vec<_>>(),
        "promql_expr_test": checks.concat(),
    }]});
    let directory = scratch();
    let file = directory.path().join("test.yml");
    fs::write(&file, test.to_string()).unwrap();
    run(Command::new("promtool").args(["test", "rules"]).arg(file))
        .await
        .success();
}
