//! Running the proxy: settings, the control connection, the console, signals, logs and HTTP.

mod check;
mod console;
mod control;
mod dashboard;
mod http;
mod lifecycle;
mod metrics;
mod proxy_protocol;
mod settings;

use std::process::{Command, Stdio};

use crate::support::*;

/// A proxy whose server is down.
fn serverless() -> Launch {
    Launch::new(&format!("mysql://wlm:wlm-secret@127.0.0.1:{}", free_port()))
}

/// `wlm-proxy sql` for this proxy's console; add the statements or feed it input.
fn sql(proxy: &Proxy) -> Command {
    let mut command = binary();
    command.arg("sql").arg("--data-dir").arg(proxy.data_dir());
    command
}

fn has_tool(name: &str) -> bool {
    let mut command = Command::new(name);
    let found = command
        .arg("--version")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok();
    if !found {
        skip_without(name);
    }
    found
}

/// The value of one series, such as `wlm_paused` or `wlm_group_queued{group="bi"}`.
async fn metric(proxy: &Proxy, series: &str) -> Option<f64> {
    let page = proxy.get("/metrics").await.body.replace("{}", "");
    let value = |line: &str| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok();
    page.lines().find_map(value)
}

async fn metric_reaches(proxy: &Proxy, series: &str, value: f64) {
    let what = format!("{series} to be {value}");
    eventually(&what, async || metric(proxy, series).await == Some(value)).await;
}
