//! Apache Superset, in a group that runs on a replica.

use std::path::Path;
use std::process::Command;

use crate::replicas::place::proxy_with;
use crate::support::*;

async fn sql_lab_and_charts_run_on_the_replica(cluster: Cluster) {
    let proxy = proxy_with(&cluster, "replicas=* replica_only=true").await;
    cluster
        .run("CREATE VIEW seen AS SELECT name FROM place")
        .await;
    cluster.caught_up().await;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients/superset/run");
    let clients = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("clients");
    let mut command = Command::new(script);
    command
        .env("CLIENTS", clients)
        .env("DB_HOST", proxy.address.ip().to_string())
        .env("DB_PORT", proxy.address.port().to_string())
        .env("DB_USER", &cluster.bi.name)
        .env("DB_PASSWORD", &cluster.bi.password)
        .env("DB_NAME", &cluster.name);
    // On a busy machine it takes longer than `run` would wait.
    let output = tokio::task::spawn_blocking(move || command.output());
    let output = output.await.unwrap().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let shown = String::from_utf8_lossy(&output.stdout);
    for line in [
        "tables: place seen",
        "SQL Lab: [{'name': 'r1'}]",
        "SQL Lab, a script: [{'name': 'r1', 'a': 1}]",
        "it would run on a replica, which takes only reads",
        "chart of place: [{'name': 'r1', 'count': 1}]",
        "chart of seen: [{'name': 'r1', 'count': 1}]",
    ] {
        assert!(shown.contains(line), "no {line:?} in:\n{shown}");
    }
    assert_eq!(cluster.value("SELECT name FROM place").await, "primary");
}

#[test]
#[ignore = "run by `make compat`"]
fn on_mariadb() {
    run_test(Flavor::MariaDb, sql_lab_and_charts_run_on_the_replica);
}

#[test]
#[ignore = "run by `make compat`"]
fn on_mysql() {
    run_test(Flavor::MySql, sql_lab_and_charts_run_on_the_replica);
}
