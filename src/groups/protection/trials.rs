//! Places for queries that may turn out long. A running query is never stopped, so the only way to
//! contain a burst of heavy strangers is to let few of them start.
//!
//! One that turns out long keeps its place for as long as it runs past the lane's limit. Strangers
//! can take only two of the four, so that they do not shut out an application's new patterns.

use std::time::{Duration, Instant};

/// How long extra places outlast the crowd of short queries that earned them.
const CREDIT_TIME: Duration = Duration::from_secs(1);
/// How long a place stays closed after a long query has left it. For strangers it doubles with each
/// further one, until there has been none for [`PARDON`].
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(16);
const PARDON: Duration = Duration::from_secs(60);

/// What speaks for a query. The number is how many places may be taken, with its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Stranger = 2,
    /// Its session or its pattern has a record that suggests a short run.
    Likely = 3,
    /// Its session has that record, and has kept it up since the other places were taken.
    Proven = 4,
}

#[derive(Debug)]
pub(super) struct Trials {
    trying: usize,
    escaped: usize,
    /// When each closed place opens again.
    resting: Vec<Instant>,
    /// When a place other than the last was last taken.
    taken_at: Instant,
    /// Extra places, one for each query that proved short while others were turned away.
    credit: usize,
    credit_until: Instant,
    crowded_until: Instant,
    rest: Duration,
    pardon_at: Instant,
}

impl Trials {
    pub fn new(now: Instant) -> Self {
        Self {
            trying: 0,
            escaped: 0,
            resting: Vec::new(),
            taken_at: now,
            credit: 0,
            credit_until: now,
            crowded_until: now,
            rest: FIRST_REST,
            pardon_at: now,
        }
    }

    pub fn taken_at(&self) -> Instant {
        self.taken_at
    }

    /// Takes a place, if one is free.
    pub fn begin(&mut self, now: Instant, standing: Standing) -> bool {
        self.resting.retain(|until| *until > now);
        if now >= self.credit_until {
            self.credit = 0;
        }
        let taken = self.trying + self.escaped + self.resting.len();
        if taken >= standing as usize + self.credit {
            self.crowded_until = now + CREDIT_TIME;
            return false;
        }
        if taken < Standing::Likely as usize {
            self.taken_at = now;
        }
        self.trying += 1;
        true
    }

    /// The query was short. Says whether another may be waiting for its place.
    pub fn pass(&mut self, now: Instant) -> bool {
        let is_crowded = now < self.crowded_until;
        // Extra places go to whoever waits, and after a long query that is likely to be its like.
        if self.escaped == 0
            && self.resting.is_empty()
            && (is_crowded || self.trying > Standing::Stranger as usize)
        {
            self.credit += usize::from(is_crowded && self.trying * 2 >= self.credit);
            self.credit_until = now + CREDIT_TIME;
        }
        self.trying -= 1;
        is_crowded
    }

    /// The query did not show what it is: it was refused, or waits for a lock.
    pub fn withdraw(&mut self) {
        self.trying -= 1;
    }

    /// The query has turned out long, and keeps its place until [`Trials::recover`].
    pub fn escape(&mut self) {
        self.trying -= 1;
        self.escaped += 1;
        self.credit = 0;
    }

    /// The query was long, but only slept, so its place needs no rest.
    pub fn acquit(&mut self) {
        self.escaped -= 1;
    }

    pub fn recover(&mut self, now: Instant, standing: Standing) {
        self.escaped -= 1;
        let mut rest = FIRST_REST;
        if standing == Standing::Stranger {
            if now < self.pardon_at {
                rest = (2 * self.rest).min(LONGEST_REST);
            }
            (self.rest, self.pardon_at) = (rest, now + PARDON);
        }
        self.resting.push(now + rest);
    }
}
