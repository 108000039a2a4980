//! What `Backend::lock_waits` makes of each kind of lock, with and without the server's best views.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::time::timeout;
use wlm_proxy::backend::{Backend, Dialer, Lock, LockWait, LockWaits, WaitsUnseen};

use crate::support::*;

on_each_server!(
    a_row_wait_names_its_holder_and_those_ahead,
    the_inserter_of_a_row_is_named_and_not_the_first_to_wait_for_it,
    a_reader_is_named_only_if_it_holds_that_row,
    a_long_queue_names_its_holder,
    a_caller_that_gives_up_costs_no_connection,
    a_select_names_the_alter_and_the_alter_the_transaction,
    a_compatible_holder_is_not_named,
    table_level_locks_and_flushes_give_their_tables,
    a_named_lock_names_its_holder,
    server_wide_locks_name_their_holders,
    a_prepared_transaction_without_a_thread_names_nobody,
    a_frozen_innodb_trx_neither_blinds_nor_misleads,
    a_wait_keeps_its_start_and_the_next_has_its_own,
    callers_share_readings_of_two_queries_while_nothing_waits,
    unseen_waits_say_why,
);

/// A server on which nothing else waits or reads `INNODB_TRX`.
struct Scene {
    db: Db,
    backend: Arc<Backend>,
    /// With `metadata_lock_info`, or with `performance_schema`.
    has_views: bool,
}

/// Runs `test` with the server's best views, and then without.
async fn in_each_scene(flavor: Flavor, test: impl AsyncFn(&Scene)) {
    static SERVERS: [Mutex<Option<Arc<Server>>>; 2] = [const { Mutex::const_new(None) }; 2];
    let mut place = SERVERS[flavor as usize].lock().await;
    let server = match place.take() {
        Some(server) => server,
        None => Arc::new(Server::start(flavor, &[]).await),
    };
    for has_views in [true, false] {
        println!("with the best views: {has_views}");
        let db = Db::on(server.clone()).await;
        db.run(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2); \
             CREATE TABLE m (id INT, v INT) ENGINE = MyISAM; INSERT INTO m VALUES (1, 1), (2, 2)",
        )
        .await;
        db.run(&format!("GRANT PROCESS ON *.* TO {}", db.bi)).await;
        db.run(match (flavor, has_views) {
            (Flavor::MariaDb, true) => "INSTALL SONAME 'metadata_lock_info'",
            (Flavor::MariaDb, false) => "UNINSTALL SONAME 'metadata_lock_info'",
            (Flavor::MySql, _) => {
                "UPDATE performance_schema.setup_instruments SET ENABLED = 'YES' \
                 WHERE NAME = 'wait/lock/metadata/sql/mdl'"
            }
        })
        .await;
        if has_views && flavor == Flavor::MySql {
            db.run(&format!(
                "GRANT SELECT ON performance_schema.* TO {}",
                db.bi
            ))
            .await;
        }
        let backend = start(&db, &db.bi);
        eventually("a first reading", async || {
            backend.lock_waits().await.is_ok()
        })
        .await;
        let scene = Scene {
            db,
            backend,
            has_views,
        };
        test(&scene).await;
        scene.end_sessions().await;
        scene.backend.close().await;
    }
    *place = Some(server);
}

fn start(db: &Db, account: &User) -> Arc<Backend> {
    let dialer = Dialer::new(&db.server.url(account).parse().unwrap());
    Backend::start(dialer.unwrap(), Duration::from_secs(60))
}

impl Scene {
    async fn session(&self, sql: &str) -> Conn {
        let mut conn = self.db.direct().connect(&self.db.server.dba()).await;
        conn.run(sql).await;
        conn
    }

    /// Starts a statement, and returns once it is seen to wait.
    async fn waiter(&self, sql: &str) -> Pending {
        let pending = self.session("DO 1").await.start(sql);
        self.reading(sql, |it| it.wait_of(pending.id).is_some())
            .await;
        pending
    }

    /// Starts a statement that calls SLEEP, and returns once it sleeps.
    async fn sleeper(&self, sql: &str) -> Pending {
        let pending = self.session("DO 1").await.start(sql);
        let (list, id) = (self.db.flavor.processlist(), pending.id);
        let asleep = format!("SELECT 1 FROM {list} WHERE id = {id} AND state = 'User sleep'");
        eventually(sql, async || !self.db.rows(&asleep).await.is_empty()).await;
        pending
    }

    async fn reading(&self, what: &str, wanted: impl Fn(&LockWaits) -> bool) -> Arc<LockWaits> {
        let read = async || Some(self.backend.lock_waits().await.unwrap()).filter(|it| wanted(it));
        eventually_some(what, read).await
    }

