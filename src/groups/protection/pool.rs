//! Keeps long queries to half of an application's connection pool.
//!
//! A waiter holds a connection that the application's short queries need too, and no order in the
//! lane can give it back. Only a refusal can.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::conduct::Conduct;
use super::gauge::BEAT;

/// A lane that keeps a query waiting for so long is not about to make room.
const BACKLOG: Duration = Duration::from_millis(500);
/// For so long after that, newcomers do not have to find it out again.
const MEMORY: Duration = Duration::from_secs(2);
/// Short queries arrive steadily if they came in five of the gauge's last seven beats.
const BEATS: u32 = 0x7f;
const STEADY: u32 = 5;
/// Long enough for them to show it again, once they have connections.
const GRACE: Duration = Duration::from_secs(5);

/// One of the sessions of a user, address and source.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub conduct: Conduct,
    /// Its query in a lane, if it has one.
    pub stake: Option<Stake>,
}

#[derive(Clone, Copy, Debug)]
pub struct Stake {
    pub arrived: Instant,
    /// It waits, and may be refused.
    pub may_be_shed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "long statements already hold {held} of the {sessions} connections of this pool, and its short \
     ones need the rest; try again later, or give long statements a pool of their own"
)]
pub struct PoolFull {
    pub held: usize,
    pub sessions: usize,
}

/// The sessions of one user, address and source, while their long queries wait.
#[derive(Debug, Default)]
pub struct Pool {
    backed_up_until: Option<Instant>,
    /// Until then they are known to be a pool.
    known_until: Option<Instant>,
}

impl Pool {
    /// Whether it remembers anything.
    pub fn is_watched(&self, now: Instant) -> bool {
        self.backed_up_until.max(self.known_until) > Some(now)
    }

    /// If the pool has no room for another waiter: why, and which of `members` to refuse now.
    /// `is_growing` says that a lane is making room.
    pub fn review(
        &mut self,
        now: Instant,
        beat: u32,
        is_growing: bool,
        members: &[Member],
    ) -> Option<(PoolFull, Vec<usize>)> {
        let (mut sessions, mut held, mut beats) = (0, 0, 0);
        let (mut waiters, mut held_since) = (Vec::new(), now);
        for (index, Member { conduct, stake }) in members.iter().enumerate() {
            let carries_long = conduct.carries_long() || stake.is_some();
            // One that has been idle, or has had only short queries, may be lent for either kind.
            sessions += usize::from(conduct.carries_short() || !carries_long);
            if !(conduct.carries_short() && carries_long) {
                continue;
            }
            held += usize::from(stake.is_some());
            beats |= conduct.beats_until(beat);
            if let Some(stake) = stake {
                held_since = held_since.min(stake.arrived);
                waiters.extend(stake.may_be_shed.then_some((Reverse(stake.arrived), index)));
            }
        }
        let is_exhausted = held >= sessions;
        let is_backlog = waiters
            .iter()
            .any(|(Reverse(arrived), _)| now >= *arrived + BACKLOG);
        let is_stuck = if is_growing {
            is_backlog && is_exhausted
        } else {
            is_backlog || is_exhausted && !waiters.is_empty()
        };
        if is_stuck {
            self.backed_up_until = Some(now + MEMORY);
        }
        if self.backed_up_until <= Some(now) {
            return None;
        }
        // Short queries cannot arrive through a pool that has no connection left for them.
        let is_steady = |ago: u32| (beats.unbounded_shr(ago) & BEATS).count_ones() >= STEADY;
        let filling = (now - held_since).div_duration_f32(BEAT) as u32;
        let was_steady =
            || self.known_until > Some(now) || (1..=filling.min(u32::BITS)).any(is_steady);
        if is_steady(0) || is_exhausted && was_steady() {
            self.known_until = Some(now + GRACE);
        }
        let share = (sessions / 2).max(1);
        if self.known_until <= Some(now) || held < share {
            return None;
        }
        waiters.sort_unstable();
        waiters.truncate(held - share);
        let full = PoolFull {
            held: held - waiters.len(),
            sessions,
        };
        Some((full, waiters.into_iter().map(|(_, index)| index).collect()))
    }
}
