//! Automatic protection at work: hands long statements to their lane, lets few unknown ones start
//! at a time, and learns from each that ends.
//!
//! A statement in a lane still belongs to its leaf as far as rules go; only its slot is elsewhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::meter::Meter;
use super::placement::TrialPlaces;
use super::query::{Query, Routing};
use super::statement::ParsedStatement;
use crate::groups::protection::{Gauge, Length, Reading};
use crate::groups::{DEFAULT_LONG_QUERY_TIME, Route, Tree};
use crate::workload::{Client, Facts, Pattern, Progress};

/// How long a statement can wait for a row lock before the sampler has seen it.
const UNSEEN_WAIT: Duration = Duration::from_millis(200);
/// After this many short statements in a row, a session's unknown ones no longer compete for a
/// trial with those of sessions that may be sending a flood.
const TRUSTED_STREAK: u32 = 8;

pub(super) struct Protection {
    gauge: Mutex<Gauge>,
    places: Arc<TrialPlaces>,
}

/// How many short statements a session has run since its last long one.
#[derive(Default)]
pub(super) struct Streak(u32);

fn is_covered(routing: &Routing) -> bool {
    routing.is_work && !routing.fired.is_exempt()
}

fn surely_worked(meter: &Meter, pattern: &Pattern) -> Duration {
    if pattern.shape().takes_locks {
        meter.worked.saturating_sub(UNSEEN_WAIT)
    } else {
        meter.worked
    }
}

fn facts<'a>(
    statement: &'a ParsedStatement,
    routing: &Routing,
    client: &'a Arc<Client>,
) -> Facts<'a> {
    statement.facts(client, routing.asked, Progress::default())
}

/// The lane to which the statement's history sends it, for `wlm explain`.
pub(super) fn known_lane(routing: &Routing, facts: &Facts, tree: &Tree) -> Option<Route> {
    let (long, path) = routing
        .route
        .long_queries()
        .filter(|_| is_covered(routing))?;
    (Length::of(facts.pattern, long) == Length::Long).then(|| tree.target(path, facts))?
}

impl Protection {
    pub fn new(now: Instant) -> Self {
        Self {
            gauge: Mutex::new(Gauge::new(now)),
            places: TrialPlaces::new(now),
        }
    }

    /// For a query that the rules have let pass.
    pub fn receive(
        &self,
        now: Instant,
        query: &mut Query,
        client: &Arc<Client>,
        streak: &Streak,
        tree: &Tree,
    ) {
        let mut needs_trial = true;
        for (statement, routing) in query.routed_mut().filter(|(_, it)| is_covered(it)) {
            routing.placement.has_trusted_session = streak.0 >= TRUSTED_STREAK;
            let route = routing.route.clone();
            let facts = facts(statement, routing, client);
            self.place(
                now,
                &facts,
                routing,
                route.long_queries(),
                &mut needs_trial,
                tree,
            );
        }
    }

    /// Decides where a statement that has not started belongs. A query needs one trial at most.
    fn place(
        &self,
        now: Instant,
        facts: &Facts,
        routing: &mut Routing,
        handover: Option<(Duration, &str)>,
        needs_trial: &mut bool,
        tree: &Tree,
    ) {
        let long = handover.map_or(DEFAULT_LONG_QUERY_TIME, |(long, _)| long);
        let length = Length::of(facts.pattern, long);
        let placement = &mut routing.placement;
        let path = handover.map(|(_, path)| path).filter(|_| match length {
            Length::Short => false,
            Length::Long => true,
            Length::Unknown | Length::Troubled if std::mem::take(needs_trial) => {
                let is_trusted = placement.has_trusted_session || length == Length::Troubled;
                placement.trial = placement
                    .trial
                    .take()
                    .or_else(|| self.places.begin(now, is_trusted));
                placement.trial.is_none()
            }
            Length::Unknown | Length::Troubled => false,
        });
        placement.long = Some(long);
        placement.is_gauged = matches!(length, Length::Short | Length::Troubled)
            && path.is_none()
            && !routing.route.is_adaptive();
        if path.is_some() {
            placement.end_trial(None);
        }
        if path != placement.lane.as_ref().map(|lane| &**lane.declared()) {
            placement.lane = path.and_then(|path| tree.target(path, facts));
        }
    }

    /// Waits until a trial has ended for which a statement may be waiting.
    pub async fn trial_freed(&self) {
        self.places.freed.notified().await;
    }

    pub fn read_gauge(&self, now: Instant, is_calm: bool, running: u32) -> Reading {
        self.gauge.lock().read(now, is_calm, running)
    }

    /// Learns from a query that has ended, before its history does. `last` is the ordinal of the
    /// last statement that started. The time of a long query is not laid on any one statement.
    pub fn learn(
        &self,
        query: &mut Query,
        meter: &Meter,
        was_stopped: bool,
        last: usize,
        streak: &mut Streak,
    ) {
        let is_alone = query.routings.len() == 1;
        for (statement, routing) in query.routed_mut().take_while(|(it, _)| it.ordinal <= last) {
            let (pattern, placement) = (&statement.pattern, &mut routing.placement);
            let Some(long) = placement.long else { continue };
            let long = {
                let mut gauge = self.gauge.lock();
                if is_alone && placement.is_gauged && !was_stopped {
                    gauge.record(pattern, meter.worked);
                }
                gauge.stretched(long)
            };
            let was_long = placement.is_noted || surely_worked(meter, pattern) >= long;
            if !was_long && was_stopped {
                continue;
            }
            if !was_long || (is_alone && !placement.is_noted) {
                Length::note(pattern, long, was_long);
            }
            placement.end_trial(Some(was_long));
            streak.0 = if was_long {
                0
            } else {
                streak.0.saturating_add(1)
            };
        }
    }

    /// Moves a running statement that has turned out long. Its pattern hears of it at once, so that
    /// others like it wait without this one having to end first.
    pub fn follow(&self, query: &mut Query, client: &Arc<Client>, meter: &Meter, tree: &Tree) {
        let is_alone = query.routings.len() == 1;
        for (statement, routing) in query.routed_mut().filter(|(_, it)| !it.placement.is_noted) {
            let Some((long, path)) = tree
                .long_queries(&routing.route)
                .filter(|_| is_covered(routing))
            else {
                continue;
            };
            if surely_worked(meter, &statement.pattern) >= self.gauge.lock().stretched(long) {
                if is_alone {
                    Length::note(&statement.pattern, long, true);
                }
                routing.placement.lane = tree.target(path, &facts(statement, routing, client));
                routing.placement.is_noted = true;
                routing.placement.end_trial(Some(true));
            } else if !meter.is_working() {
                routing.placement.end_trial(None);
            }
        }
    }

    /// What is known of a waiter's pattern may have changed, and so may the tree and the rules.
    pub fn reconsider(&self, now: Instant, query: &mut Query, client: &Arc<Client>, tree: &Tree) {
        let mut needs_trial = true;
        for (statement, routing) in query.routed_mut().filter(|(_, it)| it.is_work) {
            let handover = tree
                .long_queries(&routing.route)
                .filter(|_| is_covered(routing));
            let facts = facts(statement, routing, client);
            self.place(now, &facts, routing, handover, &mut needs_trial, tree);
        }
    }
}