    /// By a reading that began after this call.
    async fn wait_of(&self, waiter: &Pending) -> LockWait {
        let now = Instant::now();
        let first = self.reading("a reading", |it| it.read_at > now).await;
        let second = self
            .reading("another", |it| it.read_at > first.read_at)
            .await;
        second.wait_of(waiter.id).expect("it waits").clone()
    }

    async fn expect(&self, waiter: &Pending, lock: Lock, blockers: &[u32]) {
        let wait = self.wait_of(waiter).await;
        assert_eq!((wait.lock, &wait.blockers[..]), (lock, blockers));
    }

    fn tables(&self, name: &str) -> Vec<(String, String)> {
        vec![(self.db.name.clone(), name.into())]
    }

    fn if_views<'a>(&self, ids: &'a [u32]) -> &'a [u32] {
        if self.has_views { ids } else { &[] }
    }

    /// Whether InnoDB's graph is in the views that PROCESS alone opens.
    fn has_old_graph(&self) -> bool {
        self.db.flavor == Flavor::MariaDb || self.db.flavor.is_mysql_5()
    }

    fn if_graph<'a>(&self, ids: &'a [u32]) -> &'a [u32] {
        if self.has_old_graph() {
            ids
        } else {
            self.if_views(ids)
        }
    }

    async fn end_sessions(&self) {
        let list = self.db.flavor.processlist();
        let sql = format!("SELECT id AS id FROM {list} WHERE user = 'dba' ORDER BY id DESC");
        let mut root = self.db.server.root().await;
        eventually("the sessions to end", async || {
            let rows = root.rows(&sql).await;
            for id in rows.column("id") {
                let _ = root.try_rows(&format!("KILL {id}")).await;
            }
            rows.is_empty()
        })
        .await;
        self.reading("no waits", |it| {
            it.waits.is_empty() && it.threads.is_empty()
        })
        .await;
    }
}

const UPDATE: &str = "UPDATE t SET v = v + 1 WHERE id = 1";
const SHARE: &str = "SELECT * FROM t WHERE id = 1 LOCK IN SHARE MODE";

async fn a_row_wait_names_its_holder_and_those_ahead(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let began = Instant::now();
        let holder = scene.session(&format!("BEGIN; {UPDATE}")).await;
        let _bystander = scene
            .session("BEGIN; UPDATE t SET v = 0 WHERE id = 2")
            .await;
        let first = scene.waiter(UPDATE).await;
        let second = scene.waiter(&format!("{SHARE} /* 🦀 */")).await;
        let row = Lock::Row(scene.tables("t"));
        scene
            .expect(&first, row.clone(), scene.if_graph(&[holder.id()]))
            .await;
        scene
            .expect(&second, row, scene.if_graph(&[holder.id(), first.id]))
            .await;

        let is_old =
            |it: &LockWaits| it.thread(first.id).unwrap().transaction_age > Some(Duration::ZERO);
        let reading = scene.reading("a transaction to age", is_old).await;
        assert_eq!(reading.waits.len(), 2);
        assert_eq!(reading.thread(first.id).unwrap().idle, None);
        for &id in scene.if_graph(&[holder.id()]) {
            let info = reading.thread(id).unwrap();
            let names = [&info.user, &info.address, &info.database];
            assert_eq!(names, ["dba", "127.0.0.1", &scene.db.name]);
            let longest = began.elapsed() + Duration::from_secs(1);
            assert!(info.idle.unwrap() <= longest);
            assert!((Duration::from_secs(1)..=longest).contains(&info.transaction_age.unwrap()));
        }
    })
    .await;
}

async fn the_inserter_of_a_row_is_named_and_not_the_first_to_wait_for_it(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let holder = scene.session("BEGIN; INSERT INTO t VALUES (3, 3)").await;
        let sql = "DELETE FROM t WHERE id = 3";
        let mut first = scene
            .session("SET innodb_lock_wait_timeout = 1; BEGIN")
            .await;
        assert_eq!(first.error(sql).await.code, 1205);
        let second = scene.waiter(sql).await;
        let row = Lock::Row(scene.tables("t"));
        scene
            .expect(&second, row, scene.if_graph(&[holder.id()]))
            .await;
    })
    .await;
}

