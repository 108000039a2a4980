//! Which of several matching rules take effect, and where and when a rule is in force.

use jiff::{Timestamp, ToSpan};

use super::*;

async fn rules_go_by_priority_then_exempt_then_kill_then_id(db: Db) {
    let rig = Rig::new(db).await;
    let mut app = rig.app().await;
    let low = set(r#""query_priority":"low""#);
    rig.add("older", &low, "table=t").await;
    rig.add("newer", &low, "table=t").await;
    app.run(READ).await;
    assert_eq!([rig.hits("older").await, rig.hits("newer").await], [1, 0]);

    rig.add("emergency", "action=kill", "table=t").await;
    assert_killed(app.error(READ).await, "emergency");
    rig.add("shield", "action=exempt", "user={app}").await;
    app.run(READ).await;
    assert_killed(rig.bi().await.error(READ).await, "emergency");
    rig.wlm("wlm update_rule name=emergency priority=1").await;
    assert_killed(app.error(READ).await, "emergency");
    rig.wlm("wlm update_rule name=newer priority=2").await;
    app.run(READ).await;

    rig.add("dry_run", "action=log priority=3", "table=t").await;
    rig.delete("newer").await;
    assert_killed(app.error(READ).await, "emergency");
    assert_eq!(rig.hits("dry_run").await, 1);
}

async fn the_rules_of_a_compatible_group_fire_together(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let grouped = |keys: &str, priority| format!("{keys} compatible_group=g priority={priority}");
    rig.add(
        "low",
        &grouped(&set(r#""query_priority":"low""#), 3),
        "user={app}",
    )
    .await;
    rig.add(
        "high",
        &grouped(&set(r#""query_priority":"high""#), 2),
        "user={app}",
    )
    .await;
    rig.add("move", &grouped(&resubmit("side"), 1), "user={app}")
        .await;
    rig.add("outsider", "action=kill", "user={app}").await;
    let (gate, running) = rig.occupy().await;
    assert_eq!(
        &rig.shown(&running, "running", "side").await["priority"],
        "15"
    );
    gate.open().await;
    running.rows().await;

    rig.wlm("wlm update_rule name=outsider compatible_group=g")
        .await;
    assert_killed(rig.app().await.error(READ).await, "outsider");
}

async fn a_rule_applies_in_its_group_and_below(db: Db) {
    let rig = Rig::new(db).await;
    rig.wlm(&format!(
        "wlm add_group name=bi; wlm add_group name=bi.adhoc; wlm add_selector group=bi.adhoc user={}",
        rig.db.bi
    ))
    .await;
    rig.add("r", "action=kill resource_group=bi", "table=t")
        .await;
    assert_killed(rig.bi().await.error(READ).await, "r");
    rig.app().await.run(READ).await;
}

async fn a_rule_is_in_force_only_inside_its_validity_in_the_configured_zone(db: Db) {
    let proxy = db.proxy().config("time_zone = 'Etc/GMT-8'").start().await;
    let rig = Rig { proxy, db };
    let mut app = rig.app().await;
    let (period, daily) = ("%F %T", "%R");
    for (format, begin, end, is_in_force) in [
        (period, -1, 1, true),
        (period, -2, -1, false),
        (period, 1, 2, false),
        (daily, -1, 1, true),
        (daily, 1, -1, false),
        (daily, 2, 1, true),
    ] {
        let [begin, end] =
            [begin, end].map(|hours| (Timestamp::now() + (8 + hours).hours()).strftime(format));
        let keys = format!("action=kill valid_begin='{begin}' valid_end='{end}'");
        rig.add("r", &keys, "user={app}").await;
        assert_eq!(is_killed(&mut app, "SELECT 1").await, is_in_force, "{keys}");
        rig.delete("r").await;
    }
    rig.add("r", "action=kill valid_end='+30m'", "user={app}")
        .await;
    assert!(is_killed(&mut app, "SELECT 1").await);
    rig.wlm("wlm update_rule name=r valid_end='+1ms'").await;
    eventually("the rule to expire", async || {
        !is_killed(&mut app, "SELECT 1").await
    })
    .await;
}

on_each_server!(
    rules_go_by_priority_then_exempt_then_kill_then_id,
    the_rules_of_a_compatible_group_fire_together,
    a_rule_applies_in_its_group_and_below,
    a_rule_is_in_force_only_inside_its_validity_in_the_configured_zone,
);
