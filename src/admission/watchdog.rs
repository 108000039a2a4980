//! Visits live statements to apply what comes true with time: later-stage rules, new rules and
//! time limits. Because it does, no statement needs a timer of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::time::MissedTickBehavior;

use super::part::Terms;
use super::seat::{Live, Seat, State};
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
                self.review(&seat, &mut state, &policy, &mut memo, now);
            }
        }
    }

    fn review(
        self: &Arc<Self>,
        seat: &Arc<Seat>,
        state: &mut State,
        policy: &Policy,
        memo: &mut Memo,
        now: Instant,
    ) {
        let Some(live) = state.live.as_mut().filter(|live| live.stop.is_none()) else {
            return;
        };
        let progress = seat.progress(live, now);
        let (stage, phase) = match live.started {
            Some(_) => (
                Stage::Executing,
                Phase::Running {
                    read_only: live.read_only,
                },
            ),
            None => (Stage::Queueing, Phase::Queued),
        };
        let time = Timestamp::now();
        let mut changed = false;
        for (index, part) in state.parts.iter_mut().enumerate() {
            let facts = part.text.facts(&live.client, progress);
            let fired = match policy.paused {
                true => part
                    .counted
                    .get_or_insert_with(|| Box::new(part.fired.clone())),
                false => &mut part.fired,
            };
            let verdicts = [
                policy
                    .rules
                    .catch_up(phase, &facts, &part.route, time, memo, fired),
                policy
                    .rules
                    .judge(stage, &facts, &part.route, || time, memo, fired),
            ];
            for verdict in verdicts
                .into_iter()
                .filter(|verdict| !verdict.fired.is_empty())
            {
                self.journal
                    .fired(now, &verdict, &live.client, part, policy.paused);
                if policy.paused {
                    continue;
                }
                if let Err(refusal) = part.heed(verdict, &live.client, &policy.tree) {
                    return self.stop(seat, state, refusal, index);
                }
                changed = true;
            }
        }
        if changed {
            self.renegotiate(live, Terms::of(&state.parts), now);
        }
        let overrun = progress
            .executing
            .and_then(|executing| live.terms.overrun(executing));
        if let Some(refusal) = overrun.filter(|_| !policy.paused) {
            self.stop(seat, state, Box::new(refusal), 0);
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
