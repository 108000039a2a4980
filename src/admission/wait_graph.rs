//! Who blocks whom on the server, as far as the server itself says.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::registry::{Registry, SessionEntry};
use crate::backend::{Backend, LockWait, LockWaits};

/// Readings come at least this often for as long as they come at all.
const RECENT: Duration = Duration::from_secs(4);
/// Waits can form a circle, until the server breaks it.
const LONGEST_CHAIN: usize = 32;

pub struct WaitGraph {
    pub waits: Arc<LockWaits>,
    blockers: HashMap<u32, Blocking>,
    /// By the ids of threads, those of their sessions where the two differ.
    session_ids: HashMap<u32, u32>,
    /// Whether the server has named a blocker for each wait.
    is_complete: bool,
}

/// What one thread holds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocking {
    /// The threads that wait for it, or for one that does.
    pub blocked: u32,
    /// Since when its longest waiter has waited.
    pub since: Instant,
    /// It waits for no lock itself.
    pub is_root: bool,
}

impl WaitGraph {
    pub fn new(waits: Arc<LockWaits>) -> Self {
        let mut waiters = HashMap::<u32, Vec<_>>::new();
        for wait in &waits.waits {
            for blocker in &wait.blockers {
                waiters.entry(*blocker).or_default().push(wait);
            }
        }
        let blocking = |id: u32| {
            let mut reached = HashSet::from([id]);
            let mut left = vec![id];
            while let Some(next) = left.pop() {
                let direct = waiters
                    .get(&next)
                    .into_iter()
                    .flatten()
                    .map(|wait| wait.waiter);
                left.extend(direct.filter(|waiter| reached.insert(*waiter)));
            }
            Some(Blocking {
                blocked: reached.len() as u32 - 1,
                since: waiters.get(&id)?.iter().map(|wait| wait.since).min()?,
                is_root: waits.wait_of(id).is_none(),
            })
        };
        let blockers = waiters
            .keys()
            .filter_map(|id| Some((*id, blocking(*id)?)))
            .collect();
        let is_complete = waits.waits.iter().all(|wait| !wait.blockers.is_empty());
        Self {
            waits,
            blockers,
            is_complete,
            session_ids: HashMap::new(),
        }
    }

    /// Finds out which sessions have the threads that block others.
    pub(super) fn naming(mut self, registry: &Registry, backend: &Backend) -> Self {
        if !self.blockers.is_empty() {
            let ids = |entry: &SessionEntry| Some((entry.thread_on(backend)?.id, entry.id));
            let blocks =
                |(thread, id): (u32, u32)| thread != id && self.blockers.contains_key(&thread);
            let entries = registry.filter(|it| ids(it).is_some_and(blocks));
            self.session_ids = entries.iter().filter_map(|it| ids(it)).collect();
        }
        self
    }

    /// The id under which `list_session` shows a blocker.
    pub fn session_id(&self, thread: u32) -> u32 {
        self.session_ids.get(&thread).copied().unwrap_or(thread)
    }

    pub fn is_recent(&self) -> bool {
        self.waits.read_at.elapsed() < RECENT
    }

    /// How many threads this one holds up. `None` if it could be the unnamed blocker of some wait.
    pub fn blocked_count(&self, id: u32) -> Option<u32> {
        let named = self.blocking(id).map(|it| it.blocked);
        named.or(self.is_complete.then_some(0))
    }

    /// Those in the way of this wait: roots first, and then those that hold up the most.
    pub fn blockers_of(&self, wait: &LockWait) -> Vec<u32> {
        let mut ids = wait.blockers.clone();
        ids.sort_by_cached_key(|id| self.rank(*id));
        ids
    }

    /// A thread that waits for nothing, and that this wait leads to.
    pub fn root_of<'a>(&'a self, mut wait: &'a LockWait) -> Option<u32> {
        for _ in 0..LONGEST_CHAIN {
            let next = *wait.blockers.iter().min_by_key(|id| self.rank(**id))?;
            match self.waits.wait_of(next) {
                Some(further) => wait = further,
                None => return Some(next),
            }
        }
        None
    }

    fn rank(&self, id: u32) -> impl Ord + use<> {
        Reverse(self.blocking(id).map(|it| (it.is_root, it.blocked)))
    }

    /// Whether more than one reading has shown the same wait.
    pub fn has_lasting_wait(&self) -> bool {
        self.waits
            .waits
            .iter()
            .any(|wait| wait.since < self.waits.read_at)
    }

    pub fn blocking(&self, id: u32) -> Option<Blocking> {
        self.blockers.get(&id).copied()
    }

    /// In no order.
    pub fn blockers(&self) -> impl Iterator<Item = (u32, Blocking)> {
        self.blockers.iter().map(|(id, blocking)| (*id, *blocking))
    }
}
