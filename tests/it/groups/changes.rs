use super::*;

async fn changes_under_load_lose_no_statement_and_run_none_twice(db: Db) {
    install_meter(&db).await;
    let proxy = limited(&db, "hard_concurrency_limit=2").await;
    let mut load = Load::default();
    load.add(&proxy, &db.bi, 20, "CALL work(0)").await;
    for round in 0..6 {
        let policy = ["fair", "weighted", "query_priority"][round % 3];
        proxy
            .wlm(&format!(
                "wlm update_group name=g hard_concurrency_limit={} scheduling_policy={policy}",
                round % 4 + 1
            ))
            .await;
        proxy
            .wlm("wlm add_group name=side hard_concurrency_limit=1")
            .await;
        proxy
            .wlm(&format!(
                "wlm add_selector group=side user={} position=1",
                db.bi
            ))
            .await;
        eventually("waiters in the new group", async || {
            figure(&proxy, "side", "queued").await > 0
        })
        .await;
        let id = proxy
            .wlm("wlm list_selector")
            .await
            .find("group", "side")
            .unwrap()
            .number("id");
        proxy
            .wlm(&format!(
                "wlm delete_selector id={id}; wlm delete_group name=side"
            ))
            .await;
    }
    let answered = load.finish().await;
    assert_eq!(meter(&db, 0, "runs").await, answered);
    let groups = proxy.wlm("wlm list_group").await;
    assert!(
        groups
            .iter()
            .all(|group| group.number("running") + group.number("queued") == 0)
    );
}

async fn a_template_gives_each_user_a_queue_of_their_own(db: Db) {
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_group name=g; wlm add_group name='g.${USER}' hard_concurrency_limit=1")
        .await;
    proxy.wlm("wlm add_selector group='g.${USER}'").await;
    let mut gate = db.gate().await;
    let mut pending = Vec::new();
    for user in [&db.app, &db.app, &db.bi, &db.bi] {
        pending.push(proxy.connect(user).await.start(&gate.sql()));
    }
    settles(&proxy, 2, 2).await;
    gate.reached_by(2).await;
    assert_eq!(figure(&proxy, &format!("g.{}", db.bi), "queued").await, 1);
    gate.open().await;
    for statement in pending {
        assert_eq!(statement.rows().await.value(), "1");
    }
}

on_each_server!(
    changes_under_load_lose_no_statement_and_run_none_twice,
    a_template_gives_each_user_a_queue_of_their_own,
);
