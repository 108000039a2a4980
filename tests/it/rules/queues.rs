//! What rules and clients can do to a statement's place in a queue.

use super::*;

fn insert(number: u32) -> String {
    format!("INSERT INTO u VALUES ({number})")
}

/// Lets the waiters run, and gives the numbers that they inserted, in order.
async fn drain(rig: &Rig, gate: Gate, waiters: impl IntoIterator<Item = Pending>) -> String {
    gate.open().await;
    for waiter in waiters {
        waiter.rows().await;
    }
    rig.db.rows("SELECT a FROM u").await.column("a").join(" ")
}

async fn a_rule_beats_a_hint_and_a_hint_beats_the_session(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    rig.add("r", &set(r#""query_priority":"lowest""#), "user={bi}")
        .await;
    let (gate, _running) = rig.occupy().await;
    let with_session = async |priority: &str| {
        let mut app = rig.app().await;
        app.run(&format!("SET SESSION query_priority={priority}"))
            .await;
        app
    };
    let hinted = |priority, number| format!("/*+ query_priority={priority} */ {}", insert(number));
    let waiters = [
        rig.queue(rig.bi().await, &hinted("high", 5)).await,
        rig.queue(with_session("1000").await, &hinted("low", 4))
            .await,
        rig.queue(rig.app().await, &insert(3)).await,
        rig.queue(with_session("high").await, &insert(2)).await,
        rig.queue(rig.app().await, &hinted("36", 1)).await,
    ];
    assert_eq!(drain(&rig, gate, waiters).await, "1 2 3 4 5");
}

async fn a_bad_session_priority_is_refused_and_changes_nothing(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", "action=kill", "query_priority=low").await;
    let mut app = rig.app().await;
    app.run("SET SESSION query_priority='low'").await;
    let error = app.error("SET SESSION query_priority=urgent").await;
    assert!(
        error.message.contains("'urgent' is not a priority"),
        "{error}"
    );
    assert!(is_killed(&mut app, READ).await);
    assert!(app.reset().await.unwrap());
    assert!(!is_killed(&mut app, READ).await);
}

async fn a_queueing_rule_reorders_a_statement_that_has_waited(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    rig.add(
        "r",
        &set(r#""query_priority":"high""#),
        "user={bi} && query_queued_time>50",
    )
    .await;
    let (gate, _running) = rig.occupy().await;
    let waiters = [
        rig.queue(rig.app().await, &insert(2)).await,
        rig.queue(rig.bi().await, &insert(1)).await,
    ];
    eventually("the new priority", async || {
        &rig.shown(&waiters[1], "queued", "default").await["priority"] == "35"
    })
    .await;
    assert_eq!(drain(&rig, gate, waiters).await, "1 2");
}

async fn queued_time_and_queue_timeout_end_only_the_waits_that_they_cover(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    rig.add("patient", "action=kill", "query_queued_time>1h")
        .await;
    rig.add(
        "impatient",
        "action=kill",
        "user={bi} && table=u && query_queued_time>50",
    )
    .await;
    rig.add(
        "timeout",
        &set(r#""queue_timeout":50"#),
        "user={bi} && table=t",
    )
    .await;
    let mut bi = rig.bi().await;
    bi.run(READ).await;
    let (gate, _running) = rig.occupy().await;
    let waiter = rig.queue(rig.app().await, &insert(1)).await;

    let message = assert_killed(bi.error(&insert(2)).await, "impatient");
    assert!(message.starts_with("wlm: not run: "), "{message}");
    let error = bi.error(READ).await;
    assert!(
        error.code == OVER_LIMIT && error.message.contains("50ms"),
        "{error}"
    );
    assert_eq!(drain(&rig, gate, [waiter]).await, "1");
}

async fn a_statement_resubmitted_before_it_runs_takes_a_slot_of_the_other_group(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let (gate, _running) = rig.occupy().await;
    let left_behind = rig.queue(rig.app().await, &insert(3)).await;
    for (number, predicate) in [(1, "user={bi}"), (2, "user={bi} && query_queued_time>50")] {
        rig.add("r", &resubmit("side"), predicate).await;
        rig.bi().await.run(&insert(number)).await;
        rig.delete("r").await;
    }
    assert_eq!(drain(&rig, gate, [left_behind]).await, "1 2 3");
}

async fn a_running_statement_that_is_resubmitted_frees_its_slot_and_runs_once(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let mut gate = rig.db.gate().await;
    rig.add(
        "r",
        &resubmit("side"),
        "user={bi} && query_execution_time>50",
    )
    .await;
    let slow = format!("INSERT INTO u SELECT {}", gate.expression());
    let mut moved = Vec::new();
    for count in [1, 2] {
        moved.push(rig.bi().await.start(&slow));
        rig.shown(&moved[count - 1], "running", "side").await;
        gate.reached_by(count).await;
    }
    rig.app().await.run(READ).await;
    let groups = rig.wlm("wlm list_group").await;
    let side = groups.find("name", "side").unwrap();
    assert_eq!((side.number("running"), side.number("overdrafts")), (2, 1));
    assert_eq!(drain(&rig, gate, moved).await, "1 1");
}

async fn a_template_target_gives_each_user_a_queue(db: Db) {
    let rig = Rig::new(db).await;
    rig.wlm("wlm add_group name=own; wlm add_group name='own.${USER}' hard_concurrency_limit=1")
        .await;
    rig.add("r", &resubmit("own.${USER}"), "query_task_type=select")
        .await;
    let (gate, _running) = rig.occupy().await;
    let waiter = rig.app().await.start(READ);
    rig.shown(&waiter, "queued", &format!("own.{}", rig.db.app))
        .await;
    rig.bi().await.run(READ).await;
    gate.open().await;
    assert_eq!(waiter.rows().await.len(), 3);
}

async fn an_exempt_statement_still_queues(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    rig.add("shield", "action=exempt", "user={bi}").await;
    rig.add("impatient", "action=kill", "table=u && query_queued_time>0")
        .await;
    let (gate, _running) = rig.occupy().await;
    let waiter = rig.queue(rig.bi().await, &insert(1)).await;
    assert_killed(rig.app().await.error(&insert(2)).await, "impatient");
    rig.reviewed(1, "user={bi} && query_queued_time>0").await;
    assert_eq!(drain(&rig, gate, [waiter]).await, "1");
}

on_each_server!(
    a_rule_beats_a_hint_and_a_hint_beats_the_session,
    a_bad_session_priority_is_refused_and_changes_nothing,
    a_queueing_rule_reorders_a_statement_that_has_waited,
    queued_time_and_queue_timeout_end_only_the_waits_that_they_cover,
    a_statement_resubmitted_before_it_runs_takes_a_slot_of_the_other_group,
    a_running_statement_that_is_resubmitted_frees_its_slot_and_runs_once,
    a_template_target_gives_each_user_a_queue,
    an_exempt_statement_still_queues,
);
