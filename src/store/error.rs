//! What can be wrong with the store.

use std::io;
use std::path::PathBuf;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
#[error("the store {} {problem}", path.display())]
pub struct Error {
    pub(super) path: PathBuf,
    pub(super) problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("is locked by another wlm-proxy; give each proxy its own --data-dir")]
    Locked,
    #[error(
        "has format version {found}, from a newer wlm-proxy, and this one reads version {known}; \
         it was left untouched"
    )]
    Newer { found: i32, known: i32 },
    #[error(
        "is damaged ({0}); it was left untouched: restore it from a backup, \
         or move it away to start without rules"
    )]
    Damaged(String),
    #[error("cannot be used: {0}")]
    Unusable(String),
}

impl Error {
    /// Whether the cause is in the file itself, rather than in who opened it or when.
    pub fn is_in_the_file(&self) -> bool {
        matches!(self.problem, Problem::Damaged(_) | Problem::Newer { .. })
    }
}

impl Problem {
    pub fn damaged(how: impl ToString) -> Self {
        Self::Damaged(how.to_string())
    }
}

impl From<rusqlite::Error> for Problem {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // SQLite gives its plain error for a missing table, and no code is a value of a wrong type.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => Self::damaged(error),
            Some(_) => Self::Unusable(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        Self::damaged(error)
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Unusable(error.to_string())
    }
}
