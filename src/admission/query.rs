//! A packet's statements, what selectors and rules have made of each, and the limits of the whole.

use std::sync::Arc;
use std::time::Duration;

use super::placement::Placement;
use super::refusal::Refusal;
use super::statement::ParsedStatement;
use crate::groups::{DEFAULT_LONG_QUERY_TIME, Route, Tree};
use crate::pool::Detour;
use crate::rules::{Fired, Ruling, Verdict};
use crate::sql::{Class, Priority};
use crate::workload::{Facts, Measure, Stat};

/// The session fills it, and lends it to the registry while it waits or runs.
#[derive(Default)]
pub(super) struct Query {
    pub statements: Vec<ParsedStatement>,
    /// One for each statement that selectors and rules look at: any but a control statement.
    pub routings: Vec<Routing>,
    pub limits: EffectiveLimits,
    pub placement: Placement,
    /// What it waits for once it has its slot.
    pub awaits: Option<&'static str>,
    pub detour: Option<Box<Detour>>,
    /// Its server has been chosen, if there was a choice.
    pub is_routed: bool,
}

/// Where one statement goes, and on what terms.
pub(super) struct Routing {
    /// Its index in the query.
    pub statement: usize,
    /// Whether it needs a slot.
    pub is_work: bool,
    pub route: Route,
    /// Where protection has it take its slot instead.
    pub lane: Option<Route>,
    pub fired: Fired,
    /// Stands in for `fired` during a pause, so that a rule which only counted still acts after it.
    counted: Option<Box<Fired>>,
    /// What the client asked for, and what the rules have made of that.
    pub asked: Priority,
    pub priority: Priority,
    query_timeout: Option<Ruling<Duration>>,
    queue_timeout: Option<Duration>,
}

/// Of several statements, the strictest of each.
#[derive(Default)]
pub(super) struct EffectiveLimits {
    /// `None` if no statement needs a slot.
    pub route: Option<Route>,
    /// A `max_execution_time`, and the group that sets it.
    execution_limit: Option<(Duration, Arc<str>)>,
    pub priority: Priority,
    query_timeout: Option<Ruling<Duration>>,
    pub queue_timeout: Option<Duration>,
}

impl Query {
    pub fn with_room_for_one() -> Box<Self> {
        Box::new(Self {
            statements: Vec::with_capacity(1),
            routings: Vec::with_capacity(1),
            ..Self::default()
        })
    }

    pub fn routed(&self) -> impl Iterator<Item = (&ParsedStatement, &Routing)> {
        self.routings
            .iter()
            .map(|it| (&self.statements[it.statement], it))
    }

    /// The group that says on which replicas it may run, if one does. Of several statements, one that
    /// must run there decides.
    #[inline]
    pub fn replica_route(&self) -> Option<&Route> {
        let routes = self.routings.iter().flat_map(|it| match it.slot_route() {
            slot if slot.server().is_some() => [slot, slot],
            slot => [slot, &it.route],
        });
        let with_policy = routes.filter_map(|it| Some((it.replicas()?.is_only, it)));
        with_policy
            .min_by_key(|(is_only, _)| !is_only)
            .map(|(_, it)| it)
    }

    /// The statement that stands for the query: the first that is work.
    pub fn main_statement(&self) -> Option<&ParsedStatement> {
        let routing = self
            .routings
            .iter()
            .find(|it| it.is_work)
            .or(self.routings.first())?;
        Some(&self.statements[routing.statement])
    }

    /// Whether its slot is one that protection has given it in a lane.
    pub fn is_in_lane(&self) -> bool {
        let mut lanes = self.routings.iter().filter_map(|it| it.lane.as_ref());
        lanes.any(|lane| Some(lane) == self.limits.route.as_ref())
    }

    pub fn is_in_adaptive_group(&self) -> bool {
        self.limits.route.as_ref().is_some_and(Route::is_adaptive)
    }

    /// Whether nothing in its text writes. The last statement must be a read, since a cancelled
    /// query's last result is replaced by an error.
    pub fn reads_only(&self) -> bool {
        let mut shapes = self.statements.iter().map(ParsedStatement::shape);
        shapes.next_back().is_some_and(|last| last.read_only)
            && shapes.all(|shape| shape.read_only || shape.is_setup)
    }

