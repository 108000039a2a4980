//! Automatic protection at work: puts each query before the triage, and hands those that it holds
//! back to their lane.
//!
//! A statement in a lane still belongs to its leaf as far as rules go; only its slot is elsewhere.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::meter::Meter;
use super::query::{Query, Routing};
use super::registry::SessionEntry;
use super::siting::{LaneRequest, Reach, Siting};
use super::statement::ParsedStatement;
use crate::groups::protection::{LaneRun, PoolFull, Sender, Timing, Triage, is_known_long};
use crate::groups::{DEFAULT_LONG_QUERY_TIME, Route, Tree};
use crate::pool::{Detour, Pin};
use crate::workload::{Client, Facts, Progress};

/// How many of the runs that end in one tick are passed on to the controllers.
const RUNS_PER_TICK: usize = 256;

pub(super) struct Protection {
    pub triage: Triage,
    pub siting: Siting,
    /// A waiter in a lane may be able to start before the next tick.
    pub waiter_freed: Notify,
    /// The queries that have ended in adaptive groups since the last tick.
    pub runs: Mutex<Vec<(Route, LaneRun)>>,
}

fn is_covered(routing: &Routing) -> bool {
    routing.is_work && !routing.fired.is_exempt()
}

/// The first statement that protection covers stands for its query.
fn sender<'a>(
    entry: &'a SessionEntry,
    statements: &'a [ParsedStatement],
    routings: &[Routing],
) -> Option<Sender<'a>> {
    let statement = &statements[routings.iter().find(|it| is_covered(it))?.statement];
    Some(Sender {
        session: entry.id,
        conduct: &entry.record.conduct,
        sql: &statement.sql,
        dialect: statement.dialect,
    })
}

/// From what time on the query is long, if it has a lane to go to.
fn long_time(query: &Query, of: impl Fn(&Route) -> Option<Duration>) -> Option<Duration> {
    let covered = query.routings.iter().filter(|it| is_covered(it));
    covered.filter_map(|it| of(&it.route)).min()
}

fn reach(query: &Query, entry: &SessionEntry, is_running: bool) -> Reach {
    let placement = &query.placement;
    let attachment = entry.attachment.lock();
    let pool = attachment.thread().map(|it| Arc::clone(&it.pool));
    match (pool, attachment.pin(entry.id).filter(|it| it.is_lasting())) {
        (Some(pool), _) if is_running => Reach::Only(pool),
        (Some(pool), _) if placement.in_transaction && pool.replica.is_some() => Reach::Only(pool),
        _ if placement.in_transaction => Reach::Primary(Detour::Pinned(Pin::Transaction)),
        _ if placement.lacks_autocommit => Reach::Primary(Detour::NoAutocommit),
        _ if query.statements.len() > 1 => Reach::Primary(Detour::Packet),
        (_, Some(pin)) => Reach::Primary(Detour::Pinned(pin.clone())),
        _ => placement.reach.as_deref().cloned().unwrap_or_default(),
    }
}

/// Where a query is to take its slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Handover {
    Leaf,
    Lane,
    /// In the lane, on the server that runs it.
    Running,
}

impl Protection {
    pub fn new(now: Instant, siting: Siting) -> Self {
        Self {
            siting,
            triage: Triage::new(now),
            waiter_freed: Notify::new(),
            runs: Mutex::default(),
        }
    }

    pub fn hand_over(
        &self,
        query: &mut Query,
        to: Handover,
        entry: &SessionEntry,
        client: &Arc<Client>,
        tree: &Tree,
    ) {
        for index in 0..query.routings.len() {
            let routing = &query.routings[index];
            let path = tree.long_queries(&routing.route).map(|(_, path)| path);
            let path = path.filter(|_| to != Handover::Leaf && is_covered(routing));
            let present = routing.lane.as_ref();
            let was_sited = present.is_some_and(|it| it.server().is_some());
            if path == present.map(|lane| &**lane.declared()) && !was_sited {
                continue;
            }
            let statement = &query.statements[routing.statement];
            let facts = statement.facts(client, routing.asked, Progress::default());
            let (lane, detour) = match path {
                Some(path) if tree.is_per_server(path) => {
                    let request = LaneRequest {
                        tree,
                        path,
                        facts: &facts,
                        leaf: &routing.route,
                        present,
                    };
                    let reach = reach(query, entry, to == Handover::Running);
                    self.siting.lane(&request, &reach)
                }
                _ => (path.and_then(|path| tree.target(path, &facts)), None),
            };
            if to != Handover::Running {
                query.detour = detour.map(Box::new);
            }
            query.routings[index].lane = lane;
        }
    }

    /// The lane to which the statement's history sends it, for `wlm explain`.
    pub fn known_lane(&self, routing: &Routing, facts: &Facts, tree: &Tree) -> Option<Route> {
        let leaf = &routing.route;
        let (long, path) = leaf.long_queries().filter(|_| is_covered(routing))?;
        if !is_known_long(facts.pattern, Instant::now(), long) {
            return None;
        }
        let request = LaneRequest {
            tree,
            path,
            facts,
            leaf,
            present: None,
        };
        match tree.is_per_server(path) {
            true => self.siting.lane(&request, &Reach::Anywhere).0,
            false => tree.target(path, facts),
        }
    }

