//! The locks that a session may hold, as far as its statements and their outcomes show.
//!
//! It is only a guess, so it never lets a long statement past a limit. It says who goes to the head
//! of a queue, and whom to suspect when the server cannot say who holds a lock.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::sql::{Effect, Kind, Locking, TableLock, TableName};
use crate::workload::Pattern;

/// Past this many patterns a transaction is taken to have touched every table.
const MOST_PATTERNS: usize = 64;
/// Past this many, writes to further temporary tables count as writes to shared ones.
const MOST_TEMPORARY: usize = 64;

/// Errors that leave no lock: of syntax, missing tables, rights and read-only mode.
const EARLY_REJECTIONS: [u16; 13] = [
    1044, 1045, 1046, 1049, 1064, 1065, 1142, 1146, 1149, 1227, 1243, 1290, 1792,
];
/// Errors of columns and functions. By then the tables are open, and stay so, but no row is locked.
const LATE_REJECTIONS: [u16; 8] = [1052, 1054, 1136, 1143, 1288, 1305, 1318, 1370];

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Held: u16 {
        /// Its transaction has used a table.
        const METADATA = 1;
        /// Its transaction has written a shared table, or made a locking read.
        const ROWS = 1 << 1;
        const TABLES = 1 << 2;
        const GLOBAL_READ = 1 << 3;
        const BACKUP = 1 << 4;
        const NAMED = 1 << 5;
        /// It has given one named lock back and may have others, has failed in taking one, or has run
        /// stored code.
        const PERHAPS_NAMED = 1 << 6;
        /// On MySQL the transaction may have left the session, and been committed by another.
        const PREPARED_XA = 1 << 7;
        /// It has opened a `HANDLER`, whose metadata lock outlasts transactions.
        const HANDLER = 1 << 8;

        const SERVER_WIDE = Self::GLOBAL_READ.bits() | Self::BACKUP.bits();
    }
}

#[derive(Default)]
pub struct Holdings {
    held: Held,
    /// The named locks that it was seen to get, and not to give back.
    named_locks: u16,
    transaction_since: Option<Instant>,
    /// The patterns of the transaction, and of `LOCK TABLES`.
    touched: Vec<Arc<Pattern>>,
    /// With their databases.
    temporary: Vec<TableName>,
}

/// How one statement ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatementOutcome {
    Succeeded,
    /// With one row of one value, which is 0 or NULL.
    GaveZero,
    Failed {
        code: u16,
    },
}

/// The tables that a session has touched.
#[derive(Clone, Default)]
pub(super) struct Touched(Vec<Arc<Pattern>>);

impl Held {
    /// Whether the session has written a shared table or taken a lock explicitly.
    pub fn is_holder(self) -> bool {
        self.intersects(Self::ROWS | Self::TABLES | Self::SERVER_WIDE | Self::NAMED)
    }
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = [
            (Self::ROWS | Self::PREPARED_XA, "row locks"),
            (Self::METADATA, "metadata locks"),
            (Self::TABLES, "table locks"),
            (Self::GLOBAL_READ, "the global read lock"),
            (Self::BACKUP, "a backup lock"),
            (Self::NAMED, "named locks"),
        ];
        let held = names.iter().filter(|(flags, _)| self.intersects(*flags));
        f.write_str(&Vec::from_iter(held.map(|(_, name)| *name)).join(", "))
    }
}

impl Holdings {
    pub fn held(&self) -> Held {
        self.held
    }

    pub fn transaction_since(&self) -> Option<Instant> {
        self.transaction_since
    }

    pub(super) fn touched(&self) -> Touched {
        Touched(self.touched.clone())
    }

    /// For each statement that was started, in order. `may_stay_open` says that a transaction can
    /// be open after it; that spares a lone statement in autocommit all the work.
    pub fn follow(
        &mut self,
        pattern: &Arc<Pattern>,
        effect: &Effect,
        outcome: StatementOutcome,
        may_stay_open: bool,
    ) {
        let shape = pattern.shape();
        let error = match outcome {
            StatementOutcome::Failed { code } => Some(code),
            StatementOutcome::Succeeded | StatementOutcome::GaveZero => None,
        };
        let succeeded = error.is_none();
        let is_rejected =
            |codes: &[u16]| !shape.is_program && error.is_some_and(|code| codes.contains(&code));
        if is_rejected(&EARLY_REJECTIONS) {
            return;
        }
        let runs_stored_code = shape.is_program || shape.calls_stored_function;
        let is_ddl = matches!(shape.locking, Locking::Definition | Locking::DropTables);
        if may_stay_open && !is_ddl && (runs_stored_code || !shape.tables.is_empty()) {
            self.touch(pattern);
            self.held |= Held::METADATA;
        }
        if is_rejected(&LATE_REJECTIONS) {
            return;
        }
        if runs_stored_code {
            self.held |= Held::PERHAPS_NAMED;
        }
        // A statement can fail before it has got its named lock, or after, and a 0 can mean anything.
        let named = if outcome == StatementOutcome::Succeeded {
            Held::NAMED
        } else {
            Held::PERHAPS_NAMED
        };
        match &shape.locking {
            Locking::None | Locking::Definition => {}
            Locking::Rows {
                target,
                calls_get_lock,
            } => {
                if *calls_get_lock {
                    self.held |= named;
                }
                // An UPDATE or DELETE of a join can write any of its tables.
                let is_join =
                    matches!(shape.kind, Kind::Update | Kind::Delete) && shape.tables.len() > 1;
                let is_own = |table: &TableName| self.is_temporary(table, pattern);
                let writes_own = target.as_deref().is_some_and(is_own)
                    && (!is_join || shape.tables.iter().all(is_own));
                if may_stay_open && !writes_own {
                    self.held |= Held::ROWS;
                }
            }
            Locking::GetLock { is_result: true } if outcome != StatementOutcome::Succeeded => {}
            Locking::GetLock { is_result: true } => {
                self.named_locks = self.named_locks.saturating_add(1);
                self.held |= Held::NAMED;
            }
            Locking::GetLock { .. } => self.held |= named,
            _ if !succeeded => {}
            Locking::ReleaseLock { is_result } => {
                self.named_locks = match (is_result, outcome) {
                    (true, StatementOutcome::GaveZero) => self.named_locks,
                    (true, _) => self.named_locks.saturating_sub(1),
                    (false, _) => 0,
                };
                self.held.set(Held::NAMED, self.named_locks > 0);
                self.held |= Held::PERHAPS_NAMED;
            }
            Locking::OpenHandler => self.held |= Held::HANDLER,
            Locking::Backup => self.held |= Held::BACKUP,
            Locking::EndBackup => self.held -= Held::BACKUP,
            Locking::CreateTemporary(table) => {
                if self.temporary.len() < MOST_TEMPORARY && !self.is_temporary(table, pattern) {
                    let database = Some(database_of(table, pattern).to_owned());
                    self.temporary.push(TableName {
                        database,
                        name: table.name.clone(),
                    });
                }
            }
            Locking::DropTables => {
                self.temporary
                    .retain(|own| !shape.tables.iter().any(|it| is_same(own, it, pattern)));
            }
        }
        if succeeded && !matches!(effect, Effect::None) {
            self.follow_effect(effect, pattern);
        }
    }

