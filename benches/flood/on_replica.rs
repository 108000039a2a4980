//! The flood with a replica to take it. The replica and the report clients have one core, and the
//! primary, the proxy and OLTP another.

use std::process::Command;

use crate::cases::{Bench, FLOOD_COLUMNS};
use crate::measure::{Way, verdict};
use crate::support::*;

/// `cores` as taskset reads them.
async fn confine(pid: u32, cores: &str) {
    let mut taskset = Command::new("taskset");
    taskset.args([
        "--all-tasks",
        "--cpu-list",
        "--pid",
        cores,
        &pid.to_string(),
    ]);
    run(&mut taskset).await.success();
}

impl Bench<'_> {
    /// `cluster` is that of this bench's database.
    pub async fn on_replica(&self, cluster: &Cluster) {
        let all = format!(
            "0-{}",
            std::thread::available_parallelism().unwrap().get() - 1
        );
        let (primary, replica, own) = (
            cluster.server.pid(),
            cluster.replica().pid(),
            std::process::id(),
        );
        let run = async |way: Way| {
            cluster.caught_up().await;
            if way == Way::Protected {
                let (endpoint, _proxy) = way.open(self.db).await;
                return self.one_flood(way, &endpoint, async |_| ()).await;
            }
            let proxy = cluster.launch().start().await;
            proxy.wlm("wlm enable_protection replicas=r1").await;
            // On MySQL this login teaches the proxy the account's password.
            Conn::new(proxy.tls_opts(&self.db.app)).await.unwrap();
            for (pid, core) in [
                (primary, "0"),
                (proxy.pid(), "0"),
                (replica, "1"),
                (own, "1"),
            ] {
                confine(pid, core).await;
            }
            let figures = self
                .one_flood(way, &proxy, async |oltp| confine(oltp, "0").await)
                .await;
            eventually("the reports to stop", async || {
                proxy.wlm("wlm list_query").await.is_empty()
            })
            .await;
            for pid in [primary, replica, own] {
                confine(pid, &all).await;
            }
            figures
        };
        let medians = self
            .plan
            .measure(&[Way::Protected, Way::Replica], FLOOD_COLUMNS, run)
            .await;
        if let (Some([.., in_lane]), Some([_, kept, .., reports])) =
            (medians.of(Way::Protected), medians.of(Way::Replica))
        {
            verdict("OLTP keeps at least 95%", kept >= 95.0);
            verdict(
                "as many reports finish as in the primary's lane",
                reports >= in_lane,
            );
        }
    }
}
