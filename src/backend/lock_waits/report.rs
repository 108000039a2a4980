//! What a reading says. None of it is SQL text.

use std::fmt;
use std::time::{Duration, Instant};

/// A database and a table in it, as the server stores their names.
pub(super) type Table = (String, String);

/// Every wait for a lock on the server, whether or not it came through the proxy.
#[derive(Clone, Debug)]
pub struct LockWaits {
    /// Nothing in the reading is older than this.
    pub asked_at: Instant,
    pub read_at: Instant,
    /// At most one for each thread, in the order of their ids.
    pub waits: Vec<LockWait>,
    /// Each waiter and each blocker, in the order of their ids.
    pub threads: Vec<ThreadInfo>,
}

impl LockWaits {
    pub fn wait_of(&self, waiter: u32) -> Option<&LockWait> {
        let at = self.waits.binary_search_by_key(&waiter, |wait| wait.waiter);
        self.waits.get(at.ok()?)
    }

    pub fn thread(&self, id: u32) -> Option<&ThreadInfo> {
        let at = self.threads.binary_search_by_key(&id, |thread| thread.id);
        self.threads.get(at.ok()?)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockWait {
    pub waiter: u32,
    /// When a reading first saw this wait, which is no earlier than it began.
    pub since: Instant,
    pub lock: Lock,
    /// Threads that certainly stand in the way, by holding the lock or by being ahead in its queue.
    /// There may be others: it is empty where the server cannot say who.
    pub blockers: Vec<u32>,
}

/// The lists hold each `(database, table)` that may be the awaited one, and are empty if that is
/// unknown. Where they come from the waiter's text, they miss what views and triggers hide.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lock {
    Row(Vec<(String, String)>),
    /// A metadata lock on a table or a schema, a table-level lock or a flush.
    Table(Vec<(String, String)>),
    /// Of `GET_LOCK`.
    Named,
    /// The global read lock, the commit lock or a backup lock.
    ServerWide,
    Other,
}

impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (lock, tables) = match self {
            Self::Row(tables) => ("a row lock", &tables[..]),
            Self::Table(tables) => ("a table or metadata lock", &tables[..]),
            Self::Named => ("a named lock", &[][..]),
            Self::ServerWide => ("a server-wide lock", &[][..]),
            Self::Other => ("a lock on the server", &[][..]),
        };
        match tables {
            [(database, table)] => write!(f, "{lock} on {database}.{table}"),
            _ => f.write_str(lock),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadInfo {
    pub id: u32,
    pub user: String,
    /// The client's host as the server sees it, without the port.
    pub address: String,
    pub database: String,
    /// `None` while it runs a command. MySQL counts whole seconds.
    pub idle: Option<Duration>,
    /// Of its InnoDB transaction, in whole seconds.
    pub transaction_age: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WaitsUnseen {
    /// With the statement that grants it.
    #[error("lock waits cannot be seen: the control account lacks PROCESS; run: {0}")]
    NoGrant(String),
    #[error(
        "lock waits cannot be seen: the control connection is down ({0}); \
         check the server and the backend URL"
    )]
    Down(String),
    #[error("lock waits cannot be seen: the last reading failed ({0}); it will be tried again")]
    Failed(String),
}
