//! The sessions that hold a connection to one server, and which of them are to give it up.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use slab::Slab;

use super::holder::{Holder, Order};

/// A crashed server cannot be asked, so a session is asked once it has been idle for so long.
const REVIEW_AFTER: Duration = Duration::from_secs(1);
/// A session that has been idle for less is likely to be in the middle of a request.
const PAUSE: Duration = Duration::from_millis(200);
/// While others wait, a session keeps its connection for so long if it uses it, and else until it
/// has left it unused for `LULL`.
const TENURE: Duration = Duration::from_millis(100);
const LULL: Duration = Duration::from_millis(15);

pub(super) struct Holders {
    all: Mutex<Slab<Arc<Holder>>>,
    began: Instant,
    /// Milliseconds from `began` to the last round, so that no statement need read the clock.
    tick: AtomicU64,
    /// How many busy sessions should give their connections up when their statements end.
    wanted: AtomicUsize,
    unmet: AtomicUsize,
}

/// What the ledger asks of the holders.
#[derive(Clone, Copy, Default)]
pub(super) struct Demand {
    pub waiting: usize,
    /// How many must give their connections up for all who wait to get one.
    pub need: usize,
    /// How many should, for some connections to be ready.
    pub surplus: usize,
}

impl Holders {
    pub fn new(now: Instant) -> Self {
        Self {
            all: Mutex::default(),
            began: now,
            tick: AtomicU64::new(0),
            wanted: AtomicUsize::new(0),
            unmet: AtomicUsize::new(0),
        }
    }

    /// Gives the key for [`Self::remove`].
    pub fn add(&self, holder: Arc<Holder>) -> usize {
        self.all.lock().insert(holder)
    }

    pub fn remove(&self, key: usize) {
        self.all.lock().remove(key);
    }

    pub fn count(&self) -> usize {
        self.all.lock().len()
    }

    #[inline]
    pub fn tick(&self) -> u64 {
        self.tick.load(Relaxed)
    }

    /// Whether sessions wait whom no idle one can serve.
    #[inline]
    pub fn want_volunteers(&self) -> bool {
        self.wanted.load(Relaxed) > 0
    }

    /// Says whether one more was needed.
    pub fn take_volunteer(&self) -> bool {
        let fewer = |it: usize| it.checked_sub(1);
        self.wanted.try_update(Relaxed, Relaxed, fewer).is_ok()
    }

    /// How many connections are needed that no idle session can give.
    pub fn unmet(&self) -> usize {
        self.unmet.load(Relaxed)
    }

    /// Parks the session of this account that has been idle for longest.
    pub fn park_one_of(&self, account: usize) {
        let all = self.all.lock();
        let own = all.iter().filter(|(_, it)| it.account == account);
        let idle = own.filter_map(|(_, it)| Some((it.idle().filter(|it| it.may_park())?, it)));
        if let Some((seen, holder)) = idle.min_by_key(|(seen, _)| seen.since()) {
            holder.give(seen, Order::Park);
        }
    }

    /// One round. Says how many connections are on their way back, or could be.
    pub fn give_orders(&self, now: Instant, demand: Demand, is_server_gone: bool) -> usize {
        let tick = (now - self.began).as_millis() as u64;
        self.tick.store(tick, Relaxed);
        let all = self.all.lock();
        let mut idle = Vec::from_iter(all.iter().filter_map(|(_, it)| Some((it.idle()?, it))));
        let mut parking = idle.iter().filter(|(seen, _)| seen.is_parking()).count();
        let yielding = parking + idle.iter().filter(|(seen, _)| seen.may_park()).count();
        if demand.surplus > parking {
            idle.sort_unstable_by_key(|(seen, it)| (seen.since(), it.since));
        }
        for (seen, holder) in idle {
            let tenure = now - holder.since;
            let idle_for = Duration::from_millis(tick.saturating_sub(seen.since())).min(tenure);
            let is_due = (parking < demand.surplus && idle_for >= PAUSE)
                || (parking < demand.need && (tenure >= TENURE || idle_for >= LULL))
                // Its state is known, so that takes no word from the server.
                || (is_server_gone && seen.is_reviewed());
            if is_due && seen.may_park() {
                parking += usize::from(holder.give(seen, Order::Park));
            } else if idle_for >= REVIEW_AFTER && seen.needs_review() && !is_server_gone {
                holder.give(seen, Order::Review);
            }
        }
        let wanted = demand.need.saturating_sub(parking).min(demand.waiting);
        self.wanted.store(wanted, Relaxed);
        self.unmet
            .store(demand.need.saturating_sub(yielding), Relaxed);
        yielding
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    /// Holders that got their connections at the start, each idle since a tick or busy.
    fn holding<const N: usize>(idle_since: [Option<u64>; N]) -> (Holders, [Arc<Holder>; N]) {
        let holders = Holders::new(Instant::now());
        let each = idle_since.map(|since| {
            let holder = Arc::new(Holder::new(Waker::noop().clone(), holders.began, 0));
            since.inspect(|tick| holder.set_idle(*tick, false));
            holders.add(Arc::clone(&holder));
            holder
        });
        (holders, each)
    }

    fn round(holders: &Holders, millis: u64, need: usize) {
        let demand = Demand {
            waiting: need,
            need,
            surplus: need,
        };
        holders.give_orders(holders.began + Duration::from_millis(millis), demand, false);
    }

    #[test]
    fn the_longest_idle_are_parked_and_no_more_than_needed() {
        let (holders, each) = holding([Some(300), None, Some(100), Some(200)]);
        round(&holders, 500, 2);
        round(&holders, 505, 2);
        let park = Some(Order::Park);
        assert_eq!(each.map(|it| it.order()), [None, None, park, park]);
        assert!(!holders.want_volunteers());
    }

    #[test]
    fn a_new_holder_keeps_its_connection_only_while_it_uses_it() {
        let (holders, each) = holding([Some(1), Some(28)]);
        round(&holders, 30, 2);
        assert_eq!(each.map(|it| it.order()), [Some(Order::Park), None]);
    }

    #[test]
    fn what_the_idle_cannot_give_is_asked_of_the_busy() {
        let (holders, [pinned, ..]) = holding([None, None, Some(0)]);
        pinned.set_idle(0, true);
        round(&holders, 500, 2);
        assert_eq!((pinned.order(), holders.unmet()), (None, 1));
        assert!(holders.take_volunteer() && !holders.take_volunteer());
    }
}
