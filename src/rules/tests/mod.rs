//! What the tests of the matcher share.

mod conditions;
mod dry_runs;
mod idle;
mod language;
mod naive;
mod precedence;

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::*;
use crate::groups::{Context, Route, Spec, Tree};
use crate::sql::{Batch, Dialect, Priority};
use crate::workload::{Client, Facts, Pattern, Patterns, Progress};

const GROUPS: &str = r#"{"selectors": [{"group": "app"}], "rootGroups": [
    {"name": "app", "hardConcurrencyLimit": 1},
    {"name": "bit", "hardConcurrencyLimit": 1},
    {"name": "bi", "hardConcurrencyLimit": 1, "subGroups": [{"name": "${USER}", "hardConcurrencyLimit": 1}]}]}"#;

fn noon() -> Timestamp {
    "2027-01-31T12:00:00Z".parse().unwrap()
}

/// `action` is a name, with any attrs after a space.
fn rule(id: u64, predicate: &str, action: &str) -> Rule {
    let (name, attrs) = action.split_once(' ').unwrap_or((action, ""));
    let action = Action::parse(name, Some(attrs)).unwrap();
    Rule::new(id, &format!("r{id}"), predicate.parse().unwrap(), action)
}

fn matcher(rules: &[Rule], previous: &Matcher) -> Matcher {
    let rules = rules.iter().cloned().map(Arc::new).collect();
    previous.update(&rules, &TimeZone::UTC)
}

fn ids(verdict: &Verdict) -> Vec<u64> {
    verdict.fired.iter().map(|rule| rule.id).collect()
}

fn tree() -> Tree {
    let context = Context::default();
    Tree::build(
        &Spec::from_json(GROUPS.as_bytes(), &context).unwrap(),
        &context,
    )
    .unwrap()
}

/// A statement, and what it has met.
struct Live {
    client: Arc<Client>,
    pattern: Arc<Pattern>,
    sql: Vec<u8>,
    priority: Priority,
    progress: Progress,
    fired: Fired,
}

impl Live {
    fn new(sql: impl AsRef<[u8]>) -> Self {
        let client = Arc::new(Client::new("ann", [10, 0, 0, 1].into()));
        Self::of(&Patterns::new(1 << 20), client, "shop", sql.as_ref())
    }

    fn of(patterns: &Patterns, client: Arc<Client>, database: &str, sql: &[u8]) -> Self {
        let mut batch = Batch::default();
        batch.scan(sql, Dialect::default());
        let statement = &batch.statements()[0];
        Self {
            client,
            pattern: patterns.get(database, statement.hash, batch.pattern(statement)),
            sql: sql.into(),
            priority: Priority::default(),
            progress: Progress::default(),
            fired: Fired::default(),
        }
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            client: &self.client,
            pattern: &self.pattern,
            sql: &self.sql,
            dialect: Dialect::default(),
            priority: self.priority,
            progress: self.progress,
        }
    }

    fn route(&self) -> Route {
        tree().target("app", &self.facts()).unwrap()
    }

    fn judge(&mut self, matcher: &Matcher, stage: Stage) -> Verdict {
        self.meet(|facts, route, memo, fired| matcher.judge(stage, facts, route, noon, memo, fired))
    }

    fn arrive(&mut self, rules: &[Rule]) -> Verdict {
        self.judge(&matcher(rules, &Matcher::default()), Stage::BeforeQueueing)
    }

    fn catch_up(&mut self, matcher: &Matcher, phase: Phase, now: Timestamp) -> Vec<u64> {
        ids(&self.meet(|facts, route, memo, fired| {
            matcher.catch_up(phase, facts, route, now, memo, fired)
        }))
    }

    fn meet(
        &mut self,
        rules: impl FnOnce(&Facts, &Route, &mut Memo, &mut Fired) -> Verdict,
    ) -> Verdict {
        let mut fired = self.fired.clone();
        let verdict = rules(
            &self.facts(),
            &self.route(),
            &mut Memo::default(),
            &mut fired,
        );
        self.fired = fired;
        verdict
    }
}
