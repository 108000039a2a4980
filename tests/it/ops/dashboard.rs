//! The dashboard, over plain HTTP and in a browser.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use serde_json::Value;

use super::{has_tool, serverless};
use crate::support::*;

on_mariadb!(a_browser_shows_the_traffic_as_text_and_without_literals);

#[tokio::test]
async fn the_dashboard_answers_only_to_its_own_names() {
    let proxy = serverless()
        .http()
        .config("http_hosts = ['wlm.example.com']")
        .start()
        .await;
    for path in ["/", "/state.json"] {
        for host in [
            "localhost:1",
            "127.0.0.1",
            "[::1]:80",
            "WLM.example.com:8080",
        ] {
            let page = proxy.get_as(host, path).await;
            assert_eq!(page.status, 200, "{host}{path}");
            assert!(page.head.contains("default-src 'none'"));
        }
        for host in [
            "other.example.com",
            "localhost.example.com",
            "127.0.0.1.example.com",
            "",
        ] {
            let page = proxy.get_as(host, path).await;
            assert_eq!(page.status, 403, "{host}{path}");
            assert!(page.body.contains("http_hosts"));
        }
    }
    // Probes and scrapers come under whatever name the orchestrator gave the host.
    for path in ["/healthz", "/metrics"] {
        assert_eq!(proxy.get_as("pod-7", path).await.status, 200);
    }
    assert_eq!(proxy.get("/absent").await.status, 404);
    assert!(
        proxy
            .get("/state.json")
            .await
            .body
            .contains("The server is unreachable")
    );
}

async fn a_browser_shows_the_traffic_as_text_and_without_literals(db: Db) {
    let user = db.user("<i>u</i>").await;
    db.run("CREATE TABLE t (`<img src=x>` TEXT)").await;
    let proxy = db.proxy().http().start().await;
    for statement in [
        "wlm add_group name=all hard_concurrency_limit=7",
        "wlm add_group name='all.${USER}'",
        "wlm add_selector group='all.${USER}'",
        "wlm add_rule name=no_deletes action=kill predicate='sql like \"delete%private-literal%\"'",
        "wlm update_rule name=no_deletes priority=1",
    ] {
        proxy.wlm(statement).await;
    }
    let mut client = proxy.connect(&user).await;
    let select = "SELECT `<img src=x>` FROM t WHERE `<img src=x>` = 'private-literal'";
    client.run(select).await;
    client.error("DELETE FROM t WHERE 'private-literal'").await;

    let json = proxy.get("/state.json").await.body;
    assert!(
        !json.contains("private-literal") && !json.contains("secret"),
        "{json}"
    );
    let state: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(state["rules"][0]["hits"], "1");
    let hash = proxy.wlm(&format!("wlm calc_pattern_hash {select}")).await;
    assert_eq!(
        state["patterns"][0]["pattern_hash"],
        hash[0]["pattern_hash"]
    );

    if has_tool("chromium") {
        let page = render(&format!("http://{}/", proxy.http_address().await)).await;
        for shown in [
            ">Live<",
            " of 7<",
            "&lt;img src=x&gt;",
            "&lt;i&gt;u&lt;/i&gt;",
            ">no_deletes<",
            "<svg",
        ] {
            assert!(page.contains(shown), "no {shown} in {page}");
        }
        // Older browsers leave angle brackets as they are inside an attribute's quotes.
        let markup: String = page.split('"').step_by(2).collect();
        assert!(
            !markup.contains("<img") && !markup.contains("<i>"),
            "{page}"
        );
    }
}

/// The document once its scripts have run.
async fn render(url: &str) -> String {
    let profile = scratch();
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    // Chromium refuses to run as root with its sandbox on.
    if profile.path().metadata().unwrap().uid() == 0 {
        chromium.arg("--no-sandbox");
    }
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    run(chromium.args(["--virtual-time-budget=1000", "--dump-dom", url]))
        .await
        .success()
}
