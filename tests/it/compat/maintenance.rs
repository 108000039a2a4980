//! mydumper and pt-online-schema-change in a full group, beside an application that writes.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::docs::{examples, page};
use crate::support::*;

const ORDERS: usize = 1 << 14;
const REPORT: &str = "SELECT SLEEP(200)";
const RECIPE: &str = "### Online schema changes";

/// `bi` and the tools' user are in the group `batch`, which has one slot.
async fn rig(flavor: Flavor) -> (Db, Proxy, User) {
    let db = Db::private(flavor, &[]).await;
    db.run(
        "CREATE TABLE orders (id INT PRIMARY KEY, a INT); INSERT INTO orders VALUES (0, 0);
         CREATE TABLE legacy (a INT) ENGINE=MyISAM; INSERT INTO legacy VALUES (1)",
    )
    .await;
    for doubling in 0..ORDERS.ilog2() {
        let step = 1 << doubling;
        db.run(&format!(
            "INSERT INTO orders SELECT id + {step}, 0 FROM orders"
        ))
        .await;
    }
    let user = User::new("migrate", "secret-of-migrate");
    db.create_user(&user).await;
    db.run("GRANT ALL ON *.* TO migrate").await;
    let proxy = db.proxy().start().await;
    proxy
        .wlm("wlm add_group name=batch hard_concurrency_limit=1")
        .await;
    proxy
        .wlm(&format!(
            "wlm add_selector group=batch user='{user}|{}'",
            db.bi
        ))
        .await;
    (db, proxy, user)
}

/// The server's id for a session, which is another if connections are shared, and 0 while it is parked.
async fn thread(proxy: &Proxy, report: &Pending) -> u32 {
    let sessions = proxy.wlm("wlm list_session").await;
    let session = sessions.find("id", &report.id.to_string());
    let thread = session.and_then(|it| it.get("server_thread"));
    thread.map_or(0, |it| it.parse().unwrap())
}

/// A report that takes the slot of `batch` until it is killed.
async fn fill_group(db: &Db, proxy: &Proxy) -> Pending {
    let report = proxy.connect(&db.bi).await.start(REPORT);
    eventually("the report to run", async || {
        db.running(thread(proxy, &report).await).await.is_some()
    })
    .await;
    report
}

async fn batch(proxy: &Proxy, column: &str) -> i64 {
    let groups = proxy.wlm("wlm list_group").await;
    groups.find("name", "batch").unwrap().number(column)
}

/// Adds to the first order, again and again.
struct Writer {
    stop: Arc<AtomicBool>,
    task: JoinHandle<(u64, Duration)>,
}

impl Writer {
    async fn start(endpoint: &Endpoint, user: &User) -> Self {
        let (mut conn, stop) = (endpoint.connect(user).await, Arc::<AtomicBool>::default());
        let stopped = Arc::clone(&stop);
        let task = tokio::spawn(async move {
            let (mut writes, mut longest) = (0, Duration::ZERO);
            while !stopped.load(Relaxed) {
                let sent = Instant::now();
                match conn
                    .try_rows("UPDATE orders SET a = a + 1 WHERE id = 0")
                    .await
                {
                    Ok(_) => writes += 1,
                    // The triggers of a schema change can deadlock with its copying.
                    Err(error) => assert_eq!(error.code, 1213, "{error}"),
                }
                longest = longest.max(sent.elapsed());
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            (writes, longest)
        });
        Self { stop, task }
    }

    /// How many writes there were, and the time of the slowest.
    async fn finish(self) -> (u64, Duration) {
        self.stop.store(true, Relaxed);
        self.task.await.unwrap()
    }
}

struct Dump {
    tool: Process,
    dir: TempDir,
    writer: Writer,
}

impl Dump {
    async fn start(db: &Db, endpoint: &Endpoint, user: &User) -> Self {
        let dir = scratch();
        let writer = Writer::start(endpoint, &db.app).await;
        let tool = Process::spawn(
            Command::new("mydumper")
                .args(["--defaults-file=/dev/null", "--verbose=3"])
                .arg(format!("--host={}", endpoint.address.ip()))
                .arg(format!("--port={}", endpoint.address.port()))
                .args(["--user", &user.name, "--password", &user.password])
                .args(["--database", &db.name, "--outputdir"])
                .arg(dir.path()),
        );
        Self { tool, dir, writer }
    }

