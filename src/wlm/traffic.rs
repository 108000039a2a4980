//! `list_query` and `list_event`: what is happening, and what has just happened.

use super::error::Error;
use super::request::Request;
use super::services::Services;
use super::session::blocked_by;
use super::table::{Column, Row, integer, row, text};
use super::verb::{Access, Params, Verb, optional};
use crate::admission::{LiveQuery, WaitGraph};
use crate::backend::{Activity, LockWait};
use crate::sql::mask_passwords;

const SQL_SHOWN: usize = 1024;

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "list_query",
        help: "Shows each queued or running statement, and each idle session that holds a slot.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: QUERY_COLUMNS,
        run: list_query,
    },
    Verb {
        name: "list_event",
        help: "Shows recent firings, refusals and changes, newest first, each change with its undo.",
        params: Params::Keys(&[optional("limit", "How many to show. The default is 100.")]),
        access: Access::Admin,
        columns: EVENT_COLUMNS,
        run: list_event,
    },
];

const QUERY_COLUMNS: &[Column] = &[
    integer("id"),
    text("user"),
    text("source_ip"),
    text("database"),
    text("state"),
    text("resource_group"),
    integer("pattern_hash"),
    integer("priority"),
    integer("queued_ms"),
    integer("execution_ms"),
    integer("idle_ms"),
    integer("peak_memory"),
    text("waits_for"),
    text("sql"),
    text("server"),
    text("not_on_replica"),
];

fn list_query(services: &Services, _: &Request) -> Result<Vec<Row>, Error> {
    let mut graph = None;
    let mut live = services.admission.live(None);
    if live
        .iter()
        .any(|it| it.activity == Some(Activity::LockWait))
    {
        graph = services.wait_graph();
        live = services.admission.live(graph.clone());
    }
    Ok(live
        .iter()
        .map(|it| query_row(it, graph.as_deref()))
        .collect())
}

fn lock_in_words(wait: &LockWait, graph: &WaitGraph) -> String {
    let (lock, blockers) = (&wait.lock, blocked_by(wait, graph));
    match graph.root_of(wait).filter(|it| !wait.blockers.contains(it)) {
        Some(root) => format!(
            "{lock}; blocked by {blockers}; root blocker {}",
            graph.session_id(root)
        ),
        None if wait.blockers.is_empty() => format!("{lock}; the server does not say whose"),
        None => format!("{lock}; blocked by {blockers}"),
    }
}

fn query_row(live: &LiveQuery, graph: Option<&WaitGraph>) -> Row {
    let pattern = live.pattern.as_deref();
    let waits_for = match (&live.waits_for, live.activity) {
        (Some(blocker), _) => Some(blocker.to_string()),
        (None, Some(Activity::LockWait)) => Some("a lock on the server".into()),
        (None, Some(Activity::WaitingForClient)) => Some("the client".into()),
        (None, _) => live.awaits.map(String::from),
    };
    let lock_wait = live.lock_wait.as_ref().zip(graph);
    let waits_for = lock_wait
        .map(|(wait, graph)| lock_in_words(wait, graph))
        .or(waits_for);
    let shown = || match live
        .sql
        .get(..SQL_SHOWN)
        .filter(|_| live.sql.len() > SQL_SHOWN)
    {
        Some(start) => mask_passwords(start, live.dialect) + "…",
        None => mask_passwords(&live.sql, live.dialect),
    };
    row![
        live.connection_id,
        &live.client.user,
        live.client.address.to_string(),
        pattern.map(|it| it.database()).filter(|it| !it.is_empty()),
        live.state.name(),
        live.route.as_ref().map(|route| &**route.name()),
        pattern.map(|it| it.hash().0),
        pattern.map(|_| live.priority.get()),
        live.progress.queued,
        live.progress.executing,
        live.idle,
        live.progress.peak_memory,
        waits_for,
        pattern.map(|_| shown()),
        live.server.as_deref(),
        live.detour.as_ref().map(ToString::to_string),
    ]
}

const EVENT_COLUMNS: &[Column] = &[
    text("time"),
    text("kind"),
    text("user"),
    text("rule"),
    text("resource_group"),
    integer("pattern_hash"),
    text("detail"),
    text("undo"),
];

fn list_event(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let snapshot = services.policy.current();
    let events = services
        .telemetry
        .events(request.number("limit")?.unwrap_or(100));
    let rows = events.into_iter().map(|event| {
        row![
            snapshot.show_time(event.time),
            event.kind.name(),
            event.user,
            event.rule,
            event.group,
            event.pattern_hash,
            event.detail,
            event.undo,
        ]
    });
    Ok(rows.collect())
}
