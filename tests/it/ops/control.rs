//! The control connection by itself, against real servers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use wlm_proxy::backend::{Activity, Backend, Dialer, Error, Health, Need, Sample, ServerThread};
use wlm_proxy::config::BackendUrl;

use crate::support::*;

on_each_server!(
    samples_tell_work_from_each_kind_of_wait,
    a_sample_sees_memory_grow,
    grants_are_found_through_roles_all_and_super,
    the_suggested_grants_are_enough_and_a_revoke_is_noticed,
    a_cancel_gets_through_after_the_connections_are_killed,
    the_servers_certificate_is_checked_as_far_as_ssl_mode_asks,
    a_procedure_can_do_the_cancelling,
    cancels_go_round_hung_connections_and_leave_no_kill_behind,
    a_cancel_tells_whether_it_was_sent,
    base_tables_are_told_from_views_without_any_right_on_them,
);
on_mariadb!(
    a_cancel_from_before_a_restart_spares_the_new_owner_of_the_id,
    a_frozen_server_times_a_cancel_out_and_a_full_one_does_not,
    base_tables_are_found_in_any_case_where_the_server_ignores_it,
);
on_mysql!(a_first_login_without_tls_uses_the_servers_rsa_key);

fn thread(id: u32, opened: Instant) -> ServerThread {
    ServerThread { id, opened }
}

fn start_with(backend: &BackendUrl, cancel_wait: Duration) -> Arc<Backend> {
    Backend::start(Dialer::new(backend).unwrap(), cancel_wait)
}

fn start(url: &str) -> Arc<Backend> {
    start_with(&url.parse().unwrap(), Duration::from_secs(60))
}

async fn connected(control: Arc<Backend>) -> Arc<Backend> {
    eventually("the control connection", async || {
        control.refresh().await == Health::Connected
    })
    .await;
    control
}

async fn control_as(db: &Db, user: &User) -> Arc<Backend> {
    connected(start(&db.server.url(user))).await
}

async fn sampled(control: &Backend, id: u32, wanted: impl Fn(&Sample) -> bool) -> Sample {
    let sample = async || control.sample(&[id]).await.ok()?.pop().filter(&wanted);
    eventually_some(&format!("a fitting sample of connection {id}"), sample).await
}

async fn started(db: &Db, sql: &str) -> (u32, Pending) {
    let conn = db.direct().connect(&db.app).await;
    let id = conn.id();
    let pending = conn.start(sql);
    eventually(sql, async || db.running(id).await.is_some()).await;
    (id, pending)
}

/// A statement that waits for a row until the returned connection is dropped.
async fn blocked(db: &Db) -> (u32, Pending, Conn) {
    db.run("CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, v INT); INSERT IGNORE INTO t VALUES (1, 1)").await;
    let mut holder = db.root().await;
    holder.run("BEGIN; UPDATE t SET v = v + 1").await;
    let (id, pending) = started(db, "UPDATE t SET v = 0").await;
    (id, pending, holder)
}

async fn samples_tell_work_from_each_kind_of_wait(flavor: Flavor) {
    // Another test's reads of INNODB_TRX would keep that cache from refreshing.
    let db = Db::private(flavor, &[]).await;
    let control = control_as(&db, &db.server.control()).await;
    let opened = Instant::now();
    let shows =
        async |id, activity| sampled(&control, id, |sample| sample.activity == activity).await;

    let (busy, _busy) = started(&db, "SELECT BENCHMARK(1000000000000, SHA2(1, 256))").await;
    shows(busy, Activity::Busy).await;
    control.cancel(thread(busy, opened), || true).await.unwrap();
    shows(busy, Activity::Idle).await;

    // Sampled far more often than the cache refreshes, and begun after it was last read.
    let (row, _row, _holder) = blocked(&db).await;
    shows(row, Activity::LockWait).await;
    let gate = db.gate().await;
    for (sql, activity) in [
        ("SELECT SLEEP(600), '🦀'", Activity::Sleeping),
        ("ALTER TABLE t ADD w INT", Activity::LockWait),
        (&gate.sql(), Activity::LockWait),
    ] {
        let (id, _pending) = started(&db, sql).await;
        shows(id, activity).await;
    }

    let mut reader = db.direct().connect(&db.app).await;
    let id = reader.id();
    let huge = "WITH RECURSIVE c (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 900) \
                SELECT REPEAT('a', 200000) FROM c";
    let _unread = reader.query_iter(huge).await.unwrap();
    shows(id, Activity::WaitingForClient).await;
    assert!(db.running(id).await.is_some());
    assert_eq!(control.sample(&[u32::MAX]).await.unwrap(), []);

    // On MySQL this account has no view of memory, and falls back on the process list.
    db.run(&format!("GRANT PROCESS ON *.* TO {}", db.bi)).await;
    let modest = control_as(&db, &db.bi).await;
    sampled(&modest, id, |sample| {
        sample.activity == Activity::WaitingForClient
    })
    .await;
}

