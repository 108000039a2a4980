//! What a statement's text says of the locks that it takes or gives back, apart from `LOCK TABLES`
//! and transaction control, which are effects.

use super::tables;
use super::vocabulary::TableName;
use crate::sql::pattern::Words;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Locking {
    #[default]
    None,
    /// It locks rows, or may.
    Rows {
        /// The table that it writes, where that is plain.
        target: Option<Box<TableName>>,
        calls_get_lock: bool,
    },
    /// `GET_LOCK`. With `is_result`, that is all the statement does, and its row says if it got it.
    GetLock {
        is_result: bool,
    },
    /// `RELEASE_LOCK` or `RELEASE_ALL_LOCKS`, perhaps behind a `GET_LOCK`. With `is_result`, the
    /// statement only gives one lock back, and its row says if it had it.
    ReleaseLock {
        is_result: bool,
    },
    OpenHandler,
    /// `BACKUP STAGE`, `BACKUP LOCK` or `LOCK INSTANCE FOR BACKUP`.
    Backup,
    EndBackup,
    CreateTemporary(Box<TableName>),
    /// `DROP TABLE`, which drops a temporary table of that name if there is one.
    DropTables,
    /// Other DDL. Whether it works or fails, none of its locks outlasts it.
    Definition,
}

impl Locking {
    /// `takes_locks` says that the statement is more than a plain read.
    pub(super) fn of(pattern: &str, takes_locks: bool) -> Self {
        let words = Words::new(pattern);
        let target = || tables::first(pattern).map(Box::new);
        let calls = |names: &[&str]| {
            let is_call = |[_, word, next]: [&str; 3]| next == "(" && names.contains(&word);
            pattern.contains("_LOCK") && words.clone().in_context().any(is_call)
        };
        let rows = |target| Self::Rows {
            target,
            calls_get_lock: calls(&["GET_LOCK"]),
        };
        let is_only = |call: &str| {
            let alias = pattern.strip_prefix(call).map(Words::new);
            alias.is_some_and(|it| matches!(it.peek(), [_, "", ""] | ["AS", _, ""]))
        };
        match words.peek() {
            ["BACKUP", "STAGE", "END", _]
            | ["BACKUP", "UNLOCK", ..]
            | ["UNLOCK", "INSTANCE", ..] => Self::EndBackup,
            ["BACKUP", ..] | ["LOCK", "INSTANCE", ..] => Self::Backup,
            ["CREATE", "TEMPORARY", ..] | ["CREATE", "OR", "REPLACE", "TEMPORARY"] => {
                target().map_or(Self::None, Self::CreateTemporary)
            }
            ["DROP", "TABLE" | "TABLES" | "TEMPORARY", ..] => Self::DropTables,
            ["CREATE" | "ALTER" | "DROP" | "TRUNCATE" | "RENAME", ..] => Self::Definition,
            ["INSERT" | "REPLACE" | "UPDATE" | "DELETE" | "LOAD", ..] => rows(target()),
            ["HANDLER", ..] if words.clone().any(|it| it.eq_ignore_ascii_case("OPEN")) => {
                Self::OpenHandler
            }
            _ if takes_locks => rows(None),
            _ if calls(&["RELEASE_LOCK", "RELEASE_ALL_LOCKS"]) => Self::ReleaseLock {
                is_result: is_only("SELECT RELEASE_LOCK(?)"),
            },
            _ if calls(&["GET_LOCK"]) => Self::GetLock {
                is_result: is_only("SELECT GET_LOCK(?, ?)"),
            },
            _ => Self::None,
        }
    }
}
