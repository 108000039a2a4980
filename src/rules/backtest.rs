//! What a predicate would have matched in the traffic that history remembers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::condition::{Comparison, Condition};
use super::predicate::Predicate;
use super::property::{Field, Stage};
use super::values::PropertyValues;
use crate::workload::{Facts, Measure, Pattern, Patterns, Stat};

pub struct Backtest {
    /// Those with the most statements first.
    pub matches: Vec<BacktestMatch>,
    /// One sentence for each condition that history cannot fully answer.
    pub caveats: Vec<String>,
}

pub struct BacktestMatch {
    pub pattern: Arc<Pattern>,
    pub user: String,
    /// What this user's matching clients sent of the pattern, run, refused or live.
    pub statements: u64,
}

/// How history answers a condition.
enum Evidence {
    Exact,
    /// It has the tags of connections, but not those of comments.
    ConnectionTags,
    /// The condition held for some run if it holds for the largest.
    LargestRun(Measure),
    None,
}

impl Backtest {
    /// `live` are the statements that wait or run now. History does not know them yet, and in a jam
    /// they are the ones that matter. Walks the whole table, so call it off the statement path.
    pub fn run(predicate: &Predicate, patterns: &Patterns, live: &[Facts]) -> Self {
        let mut live_matches = HashMap::<_, Vec<&Facts>>::new();
        for facts in live {
            let statement = PropertyValues::new(facts);
            if predicate.conditions().iter().all(|it| it.holds(&statement)) {
                let key = (facts.pattern.database(), facts.pattern.hash());
                live_matches.entry(key).or_default().push(facts);
            }
        }
        // History knows nothing of sessions or of locks.
        let is_of_now = predicate.stage() == Stage::Session || predicate.needs_lock_waits();
        let mut matches = Vec::new();
        for pattern in patterns.snapshot() {
            let mut users = if is_of_now {
                BTreeMap::new()
            } else {
                past_users(predicate, &pattern)
            };
            for facts in live_matches
                .get(&(pattern.database(), pattern.hash()))
                .into_iter()
                .flatten()
            {
                *users.entry(facts.client.user.clone()).or_default() += 1;
            }
            matches.extend(users.into_iter().map(|(user, statements)| {
                let pattern = Arc::clone(&pattern);
                BacktestMatch {
                    pattern,
                    user,
                    statements,
                }
            }));
        }
        matches.sort_by_key(|it| (Reverse(it.statements), it.pattern.hash()));
        let caveats = if is_of_now {
            vec![
                "history has no record of sessions or lock waits: only what matches now is listed"
                    .into(),
            ]
        } else {
            predicate
                .conditions()
                .iter()
                .filter_map(|it| caveat(it))
                .collect()
        };
        Self { matches, caveats }
    }
}

fn past_users(predicate: &Predicate, pattern: &Pattern) -> BTreeMap<String, u64> {
    let mut users = BTreeMap::new();
    for (client, statements) in pattern.senders() {
        let facts = Facts {
            client: &client,
            pattern,
            sql: b"",
            dialect: Default::default(),
            priority: Default::default(),
            progress: Default::default(),
        };
        let statement = PropertyValues::new(&facts);
        if predicate
            .conditions()
            .iter()
            .all(|it| may_have_held(it, &statement))
        {
            *users.entry(client.user.clone()).or_default() += statements;
        }
    }
    users
}

fn evidence(condition: &Condition) -> Evidence {
    let is_floor =
        matches!(&condition.comparison, Comparison::Range(range) if *range.end() == u64::MAX);
    let largest = |measure| {
        if is_floor {
            Evidence::LargestRun(measure)
        } else {
            Evidence::None
        }
    };
    match condition.property.field {
        Field::Executing => largest(Measure::ExecutionTime),
        Field::Submitted => largest(Measure::ResponseTime),
        Field::Memory => largest(Measure::PeakMemory),
        Field::Rows => largest(Measure::ResultRows),
        Field::Sql | Field::Priority | Field::Queued | Field::Bytes => Evidence::None,
        Field::Tags => Evidence::ConnectionTags,
        _ => Evidence::Exact,
    }
}

fn may_have_held(condition: &Condition, statement: &PropertyValues) -> bool {
    match (evidence(condition), &condition.comparison) {
        (Evidence::None, _) => true,
        (Evidence::LargestRun(measure), Comparison::Range(range)) => {
            let largest = statement.facts().pattern.figure(measure, Stat::Max);
            largest.is_some_and(|it| range.contains(&it))
        }
        _ => condition.holds(statement),
    }
}

fn caveat(condition: &Condition) -> Option<String> {
    let how = match evidence(condition) {
        Evidence::Exact => return None,
        Evidence::ConnectionTags => "it has the tags of connections, but not those in comments",
        Evidence::LargestRun(_) => {
            "a pattern is listed, with all its statements, if any run got that far"
        }
        Evidence::None => "it is taken as true",
    };
    Some(format!(
        "history cannot tell for each statement whether {}: {how}",
        condition.text
    ))
}
