//! Each limit, just below and just past, in a proxy that dies if it takes too much memory.

mod bulk;
mod connections;
mod defaults;
mod policy;
mod statements;

use serde_json::json;

use crate::support::*;

const MIB: usize = 1 << 20;

/// `limits` are lines of the `[limits]` table.
fn capped(db: &Db, limits: &str) -> Launch {
    capped_at(db, limits, 512 * MIB)
}

fn capped_at(db: &Db, limits: &str, bytes: usize) -> Launch {
    db.proxy()
        .config(&format!("[limits]\n{limits}"))
        .under(["prlimit", &format!("--data={bytes}")])
}

fn one_slot() -> serde_json::Value {
    json!({
        "rootGroups": [{"name": "only", "hardConcurrencyLimit": 1, "maxQueued": 100}],
        "selectors": [{"group": "only"}],
    })
}

async fn listed(proxy: &Proxy, statements: usize) {
    let what = format!("{statements} live statements");
    eventually(&what, async || {
        proxy.wlm("wlm list_query").await.len() == statements
    })
    .await;
}

/// `start`, filled up to `length` bytes with a comment.
fn padded(start: &str, length: usize) -> String {
    format!("{start}/*{}*/", " ".repeat(length - start.len() - 4))
}

#[track_caller]
fn assert_names(error: &ServerError, limit: &str) {
    assert!(error.message.starts_with("wlm:"), "{error}");
    assert!(error.message.contains(limit), "{error}");
}

#[track_caller]
fn assert_grew_less(proxy: &Proxy, before: u64, bytes: usize) {
    // The kernel updates the peak lazily, so it can be seen to fall.
    let grown = proxy.memory("VmHWM").saturating_sub(before);
    assert!(grown < bytes as u64, "grew by {grown} bytes");
}
