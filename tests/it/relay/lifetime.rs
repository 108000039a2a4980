//! Statements and connections that the server, or another client, ends.

use super::*;

async fn ctrl_c_in_either_cli_stops_the_running_statement(db: Db) {
    let proxy = one_slot(&db, 0).start().await;
    let mut bystander = proxy.connect(&db.bi).await;
    for flavor in Flavor::installed() {
        eventually("the slot", async || {
            bystander.try_rows("DO SLEEP(0)").await.is_ok()
        })
        .await;
        bystander.ping().await.unwrap();
        let mut gate = db.gate().await;
        let cli = Process::spawn(proxy.cli(flavor, &db.app).args(["-e", &gate.sql()]));
        gate.reached_by(1).await;
        // The CLI logs in again and sends KILL QUERY with the id from its first greeting.
        cli.signal("INT");
        gate.reached_by(0).await;
        let output = cli.exited().await;
        assert!(output.status.code().is_some(), "{output:?}");
    }
}

async fn kill_query_spares_the_connection_and_needs_the_privilege(db: Db) {
    let proxy = one_slot(&db, 0).start().await;
    let mut gate = db.gate().await;
    let victim = proxy.connect(&db.app).await.start(&gate.sql());
    gate.reached_by(1).await;
    let kill = format!("KILL QUERY {}", victim.id);

    assert_eq!(proxy.connect(&db.bi).await.error(&kill).await.code, 1095);
    assert_eq!(gate.waiting().await, 1);
    proxy.connect(&db.app).await.run(&kill).await;
    let (mut victim, _) = victim.finish().await;
    assert_eq!(victim.value("SELECT 'alive'").await, "alive");
}

async fn a_lost_server_connection_closes_the_client_and_nothing_is_replayed(db: Db) {
    db.run("CREATE TABLE runs (a INT) ENGINE=MyISAM").await;
    let proxy = one_slot(&db, 10).start().await;
    let mut gate = db.gate().await;
    let mut raw = proxy.raw(&db.app).await;
    raw.send_query(format!("INSERT INTO runs VALUES (1); {}", gate.sql()))
        .await;
    gate.reached_by(1).await;

    db.run(&format!("KILL CONNECTION {}", raw.id())).await;
    raw.until_closed().await;
    gate.open().await;
    assert_eq!(
        proxy
            .connect(&db.app)
            .await
            .value("SELECT COUNT(*) FROM runs")
            .await,
        "1"
    );
}

async fn an_idle_session_ends_as_the_server_ends_it(db: Db) {
    let proxy = db.proxy().start().await;
    let last_words = async |endpoint: &Endpoint| {
        let mut raw = endpoint.raw(&db.app).await;
        succeeded(raw.query("SET wait_timeout = 1").await);
        raw.until_closed().await
    };
    let direct = db.direct();
    let (direct, proxied) = tokio::join!(last_words(&direct), last_words(&proxy));
    assert_eq!(proxied, direct);
    assert_eq!(direct.is_empty(), db.flavor == Flavor::MariaDb);
}

/// Takes the only slot, and queues a statement of `waiter` behind it.
async fn queue_behind_a_gate(db: &Db, proxy: &Proxy, waiter: &mut Raw, first: &str) -> Gate {
    let mut gate = db.gate().await;
    proxy.connect(&db.bi).await.start(&gate.sql());
    gate.reached_by(1).await;
    waiter
        .write(&pipelined(&[
            waiter.query_payload(first),
            waiter.query_payload("DO SLEEP(0)"),
        ]))
        .await;
    succeeded(waiter.reply().await);
    let id = waiter.id().to_string();
    let listed = async || proxy.wlm("wlm list_query").await.find("id", &id).is_some();
    eventually("the statement to queue", listed).await;
    gate
}

async fn a_wait_in_the_queue_may_outlast_wait_timeout(db: Db) {
    let proxy = one_slot(&db, 10).start().await;
    let mut waiter = proxy.raw(&db.app).await;
    let gate = queue_behind_a_gate(&db, &proxy, &mut waiter, "SET wait_timeout = 3").await;

    let mut clock = db.direct().raw(&db.app).await;
    succeeded(clock.query("SET wait_timeout = 4").await);
    clock.until_closed().await;
    gate.open().await;
    assert!(waiter.reply().await[0].is_ok());
    assert_eq!(waiter.value("SELECT 'next'").await, "next");
}

async fn a_queued_client_is_closed_when_its_server_connection_is(db: Db) {
    let proxy = one_slot(&db, 10).start().await;
    let mut waiter = proxy.raw(&db.app).await;
    let _gate = queue_behind_a_gate(&db, &proxy, &mut waiter, "SET @a = 1").await;
    db.run(&format!("KILL CONNECTION {}", waiter.id())).await;
    assert!(waiter.until_closed().await.iter().all(Packet::is_error));
}

on_each_server!(
    ctrl_c_in_either_cli_stops_the_running_statement,
    kill_query_spares_the_connection_and_needs_the_privilege,
    a_lost_server_connection_closes_the_client_and_nothing_is_replayed,
    an_idle_session_ends_as_the_server_ends_it,
    a_wait_in_the_queue_may_outlast_wait_timeout,
    a_queued_client_is_closed_when_its_server_connection_is,
);
