//! The groups file: who owns what, changes to it, and `wlm reload`.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{refused, status};
use crate::support::*;

/// The group `main` with this limit, and any others.
fn file(limit: u32, others: &[&str]) -> String {
    let names = ["main"].iter().chain(others);
    let groups: Vec<_> = names
        .map(|name| json!({"name": name, "hardConcurrencyLimit": limit}))
        .collect();
    format!(
        "{:#}",
        json!({"rootGroups": groups, "selectors": [{"group": "main"}]})
    )
}

async fn limit(proxy: &Proxy) -> i64 {
    proxy
        .wlm("wlm list_group")
        .await
        .find("name", "main")
        .unwrap()
        .number("hard_concurrency_limit")
}

async fn limit_becomes(proxy: &Proxy, expected: i64) {
    eventually(&format!("a limit of {expected}"), async || {
        limit(proxy).await == expected
    })
    .await;
}

async fn error_shows(proxy: &Proxy, expected: &str) {
    eventually(expected, async || {
        status(proxy, "groups_file_error").await.contains(expected)
    })
    .await;
}

async fn the_file_owns_its_groups_and_all_selectors(db: Db) {
    let proxy = db.proxy().groups(file(1, &[])).start().await;
    for edit in [
        "add_group name=main.a",
        "update_group name=main max_queued=1",
        "delete_group name=main",
        "update_group name=default max_queued=1",
        "add_selector group=main",
        "delete_selector id=1",
    ] {
        refused(&proxy, &format!("wlm {edit}"), 1210, "groups.json").await;
    }
    proxy
        .wlm("wlm add_group name=beside; wlm add_group name=beside.leaf")
        .await;
    proxy.write_groups(file(2, &[]));
    proxy.wlm("wlm reload").await;
    assert_eq!(
        proxy.wlm("wlm list_group").await.column("name"),
        ["beside", "beside.leaf", "main"]
    );
    proxy.write_groups(file(3, &["beside"]));
    refused(&proxy, "wlm reload", 1210, "also by wlm add_group").await;
}

async fn a_write_in_place_a_rename_and_a_swapped_link_are_all_noticed(db: Db) {
    // As Kubernetes mounts a ConfigMap: the file is a link into a directory that is itself a link.
    let dir = scratch();
    let path = |name: &str| dir.path().join(name);
    for (version, limit) in [("v1", 1), ("v2", 4)] {
        fs::create_dir(path(version)).unwrap();
        fs::write(path(version).join("groups.json"), file(limit, &[])).unwrap();
    }
    symlink("v1", path("data")).unwrap();
    symlink("data/groups.json", path("groups.json")).unwrap();
    let proxy = db
        .proxy()
        .args(["--groups".as_ref(), path("groups.json").as_os_str()])
        .start()
        .await;

    // The same length and the same time of modification.
    let modified = path("groups.json").metadata().unwrap().modified().unwrap();
    fs::write(path("groups.json"), file(2, &[])).unwrap();
    fs::File::open(path("groups.json"))
        .unwrap()
        .set_modified(modified)
        .unwrap();
    limit_becomes(&proxy, 2).await;

    fs::write(path("draft"), file(3, &[])).unwrap();
    fs::rename(path("draft"), path("v1/groups.json")).unwrap();
    limit_becomes(&proxy, 3).await;

    symlink("v2", path("next")).unwrap();
    fs::rename(path("next"), path("data")).unwrap();
    limit_becomes(&proxy, 4).await;
    assert_eq!(
        proxy.wlm("wlm list_event").await.column("kind"),
        ["changed"; 3]
    );
}

