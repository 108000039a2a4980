//! How far one replica has come through the primary's samples. A plain value that is told the time.
//!
//! To contain a sample is not proof enough. A primary that has lost transactions, by a crash, a
//! reset or a failover, gives their numbers out again, and a replica that has the lost ones would
//! seem to have the new. So freshness advances only while the replica is known not to be ahead.

use std::time::{Duration, Instant};

use super::history::History;
use super::position::{Identity, Position};

/// A replica can apply a transaction just before the primary has finished committing it.
const COMMIT_IN_FLIGHT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Reading {
    pub position: Position,
    pub began: Instant,
    pub ended: Instant,
}

#[derive(Debug, Default)]
enum Trust {
    /// One of the two servers is new to the proxy, or has gone back.
    #[default]
    Unproven,
    Proven,
    /// It was proven, and has been ahead of the primary's samples since then.
    AheadSince(Instant),
    /// It was ahead when first compared. That the primary reaches the same numbers proves nothing.
    DivergedAt(Position),
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    reading: Option<Reading>,
    trust: Trust,
    fresh: Option<Instant>,
}

/// What the clock says of a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    /// It has not been compared with the primary yet.
    Unknown,
    /// It has transactions that the primary lacks.
    Ahead,
    Following {
        /// `None` if it contains no sample.
        as_of: Option<Instant>,
        /// The same, or else the oldest sample, which gives the least that the lag can be.
        lag_from: Instant,
        /// For how long, at its last reading, it had lacked something that the primary had.
        behind: Duration,
    },
}

impl Progress {
    pub fn reading(&self) -> Option<&Reading> {
        self.reading.as_ref()
    }

    pub fn read(&mut self, reading: Reading) {
        let before = self.reading.as_ref();
        if before.is_none_or(|before| !reading.position.contains(&before.position)) {
            self.withdraw();
        }
        self.reading = Some(reading);
    }

    /// The replica has stopped answering, and may come back with anything.
    pub fn lose(&mut self) {
        self.reading = None;
        self.withdraw();
    }

    /// One of the two servers has gone back.
    pub fn withdraw(&mut self) {
        self.fresh = None;
        self.distrust();
    }

    /// The primary may have been restarted or replaced.
    pub fn distrust(&mut self) {
        if !matches!(self.trust, Trust::DivergedAt(_)) {
            self.trust = Trust::Unproven;
        }
    }

    /// Call it after each sample and each reading.
    pub fn update(&mut self, history: &History, primary: &Identity) -> Freshness {
        let (Some(reading), Some(latest)) = (&self.reading, history.latest()) else {
            return Freshness::Unknown;
        };
        if !reading.position.exceeds(&latest.position, primary) {
            if !matches!(&self.trust, Trust::DivergedAt(at) if *at == reading.position) {
                self.trust = Trust::Proven;
            }
        } else if latest.last > reading.ended {
            // A sample from before the reading says nothing: the primary has written since.
            self.trust = match self.trust {
                Trust::Proven => Trust::AheadSince(latest.last),
                Trust::AheadSince(since) => Trust::AheadSince(since),
                _ => Trust::DivergedAt(reading.position.clone()),
            };
        }

        let (contained, lacked) = history.split(&reading.position);
        match self.trust {
            Trust::Proven => self.fresh = self.fresh.max(contained.last().map(|it| it.last)),
            Trust::AheadSince(since) if latest.last <= since + COMMIT_IN_FLIGHT => {}
            Trust::Unproven if self.fresh.is_some() => {}
            Trust::Unproven => return Freshness::Unknown,
            _ => return Freshness::Ahead,
        }
        let lacked_since = lacked.first().map_or(latest.last, |it| it.first);
        let behind = lacked
            .first()
            .map(|it| reading.began.saturating_duration_since(it.first));
        Freshness::Following {
            as_of: self.fresh,
            lag_from: self.fresh.unwrap_or(lacked_since),
            behind: behind.unwrap_or_default(),
        }
    }
}
