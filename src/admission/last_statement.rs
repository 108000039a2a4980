//! What is remembered of a session's last statement while it is idle.

use std::sync::Arc;

use super::query::Query;
use crate::groups::Route;
use crate::sql::PatternHash;
use crate::workload::{Pattern, Patterns};

/// The last that was work, so that a driver's `SELECT 1` hides nothing.
#[derive(Clone)]
pub(super) struct LastStatement {
    pub pattern: Arc<Pattern>,
    pub route: Route,
}

impl LastStatement {
    /// Takes in a query that has run.
    pub fn update(last: &mut Option<Self>, query: &Query) {
        let Some(routing) = query.routings.iter().rfind(|it| it.is_work) else {
            return;
        };
        let (pattern, route) = (&query.statements[routing.statement].pattern, &routing.route);
        let last = last.get_or_insert_with(|| Self {
            pattern: Arc::clone(pattern),
            route: route.clone(),
        });
        if !Arc::ptr_eq(&last.pattern, pattern) {
            last.pattern = Arc::clone(pattern);
        }
        if last.route != *route {
            last.route = route.clone();
        }
    }
}

/// Stands in for the pattern of a session that has run nothing.
pub(super) fn blank_pattern(patterns: &Patterns, database: &str) -> Arc<Pattern> {
    patterns.get(database, PatternHash::of(b""), b"")
}

pub(super) fn is_blank(pattern: &Pattern) -> bool {
    pattern.hash() == PatternHash::of(b"")
}