    /// For a query that the rules have let pass.
    pub fn receive(
        &self,
        now: Instant,
        query: &mut Query,
        entry: &SessionEntry,
        client: &Arc<Client>,
        tree: &Tree,
    ) {
        let long = long_time(query, |route| Some(route.long_queries()?.0));
        if self.place(now, query, entry, long) {
            self.hand_over(query, Handover::Lane, entry, client, tree);
        }
    }

    /// What is known of a waiter's pattern may have changed, and so may the tree and the rules.
    pub fn reconsider(
        &self,
        now: Instant,
        query: &mut Query,
        entry: &SessionEntry,
        client: &Arc<Client>,
        tree: &Tree,
    ) {
        let long = long_time(query, |route| Some(tree.long_queries(route)?.0));
        let to = match self.place(now, query, entry, long) {
            true => Handover::Lane,
            false => Handover::Leaf,
        };
        self.hand_over(query, to, entry, client, tree);
    }

    fn open_case(&self, query: &mut Query, long: Option<Duration>) {
        let long = long.unwrap_or(DEFAULT_LONG_QUERY_TIME);
        if let Some(case) = &mut query.placement.case {
            return case.set_long(long);
        }
        let covered = query.routed().filter(|(_, it)| is_covered(it));
        query.placement.case = self.triage.open(covered.map(|(it, _)| &it.pattern), long);
    }

    /// Whether a query that has not started belongs in its lane.
    fn place(
        &self,
        now: Instant,
        query: &mut Query,
        entry: &SessionEntry,
        long: Option<Duration>,
    ) -> bool {
        self.open_case(query, long);
        let placement = &mut query.placement;
        let (Some(case), Some(sender)) = (
            &mut placement.case,
            sender(entry, &query.statements, &query.routings),
        ) else {
            placement.case = None;
            return false;
        };
        if long.is_none() {
            self.triage.observe(now, case, sender);
            return false;
        }
        self.triage.place(now, case, placement.holds_locks, sender)
    }

    /// Why a query that would have to wait is refused instead. One that will only sleep is left to
    /// the lane keeper, which may start it at once.
    pub fn shed(&self, now: Instant, query: &Query, entry: &SessionEntry) -> Option<PoolFull> {
        if query.is_in_adaptive_group() && query.placement.is_known_to_sleep() {
            self.waiter_freed.notify_one();
            return None;
        }
        if !query.is_in_lane() || !query.placement.may_be_shed() {
            return None;
        }
        let (full, _) = entry
            .record
            .pool_full
            .lock()
            .filter(|(_, until)| now < *until)?;
        entry.record.conduct.lock().note_refusal();
        Some(full)
    }

    /// Moves a running query that has turned out long.
    pub fn follow(
        &self,
        started: Instant,
        query: &mut Query,
        entry: &SessionEntry,
        client: &Arc<Client>,
        meter: &Meter,
        tree: &Tree,
    ) {
        let Some(long) = long_time(query, |route| Some(tree.long_queries(route)?.0)) else {
            return;
        };
        self.open_case(query, Some(long));
        let timing = Timing {
            started,
            worked: meter.worked,
        };
        if let Some(case) = &mut query.placement.case
            && let Some(sender) = sender(entry, &query.statements, &query.routings)
            && self
                .triage
                .follow(Instant::now(), case, timing, meter.is_working(), sender)
        {
            self.hand_over(query, Handover::Running, entry, client, tree);
        }
    }

    /// Learns from a query that has ended, before its history does. `last` is the ordinal of the
    /// last statement that started.
    pub fn learn(
        &self,
        now: Instant,
        query: &mut Query,
        entry: &SessionEntry,
        timing: Timing,
        was_stopped: bool,
        last: usize,
    ) {
        let Some(case) = &mut query.placement.case else {
            return;
        };
        let Some(sender) = sender(entry, &query.statements, &query.routings) else {
            return;
        };
        let is_cut_short =
            was_stopped || query.statements.last().is_some_and(|it| it.ordinal > last);
        let adaptive = query.limits.route.as_ref().filter(|it| it.is_adaptive());
        let is_witness = adaptive.is_none() && entry.is_on_primary.load(Relaxed);
        if self
            .triage
            .finish(now, case, timing, is_cut_short, is_witness, sender)
        {
            self.waiter_freed.notify_one();
        }
        // A short query that has strayed into a lane says nothing of the lane's work.
        if let Some(route) = adaptive.filter(|_| !is_cut_short)
            && (case.is_long() || query.routings.iter().all(|it| it.lane.is_none()))
            && let Some(run) = case.lane_run(now, timing.worked)
        {
            let mut runs = self.runs.lock();
            if runs.len() < RUNS_PER_TICK {
                runs.push((route.clone(), run));
            }
        }
    }
}
