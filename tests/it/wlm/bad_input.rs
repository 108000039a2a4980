//! Each mistake gets its code and a message that names it, and changes nothing.

use super::{export, refused};
use crate::support::*;

const MISTAKES: &[(&str, u16, &str)] = &[
    ("", 1064, "expected a verb"),
    ("add_rul name=a", 1064, "did you mean add_rule?"),
    (
        "add_rule name=a action=kill predicate='user=x' prio=1",
        1064,
        "did you mean priority?",
    ),
    (
        "add_rule name=a action=kill predicate='user=x",
        1064,
        "never closed",
    ),
    (
        "add_rule name=a action=kill predicate=user=x && table=t",
        1064,
        "near '&& table=t'",
    ),
    (
        "add_rule name=a action=kill predicate='user=x &&'",
        1064,
        "a property",
    ),
    (
        "add_rule name=a action=kill predicate='usr=x'",
        1210,
        "user",
    ),
    (
        "add_rule name=a action=kill predicate='source_ip=1.2.3'",
        1210,
        "1.2.3",
    ),
    (
        "add_rule name=a action=kil predicate='user=x'",
        1210,
        "KILL",
    ),
    (
        "add_rule name=a action=exempt predicate='query_execution_time>1'",
        1210,
        "query_execution_time",
    ),
    (
        r#"add_rule name=a action=add_properties predicate='user=x' attrs='{"add_prop":{"priority":1}}'"#,
        1210,
        "query_priority",
    ),
    (
        "add_rule name=a action=kill predicate='user=x' type=load",
        1210,
        "type='load' must be query",
    ),
    (
        "add_rule name=a action=kill predicate='user=x' enabled=2",
        1210,
        "enabled='2'",
    ),
    (
        "add_rule name=a action=kill predicate='user=x' priority=high",
        1210,
        "priority='high'",
    ),
    (
        "add_rule name=a action=kill predicate='user=x' valid_end=soon",
        1210,
        "valid_end='soon'",
    ),
    (
        "add_rule name='' action=kill predicate='user=x'",
        1210,
        "1 to 128 characters",
    ),
    (
        "add_rule name=a action=kill predicate='user=x' resource_group=new.sub",
        1210,
        "wlm add_group name=new; wlm add_group name=new.sub",
    ),
    (
        "add_rule name=a action=kill predicate='user=x' resource_group=Target",
        1210,
        "did you mean target?",
    ),
    (
        r#"update_rule id=2 attrs='{"resubmit":{"resource_group":"parent"}}'"#,
        1210,
        "only a leaf",
    ),
    (
        "add_rule name=scoped action=kill predicate='user=x'",
        1062,
        "rule 1 already has the name 'scoped'",
    ),
    ("update_rule id=2 name=scoped", 1062, "'scoped'"),
    ("update_rule id=1 action=add_properties", 1210, "attrs"),
    ("update_rule id=1", 1064, "needs a key to change"),
    ("update_rule priority=1", 1064, "id= or name="),
    ("update_rule id=9 priority=1", 1210, "no rule has id 9"),
    ("delete_rule", 1064, "id= or name="),
    (
        "delete_rule id=1 name=mover",
        1210,
        "both id 1 and the name 'mover'",
    ),
    ("delete_rule name=scope", 1210, "did you mean scoped?"),
    ("disable_rule id=-1", 1210, "id='-1'"),
    ("enable_rule id=99999999999999999999", 1210, "whole number"),
    ("add_group name=target", 1062, "'target' already exists"),
    ("add_group name=nowhere.a", 1210, "'nowhere' does not exist"),
    ("add_group name=user_default", 1210, "root"),
    ("add_group name=a max_qeued=1", 1210, "max_queued"),
    ("add_group name=a max_queued=many", 1210, "'many'"),
    (
        "add_group name=a soft_memory_limit=10%",
        1210,
        "--backend-memory",
    ),
    (
        "add_group name=a hardPhysicalDataScanLimit=1GB",
        1210,
        "does not report",
    ),
    ("add_group name=target.child", 1210, "rule 'mover'"),
    ("add_group name=selected.child", 1210, "selector 1"),
    (
        "update_group name=nowhere max_queued=1",
        1210,
        "does not exist",
    ),
    ("delete_group name=target", 1210, "rule 'mover' names it"),
    (
        "delete_group name=parent.leaf",
        1210,
        "rule 'scoped' names it",
    ),
    ("delete_group name=selected", 1210, "selector 1"),
    ("delete_group name=parent", 1210, "parent.leaf"),
    ("add_selector group=parent", 1210, "only a leaf"),
    ("add_selector group=target user='('", 1210, "regex"),
    ("add_selector group=target position=9", 1210, "position"),
    ("delete_selector id=0", 1210, "built in"),
    ("delete_selector id=7", 1210, "does not exist"),
    (
        "list_pattern order_by=totaltim",
        1210,
        "did you mean total_time?",
    ),
    ("list_event limit=all", 1210, "limit='all'"),
    ("reset_pattern hash=1", 1210, "no pattern"),
    ("explain source_ip=here select 1", 1210, "'here'"),
    ("explain usr=a select 1", 1064, "did you mean user?"),
    ("calc_pattern_hash /* nothing */", 1064, "SQL statement"),
    ("test_rule predicate='user>1'", 1210, "user"),
    ("help add_rul", 1210, "did you mean add_rule?"),
    ("status verbose=1", 1064, "unknown key 'verbose'"),
];

