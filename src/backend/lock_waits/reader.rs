//! One whole reading, and what it hands to the next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use super::innodb_trx::InnodbTrx;
use super::metadata_lock_info::{self, Waiter};
use super::metadata_locks;
use super::process_list::{Filter, ProcessList, Thread, Threads};
use super::questions::{Questions, hex, list};
use super::report::{Lock, LockWait, LockWaits};
use super::row_locks::{self, RowLocks};
use super::statement::WaitingStatement;
use crate::backend::error::Error;
use crate::backend::sample::shows_lock_wait;
use crate::sql::Kind;

/// Without row waits, InnoDB is asked only for the ages of transactions, and only this often.
const AGES_LAST: Duration = Duration::from_secs(1);

/// A wait as one of the server's views shows it.
struct Sighting {
    lock: Lock,
    blockers: BTreeSet<u32>,
    /// Empty if unknown.
    lock_id: String,
}

/// What tells a wait from a later one of the same thread.
struct KnownWait {
    since: Instant,
    statement_id: u64,
    kind: Discriminant<Lock>,
    lock_id: String,
}

impl KnownWait {
    /// `asked` is a moment before the server showed `thread`.
    fn goes_on(&self, sighting: &Sighting, thread: &Thread, asked: Instant) -> bool {
        let waited = asked.saturating_duration_since(self.since);
        let lock_ids = [&self.lock_id, &sighting.lock_id];
        self.statement_id == thread.statement_id
            && self.kind == discriminant(&sighting.lock)
            && (lock_ids[0] == lock_ids[1] || lock_ids.iter().any(|id| id.is_empty()))
            && (thread.age).is_none_or(|age| waited.saturating_sub(age) <= Duration::from_secs(1))
    }
}

struct TransactionAges {
    read_at: Instant,
    /// The waiters and blockers of that moment.
    asked_for: BTreeSet<u32>,
    ages: HashMap<u32, Duration>,
}

#[derive(Default)]
pub struct Reader {
    process_list: ProcessList,
    innodb_trx: InnodbTrx,
    known: HashMap<u32, KnownWait>,
    ages: Option<TransactionAges>,
}

impl Reader {
    /// A reading that starts before this moment may have to do without InnoDB's graph.
    pub fn due(&self) -> Option<Instant> {
        self.innodb_trx.due()
    }

    /// Takes two queries when nothing waits.
    pub async fn read(&mut self, questions: &mut Questions<'_>) -> Result<LockWaits, Error> {
        // After a failure, thread ids may be those of a restarted server.
        let known = std::mem::take(&mut self.known);
        let ages = self.ages.take();

        let asked_at = Instant::now();
        let row_waiters = row_locks::count(questions).await?;
        let waiting = self.process_list.read(questions, Filter::Waiting).await?;
        let mut sightings = shown_waits(questions, &waiting).await?;
        let mut row_ages = None;
        if row_waiters > 0 {
            let mut rows = row_locks::read(questions, &mut self.innodb_trx, row_waiters).await?;
            self.add_locking_reads(questions, &mut rows).await?;
            row_ages = Some(rows.transaction_ages);
            for (waiter, wait) in rows.waits {
                sightings.entry(waiter).or_insert(Sighting {
                    lock: Lock::Row(wait.table.into_iter().collect()),
                    blockers: wait.blockers,
                    lock_id: wait.lock_id,
                });
            }
        }
        let blockers = sightings.values().flat_map(|it| &it.blockers);
        let involved: BTreeSet<_> = sightings.keys().chain(blockers).copied().collect();
        if involved.is_empty() {
            return Ok(LockWaits {
                asked_at,
                read_at: Instant::now(),
                waits: Vec::new(),
                threads: Vec::new(),
            });
        }

        let ages = match (row_ages, ages) {
            (None, Some(last))
                if last.read_at.elapsed() < AGES_LAST && involved.is_subset(&last.asked_for) =>
            {
                last
            }
            (row_ages, _) => TransactionAges {
                ages: match row_ages {
                    Some(ages) => ages,
                    None => {
                        row_locks::read(questions, &mut self.innodb_trx, 0)
                            .await?
                            .transaction_ages
                    }
                },
                read_at: Instant::now(),
                asked_for: involved.clone(),
            },
        };

        // The views were read one after another, so each waiter is looked at once more.
        let asked = Instant::now();
        let mut threads = self
            .process_list
            .read(questions, Filter::Ids(&involved))
            .await?;
        let read_at = Instant::now();
        let mut waits = Vec::new();
        for (waiter, mut sighting) in sightings {
            let still_waits = |now: &&Thread| match waiting.get(&waiter) {
                Some(then) => then.statement_id == now.statement_id && then.state == now.state,
                None => now.info.idle.is_none() && !shows_lock_wait(&now.state),
            };
            let Some(thread) = threads.get(&waiter).filter(still_waits) else {
                continue;
            };
            if sighting.lock == Lock::Row(Vec::new()) {
                sighting.lock = Lock::Row(tables(thread.statement(questions.facts).as_ref()));
            }
            let before = known
                .get(&waiter)
                .filter(|it| it.goes_on(&sighting, thread, asked));
            let since = before.map_or(read_at, |before| before.since);
            let wait = KnownWait {
                since,
                statement_id: thread.statement_id,
                kind: discriminant(&sighting.lock),
                lock_id: sighting.lock_id,
            };
            self.known.insert(waiter, wait);
            let is_other_thread = |id: &u32| *id != waiter && threads.contains_key(id);
            waits.push(LockWait {
                waiter,
                since,
                lock: sighting.lock,
                blockers: sighting
                    .blockers
                    .into_iter()
                    .filter(is_other_thread)
                    .collect(),
            });
        }

        let named = waits
            .iter()
            .flat_map(|it| it.blockers.iter().chain([&it.waiter]));
        let named: BTreeSet<_> = named.collect();
        let threads = named.into_iter().filter_map(|id| {
            let mut info = threads.remove(id)?.info;
            info.transaction_age = ages.ages.get(id).copied();
            Some(info)
        });
        let threads = threads.collect();
        self.ages = Some(ages);
        Ok(LockWaits {
            asked_at,
            read_at,
            waits,
            threads,
        })
    }

