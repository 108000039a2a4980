//! `list_session`: every session, and who blocks whom.

use super::error::Error;
use super::request::Request;
use super::services::Services;
use super::table::{Column, Row, integer, row, text};
use super::verb::{Access, Params, Verb, optional};
use crate::admission::{SessionView, WaitGraph};
use crate::backend::LockWait;

/// The last in a long queue for a row is blocked by all before it.
const BLOCKERS_SHOWN: usize = 8;

pub(super) const VERBS: &[Verb] = &[Verb {
    name: "list_session",
    help: "Shows each session and who blocks whom, root blockers first, also those outside the proxy.",
    params: Params::Keys(&[optional("limit", "How many to show. The default is all.")]),
    access: Access::Admin,
    columns: COLUMNS,
    run: list,
}];

const COLUMNS: &[Column] = &[
    integer("id"),
    text("user"),
    text("source_ip"),
    text("source"),
    text("database"),
    integer("proxied"),
    text("state"),
    integer("idle_ms"),
    integer("transaction_ms"),
    text("may_hold"),
    integer("blocked_sessions"),
    integer("blocking_ms"),
    text("blocked_by"),
    integer("lock_wait_ms"),
    text("resource_group"),
    integer("pattern_hash"),
    text("pattern"),
    text("server"),
    integer("server_thread"),
    text("pinned"),
];

fn list(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let limit = request.number("limit")?.unwrap_or(usize::MAX);
    let graph = services.wait_graph();
    let sessions = services.admission.list_sessions(graph.clone());
    let rows = sessions.into_iter().take(limit);
    Ok(rows.map(|it| session_row(it, graph.as_deref())).collect())
}

fn session_row(session: SessionView, graph: Option<&WaitGraph>) -> Row {
    let unless_empty = |text: String| Some(text).filter(|it| !it.is_empty());
    let wait = session.wait.as_ref().zip(graph);
    let pattern = session.pattern.as_deref();
    row![
        session.id,
        session.user,
        session.address,
        unless_empty(session.source),
        unless_empty(session.database),
        session.is_proxied,
        session.activity.name(),
        session.idle,
        session.transaction,
        unless_empty(session.held.to_string()),
        session.blocked,
        session.blocking,
        wait.map(|(wait, graph)| blocked_by(wait, graph)),
        wait.map(|(wait, graph)| graph.waits.read_at - wait.since),
        session.route.as_ref().map(|route| &**route.name()),
        pattern.map(|it| it.hash().0),
        pattern.map(|it| it.text().into_owned()),
        session.thread.as_ref().map(|(name, _)| &**name),
        session.thread.as_ref().map(|(_, id)| *id),
        session.pin.map(|it| it.to_string()),
    ]
}

/// Their ids, root blockers first.
pub(super) fn blocked_by(wait: &LockWait, graph: &WaitGraph) -> String {
    let ids = graph.blockers_of(wait);
    let shown = Vec::from_iter(
        ids.iter()
            .take(BLOCKERS_SHOWN)
            .map(|it| graph.session_id(*it).to_string()),
    )
    .join(",");
    match ids.len() {
        0 => "unknown".into(),
        1..=BLOCKERS_SHOWN => shown,
        _ => shown + ",…",
    }
}
