//! A session may be kept waiting only while nobody waits for it. This says for whom somebody does.
//! A plain value that is told the time.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::holdings::{Held, Touched};
use crate::backend::{Lock, LockWait};
use crate::workload::Client;

/// A shorter wait for a lock is the ordinary course of transactions.
const LONG_WAIT: Duration = Duration::from_millis(200);
/// Between two starts on mere suspicion.
const GUESS_INTERVAL: Duration = Duration::from_secs(1);

/// A session that waits in a queue, or may hold a lock.
pub struct Suspect {
    /// Of its thread on the server.
    pub id: u32,
    pub client: Arc<Client>,
    pub held: Held,
    /// As it was when the session last queued, or locked tables.
    pub touched: Touched,
    pub queued: Option<Queued>,
    /// By the query that it has on the server.
    pub touching: Touched,
}

#[derive(Clone, Copy)]
pub struct Queued {
    pub since: Instant,
    pub is_ddl: bool,
}

#[derive(Default)]
pub struct AwaitedSessions {
    /// Started on suspicion. They stay awaited while they stay suspects, or a transaction would
    /// need a turn for each of its statements.
    guessed: HashSet<u32>,
    next_guess: Option<Instant>,
}

impl AwaitedSessions {
    /// The ids of the sessions that must not be kept waiting.
    pub fn review(
        &mut self,
        now: Instant,
        waits: &[LockWait],
        suspects: &[Suspect],
    ) -> HashSet<u32> {
        let long: Vec<_> = waits
            .iter()
            .filter(|wait| now - wait.since >= LONG_WAIT)
            .collect();
        let named: HashSet<u32> = long
            .iter()
            .flat_map(|wait| &wait.blockers)
            .copied()
            .collect();
        let mut unexplained: Vec<&Lock> = Vec::new();
        for wait in long.iter().filter(|wait| wait.blockers.is_empty()) {
            if !unexplained.contains(&&wait.lock) {
                unexplained.push(&wait.lock);
            }
        }
        // A table that nobody is known to use may have been read through a view.
        let any_table = Lock::Table(Vec::new());
        let waiters: HashSet<u32> = waits.iter().map(|wait| wait.waiter).collect();
        let has_user = |lock: &Lock, tables: &[(String, String)]| {
            suspects.iter().any(|it| {
                let is_current = it.queued.is_some() || self.guessed.contains(&it.id);
                it.has_taken(lock)
                    || (is_current && it.has_touched(lock))
                    || (!waiters.contains(&it.id) && it.touching.names_any(tables))
            })
        };
        let is_orphan =
            |lock: &&Lock| matches!(lock, Lock::Table(tables) if !has_user(lock, tables));
        let awaited_locks = unexplained.len();
        if unexplained.iter().any(is_orphan) {
            unexplained.push(&any_table);
        }
        let is_suspect = |it: &Suspect| unexplained.iter().any(|lock| it.may_hold(lock));

        let still = suspects
            .iter()
            .filter(|it| self.guessed.contains(&it.id) && is_suspect(it));
        self.guessed = still.map(|it| it.id).collect();
        let blocking = suspects.iter().filter(|it| named.contains(&it.id));
        let mut awaited: HashSet<u32> = blocking
            .map(|it| it.id)
            .chain(self.guessed.iter().copied())
            .collect();

        // A backup tool locks on one connection and works on others, and a migration tool keeps its
        // table lock until it sees its RENAME wait for it.
        let is_in_the_way = |it: &&Suspect| {
            named.contains(&it.id)
                || unexplained[..awaited_locks]
                    .iter()
                    .any(|lock| it.has_taken(lock))
        };
        let lockers = suspects
            .iter()
            .filter(|it| it.held.intersects(Held::SERVER_WIDE | Held::TABLES));
        for locker in lockers.filter(is_in_the_way) {
            awaited.insert(locker.id);
            awaited.extend(
                suspects
                    .iter()
                    .filter(|it| it.works_for(locker))
                    .map(|it| it.id),
            );
        }

        if self.next_guess.is_none_or(|at| now >= at) {
            let untried = suspects
                .iter()
                .filter(|it| !awaited.contains(&it.id) && is_suspect(it));
            let is_unlikely = |it: &Suspect| !unexplained.iter().any(|lock| it.has_touched(lock));
            let ranked = untried.filter_map(|it| Some((is_unlikely(it), it.queued?.since, it.id)));
            if let Some((.., id)) = ranked.min() {
                self.guessed.insert(id);
                awaited.insert(id);
                self.next_guess = Some(now + GUESS_INTERVAL);
            }
        }
        awaited
    }
}

impl Suspect {
    fn may_hold(&self, lock: &Lock) -> bool {
        let (kinds, tables) = match lock {
            Lock::Row(tables) => (Held::ROWS | Held::METADATA | Held::PREPARED_XA, &tables[..]),
            Lock::Table(tables) => (
                Held::METADATA | Held::TABLES | Held::PREPARED_XA | Held::HANDLER,
                &tables[..],
            ),
            Lock::Named => (Held::NAMED | Held::PERHAPS_NAMED, &[][..]),
            Lock::ServerWide => (Held::SERVER_WIDE | Held::TABLES, &[][..]),
            Lock::Other => return self.held.is_holder(),
        };
        // A write reaches further tables through triggers and foreign keys.
        let reaches_further = self.held.contains(Held::ROWS) || self.touched.is_incomplete();
        self.held.intersects(kinds)
            && (tables.is_empty() || reaches_further || self.touched.names_any(tables))
    }

    fn has_touched(&self, lock: &Lock) -> bool {
        match lock {
            Lock::Row(tables) => self.held.contains(Held::ROWS) && self.touched.names_any(tables),
            Lock::Table(tables) => self.touched.names_any(tables),
            Lock::Named => self.held.contains(Held::NAMED),
            Lock::ServerWide | Lock::Other => self.has_taken(lock),
        }
    }

    /// Whether it has asked for a lock of this kind in so many words.
    fn has_taken(&self, lock: &Lock) -> bool {
        match lock {
            Lock::ServerWide => self.held.intersects(Held::SERVER_WIDE),
            Lock::Table(tables) => {
                let is_among = tables.is_empty() || self.touched.names_any(tables);
                self.held.contains(Held::BACKUP) || (self.held.contains(Held::TABLES) && is_among)
            }
            Lock::Row(_) | Lock::Named | Lock::Other => false,
        }
    }

    fn works_for(&self, locker: &Self) -> bool {
        let is_kin =
            self.client.user == locker.client.user && self.client.address == locker.client.address;
        is_kin
            && self
                .queued
                .is_some_and(|it| it.is_ddl || locker.held.intersects(Held::SERVER_WIDE))
    }
}
