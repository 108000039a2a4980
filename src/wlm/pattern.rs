//! `calc_pattern_hash`, `list_pattern` and `reset_pattern`.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::error::{Cause, Error, bad_value};
use super::request::Request;
use super::services::Services;
use super::table::{Cell, Column, ColumnKind, RESULT, Row, integer, row, text};
use super::verb::{Access, Params, Verb, optional, required};
use crate::admission::LiveState;
use crate::notation::{excerpt, micros, same_name, suggestion};
use crate::policy::Change;
use crate::sql::{Batch, PatternHash};
use crate::workload::Measure::{self, ExecutionTime, PeakMemory, ResponseTime, ResultRows};
use crate::workload::{Pattern, Stat, Summary};

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "calc_pattern_hash",
        help: "Shows the pattern_hash of a statement, without running it.",
        params: Params::KeysThenSql(&[]),
        access: Access::Anyone,
        columns: &[text("raw_sql"), integer("pattern_hash")],
        run: calc_hash,
    },
    Verb {
        name: "list_pattern",
        help: "Shows patterns with their history, the heaviest of the last minutes first.",
        params: Params::Keys(&[
            optional(
                "order_by",
                "A column of figures, to show its largest first.",
            ),
            optional("limit", "How many to show. The default is 100."),
        ]),
        access: Access::Admin,
        columns: COLUMNS,
        run: list,
    },
    Verb {
        name: "reset_pattern",
        help: "Forgets a pattern's history, in every database.",
        params: Params::Keys(&[required("hash", "The pattern_hash.")]),
        access: Access::Admin,
        columns: RESULT,
        run: reset,
    },
];

fn calc_hash(_: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let mut batch = Batch::default();
    batch.scan(&request.tail, request.caller.dialect);
    let Some(statement) = batch.statements().first() else {
        return Err(Cause::Syntax.because("calc_pattern_hash needs an SQL statement"));
    };
    Ok(vec![row![
        &*String::from_utf8_lossy(&request.tail),
        statement.hash.0
    ]])
}

fn reset(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let hash = PatternHash(request.number("hash")?.unwrap_or_default());
    let patterns = services.admission.patterns();
    if !patterns
        .snapshot()
        .iter()
        .any(|pattern| pattern.hash() == hash)
    {
        return Err(bad_value(format_args!(
            "no pattern in the history has the hash {hash}"
        )));
    }
    let reply = services.change(request, |_| {
        services.store.reset_history(hash)?;
        Ok(Change::new(format!("reset pattern {hash}")))
    })?;
    patterns.reset(Instant::now(), hash);
    Ok(reply)
}

/// A pattern with its history and its live statements.
struct ListedPattern {
    pattern: Arc<Pattern>,
    summary: Summary,
    live: LiveTotals,
}

#[derive(Clone, Copy, Default)]
struct LiveTotals {
    running: u64,
    queued: u64,
    executing: Duration,
    /// The sessions held up by root blockers that run it, or ran it last.
    blocked: u64,
}

/// A column by which the list can be ordered. One that is not an integer holds microseconds, and
/// shows them as milliseconds.
type Figure = (Column, fn(&ListedPattern) -> Option<u64>);

const FIGURES: [Figure; 15] = [
    (integer("count"), |it| Some(it.summary.count)),
    (integer("running"), |it| Some(it.live.running)),
    (integer("queued"), |it| Some(it.live.queued)),
    (text("recent_time"), |it| {
        Some(micros(it.summary.recent_time + it.live.executing))
    }),
    (text("total_time"), |it| {
        Some(micros(it.summary.total_time + it.live.executing))
    }),
    (text("execution_time_p50"), |it| {
        it.figure(ExecutionTime, Stat::P50)
    }),
    (text("execution_time_p99"), |it| {
        it.figure(ExecutionTime, Stat::P99)
    }),
    (text("execution_time_max"), |it| {
        it.figure(ExecutionTime, Stat::Max)
    }),
    (text("rt_p50"), |it| it.figure(ResponseTime, Stat::P50)),
    (text("rt_p99"), |it| it.figure(ResponseTime, Stat::P99)),
    (integer("peak_memory_p50"), |it| {
        it.figure(PeakMemory, Stat::P50)
    }),
    (integer("result_rows_p50"), |it| {
        it.figure(ResultRows, Stat::P50)
    }),
    (integer("refusals"), |it| Some(it.summary.refusals)),
    (integer("kills"), |it| Some(it.summary.kills)),
    (integer("blocked_sessions"), |it| Some(it.live.blocked)),
];

const COLUMNS: &[Column] = &{
    let mut columns = [integer("pattern_hash"); FIGURES.len() + 3];
    columns[1] = text("database");
    columns[2] = text("pattern");
    let mut index = 0;
    while index < FIGURES.len() {
        columns[index + 3] = FIGURES[index].0;
        index += 1;
    }
    columns
};

fn list(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let limit = request.number("limit")?.unwrap_or(100);
    let order_by = request.get("order_by").unwrap_or("recent_time");
    let Some((_, order)) = FIGURES
        .iter()
        .find(|(column, _)| same_name(column.name, order_by))
    else {
        let nearest = suggestion(order_by, FIGURES.map(|(column, _)| column.name));
        return Err(bad_value(format_args!(
            "order_by={} is not a column of figures{nearest}",
            excerpt(order_by)
        )));
    };
    let mut entries = entries(services);
    entries.sort_by_cached_key(|entry| (Reverse(order(entry)), entry.pattern.hash()));
    Ok(entries.iter().take(limit).map(ListedPattern::row).collect())
}

fn entries(services: &Services) -> Vec<ListedPattern> {
    let statements = services.admission.live(None);
    let graph = services.admission.wait_graph();
    let blockers = graph.map_or_else(Vec::new, |it| services.admission.root_blockers(it));
    let mut live = HashMap::<_, LiveTotals>::new();
    for blocker in &blockers {
        if let Some((pattern, blocked)) = blocker.pattern.as_ref().zip(blocker.blocked) {
            let key = (pattern.database(), pattern.hash());
            live.entry(key).or_default().blocked += u64::from(blocked);
        }
    }
    for statement in &statements {
        let Some(pattern) = &statement.pattern else {
            continue;
        };
        let live = live
            .entry((pattern.database(), pattern.hash()))
            .or_default();
        match statement.state {
            LiveState::Queued => live.queued += 1,
            _ => live.running += 1,
        }
        live.executing += statement.progress.executing.unwrap_or_default();
    }
    let now = Instant::now();
    let entry = |pattern: Arc<Pattern>| {
        let live = live.get(&(pattern.database(), pattern.hash())).copied();
        let summary = pattern.summary(now);
        let was_sent = live.is_some() || summary.count + summary.refusals > 0;
        was_sent.then(|| ListedPattern {
            pattern,
            summary,
            live: live.unwrap_or_default(),
        })
    };
    services
        .admission
        .patterns()
        .snapshot()
        .into_iter()
        .filter_map(entry)
        .collect()
}

impl ListedPattern {
    fn figure(&self, measure: Measure, stat: Stat) -> Option<u64> {
        self.pattern.figure(measure, stat)
    }

    fn row(&self) -> Row {
        let database = Some(self.pattern.database()).filter(|name| !name.is_empty());
        let mut row = row![self.pattern.hash().0, database, &*self.pattern.text()];
        row.extend(FIGURES.iter().map(|(column, figure)| {
            let figure = figure(self)?;
            match column.kind {
                ColumnKind::Integer => figure.cell(),
                ColumnKind::Text => Some(format!("{}.{:03}", figure / 1000, figure % 1000)),
            }
        }));
        row
    }
}
