//! One statement of a packet under judgement, and the terms on which the whole packet runs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::protection::Handling;
use super::{Refusal, Subject};
use crate::groups::{Route, RouteMemo, Tree};
use crate::rules::{Fired, Ruling, Verdict};
use crate::sql::{Class, Dialect, Priority};
use crate::workload::{Client, Facts, Pattern, Progress};

/// A statement that selectors and rules look at: any but a control statement.
pub(super) struct Part {
    pub text: Text,
    pub ordinal: usize,
    pub route: Route,
    pub handling: Handling,
    pub fired: Fired,
    /// Stands in for `fired` during a pause, so that a rule which only counted still acts after it.
    pub counted: Option<Box<Fired>>,
    pub priority: Priority,
    query_timeout: Option<Ruling<Duration>>,
    queue_timeout: Option<Duration>,
}

/// What the client sent.
#[derive(Clone)]
pub(super) struct Text {
    pub pattern: Arc<Pattern>,
    pub sql: Bytes,
    pub dialect: Dialect,
    asked: Priority,
}

/// Of several statements, the strictest of each.
#[derive(Clone, Default)]
pub(super) struct Terms {
    /// `None` if no statement needs a slot.
    pub route: Option<Route>,
    /// A `max_execution_time`, and the group that sets it.
    execution_limit: Option<(Duration, Arc<str>)>,
    pub priority: Priority,
    pub query_timeout: Option<Ruling<Duration>>,
    pub queue_timeout: Option<Duration>,
}

impl Text {
    pub fn of(subject: &Subject, session_priority: Priority) -> Self {
        Self {
            pattern: Arc::clone(&subject.pattern),
            sql: subject.sql.clone(),
            dialect: subject.dialect,
            asked: subject.hint.unwrap_or(session_priority),
        }
    }

    pub fn facts<'a>(&'a self, client: &'a Arc<Client>, progress: Progress) -> Facts<'a> {
        let Self {
            pattern,
            sql,
            dialect,
            asked,
        } = self;
        Facts {
            client,
            pattern,
            sql,
            dialect: *dialect,
            priority: *asked,
            progress,
        }
    }
}

impl Part {
    /// `None` if no selector matches.
    pub fn select(
        text: Text,
        ordinal: usize,
        client: &Arc<Client>,
        tree: &Tree,
        memo: &mut RouteMemo,
    ) -> Option<Self> {
        let route = tree.select(&text.facts(client, Progress::default()), memo)?;
        Some(Self {
            priority: text.asked,
            text,
            ordinal,
            route,
            handling: Handling::default(),
            fired: Fired::default(),
            counted: None,
            query_timeout: None,
            queue_timeout: None,
        })
    }

    /// Where it takes its slot.
    fn slot(&self) -> &Route {
        self.handling.lane.as_ref().unwrap_or(&self.route)
    }

    /// Where firings are noted. Those of a pause are only counted, and must not use up the rules.
    pub fn memory(&mut self, paused: bool) -> &mut Fired {
        match paused {
            true => self
                .counted
                .get_or_insert_with(|| Box::new(self.fired.clone())),
            false => &mut self.fired,
        }
    }

    pub fn is_work(&self) -> bool {
        self.text.pattern.shape().class == Class::Work
    }

    /// Does what the rules have said, in any stage.
    pub fn heed(
        &mut self,
        verdict: Verdict,
        client: &Arc<Client>,
        tree: &Tree,
    ) -> Result<(), Box<Refusal>> {
        if let Some(refusal) = verdict.refusal {
            return Err(Box::new(Refusal::Rule(refusal)));
        }
        let facts = self.text.facts(client, Progress::default());
        if let Some(route) = verdict
            .target()
            .and_then(|group| tree.target(group, &facts))
        {
            self.route = route;
            self.handling = Handling::default();
        }
        self.priority = verdict.priority.unwrap_or(self.priority);
        self.query_timeout = verdict.query_timeout.or(self.query_timeout.take());
        self.queue_timeout = verdict
            .queue_timeout
            .map(|limit| limit.value)
            .or(self.queue_timeout);
        Ok(())
    }
}

impl Terms {
    pub fn of(parts: &[Part]) -> Self {
        let work = parts.iter().filter(|part| part.is_work());
        let room = |part: &Part| (part.slot().tightness(), !part.slot().is_metered());
        let tighter = |a: &'_ Part, b: &'_ Part| room(a) <= room(b);
        let routes = work.clone().flat_map(|part| [&part.route, part.slot()]);
        let execution_limit = routes.filter_map(Route::max_execution_time).min();
        Self {
            route: work
                .reduce(|a, b| if tighter(a, b) { a } else { b })
                .map(|part| part.slot().clone()),
            execution_limit: execution_limit.map(|(limit, group)| (limit, Arc::clone(group))),
            priority: parts
                .iter()
                .map(|part| part.priority)
                .min()
                .unwrap_or_default(),
            query_timeout: parts
                .iter()
                .filter_map(|part| part.query_timeout.as_ref())
                .min_by_key(|limit| limit.value)
                .cloned(),
            queue_timeout: parts.iter().filter_map(|part| part.queue_timeout).min(),
        }
    }

    /// The time limit that a statement has passed after running for `executing`.
    pub fn overrun(&self, executing: Duration) -> Option<Refusal> {
        if let Some(limit) = self
            .query_timeout
            .as_ref()
            .filter(|limit| executing >= limit.value)
        {
            return Some(Refusal::QueryTimeout(limit.clone()));
        }
        let (limit, group) = self
            .execution_limit
            .as_ref()
            .filter(|(limit, _)| executing >= *limit)?;
        Some(Refusal::ExecutionTime {
            limit: *limit,
            group: Arc::clone(group),
        })
    }
}
