//! InnoDB's transactions, from `INNODB_TRX` and its sister views.
//!
//! They show one cache, which is refreshed only after 100 ms in which nobody has read it. Whoever
//! reads more often freezes it for everyone.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::questions::Questions;
use super::report::Table;
use crate::backend::error::Error;

/// The least time between two of our reads, in milliseconds. It varies, so that two proxies do not
/// fall into step.
const GAP: Range<u64> = 130..180;
/// The time for which a cache that stays stale is left alone, in case our reads help to keep it so.
const GAP_WHILE_FROZEN: Range<u64> = 400..1000;

/// A queue of n waiters has n²/2 edges. Beyond this many waiters, only holders are asked for.
pub const LONG_QUEUE: u64 = 64;
pub const MAX_EDGES: usize = 20_000;

#[derive(Debug, Default, PartialEq)]
pub struct Transaction {
    /// On MariaDB, 0 for all those that have only read.
    pub id: u64,
    /// A prepared XA transaction may have none.
    pub thread: Option<u32>,
    pub age: Option<Duration>,
    pub has_locks: bool,
    pub request: Option<Request>,
}

/// The lock that a transaction waits for.
#[derive(Debug, Default, PartialEq)]
pub struct Request {
    /// Empty if unknown.
    pub lock_id: String,
    pub table: Option<Table>,
}

/// A row of `INNODB_LOCK_WAITS`.
pub struct Edge {
    pub requested_lock: String,
    pub blocking_transaction: u64,
    pub blocking_lock: String,
}

#[derive(Default)]
pub struct Snapshot {
    pub transactions: Vec<Transaction>,
    pub edges: Vec<Edge>,
}

#[derive(Default)]
pub struct InnodbTrx {
    next_read: Option<Instant>,
    stale_reads: u32,
}

impl InnodbTrx {
    /// The moment that is worth waiting for, to have a fresh snapshot.
    pub fn due(&self) -> Option<Instant> {
        self.next_read.filter(|_| !self.is_frozen())
    }

    fn is_frozen(&self) -> bool {
        self.stale_reads >= 2
    }

    /// `None` unless the cache was filled for this very query, which then shows in it as the
    /// statement of our own transaction. `waiters` is how many wait for a row.
    pub async fn read(
        &mut self,
        questions: &mut Questions<'_>,
        waiters: u64,
    ) -> Result<Option<Snapshot>, Error> {
        if self.next_read.is_some_and(|next| Instant::now() < next) {
            return Ok(None);
        }
        let marker = fastrand::u64(..);
        let mut sql = format!(
            "SELECT IF(trx_query LIKE '%{marker}%', 'marker', 'trx'), trx_id, trx_mysql_thread_id, \
             TIMESTAMPDIFF(SECOND, trx_started, NOW()), trx_lock_structs, trx_requested_lock_id \
             FROM information_schema.INNODB_TRX"
        );
        if waiters > 0 && questions.has_innodb_lock_waits() {
            let holders_only = if waiters > LONG_QUEUE {
                "WHERE blocking_lock_id NOT IN (SELECT trx_requested_lock_id \
                 FROM information_schema.INNODB_TRX WHERE trx_requested_lock_id IS NOT NULL)"
            } else {
                ""
            };
            sql += &format!(
                " UNION ALL SELECT 'lock', 0, 0, 0, lock_table, lock_id \
                 FROM information_schema.INNODB_LOCKS \
                 UNION ALL (SELECT 'edge', blocking_trx_id, 0, 0, blocking_lock_id, requested_lock_id \
                 FROM information_schema.INNODB_LOCK_WAITS {holders_only} LIMIT {MAX_EDGES})"
            );
        }
        let rows = questions.ask_in_transaction(&sql).await?;
        let snapshot = rows.ok().and_then(|rows| parse(&rows));
        self.stale_reads = match snapshot {
            Some(_) => 0,
            None => self.stale_reads.saturating_add(1),
        };
        let gap = if self.is_frozen() {
            GAP_WHILE_FROZEN
        } else {
            GAP
        };
        self.next_read = Some(Instant::now() + Duration::from_millis(fastrand::u64(gap)));
        Ok(snapshot)
    }
}

fn parse(rows: &[Vec<String>]) -> Option<Snapshot> {
    let of_kind = |wanted: &'static str| {
        let rows = rows.iter().filter_map(|row| row.first_chunk::<6>());
        rows.filter(move |[kind, ..]| kind == wanted)
    };
    of_kind("marker").next()?;
    let tables: HashMap<_, _> = of_kind("lock")
        .map(|[.., table, lock_id]| (lock_id, table))
        .collect();
    let transactions = of_kind("trx").filter_map(|[_, id, thread, age, locks, lock_id]| {
        Some(Transaction {
            id: id.parse().ok()?,
            thread: thread.parse().ok().filter(|&thread| thread != 0),
            age: age.parse().ok().map(Duration::from_secs),
            has_locks: locks != "0",
            request: (!lock_id.is_empty()).then(|| Request {
                lock_id: lock_id.clone(),
                table: tables.get(lock_id).and_then(|name| table_named(name)),
            }),
        })
    });
    let edges = of_kind("edge").filter_map(|[_, id, .., blocking, requested]| {
        Some(Edge {
            requested_lock: requested.clone(),
            blocking_transaction: id.parse().ok()?,
            blocking_lock: blocking.clone(),
        })
    });
    Some(Snapshot {
        transactions: transactions.collect(),
        edges: edges.collect(),
    })
}

/// Reads the `` `database`.`table` `` at the start of `text`.
pub fn table_named(text: &str) -> Option<Table> {
    let (database, rest) = quoted_name(text)?;
    let (table, _) = quoted_name(rest.strip_prefix('.')?)?;
    Some((database, table))
}

fn quoted_name(text: &str) -> Option<(String, &str)> {
    let (first, mut rest) = text.strip_prefix('`')?.split_once('`')?;
    let mut name = first.to_owned();
    while let Some(more) = rest.strip_prefix('`') {
        let (part, after) = more.split_once('`')?;
        name.extend(["`", part]);
        rest = after;
    }
    Some((name, rest))
}
