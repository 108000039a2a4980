//! With sharing, few server connections serve many clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::*;

async fn every_chart_of_a_storm_is_answered(flavor: Flavor) {
    on_server_of(MAX_CONNECTIONS, flavor, async |db| {
        let proxy = sharing(db).groups(reports(4)).start().await;
        let (mut observer, gate) = (Observer::of(&proxy).await, db.gate().await);
        let charts = storm(db, &proxy, &gate).await;
        observer.sees("queued", CHARTS - 4).await;
        assert_eq!(db.direct().connect(&db.app).await.value(READ).await, "7");
        gate.open().await;
        for chart in charts {
            assert_eq!(chart.rows().await.value(), "1");
        }
        assert_eq!(observer.status("logins_refused_for_connections").await, 0);
    })
    .await;
}

async fn idle_sessions_make_room_for_checkout_and_for_clients_that_go_round(flavor: Flavor) {
    on_server_of(MAX_CONNECTIONS, flavor, async |db| {
        let proxy = sharing(db).start().await;
        let mut observer = Observer::of(&proxy).await;
        let mut idle = numbered_sessions(&proxy, &db.bi, 300).await;
        assert_eq!(proxy.connect(&db.app).await.value(READ).await, "7");
        let mut bypassing = Vec::new();
        while bypassing.len() < 30 {
            let room = async || db.direct().try_connect(&db.app).await.ok();
            bypassing.push(eventually_some("room on the server", room).await);
        }
        let has_shrunk = async || observer.status("own_server_connections").await <= 144 - 30;
        eventually("the proxy to give way", has_shrunk).await;
        assert_numbered(&mut idle).await;
    })
    .await;
}

/// One client in a hundred always has a statement of 200 ms under way, while the others log in and then read once.
async fn a_crowd_fits_on_a_server_with_default_settings(flavor: Flavor) {
    let clients = std::env::var("WLM_TEST_CLIENTS").map_or(500, |it| it.parse().unwrap());
    let files = rlimit::increase_nofile_limit(u64::MAX).unwrap();
    assert!(files > clients as u64 + 200, "ulimit -n is only {files}");
    on_server_of(MAX_CONNECTIONS, flavor, async |db| {
        let proxy = sharing(db).start().await;
        let (mut observer, began) = (Observer::of(&proxy).await, Instant::now());
        let (is_over, mut busy) = (Arc::new(AtomicBool::new(false)), Vec::new());
        for _ in 0..clients / 100 {
            let (mut session, is_over) = (proxy.connect(&db.app).await, Arc::clone(&is_over));
            busy.push(tokio::spawn(async move {
                let mut times = Vec::new();
                while !is_over.load(Relaxed) {
                    let sent = Instant::now();
                    assert_eq!(session.value("SELECT a + SLEEP(0.2) FROM t").await, "7");
                    times.push(sent.elapsed());
                }
                times
            }));
        }
        let log_in = async |number| {
            let mut session = proxy.connect(&db.app).await;
            session.run(&format!("SET @n = {number}")).await;
            (number, session)
        };
        let logins = stream::iter(busy.len()..clients).map(log_in);
        let mut idle: Vec<_> = logins.buffer_unordered(32).collect().await;
        let logged_in = began.elapsed();
        assert_eq!(observer.status("sessions").await, clients);
        let check = async |(number, session): &mut (usize, Conn)| {
            assert_eq!(session.value("SELECT @n FROM t").await, number.to_string());
        };
        stream::iter(&mut idle).for_each_concurrent(32, check).await;

        is_over.store(true, Relaxed);
        let mut times: Vec<Duration> = join_all(busy).await.into_iter().flat_map(Result::unwrap).collect();
        assert_eq!(observer.status("logins_refused_for_connections").await, 0);
        times.sort();
        let [median, p99, longest] = [50, 99, 100].map(|it| times[(times.len() - 1) * it / 100]);
        println!(
            "{clients} clients logged in within {logged_in:.1?}, and had each read by {:.1?}; the busy ones \
             read {} times: median {median:.1?}, p99 {p99:.1?}, longest {longest:.1?}; the proxy took {} MiB",
            began.elapsed(),
            times.len(),
            proxy.memory("VmHWM") >> 20,
        );
    })
    .await;
}

/// Nobody pauses until everybody has had several turns, so that one who starved would hang the test.
async fn busy_clients_take_turns_within_server_connections(db: Db) {
    create_table(&db).await;
    db.run("CREATE TABLE orders (client INT)").await;
    let proxy = sharing_at_most(&db, 4).start().await;
    let sessions = numbered_sessions(&proxy, &db.app, 24).await;
    let unsatisfied = std::cell::Cell::new(sessions.len());
    let work = async |(number, mut session): (usize, Conn)| {
        let mut orders = 0;
        let mut turns = 0;
        while unsatisfied.get() > 0 {
            if number % 3 == 0 {
                for sql in ["BEGIN", "INSERT INTO orders VALUES (@n)", "COMMIT"] {
                    session.run(sql).await;
                }
                orders += 1;
            } else {
                assert_eq!(session.value("SELECT @n FROM t").await, number.to_string());
            }
            turns += 1;
            unsatisfied.update(|it| it - usize::from(turns == 20));
        }
        let count = format!("SELECT COUNT(*) FROM orders WHERE client = {number}");
        assert_eq!(db.value(&count).await, orders.to_string());
    };
    let watch = async || {
        // The list is no snapshot, and may show both a connection that closes and its successor.
        let (first, second) = (
            threads_of(&db, &db.app).await,
            threads_of(&db, &db.app).await,
        );
        assert!(
            first.iter().filter(|it| second.contains(it)).count() <= 4,
            "{first:?}"
        );
        unsatisfied.get() == 0
    };
    tokio::join!(
        join_all(sessions.into_iter().enumerate().map(work)),
        eventually("everybody's turns", watch)
    );
}

