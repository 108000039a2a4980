//! `wlm export` rebuilds a proxy's set-up on an empty one.

use serde_json::json;

use super::export;
use crate::support::*;

const SET_UP: &str = r#"
    wlm update_group name=default max_queued=7 max_connections=50;
    wlm add_group name=bi scheduling_policy=weighted hard_cpu_limit=1m cpu_quota_period=1h;
    wlm add_group name='bi.u_${name}' scheduling_weight=3;
    wlm add_group name='slow lane' soft_memory_limit='1 GB';
    wlm update_group name=default long_query_group='slow lane' long_query_time=1s;
    wlm add_selector group='bi.u_${name}' user='bi_(?<name>\w+)' client_tags=a,b;
    wlm add_selector group='slow lane' position=1 selector_resource_estimate='{"executionTime":{"min":"1s"}}';
    wlm add_rule name=gone action=log predicate='user=x';
    wlm add_rule name='it''s; "odd" é' action=kill description='two\nlines\r\n\t-- # \\n \\' enabled=0 priority=-1
        predicate='sql regexp "^select\s+\d;" && pattern like "%`a`%"' valid_end='2001-02-03 04:05:06';
    wlm add_rule name=move action=resubmit_resource_group resource_group=bi compatible_group=c
        attrs='{"resubmit":{"resource_group":"slow lane"}}' predicate='query_execution_time>2s'
        valid_begin=22:00 valid_end=06:00;
    wlm delete_rule name=gone"#;

/// A list, without the columns that an export does not carry over.
async fn kept_cells(proxy: &Proxy, list: &str) -> Vec<Vec<Option<String>>> {
    let rows = proxy.wlm(list).await;
    let renewed = [
        "id",
        "create_time",
        "update_time",
        "origin",
        "started",
        "sessions",
    ];
    let kept = rows
        .columns
        .iter()
        .filter(|name| !renewed.contains(&name.as_str()));
    rows.iter()
        .map(|row| {
            kept.clone()
                .map(|name| row.get(name).map(String::from))
                .collect()
        })
        .collect()
}

/// All that should carry over, read by other statements than `export`.
async fn set_up_of(proxy: &Proxy) -> Vec<Vec<Option<String>>> {
    let mut cells = Vec::new();
    for list in ["wlm list_rule", "wlm list_selector", "wlm list_group"] {
        cells.extend(kept_cells(proxy, list).await);
    }
    cells
}

async fn an_export_by_the_stock_client_rebuilds_everything(db: Db) {
    let (old, new) = (db.proxy().start().await, db.proxy().start().await);
    old.wlm(SET_UP).await;
    let arguments = ["--raw", "--skip-column-names", "-e", "wlm export"];
    let script = run(old.cli(db.flavor, &db.admin).args(arguments))
        .await
        .success();
    run_with_input(&mut new.cli(db.flavor, &db.admin), script)
        .await
        .success();
    assert_eq!(set_up_of(&new).await, set_up_of(&old).await);
    assert_eq!(export(&new).await, export(&old).await);
    let description = &new.wlm("wlm list_rule id=1").await[0]["description"].to_owned();
    assert_eq!(description, "two\nlines\r\n\t-- # \\n \\");
}

async fn a_groups_file_is_exported_as_statements(db: Db) {
    let file = json!({
        "cpuQuotaPeriod": "1h",
        "rootGroups": [
            {"name": "all", "hardConcurrencyLimit": 9, "hardCpuLimit": "1m", "subGroups": [
                {"name": "${USER}", "hardConcurrencyLimit": 2, "maxQueued": 5, "jmxExport": true}]},
            {"name": "default", "hardConcurrencyLimit": 1}],
        "selectors": [{"group": "all.${USER}", "clientTags": ["a", "b"], "sourceIp": ["10.0.0.0/8"]}],
    });
    let (old, new) = (
        db.proxy().groups(file).start().await,
        db.proxy().start().await,
    );
    old.wlm("wlm add_group name=beside max_queued=3").await;
    new.wlm(&export(&old).await).await;
    assert_eq!(
        kept_cells(&new, "wlm list_group").await,
        kept_cells(&old, "wlm list_group").await
    );
    let (old, new) = (
        old.wlm("wlm list_selector").await,
        new.wlm("wlm list_selector").await,
    );
    assert_eq!(new[0]["conditions"], old[0]["conditions"]);
}

async fn a_default_that_has_children_is_exported_under_a_free_name(db: Db) {
    let group = |name| json!({"name": name, "hardConcurrencyLimit": 2});
    let file = json!({
        "rootGroups": [
            {"name": "default", "hardConcurrencyLimit": 9, "subGroups": [
                {"name": "short", "hardConcurrencyLimit": 5, "longQueryGroup": "default.long"},
                group("long")]},
            group("default_1"),
            group("defaults")],
        "selectors": [{"user": "ann", "group": "defaults"}, {"group": "default.short"}],
    });
    let old = db.proxy().groups(file).start().await;
    old.wlm(
        r#"wlm add_rule name=move action=resubmit_resource_group resource_group=default
           attrs='{"resubmit":{"resource_group":"default.long"}}' predicate='user=bob'"#,
    )
    .await;
    let script = export(&old).await;
    let new = db.proxy().start().await;
    run_with_input(
        new.cli(db.flavor, &db.admin).arg("--comments"),
        script.clone(),
    )
    .await
    .success();
    assert!(
        script.contains("named default in the groups file"),
        "{script}"
    );
    for (user, leaf) in [
        ("ann", "defaults"),
        ("bob", "default_2.long"),
        ("eve", "default_2.short"),
    ] {
        let explained = new
            .wlm(&format!("wlm explain user={user} SELECT a FROM t"))
            .await;
        assert_eq!(
            &explained.find("name", "resource_group").unwrap()["value"],
            leaf
        );
    }
    let groups = new.wlm("wlm list_group").await;
    let cell = |group, column: &str| groups.find("name", group).unwrap()[column].to_owned();
    assert_eq!(cell("default_2", "hard_concurrency_limit"), "9");
    assert_eq!(
        cell("default_2.short", "long_query_group"),
        "default_2.long"
    );
}

on_each_server!(an_export_by_the_stock_client_rebuilds_everything);
on_mariadb!(
    a_groups_file_is_exported_as_statements,
    a_default_that_has_children_is_exported_under_a_free_name
);
