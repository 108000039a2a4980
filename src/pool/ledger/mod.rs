//! Who has a connection to one server, and who gets the next. A plain value that is told the time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::bounds::{Bounds, ServerCount};
use super::counters::Counters;
use super::holders::Demand;
use super::passport::Passport;
use super::saved_state::SavedState;

/// How long a connection that nobody has is kept open.
const SPARE_TIME: Duration = Duration::from_secs(10);

/// The line of those that may have what is kept for logins, and that of the others.
const LOGINS: usize = 0;
const RESUMES: usize = 1;

#[derive(Clone)]
pub enum Purpose {
    /// It needs a new connection.
    Login,
    Resume(Arc<Passport>, Arc<SavedState>),
    /// A resume for a KILL, which may have what is kept for logins.
    Kill(Arc<Passport>, Arc<SavedState>),
}

/// A connection that a parked session has left, in the state in which it left it.
pub struct Spare<Connection> {
    pub connection: Connection,
    pub passport: Arc<Passport>,
    pub state: Arc<SavedState>,
    pub counters: Counters,
    /// The one whose runtime watches its socket.
    pub thread: ThreadId,
    pub since: Instant,
}

/// What a spare is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    /// Only to be closed, which makes room for a new one.
    None,
    AfterChangeOfUser,
    AsItIs,
}

/// `Waiter` is what its driver needs to hand a connection to a session that waits.
pub(super) struct Ledger<Connection, Waiter> {
    /// `server_connections`.
    configured: Option<usize>,
    is_shared: bool,
    pub count: Option<ServerCount>,
    /// Those that sessions have, or are opening or closing.
    leased: usize,
    /// Of those, the ones that will not come back soon, as last found.
    staying: usize,
    spares: VecDeque<Spare<Connection>>,
    /// The spares that are being closed.
    closing: usize,
    /// By [`LOGINS`] and [`RESUMES`]. Each waiter with its number in line.
    waiting: [VecDeque<(u64, Purpose, Waiter)>; 2],
    next_number: u64,
    /// When each line last moved, or formed.
    moved: [Instant; 2],
}

impl Purpose {
    pub(super) fn session(&self) -> Option<(&Arc<Passport>, &Arc<SavedState>)> {
        match self {
            Self::Login => None,
            Self::Resume(passport, state) | Self::Kill(passport, state) => Some((passport, state)),
        }
    }

    fn line(&self) -> usize {
        match self {
            Self::Login | Self::Kill(..) => LOGINS,
            Self::Resume(..) => RESUMES,
        }
    }
}

impl<Connection> Spare<Connection> {
    /// Another session gets it as it is only if it has run nothing that could leave unseen state.
    pub(super) fn fit(&self, purpose: &Purpose) -> Fit {
        match purpose.session() {
            _ if self.counters.has_failed_change_of_user => Fit::None,
            Some((passport, state)) if self.passport.matches(passport) => {
                let is_clean = !self.counters.is_used || Arc::ptr_eq(&self.passport, passport);
                if is_clean && Arc::ptr_eq(&self.state, state) {
                    Fit::AsItIs
                } else {
                    Fit::AfterChangeOfUser
                }
            }
            _ => Fit::None,
        }
    }
}

impl<Connection, Waiter> Ledger<Connection, Waiter> {
    pub fn new(now: Instant) -> Self {
        Self {
            configured: None,
            is_shared: false,
            count: None,
            leased: 0,
            staying: 0,
            spares: VecDeque::new(),
            closing: 0,
            waiting: Default::default(),
            next_number: 0,
            moved: [now; 2],
        }
    }

    pub fn share(&mut self, configured: Option<usize>) {
        (self.is_shared, self.configured) = (true, configured);
    }

    pub fn leased(&self) -> usize {
        self.leased
    }

    pub fn open(&self) -> usize {
        self.leased + self.spares.len() + self.closing
    }

    pub fn spares(&self) -> usize {
        self.spares.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.iter().map(VecDeque::len).sum()
    }

    pub fn bounds(&self) -> Bounds {
        if self.is_shared {
            return Bounds::new(self.configured, self.count);
        }
        let open = self
            .count
            .map_or(usize::MAX / 2, |it| it.room().saturating_sub(1));
        Bounds {
            target: open,
            work: open,
            open,
        }
    }

    /// Whether only the server's own limit would be passed by one more.
    pub fn may_try_anyway(&self) -> bool {
        self.configured.is_none_or(|most| self.open() < most)
    }

    /// Whether the server, as last counted, would take one more.
    pub fn has_server_room(&self) -> bool {
        self.count.is_none_or(|it| self.open() + 1 < it.room())
    }

