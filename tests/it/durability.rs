//! What the store keeps through kills, restarts, damage, a full disk and new releases.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use crate::support::*;

const FORMAT_1: &[u8] = include_bytes!("../stores/format-1.db");
const FORMAT_1_REPEATS: &[u8] = include_bytes!("../stores/format-1-repeats.db");
const FORMAT_1_EXPORT: &str = include_str!("../stores/format-1.sql");

async fn export(proxy: &Proxy) -> Vec<String> {
    let rows = proxy.wlm("wlm export").await;
    rows.iter().map(|row| row["statement"].to_owned()).collect()
}

/// An endless stream of changes, each with its reply. Each round adds a group and a rule, changes
/// the rule, and removes those of the round before.
fn change(step: usize) -> (String, String) {
    let (new, old) = (step / 5 + 1, step / 5);
    match step % 5 {
        0 => (
            format!("wlm add_group name=g{new}"),
            format!("insert group 'g{new}' success"),
        ),
        1 => (
            format!("wlm add_rule name=r{new} action=log predicate='user=x' resource_group=g{new}"),
            format!("insert rule 'r{new}' success"),
        ),
        2 => (
            format!(
                "wlm update_rule name=r{new} description={} priority={new}",
                long_text(new)
            ),
            format!("update rule {}", new + 1),
        ),
        3 => (
            format!("wlm delete_rule name=r{old}"),
            format!("delete rule {new}"),
        ),
        _ => (
            format!("wlm delete_group name=g{old}"),
            format!("delete group 'g{old}'"),
        ),
    }
}

/// Spans several pages of the file, so that a change can be caught between two writes.
fn long_text(round: usize) -> String {
    format!("d{round}.").repeat(2000)
}

/// The export after the first `steps` changes.
fn expected(steps: usize) -> Vec<String> {
    let (new, old, done) = (steps / 5 + 1, steps / 5, steps % 5);
    let group = |n| format!("wlm add_group name=g{n};");
    let rule = |n: usize, is_updated: bool| {
        let more = match is_updated && n > 0 {
            true => format!(" description={} priority={n}", long_text(n)),
            false => String::new(),
        };
        format!("wlm add_rule name=r{n} action=LOG predicate='user=x' resource_group=g{n}{more};")
    };
    let statements = [
        Some(group(old)),
        (done > 0).then(|| group(new)),
        (done < 4).then(|| rule(old, true)),
        (done > 1).then(|| rule(new, done > 2)),
    ];
    statements.into_iter().flatten().collect()
}

/// `WLM_TEST_KILLS=200` is the long form.
async fn every_acknowledged_change_survives_a_kill_and_no_half_one(db: Db) {
    let kills = env::var("WLM_TEST_KILLS").map_or(10, |kills| kills.parse().unwrap());
    let mut proxy = db.proxy().start().await;
    proxy.wlm(&expected(0).concat()).await;
    let (mut steps, mut unacknowledged) = (0, 0);
    for _ in 0..kills {
        let mut admin = proxy.connect(&db.admin).await;
        admin.run(&change(steps).0).await;
        steps += 1;
        let stream = tokio::spawn(async move {
            loop {
                let (statement, reply) = change(steps);
                match admin.query_first::<String, _>(statement).await {
                    Ok(got) => assert_eq!(got, Some(reply)),
                    Err(mysql_async::Error::Server(error)) => panic!("{error}"),
                    Err(_) => return steps,
                }
                steps += 1;
            }
        });
        // Not a wait for anything: it picks the moment of the kill.
        tokio::time::sleep(Duration::from_micros(fastrand::u64(..60_000))).await;
        proxy.kill();
        steps = stream.await.unwrap();

        proxy.restart().await;
        let found = export(&proxy).await;
        if found == expected(steps + 1) {
            steps += 1;
            unacknowledged += 1;
        }
        assert!(
            found == expected(steps),
            "after {steps} changes: {found:.120?}"
        );
        let newest = proxy.wlm("wlm list_event limit=1").await;
        assert_eq!(newest[0]["detail"], change(steps - 1).1);
    }
    println!(
        "{kills} kills in {steps} changes, of which {unacknowledged} were stored but not yet acknowledged"
    );
}