async fn a_sample_sees_memory_grow(db: Db) {
    let control = control_as(&db, &db.server.control()).await;
    let gate = db.gate().await;
    let conn = db.direct().connect(&db.app).await;
    let id = conn.id();
    let before = sampled(&control, id, |_| true).await.memory.unwrap();
    let list: Vec<_> = (0..100_000).map(|n| n.to_string()).collect();
    let _pending = conn.start(&format!(
        "SELECT {} IN ({})",
        gate.expression(),
        list.join(",")
    ));
    sampled(&control, id, |sample| {
        sample.memory > Some(before + (4 << 20))
    })
    .await;
}

async fn grants_are_found_through_roles_all_and_super(db: Db) {
    let role = db.unique("role");
    let (admin, default_role) = match db.flavor {
        Flavor::MariaDb => ("CONNECTION ADMIN", format!("SET DEFAULT ROLE {role} FOR")),
        Flavor::MySql => ("CONNECTION_ADMIN", format!("SET DEFAULT ROLE {role} TO")),
    };
    db.run(&format!(
        "CREATE ROLE {role}; GRANT PROCESS, {admin} ON *.* TO {role}"
    ))
    .await;
    db.run(&format!("GRANT SELECT ON performance_schema.* TO {role}"))
        .await;
    for (stem, grants, cancels, samples) in [
        ("none", "DO 0".to_owned(), false, false),
        ("all", "GRANT ALL ON *.* TO {}".to_owned(), true, true),
        ("super", "GRANT SUPER ON *.* TO {}".to_owned(), true, false),
        ("inactive", format!("GRANT {role} TO {{}}"), false, false),
        (
            "active",
            format!("GRANT {role} TO {{}}; {default_role} {{}}"),
            true,
            true,
        ),
    ] {
        let user = db.user(stem).await;
        db.run(&grants.replace("{}", &user.name)).await;
        let control = control_as(&db, &user).await;
        let claimed = [Need::Cancel, Need::Sample].map(|need| control.require(need).is_ok());
        assert_eq!(claimed, [cancels, samples], "{stem}");

        let other = db.direct().connect(&db.app).await;
        let cancelled = control
            .cancel(thread(other.id(), Instant::now()), || true)
            .await;
        let seen = control.sample(&[other.id()]).await.unwrap();
        assert_eq!(
            [cancelled.is_ok(), !seen.is_empty()],
            claimed,
            "{stem}: {cancelled:?}"
        );
    }
}

async fn the_suggested_grants_are_enough_and_a_revoke_is_noticed(db: Db) {
    let control = control_as(&db, &db.bi).await;
    for need in [Need::Cancel, Need::Sample] {
        let remedy = control.require(need).unwrap_err().remedy;
        db.run(remedy.strip_prefix("run: ").unwrap()).await;
    }
    eventually("the grants to be found", async || {
        control.refresh().await;
        control.facts().unwrap().grants.missing.is_empty()
    })
    .await;
    let (id, pending, _holder) = blocked(&db).await;
    sampled(&control, id, |sample| sample.memory.is_some()).await;
    control
        .cancel(thread(id, Instant::now()), || true)
        .await
        .unwrap();
    assert_eq!(pending.error().await.code, 1317);

    db.run(&format!(
        "REVOKE ALL PRIVILEGES, GRANT OPTION FROM {}",
        db.bi
    ))
    .await;
    control.refresh().await;
    assert!(control.require(Need::Cancel).is_err());
    let other = db.direct().connect(&db.app).await;
    let error = control
        .cancel(thread(other.id(), Instant::now()), || true)
        .await
        .unwrap_err();
    assert!(!error.may_still_land(), "{error}");
}

