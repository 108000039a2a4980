//! Asking the server what a session holds. An answer must prove itself complete, or it pins.

use std::time::Duration;

use super::counters;
use super::leftovers::Leftovers;
use super::lock_visibility::LockVisibility;
use super::pin::Pin;
use super::saved_state::{
    SavedState, WHO, assign, assign_results, is_numeric, literal, select_bytes,
};
use super::server_pool::ServerPool;
use super::trail::Trail;
use super::user_variables::UserVariables;
use crate::backend::{self, ColumnType, ResultSet, Row, ServerConnection};
use crate::net::Fault;
use crate::sql::{Dialect, Flavor};
use crate::wire::Status;

/// A move would give these the server's present defaults, so they are carried even if never set.
const ALWAYS: [&str; 9] = [
    "wait_timeout",
    "character_set_client",
    "character_set_results",
    "collation_connection",
    "sql_mode",
    "time_zone",
    "autocommit",
    "last_insert_id",
    "transaction_isolation",
];
/// For the control connection, while the session's own next statement may be waiting.
const PATIENCE: Duration = Duration::from_secs(1);

const MARIADB_VARIABLES: &str =
    "SELECT CAST(VARIABLE_NAME AS BINARY) FROM information_schema.USER_VARIABLES LIMIT 65";
pub(super) const NO_PLUGIN: &str = "run: INSTALL SONAME 'metadata_lock_info'";
pub(super) const NO_INSTRUMENT: &str = "enable the instrument wait/lock/metadata/sql/mdl";

pub struct Question<'a> {
    pub connection: &'a mut ServerConnection,
    pub pool: &'a ServerPool,
    pub dialect: Dialect,
    /// By the text of its statements.
    pub may_hold_named_lock: bool,
}

/// Why there is no answer.
enum Failure {
    Pinned(Pin),
    Fault(Fault),
}

