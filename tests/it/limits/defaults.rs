//! The limits whose default sizes are too large or too slow for every run of the tests.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use wlm_proxy::rules::{Action, Predicate, Rule};
use wlm_proxy::store::Store;
use wlm_proxy::telemetry::{Event, EventKind};

use super::*;

async fn roomy_server() -> Db {
    let flags = ["--max-connections=11000", "--skip-name-resolve"];
    Db::private(Flavor::MariaDb, &flags).await
}

async fn sessions(db: &Db, proxy: &Proxy, count: usize) -> Vec<Raw> {
    let logins = stream::iter(0..count).map(async |_| proxy.raw(&db.app).await);
    logins.buffer_unordered(8).collect().await
}

#[tokio::test]
#[ignore = "make limits"]
async fn ten_thousand_connections_or_as_many_as_the_open_files_allow() {
    let db = roomy_server().await;
    let proxy = capped(&db, "").start().await;
    let (most, limit) = match proxy.log().split_once(" sessions=") {
        Some((_, rest)) => (rest.lines().next().unwrap().parse().unwrap(), "ulimit -n"),
        None => (10_000, "limits.connections=10000"),
    };
    let mut crowd = sessions(&db, &proxy, most).await;
    let error = Raw::dial(proxy.address).await.err().unwrap().error();
    assert_names(&error, limit);
    for raw in &mut crowd {
        assert_eq!(raw.value("SELECT 1").await, "1");
    }
    proxy.console().await.run("wlm pause").await;
    report(&proxy, &format!("{most} sessions"));
}

#[tokio::test]
#[ignore = "make limits"]
async fn a_thousand_logins_of_nearly_the_longest_packet_for_ten_seconds() {
    let db = roomy_server().await;
    let proxy = capped(&db, "").start().await;
    let began = Instant::now();
    let mut crowd = Vec::new();
    for _ in 0..1_000 {
        let mut raw = Raw::dial(proxy.address).await.unwrap();
        raw.write(&raw::frames(1, &vec![1; 128 << 10])[..128 << 10])
            .await;
        crowd.push(raw);
    }
    let error = Raw::dial(proxy.address).await.err().unwrap().error();
    assert_names(&error, "limits.pending_logins=1000");
    for raw in &mut crowd {
        assert_names(&raw.receive().await.error(), "limits.login_time=10s");
        assert!(began.elapsed() > Duration::from_secs(9));
    }
    proxy.connect(&db.app).await.run("DO 1").await;
    report(&proxy, "1,000 logins");
}

#[tokio::test]
#[ignore = "make limits"]
async fn a_gibibyte_of_waiting_statements() {
    let db = Db::shared(Flavor::MariaDb).await;
    let launch = capped_at(&db, "", 1280 * MIB);
    let proxy = launch.groups(one_slot()).start().await;
    let mut gate = db.gate().await;
    let holder = proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;

    // With the command's own byte, 32 of them are the whole budget.
    let sql = padded("DO 1", 32 * MIB - 1);
    let mut waiters = sessions(&db, &proxy, 32).await;
    for raw in &mut waiters {
        raw.send_query(&sql).await;
    }
    listed(&proxy, 33).await;
    let mut late = proxy.connect(&db.app).await;
    let error = late.error(&padded("SELECT 1", 64 << 10)).await;
    assert_names(&error, "limits.statement_bytes=1073741824");
    late.run("SELECT 1").await;

    gate.open().await;
    holder.rows().await;
    for raw in &mut waiters {
        assert!(raw.reply().await[0].is_ok());
    }
    report(&proxy, "1 GiB of statements");
}

#[tokio::test]
#[ignore = "make limits"]
async fn a_million_statements_in_a_packet() {
    let db = Db::shared(Flavor::MariaDb).await;
    let proxy = capped_at(&db, "", 1280 * MIB).start().await;
    let mut raw = proxy.raw(&db.app).await;
    let past = raw.query("x;".repeat(1_000_001)).await[0].error();
    assert_names(&past, "at most 1000000 statements");
    // The server's own syntax error shows that the packet was let through.
    assert_eq!(
        raw.query("x;".repeat(1_000_000)).await[0].error().code,
        1064
    );
    assert_eq!(raw.value("SELECT 1").await, "1");
    report(&proxy, "a million statements");
}

