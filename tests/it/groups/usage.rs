use super::*;

/// Starts statements until one has to wait, and returns it with what it waits for.
async fn first_to_wait(db: &Db, proxy: &Proxy) -> (Pending, String) {
    eventually("a limit to be reached", async || {
        proxy
            .wlm("wlm list_group")
            .await
            .find("name", "g")
            .unwrap()
            .get("limit_reached")
            .is_some()
    })
    .await;
    let waiter = proxy.connect(&db.bi).await.start("SELECT SLEEP(0)");
    let waits_for = eventually_some("a waiter", async || {
        Some(proxy.wlm("wlm list_query").await.find("state", "queued")?["waits_for"].to_owned())
    });
    (waiter, waits_for.await)
}

async fn a_memory_hog_makes_its_group_queue(db: Db) {
    db.run(
        "CREATE TABLE t (a VARCHAR(250)); INSERT INTO t VALUES (REPEAT('x', 250));
         INSERT INTO t SELECT t.a FROM t, (SELECT 1 UNION SELECT 2 UNION SELECT 3) x, (SELECT 1 UNION SELECT 2) y;
         INSERT INTO t SELECT t.a FROM t, t b, t c, t d, t e",
    )
    .await;
    let proxy = limited(&db, "soft_memory_limit=2MB").await;
    let gate = db.gate().await;
    let mut hog = proxy.connect(&db.bi).await;
    hog.run("SET sort_buffer_size = 64 << 20").await;
    // The sort buffer is full by the time that the first sorted row meets the gate.
    let sql = format!(
        "SELECT a, {} FROM (SELECT a FROM t ORDER BY a LIMIT 20000) sorted LIMIT 1",
        gate.expression()
    );
    let hog = hog.start(&sql);

    let (waiter, waits_for) = first_to_wait(&db, &proxy).await;
    assert!(waits_for.contains("soft_memory_limit"), "{waits_for}");
    gate.open().await;
    hog.rows().await;
    assert_eq!(waiter.rows().await.value(), "0");
    assert_eq!(figure(&proxy, "g", "memory").await, 0);
}

async fn a_cpu_hog_makes_its_group_queue_and_a_sleeper_does_not(db: Db) {
    let proxy = db.proxy().groups(serde_json::json!({
        "rootGroups": [{"name": "g", "hardConcurrencyLimit": 9, "maxQueued": 9, "hardCpuLimit": "1s"}],
        "selectors": [{"group": "g"}],
        "cpuQuotaPeriod": "1h",
    }));
    let proxy = proxy.start().await;
    let mut bi = proxy.connect(&db.bi).await;
    bi.run("SELECT SLEEP(1.5)").await;
    assert!(figure(&proxy, "g", "cpu_ms").await < 1000);

    let id = bi.id();
    let hog = bi.start("SELECT BENCHMARK(100000000000, SHA2('x', 256))");
    let (_waiter, waits_for) = first_to_wait(&db, &proxy).await;
    assert!(waits_for.contains("hard_cpu_limit"), "{waits_for}");
    // Limits never stop a running statement.
    assert!(db.running(id).await.is_some());
    db.run(&format!("KILL QUERY {id}")).await;
    let _ = hog.finish().await;
}

on_each_server!(
    a_memory_hog_makes_its_group_queue,
    a_cpu_hog_makes_its_group_queue_and_a_sleeper_does_not
);