impl From<Pin> for Failure {
    fn from(pin: Pin) -> Self {
        Self::Pinned(pin)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl Question<'_> {
    /// The session's state, or `None` if that is still `previous`. Its leftovers must have been saved.
    pub async fn ask(
        mut self,
        trail: &mut Trail,
        previous: Option<&SavedState>,
    ) -> Result<Result<Option<SavedState>, Pin>, Fault> {
        trail.settle_reads(&self.pool.backend).await;
        if trail.is_empty() && previous.is_some() {
            return Ok(Ok(None));
        }
        let state = async {
            let state = self.state(trail, previous).await?;
            if needs_rehearsal(&state, previous, trail) {
                self.rehearse(&state, trail).await?;
            }
            Ok(state)
        };
        match state.await {
            Ok(state) => {
                trail.clear();
                Ok(Ok(Some(state)))
            }
            Err(Failure::Pinned(pin)) => Ok(Err(pin)),
            Err(Failure::Fault(fault)) => Err(fault),
        }
    }

    async fn state(
        &mut self,
        trail: &Trail,
        previous: Option<&SavedState>,
    ) -> Result<SavedState, Failure> {
        let mut state = self.settings(trail, previous).await?;
        if trail.is_opaque {
            let sql = select_bytes(
                ["@@sql_select_limit", "@@sql_auto_is_null + 0", "@@sql_mode"],
                "",
            );
            let (row, _) = self.row(&sql).await?;
            let [Some(limit), Some(auto_is_null), Some(mode)] = &row[..] else {
                return Err(Pin::Unclear.into());
            };
            let counters = rows(self.query(counters::QUERY).await?);
            if limit.parse().ok() <= Some(counters.len() as u64) {
                return Err(Pin::Unclear.into());
            }
            let has_run_code = trail.counters.check(&counters, self.dialect.flavor())?;
            // `IS NULL` would find the row that this connection has last inserted.
            if auto_is_null != "0" {
                return Err(Pin::UntoldState.into());
            }
            let may_have_called = has_run_code || self.may_hold_named_lock;
            if may_have_called
                && self.dialect.flavor() == Flavor::MariaDb
                && mode.contains("ORACLE")
            {
                return Err(Pin::Package.into());
            }
            let names = match self.dialect.flavor() {
                Flavor::MariaDb => self.mariadb_variables(has_run_code).await?,
                Flavor::MySql => self.mysql_variables(trail).await?,
            };
            state.user_variables = self.user_variables(names).await?.into();
        }
        Ok(state)
    }

    /// Puts the state on the connection that has it already. That changes nothing, and what cannot be
    /// set again then pins the session instead of ending it at its next move.
    async fn rehearse(&mut self, state: &SavedState, trail: &mut Trail) -> Result<(), Failure> {
        let (capabilities, is_replica) =
            (self.connection.capabilities, self.pool.replica.is_some());
        let restoration = state.restoration(self.dialect, capabilities, is_replica);
        trail.counters.sets += restoration.sets;
        self.connection.send_commands(&restoration.commands).await?;
        let (mut has_failed, mut has_warnings) = (false, false);
        for _ in &restoration.commands {
            match self.connection.next_reply().await? {
                Ok(reply) => has_warnings |= reply.status.contains(Status::HAS_WARNINGS),
                Err(_) => has_failed = true,
            }
        }
        if has_failed || has_warnings {
            Leftovers::clear_warnings(self.connection).await?;
        }
        if has_failed {
            Err(Pin::Unrepeatable.into())
        } else {
            Ok(())
        }
    }

    /// All but the user variables, which are taken from `previous`.
    async fn settings(
        &mut self,
        trail: &Trail,
        previous: Option<&SavedState>,
    ) -> Result<SavedState, Failure> {
        let is_replica = self.pool.replica.is_some();
        let named = trail
            .variables
            .iter()
            .map(|it| &**it)
            .filter(|it| !ALWAYS.contains(it));
        let named =
            Vec::from_iter(named.filter(|it| !(is_replica && *it == "transaction_read_only")));
        let expression = |name: &&str| format!("@@session.{}", self.dialect.variable_name(name));
        let variables = Vec::from_iter(ALWAYS.iter().chain(&named).map(expression));
        let role = if self.dialect.has_roles() {
            "CURRENT_ROLE()"
        } else {
            "NULL"
        };
        let expressions = WHO.into_iter().chain(["DATABASE()", role]);
        // Only the type of a column tells a number from a text of digits.
        let typed = variables[ALWAYS.len()..].iter().map(|it| format!(", {it}"));
        // And only a column of text tells the collation behind `character_set_results`.
        let typed = String::from_iter(typed) + ", @@time_zone";
        let sql = select_bytes(
            expressions.chain(variables.iter().map(String::as_str)),
            &typed,
        );
        let (row, types) = self.row(&sql).await?;
        let (
            [
                Some(account),
                host,
                port,
                id,
                database,
                role,
                values @ ..,
                _,
            ],
            [types @ .., text],
        ) = (&row[..], &types[..])
        else {
            return Err(Pin::Unclear.into());
        };
        if values.len() != variables.len() + named.len() {
            return Err(Pin::Unclear.into());
        }

        let previous_on_replica = previous.filter(|_| is_replica);
        let mut access_mode = previous_on_replica.and_then(|it| it.access_mode.clone());
        let mut assignments = String::new();
        let are_numbers = types[types.len() - named.len()..]
            .iter()
            .map(|it| is_numeric(*it));
        let may_be_numbers = ALWAYS.iter().map(|_| true).chain(are_numbers);
        for ((name, value), may_be_number) in
            ALWAYS.iter().chain(&named).zip(values).zip(may_be_numbers)
        {
            if let (
                "character_set_results",
                [_, Some(client), Some(results), Some(connection), ..],
            ) = (*name, values)
            {
                let charsets = [client, results, connection].map(String::as_str);
                assign_results(
                    &mut assignments,
                    charsets,
                    text.collation,
                    self.dialect.flavor(),
                );
                continue;
            }
            let value = literal(value.as_deref(), may_be_number);
            if *name == "transaction_read_only" {
                access_mode = Some(value.into());
            } else {
                assign(&mut assignments, self.dialect.variable_name(name), &value);
            }
        }
        let wait_timeout = values[0].as_ref().and_then(|it| it.parse().ok());
        let role = match (self.dialect.flavor(), role) {
            (Flavor::MariaDb, None) => Some("NONE".into()),
            (Flavor::MariaDb, Some(name)) => Some(format!("`{}`", name.replace('`', "``")).into()),
            (Flavor::MySql, list) => list.as_deref().map(Box::from),
        };
        let server = || {
            [host, port, id]
                .map(|it| it.as_deref().unwrap_or(""))
                .join(" ")
                .into()
        };
        Ok(SavedState {
            account: account.as_str().into(),
            server: previous_on_replica.map_or_else(server, |it| it.server.clone()),
            database: database.as_deref().map(Box::from),
            role,
            variables: assignments.into(),
            user_variables: previous
                .map(|it| it.user_variables.clone())
                .unwrap_or_default(),
            access_mode,
            wait_timeout: Duration::from_secs(wait_timeout.ok_or(Pin::Unclear)?),
        })
    }

    /// The names of the user variables, if it holds no named lock.
    async fn mariadb_variables(&mut self, has_run_code: bool) -> Result<Vec<String>, Failure> {
        if has_run_code || self.may_hold_named_lock {
            let sql = format!(
                "SELECT 1 FROM information_schema.METADATA_LOCK_INFO \
                 WHERE THREAD_ID = {} AND LOCK_TYPE = 'User lock' LIMIT 1",
                self.connection.thread().id
            );
            if !self
                .ask_control(sql, Pin::UnseenLock(NO_PLUGIN))
                .await?
                .is_empty()
            {
                return Err(Pin::Lock.into());
            }
        }
        Ok(rows(self.query(MARIADB_VARIABLES).await?)
            .into_iter()
            .flatten()
            .collect())
    }

    /// Likewise.
    async fn mysql_variables(&mut self, trail: &Trail) -> Result<Vec<String>, Failure> {
        let sql = format!(
            "SELECT ({}), (SELECT COUNT(*) FROM performance_schema.metadata_locks \
               WHERE OWNER_THREAD_ID = t.THREAD_ID AND OBJECT_TYPE IN ('USER LEVEL LOCK', 'LOCKING SERVICE')), \
               v.VARIABLE_NAME IS NULL, v.VARIABLE_NAME \
             FROM performance_schema.threads t LEFT JOIN performance_schema.user_variables_by_thread v \
               ON v.THREAD_ID = t.THREAD_ID WHERE t.PROCESSLIST_ID = {} LIMIT 65",
            LockVisibility::QUERY,
            self.connection.thread().id
        );
        let rows = self.ask_control(sql, Pin::UnseenVariables).await?;
        let Some([shows_locks, locks, has_none, _]) = rows.first().map(Vec::as_slice) else {
            return Err(Pin::UnseenVariables.into());
        };
        if locks != "0" {
            return Err(Pin::Lock.into());
        }
        if !self
            .pool
            .locks
            .has_shown_locks_since(trail.since, shows_locks == "1")
        {
            return Err(Pin::UnseenLock(NO_INSTRUMENT).into());
        }
        let has_some = has_none == "0";
        Ok(rows
            .into_iter()
            .filter(|_| has_some)
            .filter_map(|mut row| row.pop())
            .collect())
    }

    async fn user_variables(&mut self, names: Vec<String>) -> Result<String, Failure> {
        if names.is_empty() {
            return Ok(String::new());
        }
        let variables = UserVariables::named(names)?;
        UserVariables::check_size(&self.query(&variables.size_query()).await?)?;
        Ok(variables.assignments(&self.query(&variables.query()).await?)?)
    }

    /// `denied` is the pin for a question that the control account cannot ask.
    async fn ask_control(&self, sql: String, denied: Pin) -> Result<Vec<Row>, Pin> {
        let backend = &self.pool.backend;
        match tokio::time::timeout(PATIENCE, backend.ask(sql)).await {
            Ok(Ok(rows)) if backend.would_show(self.connection.thread()) => Ok(rows),
            Ok(Ok(_) | Err(backend::Error::Refused(_))) => Err(denied),
            _ => Err(Pin::Unanswered),
        }
    }

    async fn row(&mut self, sql: &str) -> Result<(Vec<Option<String>>, Vec<ColumnType>), Failure> {
        let ResultSet {
            mut rows, types, ..
        } = self.query(sql).await?;
        let row = rows
            .pop()
            .filter(|row| !row.is_empty() && row.len() == types.len());
        Ok((row.ok_or(Pin::Unclear)?, types))
    }

    async fn query(&mut self, sql: &str) -> Result<ResultSet, Failure> {
        let answer = self.connection.result_set(sql).await?.ok();
        if answer
            .as_ref()
            .is_none_or(|it| it.status.contains(Status::HAS_WARNINGS))
        {
            Leftovers::clear_warnings(self.connection).await?;
        }
        Ok(answer.ok_or(Pin::Unclear)?)
    }
}

/// A session keeps what it has set with rights that it no longer has, and a variable may show a value
/// that it does not take.
fn needs_rehearsal(state: &SavedState, previous: Option<&SavedState>, trail: &Trail) -> bool {
    let has_other_rights = trail.has_set_role
        || previous.is_some_and(|it| it.role != state.role || it.account != state.account);
    let has_other_values = trail.variables.iter().any(|it| !ALWAYS.contains(&&**it))
        && previous.is_none_or(|it| it.variables != state.variables);
    // A failure would leave the character set changed for such names. And to set the session's
    // isolation level is to forget that of its next transaction.
    let is_safe = !state.has_wide_names() && !trail.has_set_next_transaction();
    (has_other_rights || has_other_values) && is_safe
}

fn rows(result: ResultSet) -> Vec<Row> {
    let plain = |row: Vec<Option<String>>| row.into_iter().flatten().collect();
    result.rows.into_iter().map(plain).collect()
}
