//! Puts a query's statements before the selectors and the rules, before any of them may wait.

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::journal::{About, Journal};
use super::query::{Query, Routing};
use super::refusal::Refusal;
use crate::groups::RouteMemo;
use crate::policy::Policy;
use crate::rules::{Memo, Stage};
use crate::sql::{Class, Priority};
use crate::telemetry;
use crate::workload::{Client, Progress};

/// One session's, which remembers what holds for all of that session's statements.
pub(super) struct Judge {
    session_id: u32,
    routes: RouteMemo,
    rules: Memo,
}

impl Judge {
    pub fn new(session_id: u32) -> Self {
        Self {
            session_id,
            routes: RouteMemo::default(),
            rules: Memo::default(),
        }
    }

    /// Gives the query its routings. One refusal refuses it whole. `priority` is for statements
    /// without a hint.
    pub fn judge(
        &mut self,
        now: Instant,
        policy: &Policy,
        journal: &Journal,
        client: &Arc<Client>,
        priority: Priority,
        query: &mut Query,
    ) -> Result<(), Box<Refusal>> {
        for (index, statement) in query.statements.iter().enumerate() {
            let class = statement.shape().class;
            journal.telemetry.statement(match class {
                Class::Control => telemetry::Class::Control,
                Class::Trivial => telemetry::Class::Trivial,
                Class::Work => telemetry::Class::Work,
            });
            if class == Class::Control {
                continue;
            }
            let about = About {
                session_id: self.session_id,
                client,
                pattern: &statement.pattern,
                route: None,
            };
            let facts = statement.facts(
                client,
                statement.hint.unwrap_or(priority),
                Progress::default(),
            );
            let Some(route) = policy.tree.select(&facts, &mut self.routes) else {
                if policy.paused {
                    continue;
                }
                journal.refused(&Refusal::NoSelector, about);
                return Err(Box::new(Refusal::NoSelector));
            };
            let routing =
                query
                    .routings
                    .push_mut(Routing::new(index, class, route, facts.priority));
            let verdict = policy.rules.judge(
                Stage::BeforeQueueing,
                &facts,
                &routing.route,
                Timestamp::now,
                &mut self.rules,
                &mut routing.fired,
            );
            if verdict.fired.is_empty() {
                continue;
            }
            let selected = routing.route.clone();
            let about = About {
                route: Some(&selected),
                ..about
            };
            journal.fired(now, &verdict, about, policy.paused);
            if !policy.paused {
                let applied = routing.apply_verdict(verdict, &facts, &policy.tree);
                applied.inspect_err(|refusal| journal.refused(refusal, about))?;
            }
        }
        Ok(())
    }
}
