//! Asking the server what a session holds. An answer must prove itself complete, or it pins.

use std::fmt::Write;
use std::time::Duration;

use mysql_common::constants::ColumnType;

use super::counters;
use super::leftovers::Leftovers;
use super::lock_visibility::LockVisibility;
use super::pin::Pin;
use super::saved_state::{SavedState, WHO, assign, is_number, literal, select_bytes, set};
use super::server_pool::ServerPool;
use super::trail::Trail;
use crate::backend::{self, ResultSet, Row, ServerConnection};
use crate::net::Fault;
use crate::sql::{Dialect, Flavor};
use crate::wire::{Command, Status};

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
const SYNTAX: [&str; 3] = ["sql_mode", "character_set_client", "collation_connection"];
const MOST_USER_VARIABLES: usize = 64;
const MOST_USER_VARIABLE_BYTES: usize = 64 << 10;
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
        match self.state(trail, previous).await {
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
            let limit = self.row(&select_bytes(["@@sql_select_limit"], "")).await?.0;
            let counters = rows(self.query(counters::QUERY).await?);
            if limit[0].as_ref().and_then(|it| it.parse().ok()) <= Some(counters.len() as u64) {
                return Err(Pin::Unclear.into());
            }
            let has_run_code = trail.counters.check(&counters, self.dialect.flavor())?;
            let names = match self.dialect.flavor() {
                Flavor::MariaDb => self.mariadb_variables(has_run_code).await?,
                Flavor::MySql => self.mysql_variables(trail).await?,
            };
            state.user_variables = self.user_variables(names).await?.into();
        }
        Ok(state)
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
        let typed: String = variables[ALWAYS.len()..]
            .iter()
            .map(|it| format!(", {it}"))
            .collect();
        let sql = select_bytes(
            expressions.chain(variables.iter().map(String::as_str)),
            &typed,
        );
        let (row, types) = self.row(&sql).await?;
        let [Some(account), host, port, id, database, role, values @ ..] = &row[..] else {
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

    /// Assignments that give each the same value, type and collation.
    async fn user_variables(&mut self, mut names: Vec<String>) -> Result<String, Failure> {
        let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !b"`\\".contains(&byte);
        if names.len() > MOST_USER_VARIABLES || !names.iter().all(|it| it.bytes().all(is_plain)) {
            return Err(Pin::Variables.into());
        }
        let mut assignments = String::new();
        if names.is_empty() {
            return Ok(assignments);
        }
        names.sort_unstable();
        let names = Vec::from_iter(names.iter().map(|it| format!("@`{it}`")));
        let lengths =
            Vec::from_iter(names.iter().map(|it| format!("COALESCE(LENGTH({it}), 0)"))).join(" + ");
        let length = self
            .row(&select_bytes([&*lengths], ""))
            .await?
            .0
            .pop()
            .flatten();
        if length
            .and_then(|it| it.parse().ok())
            .is_none_or(|it: usize| it > MOST_USER_VARIABLE_BYTES)
        {
            return Err(Pin::Variables.into());
        }

        let parts = |it| {
            [
                format!("HEX(CAST({it} AS BINARY))"),
                format!("CHARSET({it})"),
                format!("COLLATION({it})"),
            ]
        };
        let expressions = Vec::from_iter(names.iter().flat_map(parts));
        let typed: String = names.iter().map(|it| format!(", {it}")).collect();
        let (row, types) = self
            .row(&select_bytes(
                expressions.iter().map(String::as_str),
                &typed,
            ))
            .await?;
        let (Some(types), (values, _)) = (types.get(expressions.len()..), row.as_chunks::<3>())
        else {
            return Err(Pin::Unclear.into());
        };
        for ((name, value), kind) in names.iter().zip(values).zip(types) {
            let value = user_literal(value, *kind).ok_or(Pin::Variables)?;
            let _ = write!(assignments, ",{name}={value}");
        }
        Ok(assignments)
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

    async fn row(&mut self, sql: &str) -> Result<(Vec<Option<String>>, Vec<u8>), Failure> {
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

fn rows(result: ResultSet) -> Vec<Row> {
    let plain = |row: Vec<Option<String>>| row.into_iter().flatten().collect();
    result.rows.into_iter().map(plain).collect()
}

fn is_numeric(kind: u8) -> bool {
    ColumnType::try_from(kind).is_ok_and(|it| it.is_numeric_type())
}

/// From its bytes in hexadecimal, its character set and its collation.
fn user_literal([hex, charset, collation]: &[Option<String>; 3], kind: u8) -> Option<String> {
    let Some(hex) = hex else {
        return Some("NULL".into());
    };
    let bytes = hex::decode(hex).ok()?;
    if !is_numeric(kind) {
        let is_name = |it: &&String| {
            it.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let (charset, collation) = (
            charset.as_ref().filter(is_name)?,
            collation.as_ref().filter(is_name)?,
        );
        return Some(format!("_{charset} X'{hex}' COLLATE `{collation}`"));
    }
    let number = String::from_utf8(bytes).ok().filter(|it| is_number(it))?;
    Some(match ColumnType::try_from(kind).ok()? {
        ColumnType::MYSQL_TYPE_DOUBLE if !number.contains('e') => number + "e0",
        ColumnType::MYSQL_TYPE_NEWDECIMAL if !number.contains('.') => {
            format!("CAST({number} AS DECIMAL(65))")
        }
        _ => number,
    })
}

/// What a statement is parsed by. A prepared one keeps that of its first prepare.
#[derive(Debug, PartialEq, Eq)]
pub struct Syntax {
    database: Option<String>,
    assignments: String,
}

impl Syntax {
    /// The session's leftovers must have been saved.
    pub async fn ask(connection: &mut ServerConnection) -> Result<Option<Self>, Fault> {
        let variables = SYNTAX.map(|it| format!("@@session.{it}"));
        let sql = select_bytes(
            ["DATABASE()"]
                .into_iter()
                .chain(variables.iter().map(String::as_str)),
            "",
        );
        let row = connection
            .result_set(&sql)
            .await?
            .ok()
            .and_then(|mut it| it.rows.pop());
        let Some([database, values @ ..]) = row.as_deref() else {
            return Ok(None);
        };
        let mut assignments = String::new();
        for (name, value) in SYNTAX.iter().zip(values) {
            assign(&mut assignments, name, &literal(value.as_deref(), false));
        }
        let database = database.clone();
        Ok(Some(Self {
            database,
            assignments,
        }))
    }

    /// The commands that bring it into force, of which two are SETs.
    pub fn commands(&self, connection: &ServerConnection) -> Vec<Vec<u8>> {
        let query = |sql: &str| Command::query(sql, connection.capabilities);
        let mut commands = vec![query("SET character_set_client = utf8mb4")];
        commands.extend(
            self.database
                .as_ref()
                .map(|it| Command::use_database(it.as_bytes())),
        );
        commands.push(query(&set(&self.assignments)));
        commands
    }
}
