//! The locks that a session may hold, as far as its statements and their outcomes show.
//!
//! It is only a guess, so it never lets a long statement past a limit. It says who goes to the head
//! of a queue, and whom to suspect when the server cannot say who holds a lock.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use crate::sql::{Effect, Locking, TableLock, TableName};
use crate::workload::Pattern;

/// Past this many patterns a transaction is taken to have touched every table.
const MOST_PATTERNS: usize = 64;
/// Past this many, writes to further temporary tables count as writes to shared ones.
const MOST_TEMPORARY: usize = 64;

/// Errors that come before a statement has locked any row: of syntax, names, rights and read-only mode.
const REJECTIONS: [u16; 21] = [
    1044, 1045, 1046, 1049, 1052, 1054, 1064, 1065, 1136, 1142, 1143, 1146, 1149, 1227, 1243, 1288,
    1290, 1305, 1318, 1370, 1792,
];

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Held: u8 {
        /// Its transaction has used a table.
        const METADATA = 1;
        /// Its transaction has written a shared table, or made a locking read.
        const ROWS = 1 << 1;
        const TABLES = 1 << 2;
        const GLOBAL_READ = 1 << 3;
        const BACKUP = 1 << 4;
        const NAMED = 1 << 5;
        /// It has given one named lock back and may have others, or has run stored code.
        const PERHAPS_NAMED = 1 << 6;
        /// On MySQL the transaction may have left the session, and been committed by another.
        const PREPARED_XA = 1 << 7;

        const SERVER_WIDE = Self::GLOBAL_READ.bits() | Self::BACKUP.bits();
    }
}

#[derive(Default)]
pub struct Holdings {
    held: Held,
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
        let succeeded = match outcome {
            StatementOutcome::Failed { code }
                if REJECTIONS.contains(&code) && !shape.is_program =>
            {
                return;
            }
            StatementOutcome::Failed { .. } => false,
            StatementOutcome::Succeeded | StatementOutcome::GaveZero => true,
        };
        let runs_stored_code = shape.is_program || shape.calls_stored_function;
        if runs_stored_code {
            self.held |= Held::PERHAPS_NAMED;
        }
        if may_stay_open && (runs_stored_code || !shape.tables.is_empty()) {
            self.touch(pattern);
            self.held |= Held::METADATA;
        }
        match &shape.locking {
            Locking::None => {}
            Locking::Rows(target) => {
                if may_stay_open
                    && !target
                        .as_ref()
                        .is_some_and(|it| self.is_temporary(it, pattern))
                {
                    self.held |= Held::ROWS;
                }
            }
            Locking::GetLock { is_result: true } if outcome != StatementOutcome::Succeeded => {}
            Locking::GetLock { .. } if succeeded => self.held |= Held::NAMED,
            Locking::GetLock { .. } => self.held |= Held::PERHAPS_NAMED,
            _ if !succeeded => {}
            Locking::ReleaseLock => self.held = (self.held - Held::NAMED) | Held::PERHAPS_NAMED,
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
    pub fn settle(&mut self, in_transaction: bool, now: Instant) {
        if in_transaction {
            self.transaction_since.get_or_insert(now);
        } else {
            self.end_transaction();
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
