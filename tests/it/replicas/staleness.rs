//! `read_your_writes` and `max_replica_lag`, while the replica is disturbed.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::sleep;

use super::place::*;
use crate::support::*;

const PAIRS: usize = 4;
const MAX_LAG: Duration = Duration::from_secs(1);

fn writes() -> usize {
    std::env::var("WLM_TEST_REPLICA_WRITES").map_or(1000, |it| it.parse().unwrap())
}

#[derive(Debug, Default)]
struct Tally {
    on_replica: usize,
    on_primary: usize,
    /// In mid-flight, when the replica was killed.
    lost: usize,
    /// How long before a read the oldest write that it lacked had been acknowledged.
    stalest: Duration,
}

impl Tally {
    /// Reads a counter. `None` if the session was lost, and has been replaced.
    async fn read(
        tally: &RefCell<Self>,
        (proxy, user): (&Proxy, &User),
        conn: &mut Conn,
        id: usize,
    ) -> Option<usize> {
        let sql = format!("SELECT n, name FROM counters, place WHERE id = {id}");
        let row = within("a read", conn.query_first::<(usize, String), _>(sql)).await;
        let Ok(Some((n, server))) = row else {
            tally.borrow_mut().lost += 1;
            *conn = proxy.connect(user).await;
            return None;
        };
        let mut tally = tally.borrow_mut();
        match &*server {
            "r1" => tally.on_replica += 1,
            _ => tally.on_primary += 1,
        }
        Some(n)
    }
}

async fn no_read_is_stale_while_the_replica_is_delayed_stopped_and_restarted(cluster: Cluster) {
    cluster
        .run("CREATE TABLE counters (id INT PRIMARY KEY, n INT)")
        .await;
    for id in 0..PAIRS {
        cluster
            .run(&format!("INSERT INTO counters VALUES ({id}, 0)"))
            .await;
    }
    let proxy = proxy_with(&cluster, "replicas=* max_replica_lag=1s").await;
    // The test's own change to `place` must outlast a kill.
    cluster.replica().run("FLUSH LOCAL ENGINE LOGS").await;
    select(&proxy, &cluster.app).await;
    let only = "wlm add_group name=only replicas=* replica_only=true max_replica_lag=1s max_queued_time=1m";
    let report = cluster.user("report").await;
    proxy.wlm(only).await;
    proxy
        .wlm(&format!("wlm add_selector group=only user={report}"))
        .await;
    cluster.caught_up().await;
    let [own, others, only]: [RefCell<Tally>; 3] = Default::default();
    let acknowledged: [RefCell<Vec<Instant>>; PAIRS] = Default::default();
    let written = || {
        acknowledged
            .iter()
            .map(|it| it.borrow().len())
            .sum::<usize>()
    };
    let (is_over, is_sparing) = (Cell::new(false), Cell::new(false));

    let write_and_read_back = async |id: usize| {
        let mut writer = proxy.connect(&cluster.bi).await;
        let mut reader = proxy.connect(&cluster.bi).await;
        for n in (1..).take_while(|_| !is_over.get()) {
            let write = format!("UPDATE counters SET n = {n} WHERE id = {id}");
            if n % 4 == 0 {
                writer.run("BEGIN").await;
                writer.run(&write).await;
                writer.run("COMMIT").await;
            } else {
                writer.run(&write).await;
            }
            acknowledged[id].borrow_mut().push(Instant::now());
            let seen = Tally::read(&own, (&proxy, &cluster.bi), &mut reader, id).await;
            assert!(seen.is_none_or(|it| it == n), "wrote {n}, read {seen:?}");
            // A replica that is short of CPU would otherwise never catch up.
            if is_sparing.get() {
                sleep(Duration::from_millis(fastrand::u64(..100))).await;
            }
        }
    };
    // These accounts write nothing, so only the limit on lag protects them.
    let watch = async |user: &User, tally: &RefCell<Tally>| {
        let mut reader = proxy.connect(user).await;
        while !is_over.get() {
            let (id, began) = (fastrand::usize(..PAIRS), Instant::now());
            let seen = Tally::read(tally, (&proxy, user), &mut reader, id).await;
            if let Some(missed) = seen.and_then(|n| acknowledged[id].borrow().get(n).copied()) {
                let age = began.saturating_duration_since(missed);
                assert!(age <= MAX_LAG, "a read lacked a write of {age:?} before it");
                let mut tally = tally.borrow_mut();
                tally.stalest = tally.stalest.max(age);
            }
            sleep(Duration::from_millis(5)).await;
        }
    };
    let disturb = async {
        let replica = cluster.replica();
        let mut kills = 0;
        let served = async || {
            is_sparing.set(true);
            let goal = own.borrow().on_replica + 20;
            eventually("reads on the replica", async || {
                own.borrow().on_replica >= goal
            })
            .await;
            is_sparing.set(false);
            let goal = written() + (writes() / 10).min(2000);
            while written() < goal {
                sleep(Duration::from_millis(50)).await;
            }
        };
        while written() < writes() || kills == 0 {
            let mut faults = ["delay", "stop", "kill"];
            fastrand::shuffle(&mut faults);
            for fault in faults {
                served().await;
                let span = MAX_LAG.mul_f64(0.5 + fastrand::f64());
                match fault {
                    "delay" => {
                        replica.delay(2).await;
                        sleep(span).await;
                        replica.delay(0).await;
                    }
                    "stop" => {
                        replica.stop_replication().await;
                        sleep(span).await;
                        replica.start_replication().await;
                    }
                    _ => {
                        kills += 1;
                        replica.restart().await;
                    }
                }
                println!("{} writes; read back: {:?}", written(), own.borrow());
            }
        }
        served().await;
        is_over.set(true);
        kills
    };
    let (_, (), (), kills) = tokio::join!(
        join_all((0..PAIRS).map(write_and_read_back)),
        watch(&cluster.app, &others),
        watch(&report, &only),
        disturb
    );
    let (written, own, others) = (written(), own.into_inner(), others.into_inner());
    println!("{written} writes, {kills} of each fault; read back: {own:?}; by others: {others:?}");
    assert!(own.lost <= kills * PAIRS && others.lost <= kills);
    let only = only.into_inner();
    println!("with replica_only: {only:?}");
    assert!(others.on_replica > 0 && only.on_replica > 0 && only.on_primary == 0);
}

