//! Full queues whose clients give up.

use std::time::{Duration, Instant};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Way {
    Close,
    KillQuery,
    /// Sent to the server, so that the proxy sees only the error.
    KillQueryDirectly,
}

async fn is_overtaking(proxy: &Proxy) -> bool {
    let status = proxy.wlm("wlm status").await;
    let values = status.column("value");
    values
        .iter()
        .any(|it| it.contains("keep giving up on group 'g'"))
}

/// Each of three statements waits, starts, and is then given up.
async fn clients_that_leave_just_after_their_start_are_noticed(db: Db) {
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)")
        .await;
    for way in [Way::Close, Way::KillQuery, Way::KillQueryDirectly] {
        let proxy = limited(&db, "hard_concurrency_limit=0").await;
        let mut killer = match way {
            Way::KillQueryDirectly => db.direct().connect(&db.bi).await,
            _ => proxy.connect(&db.bi).await,
        };
        // MySQL answers an interrupted SLEEP with a row, and an interrupted scan with an error.
        let sql = match way {
            Way::KillQueryDirectly => "SELECT a FROM t WHERE SLEEP(60) = 0",
            _ => "SELECT SLEEP(60)",
        };
        let mut clients = Vec::new();
        for queued in 1..=4 {
            let mut client = proxy.raw(&db.bi).await;
            client.send_query(sql).await;
            settles(&proxy, 0, queued).await;
            clients.push(client);
        }
        // The wait itself is what the proxy goes by.
        tokio::time::sleep(Duration::from_secs(1)).await;
        proxy
            .wlm("wlm update_group name=g hard_concurrency_limit=1")
            .await;
        // The fourth stays, and keeps the group full.
        let mut kept = clients.split_off(3);
        for client in clients {
            assert!(!is_overtaking(&proxy).await, "{way:?}");
            let id = client.id();
            eventually("its start", async || db.running(id).await.is_some()).await;
            if let Way::Close = way {
                drop(client);
            } else {
                killer.run(&format!("KILL QUERY {id}")).await;
                kept.push(client);
            }
            eventually("its end", async || db.running(id).await.is_none()).await;
        }
        eventually(&format!("{way:?} to be noticed"), async || {
            is_overtaking(&proxy).await
        })
        .await;
    }
}

async fn once_waiters_keep_leaving_a_newcomer_overtakes_one_that_is_late(db: Db) {
    for way in [Way::Close, Way::KillQuery] {
        db.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id SERIAL, name CHAR(9))")
            .await;
        let proxy = limited(&db, "hard_concurrency_limit=0").await;
        let mut killer = proxy.connect(&db.bi).await;
        let (late, newcomer) = (proxy.connect(&db.bi).await, proxy.connect(&db.bi).await);
        let mut leavers = Vec::new();
        for _ in 0..3 {
            leavers.push(proxy.raw(&db.bi).await);
        }
        let began = Instant::now();
        for leaver in &mut leavers {
            leaver
                .send_query("INSERT INTO t (name) VALUES ('leaver')")
                .await;
        }
        settles(&proxy, 0, 3).await;
        // They leave after 4 s, so a wait of 2 to 5 s is late.
        tokio::time::sleep_until((began + Duration::from_millis(1300)).into()).await;
        let late = late.start("INSERT INTO t (name) VALUES ('late')");
        tokio::time::sleep_until((began + Duration::from_secs(4)).into()).await;
        let newcomer = newcomer.start("INSERT INTO t (name) VALUES ('newcomer')");
        settles(&proxy, 0, 5).await;
        if let Way::Close = way {
            leavers.clear();
        }
        for leaver in &leavers {
            killer.run(&format!("KILL QUERY {}", leaver.id())).await;
        }
        settles(&proxy, 0, 2).await;
        proxy
            .wlm("wlm update_group name=g hard_concurrency_limit=1")
            .await;
        late.rows().await;
        newcomer.rows().await;
        let order = db.rows("SELECT name FROM t ORDER BY id").await;
        assert_eq!(order.column("name"), ["newcomer", "late"], "{way:?}");
    }
}

async fn the_proxys_own_refusals_are_no_sign_of_impatience(db: Db) {
    let proxy = limited(&db, "hard_concurrency_limit=0 max_queued_time=500ms").await;
    let mut waiters = Vec::new();
    for _ in 0..6 {
        waiters.push(proxy.connect(&db.bi).await.start("SELECT SLEEP(0)"));
    }
    for waiter in waiters {
        assert_eq!(waiter.error().await.code, 1226);
    }
    assert!(!is_overtaking(&proxy).await);
}

on_each_server!(
    clients_that_leave_just_after_their_start_are_noticed,
    once_waiters_keep_leaving_a_newcomer_overtakes_one_that_is_late,
    the_proxys_own_refusals_are_no_sign_of_impatience,
);
