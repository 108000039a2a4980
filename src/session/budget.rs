//! Quantities that all sessions draw on, and that come back when their holder is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A request up to this size passes even when the budget for statement bytes is spent.
pub const SMALL: usize = 64 << 10;
/// What all reused buffers may take together, and one of them.
const REUSED_BYTES: usize = 16 << 20;
const LARGEST_REUSED: usize = 4 << 20;

#[derive(Default)]
pub struct Budget(Arc<AtomicUsize>);

pub struct Share {
    total: Arc<AtomicUsize>,
    amount: usize,
}

/// A packet of tiny statements takes a hundred times its size to parse, and that can be counted
/// only afterwards. So only a few large packets are parsed at once.
pub struct ParseTurns(Semaphore);

/// Buffers for large requests. Fresh pages cost more than the bytes that are read into them.
#[derive(Default)]
pub struct BufferPool {
    free: Mutex<Vec<(Vec<u8>, Share)>>,
    /// Counts a reused buffer also while it is lent.
    budget: Budget,
}

/// Goes back to its pool when dropped, if there is room.
pub struct PooledBuffer {
    pub bytes: Vec<u8>,
    share: Option<Share>,
    pool: Arc<BufferPool>,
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
        let granted = amount == before || self.total.try_update(Relaxed, Relaxed, next).is_ok();
        if granted {
            self.amount = amount;
        }
        granted
    }

    /// The same for statement bytes, of which a [`SMALL`] amount counts as none.
    pub fn hold(&mut self, bytes: usize, limit: usize) -> bool {
        self.resize(if bytes > SMALL { bytes } else { 0 }, limit)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}

impl Default for ParseTurns {
    fn default() -> Self {
        Self(Semaphore::new(4))
    }
}

impl ParseTurns {
    pub async fn take_for(&self, sql: &[u8]) -> Option<SemaphorePermit<'_>> {
        if sql.len() <= SMALL {
            return None;
        }
        Box::pin(self.0.acquire()).await.ok()
    }
}

impl BufferPool {
    /// An empty buffer, for a request of about `length` bytes.
    pub fn take(self: &Arc<Self>, length: usize) -> PooledBuffer {
        let reused = (length > SMALL).then(|| self.free.lock().pop()).flatten();
        let (bytes, share) = reused.unzip();
        PooledBuffer {
            bytes: bytes.unwrap_or_default(),
            share,
            pool: Arc::clone(self),
        }
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let size = self.bytes.capacity();
        if size <= SMALL || size > LARGEST_REUSED {
            return;
        }
        let mut share = self
            .share
            .take()
            .unwrap_or_else(|| self.pool.budget.empty_share());
        if share.resize(size, REUSED_BYTES) {
            self.bytes.clear();
            self.pool
                .free
                .lock()
                .push((std::mem::take(&mut self.bytes), share));
        }
    }
}
