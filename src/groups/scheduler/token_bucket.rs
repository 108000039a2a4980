//! The limit on a group's rate of starts.

use std::time::{Duration, Instant};

use crate::groups::Settings;

/// A token bucket, kept as the moment at which it will be full again.
#[derive(Clone, Copy, Debug)]
pub(super) struct TokenBucket {
    /// The time in which one token comes back.
    interval: Duration,
    /// The time in which all do: a second, or one token's if that is longer.
    burst: Duration,
    full_at: Instant,
}

impl TokenBucket {
    /// A bucket for `settings`, if they limit the rate, that lacks as many tokens as `old`.
    pub fn new(settings: &Settings, old: Option<Self>, now: Instant) -> Option<Self> {
        let interval = Duration::from_nanos((1e9 / settings.max_starts_per_second?) as u64);
        let burst = interval.max(Duration::from_secs(1));
        let lacking = old.map_or(0, |old| {
            (old.full_at - now).as_nanos() * interval.as_nanos() / old.interval.as_nanos()
        });
        Some(Self {
            interval,
            burst,
            full_at: now + Duration::from_nanos(lacking.min(burst.as_nanos()) as u64),
        })
    }

    /// An overdraft empties the bucket but runs up no debt: one long transaction would otherwise
    /// close its group for minutes.
    pub fn take(&mut self, now: Instant) {
        self.full_at = (self.full_at.max(now) + self.interval).min(now + self.burst);
    }

    /// How long until there is a token.
    pub fn wait(&self, now: Instant) -> Duration {
        (self.full_at - now).saturating_sub(self.burst - self.interval)
    }

    pub fn full_at(&self) -> Instant {
        self.full_at
    }
}
