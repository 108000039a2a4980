//! The `wlm-proxy` command.

use clap::{Parser, Subcommand};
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
    /// Validate the settings, the groups file, the server and the grants, and start nothing
    Check,
    /// Run `wlm` statements on the console of a running proxy
    Sql(ops::Script),
}

// Sessions have threads of their own. This runtime is for the watchdog, the console and HTTP.
#[tokio::main(worker_threads = 1)]
async fn main() {
    let Cli { command, flags } = Cli::parse();
    let outcome = match command {
        None => ops::serve(flags).await,
        Some(Command::Check) => ops::check(&flags).await,
        Some(Command::Sql(script)) => script.run(&flags).await,
    };
    if let Err(error) = &outcome {
        eprintln!("wlm-proxy: {error:#}");
    }
    // Returning would wait for blocking work, such as a name lookup that hangs.
    std::process::exit(outcome.is_err().into())
}
