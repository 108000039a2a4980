//! What a session shows of the connection that it holds, so that the pool can choose whom to park.
//! It is one word, which costs a statement two plain stores.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Instant;

const IDLE: u64 = 1;
const PINNED: u64 = 1 << 1;
const REVIEWED: u64 = 1 << 2;
const TO_REVIEW: u64 = 1 << 3;
const TO_PARK: u64 = 1 << 4;
/// The rest of the word is the tick at which it fell idle.
const FLAG_BITS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Ask the server for the state, and keep the connection.
    Review,
    Park,
}

pub(super) struct Holder {
    word: AtomicU64,
    waker: Waker,
    pub since: Instant,
    /// Tells accounts apart.
    pub account: usize,
}

/// A holder that is idle or waits in a queue, at one moment.
#[derive(Clone, Copy)]
pub(super) struct Idle(u64);

impl Holder {
    /// It begins busy.
    pub fn new(waker: Waker, since: Instant, account: usize) -> Self {
        Self {
            word: AtomicU64::new(0),
            waker,
            since,
            account,
        }
    }

    /// This voids any order.
    pub fn set_busy(&self) {
        self.word.store(0, Relaxed);
    }

    pub fn set_idle(&self, tick: u64, is_pinned: bool) {
        let pinned = if is_pinned { PINNED } else { 0 };
        self.word.store(tick << FLAG_BITS | IDLE | pinned, Relaxed);
    }

    /// It has obeyed an order, and still has its connection.
    pub fn set_reviewed(&self, is_pinned: bool) {
        let pinned = if is_pinned { PINNED } else { 0 };
        let reviewed = |word| Some(word & !(TO_REVIEW | TO_PARK | PINNED) | REVIEWED | pinned);
        let _ = self.word.try_update(Relaxed, Relaxed, reviewed);
    }

    /// It is about to park unasked, and counts as ordered to.
    pub fn set_parking(&self) {
        self.word.store(IDLE | TO_PARK, Relaxed);
    }

    pub fn order(&self) -> Option<Order> {
        match self.word.load(Relaxed) {
            word if word & TO_PARK != 0 => Some(Order::Park),
            word => (word & TO_REVIEW != 0).then_some(Order::Review),
        }
    }

    pub fn idle(&self) -> Option<Idle> {
        Some(self.word.load(Relaxed))
            .filter(|word| word & IDLE != 0)
            .map(Idle)
    }

    /// Does nothing if it has changed since it was `seen`.
    pub fn give(&self, seen: Idle, order: Order) -> bool {
        let flag = if order == Order::Park {
            TO_PARK
        } else {
            TO_REVIEW
        };
        let is_given = self
            .word
            .compare_exchange(seen.0, seen.0 | flag, Relaxed, Relaxed)
            .is_ok();
        if is_given {
            self.waker.wake_by_ref();
        }
        is_given
    }
}

impl Idle {
    pub fn since(self) -> u64 {
        self.0 >> FLAG_BITS
    }

    pub fn is_parking(self) -> bool {
        self.0 & TO_PARK != 0
    }

    pub fn may_park(self) -> bool {
        self.0 & (PINNED | TO_PARK) == 0
    }

    pub fn is_reviewed(self) -> bool {
        self.0 & REVIEWED != 0
    }

    pub fn needs_review(self) -> bool {
        self.0 & (REVIEWED | TO_REVIEW | TO_PARK) == 0
    }
}