    /// The in-transaction flag alone would not do: it stays set across BEGIN and COMMIT AND CHAIN.
    fn follow_effect(&mut self, effect: &Effect, pattern: &Arc<Pattern>) {
        match effect {
            Effect::Begin => {
                self.held -= Held::TABLES | Held::PREPARED_XA;
                self.end_transaction();
            }
            Effect::End => {
                self.held -= Held::PREPARED_XA;
                self.end_transaction();
            }
            Effect::XaPrepare => self.held |= Held::PREPARED_XA,
            Effect::LockTables(TableLock::Tables) => {
                self.held |= Held::TABLES;
                self.touch(pattern);
            }
            Effect::LockTables(TableLock::Global) => self.held |= Held::GLOBAL_READ,
            Effect::UnlockTables => self.held -= Held::TABLES | Held::GLOBAL_READ,
            _ => {}
        }
    }

    /// After each query, with what the server says. A transaction is dated from the end of its first.
    pub fn settle(&mut self, in_transaction: bool, autocommit: bool, now: Instant) {
        if in_transaction {
            self.transaction_since.get_or_insert(now);
        } else if autocommit || self.transaction_since.is_some() {
            self.end_transaction();
        } else {
            // Without autocommit, a failed read or one of a MyISAM table keeps its metadata locks
            // until COMMIT, although MySQL reports no transaction.
            self.held -= Held::ROWS;
        }
    }

    fn end_transaction(&mut self) {
        self.held -= Held::ROWS | Held::METADATA;
        self.transaction_since = None;
        if !self.held.intersects(Held::TABLES | Held::PREPARED_XA) {
            self.touched.clear();
        }
    }

    fn touch(&mut self, pattern: &Arc<Pattern>) {
        if self.touched.len() < MOST_PATTERNS
            && !self.touched.iter().any(|it| Arc::ptr_eq(it, pattern))
        {
            self.touched.push(Arc::clone(pattern));
        }
    }

    fn is_temporary(&self, table: &TableName, pattern: &Pattern) -> bool {
        self.temporary
            .iter()
            .any(|own| is_same(own, table, pattern))
    }
}

fn database_of<'a>(table: &'a TableName, pattern: &'a Pattern) -> &'a str {
    table.database.as_deref().unwrap_or(pattern.database())
}

/// `own` has its database, and `table` is of `pattern`.
fn is_same(own: &TableName, table: &TableName, pattern: &Pattern) -> bool {
    own.name.eq_ignore_ascii_case(&table.name)
        && own.database.as_deref() == Some(database_of(table, pattern))
}

impl FromIterator<Arc<Pattern>> for Touched {
    fn from_iter<I: IntoIterator<Item = Arc<Pattern>>>(patterns: I) -> Self {
        Self(patterns.into_iter().take(MOST_PATTERNS).collect())
    }
}

impl Touched {
    /// Whether the text of a statement names one of these `(database, table)`s.
    pub fn names_any(&self, awaited: &[(String, String)]) -> bool {
        self.0.iter().any(|pattern| {
            pattern.shape().tables.iter().any(|table| {
                let is_it = |(database, name): &(String, String)| {
                    name.eq_ignore_ascii_case(&table.name)
                        && database.eq_ignore_ascii_case(database_of(table, pattern))
                };
                awaited.iter().any(is_it)
            })
        })
    }

    /// Whether it has surely touched tables that are not listed.
    pub fn is_incomplete(&self) -> bool {
        let runs_stored_code =
            |it: &Arc<Pattern>| it.shape().is_program || it.shape().calls_stored_function;
        self.0.len() >= MOST_PATTERNS || self.0.iter().any(runs_stored_code)
    }
}
