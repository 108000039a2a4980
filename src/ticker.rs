//! The timer of every periodic job.

use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior, interval};

/// A round that runs late is not made up for.
pub fn ticker(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
