//! Waits for InnoDB's locks, which do not show in a thread's state.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::innodb_status;
use super::innodb_trx::{InnodbTrx, LONG_QUEUE, MAX_EDGES, Snapshot, Transaction};
use super::questions::Questions;
use super::report::Table;
use crate::backend::connection::number;
use crate::backend::error::Error;

#[derive(Default)]
pub struct RowWait {
    pub table: Option<Table>,
    pub blockers: BTreeSet<u32>,
    /// Differs between two waits of a thread. Empty if unknown.
    pub lock_id: String,
}

#[derive(Default)]
pub struct RowLocks {
    pub waits: BTreeMap<u32, RowWait>,
    pub transaction_ages: HashMap<u32, Duration>,
    /// How many waiters the server counts and does not name.
    pub unnamed: usize,
}

/// How many threads wait for a row. It takes none of InnoDB's latches on locks or transactions.
pub async fn count(questions: &mut Questions<'_>) -> Result<u64, Error> {
    let sql = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'";
    match questions.ask(sql).await??.concat().as_slice() {
        // Some servers let it drift below zero.
        [_, count] => Ok(number(count.trim_start_matches('-'))?),
        _ => Ok(0),
    }
}

/// `waiters` is what [`count`] gave.
pub async fn read(
    questions: &mut Questions<'_>,
    innodb_trx: &mut InnodbTrx,
    waiters: u64,
) -> Result<RowLocks, Error> {
    let fresh = innodb_trx.read(questions, waiters).await?;
    let is_fresh = fresh.is_some();
    let (snapshot, is_whole) = match fresh {
        Some(snapshot) => (snapshot, true),
        None => {
            let status = innodb_status::read(questions).await?;
            let snapshot = Snapshot {
                transactions: status.transactions,
                edges: Vec::new(),
            };
            (snapshot, status.is_whole)
        }
    };
    let mut locks = RowLocks::of(&snapshot);
    if waiters == 0 || questions.has_innodb_lock_waits() && is_fresh {
        return Ok(locks);
    }
    let owners = if is_whole {
        &snapshot.transactions[..]
    } else {
        &[]
    };
    let has_graph = !questions.has_innodb_lock_waits()
        && locks
            .add_data_lock_waits(questions, owners, waiters)
            .await?;
    let lists_all = is_fresh || has_graph || (is_whole && questions.is_mariadb());
    if !lists_all {
        let still_waiting = waiters.min(count(questions).await?);
        locks.unnamed = (still_waiting as usize).saturating_sub(locks.waits.len());
    }
    Ok(locks)
}

impl RowLocks {
    fn of(snapshot: &Snapshot) -> Self {
        let owners = owners(&snapshot.transactions);
        let mut edges = HashMap::<_, Vec<_>>::new();
        for edge in &snapshot.edges {
            edges.entry(&edge.requested_lock).or_default().push(edge);
        }
        let mut requests = HashMap::<_, u32>::new();
        for request in snapshot.transactions.iter().flat_map(|it| &it.request) {
            *requests.entry(&request.lock_id).or_default() += 1;
        }
        // MariaDB gives all readers the id 0, and so one id to their locks on a row.
        let readers: Vec<_> = (snapshot.transactions.iter())
            .filter(|it| it.id == 0 && it.has_locks)
            .collect();

        let mut locks = Self::default();
        for transaction in &snapshot.transactions {
            let Some(thread) = transaction.thread else {
                continue;
            };
            locks
                .transaction_ages
                .extend(transaction.age.map(|age| (thread, age)));
            let Some(request) = &transaction.request else {
                continue;
            };
            // A holder blocks all the readers of a row, but a waiter only those behind it.
            let is_shared = requests[&request.lock_id] > 1;
            let own_edges = edges.get(&request.lock_id).into_iter().flatten();
            let blockers = own_edges
                .filter(|edge| !(is_shared && requests.contains_key(&edge.blocking_lock)))
                .filter_map(|edge| match (edge.blocking_transaction, &readers[..]) {
                    (0, [only]) => only.thread,
                    (id, _) => owners.get(&id).copied(),
                });
            let wait = RowWait {
                table: request.table.clone(),
                blockers: blockers.collect(),
                lock_id: request.lock_id.clone(),
            };
            locks.waits.insert(thread, wait);
        }
        locks
    }

    /// Whether MySQL's graph showed any wait. It is never stale, but its BLOCKING_THREAD_ID is of no
    /// use: that is the thread which made the lock's record, as a waiter does for a row that another
    /// has inserted.
    async fn add_data_lock_waits(
        &mut self,
        questions: &mut Questions<'_>,
        transactions: &[Transaction],
        waiters: u64,
    ) -> Result<bool, Error> {
        let holders_only = if waiters > LONG_QUEUE {
            "WHERE BLOCKING_ENGINE_LOCK_ID NOT IN \
             (SELECT DISTINCT REQUESTING_ENGINE_LOCK_ID FROM performance_schema.data_lock_waits)"
        } else {
            ""
        };
        let sql = format!(
            "SELECT REQUESTING_ENGINE_TRANSACTION_ID, PROCESSLIST_ID, REQUESTING_ENGINE_LOCK_ID, \
             BLOCKING_ENGINE_TRANSACTION_ID FROM performance_schema.data_lock_waits \
             LEFT JOIN performance_schema.threads ON THREAD_ID = REQUESTING_THREAD_ID \
             {holders_only} LIMIT {MAX_EDGES}"
        );
        let rows = questions.optional(&sql).await?;
        let owners = owners(transactions);
        let owner = |id: &String| owners.get(&id.parse().ok()?).copied();
        let mut seen = HashSet::new();
        for [requesting, thread, lock_id, blocking] in rows.iter().filter_map(|it| it.first_chunk())
        {
            let Some(waiter) = owner(requesting).or_else(|| thread.parse().ok()) else {
                continue;
            };
            let wait = self.waits.entry(waiter).or_default();
            if seen.insert(waiter) {
                wait.lock_id.clone_from(lock_id);
            }
            wait.blockers.extend(owner(blocking));
        }
        Ok(!rows.is_empty())
    }
}

/// The thread of each transaction that has an id of its own.
fn owners(transactions: &[Transaction]) -> HashMap<u64, u32> {
    let numbered = transactions.iter().filter(|it| it.id != 0);
    numbered
        .filter_map(|it| Some((it.id, it.thread?)))
        .collect()
}
