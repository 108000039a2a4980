//! Queues, history, groups and rules.

use super::*;

async fn a_wait_ends_at_queue_time(db: Db) {
    let proxy = capped(&db, "queue_time = '2s'")
        .groups(one_slot())
        .start()
        .await;
    let mut gate = db.gate().await;
    let holder = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    let mut client = proxy.connect(&db.app).await;
    let error = client.error("DO SLEEP(0)").await;
    assert_eq!(error.code, 1226);
    assert_names(&error, "=2s");

    let waiter = client.start("DO SLEEP(0)");
    listed(&proxy, 2).await;
    gate.open().await;
    holder.rows().await;
    waiter.rows().await;
}

async fn a_flood_of_new_patterns_keeps_to_the_history_and_spares_a_known_one(db: Db) {
    let proxy = capped(&db, "pattern_history = '1MB'").start().await;
    let mut client = proxy.connect(&db.app).await;
    for _ in 0..20 {
        client.run("SELECT 1 AS known").await;
    }
    let before = proxy.memory("VmHWM");
    let name = "n".repeat(200);
    for batch in 0..100 {
        let one_off = |index| format!("SELECT 1 AS {name}_{batch}_{index};");
        client.run(&(0..50).map(one_off).collect::<String>()).await;
    }
    assert_grew_less(&proxy, before, 8 * MIB);
    let patterns = proxy.wlm("wlm list_pattern limit=5000").await;
    assert!(
        (100..MIB / 400).contains(&patterns.len()),
        "{}",
        patterns.len()
    );
    let known = patterns.find("pattern", "SELECT ? AS known").unwrap();
    assert_eq!(known.number("count"), 20);
}

async fn one_instance_of_a_template_too_many_is_refused_until_one_is_idle(db: Db) {
    let groups = json!({
        "rootGroups": [{"name": "${USER}", "hardConcurrencyLimit": 1, "maxQueued": 1}],
        "selectors": [{"group": "${USER}"}],
    });
    let proxy = capped(&db, "group_instances = 2")
        .groups(groups)
        .start()
        .await;
    let mut gate = db.gate().await;
    for user in [&db.app, &db.bi] {
        proxy.connect(user).await.start(&gate.sql());
    }
    gate.reached_by(2).await;
    let mut third = proxy.connect(&db.admin).await;
    assert_names(&third.error("DO SLEEP(0)").await, "group_instances=2");
    gate.open().await;
    eventually("an instance to go", async || {
        third.try_rows("DO SLEEP(0)").await.is_ok()
    })
    .await;
}

async fn rules_statements_and_the_tree_go_up_to_their_limits(db: Db) {
    let proxy = capped(&db, "rules = 3").start().await;
    let refusal = async |text: &str| proxy.try_wlm(text).await.unwrap_err();

    let rule = |index| format!("wlm add_rule name=r{index} action=log predicate='user=x'");
    for index in 0..3 {
        proxy.wlm(&rule(index)).await;
    }
    assert_names(&refusal(&rule(3)).await, "limits.rules=3");

    proxy.wlm(&padded("wlm list_rule ", MIB)).await;
    let error = refusal(&padded("wlm list_rule ", MIB + 1)).await;
    assert_names(&error, "limits.wlm_statement=1048576");

    let group = |depth| format!("wlm add_group name={}", vec!["g"; depth].join("."));
    for depth in 1..=16 {
        proxy.wlm(&group(depth)).await;
    }
    assert_names(&refusal(&group(17)).await, "16 levels deep (tree_depth)");
    assert_eq!(proxy.wlm("wlm list_rule").await.len(), 3);
}

on_each_server!(
    a_wait_ends_at_queue_time,
    a_flood_of_new_patterns_keeps_to_the_history_and_spares_a_known_one,
    one_instance_of_a_template_too_many_is_refused_until_one_is_idle,
    rules_statements_and_the_tree_go_up_to_their_limits,
);