    pub fn demand(&self) -> Demand {
        let Bounds { target, work, open } = self.bounds();
        let [logins, resumes] = self.waiting.each_ref().map(VecDeque::len);
        let for_logins = (self.leased + logins).saturating_sub(open).min(logins);
        Demand {
            waiting: logins + resumes,
            need: for_logins.max((self.leased + resumes).saturating_sub(work)),
            surplus: (self.leased + logins + resumes).saturating_sub(target),
        }
    }

    /// So many leases are with idle sessions that can be parked.
    pub fn expect_back(&mut self, leases: usize) {
        self.staying = self.leased.saturating_sub(leases);
    }

    /// For how long some line has stood still. Logins that come and go are no help to a resume.
    pub fn starved_for(&self, now: Instant) -> Duration {
        let lines = self.waiting.iter().zip(self.moved);
        let standing = lines.filter(|(line, _)| !line.is_empty());
        standing
            .map(|(_, moved)| now - moved)
            .max()
            .unwrap_or_default()
    }

    /// For how long no line has moved.
    pub fn stuck_for(&self, now: Instant) -> Duration {
        now - self.moved[LOGINS].max(self.moved[RESUMES])
    }

    /// A lease at once, with the spare that it must take over, if there is room and nobody is ahead.
    pub fn try_grant(
        &mut self,
        now: Instant,
        purpose: &Purpose,
    ) -> Option<Option<Spare<Connection>>> {
        if self.waiting[purpose.line()].is_empty() {
            self.grant(now, purpose)
        } else {
            None
        }
    }

    /// A lease past the bounds.
    pub fn force(&mut self) {
        self.leased += 1;
    }

    pub fn enqueue(&mut self, now: Instant, purpose: Purpose, waiter: Waiter) {
        if self.waiting[purpose.line()].is_empty() {
            self.moved[purpose.line()] = now;
        }
        self.next_number += 1;
        self.waiting[purpose.line()].push_back((self.next_number, purpose, waiter));
    }

    pub fn forget_waiters(&mut self, has_left: impl Fn(&Waiter) -> bool) {
        for line in &mut self.waiting {
            line.retain(|(.., waiter)| !has_left(waiter));
        }
    }

    /// A lease has ended, with or without a connection to leave.
    pub fn release(&mut self, spare: Option<Spare<Connection>>) {
        self.leased -= 1;
        self.spares.extend(spare);
    }

    /// The waiter that has waited longest, of those for whom there is room.
    pub fn next_grant(&mut self, now: Instant) -> Option<(Waiter, Option<Spare<Connection>>)> {
        let first = |line: usize| self.waiting[line].front().map(|(number, ..)| *number);
        let lines: &[_] = if first(RESUMES).is_none() || first(LOGINS) < first(RESUMES) {
            &[LOGINS, RESUMES]
        } else if self.staying < self.bounds().work {
            // Its room is on the way, and a flood of logins would take each connection that comes back.
            &[RESUMES]
        } else {
            &[RESUMES, LOGINS]
        };
        lines.iter().find_map(|&line| {
            let purpose = self.waiting[line].front()?.1.clone();
            let spare = self.grant(now, &purpose)?;
            Some((self.waiting[line].pop_front()?.2, spare))
        })
    }

    fn grant(&mut self, now: Instant, purpose: &Purpose) -> Option<Option<Spare<Connection>>> {
        let bounds = self.bounds();
        if self.leased >= [bounds.open, bounds.work][purpose.line()]
            || self.leased + self.closing >= bounds.open
        {
            return None;
        }
        // Of equals the oldest, whose own session is least likely to come back for it.
        let fits = self.spares.iter().map(|it| it.fit(purpose)).enumerate();
        let best = fits.rev().max_by_key(|(_, fit)| *fit);
        let is_full = self.open() >= bounds.open;
        let spare = best.filter(|(_, fit)| *fit != Fit::None || is_full);
        self.leased += 1;
        self.moved[purpose.line()] = now;
        Some(spare.and_then(|(index, _)| self.spares.remove(index)))
    }

    /// A spare that is to be closed, and counts until [`Self::note_closed`]. With `all`, any.
    pub fn next_to_close(&mut self, now: Instant, all: bool) -> Option<Spare<Connection>> {
        let is_stale = |it: &Spare<_>| now - it.since >= SPARE_TIME.min(it.state.wait_timeout / 2);
        let is_surplus = all || self.open() - self.closing > self.bounds().work;
        let index = self
            .spares
            .iter()
            .position(|it| is_surplus || is_stale(it))?;
        self.closing += 1;
        self.spares.remove(index)
    }

    pub fn note_closed(&mut self) {
        self.closing -= 1;
    }
}

#[cfg(test)]
mod tests;
