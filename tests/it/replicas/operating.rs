//! What an operator sets and sees of replicas.

use crate::support::*;

async fn health_becomes(proxy: &Proxy, name: &str, wanted: &str) {
    eventually(wanted, async || {
        let servers = proxy.wlm("wlm list_server").await;
        servers
            .find("name", name)
            .is_some_and(|it| it["health"].contains(wanted))
    })
    .await;
}

async fn warnings(proxy: &Proxy) -> String {
    proxy.wlm("wlm status").await.column("value").join("\n")
}

async fn a_missing_grant_is_named_everywhere_and_its_remedy_works(cluster: Cluster) {
    let privileges = match cluster.flavor {
        Flavor::MariaDb => "BINLOG MONITOR, SLAVE MONITOR",
        Flavor::MySql => "REPLICATION CLIENT",
    };
    // An account that may cancel and sample, and no more.
    cluster
        .run(&format!("REVOKE {privileges} ON *.* FROM wlm"))
        .await;
    if cluster.flavor.is_mysql_5() {
        cluster.run("REVOKE SUPER ON *.* FROM wlm").await;
    }
    cluster.caught_up().await;
    let grant = format!("GRANT {privileges} ON *.* TO 'wlm'@'%'");
    let proxy = cluster.launch().http().start().await;
    health_becomes(&proxy, "r1", &grant).await;
    assert!(warnings(&proxy).await.contains(&grant));
    let check = proxy.launch().subcommand("check").await.stdout;
    assert!(
        check.contains("warning  replica      r1") && check.contains(&grant),
        "{check}"
    );
    let metrics = proxy.get("/metrics").await.body;
    assert!(
        metrics.contains("wlm_replica_in_use{replica=\"r1\"} 0"),
        "{metrics}"
    );
    assert!(!proxy.get("/state.json").await.body.contains("GRANT"));

    cluster.run(&grant).await;
    health_becomes(&proxy, "r1", "in use").await;
    proxy.logged("replica 'r1' is back in use").await;
    let check = proxy.launch().subcommand("check").await.success();
    assert!(check.contains("ok       replica      r1"), "{check}");
    let metrics = proxy.get("/metrics").await.body;
    assert!(
        metrics.contains("wlm_replica_lag_seconds{replica=\"r1\"}"),
        "{metrics}"
    );
}

async fn a_reload_adds_changes_and_removes_replicas(cluster: Cluster) {
    let mut proxy = cluster.proxy().config("").start().await;
    let reload = async |proxy: &Proxy, table: &str| {
        proxy.write_config(&format!("[replicas]\n{table}"));
        proxy.try_wlm("wlm reload").await
    };
    let url = cluster.replica().url();
    reload(&proxy, &format!("a = '{url}'")).await.unwrap();
    health_becomes(&proxy, "a", "in use").await;
    proxy.wlm("wlm add_group name=bi replicas=a").await;

    let error = reload(&proxy, &format!("a = '{url}?ssl-ca=/no/such'"))
        .await
        .unwrap_err();
    assert!(
        error.message.contains("replica 'a': cannot use ssl-ca"),
        "{error}"
    );
    let address = cluster.replica().address;
    reload(&proxy, &format!("a = 'mysql://dba:hunter2@{address}'"))
        .await
        .unwrap();
    health_becomes(&proxy, "a", "Access denied").await;
    reload(&proxy, &format!("a = 'mysql://dba:dba-secret@{address}'"))
        .await
        .unwrap();
    health_becomes(&proxy, "a", "in use").await;
    reload(&proxy, &format!("a = 'mysql://{}'", cluster.server.address))
        .await
        .unwrap();
    health_becomes(&proxy, "a", "it has the primary's own server id").await;
    assert!(!proxy.log().contains("hunter2") && !proxy.log().contains("secret"));

    reload(&proxy, "").await.unwrap();
    assert_eq!(
        proxy.wlm("wlm list_server").await.column("name"),
        ["primary"]
    );
    eventually("the replica's connections to close", async || {
        let table = cluster.flavor.processlist();
        let sql = format!("SELECT id FROM {table} WHERE user IN ('wlm', 'dba')");
        cluster.replica().run(&sql).await.is_empty()
    })
    .await;
    proxy.restart().await;
    let gone = "group 'bi' names the replica 'a', which is not configured";
    assert!(warnings(&proxy).await.contains(gone));
    assert!(
        proxy
            .launch()
            .subcommand("check")
            .await
            .success()
            .contains(gone)
    );
    proxy.wlm("wlm update_group name=bi max_queued=5").await;
}

async fn the_variable_names_replicas_and_help_hides_it(cluster: Cluster) {
    let words = format!(
        "a={} b=mysql://dba:dba-secret@{}",
        cluster.replica().url(),
        cluster.replica().address
    );
    let proxy = cluster.proxy().env("WLM_REPLICAS", &words).start().await;
    health_becomes(&proxy, "a", "in use").await;
    health_becomes(&proxy, "b", "in use").await;
    let help = run(binary().arg("--help").env("WLM_REPLICAS", &words))
        .await
        .success();
    assert!(
        help.contains("WLM_REPLICAS") && !help.contains("dba-secret"),
        "{help}"
    );
}

on_each_server!(a_missing_grant_is_named_everywhere_and_its_remedy_works);
on_mariadb!(
    a_reload_adds_changes_and_removes_replicas,
    the_variable_names_replicas_and_help_hides_it
);
