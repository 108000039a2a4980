//! Decides when each statement may reach the server, and watches it while it does.
//!
//! Each session holds a [`Gate`], through which its statements pass on its own thread. What others
//! must see of them stands in the session's seat, which the watchdog, the sampler and `wlm` visit.
//! A seat's lock is taken before the scheduler's, and never together with another seat's.

mod bulk;
mod cancel;
mod gate;
mod journal;
mod judge;
mod lanes;
mod named;
mod part;
mod protection;
mod reader;
mod refusal;
mod seat;
mod severance;
mod slots;
mod usage;
mod view;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::DashMap;

pub use bulk::{effort, weight, without_stalling};
pub use gate::{Ask, Decision, Gate, Mark};
pub use reader::{Content, MAX_NAME, Prepared, Reader, Subject};
pub use refusal::{Refusal, Stopped};
pub use severance::Severance;
pub use view::{Explanation, LiveState, LiveStatement};

use self::journal::Journal;
use self::protection::Protection;
use self::seat::Seat;
use self::slots::Slots;
use crate::backend::Backend;
use crate::config::Limits;
use crate::groups::{GroupStatus, GroupTotals};
use crate::policy::Policy;
use crate::telemetry::Telemetry;
use crate::workload::Patterns;

pub struct Load {
    pub running: u32,
    pub queued: u32,
}

pub struct Admission {
    policy: ArcSwap<Policy>,
    patterns: Patterns,
    slots: Slots,
    protection: Protection,
    /// By a number of our own: a restarted server gives out its connection ids again.
    seats: DashMap<u64, Arc<Seat>>,
    next_seat: AtomicU64,
    closing: AtomicBool,
    /// Set while the control connections wait for the server, and cleared by any session's reply.
    unheard: AtomicBool,
    server_silence: Duration,
    backend: Arc<Backend>,
    /// Cancels go one at a time. Until its turn, a cancel holds up no session and cannot time out.
    cancel_turn: tokio::sync::Mutex<()>,
    journal: Journal,
}

impl Admission {
    pub fn new(limits: &Limits, backend: Arc<Backend>, telemetry: Arc<Telemetry>) -> Arc<Self> {
        let policy = Policy::default();
        Arc::new(Self {
            slots: Slots::new(Arc::clone(&policy.tree)),
            policy: ArcSwap::from_pointee(policy),
            patterns: Patterns::new(limits.pattern_history),
            protection: Protection::new(),
            seats: DashMap::new(),
            next_seat: AtomicU64::new(0),
            closing: AtomicBool::new(false),
            unheard: AtomicBool::new(false),
            server_silence: limits.server_silence,
            backend,
            cancel_turn: tokio::sync::Mutex::default(),
            journal: Journal::new(telemetry),
        })
    }

    /// Keeps time for the queues, and watches and samples live statements. Runs for ever.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(
            self.slots.keep_time(),
            self.watch(),
            self.sample(),
            self.protect(),
            self.mind_silence()
        );
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// Applies to the next statement of every session, and soon to those that are live.
    pub fn install(&self, policy: Arc<Policy>) {
        // The scheduler goes first, so that it knows every group that a new route can name.
        self.slots.change(|scheduler, woken| {
            let now = Instant::now();
            scheduler.reconfigure(now, Arc::clone(&policy.tree), woken);
            scheduler.set_paused(now, policy.paused, woken);
        });
        self.policy.store(policy);
    }

    pub fn patterns(&self) -> &Patterns {
        &self.patterns
    }

    pub fn groups(&self) -> Vec<GroupStatus> {
        let mut groups = self
            .slots
            .read(|scheduler| scheduler.groups(Instant::now()));
        GroupStatus::sort(&mut groups);
        groups
    }

    pub fn totals(&self) -> Vec<GroupTotals> {
        self.slots.read(|scheduler| scheduler.totals())
    }

    /// How many statements run, and how many wait, in all groups together.
    pub fn load(&self) -> Load {
        let totals = self.totals();
        let roots = || totals.iter().filter(|group| !group.declared.contains('.'));
        Load {
            running: roots().map(|group| group.running).sum(),
            queued: roots().map(|group| group.queued).sum(),
        }
    }

    /// Those that have logged in.
    pub fn sessions(&self) -> usize {
        self.seats.len()
    }

    /// From now on queued statements fail, and sessions close once they have nothing open.
    pub fn close(&self) {
        self.closing.store(true, Relaxed);
        for seat in &self.seats {
            seat.state.lock().closer = None;
            seat.poke.notify_one();
        }
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// The seats with a live statement or a kept slot. A copy, so that logins wait for nobody.
    fn busy_seats(&self) -> Vec<Arc<Seat>> {
        let busy = self.seats.iter().filter(|seat| seat.is_busy.load(Relaxed));
        busy.map(|seat| Arc::clone(&seat)).collect()
    }
}
