//! Automatic protection at work: hands long statements to their lane, lets few unknown ones start
//! at a time, and learns from each that ends.
//!
//! A statement in a lane still belongs to its leaf as far as rules go; only its slot is elsewhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Ask;
use super::part::Part;
use super::seat::Live;
use crate::groups::protection::{Gauge, Length, Reading, Trials};
use crate::groups::{DEFAULT_LONG_QUERY_TIME, Route, Tree};
use crate::workload::{Client, Pattern, Progress};

/// How long a statement can wait for a row lock before the sampler has seen it.
const UNSEEN_WAIT: Duration = Duration::from_millis(200);
/// After this many short statements in a row, a session's unknown ones no longer compete for a
/// trial with those of sessions that may be sending a flood.
const TRUSTED_STREAK: u32 = 8;

pub(super) struct Protection {
    gauge: Mutex<Gauge>,
    places: Arc<Places>,
}

struct Places {
    /// Indexed by whether the statement is trusted.
    trials: [Mutex<Trials>; 2],
    freed: Notify,
}

/// A place in [`Trials`], given back when dropped.
struct Trial {
    places: Arc<Places>,
    is_trusted: bool,
    was_long: Option<bool>,
}

impl Drop for Trial {
    fn drop(&mut self) {
        let (now, mut trials) = (
            Instant::now(),
            self.places.trials[usize::from(self.is_trusted)].lock(),
        );
        trials.end(now, self.was_long);
        if trials.is_crowded(now) {
            self.places.freed.notify_one();
        }
    }
}

/// What protection has made of one statement.
#[derive(Default)]
pub(super) struct Handling {
    /// Where it takes its slot instead of in its leaf.
    pub lane: Option<Route>,
    /// From what time on it is long. `None` if there is nothing to learn from its end.
    long: Option<Duration>,
    trial: Option<Trial>,
    has_trusted_session: bool,
    /// Whether its time says something about the load on the server.
    is_gauged: bool,
    /// Whether its pattern already knows that this run is long.
    is_noted: bool,
}

impl Handling {
    fn end_trial(&mut self, was_long: Option<bool>) {
        if let Some(mut trial) = self.trial.take() {
            trial.was_long = was_long;
        }
    }
}

/// How many short statements a session has run since its last long one.
#[derive(Default)]
pub(super) struct Streak(u32);

fn is_covered(part: &Part) -> bool {
    part.is_work() && !part.fired.is_exempt()
}

fn surely_worked(live: &Live, pattern: &Pattern) -> Duration {
    match pattern.shape().takes_locks {
        true => live.meter.worked.saturating_sub(UNSEEN_WAIT),
        false => live.meter.worked,
    }
}

fn lane(part: &Part, path: &str, client: &Arc<Client>, tree: &Tree) -> Option<Route> {
    tree.target(path, &part.text.facts(client, Progress::default()))
}

/// The lane to which the statement's history sends it, for `wlm explain`.
pub(super) fn known_lane(part: &Part, client: &Arc<Client>, tree: &Tree) -> Option<Route> {
    let (long, path) = part.route.long_queries().filter(|_| is_covered(part))?;
    (Length::of(&part.text.pattern, long) == Length::Long)
        .then(|| lane(part, path, client, tree))?
}

impl Protection {
    pub fn new() -> Self {
        let now = Instant::now();
        let trials = [Trials::untrusted(now), Trials::trusted(now)].map(Mutex::new);
        Self {
            gauge: Mutex::new(Gauge::new(now)),
            places: Arc::new(Places {
                trials,
                freed: Notify::new(),
            }),
        }
    }

    /// For a packet that the rules have let pass.
    pub fn receive(
        &self,
        now: Instant,
        parts: &mut [Part],
        ask: &Ask<'_>,
        streak: &Streak,
        tree: &Tree,
    ) {
        // A lock holder starts at once wherever it is sent, so a trial would hold nothing back.
        let mut needs_trial = !ask.holds_locks;
        for part in parts.iter_mut().filter(|part| is_covered(part)) {
            part.handling.has_trusted_session = streak.0 >= TRUSTED_STREAK;
            let route = part.route.clone();
            self.place(
                now,
                part,
                route.long_queries(),
                &mut needs_trial,
                ask.client,
                tree,
            );
        }
    }

