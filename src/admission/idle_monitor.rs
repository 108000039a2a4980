//! Puts idle sessions before the rules that have a `session_` property. Without such a rule it
//! looks at none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use jiff::Timestamp;

use super::journal::{About, Journal};
use super::lifecycle::Serial;
use super::refusal::Refusal;
use super::registry::{Registry, SessionEntry};
use super::session_facts::Observer;
use super::wait_graph::WaitGraph;
use crate::backend::Backend;
use crate::groups::{ROOT_GROUP, RouteMemo};
use crate::policy::Policy;
use crate::rules::{Fired, IdleFacts, Memo, Stage};
use crate::ticker::ticker;

/// Between looks at the sessions that block others.
const PERIOD: Duration = Duration::from_millis(100);
/// Between looks at all of them.
const ROUND: Duration = Duration::from_secs(1);
/// How many are judged before the other drivers get a turn.
const BATCH: usize = 256;

pub(super) struct IdleMonitor<'a> {
    pub registry: &'a Registry,
    pub backend: &'a Backend,
    pub journal: &'a Journal,
    pub graph: &'a ArcSwapOption<WaitGraph>,
}

/// What is remembered between looks. It is kept here, so that it costs other sessions nothing.
#[derive(Default)]
struct Memory {
    rules: Memo,
    routes: RouteMemo,
    /// By session, for those on which a rule has fired.
    firings: HashMap<u64, Firings>,
}

/// Of one idle period.
struct Firings {
    serial: Serial,
    fired: Fired,
    /// Stands in during a pause, so that a rule which only counted still acts after it.
    counted: Option<Fired>,
    /// When the session was last seen idle.
    seen: Instant,
}

impl IdleMonitor<'_> {
    pub async fn run(self, policy: &ArcSwap<Policy>) {
        let mut ticks = ticker(PERIOD);
        let mut memory = Memory::default();
        let mut next_round = Instant::now();
        loop {
            ticks.tick().await;
            if !policy.load().rules.has_stage(Stage::Session) {
                memory = Memory::default();
                continue;
            }
            let now = Instant::now();
            let is_round = now >= next_round;
            let entries = if is_round {
                next_round = now + ROUND;
                self.registry.filter(|_| true)
            } else {
                self.blockers()
            };
            for batch in entries.chunks(BATCH) {
                let policy = policy.load_full();
                let observer = Observer::new(self.backend, self.graph.load_full());
                for entry in batch {
                    self.visit(entry, &observer, &policy, &mut memory);
                }
                tokio::task::yield_now().await;
            }
            if is_round {
                memory.firings.retain(|_, it| it.seen >= now);
            }
        }
    }

    fn blockers(&self) -> Vec<Arc<SessionEntry>> {
        match &*self.graph.load() {
            Some(graph) if graph.blockers().next().is_some() => (self.registry).filter(|it| {
                it.thread_on(self.backend)
                    .is_some_and(|it| graph.blocking(it.id).is_some())
            }),
            _ => Vec::new(),
        }
    }

    fn visit(
        &self,
        entry: &SessionEntry,
        observer: &Observer,
        policy: &Policy,
        memory: &mut Memory,
    ) {
        let Some(session) = observer.idle_session(entry, &self.journal.patterns) else {
            return;
        };
        let facts = session.facts();
        let route =
            (session.route.clone()).or_else(|| policy.tree.select(&facts, &mut memory.routes));
        let idle = IdleFacts {
            facts,
            has_run: session.has_run(),
            group: route.as_ref().map_or(ROOT_GROUP, |it| it.declared()),
        };

        let (key, now) = (entry.key, Instant::now());
        let known = memory.firings.remove(&key);
        let known = known.filter(|it| it.serial == session.serial);
        let is_known = known.is_some();
        let (mut fired, mut counted) = known.map(|it| (it.fired, it.counted)).unwrap_or_default();
        let noted = if policy.paused {
            counted.get_or_insert_with(|| fired.clone())
        } else {
            &mut fired
        };
        let verdict = (policy.rules).judge_idle(&idle, Timestamp::now(), &mut memory.rules, noted);
        if is_known || !verdict.fired.is_empty() {
            let firings = Firings {
                serial: session.serial,
                fired,
                counted,
                seen: now,
            };
            memory.firings.insert(key, firings);
        }

        let about = About {
            session_id: entry.id,
            client: &session.client,
            pattern: &session.pattern,
            route: route.as_ref(),
        };
        self.journal.fired(now, &verdict, about, policy.paused);
        if let Some(refusal) = verdict.refusal.filter(|_| !policy.paused) {
            let reason = Refusal::IdleSession(refusal.rule);
            if (entry.status.lock().lifecycle).close_idle(session.serial, &reason) {
                entry.wake();
            }
        }
    }
}
