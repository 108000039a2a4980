//! What `wlm-proxy check` says of the store and of the control account, and `delete-rule`.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn groups(names: &[&str]) -> Value {
    let roots = names
        .iter()
        .map(|name| json!({"name": name, "hardConcurrencyLimit": 9}));
    json!({"rootGroups": roots.collect::<Vec<_>>(), "selectors": [{"group": "kept"}]})
}

async fn a_lost_group_fails_the_check_and_its_rules_can_be_deleted_without_a_proxy(db: Db) {
    let mut proxy = db.proxy().groups(groups(&["kept", "lost"])).start().await;
    for rule in [
        "name=scoped action=kill predicate='table=a' resource_group=lost",
        "name=bystander action=kill predicate='table=b'",
        r#"name=mover action=resubmit_resource_group predicate='table=c' attrs='{"resubmit":{"resource_group":"lost"}}'"#,
    ] {
        proxy.wlm(&format!("wlm add_rule {rule}")).await;
    }
    let report = proxy.launch().subcommand("check").await.success();
    assert!(report.contains("(rules: 3)"), "{report}");

    // Beside the running proxy, which keeps its old groups.
    proxy.write_groups(groups(&["kept"]));
    let check = proxy.launch().subcommand("check").await;
    for wanted in [
        "FAILED   store",
        "rule 'scoped' names group 'lost'",
        "rule 'mover' names group 'lost'",
        "run: wlm-proxy delete-rule 1 3\n",
    ] {
        assert!(check.stdout.contains(wanted), "{}", check.stdout);
    }
    check.failure();
    let refusal = proxy.launch().subcommand("delete-rule 1").await.failure();
    assert!(refusal.contains("is for a stopped proxy"), "{refusal}");

    proxy.stop().await;
    let store = || fs::read(proxy.data_dir().join("wlm.db")).unwrap();
    let before = store();
    proxy.launch().subcommand("check").await.failure();
    let refusal = proxy.launch().subcommand("delete-rule 1 7").await.failure();
    assert!(refusal.contains("rule 7 does not exist"), "{refusal}");
    assert!(store() == before, "the store was written to");
    assert!(
        proxy
            .launch()
            .fail()
            .await
            .contains("wlm-proxy delete-rule 1 3")
    );

    let undo = proxy.launch().subcommand("delete-rule 1 3").await.success();
    proxy.launch().subcommand("check").await.success();
    proxy.restart().await;
    assert_eq!(
        proxy.wlm("wlm list_rule").await.column("name"),
        ["bystander"]
    );
    let events = proxy.wlm("wlm list_event").await;
    assert!(
        events.find("detail", "delete rule 3").is_some(),
        "{events:?}"
    );

    proxy.wlm("wlm add_group name=lost").await;
    for statement in undo.lines() {
        proxy.wlm(statement).await;
    }
    assert_eq!(proxy.wlm("wlm list_rule").await.len(), 3);
}

async fn a_damaged_store_fails_the_check_and_a_missing_one_is_not_made(db: Db) {
    let launch = db.proxy();
    assert!(
        launch
            .subcommand("delete-rule 1")
            .await
            .failure()
            .contains("there is no store")
    );
    fs::create_dir(launch.data_dir()).unwrap();
    launch.subcommand("check").await.success();
    assert_eq!(fs::read_dir(launch.data_dir()).unwrap().count(), 0);
    fs::write(launch.data_dir().join("wlm.db"), "not a store").unwrap();
    let report = launch.subcommand("check").await.stdout;
    assert!(
        report.contains("FAILED   store") && report.contains("is damaged"),
        "{report}"
    );
}

async fn a_doubtful_selector_is_named_once_whether_stored_or_in_a_file(db: Db) {
    let proxy = db.proxy().start().await;
    proxy.wlm("wlm add_selector group=default user='a++'").await;
    let report = proxy.launch().subcommand("check").await.success();
    assert_eq!(
        report
            .matches("selector 1: in a regex, a possessive")
            .count(),
        1,
        "{report}"
    );

    let file = r#"{"rootGroups": [{"name": "g", "hardConcurrencyLimit": 1}],
                   "selectors": [{"user": "a", "user": "b", "group": "g"}]}"#;
    let report = db.proxy().groups(file).subcommand("check").await.success();
    assert_eq!(
        report
            .matches("selector 1: 'user' is given more than once")
            .count(),
        1,
        "{report}"
    );
}

/// Each name is answered with a plugin that the server picks for it, so many are tried.
async fn an_account_that_does_not_exist_is_not_blamed_on_its_plugin(db: Db) {
    for number in 0..24 {
        let password = if number % 4 == 0 { "" } else { "secret" };
        let url = db
            .server
            .url(&User::new(&format!("nobody{number}"), password));
        let mode = ["ssl-mode=disabled", "ssl-mode=required"][number % 3 % 2];
        let launch = Launch::new(&url).backend_options(mode);
        let report = launch.subcommand("check").await.stdout;
        let may_not_exist = db.flavor == Flavor::MariaDb && report.contains("does not exist");
        assert!(
            report.contains("Access denied") || may_not_exist,
            "{report}"
        );
    }
}

async fn the_control_account_may_use_sha256_password(db: Db) {
    let user = db.user_as("sha", "WITH sha256_password BY '{}'").await;
    for mode in ["ssl-mode=disabled", "ssl-mode=required"] {
        let launch = Launch::new(&db.server.url(&user)).backend_options(mode);
        let report = launch.subcommand("check").await.success();
        assert!(report.contains(&format!("as {user}@%")), "{report}");
    }
}

on_mariadb!(
    a_lost_group_fails_the_check_and_its_rules_can_be_deleted_without_a_proxy,
    a_damaged_store_fails_the_check_and_a_missing_one_is_not_made,
    a_doubtful_selector_is_named_once_whether_stored_or_in_a_file,
);
on_each_server!(an_account_that_does_not_exist_is_not_blamed_on_its_plugin);
on_mysql!(the_control_account_may_use_sha256_password);