async fn a_reader_is_named_only_if_it_holds_that_row(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let holder = scene.session(&format!("BEGIN; {SHARE}")).await;
        let _plain = scene.session("BEGIN; SELECT * FROM t").await;
        let waiter = scene.waiter(UPDATE).await;
        let (row, holders) = (Lock::Row(scene.tables("t")), [holder.id()]);
        scene
            .expect(&waiter, row.clone(), scene.if_graph(&holders))
            .await;

        // MariaDB gives both the transaction id 0.
        let _other = scene
            .session("BEGIN; SELECT * FROM t WHERE id = 2 LOCK IN SHARE MODE")
            .await;
        let certain = match flavor {
            Flavor::MariaDb => &[],
            Flavor::MySql => scene.if_graph(&holders),
        };
        scene.expect(&waiter, row, certain).await;
    })
    .await;
}

async fn a_long_queue_names_its_holder(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let holder = scene.session(&format!("BEGIN; {UPDATE}")).await;
        let mut waiters = Vec::new();
        for _ in 0..80 {
            waiters.push(scene.session("DO 1").await.start(UPDATE));
        }
        let holders = [holder.id()];
        scene
            .reading("all behind the holder", |it| {
                let is_behind = |wait: &&LockWait| wait.blockers == scene.if_graph(&holders);
                it.waits.iter().filter(is_behind).count() == waiters.len()
            })
            .await;
    })
    .await;
}

async fn a_select_names_the_alter_and_the_alter_the_transaction(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        for ddl in [
            "ALTER TABLE t ADD w INT",
            "TRUNCATE t",
            "LOCK TABLES t WRITE",
        ] {
            println!("{ddl}");
            let holder = scene.session("BEGIN; SELECT * FROM t").await;
            let _bystander = scene.session("LOCK TABLES m READ").await;
            let ddl = scene.waiter(ddl).await;
            let select = scene.waiter("SELECT '🦀' FROM t").await;
            let rows = "(7, 7), ".repeat(500);
            let insert = scene
                .waiter(&format!(
                    "INSERT IGNORE INTO t (id, v) VALUES {rows} (7, 7)"
                ))
                .await;
            let table = Lock::Table(scene.tables("t"));
            scene
                .expect(&ddl, table.clone(), scene.if_views(&[holder.id()]))
                .await;
            scene
                .expect(&select, table.clone(), scene.if_views(&[ddl.id]))
                .await;
            scene
                .expect(&insert, table, scene.if_views(&[ddl.id]))
                .await;
            scene.end_sessions().await;
        }
    })
    .await;
}

async fn a_compatible_holder_is_not_named(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let table = Lock::Table(scene.tables("t"));
        let _reader = scene.session("BEGIN; SELECT * FROM t").await;
        let locker = scene.session("LOCK TABLES t READ").await;
        let update = scene.waiter(UPDATE).await;
        scene
            .expect(&update, table.clone(), scene.if_views(&[locker.id()]))
            .await;
        scene.end_sessions().await;

        let _reader = scene.session("BEGIN; SELECT * FROM t").await;
        let writer = scene.session(&format!("BEGIN; {UPDATE}")).await;
        let copy = scene
            .waiter("ALTER TABLE t ADD w INT, ALGORITHM = COPY")
            .await;
        scene
            .expect(&copy, table, scene.if_views(&[writer.id()]))
            .await;
    })
    .await;
}

async fn table_level_locks_and_flushes_give_their_tables(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let _reader = scene.sleeper("SELECT SLEEP(600) FROM m").await;
        let update = scene.waiter("UPDATE m SET v = 0").await;
        scene
            .expect(&update, Lock::Table(scene.tables("m")), &[])
            .await;
        scene.end_sessions().await;

        let reader = scene.sleeper("SELECT SLEEP(600) FROM t").await;
        let flush = scene.waiter("FLUSH TABLES t").await;
        let select = scene.waiter("SELECT * FROM t").await;
        // MariaDB flushes under a metadata lock.
        for (waiter, blocker) in [(&flush, [reader.id]), (&select, [flush.id])] {
            let certain = match flavor {
                Flavor::MariaDb => scene.if_views(&blocker),
                Flavor::MySql => &[],
            };
            scene
                .expect(waiter, Lock::Table(scene.tables("t")), certain)
                .await;
        }
    })
    .await;
}

async fn a_named_lock_names_its_holder(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let holder = scene.session("DO GET_LOCK('it''s Sécret', 0)").await;
        let _other = scene.session("DO GET_LOCK('it''s ', 0)").await;
        let holders = [holder.id()];
        let literal = scene.waiter("SELECT GET_LOCK('it''s Sécret', 600)").await;
        scene.expect(&literal, Lock::Named, &holders).await;
        let certain = match flavor {
            Flavor::MariaDb => &[],
            Flavor::MySql => scene.if_views(&holders),
        };
        for sql in [
            "DO GET_LOCK('it''s ' 'Sécret', 600)",
            "DO GET_LOCK('it''s ', 0) + GET_LOCK('it''s Sécret', 600)",
        ] {
            let waiter = scene.waiter(sql).await;
            scene.expect(&waiter, Lock::Named, certain).await;
            let reading = scene.backend.lock_waits().await.unwrap();
            assert!(!format!("{reading:?}").contains("cret"));
        }
    })
    .await;
}

