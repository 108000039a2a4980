//! What protection has made of one query, and what it knows of one session.

use std::time::Instant;

use parking_lot::Mutex;

use crate::groups::protection::{Case, Conduct, PoolFull};

#[derive(Default)]
pub(super) struct Placement {
    /// `None` if protection has nothing to decide or to learn.
    pub case: Option<Case>,
    /// Others may be waiting for its session's locks.
    pub holds_locks: bool,
    /// It has been put ahead of longer queries in its lane.
    pub is_promoted: bool,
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
        !self.holds_locks && self.case.as_ref().is_some_and(|case| !case.is_deferred())
    }
}
