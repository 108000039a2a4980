//! Who may run what, and what the control account must be granted.

use wlm_proxy::wlm::verbs;

use super::{refused, status, value_of};
use crate::support::*;

const OPEN_TO_ALL: [&str; 3] = ["help", "calc_pattern_hash", "explain"];

async fn other_users_get_only_help_hashes_and_their_own_explain(db: Db) {
    let proxy = db.proxy().start().await;
    let mut bi = proxy.connect(&db.bi).await;
    for verb in verbs().filter(|verb| !OPEN_TO_ALL.contains(&verb.name)) {
        let keys = verb.keys().into_iter().filter(|key| key.required);
        let keys: String = keys.map(|key| format!(" {}=1", key.name)).collect();
        let statement = format!("wlm {}{keys}", verb.name);
        let prepared = server_error(bi.exec_drop(&statement, ()).await.unwrap_err());
        for error in [
            bi.error(&statement).await,
            bi.error(&format!("wlm help; {statement}")).await,
            prepared,
        ] {
            assert_eq!(
                (error.code, &*error.state),
                (1227, "42000"),
                "{statement}: {error}"
            );
        }
    }
    assert!(proxy.wlm("wlm list_event").await.is_empty());

    bi.run("wlm help; wlm calc_pattern_hash select 1").await;
    bi.run(&format!("wlm explain user={} database=x select 1", db.bi))
        .await;
    for other in [format!("user={}", db.app), "source_ip=192.0.2.1".into()] {
        assert_eq!(
            bi.error(&format!("wlm explain {other} select 1"))
                .await
                .code,
            1227
        );
    }
}

async fn explain_does_not_show_a_user_the_rules_for_others(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_rule name=theirs action=kill predicate='user=someone'")
        .await;
    proxy
        .wlm(&format!(
            "wlm add_rule name=mine action=kill predicate='user={}'",
            db.bi
        ))
        .await;
    let rows = proxy
        .connect(&db.bi)
        .await
        .rows("wlm explain select * from t")
        .await;
    assert_eq!(value_of(&rows, "rule 'mine'"), "fires");
    assert!(!format!("{rows:?}").contains("someone"), "{rows:?}");
}

async fn the_control_account_and_the_console_are_admins(db: Db) {
    let proxy = db.proxy().start().await;
    let anywhere = Endpoint {
        database: None,
        ..Endpoint::clone(&proxy)
    };
    anywhere
        .connect(&db.server.control())
        .await
        .run("wlm add_group name=a")
        .await;
    proxy.console().await.run("wlm add_group name=a.b").await;
    assert_eq!(status(&proxy, "groups").await, "3");
}

async fn what_needs_a_missing_grant_is_refused_until_the_named_grant_is_run(db: Db) {
    let control = db.user("control").await;
    let proxy = db.proxy().backend(&db.server.url(&control)).start().await;
    eventually("the control connection", async || {
        status(&proxy, "server").await == "connected"
    })
    .await;
    assert!(status(&proxy, "grants").await.contains("cannot cancel"));
    proxy.wlm("wlm add_rule name=refuses action=kill predicate='user=x'; wlm add_group name=queues max_queued=1").await;
    proxy
        .wlm("wlm add_rule name=later action=kill predicate='query_execution_time>1h' enabled=0")
        .await;

    let cancelling = [
        "wlm enable_rule name=later",
        "wlm update_group name=queues max_execution_time=1h",
    ];
    let sampling = [
        "wlm add_rule name=m action=log predicate='query_peak_memory>1GB'",
        "wlm add_group name=m soft_memory_limit=1GB",
    ];
    for statements in [cancelling, sampling] {
        for statement in statements {
            refused(&proxy, statement, 1227, "; run: GRANT ").await;
        }
        let message = proxy.try_wlm(statements[0]).await.unwrap_err().message;
        db.run(message.rsplit_once("run: ").unwrap().1).await;
        proxy.wlm(&statements.join(";")).await;
    }
}

async fn a_limit_in_the_groups_file_without_its_grant_is_a_warning_at_the_start_and_waits_later(
    db: Db,
) {
    let control = db.user("control").await;
    let file = |limit: &str| {
        format!(
            r#"{{"rootGroups": [{{"name": "g", "maxRunning": 1, "maxExecutionTime": "{limit}"}}], "selectors": [{{"group": "g"}}]}}"#
        )
    };
    let proxy = db
        .proxy()
        .backend(&db.server.url(&control))
        .groups(file("1s"))
        .start()
        .await;
    eventually("the control connection", async || {
        status(&proxy, "server").await == "connected"
    })
    .await;
    let warning = status(&proxy, "warning").await;
    assert!(
        warning.starts_with("max_execution_time of group 'g' cannot be enforced"),
        "{warning}"
    );
    proxy.wlm("wlm add_group name=unrelated").await;

    proxy.write_groups(file("2s"));
    let grant = proxy.logged("the old groups stay in force").await;
    db.run(grant.rsplit_once("run: ").unwrap().1.trim_end_matches('"'))
        .await;
    eventually("the new limit", async || {
        &proxy.wlm("wlm list_group").await[0]["max_execution_time_ms"] == "2000"
    })
    .await;
    assert_eq!(proxy.wlm("wlm status").await.find("name", "warning"), None);
}

on_mariadb!(
    a_limit_in_the_groups_file_without_its_grant_is_a_warning_at_the_start_and_waits_later,
    other_users_get_only_help_hashes_and_their_own_explain,
    explain_does_not_show_a_user_the_rules_for_others,
    the_control_account_and_the_console_are_admins,
);
on_each_server!(what_needs_a_missing_grant_is_refused_until_the_named_grant_is_run);
