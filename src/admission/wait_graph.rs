//! Who blocks whom on the server, as far as the server itself says.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use crate::backend::LockWaits;

pub struct WaitGraph {
    pub waits: Arc<LockWaits>,
    blockers: HashMap<u32, Blocking>,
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
        Self { waits, blockers }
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
