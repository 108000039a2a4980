//! Writes what became of statements to history, counters and events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use super::part::Part;
use super::seat::Live;
use super::{Mark, Refusal};
use crate::groups::Route;
use crate::rules::{Action, Verdict};
use crate::telemetry::{Event, EventKind, Telemetry};
use crate::workload::{Client, Pattern, Patterns, Run, Syntax};

/// A rule that sorts all traffic fires on every statement. Its hits are all counted, but only this
/// many such firings a second become events. LOG is not held to this.
const ROUTINE_EVENTS: u64 = 20;

pub(super) struct Journal {
    pub telemetry: Arc<Telemetry>,
    epoch: Instant,
    /// The second, times [`ROUTINE_EVENTS`], plus the events in it.
    routine: AtomicU64,
}

fn event(
    kind: EventKind,
    detail: String,
    client: &Client,
    pattern: &Pattern,
    route: Option<&Route>,
) -> Event {
    Event {
        user: Some(client.user.clone()),
        group: route.map(|route| route.name().to_string()),
        pattern_hash: Some(pattern.hash().0),
        ..Event::new(kind, detail)
    }
}

impl Journal {
    pub fn new(telemetry: Arc<Telemetry>) -> Self {
        Self {
            telemetry,
            epoch: Instant::now(),
            routine: AtomicU64::new(0),
        }
    }

    /// A refusal has an event of its own.
    pub fn fired(
        &self,
        now: Instant,
        verdict: &Verdict,
        client: &Client,
        part: &Part,
        paused: bool,
    ) {
        let refusing = verdict
            .refusal
            .as_ref()
            .filter(|_| !paused)
            .map(|refusal| refusal.rule.id);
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
                let event = event(
                    EventKind::Fired,
                    detail,
                    client,
                    &part.text.pattern,
                    Some(&part.route),
                );
                self.telemetry.event(Event {
                    rule: Some(rule.name.clone()),
                    ..event
                });
            }
        }
    }

    fn has_room(&self, now: Instant) -> bool {
        let first = (now - self.epoch).as_secs() * ROUTINE_EVENTS;
        let take = |used: u64| (used < first + ROUTINE_EVENTS).then(|| used.max(first) + 1);
        self.routine.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub fn refused(
        &self,
        refusal: &Refusal,
        client: &Arc<Client>,
        pattern: &Pattern,
        route: Option<&Route>,
    ) {
        pattern.record_refusal(Instant::now(), client);
        self.stopped(EventKind::Refused, refusal, client, pattern, route);
    }

    pub fn stopped(
        &self,
        kind: EventKind,
        refusal: &Refusal,
        client: &Client,
        pattern: &Pattern,
        route: Option<&Route>,
    ) {
        self.telemetry
            .refused(refusal.label(), route.map_or("", |route| route.declared()));
        let event = event(kind, refusal.to_string(), client, pattern, route);
        self.telemetry.event(Event {
            rule: refusal.rule().map(String::from),
            ..event
        });
    }

    /// `marks` and `end` divide the packet's time and rows among its statements. Those after an
    /// error never started, and do not count.
    pub fn ran(
        &self,
        patterns: &Patterns,
        live: &Live,
        parts: &[Part],
        marks: &[Mark],
        end: Mark,
        last: Syntax,
    ) {
        let start = Mark {
            at: live.started.unwrap_or(end.at),
            rows: 0,
        };
        self.telemetry.executed(end.at - start.at);
        for part in parts.iter().take_while(|part| part.ordinal <= marks.len()) {
            let from = part
                .ordinal
                .checked_sub(1)
                .map_or(start, |before| marks[before]);
            let to = marks.get(part.ordinal).unwrap_or(&end);
            let run = Run {
                queued: start.at - live.arrived,
                executed: to.at - from.at,
                peak_memory: live.meter.peak_memory,
                rows: to.rows.saturating_sub(from.rows),
                killed: live.stop.is_some() && part.ordinal == marks.len(),
                syntax: if part.ordinal == marks.len() {
                    last
                } else {
                    Syntax::Accepted
                },
            };
            patterns.record(&part.text.pattern, end.at, &live.client, run);
        }
    }
}
