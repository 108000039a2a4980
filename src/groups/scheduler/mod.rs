//! Decides when each statement starts. A plain value that is told the time.
//!
//! Every call that frees capacity also dispatches, so between calls nothing waits that could run,
//! and a newcomer that finds room overtakes nobody. Waiters that start or fail as a result of a
//! call are appended to its `out`. The driver calls [`Scheduler::advance`] at
//! [`Scheduler::next_deadline`], which any call may bring forward.

mod changes;
mod counters;
mod cpu_account;
mod dispatch;
mod instance;
mod instances;
mod lottery;
mod overtaking;
mod patience;
mod queue;
mod queueing;
mod refusal;
mod replica_wait;
mod reviews;
mod running;
mod sleeping;
mod status;
mod token_bucket;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use slab::Slab;

pub use self::counters::Counters;
use self::instance::Instance;
pub use self::overtaking::Abandoned;
use self::queue::Position;
pub use self::refusal::{Blocker, Limit, QueueRefusal};
use self::reviews::{Reviews, Standing};
pub use self::status::{GroupStatus, GroupTotals};
use super::{Route, Tree};
use crate::sql::Priority;

/// Waiters that have started, with their tickets, or failed, in which case the ticket is spent.
pub type Woken<T> = Vec<(T, Result<Ticket, QueueRefusal>)>;

/// One statement's place in a queue, and then its slot. Once spent, it has no effect anywhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket {
    index: usize,
    serial: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct SlotRequest<'a> {
    pub route: &'a Route,
    pub priority: Priority,
    /// Applies if it is shorter than the group's own.
    pub queue_timeout: Option<Duration>,
    pub claim: Claim,
}

/// What a statement may expect of a full group, by the locks that its session holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Claim {
    #[default]
    None,
    /// It holds none, but its transaction is under way on a replica, and does not wait for a fresh one.
    OnReplica,
    /// It waits at the head of its queue, even if that is full.
    Holder,
    /// It starts at once. Only a group that is far in debt for such starts paces it.
    ShortOfHolder,
    /// Somebody waits for its session, or may do so unseen. It starts at once.
    Awaited,
}

/// The only grounds on which a group runs more than its limits allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overdraft {
    /// A short statement of a session that holds locks.
    LockHolder,
    /// Somebody waits for a lock that its session may hold.
    Jam,
    /// The statement was already running in another group.
    Moved,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Arrival {
    Run(Ticket),
    Wait(Ticket),
    Refuse(QueueRefusal),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// Since the last report.
    pub cpu: Duration,
    /// In use now.
    pub memory: u64,
}

/// `T` is whatever the driver needs to wake a waiter.
#[derive(Debug)]
pub struct Scheduler<T> {
    tree: Arc<Tree>,
    paused: bool,
    /// The worst replica's, as last told.
    replica_lag: Duration,
    /// The declared paths of the `replica_only` leaves that have no fresh replica.
    without_replica: Vec<Arc<str>>,
    /// The waiters that do not wait for one, oldest first. Some may be spent.
    passing: Vec<Ticket>,
    /// The latest time it was told. Callers read the clock before they take the lock.
    now: Instant,
    random: fastrand::Rng,
    /// Numbers tickets and turns.
    serial: u64,
    statements: Slab<Statement<T>>,
    instances: Slab<Instance>,
    by_key: HashMap<Arc<str>, usize>,
    template_instances: usize,
    /// Instances that were spare when last seen, oldest first.
    spare: VecDeque<usize>,
    next_sweep: Option<Instant>,
    /// The counters of dropped instances, by declared path.
    inherited: HashMap<Arc<str>, Counters>,
    /// When each waiter gives up, and when each instance's alarm rings.
    deadlines: BTreeSet<(Instant, usize)>,
    alarms: BTreeSet<(Instant, usize)>,
    reviews: Reviews,
}

/// The index of the instance at the root of the tree.
const ROOT: usize = 0;

#[derive(Debug)]
struct Statement<T> {
    serial: u64,
    instance: usize,
    state: StatementState<T>,
    /// It runs, and loads nothing.
    is_asleep: bool,
}

#[derive(Debug)]
enum StatementState<T> {
    Waiting(Box<Waiter<T>>),
    Running { memory: u64 },
}

