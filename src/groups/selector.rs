//! Selectors, and choosing a statement's group with them.
//!
//! Most conditions depend on the session alone. A [`RouteMemo`] keeps the selectors that pass
//! those, so that a statement meets only what is left, and usually nothing.

use std::sync::Arc;

use regex::{CaptureLocations, Regex};

use super::Route;
use super::conditions::{Conditions, Field};
use super::group::Group;
use super::template::Variable;
use crate::workload::{Client, Facts, Measure, Stat};

/// How many routes a session remembers for a template that varies with the statement.
const RECENT_ROUTES: usize = 16;

#[derive(Debug)]
pub(super) struct Selector {
    conditions: Conditions,
    group: Arc<Group>,
    /// Whether the instance can differ between two statements of a session.
    route_varies: bool,
}

/// One session's share of the work of selecting. It notices a new tree, client or database.
#[derive(Debug, Default)]
pub struct RouteMemo {
    made_for: Option<(Arc<Vec<Selector>>, Arc<Client>)>,
    database: String,
    candidates: Vec<Candidate>,
    segments: String,
}

/// A selector whose conditions on the session hold.
#[derive(Debug)]
struct Candidate {
    index: usize,
    session_captures: Vec<(String, String)>,
    text_captures: Option<CaptureLocations>,
    routes: Vec<Route>,
}

impl RouteMemo {
    pub(super) fn select(
        &mut self,
        selectors: &Arc<Vec<Selector>>,
        facts: &Facts,
    ) -> Option<Route> {
        let is_current = self.made_for.as_ref().is_some_and(|(known, client)| {
            Arc::ptr_eq(known, selectors) && Arc::ptr_eq(client, facts.client)
        });
        if !is_current || self.database != facts.pattern.database() {
            self.made_for = Some((selectors.clone(), facts.client.clone()));
            self.database.replace_range(.., facts.pattern.database());
            let numbered = selectors.iter().enumerate();
            self.candidates.clear();
            self.candidates
                .extend(numbered.filter_map(|(index, selector)| {
                    selector.candidate(index, facts.client, facts.pattern.database())
                }));
        }
        let mut candidates = self.candidates.iter_mut();
        candidates.find_map(|candidate| {
            selectors[candidate.index].route(facts, candidate, &mut self.segments)
        })
    }
}

impl Selector {
    pub fn new(conditions: Conditions, group: Arc<Group>) -> Self {
        let mut selector = Self {
            conditions,
            group: group.clone(),
            route_varies: false,
        };
        selector.route_varies = group.variables().any(|variable| match variable {
            Variable::Capture(name) => selector
                .query_text()
                .is_some_and(|regex| capture(regex, name).is_some()),
            variable => *variable == Variable::PatternHash,
        });
        selector
    }

    pub fn needs_memory(&self) -> bool {
        self.conditions
            .estimates
            .iter()
            .any(|(measure, _)| *measure == Measure::PeakMemory)
    }

    fn query_text(&self) -> Option<&Regex> {
        let mut regexes = self.conditions.regexes.iter();
        regexes
            .find(|(field, _)| *field == Field::QueryText)
            .map(|(_, regex)| regex)
    }

    /// The group, if a session can select it before it has sent a statement.
    pub fn group_at_login(&self) -> Option<&Arc<Group>> {
        let needs_statement = self.route_varies
            || self.query_text().is_some()
            || self.conditions.query_type.is_some()
            || !self.conditions.estimates.is_empty();
        (!needs_statement).then_some(&self.group)
    }

    /// Of tags, only the connection's are known by then.
    pub fn route_at_login(&self, client: &Client, database: &str) -> Option<Route> {
        let group = self.group_at_login()?;
        let mut wanted = self.conditions.client_tags.iter();
        if !wanted.all(|tag| client.tags.contains(tag)) {
            return None;
        }
        let captures = self.match_session(client, database)?;
        let mut segments = String::new();
        group.expand(&mut segments, &mut |variable, out| {
            variable.write_of_session(out, client, database, |name| captured(&captures, name))
        })?;
        Some(Route::new(group, &segments))
    }

