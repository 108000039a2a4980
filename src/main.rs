//! The `wlm-proxy` command.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;
use wlm_proxy::config::Flags;
use wlm_proxy::ops;

/// Workload management for MySQL and MariaDB: a proxy that admits statements through rules and
/// resource-group queues.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten, next_help_heading = "Settings")]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Validate the settings, the groups file, the store, the server and the grants, and start nothing
    Check,
    /// Run `wlm` statements on the console of a running proxy
    Sql(ops::Script),
    /// Delete stored rules while the proxy is stopped, and print the statements that add them again
    DeleteRule(ops::DeleteRule),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("wlm-proxy: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Cli { command, flags }: Cli) -> anyhow::Result<()> {
    // Sessions have threads of their own. This runtime is for the watchdog, the console and HTTP.
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        match command {
            None => ops::serve(flags).await,
            Some(Command::Check) => ops::check(&flags).await,
            Some(Command::Sql(script)) => script.run(&flags).await,
            Some(Command::DeleteRule(command)) => command.run(&flags),
        }
    });
    // A TLS handshake that is still under way when the process exits can abort it. The wait is
    // bounded, since blocking work such as a name lookup may hang.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}
