//! When each waiter must be looked at again, to see whether it is late.

use std::collections::BTreeSet;
use std::time::Instant;

use super::queue::Lateness;

/// When waiters turn late, or stop being so. That matters only when one is to be picked, so these
/// times need no timer.
#[derive(Debug, Default)]
pub(super) struct Reviews {
    pub due: BTreeSet<(Instant, usize)>,
    pub is_all_due: bool,
    pub last_full: Option<Instant>,
}

/// Whether a waiter is late, and until when that answer holds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standing {
    pub late: Lateness,
    pub review: Option<Instant>,
}

impl Reviews {
    pub fn enter(&mut self, index: usize, standing: Standing) {
        self.due.extend(standing.review.map(|at| (at, index)));
    }

    pub fn withdraw(&mut self, index: usize, standing: Standing) {
        if let Some(at) = standing.review {
            self.due.remove(&(at, index));
        }
    }
}
