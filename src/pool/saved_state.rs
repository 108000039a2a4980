//! All of a session's state that can be carried, and the commands that put it on a connection.

use std::fmt::Write;
use std::time::Duration;

use mysql_common::collations::CollationId;
use mysql_common::constants::ColumnType as Code;

use crate::backend::ColumnType;
use crate::sql::{Dialect, Flavor};
use crate::wire::{Capabilities, Command};

/// Whose rights a connection has, and on which server. The casts keep the answer in UTF-8.
pub(super) const WHO: [&str; 4] = ["CURRENT_USER()", "@@hostname", "@@port", "@@server_id"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Default))]
pub struct SavedState {
    /// As `user@host`.
    pub account: Box<str>,
    /// Of the primary on which the session began.
    pub(super) server: Box<str>,
    pub(super) database: Option<Box<str>>,
    /// As `SET ROLE` takes it. `None` on a server without roles.
    pub(super) role: Option<Box<str>>,
    /// Assignments, each with a comma before it.
    pub(super) variables: Box<str>,
    pub(super) user_variables: Box<str>,
    /// The value that the session has given `transaction_read_only`, which a replica overrides.
    pub(super) access_mode: Option<Box<str>>,
    pub wait_timeout: Duration,
}

pub(super) struct Restoration {
    pub commands: Vec<Vec<u8>>,
    /// How many of them the server counts as SETs.
    pub sets: u32,
}

impl SavedState {
    /// What a later question can still take over, once the server has dropped the session's state.
    pub fn after_reset(&self) -> Self {
        Self {
            user_variables: Box::default(),
            access_mode: None,
            ..self.clone()
        }
    }

    pub(super) fn has_wide_names(&self) -> bool {
        [&self.database, &self.role]
            .into_iter()
            .flatten()
            .any(|it| !it.is_ascii())
    }

    /// For a connection that has just logged in.
    pub(super) fn restoration(
        &self,
        dialect: Dialect,
        capabilities: Capabilities,
        is_read_only: bool,
    ) -> Restoration {
        let query = |sql: &str| Command::query(sql, capabilities);
        let mut commands = Vec::new();
        if self.has_wide_names() {
            commands.push(query("SET NAMES utf8mb4"));
        }
        let mut sets = commands.len() as u32 + 1;
        // The database may be open only to the role.
        if let Some(role) = &self.role {
            commands.push(query(&format!("SET ROLE {role}")));
            sets += u32::from(dialect.flavor() == Flavor::MariaDb);
        }
        commands.extend(
            self.database
                .as_ref()
                .map(|it| Command::use_database(it.as_bytes())),
        );
        let mut assignments = [&*self.variables, &self.user_variables].concat();
        if let Some(mode) = self
            .access_mode
            .as_deref()
            .filter(|_| !is_read_only)
            .or(is_read_only.then_some("1"))
        {
            assign(
                &mut assignments,
                dialect.variable_name("transaction_read_only"),
                mode,
            );
        }
        commands.push(query(&set(&assignments)));
        Restoration { commands, sets }
    }
}

pub(super) fn assign(assignments: &mut String, variable: &str, literal: &str) {
    let _ = write!(assignments, ",@@session.{variable}={literal}");
}

/// `character_set_results` also holds a collation, whose `id` labels each column of text. MySQL takes
/// that for a value, but MariaDB sets it only by `SET NAMES`.
pub(super) fn assign_results(
    assignments: &mut String,
    [client, results, connection]: [&str; 3],
    id: u16,
    flavor: Flavor,
) {
    let has_set_names = client == results
        && connection.split_once('_').is_some_and(|(charset, _)| charset == results)
        && connection.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        // MariaDB labels its own collations with the ids of similar ones.
        && [id.into(), CollationId::UNKNOWN_COLLATION_ID].contains(&connection.into());
    let _ = match flavor {
        Flavor::MySql if results != "binary" => {
            write!(assignments, ",@@session.character_set_results={id}")
        }
        Flavor::MariaDb if has_set_names => {
            write!(assignments, ",NAMES '{results}' COLLATE '{connection}'")
        }
        _ => write!(
            assignments,
            ",@@session.character_set_results={}",
            literal(Some(results), false)
        ),
    };
}

pub(super) fn set(assignments: &str) -> String {
    format!("SET {}", assignments.trim_start_matches(','))
}

/// A variable's value as a literal that reads the same in every mode and character set.
pub fn literal(value: Option<&str>, may_be_number: bool) -> String {
    match value {
        None => "NULL".into(),
        Some(number) if may_be_number && is_number(number) => number.into(),
        Some(text) => format!("_utf8mb4 X'{}'", hex::encode(text)),
    }
}

pub(super) fn is_numeric(kind: ColumnType) -> bool {
    Code::try_from(kind.code).is_ok_and(|it| it.is_numeric_type())
}

pub(super) fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok()
        && text
            .bytes()
            .all(|it| it.is_ascii_digit() || b"+-.e".contains(&it))
}

/// A SELECT of these expressions that no setting of the session can cut short or convert.
pub(super) fn select_bytes<'a>(
    expressions: impl IntoIterator<Item = &'a str>,
    unconverted: &str,
) -> String {
    let columns = expressions
        .into_iter()
        .map(|it| format!("CAST({it} AS BINARY)"));
    format!(
        "SELECT {}{unconverted} LIMIT 1",
        Vec::from_iter(columns).join(", ")
    )
}
