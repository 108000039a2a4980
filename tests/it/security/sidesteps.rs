//! Packets that could make the proxy believe something other than what the server did.

use serde_json::json;

use super::*;

/// A proxy whose only slot is taken.
async fn jammed(db: &Db) -> (Proxy, Gate) {
    let groups = json!({
        "rootGroups": [
            {"name": "one", "hardConcurrencyLimit": 1, "maxQueued": 9},
            {"name": "free", "hardConcurrencyLimit": 9, "maxQueued": 9},
        ],
        "selectors": [{"user": db.bi.name, "group": "free"}, {"group": "one"}],
    });
    let proxy = db.proxy().groups(groups).start().await;
    let mut gate = db.gate().await;
    proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    (proxy, gate)
}

async fn queued(proxy: &Proxy, id: u32) {
    eventually("it to queue", async || {
        let live = proxy.wlm("wlm list_query").await;
        let found = live.find("id", &id.to_string());
        found.is_some_and(|row| &row["state"] == "queued")
    })
    .await;
}

async fn a_kill_that_the_server_never_allowed_dequeues_nobody(db: Db) {
    db.run("CREATE PROCEDURE p() BEGIN SELECT 1; SELECT 2; SELECT nothing; END")
        .await;
    let (proxy, gate) = jammed(&db).await;
    let waiter = proxy.connect(&db.app).await.start("DO SLEEP(0)");
    queued(&proxy, waiter.id).await;

    // Two results come before the error, as if the KILL had been the second.
    let mut other = proxy.raw(&db.bi).await;
    other.query("SET @q = 'CALL p()'; PREPARE s FROM @q").await;
    let reply = other
        .query(format!("EXECUTE s; KILL QUERY {}", waiter.id))
        .await;
    assert_eq!(last_error(&reply).code, 1054);
    gate.open().await;
    waiter.rows().await;
}

async fn a_name_that_a_procedure_may_have_prepared_again_needs_a_slot(db: Db) {
    db.run("CREATE PROCEDURE p() PREPARE s FROM 'DO SLEEP(0)'")
        .await;
    let (proxy, gate) = jammed(&db).await;
    let mut client = proxy.connect(&db.app).await;
    client.run("PREPARE s FROM 'SELECT 1'").await;
    assert_eq!(client.value("EXECUTE s").await, "1");
    gate.open().await;
    client.run("CALL p()").await;

    let mut gate = db.gate().await;
    proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    queued(&proxy, client.start("EXECUTE s").id).await;
}

async fn the_results_of_a_block_do_not_pass_for_those_of_later_statements(db: Db) {
    db.run("CREATE TABLE t (a INT)").await;
    let proxy = db.proxy().start().await;
    let predicate = format!("database={} && query_task_type=delete", db.name);
    proxy
        .wlm(&format!(
            "wlm add_rule name=keep action=kill predicate='{predicate}'"
        ))
        .await;
    let mut raw = proxy.raw(&db.app).await;
    let block = "BEGIN NOT ATOMIC SELECT 1; SELECT 2; INSERT INTO absent VALUES (1); END";
    let reply = raw.query(format!("{block}; USE elsewhere")).await;
    assert_eq!(last_error(&reply).code, 1146);
    assert_eq!(last_error(&raw.query("DELETE FROM t").await).code, 1317);
}

async fn a_malformed_chunk_does_not_put_replies_out_of_step(db: Db) {
    let proxy = db.proxy().start().await;
    let mut raw = proxy.raw(&db.app).await;
    let id = raw.prepare("SELECT ?").await.to_le_bytes();
    let chunk = [&[Command::COM_STMT_SEND_LONG_DATA as u8][..], &id].concat();
    let commands = [chunk, raw.query_payload("SELECT 'next'")];
    raw.write(&commands.map(|it| raw::frames(0, &it)).concat())
        .await;
    assert!(raw.receive().await.error().message.starts_with("wlm:"));
    assert_eq!(raw.reply().await[3].first_cell(), "next");
}

on_each_server!(
    a_kill_that_the_server_never_allowed_dequeues_nobody,
    a_name_that_a_procedure_may_have_prepared_again_needs_a_slot,
    a_malformed_chunk_does_not_put_replies_out_of_step,
);
on_mariadb!(the_results_of_a_block_do_not_pass_for_those_of_later_statements);