#[derive(Debug)]
struct Waiter<T> {
    handle: T,
    priority: Priority,
    since: Instant,
    /// Its group's `max_queued_time`, and its own `queue_timeout`.
    group_timeout: Duration,
    own_timeout: Option<Duration>,
    holds_locks: bool,
    /// When it starts on overdraft, if no slot has come by then.
    credit_at: Option<Instant>,
    is_promoted: bool,
    position: Option<Position>,
    standing: Standing,
}

impl<T> Scheduler<T> {
    /// `seed` decides the lotteries.
    pub fn new(tree: Arc<Tree>, now: Instant, seed: u64) -> Self {
        let mut scheduler = Self {
            paused: false,
            replica_lag: Duration::ZERO,
            without_replica: Vec::new(),
            passing: Vec::new(),
            now,
            random: fastrand::Rng::with_seed(seed),
            serial: 0,
            statements: Slab::new(),
            instances: Slab::new(),
            by_key: HashMap::default(),
            template_instances: 0,
            spare: VecDeque::new(),
            next_sweep: None,
            inherited: HashMap::default(),
            deadlines: BTreeSet::new(),
            alarms: BTreeSet::new(),
            reviews: Reviews::default(),
            tree,
        };
        scheduler.create(Route::new(&scheduler.tree.root, ""), None);
        scheduler.create_fixed_instances();
        scheduler
    }

    /// `waiter` is called only if the statement has to wait.
    pub fn arrive(
        &mut self,
        now: Instant,
        request: SlotRequest,
        waiter: impl FnOnce() -> T,
        out: &mut Woken<T>,
    ) -> Arrival {
        self.advance(now, out);
        let holds_locks = !matches!(request.claim, Claim::None | Claim::OnReplica);
        let instance = match self.instance(request.route) {
            Ok(instance) => instance,
            Err(nearest) if self.paused || holds_locks => nearest,
            Err(nearest) => {
                return Arrival::Refuse(self.too_many_instances(request.route, nearest));
            }
        };
        let Some(blocker) = self.blocker(instance).filter(|_| !self.paused) else {
            return self.run(instance, None);
        };
        let is_under_way = request.claim != Claim::None;
        if is_under_way && self.lacks_only_replica(instance) {
            return self.run(instance, None);
        }
        let mut credit_at = None;
        match request.claim {
            Claim::Awaited => return self.run(instance, Some(Overdraft::Jam)),
            Claim::ShortOfHolder => {
                credit_at = self.credit_at(instance);
                if credit_at.is_none() {
                    return self.run(instance, Some(Overdraft::LockHolder));
                }
            }
            Claim::Holder => {}
            Claim::None | Claim::OnReplica => {
                if let Err(why) = self.check_room(instance, blocker) {
                    return Arrival::Refuse(why);
                }
            }
        }
        let waiter = Waiter {
            handle: waiter(),
            priority: request.priority,
            since: self.now,
            group_timeout: self.group_timeout(instance),
            own_timeout: request.queue_timeout,
            holds_locks,
            credit_at,
            is_promoted: false,
            position: None,
            standing: Standing::default(),
        };
        let ticket = self.issue(instance, StatementState::Waiting(Box::new(waiter)));
        self.enqueue(ticket.index);
        if request.claim == Claim::OnReplica {
            self.let_pass(ticket);
        }
        Arrival::Wait(ticket)
    }

    /// For a lock holder's next statement, which has the first call on the slot that the last one kept.
    pub fn arrive_after(
        &mut self,
        now: Instant,
        kept: Ticket,
        request: SlotRequest,
        waiter: impl FnOnce() -> T,
        out: &mut Woken<T>,
    ) -> Arrival {
        self.advance(now, out);
        self.remove(kept, Duration::ZERO);
        let arrival = self.arrive(now, request, waiter, out);
        self.dispatch(out);
        arrival
    }

    fn run(&mut self, instance: usize, overdraft: Option<Overdraft>) -> Arrival {
        self.occupy(instance, None, 0, overdraft);
        self.count_start(instance, Duration::ZERO);
        if self.has_timers() {
            self.refresh(instance);
        }
        Arrival::Run(self.issue(instance, StatementState::Running { memory: 0 }))
    }

