//! The proxy's own process runs out of descriptors, or sees its clock jump.

use std::fs;
use std::process::Command;

use super::*;

const STOP_SLEEPERS: &str =
    "wlm add_rule name=stop action=kill predicate='query_execution_time>100 && sql like %sleep%'";

/// Logs in until a client is turned away, and returns what it was told.
async fn crowd_in(db: &Db, proxy: &Proxy, crowd: &mut Vec<Raw>) -> String {
    loop {
        match Login::new(&db.bi).try_at(proxy).await {
            Ok(raw) => crowd.push(raw),
            Err(packet) => return packet.error().message,
        }
    }
}

async fn clients_cannot_take_the_descriptors_that_an_operator_needs(db: Db) {
    create_tables(&db).await;
    let launch = with_slots(&db, 1).under(["prlimit", "--nofile=256"]);
    let proxy = launch.http().start().await;
    let mut old = proxy.connect(&db.app).await;

    let mut crowd = Vec::new();
    let message = crowd_in(&db, &proxy, &mut crowd).await;
    assert!(
        message.contains("256 open files (ulimit -n) allow 32"),
        "{message}"
    );
    assert_eq!(crowd.len(), 31);
    proxy.console().await.run(STOP_SLEEPERS).await;
    assert_eq!(old.error("SELECT SLEEP(600)").await.code, 1317);
    assert_eq!(proxy.get("/metrics").await.status, 200);
}

async fn without_descriptors_new_clients_are_told_so_and_old_ones_go_on(db: Db) {
    create_tables(&db).await;
    let proxy = with_slots(&db, 1).start().await;
    let mut old = proxy.connect(&db.app).await;
    proxy.wlm(STOP_SLEEPERS).await;
    let open = || fs::read_dir(format!("/proc/{}/fd", proxy.pid())).unwrap();
    let at_rest = open().count();

    // A session takes two, so they run out at the accept under one limit and at the dial under the next.
    let (mut crowd, mut messages) = (Vec::new(), Vec::new());
    for limit in at_rest + 20..at_rest + 24 {
        let (pid, limit) = (proxy.pid().to_string(), format!("--nofile={limit}:"));
        let mut prlimit = Command::new("prlimit");
        run(prlimit.args(["--pid", &pid, &limit])).await.success();
        for _ in 0..3 {
            messages.push(crowd_in(&db, &proxy, &mut crowd).await);
        }
    }
    for cause in ["out of file descriptors", "Too many open files"] {
        assert!(messages.iter().any(|it| it.contains(cause)), "{messages:?}");
    }
    assert_eq!(old.value("SELECT COUNT(*) FROM digits").await, "10");
    assert_eq!(old.error("SELECT SLEEP(600)").await.code, 1317);

    drop(crowd);
    // The second control connection may have come up since.
    eventually("descriptors to be free", async || {
        open().count() <= at_rest + 1
    })
    .await;
    proxy.wlm("wlm delete_rule name=stop").await;
    assert_recovered(&db, &proxy).await;
}

async fn a_jump_of_the_clock_neither_ends_nor_prolongs_a_wait(db: Db) {
    let mut faketime = Command::new("faketime");
    let Ok(library) = faketime
        .args(["-m", "now", "printenv", "LD_PRELOAD"])
        .output()
    else {
        return skip_without("faketime");
    };
    create_tables(&db).await;
    let directory = scratch();
    let [draft, offset] = ["draft", "offset"].map(|name| directory.path().join(name));
    let set_clock = |to: &str| {
        fs::write(&draft, to).unwrap();
        fs::rename(&draft, &offset).unwrap();
    };
    set_clock("+0");
    let mut proxy = with_slots(&db, 1)
        .env(
            "LD_PRELOAD",
            str::from_utf8(&library.stdout).unwrap().trim(),
        )
        .env("FAKETIME_TIMESTAMP_FILE", offset.to_str().unwrap())
        .env("FAKETIME_NO_CACHE", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .start()
        .await;
    proxy
        .wlm(
            r#"wlm add_rule name=hour action=kill predicate='query_submitted_time>1h';
               wlm add_rule name=hasty action=add_properties predicate='sql like %hasty%'
                   attrs='{"add_prop":{"queue_timeout":500}}'"#,
        )
        .await;
    let mut gate = db.gate().await;
    let running = proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    let queued = proxy.connect(&db.app).await.start("DO SLEEP(0)");
    reach(&proxy, 1, 1).await;

    let mut years = Vec::new();
    for jump in ["+4000d", "-4000d"] {
        let hasty = proxy.connect(&db.app).await.start("DO SLEEP(0), 'hasty'");
        set_clock(jump);
        assert_eq!(hasty.error().await.code, 1226);
        reach(&proxy, 1, 1).await;
        let events = proxy.wlm("wlm list_event limit=1").await;
        years.push(events[0]["time"][..4].parse::<i32>().unwrap());
    }
    assert!(years[0] - years[1] > 20, "the clock stood still: {years:?}");
    gate.open().await;
    running.rows().await;
    queued.rows().await;

    // What was saved now lies in the future.
    set_clock("+4000d");
    proxy.stop().await;
    set_clock("+0");
    proxy.restart().await;
    assert_eq!(proxy.wlm("wlm list_rule").await.len(), 2);
    assert_recovered(&db, &proxy).await;
}

on_each_server!(
    clients_cannot_take_the_descriptors_that_an_operator_needs,
    without_descriptors_new_clients_are_told_so_and_old_ones_go_on,
    a_jump_of_the_clock_neither_ends_nor_prolongs_a_wait,
);