    /// Whether each of its statements is known to be short.
    pub fn is_short(&self) -> bool {
        self.routed()
            .filter(|(_, it)| it.is_work)
            .all(|(statement, routing)| {
                let long = routing
                    .route
                    .long_queries()
                    .map_or(DEFAULT_LONG_QUERY_TIME, |(long, _)| long);
                let usual = statement.pattern.figure(Measure::ExecutionTime, Stat::P90);
                routing.lane.is_none() && usual.is_some_and(|it| Duration::from_micros(it) < long)
            })
    }

    /// Nearly every query is one statement, and an idle session keeps room for no more.
    pub fn clear(&mut self) {
        self.statements.clear();
        self.statements.shrink_to(1);
        self.routings.clear();
        self.routings.shrink_to(1);
        self.limits = EffectiveLimits::default();
        self.placement = Placement::default();
        (self.detour, self.is_routed) = (None, false);
    }
}

impl Routing {
    pub fn new(statement: usize, class: Class, route: Route, asked: Priority) -> Self {
        Self {
            statement,
            is_work: class == Class::Work,
            route,
            lane: None,
            fired: Fired::default(),
            counted: None,
            asked,
            priority: asked,
            query_timeout: None,
            queue_timeout: None,
        }
    }

    /// Where it takes its slot.
    fn slot_route(&self) -> &Route {
        self.lane.as_ref().unwrap_or(&self.route)
    }

    /// Where firings are noted. Those of a pause are only counted, and must not use up the rules.
    pub fn firings(&mut self, paused: bool) -> &mut Fired {
        if paused {
            self.counted
                .get_or_insert_with(|| Box::new(self.fired.clone()))
        } else {
            &mut self.fired
        }
    }

    /// Does what the rules have said, in any stage.
    pub fn apply_verdict(
        &mut self,
        verdict: Verdict,
        facts: &Facts,
        tree: &Tree,
    ) -> Result<(), Box<Refusal>> {
        if let Some(refusal) = verdict.refusal {
            return Err(Box::new(Refusal::Rule(refusal)));
        }
        if let Some(route) = verdict.target().and_then(|group| tree.target(group, facts)) {
            self.route = route;
            self.lane = None;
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

impl EffectiveLimits {
    pub fn of(routings: &[Routing]) -> Self {
        let mut limits = Self {
            priority: routings
                .first()
                .map_or_else(Priority::default, |it| it.priority),
            ..Self::default()
        };
        for routing in routings {
            limits.tighten(routing);
        }
        limits
    }

    fn tighten(&mut self, routing: &Routing) {
        self.priority = self.priority.min(routing.priority);
        if let Some(limit) = routing.queue_timeout {
            self.queue_timeout = Some(self.queue_timeout.map_or(limit, |it| it.min(limit)));
        }
        if let Some(limit) = &routing.query_timeout
            && self
                .query_timeout
                .as_ref()
                .is_none_or(|it| limit.value < it.value)
        {
            self.query_timeout = Some(limit.clone());
        }
        if !routing.is_work {
            return;
        }
        let slot = routing.slot_route();
        let room = |route: &Route| (route.tightness(), !route.is_metered());
        if self.route.as_ref().is_none_or(|it| room(slot) < room(it)) {
            self.route = Some(slot.clone());
        }
        for route in [&routing.route, slot] {
            if let Some((limit, group)) = route.max_execution_time()
                && self
                    .execution_limit
                    .as_ref()
                    .is_none_or(|(it, _)| limit < *it)
            {
                self.execution_limit = Some((limit, Arc::clone(group)));
            }
        }
    }

    /// How long the query may wait in all.
    pub fn patience(&self, tree: &Tree) -> Duration {
        let of_group = tree.queue_time(self.route.as_ref());
        self.queue_timeout.map_or(of_group, |it| it.min(of_group))
    }

    /// The time limit that a query has passed after running for `executing`.
    pub fn overrun(&self, executing: Duration) -> Option<Refusal> {
        if let Some(limit) = self
            .query_timeout
            .as_ref()
            .filter(|it| executing >= it.value)
        {
            return Some(Refusal::QueryTimeout(limit.clone()));
        }
        let (limit, group) = self
            .execution_limit
            .as_ref()
            .filter(|(it, _)| executing >= *it)?;
        Some(Refusal::ExecutionTime {
            limit: *limit,
            group: Arc::clone(group),
        })
    }
}