async fn transactions_that_pin_every_connection_give_a_clear_timeout(db: Db) {
    create_table(&db).await;
    let mut groups = reports(1);
    groups["rootGroups"][0]["maxQueuedTime"] = "300ms".into();
    let proxy = sharing_at_most(&db, 3).groups(groups).start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut pinned = numbered_sessions(&proxy, &db.app, 2).await;
    for session in &mut pinned {
        session.run("BEGIN; INSERT INTO t VALUES (8)").await;
    }

    // The connection that is kept for logins takes neither a read nor a transaction.
    let error = proxy.connect(&db.bi).await.error(READ).await;
    assert_error(&error, 1226, "waited 300ms for a server connection");
    let late = proxy.connect(&db.app).await.start("BEGIN");
    observer.sees_parked(late.id).await;
    assert!(!late.is_finished());
    let reason = async || {
        observer
            .cell("list_session", pinned[0].id(), "pinned")
            .await
    };
    assert_eq!(
        eventually_some("a reason", reason).await,
        "it has a transaction open"
    );
    pinned[0].run("COMMIT").await;
    let (mut late, outcome) = late.finish().await;
    outcome.unwrap();
    assert_eq!(late.value("SELECT COUNT(*) FROM t").await, "2");
}

/// The slot is with a session that needs a connection, and those are with sessions that need the slot.
async fn slots_and_connections_do_not_wait_for_each_other(db: Db) {
    create_table(&db).await;
    db.run("CREATE TABLE orders (a INT)").await;
    let proxy = sharing_at_most(&db, 3).groups(reports(1)).start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut writers = numbered_sessions(&proxy, &db.bi, 2).await;
    for writer in &mut writers {
        writer.run("BEGIN; INSERT INTO orders VALUES (1)").await;
    }
    let reader = proxy.connect(&db.bi).await.start(READ);
    observer.sees_query_of(reader.id).await;
    let long = "SELECT SLEEP(0.01) FROM t; COMMIT";
    let writers = Vec::from_iter(writers.into_iter().map(|it| it.start(long)));
    let health_check = async || {
        proxy.connect(&db.app).await.disconnect().await.unwrap();
        reader.is_finished()
    };
    eventually("the reader to be served", health_check).await;
    assert_eq!(reader.rows().await.value(), "7");
    for writer in writers {
        writer.rows().await;
    }
    assert_eq!(db.value("SELECT COUNT(*) FROM orders").await, "2");
}

/// Clients that stall in their logins have every connection, and the server has room for only a few more.
async fn logins_outwait_a_stall_rather_than_overrun_the_server(flavor: Flavor) {
    on_server_of(80, flavor, async |db| {
        let proxy = sharing(db)
            .config("[limits]\nlogin_time = '60s'")
            .start()
            .await;
        let mut observer = Observer::of(&proxy).await;
        let mut stalled = Vec::new();
        while stalled.len() < observer.status("own_server_connections_limit").await {
            stalled.push(Raw::dial(proxy.address).await.unwrap());
        }
        join_all((0..8).map(|_| proxy.connect(&db.app))).await;
        assert_eq!(observer.status("logins_refused_for_connections").await, 0);
    })
    .await;
}

async fn a_login_past_server_connections_is_told_why(db: Db) {
    let proxy = sharing_at_most(&db, 1)
        .config("[limits]\nlogin_time = '3s'")
        .start()
        .await;
    let mut pinned = proxy.connect(&db.app).await;
    pinned.run("BEGIN").await;
    let error = server_error(proxy.try_connect(&db.bi).await.unwrap_err());
    assert_error(
        &error,
        1040,
        "every one that the proxy may have to the server is in use",
    );
    pinned.run("COMMIT").await;
    proxy.connect(&db.bi).await;
}

on_each_server!(
    every_chart_of_a_storm_is_answered,
    idle_sessions_make_room_for_checkout_and_for_clients_that_go_round,
    a_crowd_fits_on_a_server_with_default_settings,
    busy_clients_take_turns_within_server_connections,
    transactions_that_pin_every_connection_give_a_clear_timeout,
    slots_and_connections_do_not_wait_for_each_other,
);
on_mariadb!(
    logins_outwait_a_stall_rather_than_overrun_the_server,
    a_login_past_server_connections_is_told_why
);
