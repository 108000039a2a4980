//! `wlm enable_protection replicas=…`.

use crate::support::*;

const REPORT: &str = "SELECT SLEEP(600) FROM t";

/// Waits until `list_query` has just these states and groups, in any order.
async fn queries_become(proxy: &Proxy, user: &User, wanted: &[(&str, &str)]) -> Rows {
    let mut wanted = Vec::from_iter(
        wanted
            .iter()
            .map(|(state, server)| format!("{state} default_long.{server}.{user}")),
    );
    wanted.sort();
    eventually_some(&format!("{wanted:?}"), async || {
        let queries = proxy.wlm("wlm list_query").await;
        let words = |it: &Row| format!("{} {}", &it["state"], &it["resource_group"]);
        let mut found = Vec::from_iter(queries.iter().map(words));
        found.sort();
        (found == wanted).then_some(queries)
    })
    .await
}

async fn each_server_has_its_own_limit_and_is_charged_for_what_it_runs(flavor: Flavor) {
    let cluster = Cluster::start(flavor, 2).await;
    cluster
        .run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)")
        .await;
    cluster.caught_up().await;
    let (proxy, app) = (cluster.launch().http().start().await, &cluster.app);
    proxy.wlm("wlm enable_protection replicas=*").await;
    proxy
        .wlm("wlm update_group name='default_long.${SERVER}' hard_concurrency_limit=1")
        .await;
    let mut reports = Vec::new();
    let mut send = async |setup: &str| {
        let mut conn = Conn::new(proxy.tls_opts(app)).await.unwrap();
        conn.run(setup).await;
        reports.push(conn.start(REPORT));
    };

    // A new pattern gets its trial on the primary, and turns out long there.
    send("SET @a = 1").await;
    let mut wanted = vec![("running", "primary")];
    queries_become(&proxy, app, &wanted).await;
    let explain = format!("wlm explain user={app} database={} {REPORT}", cluster.name);
    let server = async || {
        let rows = proxy.wlm(&explain).await;
        rows.find("name", "server").unwrap()["value"].to_owned()
    };
    eventually("both replicas to be in use", async || {
        proxy.wlm("wlm list_server").await.column("health")[1..] == ["in use"; 2]
    })
    .await;
    assert_eq!(server().await, "r1");

    for _ in 0..4 {
        send("SET @a = 1").await;
    }
    wanted.extend(
        ["r1", "r2"]
            .map(|it| [("running", it), ("queued", it)])
            .concat(),
    );
    let queries = queries_become(&proxy, app, &wanted).await;
    for query in queries.iter().filter(|it| &it["state"] == "running") {
        assert!(query["resource_group"].contains(&format!(".{}.", &query["server"])));
    }
    let servers = proxy.wlm("wlm list_server").await;
    assert_eq!(servers.column("running"), ["1"; 3]);
    assert_eq!(servers.column("max_connections"), ["1000"; 3]);
    let metrics = proxy.get("/metrics").await.body;
    assert!(
        metrics.contains("wlm_replica_queries_total{replica=\"r2\"} 1"),
        "{metrics}"
    );

    // What cannot run on a replica waits for the primary's slot, and not for a replica's.
    send("SET autocommit = 0").await;
    wanted.push(("queued", "primary"));
    let queries = queries_become(&proxy, app, &wanted).await;
    assert!(
        queries
            .find("not_on_replica", "autocommit is off")
            .is_some()
    );

    // The waiters of a replica that is left out go to the other.
    cluster.replicas[1].run("SET GLOBAL read_only = 0").await;
    wanted[4] = ("queued", "r1");
    queries_become(&proxy, app, &wanted).await;
}

async fn a_statement_that_a_replica_cannot_take_queues_again_for_the_primary(cluster: Cluster) {
    cluster.run("CREATE TABLE base (a INT); INSERT INTO base VALUES (1); CREATE VIEW t AS SELECT * FROM base").await;
    cluster.caught_up().await;
    let (proxy, app) = (cluster.launch().start().await, &cluster.app);
    proxy.wlm("wlm enable_protection replicas=r1").await;
    proxy
        .wlm("wlm update_group name='default_long.${SERVER}' hard_concurrency_limit=1")
        .await;
    let send = async || Conn::new(proxy.tls_opts(app)).await.unwrap().start(REPORT);
    let first = send().await;
    let running = queries_become(&proxy, app, &[("running", "primary")]).await;

    let _second = send().await;
    eventually("the view to be found out", async || {
        let queries = proxy.wlm("wlm list_query").await;
        let reasons = queries.iter().filter_map(|it| it.get("not_on_replica"));
        reasons.into_iter().any(|it| it.contains("view"))
    })
    .await;
    queries_become(
        &proxy,
        app,
        &[("running", "primary"), ("queued", "primary")],
    )
    .await;

    let kill = format!("KILL QUERY {}", &running[0]["id"]);
    proxy.connect(app).await.run(&kill).await;
    let _ = first.finish().await;
    queries_become(&proxy, app, &[("running", "primary")]).await;
    let groups = proxy.wlm("wlm list_group").await;
    assert_eq!(
        &groups.find("name", "default_long").unwrap()["running"],
        "1"
    );
}

async fn replicas_come_and_go_and_the_lane_keeps_its_tuning(db: Db) {
    let proxy = db
        .proxy()
        .args([
            "--replica",
            &format!("r1=mysql://127.0.0.1:{}", free_port()),
        ])
        .start()
        .await;
    let export = async || proxy.wlm("wlm export").await.column("statement").join("\n");
    let bare = export().await;
    proxy.wlm("wlm enable_protection").await;
    proxy
        .wlm("wlm update_group name=default_long max_queued=7")
        .await;
    let plain = export().await;

    proxy.wlm("wlm enable_protection replicas=r1").await;
    proxy.wlm("wlm enable_protection fair_by=database").await;
    let per_server = export().await;
    for part in [
        "max_queued=7",
        "replicas=r1",
        "default_long.${SERVER}.${DATABASE}",
    ] {
        assert!(per_server.contains(part), "{per_server}");
    }
    assert_eq!(per_server.matches("adaptive_concurrency").count(), 1);
    let error = proxy
        .try_wlm("wlm enable_protection replicas=r9")
        .await
        .unwrap_err();
    assert!(error.message.contains("r9"), "{error}");

    proxy
        .wlm("wlm enable_protection replicas=null fair_by=user")
        .await;
    assert_eq!(export().await, plain);
    proxy.wlm("wlm enable_protection replicas=*").await;
    proxy.wlm("wlm disable_protection").await;
    assert_eq!(export().await, bare);
}

on_each_server!(
    each_server_has_its_own_limit_and_is_charged_for_what_it_runs,
    a_statement_that_a_replica_cannot_take_queues_again_for_the_primary,
    replicas_come_and_go_and_the_lane_keeps_its_tuning,
);
