//! `list_server`: the primary and each replica.

use std::time::{Duration, Instant};

use super::services::Services;
use super::table::{Column, Row, integer, row, text};
use super::verb::{Access, Params, Verb};
use crate::backend::Replica;

pub(super) const VERBS: &[Verb] = &[Verb {
    name: "list_server",
    help: "Shows the primary and each replica, with its lag, or why it is left out.",
    params: Params::Keys(&[]),
    access: Access::Admin,
    columns: COLUMNS,
    run: |services, _| Ok(list(services)),
}];

const COLUMNS: &[Column] = &[
    text("name"),
    text("role"),
    text("address"),
    text("health"),
    integer("lag_ms"),
];

fn list(services: &Services) -> Vec<Row> {
    let mut rows = vec![row![
        "primary",
        "primary",
        services
            .policy
            .current()
            .settings
            .backend
            .endpoint
            .to_string(),
        services.backend.health().to_string(),
        None::<Duration>,
    ]];
    rows.extend(services.replicas.all().iter().map(|it| replica_row(it)));
    rows
}

fn replica_row(replica: &Replica) -> Row {
    let left_out = replica.left_out();
    row![
        &*replica.name,
        "replica",
        replica.endpoint.to_string(),
        left_out.map_or("in use".into(), |why| format!("left out: {why}")),
        replica.lag(Instant::now()),
    ]
}

/// For `wlm status`.
pub(super) fn replica_warnings(services: &Services) -> Vec<String> {
    let mut warnings = services.policy.current().unconfigured_replicas();
    warnings.extend(services.replicas.primary_fault().map(|cause| {
        format!("the primary's position cannot be read, so every replica's lag grows: {cause}")
    }));
    for replica in services.replicas.all().iter() {
        let name = &replica.name;
        if let Some(why) = replica.left_out().filter(|why| !why.is_passing()) {
            warnings.push(format!("replica '{name}' is left out: {why}"));
        } else if let Some(facts) = replica.backend.facts() {
            let missing = facts.grants.missing.iter();
            warnings.extend(missing.map(|it| format!("on replica '{name}', {it}")));
        }
    }
    warnings
}
