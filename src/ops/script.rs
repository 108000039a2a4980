//! `wlm-proxy sql`: a client of the console, for hosts that have no mysql client.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, anyhow, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};

use super::render::{Grid, Layout};
use crate::config::Flags;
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

        // With these two limits given, the driver does not ask the console for them.
        let options = OptsBuilder::default()
            .socket(Some(
                path.to_str().context("the console's path is not UTF-8")?,
            ))
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800));
        let mut console = Conn::new(options).await.map_err(|error| {
            let hint = "run this as the proxy's user, with its --data-dir, --console or --config";
            anyhow!(
                "no proxy answers at {}: {}; {hint}",
                path.display(),
                explain(error)
            )
        })?;

        let usual = if io::stdout().is_terminal() {
            Layout::Table
        } else {
            Layout::Tsv
        };
        for statement in statements {
            let statement = str::from_utf8(statement)?.trim();
            let asked = statement.ends_with("\\G").then_some(Layout::Vertical);
            let grid = query(&mut console, statement)
                .await
                .map_err(|error| anyhow!(explain(error)))?;
            let shown = grid.render(asked.or(self.format).unwrap_or(usual));
            match io::stdout().write_all(shown.as_bytes()) {
                // The reader has seen enough, as `head` does; the statements still run.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
                written => written?,
            }
        }
        Ok(console.disconnect().await?)
    }
}

async fn query(console: &mut Conn, statement: &str) -> mysql_async::Result<Grid> {
    let mut reply = console.query_iter(statement).await?;
    let columns = reply
        .columns_ref()
        .iter()
        .map(|column| column.name_str().into())
        .collect();
    let cells = |row: Row| {
        (0..row.len())
            .map(|index| row.get(index).flatten())
            .collect()
    };
    let rows = reply.map(cells).await?;
    Ok(Grid { columns, rows })
}

/// The cause alone, which the driver wraps in layers that each repeat it.
fn explain(error: mysql_async::Error) -> String {
    match error {
        mysql_async::Error::Server(error) => {
            format!("ERROR {} ({}): {}", error.code, error.state, error.message)
        }
        mysql_async::Error::Io(mysql_async::IoError::Io(cause)) => cause.to_string(),
        error => error.to_string(),
    }
}