async fn server_wide_locks_name_their_holders(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        const READ_LOCK: &str = "FLUSH TABLES WITH READ LOCK";
        let writer = scene
            .session("BEGIN; UPDATE t SET v = 0 WHERE id = 2")
            .await;
        let holder = scene.session(READ_LOCK).await;
        let update = scene.waiter(UPDATE).await;
        let commit = writer.start("COMMIT");
        scene
            .reading("the commit", |it| it.wait_of(commit.id).is_some())
            .await;
        for waiter in [&update, &commit] {
            scene
                .expect(waiter, Lock::ServerWide, scene.if_views(&[holder.id()]))
                .await;
        }
        scene.end_sessions().await;

        let slow = scene.sleeper("UPDATE t SET v = SLEEP(600)").await;
        let flush = scene.waiter(READ_LOCK).await;
        let insert = scene.waiter("INSERT INTO m VALUES (3, 3)").await;
        scene
            .expect(&flush, Lock::ServerWide, scene.if_views(&[slow.id]))
            .await;
        scene
            .expect(&insert, Lock::ServerWide, scene.if_views(&[flush.id]))
            .await;
        scene.end_sessions().await;

        let backup = match flavor {
            Flavor::MariaDb => "BACKUP STAGE START; BACKUP STAGE BLOCK_DDL",
            Flavor::MySql if flavor.is_mysql_5() => return,
            Flavor::MySql => "LOCK INSTANCE FOR BACKUP",
        };
        let holder = scene.session(backup).await;
        let ddl = scene.waiter("DROP TABLE m").await;
        scene
            .expect(&ddl, Lock::ServerWide, scene.if_views(&[holder.id()]))
            .await;
    })
    .await;
}

async fn a_prepared_transaction_without_a_thread_names_nobody(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let prepare = format!("XA START 'x'; {UPDATE}; XA END 'x'; XA PREPARE 'x'");
        let mut former = scene.session(&prepare).await;
        // Recent MySQL detaches it at once, and the session goes on to other things.
        if flavor == Flavor::MariaDb || flavor.is_mysql_5() {
            scene.end_sessions().await;
        } else {
            former.run("BEGIN; SELECT * FROM m").await;
            let ddl = scene.waiter("ALTER TABLE t ADD w INT").await;
            scene
                .expect(&ddl, Lock::Table(scene.tables("t")), &[])
                .await;
            scene.db.run(&format!("KILL {}", ddl.id)).await;
            scene.reading("no waits", |it| it.waits.is_empty()).await;
        }
        let update = scene.waiter(UPDATE).await;
        let wait = scene.wait_of(&update).await;
        scene.db.run("XA ROLLBACK 'x'").await;
        assert_eq!(
            (wait.lock, wait.blockers),
            (Lock::Row(scene.tables("t")), vec![])
        );
    })
    .await;
}

async fn a_frozen_innodb_trx_neither_blinds_nor_misleads(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let mut former = scene.session(&format!("BEGIN; {UPDATE}")).await;
        let ended = scene.waiter(UPDATE).await;
        let mut pollers = Vec::new();
        for _ in 0..2 {
            let mut poller = scene.session("DO 1").await;
            pollers.push(tokio::spawn(async move {
                let poll = "SELECT COUNT(*) FROM information_schema.INNODB_TRX";
                while poller.try_rows(poll).await.is_ok() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
            }));
        }
        former.run("COMMIT; BEGIN; SELECT * FROM t").await;
        let (conn, _) = ended.finish().await;

        // The same thread waits again, for another holder.
        let holder = scene.session(&format!("BEGIN; {UPDATE}")).await;
        let again = conn.start(UPDATE);
        scene
            .reading("the wait", |it| it.wait_of(again.id).is_some())
            .await;
        let reader = scene.waiter(SHARE).await;
        for _ in 0..3 {
            let wait = scene.wait_of(&again).await;
            assert_eq!(wait.lock, Lock::Row(scene.tables("t")));
            let is_sure = scene.has_views && !scene.has_old_graph();
            assert!(
                wait.blockers == [holder.id()] || (wait.blockers.is_empty() && !is_sure),
                "{wait:?}"
            );
        }
        assert_eq!(
            scene.wait_of(&reader).await.lock,
            Lock::Row(scene.tables("t"))
        );
        scene.db.run(&format!("KILL QUERY {}", reader.id)).await;
        scene.reading("one wait", |it| it.waits.len() == 1).await;

        pollers.iter().for_each(|poller| poller.abort());
        let holders = [holder.id()];
        scene
            .reading("the thaw", |it| {
                it.waits[0].blockers == scene.if_graph(&holders)
            })
            .await;
    })
    .await;
}