async fn a_cancel_gets_through_after_the_connections_are_killed(db: Db) {
    db.run(&format!("GRANT ALL ON *.* TO {}", db.bi)).await;
    let opened = Instant::now();
    let (id, pending, _holder) = blocked(&db).await;
    let control = control_as(&db, &db.bi).await;
    let list = format!(
        "SELECT id FROM {} WHERE user = '{}'",
        db.flavor.processlist(),
        db.bi
    );
    eventually("both lanes", async || db.rows(&list).await.len() == 2).await;
    // A cancel that crosses a reconnect is dropped if the server is only moments old.
    let uptime = async || db.rows("SHOW GLOBAL STATUS LIKE 'Uptime'").await[0].number("value");
    eventually("a settled server", async || uptime().await >= 4).await;
    for lane in db.rows(&list).await.column("id") {
        // One that the control account has just closed may still be listed.
        if let Err(error) = db.root().await.try_rows(&format!("KILL {lane}")).await {
            assert_eq!(error.code, 1094, "{error}");
        }
    }
    control.cancel(thread(id, opened), || true).await.unwrap();
    assert_eq!(pending.error().await.code, 1317);
}

async fn a_procedure_can_do_the_cancelling(db: Db) {
    db.run("CREATE PROCEDURE stop (id INT) BEGIN KILL QUERY id; SELECT 'done', NULL; END")
        .await;
    let mut backend: BackendUrl = db.server.url(&db.bi).parse().unwrap();
    backend.cancel_statement = format!("CALL {}.stop({{id}})", db.name).parse().unwrap();
    let control = connected(start_with(&backend, Duration::from_secs(60))).await;
    assert_eq!(control.require(Need::Cancel), Ok(()));
    let (id, pending, _holder) = blocked(&db).await;
    control
        .cancel(thread(id, Instant::now()), || true)
        .await
        .unwrap();
    assert_eq!(pending.error().await.code, 1317);
    assert_eq!(control.refresh().await, Health::Connected);
}