#[tokio::test]
#[ignore = "make limits"]
async fn five_minutes_in_a_queue() {
    let db = Db::shared(Flavor::MariaDb).await;
    let proxy = capped(&db, "").groups(one_slot()).start().await;
    let _holder = proxy.connect(&db.bi).await.start("DO SLEEP(400)");
    listed(&proxy, 1).await;
    let waiter = proxy.connect(&db.app).await.start("DO SLEEP(0)");
    tokio::time::sleep(Duration::from_secs(295)).await;
    assert!(!waiter.is_finished());
    assert_names(&waiter.error().await, "=5m");
}

#[tokio::test]
#[ignore = "make limits"]
async fn twice_as_many_patterns_as_the_history_holds() {
    let db = Db::shared(Flavor::MariaDb).await;
    let proxy = capped_at(&db, "", 128 * MIB).start().await;
    let mut client = proxy.connect(&db.app).await;
    for _ in 0..20 {
        client.run("SELECT 1 AS known").await;
    }
    for batch in 0..2_000 {
        let one_off = |index| format!("SELECT 1 AS n_{batch}_{index};");
        client.run(&(0..50).map(one_off).collect::<String>()).await;
    }
    let patterns = proxy.wlm("wlm list_pattern order_by=count limit=1").await;
    assert_eq!(patterns[0].number("count"), 20);
    report(&proxy, "100,000 patterns");
}

#[tokio::test]
#[ignore = "make limits"]
async fn ten_thousand_instances_of_a_template() {
    let db = Db::shared(Flavor::MariaDb).await;
    // Each instance owes its one start for 1,000 s, so none can be dropped.
    let group = json!({"name": "${PATTERN_HASH}", "hardConcurrencyLimit": 1, "maxQueued": 1, "maxStartsPerSecond": 0.001});
    let groups = json!({"rootGroups": [group], "selectors": [{"group": "${PATTERN_HASH}"}]});
    let proxy = capped(&db, "").groups(groups).start().await;
    let mut client = proxy.connect(&db.app).await;
    let sql = |index| format!("SELECT SLEEP(0) AS n{index}");
    for index in 0..10_000 {
        client.run(&sql(index)).await;
    }
    assert_names(&client.error(&sql(10_000)).await, "group_instances=10000");
    report(&proxy, "10,000 instances");
}

#[tokio::test]
#[ignore = "make limits"]
async fn ten_thousand_rules() {
    let db = Db::shared(Flavor::MariaDb).await;
    let launch = capped(&db, "");
    let store = Store::open(&launch.data_dir()).unwrap();
    let empty = store.load().unwrap();
    let mut saved = empty.clone();
    for id in 1..10_000 {
        let predicate = Predicate::parse(&format!("sql regexp from +t{id} +where")).unwrap();
        let rule = Rule::new(id, &format!("r{id}"), predicate, Action::Kill);
        saved.rules.insert(rule.into());
        saved.last_rule_id = id;
    }
    let event = Event::new(EventKind::Changed, "insert rules");
    store.commit(&empty, &saved, &event).unwrap();
    drop(store);

    let proxy = launch.start().await;
    let add = |name| format!("wlm add_rule name={name} action=kill predicate='table={name}'");
    proxy.wlm(&add("last")).await;
    let error = proxy.try_wlm(&add("past")).await.unwrap_err();
    assert_names(&error, "limits.rules=10000");
    let mut client = proxy.connect(&db.app).await;
    assert_names(&client.error("SELECT 1 FROM last").await, "'last'");
    assert_names(&client.error("SELECT 1 FROM t77 WHERE 1").await, "'r77'");
    report(&proxy, "10,000 rules");
}

fn report(proxy: &Proxy, what: &str) {
    println!("{what}: a peak of {} MiB", proxy.memory("VmHWM") >> 20);
}