async fn a_wait_keeps_its_start_and_the_next_has_its_own(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        for (hold, sql) in [
            ("BEGIN; UPDATE t SET v = 0", UPDATE),
            ("LOCK TABLES t WRITE", UPDATE),
        ] {
            let _holder = scene.session(hold).await;
            let began = Instant::now();
            let waiter = scene.waiter(sql).await;
            let since = scene.wait_of(&waiter).await.since;
            assert!(since > began);
            let long = Duration::from_millis(2200);
            let later = scene
                .reading("a long wait", |it| it.read_at > since + long)
                .await;
            assert_eq!(later.waits[0].since, since);

            // No reading falls between the two.
            scene.db.run(&format!("KILL QUERY {}", waiter.id)).await;
            let (conn, _) = waiter.finish().await;
            let began = Instant::now();
            let waiter = conn.start(sql);
            eventually(sql, async || scene.db.running(waiter.id).await.is_some()).await;
            let next = scene
                .reading(sql, |it| it.read_at > began && !it.waits.is_empty())
                .await;
            assert!(next.waits[0].since > began);
            scene.end_sessions().await;
        }
    })
    .await;
}

async fn callers_share_readings_of_two_queries_while_nothing_waits(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let log = "SET GLOBAL log_output = 'TABLE'; TRUNCATE mysql.general_log; SET GLOBAL general_log = 1";
        scene.db.run(log).await;
        let readings = join_all((0..50).map(|_| scene.backend.lock_waits())).await;
        let mut readings: Vec<_> = readings.into_iter().map(|it| it.unwrap().read_at).collect();
        let first = readings[0];
        readings.push(scene.reading("another", |it| it.read_at > first).await.read_at);
        readings.dedup();
        assert!(readings.len() < 25);
        scene.db.run("SET GLOBAL general_log = 0").await;
        let asked = async |words: &str| {
            let sql = format!("SELECT 1 FROM mysql.general_log WHERE CONVERT(argument USING latin1) RLIKE '{words}'");
            scene.db.rows(&sql).await.len()
        };
        assert!((1..=readings.len()).contains(&asked("row_lock_current_waits").await));
        assert_eq!(asked("INNODB_TRX|INNODB STATUS|data_lock").await, 0);
    })
    .await;
}

async fn a_caller_that_gives_up_costs_no_connection(flavor: Flavor) {
    in_each_scene(flavor, async |scene| {
        let list = scene.db.flavor.processlist();
        let controls = format!("SELECT MAX(id) FROM {list} WHERE user <> 'root'");
        let newest = scene.db.value(&controls).await;

        scene.db.server.signal("STOP");
        let stall = Duration::from_millis(500);
        let is_stalled = async || timeout(stall, scene.backend.lock_waits()).await.is_err();
        eventually("the signal to take hold", is_stalled).await;
        scene.db.server.signal("CONT");
        let thawed = Instant::now();
        scene.reading("a reading", |it| it.read_at > thawed).await;
        assert_eq!(scene.db.value(&controls).await, newest);
    })
    .await;
}

async fn unseen_waits_say_why(flavor: Flavor) {
    on_spare_server(flavor, async |db| {
        let backend = start(db, &db.app);
        let lacks_grant = async || match backend.lock_waits().await {
            Err(WaitsUnseen::NoGrant(grant)) => Some(grant),
            _ => None,
        };
        let grant = eventually_some("the missing grant", lacks_grant).await;
        assert!(
            backend
                .sees_lock_waits()
                .unwrap_err()
                .to_string()
                .contains(&grant)
        );
        db.run(&grant).await;
        eventually("a reading", async || backend.lock_waits().await.is_ok()).await;
        assert_eq!(backend.sees_lock_waits(), Ok(()));

        db.server.kill();
        let is_down = async || matches!(backend.lock_waits().await, Err(WaitsUnseen::Down(_)));
        eventually("the loss", is_down).await;
        assert!(backend.sees_lock_waits().is_err());
        db.server.restart().await;
        eventually("a reading", async || backend.lock_waits().await.is_ok()).await;
        assert_eq!(backend.sees_lock_waits(), Ok(()));
    })
    .await;
}
