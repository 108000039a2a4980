//! What would happen to a statement. Nothing is counted, and a pause is disregarded.

use std::sync::Arc;

use jiff::Timestamp;

use super::protection::Protection;
use super::query::Routing;
use super::refusal::Refusal;
use super::statement::ParsedStatement;
use crate::groups::{ReplicaPolicy, Route, RouteMemo};
use crate::policy::Policy;
use crate::rules::{Outcome, Rule};
use crate::sql::{Class, Priority};
use crate::workload::{Client, Pattern, Progress};

pub struct Explanation {
    pub pattern: Arc<Pattern>,
    /// After any resubmit. `None` for a control statement, or if no selector matches.
    pub route: Option<Route>,
    /// Those of its lane, or else of its leaf.
    pub replicas: Option<ReplicaPolicy>,
    pub priority: Priority,
    pub refusal: Option<Refusal>,
    /// Every rule, in the order tried.
    pub rules: Vec<(Arc<Rule>, Outcome)>,
}

impl Explanation {
    pub(super) fn of(
        statement: &ParsedStatement,
        client: &Arc<Client>,
        policy: &Policy,
        protection: &Protection,
    ) -> Self {
        let facts = statement.facts(
            client,
            statement.hint.unwrap_or_default(),
            Progress::default(),
        );
        let unjudged = Self {
            pattern: Arc::clone(&statement.pattern),
            route: None,
            replicas: None,
            priority: facts.priority,
            refusal: None,
            rules: Vec::new(),
        };
        let class = statement.shape().class;
        if class == Class::Control {
            return unjudged;
        }
        let Some(route) = policy.tree.select(&facts, &mut RouteMemo::default()) else {
            return Self {
                refusal: Some(Refusal::NoSelector),
                ..unjudged
            };
        };
        let judged = policy.rules.explain(&facts, &route, Timestamp::now());
        let mut routing = Routing::new(0, class, route, facts.priority);
        let applied = routing.apply_verdict(judged.verdict, &facts, &policy.tree);
        let lane = protection.known_lane(&routing, &facts, &policy.tree);
        let of_lane = lane
            .as_ref()
            .and_then(|lane| lane.replicas().or(policy.tree.replicas(lane.declared())));
        Self {
            priority: routing.priority,
            replicas: of_lane.or(routing.route.replicas()).cloned(),
            route: lane.or(Some(routing.route)),
            refusal: applied.err().map(|refusal| *refusal),
            rules: judged.rules,
            ..unjudged
        }
    }
}
