//! What a client aims at a session reaches that session and no other, whether it has a connection or not.

use super::*;

async fn kill_finds_a_session_by_the_id_that_it_has_read(db: Db) {
    create_table(&db).await;
    let proxy = always_parking(&db).start().await;
    let (mut observer, mut gate) = (Observer::of(&proxy).await, db.gate().await);
    let mut victim = proxy.connect(&db.app).await;
    let id = victim.value("SELECT CONNECTION_ID()").await;
    assert_eq!(id, victim.id().to_string());
    observer.sees_parked(victim.id()).await;
    let victim = victim.start(&gate.sql());
    let bystander = proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(2).await;

    for verb in ["KILL QUERY", "KILL"] {
        let error = proxy
            .connect(&db.bi)
            .await
            .error(&format!("{verb} {id}"))
            .await;
        assert_eq!(error.code, 1095);
    }
    let mut killer = proxy.connect(&db.app).await;
    killer.run(&format!("KILL QUERY {id}")).await;
    let (mut victim, _) = victim.finish().await;
    assert_eq!(victim.value(READ).await, "7");

    let victim = victim.start(&gate.sql());
    gate.reached_by(2).await;
    killer.run(&format!("KILL {id}")).await;
    assert!(is_closed(&mut victim.finish().await.0).await);
    observer.sees("running", 1).await;
    assert_eq!(killer.error(&format!("KILL {id}")).await.code, 1094);
    gate.open().await;
    assert_eq!(bystander.rows().await.value(), "1");
}

async fn the_server_judges_who_may_kill_a_parked_session(db: Db) {
    create_table(&db).await;
    let proxy = always_parking(&db).start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut stranger = proxy.connect(&db.bi).await;
    for killer in [db.app.clone(), db.server.dba()] {
        let mut victim = proxy.connect(&db.app).await;
        let (mut killer, id) = (proxy.connect(&killer).await, victim.id());
        observer.sees_parked(id).await;
        assert_eq!(stranger.error(&format!("KILL {id}")).await.code, 1095);
        killer.run(&format!("KILL QUERY {id}")).await;
        assert_eq!(victim.value(READ).await, "7");
        observer.sees_parked(id).await;
        killer.run(&format!("KILL {id}")).await;
        assert!(is_closed(&mut victim).await);
    }
}

async fn kill_query_takes_a_parked_waiter_out_of_its_queue(db: Db) {
    create_table(&db).await;
    let proxy = always_parking(&db).groups(reports(0)).start().await;
    let mut observer = Observer::of(&proxy).await;
    for killer in [db.bi.clone(), db.server.dba()] {
        let waiter = proxy.connect(&db.bi).await.start(READ);
        observer.sees_query_of(waiter.id).await;
        observer.sees_parked(waiter.id).await;
        let kill = format!("KILL QUERY {}", waiter.id);
        assert_eq!(proxy.connect(&db.app).await.error(&kill).await.code, 1095);
        assert_eq!(observer.status("queued").await, 1);
        proxy.connect(&killer).await.run(&kill).await;
        let (mut session, outcome) = waiter.finish().await;
        assert_eq!(server_error(outcome.unwrap_err()).code, 1317);
        assert_eq!(session.value("SELECT 1").await, "1");
    }
}

async fn a_killer_can_have_the_only_connection_from_its_idle_victim(db: Db) {
    create_table(&db).await;
    let proxy = sharing_at_most(&db, 1).start().await;
    let mut killer = proxy.connect(&db.app).await;
    let mut victim = proxy.connect(&db.app).await;
    killer.run(&format!("KILL {}", victim.id())).await;
    assert!(is_closed(&mut victim).await);
}

async fn a_session_that_the_server_has_killed_stays_dead(db: Db) {
    create_table(&db).await;
    let proxy = sharing(&db).start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut victim = proxy.connect(&db.app).await;
    db.run(&format!("KILL {}", threads_of(&db, &db.app).await[0]))
        .await;
    observer.sees("sessions", 0).await;
    assert!(is_closed(&mut victim).await);
}

async fn ctrl_c_works_while_every_connection_is_busy(db: Db) {
    let proxy = sharing_at_most(&db, 3).start().await;
    let (mut observer, mut gate) = (Observer::of(&proxy).await, db.gate().await);
    let bystander = proxy.connect(&db.bi).await.start(&gate.sql());
    let sql = gate.sql();
    let cli = |flavor| Process::spawn(proxy.cli(flavor, &db.app).args(["-e", &sql]));
    for flavor in Flavor::installed() {
        let running = cli(flavor);
        gate.reached_by(2).await;
        let waiting = cli(flavor);
        let arrived = async || observer.0.rows("wlm list_query").await.column("id").len() == 3;
        eventually("a query that has no connection", arrived).await;
        observer.sees("parked_sessions", 1).await;

        waiting.signal("INT");
        let output = waiting.exited().await;
        assert!(output.stderr.contains("ERROR 1317"), "{output:?}");
        assert_eq!(gate.waiting().await, 2);
        running.signal("INT");
        gate.reached_by(1).await;
        assert!(running.exited().await.status.code().is_some());
    }
    gate.open().await;
    assert_eq!(bystander.rows().await.value(), "1");
}

async fn a_parked_session_ends_at_its_wait_timeout_unless_it_pings_or_waits(db: Db) {
    create_table(&db).await;
    let proxy = always_parking(&db).groups(reports(0)).start().await;
    let mut observer = Observer::of(&proxy).await;
    let (mut pinging, mut waiter) = (proxy.connect(&db.app).await, proxy.connect(&db.bi).await);
    let (mut killer, mut silent) = (proxy.connect(&db.bi).await, proxy.raw(&db.app).await);
    let short = "SET wait_timeout = 3";
    waiter.run(short).await;
    let waiter = waiter.start(READ);
    pinging.run(short).await;
    silent.query(short).await;
    let has_ended = std::cell::Cell::new(false);
    let ping = async || {
        pinging.ping().await.unwrap();
        has_ended.get()
    };
    let closing = async {
        let last_words = silent.until_closed().await;
        has_ended.set(true);
        last_words
    };
    let (last_words, ()) = tokio::join!(closing, eventually("a wait_timeout", ping));
    let codes = Vec::from_iter(last_words.iter().map(|it| it.error().code));
    let is_mysql = db.flavor == Flavor::MySql;
    assert_eq!(codes, Vec::from_iter(is_mysql.then_some(4031)));
    observer.sees("parked_sessions", 3).await;

    killer.run(&format!("KILL QUERY {}", waiter.id)).await;
    let (mut waiter, _) = waiter.finish().await;
    observer.sees("queued", 0).await;
    assert_eq!(waiter.value("SELECT @@wait_timeout").await, "3");
    assert_eq!(observer.status("sessions").await, 3);
}

on_each_server!(
    kill_finds_a_session_by_the_id_that_it_has_read,
    the_server_judges_who_may_kill_a_parked_session,
    kill_query_takes_a_parked_waiter_out_of_its_queue,
    a_killer_can_have_the_only_connection_from_its_idle_victim,
    a_session_that_the_server_has_killed_stays_dead,
    ctrl_c_works_while_every_connection_is_busy,
    a_parked_session_ends_at_its_wait_timeout_unless_it_pings_or_waits,
);
