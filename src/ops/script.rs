//! `wlm-proxy sql`: a client of the console, for hosts that have no mysql client.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};

use super::render::{Layout, render};
use crate::backend::{self, Dialer, ServerConnection};
use crate::config::{BackendUrl, Endpoint, Flags};
use crate::sql::Dialect;
use crate::wlm;

#[derive(clap::Args)]
pub struct Script {
    /// One or more statements, separated by `;`. Without it they are read from standard input
    statements: Option<String>,

    /// How to print replies [default: table on a terminal, otherwise tsv]
    #[arg(long, value_name = "FORMAT")]
    format: Option<Layout>,
}

impl Script {
    /// Stops at the first statement that fails.
    pub async fn run(self, flags: &Flags) -> anyhow::Result<()> {
        let path = flags.console()?;
        let text = match self.statements {
            Some(text) => text,
            None => io::read_to_string(io::stdin()).context("cannot read standard input")?,
        };
        let statements: Vec<_> = wlm::split(text.as_bytes(), Dialect::default()).collect();
        ensure!(
            !statements.is_empty(),
            "there is no statement to run; try 'wlm help'"
        );

        let mut console = connect(&path).await.map_err(|error| {
            let hint = "run this as the proxy's user, with its --data-dir, --console or --config";
            anyhow!("no proxy answers at {}: {error}; {hint}", path.display())
        })?;

        let usual = if io::stdout().is_terminal() {
            Layout::Table
        } else {
            Layout::Tsv
        };
        for statement in statements {
            let statement = str::from_utf8(statement)?.trim();
            let asked = statement.ends_with("\\G").then_some(Layout::Vertical);
            let reply = console.result_set(statement).await;
            let reply = reply
                .map_err(|fault| anyhow!("the console at {}: {}", path.display(), fault.cause))?;
            let result = reply.map_err(|error| {
                anyhow!("ERROR {} ({}): {}", error.code, error.state, error.message)
            })?;
            let shown = render(&result, asked.or(self.format).unwrap_or(usual));
            match io::stdout().write_all(shown.as_bytes()) {
                // The reader has seen enough, as `head` does; the statements still run.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                written => written?,
            }
        }
        console.quit().await;
        Ok(())
    }
}

/// The console takes any name, and no password.
async fn connect(socket: &Path) -> anyhow::Result<ServerConnection> {
    let url = BackendUrl {
        endpoint: Endpoint::Socket(socket.into()),
        .."mysql://console@localhost"
            .parse()
            .map_err(anyhow::Error::msg)?
    };
    Ok(backend::connect(Dialer::new(&url)?).await?)
}
