//! Putting one reading's queries to the server.

use std::time::{Duration, Instant};

use crate::backend::connection::{Outcome, Row};
use crate::backend::control_pool::{ControlPool, PATIENCE};
use crate::backend::error::{Error, within};
use crate::backend::facts::ServerFacts;
use crate::sql::Flavor;

/// The connection is given back after each question, so that whoever shares it waits for one
/// query and not for a whole reading.
pub struct Questions<'a> {
    pool: &'a ControlPool,
    pub facts: &'a ServerFacts,
    /// How long the server has taken to answer.
    pub spent: Duration,
}

impl<'a> Questions<'a> {
    pub fn new(pool: &'a ControlPool, facts: &'a ServerFacts) -> Self {
        Self {
            pool,
            facts,
            spent: Duration::ZERO,
        }
    }

    pub fn is_mariadb(&self) -> bool {
        self.facts.flavor == Flavor::MariaDb
    }

    /// MySQL 8.0 moved InnoDB's wait graph to the performance schema.
    pub fn has_innodb_lock_waits(&self) -> bool {
        self.is_mariadb() || self.facts.version.starts_with("5.")
    }

    pub async fn ask(&mut self, sql: &str) -> Result<Outcome, Error> {
        self.ask_between(&[], sql, &[]).await
    }

    /// For a view that may be missing or denied, and then has no rows.
    pub async fn optional(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        Ok(self.ask(sql).await?.unwrap_or_default())
    }

    /// Asks inside a transaction that InnoDB lists.
    pub async fn ask_in_transaction(&mut self, sql: &str) -> Result<Outcome, Error> {
        let begin = "START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT";
        self.ask_between(&[begin], sql, &["ROLLBACK AND NO CHAIN NO RELEASE"])
            .await
    }

    async fn ask_between(
        &mut self,
        before: &[&str],
        sql: &str,
        after: &[&str],
    ) -> Result<Outcome, Error> {
        within(PATIENCE, async {
            let mut place = self.pool.for_reading().await;
            let mut control = place.take().ok_or(Error::Down)?;
            let began = Instant::now();
            for sql in before {
                control.connection.query(sql).await??;
            }
            let outcome = control.connection.query(sql).await?;
            for sql in after {
                control.connection.query(sql).await??;
            }
            self.spent += began.elapsed();
            *place = Some(control);
            Ok(outcome)
        })
        .await
    }
}

/// The inside of an `IN (…)`.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(",")
}

/// A string literal that needs no escaping.
pub fn hex(text: &str) -> String {
    let digits: String = text.bytes().map(|byte| format!("{byte:02X}")).collect();
    format!("X'{digits}'")
}
