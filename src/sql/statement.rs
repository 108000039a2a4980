//! One statement of a packet, and what it does to its session.

use std::fmt;
use std::num::ParseIntError;
use std::ops::Range;
use std::str::FromStr;

use super::{BadPriority, Charset, Priority};

/// The XXH3 of a pattern. Rules and history store it, so golden tests pin it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PatternHash(pub i64);

impl PatternHash {
    pub fn of(pattern: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(pattern).cast_signed())
    }
}

impl fmt::Display for PatternHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for PatternHash {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

/// A statement to judge, with its wrappers removed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    /// Where it stands in the scanned text, with its leading comments and without its `;`.
    pub span: Range<usize>,
    pub hash: PatternHash,
    /// From a `/*+ query_priority=… */` hint.
    pub priority: Option<Priority>,
    pub effect: Effect,
    /// To be judged like any other, but the server sends no result for it and it has no effect.
    /// It is what a wrapper computes itself (`SET STATEMENT x = SLEEP(9) FOR …`), or another way
    /// to read a text whose character set or `sql_mode` is unknown.
    pub extra: bool,
    /// Where the batch keeps its pattern.
    pub(super) pattern: Range<usize>,
}

/// What the proxy must do about a statement, or remember once it has succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    #[default]
    None,
    /// A `wlm` statement, which the proxy answers.
    Wlm,
    Use(String),
    DropDatabase(String),
    /// `name` is lower-cased here and below. `sql` is `None` when the server computes the text.
    Prepare {
        name: String,
        sql: Option<Vec<u8>>,
    },
    Execute {
        name: String,
    },
    Deallocate {
        name: String,
    },
    Kill {
        id: u64,
        query_only: bool,
    },
    /// `SET query_priority = …`, which the proxy answers. `None` stands for `DEFAULT`.
    SetPriority(Result<Option<Priority>, BadPriority>),
    /// MariaDB's `SET SESSION AUTHORIZATION`, which the proxy refuses.
    SetAuthorization,
    /// A `SET` of something that the proxy tracks.
    Set(SessionChange),
    Begin,
    /// `COMMIT` or `ROLLBACK`, chained or not, XA or not, but not to a savepoint.
    End,
    XaPrepare,
    LockTables(TableLock),
    UnlockTables,
}

/// They end differently: `BEGIN` releases table locks, but not the global read lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableLock {
    /// `LOCK TABLES`, or `FLUSH TABLES t` with `WITH READ LOCK` or `FOR EXPORT`.
    Tables,
    /// `FLUSH TABLES WITH READ LOCK`.
    Global,
}

/// The tracked session variables that a `SET` assigns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SessionChange {
    pub charset: Change<Charset>,
    pub ansi_quotes: Change<bool>,
    pub no_backslash_escapes: Change<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Change<T> {
    #[default]
    Keep,
    To(T),
    /// To a value that only the server knows, such as `DEFAULT` or `@saved`.
    Unknown,
}
