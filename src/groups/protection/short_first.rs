//! Lets a lane's quicker queries go ahead, for no more of its time than those in order have had.
//! So the long are at worst served half as fast, and never starved.

use std::time::Duration;

use super::TICK;

/// The order of one queue in a lane.
#[derive(Debug, Default)]
pub struct ShortFirst {
    /// The slot-seconds that queries may still take out of order.
    credit: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub expected: Duration,
    pub is_promoted: bool,
}

impl ShortFirst {
    /// Call it every tick, with the waiters in order of arrival, and with how many of the lane's
    /// running queries kept the order and how many went ahead. Returns the waiters to put ahead.
    pub fn review(&mut self, waiters: &[Waiter], in_order: u32, ahead: u32) -> Vec<usize> {
        let Some(head) = waiters.iter().find(|it| !it.is_promoted) else {
            return Vec::new();
        };
        let bound = head.expected.as_secs_f64() * f64::from((in_order + ahead).max(1));
        self.credit += (f64::from(in_order) - f64::from(ahead)) * TICK.as_secs_f64();
        self.credit = self.credit.min(bound);

        let promised = waiters.iter().filter(|it| it.is_promoted);
        let mut left = self.credit - promised.map(|it| it.expected.as_secs_f64()).sum::<f64>();
        let is_quick = |it: &Waiter| !it.is_promoted && it.expected <= head.expected / 4 * 3;
        let mut quick: Vec<_> = (0..waiters.len())
            .filter(|index| is_quick(&waiters[*index]))
            .collect();
        quick.sort_by_key(|index| waiters[*index].expected);
        quick.retain(|index| {
            let fits = left > 0.0;
            left -= waiters[*index].expected.as_secs_f64();
            fits
        });
        quick
    }
}
