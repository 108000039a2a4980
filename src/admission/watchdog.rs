//! Visits live statements to apply what comes true with time: later-stage rules, new rules and
//! time limits. Because it does, no statement needs a timer of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::MutexGuard;
use tokio::time::MissedTickBehavior;

use super::part::Terms;
use super::seat::{Live, Review, Seat, State, Stop};
use super::{Admission, Policy};
use crate::rules::{Memo, Phase, Stage};

const PERIOD: Duration = Duration::from_millis(40);
/// How long an idle lock holder keeps its slot.
const KEEP_TIME: Duration = Duration::from_secs(1);

impl Admission {
    pub(super) async fn watch(self: &Arc<Self>) {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut memo = Memo::default();
        loop {
            ticks.tick().await;
            let policy = self.policy();
            for seat in self.busy_seats() {
                let mut state = seat.state.lock();
                let now = Instant::now();
                if let Some(kept) = state.kept.take_if(|kept| now - kept.since >= KEEP_TIME) {
                    self.release(now, kept.ticket, Duration::ZERO);
                    seat.publish(&state);
                }
                if !policy.rules.rules().is_empty() {
                    self.apply_rules(&seat, &mut state, &policy, &mut memo);
                }
                let overrun = state.live.as_ref().and_then(|live| {
                    let executing = now - live.started?;
                    live.terms.overrun(executing)
                });
                if let Some(refusal) = overrun.filter(|_| !policy.paused) {
                    self.stop(&seat, &mut state, refusal.into());
                }
            }
        }
    }

    fn apply_rules(
        self: &Arc<Self>,
        seat: &Arc<Seat>,
        state: &mut MutexGuard<State>,
        policy: &Policy,
        memo: &mut Memo,
    ) {
        let Some(live) = state.live.as_mut().filter(|live| live.stop.is_none()) else {
            return;
        };
        let serial = live.serial;
        match live.review {
            Review::Inline => self.review(seat, state, serial, policy, memo),
            Review::Aside => {
                live.review = Review::UnderWay;
                tokio::spawn(Arc::clone(self).review_aside(Arc::clone(seat), serial));
            }
            Review::UnderWay => {}
        }
    }

    /// It then rests for as long as it took, so that one statement cannot keep a core busy.
    async fn review_aside(self: Arc<Self>, seat: Arc<Seat>, serial: u64) {
        let (began, reviewed) = (Instant::now(), Arc::clone(&seat));
        let review = move || {
            let (policy, mut state) = (self.policy(), reviewed.state.lock());
            self.review(&reviewed, &mut state, serial, &policy, &mut Memo::default());
        };
        let _ = tokio::task::spawn_blocking(review).await;
        tokio::time::sleep(began.elapsed()).await;
        if let Some(live) = seat.state.lock().still(serial) {
            live.review = Review::Aside;
        }
    }

    /// The lock is let go while a part is judged, or its session's whole thread would wait for it.
    fn review(
        self: &Arc<Self>,
        seat: &Arc<Seat>,
        state: &mut MutexGuard<State>,
        serial: u64,
        policy: &Policy,
        memo: &mut Memo,
    ) {
        let Some(live) = state.still(serial) else {
            return;
        };
        let (now, time) = (Instant::now(), Timestamp::now());
        let (client, started) = (Arc::clone(&live.client), live.started);
        let progress = seat.progress(live, now);
        let read_only = live.read_only;
        let (stage, phase) = match started {
            Some(_) => (Stage::Executing, Phase::Running { read_only }),
            None => (Stage::Queueing, Phase::Queued),
        };
        let mut changed = false;
        for index in 0..state.parts.len() {
            let part = &mut state.parts[index];
            let (text, route) = (part.text.clone(), part.route.clone());
            let mut fired = part.memory(policy.paused).clone();
            let verdicts = MutexGuard::unlocked(state, || {
                let (rules, facts) = (&policy.rules, text.facts(&client, progress));
                [
                    rules.catch_up(phase, &facts, &route, time, memo, &mut fired),
                    rules.judge(stage, &facts, &route, || time, memo, &mut fired),
                ]
            });
            // What was decided about a waiter does not hold for a statement that has started.
            let is_same = |live: &mut Live| live.started == started && live.stop.is_none();
            if !state.still(serial).is_some_and(is_same) {
                break;
            }
            let part = &mut state.parts[index];
            *part.memory(policy.paused) = fired;
            for verdict in verdicts.into_iter().filter(|it| !it.fired.is_empty()) {
                self.journal
                    .fired(now, &verdict, &client, part, policy.paused);
                if policy.paused {
                    continue;
                }
                if let Err(refusal) = part.heed(verdict, &client, &policy.tree) {
                    return self.stop(
                        seat,
                        state,
                        Stop {
                            refusal,
                            part: index,
                        },
                    );
                }
                changed = true;
            }
        }
        if changed {
            let terms = Terms::of(&state.parts);
            if let Some(live) = state.still(serial) {
                self.renegotiate(live, terms, Instant::now());
            }
        }
    }

    /// Tells the scheduler what has changed for a statement that it already knows.
    pub(super) fn renegotiate(&self, live: &mut Live, terms: Terms, now: Instant) {
        if let Some(ticket) = live.ticket {
            self.slots.change(|scheduler, woken| {
                if terms.priority != live.terms.priority {
                    scheduler.reprioritize(ticket, terms.priority);
                }
                if let Some(limit) = terms
                    .queue_timeout
                    .filter(|_| terms.queue_timeout != live.terms.queue_timeout)
                {
                    scheduler.limit_wait(ticket, limit);
                }
                if let Some(route) = terms
                    .route
                    .as_ref()
                    .filter(|_| terms.route != live.terms.route)
                {
                    scheduler.resubmit(now, ticket, route, woken);
                }
            });
        }
        live.terms = terms;
    }
}