    /// What the conditions on the session capture, if they hold.
    fn match_session(&self, client: &Client, database: &str) -> Option<Vec<(String, String)>> {
        if let Some(networks) = &self.conditions.source_ip {
            networks
                .iter()
                .find(|network| network.contains(&client.address.to_canonical()))?;
        }
        let mut session_captures = Vec::new();
        for (field, regex) in &self.conditions.regexes {
            let captures = match field {
                Field::User => regex.captures(&client.user)?,
                Field::OriginalUser => regex.captures(&client.original_user)?,
                Field::UserGroup => client
                    .user_groups
                    .iter()
                    .find_map(|group| regex.captures(group))?,
                Field::Source => regex.captures(&client.source)?,
                Field::Database => regex.captures(database)?,
                Field::QueryText => continue,
            };
            let names = regex.capture_names().flatten();
            session_captures.extend(
                names.filter_map(|name| Some((name.into(), captures.name(name)?.as_str().into()))),
            );
        }
        Some(session_captures)
    }

    fn candidate(&self, index: usize, client: &Client, database: &str) -> Option<Candidate> {
        let session_captures = self.match_session(client, database)?;
        let text_captures = self
            .query_text()
            .filter(|_| self.route_varies)
            .map(Regex::capture_locations);
        Some(Candidate {
            index,
            session_captures,
            text_captures,
            routes: Vec::new(),
        })
    }

    fn route(
        &self,
        facts: &Facts,
        candidate: &mut Candidate,
        segments: &mut String,
    ) -> Option<Route> {
        let Candidate {
            session_captures,
            text_captures,
            routes,
            ..
        } = candidate;
        if !self.fits_statement(facts) {
            return None;
        }
        // `.` would stop at a byte that is not UTF-8, as in a binary literal.
        let text = self
            .query_text()
            .map(|regex| (regex, String::from_utf8_lossy(facts.sql)));
        match (&text, &mut *text_captures) {
            (Some((regex, text)), Some(locations)) => drop(regex.captures_read(locations, text)?),
            (Some((regex, text)), None) if !regex.is_match(text) => return None,
            _ => {}
        }
        if let Some(route) = routes.first().filter(|_| !self.route_varies) {
            return Some(route.clone());
        }
        let from_text = |name: &str| {
            let (regex, text) = text.as_ref()?;
            let (start, end) = text_captures.as_ref()?.get(capture(regex, name)?)?;
            text.get(start..end)
        };
        segments.clear();
        self.group.expand(segments, &mut |variable, out| {
            variable.write(out, facts, |name| {
                from_text(name).or_else(|| captured(session_captures, name))
            })
        })?;
        if let Some(route) = routes.iter().find(|route| route.segments() == segments) {
            return Some(route.clone());
        }
        routes.truncate(RECENT_ROUTES - 1);
        routes.insert(0, Route::new(&self.group, segments));
        routes.first().cloned()
    }

    fn fits_statement(&self, facts: &Facts) -> bool {
        let Conditions {
            query_type,
            estimates,
            ..
        } = &self.conditions;
        let median = |measure| facts.pattern.figure(measure, Stat::P50);
        (query_type.is_none() || *query_type == facts.pattern.shape().query_type)
            && estimates.iter().all(|(measure, range)| {
                median(*measure).is_some_and(|figure| range.contains(&figure))
            })
            && self.has_tags(facts)
    }

    fn has_tags(&self, facts: &Facts) -> bool {
        self.conditions
            .client_tags
            .iter()
            .all(|wanted| facts.tags().any(|tag| tag == *wanted))
    }
}

fn captured<'a>(captures: &'a [(String, String)], name: &str) -> Option<&'a str> {
    let named = captures.iter().find(|(key, _)| key == name);
    named.map(|(_, value)| &**value)
}

fn capture(regex: &Regex, name: &str) -> Option<usize> {
    regex.capture_names().position(|own| own == Some(name))
}
