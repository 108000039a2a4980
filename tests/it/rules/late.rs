//! First-stage rules that come into force while statements are live.

use super::*;

async fn a_rule_on_the_heaviest_pattern_clears_a_jam(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let (gate, running) = rig.occupy().await;
    let copies = [
        rig.queue(rig.app().await, &gate.sql()).await,
        rig.queue(rig.bi().await, &gate.sql()).await,
    ];
    let victim = rig.queue(rig.app().await, READ).await;

    let heaviest = &rig.wlm("wlm list_pattern limit=1").await[0];
    assert_eq!(
        (heaviest.number("running"), heaviest.number("queued")),
        (1, 2)
    );
    let predicate = format!("pattern_hash={}", &heaviest["pattern_hash"]);
    let trial = rig
        .wlm(&format!("wlm test_rule predicate='{predicate}'"))
        .await;
    let users = Vec::from_iter(
        trial
            .iter()
            .map(|row| (&row["user"], row.number("statements"))),
    );
    assert_eq!(users, [(&*rig.db.app.name, 2), (&*rig.db.bi.name, 1)]);
    rig.add("incident", "action=kill valid_end='+30m'", &predicate)
        .await;

    assert_eq!(victim.rows().await.len(), 3);
    assert!(assert_killed(running.error().await, "incident").contains("cancelled while running"));
    for copy in copies {
        assert!(assert_killed(copy.error().await, "incident").contains("not run"));
    }
}

async fn a_late_kill_dequeues_a_write_but_cancels_a_running_one_only_if_told_to(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let mut gate = rig.db.gate().await;
    let write = format!("INSERT INTO u SELECT {} FROM t", gate.expression());
    let running = rig.app().await.start(&write);
    gate.reached_by(1).await;
    let queued = rig.queue(rig.app().await, &write).await;

    rig.add("r", "action=kill", "table=u").await;
    assert_killed(queued.error().await, "r");
    rig.reviewed(1, "query_execution_time>0").await;
    assert_eq!((rig.hits("r").await, gate.waiting().await), (1, 1));
    rig.wlm("wlm update_rule name=r predicate='table=u && query_execution_time>0'")
        .await;
    assert_killed(running.error().await, "r");
}

async fn enabling_changing_and_an_opening_window_each_bring_a_rule_to_a_running_read(db: Db) {
    let rig = Rig::new(db).await;
    for (keys, predicate, change) in [
        ("enabled=0", "user={app}", "enable_rule name=r"),
        (
            "",
            "user={bi}",
            "update_rule name=r predicate='query_task_type=1'",
        ),
        (
            "valid_begin='+1h'",
            "user={app}",
            "update_rule name=r valid_begin='+200ms'",
        ),
    ] {
        rig.add("r", &format!("action=kill {keys}"), predicate)
            .await;
        let (_gate, running) = rig.occupy().await;
        rig.wlm(&format!("wlm {change}")).await;
        assert_killed(running.error().await, "r");
        rig.delete("r").await;
    }
}

async fn a_late_resubmit_moves_the_queued_and_leaves_the_running(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let (_gate, running) = rig.occupy().await;
    let queued = rig.queue(rig.app().await, READ).await;
    rig.add("r", &resubmit("side"), "user={app}").await;
    assert_eq!(queued.rows().await.len(), 3);
    rig.reviewed(1, "query_execution_time>0").await;
    rig.shown(&running, "running", "default").await;
}

async fn a_late_exempt_shields_a_running_read_from_a_later_kill(db: Db) {
    let rig = Rig::new(db).await;
    let (gate, running) = rig.occupy().await;
    rig.add("shield", "action=exempt", "user={app}").await;
    rig.add("r", "action=kill", "query_task_type=select").await;
    rig.reviewed(1, "query_execution_time>0").await;
    gate.open().await;
    assert_eq!(running.rows().await.value(), "1");
}

on_each_server!(
    a_rule_on_the_heaviest_pattern_clears_a_jam,
    a_late_kill_dequeues_a_write_but_cancels_a_running_one_only_if_told_to,
    enabling_changing_and_an_opening_window_each_bring_a_rule_to_a_running_read,
    a_late_resubmit_moves_the_queued_and_leaves_the_running,
    a_late_exempt_shields_a_running_read_from_a_later_kill,
);
