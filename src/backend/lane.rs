//! One logged-in control connection, with what was learnt when it was opened.

use super::connection::Connection;
use super::facts::{Run, one_row};
use super::grants::Evidence;
use super::grants::MemoryView;
use super::sample::Sampler;
use super::{Error, Grants, Sample, Server, ServerFacts};
use crate::config::CancelStatement;

pub(super) struct Lane {
    pub connection: Connection,
    pub run: Run,
    sampler: Sampler,
    pub grant_lines: Vec<String>,
    grants: Grants,
}

impl Lane {
    pub async fn open(server: &Server, previous: Option<&Run>) -> Result<Self, Error> {
        let mut connection = Connection::open(server).await?;
        // The server's defaults are meant for applications: they could hang up on an idle lane,
        // cut a sample short, or keep a transaction open for as long as the proxy runs.
        let session = "SET SESSION wait_timeout = 60, sql_select_limit = 1000000, autocommit = 1, sql_mode = ''";
        connection.query(session).await?;
        let run = Run::read(&mut connection, previous).await?;
        let grant_lines = show_grants(&mut connection).await?;
        let sampler = Sampler::probe(&mut connection).await?;
        let [version, account] =
            one_row(&mut connection, "SELECT @@version, CURRENT_USER()").await?;
        let grants = Grants::weigh(&Evidence {
            version: &version,
            account: &account,
            lines: &grant_lines,
            cancels_by_procedure: server.backend().cancel_statement != CancelStatement::default(),
            memory: sampler.memory,
        });
        Ok(Self {
            connection,
            run,
            sampler,
            grant_lines,
            grants,
        })
    }

    pub async fn grants_changed(&mut self) -> Result<bool, Error> {
        // MySQL lets go of its lock before it caches a denial, so a probe that crosses the GRANT can
        // leave a stale one. That ends with any later change of privileges, which SHOW GRANTS hides.
        if self.sampler.memory == MemoryView::Denied
            && Sampler::probe(&mut self.connection).await?.memory != MemoryView::Denied
        {
            return Ok(true);
        }
        Ok(show_grants(&mut self.connection).await? != self.grant_lines)
    }

    pub async fn facts(&mut self) -> Result<ServerFacts, Error> {
        ServerFacts::read(&mut self.connection, self.grants.clone()).await
    }

    pub async fn sample(&mut self, ids: &[u32]) -> Result<Vec<Sample>, Error> {
        self.sampler.sample(&mut self.connection, ids).await
    }
}

async fn show_grants(connection: &mut Connection) -> Result<Vec<String>, Error> {
    match connection.query("SHOW GRANTS").await {
        Ok(rows) => Ok(rows.into_iter().flatten().collect()),
        // The account has been dropped under us, or the server runs without grant tables.
        Err(Error::Refused { .. }) => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
