//! The proxy's memory, descriptors and counts, during the load and after it.

use std::fs;
use std::time::Duration;

use tokio::time::sleep;

use super::Soak;
use crate::support::*;

/// In seconds. The first save of the history, after a minute, is the last thing to fill a cache.
const WARM_UP: usize = 120;

pub struct Vitals {
    descriptors_at_rest: usize,
    /// Resident bytes, each second.
    memory: Vec<u64>,
}

fn descriptors(proxy: &Proxy) -> usize {
    let open = fs::read_dir(format!("/proc/{}/fd", proxy.pid()));
    open.unwrap().count()
}

impl Vitals {
    /// With the operator's session open.
    pub async fn at_rest(proxy: &Proxy) -> Self {
        proxy.wlm("wlm status").await;
        Self {
            // The second control connection may be still to come.
            descriptors_at_rest: descriptors(proxy) + 1,
            memory: Vec::new(),
        }
    }

    pub async fn watch(&mut self, soak: &Soak<'_>) {
        // A client has at most two sessions, of two sockets each. Those that it has abandoned
        // end soon after.
        let most = self.descriptors_at_rest + 4 * soak.clients as usize + 20;
        while soak.goes_on() {
            let (memory, open) = (soak.proxy.memory("VmRSS"), descriptors(soak.proxy));
            assert!(open <= most, "{open} descriptors are open");
            let second = self.memory.len();
            if second.is_multiple_of(30) {
                println!("{second:4} s: {} KiB, {open} descriptors", memory >> 10);
            }
            self.memory.push(memory);
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn assert_back_at_rest(&self, db: &Db, proxy: &Proxy) {
        let on_the_server = format!(
            "SELECT 1 FROM {} WHERE user IN ('{}', '{}')",
            db.flavor.processlist(),
            db.app,
            db.bi
        );
        eventually("the server to have no client left", async || {
            db.rows(&on_the_server).await.is_empty()
        })
        .await;
        eventually("the operator's session to be the only one", async || {
            let status = proxy.wlm("wlm status").await;
            status.find("name", "sessions").unwrap().number("value") == 1
        })
        .await;
        eventually("the descriptors to be closed", async || {
            descriptors(proxy) <= self.descriptors_at_rest
        })
        .await;

        assert_eq!(proxy.wlm("wlm list_query").await.column("id"), [""; 0]);
        for group in proxy.wlm("wlm list_group").await.iter() {
            let counts = ["running", "queued", "memory"].map(|column| group.number(column));
            assert_eq!(counts, [0; 3], "{group:?}");
        }
    }

    /// Allows a tenth more at the end than halfway, as the allocator's heaps settle.
    pub fn assert_memory_is_flat(&self) {
        let (half, tenth) = (self.memory.len() / 2, self.memory.len() / 10);
        if half < WARM_UP {
            return println!("memory is not judged in less than {} s", 2 * WARM_UP);
        }
        let [middle, end] = [half, self.memory.len() - tenth].map(|from| {
            let samples = &self.memory[from..from + tenth];
            samples.iter().sum::<u64>() / tenth as u64
        });
        println!("{} KiB halfway, {} KiB at the end", middle >> 10, end >> 10);
        assert!(end <= middle + middle / 10, "memory is still growing");
    }
}
