//! Visits live queries to apply what comes true with time: later-stage rules, new rules and time
//! limits. Because it does, no query needs a timer of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use jiff::Timestamp;
use parking_lot::MutexGuard;

use super::canceller::Canceller;
use super::journal::{About, Journal};
use super::queues::Queues;
use super::registry::{Registry, SessionEntry, SessionStatus};
use super::session_facts::Observer;
use super::statement::effort;
use super::wait_graph::WaitGraph;
use crate::offload::BULKY;
use crate::policy::Policy;
use crate::rules::{Memo, Phase, Stage};
use crate::ticker::ticker;

const PERIOD: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub(super) struct Watchdog {
    pub queues: Arc<Queues>,
    pub journal: Arc<Journal>,
    pub canceller: Canceller,
    pub graph: Arc<ArcSwapOption<WaitGraph>>,
}

impl Watchdog {
    pub async fn run(self, registry: &Registry, policy: &ArcSwap<Policy>) {
        let mut ticks = ticker(PERIOD);
        let mut memo = Memo::default();
        loop {
            ticks.tick().await;
            let policy = policy.load_full();
            for entry in registry.busy() {
                self.visit(&entry, &policy, &mut memo);
            }
        }
    }

    fn visit(&self, entry: &Arc<SessionEntry>, policy: &Arc<Policy>, memo: &mut Memo) {
        let mut status = entry.status.lock();
        let now = Instant::now();
        if let Some(ticket) = status.lifecycle.expire_held(now) {
            self.queues.release(now, ticket, Duration::ZERO);
            entry.publish(&status);
        }
        if Stage::ALL
            .into_iter()
            .any(|stage| policy.rules.has_stage(stage))
            && !status.is_under_review
            && let Some(query) = status.open_query()
        {
            if effort(&query.statements) > BULKY {
                status.is_under_review = true;
                tokio::spawn(
                    self.clone()
                        .review_aside(Arc::clone(entry), Arc::clone(policy)),
                );
            } else {
                self.review(entry, &mut status, policy, memo);
            }
        }
        if !policy.paused
            && let (Some(started), Some(query)) = (status.lifecycle.started(), &status.query)
            && let Some(overrun) = query.limits.overrun(now - started)
        {
            self.canceller.stop(entry, &mut status, &overrun);
        }
    }

    /// It then rests for as long as it took, so that one query cannot keep a core busy.
    async fn review_aside(self, entry: Arc<SessionEntry>, policy: Arc<Policy>) {
        let began = Instant::now();
        let reviewed = Arc::clone(&entry);
        let review = move || {
            self.review(
                &reviewed,
                &mut reviewed.status.lock(),
                &policy,
                &mut Memo::default(),
            )
        };
        let _ = tokio::task::spawn_blocking(review).await;
        tokio::time::sleep(began.elapsed()).await;
        entry.status.lock().is_under_review = false;
    }

    /// The lock is let go while a statement is judged, or its session's whole thread would wait.
    fn review(
        &self,
        entry: &Arc<SessionEntry>,
        status: &mut MutexGuard<SessionStatus>,
        policy: &Policy,
        memo: &mut Memo,
    ) {
        let (now, time) = (Instant::now(), Timestamp::now());
        let client = Arc::clone(&status.client);
        let mut progress = entry.progress(status, now);
        if policy.rules.has_stage(Stage::Session) {
            let observer = Observer::new(&self.canceller.backend, self.graph.load_full());
            progress.session = observer.figures(entry, status, now);
        }
        let (serial, started) = (status.lifecycle.serial(), status.lifecycle.started());
        let Some(query) = status.open_query() else {
            return;
        };
        let (stage, phase) = match started {
            Some(_) => (
                Stage::Executing,
                Phase::Running {
                    read_only: query.reads_only(),
                },
            ),
            None => (Stage::Queueing, Phase::Queued),
        };
        let mut is_changed = false;
        for index in 0..query.routings.len() {
            let Some(query) = status.open_query() else {
                break;
            };
            let routing = &mut query.routings[index];
            let statement = query.statements[routing.statement].clone();
            let facts = statement.facts(&client, routing.asked, progress);
            let route = routing.route.clone();
            let mut fired = routing.firings(policy.paused).clone();
            let verdicts = MutexGuard::unlocked(status, || {
                [
                    policy
                        .rules
                        .catch_up(phase, &facts, &route, time, memo, &mut fired),
                    policy
                        .rules
                        .judge(stage, &facts, &route, || time, memo, &mut fired),
                    policy
                        .rules
                        .judge(Stage::Session, &facts, &route, || time, memo, &mut fired),
                ]
            });
            // What was decided about a waiter does not hold for a query that has started.
            let is_same =
                (status.lifecycle.serial(), status.lifecycle.started()) == (serial, started);
            let Some(query) = status.open_query().filter(|_| is_same) else {
                break;
            };
            let routing = &mut query.routings[index];
            *routing.firings(policy.paused) = fired;
            let about = About {
                session_id: entry.id,
                client: &client,
                pattern: &statement.pattern,
                route: Some(&route),
            };
            for verdict in verdicts.into_iter().filter(|it| !it.fired.is_empty()) {
                self.journal.fired(now, &verdict, about, policy.paused);
                if policy.paused {
                    continue;
                }
                if let Err(refusal) = routing.apply_verdict(verdict, &facts, &policy.tree) {
                    return self.canceller.stop_for(entry, status, &refusal, index);
                }
                is_changed = true;
            }
        }
        if is_changed {
            status.update_limits(&self.queues, Instant::now());
        }
    }
}