async fn rules_the_pause_history_and_events_survive_a_restart(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let mut proxy = db.proxy().start().await;
    proxy
        .wlm(
            "wlm add_rule name=a action=kill predicate='pattern_count>=2 && table=t' valid_end=+1h",
        )
        .await;
    proxy
        .wlm("wlm add_rule name=b action=log predicate='user=x'; wlm delete_rule name=b")
        .await;
    let mut bi = proxy.connect(&db.bi).await;
    let sql = "SELECT * FROM t WHERE a = 'private'";
    bi.run(sql).await;
    bi.run(sql).await;
    bi.error(sql).await;
    proxy.wlm("wlm pause").await;
    let before = [
        proxy.wlm("wlm list_rule").await,
        proxy.wlm("wlm list_event").await,
    ];

    proxy.restart().await;
    assert_eq!(
        [
            proxy.wlm("wlm list_rule").await,
            proxy.wlm("wlm list_event").await
        ],
        before
    );
    let pattern = &proxy.wlm("wlm list_pattern").await[0];
    assert_eq!([&pattern["count"], &pattern["refusals"]], ["2", "1"]);
    let mut bi = proxy.connect(&db.bi).await;
    bi.run(sql).await;
    proxy.wlm("wlm resume").await;
    assert_eq!(bi.error(sql).await.code, 1317);
    proxy
        .wlm("wlm add_rule name=c action=log predicate='user=x'")
        .await;
    assert_eq!(proxy.wlm("wlm list_rule").await.column("id"), ["1", "3"]);

    let file = fs::read(proxy.data_dir().join("wlm.db")).unwrap();
    let holds = |text: &str| memchr::memmem::find(&file, text.as_bytes()).is_some();
    assert!(holds(&pattern["pattern"]) && !holds("private"));

    proxy
        .wlm(&format!(
            "wlm reset_pattern hash={}",
            &pattern["pattern_hash"]
        ))
        .await;
    proxy.kill();
    proxy.restart().await;
    assert!(proxy.wlm("wlm list_pattern").await.is_empty());
}

fn with_store(db: &Db, bytes: &[u8]) -> Launch {
    let launch = db.proxy().config("time_zone = 'UTC'");
    fs::create_dir(launch.data_dir()).unwrap();
    fs::write(launch.data_dir().join("wlm.db"), bytes).unwrap();
    launch
}

/// The fixture must never be made again: it stands for the stores that users already have.
async fn a_store_of_format_1_is_read(db: Db) {
    let proxy = with_store(&db, FORMAT_1).start().await;
    assert_eq!(
        export(&proxy).await,
        Vec::from_iter(FORMAT_1_EXPORT.lines())
    );
    assert_eq!(
        proxy.wlm("wlm list_rule").await.column("id"),
        ["1", "3", "4", "5", "6", "7"]
    );
    assert_eq!(
        &proxy
            .wlm("wlm list_event")
            .await
            .find("detail", "paused")
            .unwrap()["undo"],
        "wlm resume"
    );
    assert_eq!(
        &proxy
            .wlm("wlm status")
            .await
            .find("name", "paused")
            .unwrap()["value"],
        "yes"
    );
}

async fn rules_on_patterns_that_now_fold_keep_working_or_are_named(db: Db) {
    db.run("CREATE TABLE t (id INT, a INT)").await;
    let mut proxy = with_store(&db, FORMAT_1_REPEATS).start().await;
    let mut app = proxy.connect(&db.app).await;
    for (sql, rule) in [
        ("select a from t order by field(id, 1)", "'one'"),
        ("select a from t order by field(id, 1, 2, 3, 4, 5)", "'one'"),
        ("delete from t where id = 1 or id = 2 or id = 3", "'text'"),
    ] {
        assert!(app.error(sql).await.message.ends_with(rule), "{sql}");
    }

    let in_doubt = async |proxy: &Proxy| {
        let status = proxy.wlm("wlm status").await;
        let warnings = status
            .iter()
            .filter(|row| row["value"].contains("at an upgrade"));
        Vec::from_iter(warnings.map(|row| row["value"].split('\'').nth(1).unwrap().to_owned()))
    };
    assert_eq!(in_doubt(&proxy).await, ["long", "unseen", "search"]);
    proxy
        .wlm("wlm update_rule name=long description=checked; wlm delete_rule name=search")
        .await;
    assert_eq!(in_doubt(&proxy).await, ["unseen"]);
    proxy.stop().await;
    proxy.restart().await;
    assert_eq!(in_doubt(&proxy).await, ["unseen"]);
    assert!(fs::read(proxy.data_dir().join("wlm.db.format-1")).unwrap() == FORMAT_1_REPEATS);
}

