//! Places for statements that may turn out long. A running statement is never stopped, so the only
//! way to contain a burst of heavy strangers is to let few of them start.

use std::time::{Duration, Instant};

const PLACES: usize = 2;
/// How long extra places outlast the crowd of short statements that earned them.
const CREDIT_TIME: Duration = Duration::from_secs(1);
/// How long a place stays closed after a statement in it turned out long. It doubles with each
/// further one, until there has been none for [`PARDON`].
const FIRST_PENALTY: Duration = Duration::from_secs(2);
const PARDON: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Trials {
    running: usize,
    /// Extra places, one for each statement that proved short while others were turned away.
    credit: usize,
    credit_until: Instant,
    crowded_until: Instant,
    /// When each closed place opens again.
    closed: Vec<Instant>,
    penalty: Duration,
    longest_penalty: Duration,
    pardon_at: Instant,
}

impl Trials {
    /// For sessions and patterns with a record of being short. Their penalty does not grow.
    pub fn trusted(now: Instant) -> Self {
        Self {
            longest_penalty: FIRST_PENALTY,
            ..Self::untrusted(now)
        }
    }

    pub fn untrusted(now: Instant) -> Self {
        Self {
            running: 0,
            credit: 0,
            credit_until: now,
            crowded_until: now,
            closed: Vec::new(),
            penalty: FIRST_PENALTY,
            longest_penalty: 8 * FIRST_PENALTY,
            pardon_at: now,
        }
    }

    /// Takes a place, if one is free. It must be given back with [`Trials::end`].
    pub fn begin(&mut self, now: Instant) -> bool {
        self.closed.retain(|until| *until > now);
        if now >= self.credit_until {
            self.credit = 0;
        }
        let is_free = self.running + self.closed.len() < PLACES + self.credit;
        if is_free {
            self.running += 1;
        } else {
            self.crowded_until = now + CREDIT_TIME;
        }
        is_free
    }

    /// `was_long` is `None` if the statement did not show: it was refused, or waits for a lock.
    pub fn end(&mut self, now: Instant, was_long: Option<bool>) {
        match was_long {
            Some(false) if self.is_crowded(now) || self.running > PLACES => {
                self.credit += usize::from(self.is_crowded(now) && self.running * 2 >= self.credit);
                self.credit_until = now + CREDIT_TIME;
            }
            Some(true) => {
                let doubled = (2 * self.penalty).min(self.longest_penalty);
                self.penalty = if now >= self.pardon_at {
                    FIRST_PENALTY
                } else {
                    doubled
                };
                self.closed.push(now + self.penalty);
                (self.credit, self.pardon_at) = (0, now + PARDON);
            }
            _ => {}
        }
        self.running -= 1;
    }

    /// Whether a statement has lately been turned away, and so may be waiting for a place.
    pub fn is_crowded(&self, now: Instant) -> bool {
        now < self.crowded_until
    }
}
