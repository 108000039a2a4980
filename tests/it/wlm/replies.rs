//! What each change answers and leaves behind, and how it is undone.

use wlm_proxy::wlm::verbs;

use super::{export, refused, status, value_of};
use crate::support::*;

async fn a_rule_goes_through_its_life_by_id_or_name(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = db.proxy().start().await;
    let mut bi = proxy.connect(&db.bi).await;
    for (statement, reply, kills) in [
        (
            "add_rule name=a action=kill predicate='table=t'",
            "insert rule 'a' success",
            true,
        ),
        ("disable_rule id=1", "disable rule 1", false),
        ("disable_rule name=a", "disable rule 1", false),
        ("enable_rule name=a", "enable rule 1", true),
        (
            "update_rule name=a predicate='table=u'",
            "update rule 1",
            false,
        ),
        (
            "update_rule id=1 name=b predicate='table=t'",
            "update rule 1",
            true,
        ),
        ("pause", "paused", false),
        ("resume", "resumed", true),
        ("delete_rule name=b", "delete rule 1", false),
        (
            "add_rule name=b action=kill predicate='table=t' enabled=0",
            "insert rule 'b' success",
            false,
        ),
        ("enable_rule id=2", "enable rule 2", true),
    ] {
        assert_eq!(proxy.wlm(&format!("wlm {statement}")).await.value(), reply);
        assert_eq!(
            bi.try_rows("SELECT * FROM t").await.is_err(),
            kills,
            "after {statement}"
        );
    }
    assert_eq!(proxy.wlm("wlm list_rule").await.column("version"), ["1"]);
    assert!(proxy.wlm("wlm list_rule id=2 name=a").await.is_empty());
}

