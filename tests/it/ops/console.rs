//! The console socket and `wlm-proxy sql`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::{serverless, sql};
use crate::support::*;

on_mariadb!(the_console_clears_a_jam_on_a_full_server);

#[tokio::test]
async fn both_clis_and_a_driver_reach_the_console_while_the_server_is_down() {
    let proxy = serverless().start().await;
    let mode = fs::metadata(proxy.console_path())
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);

    for flavor in Flavor::installed() {
        let name = flavor.name();
        let mut cli = Command::new(flavor.tool(""));
        cli.args(["--no-defaults", "--force", "--socket"])
            .arg(proxy.console_path());
        let script = format!(
            "wlm add_rule name={name} action=log predicate='user=é'; SELECT 1; wlm list_rule name={name};"
        );
        let output = run_with_input(
            cli.args(["--default-character-set=utf8mb4", "shop"]),
            script,
        )
        .await;
        assert!(
            output
                .stdout
                .contains(&format!("insert rule '{name}' success")),
            "{}",
            output.stderr
        );
        assert!(
            output.stdout.contains("\"é\"") && output.stdout.contains("\tconsole\t"),
            "{}",
            output.stdout
        );
        assert!(output.stderr.contains("expected wlm"), "{}", output.stderr);
    }

    let mut driver = proxy.console().await;
    driver.run("SET NAMES utf8mb4").await;
    assert_eq!(driver.error("SET GLOBAL read_only = 1").await.code, 1064);
    assert_eq!(driver.error("wlm pause; wlm status").await.code, 1064);
    assert_eq!(driver.error("wlm delete_rule id=99").await.code, 1210);
    let status = driver.rows("wlm status").await;
    assert_eq!(&status.find("name", "paused").unwrap()["value"], "no");
    assert!(status.find("name", "server").unwrap()["value"].starts_with("unreachable"));
    let prepared: Option<(String, i64)> = driver
        .exec_first("wlm calc_pattern_hash SELECT 1", ())
        .await
        .unwrap();
    let text = driver.rows("wlm calc_pattern_hash SELECT 2").await;
    assert_eq!(prepared.unwrap().1, text[0].number("pattern_hash"));
}

#[tokio::test]
async fn an_export_fed_to_an_empty_proxy_rebuilds_it() {
    let (first, second) = (serverless().start().await, serverless().start().await);
    let script = "\u{feff}-- groups\r\nwlm add_group name=bi hard_concurrency_limit=2;\r\n\
                  wlm add_selector group=bi user='bi_\\d+';\r\n\
                  wlm add_rule name=r action=kill description='it''s; a\\n\\\\test' predicate='sql regexp \"\\s;é\"'\r\n";
    run_with_input(&mut sql(&first), script).await.success();
    let export = async |proxy| {
        run(sql(proxy).args(["--format", "raw", "wlm export"]))
            .await
            .success()
    };
    let saved = export(&first).await;
    assert!(
        saved.contains("add_selector") && saved.contains("add_rule"),
        "{saved}"
    );
    run_with_input(&mut sql(&second), &saved).await.success();
    assert_eq!(export(&second).await, saved);
}

#[tokio::test]
async fn a_script_tells_null_from_empty_and_takes_a_row_of_several_frames() {
    let proxy = serverless()
        .config("limits.wlm_statement = '32MB'")
        .start()
        .await;
    let description = "d".repeat(17 << 20);
    let rule = "action=log predicate='user=x'";
    let script = format!(
        "wlm add_rule name=a {rule}; wlm add_rule name=b {rule} description={description}; wlm list_rule"
    );
    let output = run_with_input(sql(&proxy).args(["--format", "raw"]), script)
        .await
        .success();
    let rows = Vec::from_iter(
        output
            .lines()
            .skip(2)
            .map(|line| Vec::from_iter(line.split('\t'))),
    );
    assert_eq!([rows[0][2], rows[0][9]], ["NULL", ""]);
    assert!(rows[1][2] == description && rows[1][3] == "QUERY");
}

#[tokio::test]
async fn a_script_stops_at_its_first_error() {
    let proxy = serverless().start().await;
    let output =
        run(sql(&proxy).arg("wlm add_group name=a; wlm lsit_rule; wlm add_group name=b")).await;
    assert!(output.failure().contains("ERROR 1064 (42000): wlm:"));
    let export = run(sql(&proxy).arg("wlm export\\G")).await.success();
    assert!(
        export.contains("statement: wlm add_group name=a") && !export.contains("name=b"),
        "{export}"
    );
    assert!(
        run(sql(&proxy).arg(" "))
            .await
            .failure()
            .contains("no statement")
    );
}

#[tokio::test]
async fn statements_that_end_in_backslash_g_each_get_their_reply() {
    let proxy = serverless().start().await;
    let script = "wlm add_group name=a\\G wlm add_group name=b\\G";
    let error = proxy.console().await.error(script).await;
    assert!(error.message.contains("one statement at a time"), "{error}");
    let script = format!("SET NAMES utf8mb4; {script}");
    let output = run(sql(&proxy).arg(script)).await.success();
    assert!(output.contains("'a'") && output.contains("'b'"), "{output}");
}

#[tokio::test]
async fn only_a_dead_socket_is_replaced() {
    let mut proxy = serverless().start().await;
    let rival = serverless().args(["--console".as_ref(), proxy.console_path().as_os_str()]);
    assert!(rival.fail().await.contains("cannot open the console"));
    run(sql(&proxy).arg("wlm status")).await.success();

    proxy.kill();
    assert!(
        run(sql(&proxy).arg("wlm status"))
            .await
            .failure()
            .contains("no proxy answers at")
    );
    proxy.restart().await;
    run(sql(&proxy).arg("wlm status")).await.success();

    proxy.stop().await;
    assert!(!proxy.console_path().exists());
    fs::write(proxy.console_path(), "precious").unwrap();
    assert!(
        proxy
            .launch()
            .fail()
            .await
            .contains("cannot open the console")
    );
    assert_eq!(fs::read(proxy.console_path()).unwrap(), b"precious");
}

async fn the_console_clears_a_jam_on_a_full_server(flavor: Flavor) {
    let db = Db::private(flavor, &["--max-connections=10"]).await;
    let proxy = db.proxy().start().await;
    let lanes = "SELECT 1 FROM information_schema.processlist WHERE user = 'wlm'";
    eventually("both control connections", async || {
        db.rows(lanes).await.len() == 2
    })
    .await;
    let mut jam = Vec::new();
    while let Ok(conn) = proxy.try_connect(&db.bi).await {
        jam.push(conn.start("SELECT SLEEP(600)"));
    }
    let mut console = proxy.console().await;
    eventually("the jam", async || {
        console.rows("wlm list_query").await.len() == jam.len()
    })
    .await;
    assert!(!jam.is_empty());
    console
        .run(&format!(
            "wlm add_rule name=clear action=kill predicate='user={}'",
            db.bi
        ))
        .await;
    for statement in jam {
        assert_eq!(statement.error().await.code, 1317);
    }
}