async fn each_level_of_read_your_writes_protects_whom_it_names(cluster: Cluster) {
    cluster
        .run(
            "CREATE TABLE t (n INT); INSERT INTO t VALUES (0); \
             CREATE FUNCTION bump() RETURNS INT BEGIN UPDATE t SET n = n + 1; RETURN 1; END; \
             CREATE VIEW bumping AS SELECT bump(); \
             CREATE PROCEDURE bump_and_fail() BEGIN DO bump(); SIGNAL SQLSTATE '45000'; END",
        )
        .await;
    let proxy = proxy_with(&cluster, "replicas=* max_replica_lag=1h").await;
    select(&proxy, &cluster.app).await;
    let update = "UPDATE t SET n = n + 1";
    for (level, write, [by_writer, by_sibling]) in [
        ("account", update, [true, true]),
        ("account", "SELECT * FROM bumping", [true, true]),
        ("account", "CALL bump_and_fail()", [true, true]),
        ("session", update, [true, false]),
        ("none", update, [false, false]),
    ] {
        proxy
            .wlm(&format!(
                "wlm update_group name=bi read_your_writes={level}"
            ))
            .await;
        let mut sessions = Vec::new();
        for user in [&cluster.bi, &cluster.bi, &cluster.app] {
            let mut conn = proxy.connect(user).await;
            reaches(&mut conn, "r1").await;
            sessions.push(conn);
        }
        cluster.caught_up().await;
        cluster.replica().stop_replication().await;
        let old = cluster.value("SELECT n FROM t").await;
        let _ = sessions[0].try_rows(write).await;
        let new = cluster.value("SELECT n FROM t").await;
        assert_ne!(old, new);
        for (conn, sees) in sessions.iter_mut().zip([by_writer, by_sibling, false]) {
            if sees {
                assert_eq!(conn.value("SELECT n FROM t").await, new, "{level}: {write}");
            } else {
                gives(conn, "SELECT n FROM t", &old).await;
            }
        }
        cluster.replica().start_replication().await;
        cluster.caught_up().await;
    }
}

on_each_server!(
    no_read_is_stale_while_the_replica_is_delayed_stopped_and_restarted,
    each_level_of_read_your_writes_protects_whom_it_names,
);
