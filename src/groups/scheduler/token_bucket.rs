//! The limit on a group's rate of starts.

use std::time::{Duration, Instant};

use crate::groups::Settings;
use crate::notation::LONGEST;

/// A group lends the starts of this much time, and at least this many.
const CREDIT_TIME: Duration = Duration::from_secs(10);
const LEAST_CREDIT: u32 = 100;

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
        // A lower rate makes no debt, and a debt takes no longer to pay than it would have.
        let debt = old
            .filter(|old| old.full_at - now > old.burst)
            .map_or(Duration::ZERO, |old| old.full_at - now);
        Some(Self {
            interval,
            burst,
            full_at: now + Duration::from_nanos(lacking.min(burst.max(debt).as_nanos()) as u64),
        })
    }

    /// From an empty bucket it takes on debt, which later starts wait for. An awaited session cannot
    /// be paced, so what it takes beyond the credit is forgiven.
    pub fn take(&mut self, now: Instant) {
        let deepest = (self.burst + self.credit()).min(LONGEST);
        self.full_at = (self.full_at.max(now) + self.interval).min(now + deepest);
    }

    fn credit(&self) -> Duration {
        CREDIT_TIME.max(self.interval.saturating_mul(LEAST_CREDIT))
    }

    /// When the debt will be small enough for a further loan; `None` if it is now. Without this one
    /// endless transaction would have no limit, and would then close its group for hours.
    pub fn credit_at(&self, now: Instant) -> Option<Instant> {
        Some(
            now + self
                .wait(now)
                .checked_sub(self.credit())
                .filter(|it| !it.is_zero())?,
        )
    }

    /// How long until there is a token.
    pub fn wait(&self, now: Instant) -> Duration {
        (self.full_at - now).saturating_sub(self.burst - self.interval)
    }

    pub fn full_at(&self) -> Instant {
        self.full_at
    }
}
