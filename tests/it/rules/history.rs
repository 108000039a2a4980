//! Rules that rest on what a pattern has done before.

use super::progress::start_hog;
use super::*;

const STATS: [&str; 6] = ["p50", "p90", "p95", "p99", "avg", "max"];

async fn kills(rig: &Rig, conn: &mut Conn, predicate: &str, sql: &str) -> bool {
    rig.add("r", "action=kill", predicate).await;
    let is_killed = is_killed(conn, sql).await;
    rig.delete("r").await;
    is_killed
}

/// The time, in milliseconds, in a column of `list_pattern`.
fn millis(pattern: &Row, column: &str) -> f64 {
    pattern[column].parse().unwrap()
}

async fn each_statistic_reads_its_own_part_of_the_history(db: Db) {
    let rig = Rig::new(db).await;
    let mut app = rig.app().await;
    let rows = |count| format!("SELECT 1 FROM t a, t b, t c, t d LIMIT {count}");
    for (runs, count) in [(50, 1), (40, 10), (5, 20), (4, 30), (1, 60)] {
        for _ in 0..runs {
            app.run(&rows(count)).await;
        }
    }
    for (stat, figure) in STATS.into_iter().zip([1, 10, 20, 30, 7, 60]) {
        let predicate = format!("pattern_count=100 && pattern_result_rows_{stat}={figure}");
        assert!(
            kills(&rig, &mut app, &predicate, &rows(0)).await,
            "{predicate}"
        );
    }
    for stat in STATS {
        assert!(
            !kills(
                &rig,
                &mut app,
                &format!("pattern_result_rows_{stat}>60"),
                &rows(0)
            )
            .await
        );
    }
}

async fn a_new_pattern_has_a_count_of_zero_and_no_other_figure(db: Db) {
    let rig = Rig::new(db).await;
    let mut app = rig.app().await;
    assert!(kills(&rig, &mut app, "pattern_count=0", READ).await);
    assert!(kills(&rig, &mut app, "pattern_count<1", READ).await);
    assert!(!kills(&rig, &mut app, "pattern_rt_p50<1h", READ).await);
    assert!(kills(&rig, &mut app, "pattern_rt_p50<1h", READ).await);
    assert!(!kills(&rig, &mut app, "pattern_count=0", READ).await);
    app.run("USE information_schema; SELECT 1").await;
    app.run(&format!("USE {}", rig.db.name)).await;
    assert!(kills(&rig, &mut app, "pattern_count=0", "SELECT 1").await);
}

async fn times_and_memory_tell_a_heavy_pattern_from_a_light_one(db: Db) {
    let rig = Rig::new(db).await;
    let (mut app, gate) = (rig.app().await, rig.db.gate().await);
    let hog = start_hog(rig.bi().await, &gate).await;
    rig.reviewed(1, "query_peak_memory>3MB && query_execution_time>200")
        .await;
    gate.open().await;
    hog.rows().await;
    let gate = rig.db.gate().await;
    for stat in STATS {
        for (measure, below, above) in [
            ("rt", "190", "1h"),
            ("execution_time", "190", "1h"),
            ("peak_memory", "2MB", "1GB"),
        ] {
            let property = format!("pattern_{measure}_{stat}");
            rig.add(
                "r",
                "action=kill",
                &format!("{property}>{below} && {property}<{above}"),
            )
            .await;
            let message = assert_killed(start_hog(rig.bi().await, &gate).await.error().await, "r");
            assert!(message.contains(&format!("{property} is ")), "{message}");
            rig.delete("r").await;
            assert!(!kills(&rig, &mut app, &format!("{property}>{above}"), READ).await);
        }
    }
}

async fn response_time_includes_the_wait_and_execution_time_does_not(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let (gate, _running) = rig.occupy().await;
    let waiter = rig.queue(rig.app().await, READ).await;
    rig.reviewed(1, "query_queued_time>300").await;
    gate.open().await;
    let (mut app, _) = waiter.finish().await;
    let between = millis(&rig.pattern(READ).await, "execution_time_max") + 150.0;
    assert!(kills(&rig, &mut app, &format!("pattern_rt_p50>{between}"), READ).await);
    assert!(
        !kills(
            &rig,
            &mut app,
            &format!("pattern_execution_time_p50>{between}"),
            READ
        )
        .await
    );
}

async fn a_cancelled_run_counts_survives_a_restart_and_is_forgotten_as_the_error_says(db: Db) {
    let mut rig = Rig::new(db).await;
    rig.add(
        "limit",
        "action=kill",
        "query_execution_time>100 && sql like %(60)",
    )
    .await;
    rig.add("known", "action=kill", "pattern_execution_time_p50>95")
        .await;
    assert_killed(rig.app().await.error("SELECT SLEEP(60)").await, "limit");
    assert_killed(rig.app().await.error("SELECT SLEEP(0)").await, "known");
    let before = rig.pattern("SELECT SLEEP(1)").await;
    assert_eq!(
        ["count", "kills", "refusals"].map(|column| before.number(column)),
        [1, 1, 1]
    );

    rig.proxy.restart().await;
    let after = rig.pattern("SELECT SLEEP(1)").await;
    assert_eq!(after["execution_time_p50"], before["execution_time_p50"]);
    let message = assert_killed(rig.app().await.error("SELECT SLEEP(0)").await, "known");
    let advice = message[message.find("wlm reset_pattern").unwrap()..]
        .split(' ')
        .take(3);
    rig.wlm(&Vec::from_iter(advice).join(" ")).await;
    rig.proxy.restart().await;
    assert_eq!(rig.app().await.value("SELECT SLEEP(0)").await, "0");
}

on_each_server!(
    each_statistic_reads_its_own_part_of_the_history,
    a_new_pattern_has_a_count_of_zero_and_no_other_figure,
    times_and_memory_tell_a_heavy_pattern_from_a_light_one,
    response_time_includes_the_wait_and_execution_time_does_not,
    a_cancelled_run_counts_survives_a_restart_and_is_forgotten_as_the_error_says,
);
