//! Waiters never take the server's last connections.

use super::*;

const SHED: &str =
    "wlm: not run: it was waiting in a queue, and the server is short of connections";

/// Direct connections, until the server has only so many free.
async fn fill(db: &Db, observer: &mut Observer, free: usize) -> Vec<Conn> {
    let most = observer.status("server_max_connections").await;
    let mut bypassing = Vec::new();
    loop {
        let rows = db.rows("SHOW GLOBAL STATUS LIKE 'Threads_connected'").await;
        if rows[0].number("Value") as usize + free >= most {
            return bypassing;
        }
        bypassing.push(db.direct().connect(&db.admin).await);
    }
}

async fn queue(observer: &mut Observer, session: Conn) -> Pending {
    let waiter = session.start(READ);
    observer.sees_query_of(waiter.id).await;
    waiter
}

async fn a_storm_of_charts_leaves_checkout_untouched(flavor: Flavor) {
    on_server_of(MAX_CONNECTIONS, flavor, async |db| {
        let proxy = db.proxy().groups(reports(4)).start().await;
        let (mut observer, gate) = (Observer::of(&proxy).await, db.gate().await);
        let charts = storm(db, &proxy, &gate).await;

        let tenth_is_free = async || observer.status("server_connections").await <= 137;
        eventually("a tenth of the connections to be free", tenth_is_free).await;
        assert_eq!(db.direct().connect(&db.app).await.value(READ).await, "7");
        assert_eq!(
            observer.status("server_max_connections").await,
            MAX_CONNECTIONS
        );
        assert_eq!(observer.status("logins_refused_for_connections").await, 0);
        let events = observer.0.rows("wlm list_event").await;
        let event = events.find("user", &db.bi.name).unwrap();
        assert!(
            event["detail"].contains("short of connections"),
            "{events:?}"
        );

        gate.open().await;
        let mut answered = Vec::new();
        for (number, chart) in charts.into_iter().enumerate() {
            match chart.finish().await {
                (_, Ok(_)) => answered.push(number),
                (mut session, Err(error)) => {
                    let error = server_error(error);
                    assert_error(&error, 1040, SHED);
                    assert_error(&error, 1040, "of max_connections=151 are in use");
                    assert!(is_closed(&mut session).await);
                }
            }
        }
        assert!((110..137).contains(&answered.len()), "{answered:?}");
        assert_eq!(answered[..100], Vec::from_iter(0..100), "the first stay");
    })
    .await;
}

async fn the_last_waiter_of_the_user_with_most_goes_first_and_a_holder_never(flavor: Flavor) {
    on_server_of(40, flavor, async |db| {
        let proxy = db.proxy().groups(reports(1)).start().await;
        let (mut observer, mut gate) = (Observer::of(&proxy).await, db.gate().await);
        let (modest, careful) = (db.user("bi_modest").await, db.user("bi_careful").await);
        db.run("CREATE TABLE written (a INT); CREATE TABLE locked (a INT)")
            .await;
        let mut holders = Vec::new();
        for sql in [
            "BEGIN; INSERT INTO written VALUES (1)",
            "BEGIN; SELECT * FROM locked FOR UPDATE",
            "DO GET_LOCK(DATABASE(), 0)",
        ] {
            let mut holder = proxy.connect(&careful).await;
            holder.run(sql).await;
            holders.push(holder);
        }
        let mut idle = proxy.connect(&db.bi).await;
        let running = proxy.connect(&db.bi).await.start(&gate.sql());
        gate.reached_by(1).await;
        let mut waiters = Vec::new();
        for user in [&db.bi, &db.bi, &db.bi, &modest] {
            waiters.push(queue(&mut observer, proxy.connect(user).await).await);
        }
        let holders = Vec::from_iter(holders.into_iter().map(|it| it.start(&gate.sql())));
        for holder in &holders {
            observer.sees_query_of(holder.id).await;
        }

        // Clients that go round the proxy take the free connections, of which it wants four.
        let mut bypassing = fill(db, &mut observer, 4).await;
        let mut waiters = Vec::from_iter(waiters.into_iter().map(Some));
        for next in [2, 1, 3, 0] {
            bypassing.push(db.direct().connect(&db.admin).await);
            assert_error(&waiters[next].take().unwrap().error().await, 1040, SHED);
        }
        bypassing.extend(fill(db, &mut observer, 1).await);
        observer.sees("server_connections", 39).await;
        assert_eq!(proxy.connect(&db.app).await.value(READ).await, "7");

        gate.open().await;
        for survivor in holders.into_iter().chain([running]) {
            assert_eq!(survivor.rows().await.value(), "1");
        }
        assert_eq!(idle.value(READ).await, "7");
    })
    .await;
}

async fn only_the_server_refuses_a_login_and_that_is_counted(flavor: Flavor) {
    on_server_of(20, flavor, async |db| {
        let proxy = db.proxy().groups(reports(0)).start().await;
        let mut observer = Observer::of(&proxy).await;
        let mut sessions = Vec::new();
        let refusal = loop {
            match proxy.try_connect(&db.bi).await {
                Ok(session) => sessions.push(session),
                Err(error) => break server_error(error),
            }
        };
        assert_eq!(
            (refusal.code, &*refusal.message),
            (1040, "Too many connections")
        );
        assert_eq!(observer.status("logins_refused_for_connections").await, 1);
        let events = observer.0.rows("wlm list_event").await;
        assert!(events[0]["detail"].contains("error 1040"), "{events:?}");

        // Logins that have been refused need no room any more.
        for _ in 0..10 {
            assert!(proxy.try_connect(&db.app).await.is_err());
        }
        let waiters = Vec::from_iter(sessions.drain(..8).map(|it| it.start(READ)));
        let settled = async || {
            let gone = waiters.iter().filter(|it| it.is_finished()).count();
            gone >= 2 && gone + observer.status("queued").await == waiters.len()
        };
        eventually("room to be made", settled).await;
        assert!(observer.status("queued").await >= 3);
        proxy.connect(&db.app).await;
    })
    .await;
}

async fn with_sharing_only_a_waiter_that_cannot_be_parked_is_sent_away(db: Db) {
    create_table(&db).await;
    let proxy = sharing_at_most(&db, 3).groups(reports(0)).start().await;
    let mut observer = Observer::of(&proxy).await;
    let mut waiters = Vec::new();
    for sql in ["BEGIN", "BEGIN"] {
        let mut session = proxy.connect(&db.bi).await;
        session.run(sql).await;
        waiters.push(queue(&mut observer, session).await);
    }
    let movable = queue(&mut observer, proxy.connect(&db.bi).await).await;
    assert_eq!(proxy.connect(&db.app).await.value(READ).await, "7");
    assert_error(&waiters.pop().unwrap().error().await, 1040, SHED);
    assert!(!movable.is_finished());
}

on_each_server!(
    a_storm_of_charts_leaves_checkout_untouched,
    the_last_waiter_of_the_user_with_most_goes_first_and_a_holder_never,
    only_the_server_refuses_a_login_and_that_is_counted,
    with_sharing_only_a_waiter_that_cannot_be_parked_is_sent_away,
);