async fn an_update_changes_only_what_is_given(db: Db) {
    let proxy = db.proxy().config("time_zone = 'UTC'").start().await;
    proxy
        .wlm(r#"wlm add_rule name=a action=block_with_prob attrs='{"block":{"prob":0.5}}' predicate='user=x'
                description=d priority=-2 valid_begin='2030-01-01 00:00:00' valid_end='2030-02-01 00:00:00'"#)
        .await;
    let mut console = proxy.console().await;
    console.run("wlm update_rule id=1 action=BLOCK_WITH_PROB valid_end='' predicate='query_queued_time>1s'").await;
    let rule = &proxy.wlm("wlm list_rule").await[0];
    let columns = [
        "attrs",
        "description",
        "priority",
        "valid_begin",
        "valid_end",
        "life_cycle",
        "creator",
    ];
    assert_eq!(
        columns.map(|column| &rule[column]),
        [
            r#"{"block":{"prob":0.5}}"#,
            "d",
            "-2",
            "2030-01-01 00:00:00",
            "null",
            "QUEUEING",
            &db.admin.name
        ]
    );
    assert_ne!(&rule["update_user"], db.admin.name);

    proxy
        .wlm("wlm update_rule id=1 action=log description=''")
        .await;
    let rule = &proxy.wlm("wlm list_rule").await[0];
    assert_eq!([rule.get("attrs"), rule.get("description")], [None, None]);
}

async fn groups_and_selectors_are_edited_and_listed(db: Db) {
    let proxy = db.proxy().start().await;
    for (statement, reply) in [
        (
            "add_group name=bi maxRunning=4 maxQueued=9",
            "insert group 'bi' success",
        ),
        (
            "add_group name=bi.${USER} hard_concurrency_limit=1",
            "insert group 'bi.${USER}' success",
        ),
        ("add_group name=gone", "insert group 'gone' success"),
        (
            "update_group name=bi max_queued=null MAX_QUEUED_TIME=2s",
            "update group 'bi'",
        ),
        (
            "add_selector group=bi.${USER} user=bi.*",
            "insert selector 1 success",
        ),
        ("add_selector group=gone", "insert selector 2 success"),
        (
            "add_selector group=default source=a position=1",
            "insert selector 3 success",
        ),
        ("delete_selector id=2", "delete selector 2"),
        ("delete_group name=gone", "delete group 'gone'"),
    ] {
        assert_eq!(proxy.wlm(&format!("wlm {statement}")).await.value(), reply);
    }
    let selectors = proxy.wlm("wlm list_selector").await;
    assert_eq!(selectors.column("id"), ["3", "1", "0"]);
    assert_eq!(
        selectors.column("conditions"),
        ["source=a", "user='bi.*'", ""]
    );
    assert_eq!(selectors.column("origin"), ["wlm", "wlm", "built in"]);

    let mut gate = db.gate().await;
    let _running = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    let groups = proxy.wlm("wlm list_group").await;
    assert_eq!(
        groups.column("name"),
        ["bi", &format!("bi.{}", db.bi), "default"]
    );
    let columns = [
        "running",
        "started",
        "hard_concurrency_limit",
        "max_queued",
        "max_queued_time_ms",
    ];
    assert_eq!(
        columns.map(|column| &groups[0][column]),
        ["1", "1", "4", "NULL", "2000"]
    );
    assert!(groups[1]["limit_reached"].ends_with("has 1 of 1 slots busy"));
    assert_eq!(&groups[1]["declared_as"], "bi.${USER}");
}

async fn each_change_is_undone_by_the_statement_in_its_event(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm(r#"wlm add_group name=g max_queued=1; wlm add_group name=h scheduling_policy=fair;
                wlm add_selector group=g user='a\d'; wlm add_selector group=g user=b;
                wlm add_rule name=r action=add_properties attrs='{"add_prop":{"queue_timeout":5}}'
                    predicate='sql like "%''%"' description='it''s' valid_begin=09:00 valid_end=17:00"#)
        .await;
    let before = export(&proxy).await;
    for change in [
        "wlm add_rule name=s action=log predicate='user=x'",
        "wlm update_rule id=1 name=q action=kill description='' priority=4 resource_group=g valid_begin='' valid_end=+1h",
        "wlm disable_rule id=1",
        "wlm delete_rule id=1",
        "wlm add_group name=h.a",
        "wlm update_group name=g max_queued=2 hard_concurrency_limit=3",
        "wlm delete_group name=h",
        "wlm add_selector group=h",
        "wlm delete_selector id=1",
    ] {
        let reply = proxy.wlm(change).await.value();
        assert_ne!(export(&proxy).await, before, "{change}");
        let event = &proxy.wlm("wlm list_event limit=1").await[0];
        assert_eq!(
            [&event["kind"], &event["user"], &event["detail"]],
            ["changed", &db.admin.name, &reply]
        );
        proxy.wlm(&event["undo"]).await;
        assert_eq!(export(&proxy).await, before, "{change}");
    }
}

async fn a_packet_runs_up_to_its_first_failure(db: Db) {
    let proxy = db.proxy().start().await;
    let add = |name| format!("wlm add_rule name={name} action=log predicate='user=x'");
    refused(
        &proxy,
        &[add("a"), add("a"), add("b")].join(";"),
        1062,
        "'a'",
    )
    .await;
    refused(
        &proxy,
        &format!("{}; wlm lst_rule", add("c")),
        1064,
        "lst_rule",
    )
    .await;
    refused(
        &proxy,
        &format!("{}; CREATE TABLE t (a INT)", add("d")),
        1064,
        "mixed",
    )
    .await;
    refused(
        &proxy,
        &format!("CREATE TABLE t (a INT); {}", add("e")),
        1064,
        "mixed",
    )
    .await;
    assert_eq!(proxy.wlm("wlm list_rule").await.column("name"), ["a"]);
    assert!(db.rows("SHOW TABLES").await.is_empty());
}

async fn neither_a_reply_nor_an_error_ends_a_transaction(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = db.proxy().start().await;
    let mut admin = proxy.connect(&db.admin).await;
    admin.run("BEGIN; INSERT INTO t VALUES (1)").await;
    admin.run("wlm add_group name=g").await;
    admin.error("wlm add_group name=g").await;
    assert_eq!(admin.value("SELECT COUNT(*) FROM t").await, "1");
    admin.run("ROLLBACK").await;
    assert_eq!(admin.value("SELECT COUNT(*) FROM t").await, "0");
}

async fn concurrent_changes_all_take_effect(db: Db) {
    let proxy = db.proxy().start().await;
    let mut pending = Vec::new();
    for admin in 0..4 {
        let adds = (0..5)
            .map(|n| format!("wlm add_rule name=r{admin}_{n} action=log predicate='user=x';"));
        pending.push(
            proxy
                .connect(&db.admin)
                .await
                .start(&adds.collect::<String>()),
        );
    }
    for packet in pending {
        packet.rows().await;
    }
    let ids: Vec<_> = proxy
        .wlm("wlm list_rule")
        .await
        .iter()
        .map(|rule| rule.number("id"))
        .collect();
    assert_eq!(ids, Vec::from_iter(1..=20));
}

async fn help_and_status_tell_of_the_proxy(db: Db) {
    let proxy = db.proxy().start().await;
    assert_eq!(proxy.wlm("wlm help").await.len(), verbs().count());
    let help = proxy.wlm("wlm help LIST_EVENT").await;
    assert_eq!(help.column("name"), ["list_event", "syntax", "limit"]);
    assert_eq!(&help[1]["description"], "wlm list_event [limit=]");
    for (topic, name) in [
        ("properties", "pattern_rt_p99"),
        ("actions", "EXEMPT"),
        ("operators", "not in"),
        ("add_group", "max_queued"),
    ] {
        assert!(
            proxy
                .wlm(&format!("wlm help {topic}"))
                .await
                .find("name", name)
                .is_some(),
            "{topic}"
        );
    }

    eventually("the control connection", async || {
        status(&proxy, "server").await == "connected"
    })
    .await;
    proxy
        .wlm("wlm pause; wlm add_group name=g scheduling_weight=2")
        .await;
    let rows = proxy.wlm("wlm status").await;
    assert_eq!(value_of(&rows, "version"), env!("CARGO_PKG_VERSION"));
    assert_eq!(
        value_of(&rows, "server_version"),
        db.value("SELECT VERSION()").await
    );
    assert_eq!(
        ["paused", "sessions", "groups"].map(|name| value_of(&rows, name)),
        ["yes", "1", "2"]
    );
    assert!(value_of(&rows, "warning").contains("scheduling_weight has no effect"));
}

on_mariadb!(
    a_rule_goes_through_its_life_by_id_or_name,
    an_update_changes_only_what_is_given,
    groups_and_selectors_are_edited_and_listed,
    each_change_is_undone_by_the_statement_in_its_event,
    a_packet_runs_up_to_its_first_failure,
    concurrent_changes_all_take_effect,
);
on_each_server!(
    neither_a_reply_nor_an_error_ends_a_transaction,
    help_and_status_tell_of_the_proxy
);
