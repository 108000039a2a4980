//! MariaDB's own client suite, case by case, through a blind relay and through the proxy.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use crate::support::*;

const SUITE: &str = "mariadb-client-test";
const CASE_DEADLINE: Duration = Duration::from_secs(60);
const OLD_NONCE: &str =
    "it changes to an account that the proxy has never seen, with the nonce of its login";
/// The cases that can tell that their session has moved, each with the reason.
const SEE_A_MOVE: [(&str, &str); 4] = [
    ("test_change_user", OLD_NONCE),
    ("test_bug31669", OLD_NONCE),
    (
        "test_bug36004",
        "it reads @@warning_count, which a move loses",
    ),
    (
        "test_wl4166_3",
        "it expects the server to drop a warning while it prepares a statement again",
    ),
];

/// Cases change global settings and accounts, so each relay gets a server of its own.
async fn server() -> Server {
    let flags = [
        "--character-set-server=latin1",
        "--general-log",
        "--log-output=TABLE",
    ];
    let server = Server::start(Flavor::MariaDb, &flags).await;
    server.root().await.run("CREATE DATABASE test").await;
    server
}

async fn run_case(case: &str, server: &Server, relay: SocketAddr) -> Result<(), String> {
    let dir = scratch();
    let port = relay.port().to_string();
    let mut command = Command::new(SUITE);
    command
        .args([
            "--no-defaults",
            "--silent",
            "--silent",
            "--testcase",
            "--user=root",
        ])
        .args([
            "--host=127.0.0.1",
            "--port",
            &port,
            "--getopt-ll-test=25600M",
        ])
        .arg("--socket")
        .arg(server.socket())
        .arg("--vardir")
        .arg(dir.path())
        .arg(case)
        // A case that names no address must not reach a server that is installed on this machine.
        .env("MYSQL_UNIX_PORT", server.socket())
        .env("MYSQL_TCP_PORT", &port)
        .env("MYSQL_TMP_DIR", dir.path())
        .current_dir(dir.path());
    let outcome = match tokio::time::timeout(CASE_DEADLINE, run(&mut command)).await {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(output.stderr.trim().to_owned()),
        Err(_) => Err("hung".to_owned()),
    };
    // A failed case leaves its tables behind.
    let clean = "DROP DATABASE IF EXISTS client_test_db; DROP DATABASE IF EXISTS test; CREATE DATABASE test";
    server.root().await.run(clean).await;
    outcome
}

#[tokio::test]
#[ignore = "run by `make compat`"]
async fn the_mariadb_client_suite_passes_wherever_it_passes_through_haproxy() {
    let list = run(Command::new(SUITE).args(["--no-defaults", "--show-tests"]))
        .await
        .success();
    let cases: Vec<&str> = list
        .lines()
        .filter(|line| !line.is_empty() && !line.contains(' '))
        .collect();

    let (blind_server, our_server) = tokio::join!(server(), server());
    let haproxy = HaProxy::start(blind_server.address).await;
    let proxy = Launch::new(&our_server.url(&our_server.control()))
        .start()
        .await;

    let (mut blind_passes, mut our_passes, mut regressions) = (0, 0, Vec::new());
    for case in &cases {
        let (blind, ours) = tokio::join!(
            run_case(case, &blind_server, haproxy.address),
            run_case(case, &our_server, proxy.address),
        );
        blind_passes += usize::from(blind.is_ok());
        our_passes += usize::from(ours.is_ok());
        match (blind, ours) {
            (Ok(()), Ok(())) => {}
            (Ok(()), Err(_))
                if std::env::var_os("WLM_TEST_PARKING").is_some()
                    && let Some((_, why)) = SEE_A_MOVE.iter().find(|(name, _)| name == case) =>
            {
                println!("{case}: fails under parking, since {why}")
            }
            (Ok(()), Err(why)) => {
                println!("{case}: FAILS ONLY THROUGH THE PROXY: {why}");
                regressions.push(case);
            }
            (Err(_), Ok(())) => println!("{case}: fails only through HAProxy"),
            (Err(why), Err(_)) => println!(
                "{case}: fails through both: {:.150}",
                why.replace('\n', " ")
            ),
        }
    }
    println!(
        "of {} cases, {blind_passes} pass through HAProxy and {our_passes} through the proxy",
        cases.len()
    );
    assert!(
        blind_passes > cases.len() / 2,
        "the suite itself does not work here"
    );
    assert!(
        regressions.is_empty(),
        "only the proxy fails {regressions:?}"
    );
}