async fn the_servers_certificate_is_checked_as_far_as_ssl_mode_asks(db: Db) {
    let user = db.user_as("tls", "BY '{}' REQUIRE SSL").await;
    let stranger = Certificates::generate();
    let (ours, theirs) = (db.server.certificates.ca.display(), stranger.ca.display());
    // The same server under an address that is not on its certificate.
    let relay = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let (direct, alias) = (db.server.address, relay.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = relay.accept().await {
            let mut server = TcpStream::connect(direct).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    for (host, options, problem) in [
        (direct, String::new(), None),
        (direct, "ssl-mode=required".into(), None),
        (direct, "ssl-mode=disabled".into(), Some("1045")),
        (
            direct,
            format!("ssl-mode=verify-identity&ssl-ca={ours}"),
            None,
        ),
        (
            direct,
            format!("ssl-ca={theirs}"),
            Some("invalid peer certificate"),
        ),
        (alias, format!("ssl-ca={ours}"), None),
        (
            alias,
            format!("ssl-mode=verify-identity&ssl-ca={ours}"),
            Some("not valid for name"),
        ),
    ] {
        let url = format!(
            "{}?{options}",
            db.server
                .url(&user)
                .replace(&direct.to_string(), &host.to_string())
        );
        let health = format!("{:?}", start(&url).refresh().await);
        assert!(
            health.contains(problem.unwrap_or("Connected")),
            "{host} {options}: {health}"
        );
    }
}

async fn a_first_login_without_tls_uses_the_servers_rsa_key(db: Db) {
    let pinned = db.server.data_dir().join("public_key.pem");
    for (stem, options) in [
        ("fetched_long_password", String::new()),
        (
            "pinned",
            format!("&server-public-key-path={}", pinned.display()),
        ),
    ] {
        let url = format!(
            "{}?ssl-mode=disabled{options}",
            db.server.url(&db.user(stem).await)
        );
        assert_eq!(start(&url).refresh().await, Health::Connected, "{stem}");
    }
}

async fn a_cancel_from_before_a_restart_spares_the_new_owner_of_the_id(flavor: Flavor) {
    let db = Db::private(flavor, &["--skip-ssl"]).await;
    let insisting = start(&format!("{}?ssl-mode=required", db.server.url(&db.app)));
    assert!(matches!(insisting.refresh().await, Health::Refused(why) if why.contains("TLS")));
    drop(insisting);

    let control = control_as(&db, &db.server.control()).await;
    let long_ago = Instant::now() - Duration::from_secs(10);
    db.server.restart().await;
    let opened = Instant::now();
    let (id, pending, _holder) = blocked(&db).await;
    let control = connected(control).await;
    assert!(matches!(
        control.cancel(thread(id, long_ago), || true).await,
        Err(Error::Restarted)
    ));
    assert!(db.running(id).await.is_some());
    control.cancel(thread(id, opened), || true).await.unwrap();
    assert_eq!(pending.error().await.code, 1317);
}

async fn a_frozen_server_times_a_cancel_out_and_a_full_one_does_not(flavor: Flavor) {
    let db = Db::private(flavor, &["--max-connections=10"]).await;
    let backend: BackendUrl = db.server.url(&db.server.control()).parse().unwrap();
    let hasty = connected(start_with(&backend, Duration::from_millis(200))).await;
    // A check may be holding one of them when the server stops.
    settled_control_threads(&db, &db.server.control()).await;
    db.server.signal("STOP");
    let unanswered = async || {
        hasty
            .cancel(thread(u32::MAX, Instant::now()), || true)
            .await
            .err()
    };
    let error = eventually_some("the signal to take hold", unanswered).await;
    db.server.signal("CONT");
    assert!(error.may_still_land(), "{error}");
    drop(hasty);
    let lanes = "SELECT 1 FROM information_schema.processlist WHERE user = 'wlm'";
    eventually("its lanes to close", async || {
        db.rows(lanes).await.is_empty()
    })
    .await;

    let (id, pending, _holder) = blocked(&db).await;
    let mut crowd = Vec::new();
    while let Ok(conn) = db.direct().try_connect(&db.app).await {
        crowd.push(conn);
    }
    // Only the connection that the server reserves for administrators is left, and it does both jobs.
    let control = control_as(&db, &db.server.control()).await;
    sampled(&control, id, |sample| sample.activity == Activity::LockWait).await;
    control
        .cancel(thread(id, Instant::now()), || true)
        .await
        .unwrap();
    assert_eq!(pending.error().await.code, 1317);
}

/// A way to the server on which connections can be made to hang, with what they carry kept back.
struct Stall {
    url: BackendUrl,
    /// Connections that were made before this moment hang.
    before: watch::Sender<Option<Instant>>,
}

impl Stall {
    async fn before(db: &Db, user: &User) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (server, own) = (db.server.address, listener.local_addr().unwrap());
        let url = db
            .server
            .url(user)
            .replace(&server.to_string(), &own.to_string());
        let (before, watched) = watch::channel(None);
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (made, mut watched) = (Some(Instant::now()), watched.clone());
                tokio::spawn(async move {
                    let mut server = TcpStream::connect(server).await.unwrap();
                    let mut copy = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
                    while watched.wait_for(|before| *before < made).await.is_ok() {
                        tokio::select! {
                            biased;
                            _ = watched.changed() => {}
                            _ = &mut copy => return,
                        }
                    }
                });
            }
        });
        let url = url.parse().unwrap();
        Self { url, before }
    }
}

/// The threads of `user`'s two control connections, once a new one would trust the server's age.
async fn settled_control_threads(db: &Db, user: &User) -> Vec<u32> {
    let uptime = async || db.rows("SHOW GLOBAL STATUS LIKE 'Uptime'").await[0].number("value");
    eventually("a settled server", async || uptime().await >= 5).await;
    let list = db.flavor.processlist();
    let list =
        format!("SELECT id FROM {list} WHERE user = '{user}' AND command = 'Sleep' AND time > 0");
    eventually_some("both control connections", async || {
        let rows = db.rows(&list).await;
        let ids = rows.iter().map(|row| row["id"].parse().unwrap());
        (rows.len() == 2).then(|| ids.collect())
    })
    .await
}

async fn cancels_go_round_hung_connections_and_leave_no_kill_behind(db: Db) {
    db.run(&format!("GRANT ALL ON *.* TO {}", db.bi)).await;
    let stall = Stall::before(&db, &db.bi).await;
    let control = connected(start_with(&stall.url, Duration::from_secs(60))).await;
    let (id, pending, _holder) = blocked(&db).await;
    let mut running = vec![(id, pending)];
    for _ in 0..12 {
        running.push(started(&db, "UPDATE t SET v = 0").await);
    }
    let hung = settled_control_threads(&db, &db.bi).await;
    control.refresh().await;

    stall.before.send_replace(Some(Instant::now()));
    let cancels = running
        .iter()
        .map(|(id, ..)| control.cancel(thread(*id, Instant::now()), || true));
    for outcome in join_all(cancels).await {
        outcome.unwrap();
    }
    let mut ended = 0;
    for id in hung {
        ended += usize::from(!db.is_connected(id).await);
    }
    assert!(ended > 0, "a KILL can still arrive over a hung connection");
    for (_, pending) in running {
        assert_eq!(pending.error().await.code, 1317);
    }
}