    /// Where MySQL counts more waiters than it lists, the rest are among the locking reads. They
    /// are known if there are no more of those than that.
    async fn add_locking_reads(
        &mut self,
        questions: &mut Questions<'_>,
        rows: &mut RowLocks,
    ) -> Result<(), Error> {
        if rows.unnamed == 0 {
            return Ok(());
        }
        let running = self.process_list.read(questions, Filter::Running).await?;
        let is_locking_read =
            |it: WaitingStatement| it.shape.kind == Kind::Select && it.shape.takes_locks;
        let candidates: Vec<_> = (running.iter())
            .filter(|(id, thread)| !rows.waits.contains_key(id) && !shows_lock_wait(&thread.state))
            .filter(|(_, thread)| {
                thread
                    .statement(questions.facts)
                    .is_some_and(is_locking_read)
            })
            .collect();
        if candidates.len() <= rows.unnamed {
            for (&id, _) in candidates {
                rows.waits.entry(id).or_default();
            }
        }
        Ok(())
    }
}

fn tables(statement: Option<&WaitingStatement>) -> Vec<(String, String)> {
    statement.map(|it| it.tables.clone()).unwrap_or_default()
}

/// The waits of the threads whose state shows one.
async fn shown_waits(
    questions: &mut Questions<'_>,
    waiting: &Threads,
) -> Result<BTreeMap<u32, Sighting>, Error> {
    let mut sightings = BTreeMap::new();
    if waiting.is_empty() {
        return Ok(sightings);
    }
    let statements: HashMap<_, _> = (waiting.iter())
        .filter_map(|(&id, thread)| Some((id, thread.statement(questions.facts)?)))
        .collect();
    for (&id, thread) in waiting {
        let sighting = Sighting {
            lock: thread.awaited(tables(statements.get(&id))),
            blockers: BTreeSet::new(),
            lock_id: String::new(),
        };
        sightings.insert(id, sighting);
    }

    if questions.is_mariadb() {
        let waiters = waiting.iter().map(|(&id, thread)| Waiter {
            id,
            state: &thread.state,
            statement: statements.get(&id),
        });
        let waiters: Vec<_> = waiters.collect();
        for (id, blockers) in metadata_lock_info::read(questions, &waiters).await? {
            sightings.entry(id).and_modify(|it| it.blockers = blockers);
        }
    } else {
        for (id, wait) in metadata_locks::read(questions).await? {
            sightings.entry(id).and_modify(|sighting| {
                if let (Lock::Table(tables), Some(table)) = (&mut sighting.lock, wait.table) {
                    *tables = vec![table];
                }
                sighting.blockers = wait.blockers;
                sighting.lock_id = wait.lock_id;
            });
        }
    }

    let unexplained = (sightings.iter_mut())
        .filter(|(_, it)| it.lock == Lock::Named && it.blockers.is_empty())
        .filter_map(|(id, it)| Some((statements.get(id)?.lock_name.as_deref()?, it)));
    add_named_holders(questions, unexplained.collect()).await?;
    Ok(sightings)
}

async fn add_named_holders(
    questions: &mut Questions<'_>,
    waits: Vec<(&str, &mut Sighting)>,
) -> Result<(), Error> {
    const MAX_NAMES: usize = 500;
    let names: BTreeSet<_> = waits.iter().map(|&(name, _)| name).collect();
    if names.is_empty() {
        return Ok(());
    }
    let calls =
        (names.iter().take(MAX_NAMES)).map(|name| format!("IS_USED_LOCK(_utf8mb4 {})", hex(name)));
    let holders = questions
        .optional(&format!("SELECT {}", list(calls)))
        .await?;
    let holders: HashMap<_, _> = names.into_iter().zip(holders.concat()).collect();
    for (name, sighting) in waits {
        let holder = holders.get(name).and_then(|id| id.parse::<u32>().ok());
        sighting.blockers.extend(holder);
    }
    Ok(())
}