async fn a_half_written_or_missing_file_keeps_the_old_tree_and_is_reported_once(db: Db) {
    let proxy = db.proxy().groups(file(1, &[])).start().await;
    let next = file(2, &[]);
    proxy.write_groups(&next[..next.len() / 2]);
    error_shows(&proxy, "groups.json: line ").await;
    assert!(
        proxy
            .logged("the old groups stay in force")
            .await
            .contains("column")
    );
    fs::remove_file(status(&proxy, "groups_file").await).unwrap();
    error_shows(&proxy, "cannot read").await;
    assert_eq!(limit(&proxy).await, 1);

    proxy.write_groups(next);
    limit_becomes(&proxy, 2).await;
    error_shows(&proxy, "NULL").await;
    assert_eq!(
        proxy.wlm("wlm list_event").await.column("kind"),
        ["changed", "warning", "warning"]
    );
}

async fn a_file_that_drops_a_group_of_a_rule_waits_for_the_rule_to_go(db: Db) {
    let proxy = db.proxy().groups(file(1, &["old"])).start().await;
    proxy
        .wlm("wlm add_rule name=r action=log predicate='user=x' resource_group=old")
        .await;
    proxy.write_groups(file(2, &[]));
    error_shows(&proxy, "rule 'r' names it").await;
    assert_eq!(limit(&proxy).await, 1);
    proxy.wlm("wlm delete_rule name=r").await;
    limit_becomes(&proxy, 2).await;
}

async fn a_bad_file_or_one_that_lacks_a_group_of_a_rule_stops_the_start(db: Db) {
    let proxy = db.proxy().groups(file(1, &["old"])).start().await;
    proxy
        .wlm("wlm add_rule name=r action=log predicate='user=x' resource_group=old")
        .await;
    proxy.stop().await;
    proxy.write_groups(file(1, &[]));
    let message = proxy.launch().fail().await;
    assert!(
        message.contains("rule 'r'") && message.contains("group 'old'"),
        "{message}"
    );
    proxy.write_groups(file(1, &["old"]).replace("selectors", "selector"));
    let message = proxy.launch().fail().await;
    assert!(
        message.contains("groups.json: line 12, column") && message.contains("'selector'"),
        "{message}"
    );
}

async fn a_reload_takes_both_files_or_neither(db: Db) {
    let proxy = db.proxy().config("").groups(file(1, &[])).start().await;
    let add = |name| format!("wlm add_rule name={name} action=log predicate='user=x'");
    let granting = "[limits]\nrules = 1\n[user_groups]\nstaff = ['ann']";
    proxy.write_config(granting);
    proxy.write_groups("{");
    refused(&proxy, "wlm reload", 1210, "groups.json: line 1").await;
    assert!(status(&proxy, "last_reload").await.starts_with("failed"));
    proxy.wlm(&[add("a"), add("b")].join(";")).await;

    proxy.write_config("nonsense = 1");
    refused(&proxy, "wlm reload", 1210, "nonsense").await;

    proxy.write_config(granting);
    proxy.write_groups(file(2, &[]).replace(
        r#""group": "main""#,
        r#""group": "main", "userGroup": "staff""#,
    ));
    assert_eq!(proxy.wlm("wlm reload").await.value(), "reload success");
    assert_eq!(limit(&proxy).await, 2);
    refused(&proxy, &add("c"), 1226, "limits.rules=1").await;
    for (user, group) in [("ann", "main"), ("bob", "NULL")] {
        let rows = proxy
            .wlm(&format!("wlm explain user={user} select * from t"))
            .await;
        assert_eq!(super::value_of(&rows, "resource_group"), group);
    }
    assert!(status(&proxy, "last_reload").await.starts_with("succeeded"));
}

on_mariadb!(
    the_file_owns_its_groups_and_all_selectors,
    a_write_in_place_a_rename_and_a_swapped_link_are_all_noticed,
    a_half_written_or_missing_file_keeps_the_old_tree_and_is_reported_once,
    a_file_that_drops_a_group_of_a_rule_waits_for_the_rule_to_go,
    a_bad_file_or_one_that_lacks_a_group_of_a_rule_stops_the_start,
    a_reload_takes_both_files_or_neither,
);
