//! A quantity that all sessions draw on, and that comes back when its holder is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub struct Budget(Arc<AtomicUsize>);

pub struct Share {
    total: Arc<AtomicUsize>,
    amount: usize,
}

impl Budget {
    pub fn empty_share(&self) -> Share {
        Share {
            total: Arc::clone(&self.0),
            amount: 0,
        }
    }

    pub fn take_one(&self, limit: usize) -> Option<Share> {
        let mut share = self.empty_share();
        share.grow(1, limit).then_some(share)
    }
}

impl Share {
    /// Takes nothing if all shares together would pass `limit`.
    pub fn grow(&mut self, amount: usize, limit: usize) -> bool {
        let within = |total: usize| total.checked_add(amount).filter(|&total| total <= limit);
        let granted = self.total.fetch_update(Relaxed, Relaxed, within).is_ok();
        if granted {
            self.amount += amount;
        }
        granted
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}
