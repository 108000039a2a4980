//! Writes what became of statements to history, counters and events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::cancel_report::Mark;
use super::last_statement::{blank_pattern, is_blank};
use super::query::Query;
use super::refusal::Refusal;
use crate::groups::Route;
use crate::rules::{Action, Verdict};
use crate::telemetry::{Event, EventKind, Telemetry, session_span};
use crate::workload::{Client, Pattern, Patterns, Run, Syntax};

/// A rule that sorts all traffic fires on every statement. Its hits are all counted, but only this
/// many such firings a second become events. LOG is not held to this.
const ROUTINE_EVENTS: u64 = 20;

pub(super) struct Journal {
    pub telemetry: Arc<Telemetry>,
    pub patterns: Patterns,
    epoch: Instant,
    /// The second, times [`ROUTINE_EVENTS`], plus the events in it.
    routine: AtomicU64,
}

/// The statement that an event is about.
#[derive(Clone, Copy)]
pub(super) struct About<'a> {
    pub session_id: u32,
    pub client: &'a Arc<Client>,
    pub pattern: &'a Pattern,
    pub route: Option<&'a Route>,
}

/// How a query ran.
pub(super) struct ExecutionReport<'a> {
    pub queued: Duration,
    pub started: Instant,
    pub executed: Duration,
    /// Where each statement ended but the last that started, and where that one did.
    pub marks: &'a [Mark],
    pub end: Mark,
    pub peak_memory: Option<u64>,
    pub was_stopped: bool,
    /// Of the last statement that started.
    pub syntax: Syntax,
}

impl Journal {
    pub fn new(telemetry: Arc<Telemetry>, patterns: Patterns) -> Self {
        Self {
            telemetry,
            patterns,
            epoch: Instant::now(),
            routine: AtomicU64::new(0),
        }
    }

    /// A refusal has an event of its own.
    pub fn fired(&self, now: Instant, verdict: &Verdict, about: About, paused: bool) {
        let refusing = verdict
            .refusal
            .as_ref()
            .filter(|_| !paused)
            .map(|it| it.rule.id);
        for rule in verdict
            .fired
            .iter()
            .filter(|rule| Some(rule.id) != refusing)
        {
            if matches!(rule.action, Action::Log) || self.has_room(now) {
                let detail = format!(
                    "{}{}",
                    rule.action.name(),
                    if paused { " (paused)" } else { "" }
                );
                self.event(EventKind::Fired, detail, Some(&rule.name), about);
            }
        }
    }

    fn has_room(&self, now: Instant) -> bool {
        let first = (now - self.epoch).as_secs() * ROUTINE_EVENTS;
        let take = |used: u64| (used < first + ROUTINE_EVENTS).then(|| used.max(first) + 1);
        self.routine.try_update(Relaxed, Relaxed, take).is_ok()
    }

    /// For a statement that never started.
    pub fn refused(&self, refusal: &Refusal, about: About) {
        about.pattern.record_refusal(Instant::now(), about.client);
        self.stopped(EventKind::Refused, refusal, about);
    }

    pub fn refused_login(
        &self,
        refusal: &Refusal,
        session_id: u32,
        client: &Arc<Client>,
        group: &Route,
    ) {
        let about = About {
            session_id,
            client,
            pattern: &blank_pattern(&self.patterns, ""),
            route: Some(group),
        };
        self.stopped(EventKind::Refused, refusal, about);
    }

    pub fn cancelled(&self, refusal: &Refusal, about: About) {
        self.stopped(EventKind::Cancelled, refusal, about);
    }

    /// For an idle session, once it has left the server.
    pub fn closed(&self, refusal: &Refusal, about: About) {
        self.stopped(EventKind::Closed, refusal, about);
    }

    fn stopped(&self, kind: EventKind, refusal: &Refusal, about: About) {
        let group = about.route.map_or("", |route| route.declared());
        self.telemetry.refused(refusal.label(), group);
        self.event(kind, refusal.to_string(), refusal.rule(), about);
    }

    fn event(&self, kind: EventKind, detail: String, rule: Option<&str>, about: About) {
        let _session =
            session_span(about.session_id, &about.client.user, about.client.address).entered();
        self.telemetry.event(Event {
            user: Some(about.client.user.clone()),
            rule: rule.map(String::from),
            group: about.route.map(|route| route.name().to_string()),
            pattern_hash: (!is_blank(about.pattern)).then(|| about.pattern.hash().0),
            ..Event::new(kind, detail)
        });
    }

    /// The marks divide the query's time and rows among its statements. Those after an error never
    /// started, and do not count.
    pub fn ran(&self, client: &Arc<Client>, query: &Query, execution: &ExecutionReport) {
        let ExecutionReport { marks, end, .. } = *execution;
        self.telemetry.executed(execution.executed);
        let start = Mark {
            at: execution.started,
            rows: 0,
        };
        for (statement, _) in query
            .routed()
            .take_while(|(it, _)| it.ordinal <= marks.len())
        {
            let from = statement
                .ordinal
                .checked_sub(1)
                .map_or(start, |before| marks[before]);
            let to = marks.get(statement.ordinal).unwrap_or(&end);
            let run = Run {
                queued: execution.queued,
                executed: if marks.is_empty() {
                    execution.executed
                } else {
                    to.at - from.at
                },
                peak_memory: execution.peak_memory,
                rows: to.rows.saturating_sub(from.rows),
                killed: execution.was_stopped && statement.ordinal == marks.len(),
                syntax: if statement.ordinal == marks.len() {
                    execution.syntax
                } else {
                    Syntax::Accepted
                },
            };
            self.patterns
                .record(&statement.pattern, end.at, client, run);
        }
    }
}
