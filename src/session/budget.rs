//! A quantity that all sessions draw on, and that comes back when its holder is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Session;
use super::request::SMALL;
use crate::admission::Refusal;

#[derive(Default)]
pub struct Budget(Arc<AtomicUsize>);

pub struct Share {
    total: Arc<AtomicUsize>,
    amount: usize,
}

/// A packet of tiny statements takes a hundred times its size to read, and that can be counted
/// only afterwards. So only a few large packets are read at once.
pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(4)))
    }
}

impl Turns {
    pub async fn take(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.0).acquire_owned().await.ok()
    }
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
        share.resize(1, limit).then_some(share)
    }
}

impl Share {
    /// Changes nothing if it would grow, and all shares together would then pass `limit`.
    pub fn resize(&mut self, amount: usize, limit: usize) -> bool {
        let before = self.amount;
        let fits = |total: &usize| amount < before || *total <= limit;
        let next = |total: usize| (total - before).checked_add(amount).filter(fits);
        let granted = amount == before || self.total.fetch_update(Relaxed, Relaxed, next).is_ok();
        if granted {
            self.amount = amount;
        }
        granted
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}

/// What counts of so many statement bytes.
pub fn counted(size: usize) -> usize {
    if size > SMALL { size } else { 0 }
}

impl Session {
    /// Counts what the session keeps of its prepared statements, and `in_hand` bytes more.
    pub(super) fn hold(&mut self, in_hand: usize) -> Result<(), Refusal> {
        let weight = self.reader.weight() + self.statements.weight() + in_hand;
        let limit = self.settings.limits.statement_bytes;
        if self.held.resize(counted(weight), limit) {
            return Ok(());
        }
        Err(Refusal::OutOfStatementBytes { limit })
    }

    pub(super) async fn turn_to_read(&mut self, sql: &[u8]) -> Option<OwnedSemaphorePermit> {
        match sql.len() > SMALL {
            true => Box::pin(self.shared.resources.bulk_reading.take()).await,
            false => None,
        }
    }
}