async fn a_cancel_tells_whether_it_was_sent(db: Db) {
    db.run(&format!("GRANT ALL ON *.* TO {}", db.bi)).await;
    let stall = Stall::before(&db, &db.bi).await;
    let control = connected(start_with(&stall.url, Duration::from_secs(1))).await;
    let (id, pending, _holder) = blocked(&db).await;
    let target = thread(id, Instant::now());
    settled_control_threads(&db, &db.bi).await;
    control.refresh().await;

    control.cancel(target, || false).await.unwrap();
    assert!(db.running(id).await.is_some());

    stall
        .before
        .send_replace(Some(Instant::now() + Duration::from_secs(3600)));
    let control = &control;
    let cancels = (0..8).map(|_| async move {
        let written = std::cell::Cell::new(false);
        let wanted = || {
            written.set(true);
            true
        };
        let error = control.cancel(target, wanted).await.unwrap_err();
        assert_eq!(error.may_still_land(), written.get(), "{error}");
        written.get()
    });
    let written = join_all(cancels).await;
    assert!(
        written.contains(&true) && written.contains(&false),
        "{written:?}"
    );

    stall.before.send_replace(None);
    assert_eq!(pending.error().await.code, 1317, "it did land");
}

async fn base_tables_are_told_from_views_without_any_right_on_them(db: Db) {
    db.run(
        "CREATE TABLE t (a INT); CREATE VIEW v AS SELECT * FROM t; CREATE VIEW T AS SELECT * FROM t;
         CREATE TABLE parted (a INT) PARTITION BY HASH (a) PARTITIONS 2;
         CREATE TABLE `it's a-b#c` (a INT); CREATE VIEW `it's a-b` AS SELECT 1;
         CREATE TABLE `注文` (a INT); CREATE TABLE old (a INT) ENGINE = MyISAM",
    )
    .await;
    let control = control_as(&db, &db.server.control()).await;
    let owner = control_as(&db, &db.app).await;
    let are_base = async |control: &Backend, tables: &[&str]| {
        let tables: Vec<_> = tables.iter().map(|table| (&db.name, table)).collect();
        control.are_base_tables(&tables).await == Some(true)
    };
    for control in [&control, &owner] {
        // A busy machine can make one look-up too slow.
        let all = ["t", "parted", "it's a-b#c", "注文"];
        eventually("base tables", async || are_base(control, &all).await).await;
        for other in [
            "v",
            "T",
            "t ",
            "it's a-b",
            "missing",
            "",
            "t') OR ('1",
            "🦀",
        ] {
            assert!(!are_base(control, &["t", other]).await, "{other}");
        }
    }
    assert!(
        !are_base(&control, &["old"]).await,
        "InnoDB does not know it"
    );
    eventually("a visible table", async || are_base(&owner, &["old"]).await).await;
    assert!(
        control
            .are_base_tables(&[("INFORMATION_SCHEMA", "tables"), ("mysql", "user")])
            .await
            .unwrap()
    );
    let sequences = are_base(&control, &["seq_1_to_9", "seq_1_to_9_step_2"]).await;
    assert_eq!(sequences, db.flavor == Flavor::MariaDb);

    db.run("DROP TABLE parted; CREATE VIEW parted AS SELECT 1")
        .await;
    eventually("the answer to be forgotten", async || {
        !are_base(&control, &["parted"]).await
    })
    .await;
}

async fn base_tables_are_found_in_any_case_where_the_server_ignores_it(flavor: Flavor) {
    let db = Db::private(flavor, &["--lower-case-table-names=1"]).await;
    db.run("CREATE TABLE Orders (a INT); CREATE VIEW Totals AS SELECT 1")
        .await;
    let control = control_as(&db, &db.server.control()).await;
    let is_base = async |table| {
        control
            .are_base_tables(&[(db.name.to_uppercase(), table)])
            .await
    };
    eventually("a base table", async || {
        is_base("ORDERS").await == Some(true)
    })
    .await;
    assert_eq!(is_base("TOTALS").await, Some(false));
}
