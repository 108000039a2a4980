//! Rules, groups, history and events on disk. The only place that knows SQLite.
//!
//! Every call blocks, so none belongs on a thread that relays statements. [`Store::commit`] writes
//! a change whole or not at all, and returns once it is on disk.

mod autosave;
mod events;
mod file;
mod history;
mod policy;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::FairMutex;
use rusqlite::{Connection, ErrorCode, Transaction};

pub use autosave::HistorySaver;
pub use policy::Saved;

pub struct Store {
    /// Fair, so that an operator's change goes in between two batches of history.
    db: FairMutex<Connection>,
    path: PathBuf,
    _lock: file::Lock,
}

#[derive(Debug, thiserror::Error)]
#[error("the store {} {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("is locked by another wlm-proxy; give each proxy its own --data-dir")]
    Locked,
    #[error(
        "has format version {0}, from a newer wlm-proxy, and this one reads version {known}; \
         it was left untouched",
        known = file::FORMAT_VERSION
    )]
    Newer(i32),
    #[error(
        "is damaged ({0}); it was left untouched: restore it from a backup, \
         or move it away to start without rules"
    )]
    Damaged(String),
    #[error("cannot be used: {0}")]
    Unusable(String),
}

impl Store {
    /// Locks the directory, and creates it and the store if they are missing.
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let path = data_dir.join(file::FILE_NAME);
        match file::lock(data_dir).and_then(|lock| Ok((lock, file::open(data_dir)?))) {
            Ok((_lock, db)) => Ok(Self {
                db: db.into(),
                path,
                _lock,
            }),
            Err(problem) => Err(Error { path, problem }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn transact<T>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T, Problem>,
    ) -> Result<T, Error> {
        let mut db = self.db.lock();
        let done = db
            .transaction()
            .map_err(Problem::from)
            .and_then(|transaction| {
                let value = work(&transaction)?;
                transaction.commit()?;
                Ok(value)
            });
        done.map_err(|problem| Error {
            path: self.path.clone(),
            problem,
        })
    }
}

impl Problem {
    fn damaged(how: impl ToString) -> Self {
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