    /// When the groups on the path will lend a start again; `None` if they do now.
    fn credit_at(&self, instance: usize) -> Option<Instant> {
        let buckets = self
            .path(instance)
            .filter_map(|index| self.instances[index].bucket);
        buckets
            .filter_map(|bucket| bucket.credit_at(self.now))
            .max()
    }

    /// Ends a statement, running or waiting. `cpu` is what it has used since the last report.
    pub fn leave(&mut self, now: Instant, ticket: Ticket, cpu: Duration, out: &mut Woken<T>) {
        self.advance(now, out);
        self.remove(ticket, cpu);
        if self.has_waiters() {
            self.dispatch(out);
        }
    }

    fn remove(&mut self, ticket: Ticket, cpu: Duration) {
        let Some(&Statement {
            instance,
            ref state,
            ..
        }) = self.statement(ticket)
        else {
            return;
        };
        let was_running = matches!(state, StatementState::Running { .. });
        match *state {
            StatementState::Waiting(_) => self.dequeue(ticket.index),
            StatementState::Running { memory } => {
                self.charge(instance, cpu);
                self.mark_asleep(ticket.index, false);
                self.vacate(instance, None, memory);
            }
        }
        self.statements.remove(ticket.index);
        // Only an instance without children can be spare.
        if was_running && !self.has_timers() {
            return self.list_if_spare(instance);
        }
        self.refresh(instance);
    }

    /// Does what time has made due. Expiry comes first, so an expired waiter takes no slot.
    #[inline]
    pub fn advance(&mut self, now: Instant, out: &mut Woken<T>) {
        self.now = self.now.max(now);
        if self
            .next_deadline()
            .is_some_and(|deadline| deadline <= self.now)
        {
            self.run_timers(out);
        }
    }

    #[inline(never)]
    fn run_timers(&mut self, out: &mut Woken<T>) {
        while let Some(&(_, index)) = self.deadlines.first().filter(|(at, _)| *at <= self.now) {
            self.expire(index, out);
        }
        while let Some(&(_, instance)) = self.alarms.first().filter(|(at, _)| *at <= self.now) {
            self.set_alarm(instance, None);
            self.refresh(instance);
        }
        self.dispatch(out);
        self.sweep();
    }

    pub fn has_waiters(&self) -> bool {
        self.instances[ROOT].queued > 0
    }

    /// Without any, no instance stands in a queue or has an alarm, and a start changes none of that.
    fn has_timers(&self) -> bool {
        !(self.deadlines.is_empty() && self.alarms.is_empty())
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Instant> {
        if !self.has_timers() {
            return self.next_sweep;
        }
        let first = |timers: &BTreeSet<(Instant, usize)>| timers.first().map(|(at, _)| *at);
        [first(&self.deadlines), first(&self.alarms), self.next_sweep]
            .into_iter()
            .flatten()
            .min()
    }

    fn issue(&mut self, instance: usize, state: StatementState<T>) -> Ticket {
        self.serial += 1;
        let index = self.statements.insert(Statement {
            serial: self.serial,
            instance,
            state,
            is_asleep: false,
        });
        Ticket {
            index,
            serial: self.serial,
        }
    }

    fn statement(&self, ticket: Ticket) -> Option<&Statement<T>> {
        self.statements
            .get(ticket.index)
            .filter(|statement| statement.serial == ticket.serial)
    }

    /// An instance and all above it.
    fn path(&self, instance: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(instance), |index| self.instances[*index].parent)
    }

    /// Visits an instance and those above it, stopping short of `until`.
    #[inline(always)]
    fn climb(
        &mut self,
        instance: usize,
        until: Option<usize>,
        mut visit: impl FnMut(&mut Instance),
    ) {
        let mut next = Some(instance);
        while let Some(index) = next.filter(|_| next != until) {
            let instance = &mut self.instances[index];
            visit(instance);
            next = instance.parent;
        }
    }

    /// The lowest group on the path that cannot run more.
    fn blocker(&self, instance: usize) -> Option<Blocker> {
        self.path(instance)
            .find_map(|index| self.instances[index].blocker(self.now))
    }
}
