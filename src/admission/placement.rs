//! What protection has made of one query, and what it knows of one session.

use std::time::Instant;

use parking_lot::Mutex;

use super::siting::Reach;
use crate::groups::protection::{Case, Conduct, PoolFull, Sighting};

#[derive(Default)]
pub(super) struct Placement {
    /// `None` if protection has nothing to decide or to learn.
    pub case: Option<Case>,
    /// Others may be waiting for its session's locks.
    pub holds_locks: bool,
    /// It has been put ahead of longer queries in its lane.
    pub is_promoted: bool,
    /// What was found when it had a slot for a replica, and could not use it.
    pub reach: Option<Box<Reach>>,
    pub in_transaction: bool,
    pub lacks_autocommit: bool,
}

#[derive(Default)]
pub(super) struct SessionRecord {
    pub conduct: Mutex<Conduct>,
    /// Why its pool has no room for another waiter, and until when that stands.
    pub pool_full: Mutex<Option<(PoolFull, Instant)>>,
}

impl Placement {
    /// Whether it may be refused to keep its pool's connections free.
    pub fn may_be_shed(&self) -> bool {
        let is_staying = |case: &Case| !case.is_deferred() && !case.is_asleep();
        !self.holds_locks && self.case.as_ref().is_some_and(is_staying)
    }

    pub fn is_known_to_sleep(&self) -> bool {
        self.case.as_ref().is_some_and(Case::is_known_to_sleep)
    }

    /// Takes in a sample, and says whether the query is asleep.
    pub fn see(&mut self, sighting: Sighting) -> bool {
        self.case.iter_mut().for_each(|case| case.see(sighting));
        self.is_asleep()
    }

    pub fn is_asleep(&self) -> bool {
        self.case.as_ref().is_some_and(Case::is_asleep)
    }
}