async fn each_mistake_is_named_and_changes_nothing(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm(
            r#"wlm add_group name=parent; wlm add_group name=parent.leaf; wlm add_group name=target;
                wlm add_group name=selected; wlm add_selector group=selected user=x;
                wlm add_rule name=scoped action=log predicate='user=x' resource_group=parent.leaf;
                wlm add_rule name=mover action=resubmit_resource_group predicate='user=x'
                    attrs='{"resubmit":{"resource_group":"target"}}'"#,
        )
        .await;
    let before = (export(&proxy).await, proxy.wlm("wlm list_event").await);
    for (statement, code, expected) in MISTAKES {
        refused(&proxy, &format!("wlm {statement}"), *code, expected).await;
    }
    assert_eq!(
        (export(&proxy).await, proxy.wlm("wlm list_event").await),
        before
    );
    proxy
        .wlm("wlm add_rule name=next action=log predicate='user=x'")
        .await;
    assert_eq!(&proxy.wlm("wlm list_rule name=next").await[0]["id"], "3");
}

async fn limits_hold_just_past_and_not_before(db: Db) {
    let config = "[limits]\nrules = 2\nwlm_statement = '1kB'\ntree_depth = 2";
    let proxy = db.proxy().config(config).start().await;
    let add = |name| format!("wlm add_rule name={name} action=log predicate='user=x'");
    proxy.wlm(&[add("a"), add("b")].join(";")).await;
    refused(&proxy, &add("c"), 1226, "limits.rules=2").await;
    proxy
        .wlm(&format!(
            "wlm update_rule id=2 priority=1; wlm delete_rule id=1; {}",
            add("c")
        ))
        .await;

    let padded = |length: usize| format!("wlm list_rule name={}", "x".repeat(length - 19));
    proxy.wlm(&padded(1024)).await;
    refused(&proxy, &padded(1025), 1226, "limits.wlm_statement=1024").await;

    proxy
        .wlm("wlm add_group name=a; wlm add_group name=a.b")
        .await;
    refused(&proxy, "wlm add_group name=a.b.c", 1210, "tree_depth").await;
}

async fn a_small_packet_cannot_ask_for_replies_without_end(db: Db) {
    let proxy = db.proxy().start().await;
    let long = "x".repeat(1_000_000);
    proxy
        .wlm(&format!(
            "wlm add_rule name=a action=log predicate='user=x' description={long}"
        ))
        .await;
    refused(
        &proxy,
        &"wlm list_rule;".repeat(1000),
        1226,
        "send fewer statements",
    )
    .await;
}

on_mariadb!(
    each_mistake_is_named_and_changes_nothing,
    limits_hold_just_past_and_not_before,
    a_small_packet_cannot_ask_for_replies_without_end,
);
