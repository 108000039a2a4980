//! What operators see of admission: the live statements, and what would happen to another.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use jiff::Timestamp;

use super::part::{Part, Text};
use super::protection::known_lane;
use super::seat::Seat;
use super::{Admission, Reader, Refusal};
use crate::backend::Activity;
use crate::groups::{Blocker, Route, RouteMemo};
use crate::rules::{Outcome, Rule};
use crate::sql::{Class, Dialect, Priority};
use crate::workload::{Client, Pattern, Progress};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveState {
    Queued,
    Running,
    /// The server has been asked to stop it.
    Cancelling,
    /// A lock holder between statements, which keeps its slot.
    Holding,
}

/// A queued or running statement, or an idle slot holder.
pub struct LiveStatement {
    pub connection_id: u32,
    pub client: Arc<Client>,
    pub state: LiveState,
    /// `None` for a statement that needs no slot.
    pub route: Option<Route>,
    /// Of a batch, the first statement that is work. `None` for an idle holder.
    pub pattern: Option<Arc<Pattern>>,
    /// With its literals and passwords.
    pub sql: Bytes,
    pub dialect: Dialect,
    pub priority: Priority,
    pub progress: Progress,
    /// At the last sample.
    pub activity: Option<Activity>,
    pub waits_for: Option<Blocker>,
    /// How long a holder has been idle.
    pub idle: Option<Duration>,
}

/// What would happen to one statement.
pub struct Explanation {
    pub pattern: Arc<Pattern>,
    /// After any resubmit. `None` for a control statement, or if no selector matches.
    pub route: Option<Route>,
    pub priority: Priority,
    pub refusal: Option<Refusal>,
    /// Every rule, in the order tried.
    pub rules: Vec<(Arc<Rule>, Outcome)>,
}

impl LiveState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Cancelling => "cancelling",
            Self::Holding => "holding",
        }
    }
}

impl Admission {
    /// By connection id.
    pub fn live(&self) -> Vec<LiveStatement> {
        let mut live: Vec<_> = self
            .busy_seats()
            .iter()
            .filter_map(|seat| self.describe(seat))
            .collect();
        live.sort_unstable_by_key(|statement| statement.connection_id);
        live
    }

    fn describe(&self, seat: &Seat) -> Option<LiveStatement> {
        let state = seat.state.lock();
        let now = Instant::now();
        let Some(live) = &state.live else {
            return state.kept.as_ref().map(|kept| LiveStatement {
                connection_id: seat.connection_id,
                client: Arc::clone(&kept.client),
                state: LiveState::Holding,
                route: Some(kept.route.clone()),
                pattern: None,
                sql: Bytes::new(),
                dialect: Dialect::default(),
                priority: Priority::default(),
                progress: Progress::default(),
                activity: None,
                waits_for: None,
                idle: Some(now - kept.since),
            });
        };
        let text = &state
            .parts
            .iter()
            .find(|part| part.is_work())
            .or(state.parts.first())?
            .text;
        let waiting = live.ticket.filter(|_| live.started.is_none());
        Some(LiveStatement {
            connection_id: seat.connection_id,
            client: Arc::clone(&live.client),
            state: match (live.started, &live.stop) {
                (None, _) => LiveState::Queued,
                (Some(_), None) => LiveState::Running,
                (Some(_), Some(_)) => LiveState::Cancelling,
            },
            route: live.terms.route.clone(),
            pattern: Some(Arc::clone(&text.pattern)),
            sql: text.sql.clone(),
            dialect: text.dialect,
            priority: live.terms.priority,
            progress: seat.progress(live, now),
            activity: live.meter.activity,
            waits_for: waiting
                .and_then(|ticket| self.slots.read(|scheduler| scheduler.waits_for(ticket))),
            idle: None,
        })
    }

    /// One for each of the first `most` statements of `sql`; none if it holds a `wlm` statement. Nothing is counted,
    /// and a pause is disregarded.
    pub fn explain(
        &self,
        client: &Arc<Client>,
        database: &str,
        dialect: Dialect,
        sql: &[u8],
        most: usize,
    ) -> Vec<Explanation> {
        let policy = self.policy();
        let mut subjects = Vec::new();
        Reader::default().read(
            &self.patterns,
            &Bytes::copy_from_slice(sql),
            database,
            dialect,
            &mut subjects,
        );
        let explain = |subject: super::Subject| {
            let text = Text::of(&subject, Priority::default());
            let mut explanation = Explanation {
                pattern: subject.pattern,
                route: None,
                priority: subject.hint.unwrap_or_default(),
                refusal: None,
                rules: Vec::new(),
            };
            if explanation.pattern.shape().class == Class::Control {
                return explanation;
            }
            let Some(mut part) =
                Part::select(text, 0, client, &policy.tree, &mut RouteMemo::default())
            else {
                return Explanation {
                    refusal: Some(Refusal::NoSelector),
                    ..explanation
                };
            };
            let facts = part.text.facts(client, Progress::default());
            let judged = policy.rules.explain(&facts, &part.route, Timestamp::now());
            explanation.refusal = part
                .heed(judged.verdict, client, &policy.tree)
                .err()
                .map(|refusal| *refusal);
            Explanation {
                route: known_lane(&part, client, &policy.tree).or(Some(part.route)),
                priority: part.priority,
                rules: judged.rules,
                ..explanation
            }
        };
        subjects.into_iter().take(most).map(explain).collect()
    }
}
