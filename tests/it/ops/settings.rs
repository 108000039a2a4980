//! Flags, environment and file; `wlm-proxy check`; and the documents that describe them.

use std::fs;

use wlm_proxy::config::Settings;

use super::serverless;
use crate::support::*;

const SAMPLE: &str = include_str!("../../../docs/wlm-proxy.toml");
const REFERENCE: &str = include_str!("../../../docs/configuration.md");

on_each_server!(check_reports_the_server_and_the_grants);
on_mariadb!(the_password_can_come_from_the_environment_or_a_file);

/// The sample with its defaults switched on, and its examples too if asked.
fn sample(examples: bool) -> String {
    let mut text = String::new();
    for paragraph in SAMPLE.split("\n\n") {
        let wanted = examples || !paragraph.contains("# Example");
        for line in paragraph.lines() {
            let setting = line
                .strip_prefix('#')
                .filter(|rest| wanted && rest.starts_with(char::is_alphabetic));
            text += setting.unwrap_or(line);
            text += "\n";
        }
    }
    text
}

#[test]
fn the_sample_shows_the_real_defaults_and_examples_that_work() {
    assert_eq!(
        Settings::from_toml(&sample(false)).unwrap(),
        Settings::from_toml(SAMPLE).unwrap()
    );
    let examples = sample(true).replace("backend.password", "/dev/null");
    assert_eq!(
        Settings::from_toml(&examples).unwrap().groups_of("ann"),
        ["analysts"]
    );
}

#[tokio::test]
async fn the_sample_and_the_reference_have_every_setting_and_flag() {
    let sample: toml::Table = sample(true).parse().unwrap();
    for table in ["", "tls.", "limits."] {
        // The error for an unknown key lists the known ones.
        let error = Settings::from_toml(&format!("{table}unknown = 1"))
            .unwrap_err()
            .to_string();
        let keys: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        assert!(keys.len() >= 3, "{error}");
        let shown = sample
            .get(table.trim_end_matches('.'))
            .map_or(&sample, |it| it.as_table().unwrap());
        for key in keys {
            assert!(shown.contains_key(key), "the sample lacks {table}{key}");
            assert!(
                REFERENCE.contains(&format!("`{table}{key}")),
                "the reference lacks {table}{key}"
            );
        }
    }
    let help = run(binary().arg("--help")).await.success();
    let words = help
        .split([' ', '\n', '=', ']'])
        .filter(|word| !["--help", "--version"].contains(word));
    for word in words.filter(|word| word.starts_with("--") || word.starts_with("WLM_")) {
        assert!(REFERENCE.contains(word), "the reference lacks {word}");
    }
}

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let dir = scratch();
    let file = dir.path().join("wlm.toml");
    fs::write(&file, "\u{feff}console = 'from-file'\r\n").unwrap();
    let mut command = binary();
    command.args(["sql", "wlm status"]).env("WLM_CONFIG", &file);
    let beside_the_file = dir.path().join("from-file");
    assert!(
        run(&mut command)
            .await
            .failure()
            .contains(beside_the_file.to_str().unwrap())
    );
    command.env("WLM_CONSOLE", dir.path().join("from-env"));
    assert!(run(&mut command).await.failure().contains("from-env"));
    command.arg("--console").arg(dir.path().join("from-flag"));
    assert!(run(&mut command).await.failure().contains("from-flag"));
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why_and_keeps_the_password_to_itself() {
    assert!(
        run(&mut binary())
            .await
            .failure()
            .contains("--backend mysql://")
    );
    let help = run(binary()
        .arg("--help")
        .env("WLM_BACKEND", "mysql://wlm:wlm-secret@db"))
    .await;
    assert!(!help.success().contains("wlm-secret"));

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    for (launch, wanted) in [
        (
            serverless().args(["--http", &taken]),
            "cannot serve HTTP on",
        ),
        (serverless().args(["--listen", &taken]), "cannot listen on"),
        (
            serverless().config("\n[limits]\nrule = 1"),
            "config.toml:3:1: unknown field `rule`",
        ),
        (
            serverless().backend_options("ssl-ca=/no/ca.pem"),
            "ssl-ca /no/ca.pem",
        ),
        (
            serverless().backend_options("sslmode=required"),
            "unknown parameter 'sslmode'",
        ),
    ] {
        let error = launch.fail().await;
        assert!(
            error.contains(wanted) && !error.contains("wlm-secret"),
            "{error}"
        );
    }
}

async fn the_password_can_come_from_the_environment_or_a_file(db: Db) {
    let bare = || Launch::new(&format!("mysql://wlm@{}", db.server.address));
    assert!(bare().subcommand("check").await.stdout.contains("1045"));
    bare()
        .env("WLM_BACKEND_PASSWORD", "wlm-secret")
        .subcommand("check")
        .await
        .success();

    let dir = scratch();
    let file = dir.path().join("password");
    fs::write(&file, "wlm-secret\r\n").unwrap();
    bare()
        .config(&format!("backend_password_file = {file:?}"))
        .subcommand("check")
        .await
        .success();
}

async fn check_reports_the_server_and_the_grants(db: Db) {
    let launch = db.proxy();
    let report = launch.subcommand("check").await.success();
    assert!(
        report.contains(&db.value("SELECT @@version").await),
        "{report}"
    );
    assert!(!report.contains("warning"), "{report}");
    assert!(!launch.data_dir().exists());

    let ungranted = || db.proxy().backend(&db.server.url(&db.app));
    let report = ungranted().subcommand("check").await.success();
    assert!(
        report.contains(&format!("GRANT PROCESS ON *.* TO '{}'@'%'", db.app)),
        "{report}"
    );

    let timed = r#"{"rootGroups": [{"name": "g", "hardConcurrencyLimit": 1, "maxQueued": 1, "maxExecutionTime": "1s"}],
                    "selectors": [{"group": "g"}]}"#;
    db.proxy().groups(timed).subcommand("check").await.success();
    for (launch, wanted) in [
        (ungranted().groups(timed), "FAILED   grants"),
        (db.proxy().groups("{"), "FAILED   groups"),
        (
            db.proxy().config("tls = {cert = 'no.pem', key = 'no.key'}"),
            "FAILED   certificate",
        ),
        (serverless(), "FAILED   server"),
    ] {
        let output = launch.subcommand("check").await;
        assert!(output.stdout.contains(wanted), "{}", output.stdout);
        output.failure();
    }
}
