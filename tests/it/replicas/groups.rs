//! The replica keys of a group.

use crate::support::*;

async fn wlm_refuses_what_could_not_work_and_exports_the_rest(cluster: Cluster) {
    let mut proxy = cluster.launch().start().await;
    for (keys, wanted) in [
        (
            "replicas='r1,r9'",
            "the replica 'r9', which is not configured; the replicas are r1",
        ),
        ("replicas='r1,*'", "expected *, none or names"),
        ("replica_only=true", "needs replicas"),
        (
            "replicas=r1 read_your_writes=mine",
            "not one of account, session, none",
        ),
        ("pause_at_replica_lag=10ms", "at least 500ms"),
    ] {
        let error = proxy
            .try_wlm(&format!("wlm add_group name=bi {keys}"))
            .await
            .unwrap_err();
        assert!(error.message.contains(wanted), "{keys}: {error}");
    }
    proxy
        .wlm("wlm add_group name=bi replicas='*' max_replica_lag=2s replica_only=true")
        .await;
    proxy.restart().await;
    let groups = proxy.wlm("wlm list_group").await;
    let bi = groups.iter().find(|it| &it["name"] == "bi").unwrap();
    let shown = ["replicas", "max_replica_lag_ms", "replica_only"].map(|key| &bi[key]);
    assert_eq!(shown, ["*", "2000", "1"]);
    let export = format!("{:?}", proxy.wlm("wlm export").await);
    assert!(export.contains("max_replica_lag=2s"), "{export}");
}

on_mariadb!(wlm_refuses_what_could_not_work_and_exports_the_rest);