    /// Decides where a statement that has not started belongs. A packet needs one trial at most.
    fn place(
        &self,
        now: Instant,
        part: &mut Part,
        handover: Option<(Duration, &str)>,
        needs_trial: &mut bool,
        client: &Arc<Client>,
        tree: &Tree,
    ) {
        let long = handover.map_or(DEFAULT_LONG_QUERY_TIME, |(long, _)| long);
        let length = Length::of(&part.text.pattern, long);
        let handling = &mut part.handling;
        let path = handover.map(|(_, path)| path).filter(|_| match length {
            Length::Short => false,
            Length::Long => true,
            Length::Unknown | Length::Troubled if std::mem::take(needs_trial) => {
                let is_trusted = handling.has_trusted_session || length == Length::Troubled;
                handling.trial = handling
                    .trial
                    .take()
                    .or_else(|| self.begin_trial(now, is_trusted));
                handling.trial.is_none()
            }
            Length::Unknown | Length::Troubled => false,
        });
        handling.long = Some(long);
        handling.is_gauged = matches!(length, Length::Short | Length::Troubled)
            && path.is_none()
            && !part.route.is_adaptive();
        if path.is_some() {
            handling.end_trial(None);
        }
        if path != handling.lane.as_ref().map(|lane| &**lane.declared()) {
            part.handling.lane = path.and_then(|path| lane(part, path, client, tree));
        }
    }

    /// Waits until a trial has ended for which a statement may be waiting.
    pub async fn trial_freed(&self) {
        self.places.freed.notified().await;
    }

    pub fn read_gauge(&self, now: Instant, is_calm: bool, running: u32) -> Reading {
        self.gauge.lock().read(now, is_calm, running)
    }

    fn begin_trial(&self, now: Instant, is_trusted: bool) -> Option<Trial> {
        let is_free = self.places.trials[usize::from(is_trusted)]
            .lock()
            .begin(now);
        is_free.then(|| Trial {
            places: Arc::clone(&self.places),
            is_trusted,
            was_long: None,
        })
    }

    /// Learns from a packet that has ended, before its history does. `last` is the ordinal of the
    /// last statement that started. The time of a long packet is not laid on any one statement.
    pub fn learn(&self, live: &Live, parts: &mut [Part], last: usize, streak: &mut Streak) {
        let is_alone = parts.len() == 1;
        for part in parts.iter_mut().take_while(|part| part.ordinal <= last) {
            let (pattern, handling) = (&part.text.pattern, &mut part.handling);
            let Some(long) = handling.long else { continue };
            let long = {
                let mut gauge = self.gauge.lock();
                if is_alone && handling.is_gauged && live.stop.is_none() {
                    gauge.record(pattern, live.meter.worked);
                }
                gauge.stretched(long)
            };
            let was_long = handling.is_noted || surely_worked(live, pattern) >= long;
            if !was_long && live.stop.is_some() {
                continue;
            }
            if !was_long || (is_alone && !handling.is_noted) {
                Length::note(pattern, long, was_long);
            }
            handling.end_trial(Some(was_long));
            streak.0 = if was_long {
                0
            } else {
                streak.0.saturating_add(1)
            };
        }
    }

    /// Moves a running statement that has turned out long. Its pattern hears of it at once, so that
    /// others like it wait without this one having to end first.
    pub fn follow(&self, live: &Live, parts: &mut [Part], tree: &Tree) {
        let is_alone = parts.len() == 1;
        for part in parts.iter_mut().filter(|part| !part.handling.is_noted) {
            let handover = tree.long_queries(&part.route).filter(|_| is_covered(part));
            let Some((long, path)) = handover else {
                continue;
            };
            if surely_worked(live, &part.text.pattern) >= self.gauge.lock().stretched(long) {
                if is_alone {
                    Length::note(&part.text.pattern, long, true);
                }
                part.handling.lane = lane(part, path, &live.client, tree);
                part.handling.is_noted = true;
                part.handling.end_trial(Some(true));
            } else if !live.meter.is_working() {
                part.handling.end_trial(None);
            }
        }
    }

    /// What is known of a waiter's pattern may have changed, and so may the tree and the rules.
    pub fn reconsider(&self, now: Instant, live: &Live, parts: &mut [Part], tree: &Tree) {
        let mut needs_trial = true;
        for part in parts.iter_mut().filter(|part| part.is_work()) {
            let handover = tree.long_queries(&part.route).filter(|_| is_covered(part));
            self.place(now, part, handover, &mut needs_trial, &live.client, tree);
        }
    }
}
