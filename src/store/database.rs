//! The open store, and its transactions.

use std::path::{Path, PathBuf};

use parking_lot::FairMutex;
use rusqlite::{Connection, Transaction};

use super::doubts::Doubts;
use super::error::{Error, Problem};
use super::file;

pub struct Store {
    /// Fair, so that an operator's change goes in between two batches of history.
    pub(super) db: FairMutex<Connection>,
    path: PathBuf,
    doubts: Doubts,
    _lock: file::Lock,
}

impl Store {
    /// Locks the directory, and creates it and the store if they are missing. A store of an earlier
    /// format is copied, and then migrated.
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let path = Self::path_in(data_dir);
        let open = || {
            let _lock = file::lock(data_dir)?;
            let db = file::open(data_dir)?;
            Ok(Self {
                doubts: Doubts::read(&db)?,
                db: db.into(),
                path: path.clone(),
                _lock,
            })
        };
        open().map_err(|problem| Error { path, problem })
    }

    pub fn path_in(data_dir: &Path) -> PathBuf {
        data_dir.join(file::FILE_NAME)
    }

    pub fn doubts(&self) -> &Doubts {
        &self.doubts
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn transact<T>(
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