    /// Checks the dump, and gives the longest time for which it stopped writes.
    async fn finish(self, db: &Db) -> Duration {
        self.tool.exited().await.success();
        let (_, longest) = self.writer.finish().await;
        let rows =
            fs::read_to_string(self.dir.path().join(format!("{}.orders.sql", db.name))).unwrap();
        assert_eq!(
            rows.lines().filter(|it| it.starts_with('(')).count(),
            ORDERS
        );
        longest
    }
}

async fn mydumper_gives_back_its_lock_while_its_group_stays_full(flavor: Flavor) {
    let (db, proxy, user) = rig(flavor).await;
    let direct = Dump::start(&db, &db.direct(), &user).await;
    let direct = direct.finish(&db).await;

    // The statement that locks waits its turn between two reports, and the second outlasts the lock.
    let queued = async |count| {
        eventually("the queue to grow", async || {
            batch(&proxy, "queued").await == count
        })
        .await;
    };
    let first = fill_group(&db, &proxy).await;
    let dump = Dump::start(&db, &proxy, &user).await;
    queued(1).await;
    let second = proxy.connect(&db.bi).await.start(REPORT);
    queued(2).await;
    db.run(&format!("KILL QUERY {}", thread(&proxy, &first).await))
        .await;
    let unlocking = dump.tool.try_logged("unlocking tables").await;
    assert!(unlocking.is_some(), "{}", dump.tool.log());
    assert!(db.running(thread(&proxy, &second).await).await.is_some());
    assert!(batch(&proxy, "overdrafts").await > 0);
    db.run(&format!("KILL QUERY {}", thread(&proxy, &second).await))
        .await;
    let proxied = dump.finish(&db).await;
    println!("{flavor:?}: writes stopped for {direct:.0?} directly, {proxied:.0?} in a full group");
}

fn alter(db: &Db, proxy: &Proxy, user: &User) -> Command {
    let (host, port) = (proxy.address.ip(), proxy.address.port());
    let mut command = Command::new("pt-online-schema-change");
    command
        .args(["--config", "/dev/null", "--no-version-check"])
        .args([
            "--recursion-method=none",
            "--chunk-size=1000",
            "--sleep=0.1",
        ])
        .args(["--alter", "ADD b INT", "--execute"])
        .arg(format!(
            "F=/dev/null,h={host},P={port},u={user},p={},D={},t=orders",
            user.password, db.name
        ));
    command
}

async fn triggers(db: &Db) -> usize {
    db.rows("SHOW TRIGGERS").await.len()
}

/// Once the tool has made its triggers, the group fills and a rule sheds the tool's statements.
async fn alter_until_overload(db: &Db, proxy: &Proxy, user: &User) -> Output {
    let tool = Process::spawn(&mut alter(db, proxy, user));
    eventually("the triggers", async || {
        assert!(tool.status().is_none(), "{}", tool.log());
        triggers(db).await == 3
    })
    .await;
    // For a statement that gets into the queue before that is closed.
    proxy
        .wlm("wlm update_group name=batch max_queued_time=3s")
        .await;
    let _report = fill_group(db, proxy).await;
    proxy.wlm("wlm update_group name=batch max_queued=0").await;
    proxy
        .wlm("wlm add_rule name=no_ddl action=kill predicate='query_task_type=ddl'")
        .await;
    tool.exited().await
}

async fn a_schema_change_that_is_refused_half_way_leaves_its_triggers(flavor: Flavor) {
    let (db, proxy, user) = rig(flavor).await;
    let output = alter_until_overload(&db, &proxy, &user).await;
    assert!(output.failure().contains("wlm: not run"));
    assert_eq!(triggers(&db).await, 3);
}

async fn the_recipe_sees_a_schema_change_through(flavor: Flavor) {
    let (db, proxy, user) = rig(flavor).await;
    let page = page("docs/groups.md");
    let recipe = page.split_once(RECIPE).unwrap().1;
    for statement in examples(recipe.split("\n#").next().unwrap()) {
        proxy.wlm(statement).await;
    }
    let writer = Writer::start(&proxy, &db.app).await;
    alter_until_overload(&db, &proxy, &user).await.success();
    let (writes, _) = writer.finish().await;

    assert_eq!(triggers(&db).await, 0);
    assert_eq!(db.rows("SHOW TABLES").await.len(), 2);
    let altered = "SELECT CONCAT_WS(' ', COUNT(*), SUM(a), COUNT(b)) FROM orders";
    assert_eq!(db.value(altered).await, format!("{ORDERS} {writes} 0"));
}

macro_rules! with_tools {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::support::*;

            #[test]
            #[ignore = "needs mydumper and percona-toolkit; run by `make compat`"]
            fn mariadb() {
                run_test(Flavor::MariaDb, super::$test);
            }

            #[test]
            #[ignore = "needs mydumper and percona-toolkit; run by `make compat`"]
            fn mysql() {
                run_test(Flavor::MySql, super::$test);
            }
        }
    )+};
}

with_tools!(
    mydumper_gives_back_its_lock_while_its_group_stays_full,
    a_schema_change_that_is_refused_half_way_leaves_its_triggers,
    the_recipe_sees_a_schema_change_through,
);