async fn a_damaged_or_newer_store_stops_the_start_and_is_left_untouched(db: Db) {
    let mut newer = FORMAT_1.to_vec();
    // SQLite keeps `user_version` at offset 60.
    newer[60..64].copy_from_slice(&99_u32.to_be_bytes());
    let cut = &FORMAT_1[..FORMAT_1.len() / 2];
    for (bytes, expected) in [
        (&[][..], "is damaged"),
        (cut, "is damaged"),
        (&newer, "version 99, from a newer"),
    ] {
        let launch = with_store(&db, bytes);
        let message = launch.fail().await;
        assert!(
            message.contains("wlm.db") && message.contains(expected),
            "{message}"
        );
        assert!(fs::read(launch.data_dir().join("wlm.db")).unwrap() == bytes);
    }
}

async fn a_second_proxy_cannot_take_the_directory(db: Db) {
    let proxy = db.proxy().start().await;
    assert!(
        proxy
            .launch()
            .fail()
            .await
            .contains("locked by another wlm-proxy")
    );
    proxy.console().await.run("wlm pause").await;
}

async fn a_full_disk_refuses_changes_but_not_traffic_and_recovers(db: Db) {
    let launch = db.proxy();
    let dir = launch.data_dir().display().to_string();
    fs::create_dir(&dir).unwrap();
    let mount = r#"mount -t tmpfs -o size=1m,mode=700 none "$0" && exec "$@""#;
    let on_a_small_disk = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mount,
        &dir,
    ];
    let probe = Command::new("unshare")
        .args(&on_a_small_disk[1..])
        .arg("true")
        .status();
    if !probe.is_ok_and(|status| status.success()) {
        return skip_without("mount namespaces");
    }
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = launch.under(on_a_small_disk).start().await;
    proxy
        .wlm("wlm add_rule name=a action=kill predicate='query_task_type=delete'")
        .await;
    let before = export(&proxy).await;

    let filler = format!("/proc/{}/root{dir}/filler", proxy.pid());
    fs::write(&filler, vec![1; 2 << 20]).unwrap_err();
    let mut bi = proxy.connect(&db.bi).await;
    for change in [
        "wlm add_rule name=b action=kill predicate='table=t'",
        "wlm delete_rule id=1",
    ] {
        let error = proxy.try_wlm(change).await.unwrap_err();
        assert!(
            error.code == 1026 && error.message.contains("disk is full"),
            "{error}"
        );
        bi.run("SELECT * FROM t").await;
        assert_eq!(bi.error("DELETE FROM t").await.code, 1317);
    }
    assert_eq!(export(&proxy).await, before);
    proxy.wlm("wlm reload").await;

    let switch = async |statement, done: &str| {
        let reply = proxy.wlm(statement).await;
        let reply = reply.value();
        let start = format!("{done}, but that is not saved yet");
        assert!(
            reply.starts_with(&start) && reply.contains("disk is full"),
            "{reply}"
        );
    };
    switch("wlm pause", "paused").await;
    bi.run("DELETE FROM t").await;
    switch("wlm resume", "resumed").await;
    assert_eq!(bi.error("DELETE FROM t").await.code, 1317);
    switch("wlm pause", "paused").await;
    let is_unsaved = async || {
        let status = proxy.wlm("wlm status").await;
        let mut values = status.iter().filter_map(|row| row.get("value"));
        values.any(|value| value.contains("not saved yet"))
    };
    assert!(is_unsaved().await);

    fs::remove_file(&filler).unwrap();
    eventually("the pause to be saved", async || !is_unsaved().await).await;
    let stored = fs::read(filler.replace("filler", "wlm.db")).unwrap();
    let restored = with_store(&db, &stored).start().await;
    let status = restored.wlm("wlm status").await;
    assert_eq!(&status.find("name", "paused").unwrap()["value"], "yes");
    assert_eq!(proxy.wlm("wlm resume").await.value(), "resumed");
    assert_eq!(
        proxy.wlm("wlm delete_rule id=1").await.value(),
        "delete rule 1"
    );
    bi.run("DELETE FROM t").await;

    fs::write(&filler, vec![1; 2 << 20]).unwrap_err();
    proxy.stop().await;
    proxy.logged("history is not being saved").await;
}

on_mariadb!(
    every_acknowledged_change_survives_a_kill_and_no_half_one,
    rules_the_pause_history_and_events_survive_a_restart,
    a_store_of_format_1_is_read,
    rules_on_patterns_that_now_fold_keep_working_or_are_named,
    a_damaged_or_newer_store_stops_the_start_and_is_left_untouched,
    a_second_proxy_cannot_take_the_directory,
    a_full_disk_refuses_changes_but_not_traffic_and_recovers,
);
