//! The properties of a running statement.

use super::*;

async fn execution_time_leaves_the_wait_out_and_submitted_time_counts_it(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    let (first_gate, _first) = rig.occupy().await;
    let mut gate = rig.db.gate().await;
    let waiter = rig.queue(rig.bi().await, &gate.sql()).await;
    rig.reviewed(1, "query_queued_time>300").await;
    first_gate.open().await;
    gate.reached_by(1).await;

    // Both clocks are read at one moment, so this holds however slowly the test runs.
    let row = rig.shown(&waiter, "running", "default").await;
    let limit = row.number("queued_ms") + row.number("execution_ms") + 200;
    rig.add(
        "executed",
        "action=kill",
        &format!(
            "query_execution_time>{limit} && query_submitted_time<{}",
            limit + 300
        ),
    )
    .await;
    rig.add(
        "submitted",
        "action=kill",
        &format!("query_submitted_time>{limit}"),
    )
    .await;
    assert_killed(waiter.error().await, "submitted");
}

async fn a_time_limit_cancels_a_statement_older_than_the_rule_and_spares_a_quick_one(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", "action=kill", "query_execution_time>1h").await;
    let (mut gate, running) = rig.occupy().await;
    rig.reviewed(1, "query_execution_time>100").await;
    assert_eq!((rig.hits("r").await, gate.waiting().await), (0, 1));
    rig.wlm("wlm update_rule name=r predicate='query_execution_time>100'")
        .await;
    assert_killed(running.error().await, "r");
    gate.reached_by(0).await;
}

/// Sends 300 rows of a kilobyte, most of which leave the server's buffer, and then waits.
async fn a_large_result_is_cancelled_by_its_rows_or_its_bytes(db: Db) {
    let rig = Rig::new(db).await;
    let values = Vec::from_iter((0..=300).map(|number| format!("({number})")));
    rig.db
        .run(&format!("INSERT INTO u VALUES {}", values.join(",")))
        .await;
    for (property, below, above) in [
        ("query_result_rows", "200", "301"),
        ("query_result_bytes", "200kB", "1MB"),
    ] {
        let gate = rig.db.gate().await;
        rig.add("r", "action=kill", &format!("{property}>{above}"))
            .await;
        let sql = format!(
            "SELECT REPEAT('x', 1024), IF(a < 300, 0, {}) FROM u",
            gate.expression()
        );
        let running = rig.app().await.start(&sql);
        rig.reviewed(1, &format!("{property}>{below}")).await;
        assert_eq!(rig.hits("r").await, 0);
        rig.wlm(&format!(
            "wlm update_rule name=r predicate='{property}>{below}'"
        ))
        .await;
        let (mut app, result) = running.finish().await;
        assert_killed(server_error(result.unwrap_err()), "r");
        assert_eq!(app.value("SELECT 7").await, "7");
        rig.delete("r").await;
    }
}

/// A read that holds some 8 MB in a temporary table while it waits at the gate.
pub(super) async fn start_hog(mut conn: Conn, gate: &Gate) -> Pending {
    let wide = "SELECT DISTINCT CAST(CONCAT_WS('', a.a, b.a, c.a, d.a, e.a, f.a, g.a, h.a, i.a) AS BINARY(250)) AS x \
                FROM t a, t b, t c, t d, t e, t f, t g, t h, t i";
    conn.run("SET SESSION tmp_table_size = 64 << 20, max_heap_table_size = 64 << 20")
        .await;
    conn.start(&format!(
        "SELECT IF(x > '', {}, 0) FROM ({wide}) wide LIMIT 1",
        gate.expression()
    ))
}

async fn peak_memory_cancels_the_hog_and_spares_the_modest(db: Db) {
    let rig = Rig::new(db).await;
    rig.add("r", "action=kill", "query_peak_memory>3MB").await;
    let (gate, modest) = rig.occupy().await;
    rig.reviewed(1, "query_peak_memory>=0").await;
    assert_killed(start_hog(rig.bi().await, &gate).await.error().await, "r");
    gate.open().await;
    assert_eq!(modest.rows().await.value(), "1");
}

async fn a_rule_fires_once_on_a_statement_and_then_lets_the_next_be_tried(db: Db) {
    let rig = Rig::with_one_slot(db).await;
    rig.add(
        "first",
        &format!("{} priority=2", resubmit("side")),
        "query_execution_time>0",
    )
    .await;
    rig.add(
        "second",
        "action=kill priority=1",
        "query_execution_time>100",
    )
    .await;
    assert_killed(rig.app().await.error("SELECT SLEEP(60)").await, "second");
    assert_eq!(rig.hits("first").await, 1);
}

on_each_server!(
    execution_time_leaves_the_wait_out_and_submitted_time_counts_it,
    a_time_limit_cancels_a_statement_older_than_the_rule_and_spares_a_quick_one,
    a_large_result_is_cancelled_by_its_rows_or_its_bytes,
    peak_memory_cancels_the_hog_and_spares_the_modest,
    a_rule_fires_once_on_a_statement_and_then_lets_the_next_be_tried,
);
