//! `list_server`: the primary and each replica.

use std::time::Instant;

use super::services::Services;
use super::table::{Column, Row, integer, row, text};
use super::verb::{Access, Params, Verb};
use crate::pool::ServerPool;

pub(super) const VERBS: &[Verb] = &[Verb {
    name: "list_server",
    help: "Shows the primary and each replica, with its health, lag, connections and load.",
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
    integer("connections"),
    integer("max_connections"),
    integer("own_connections"),
    integer("waiting"),
    integer("running"),
];

fn list(services: &Services) -> Vec<Row> {
    let pools = services.pools.all();
    pools.iter().map(|it| server_row(services, it)).collect()
}

fn server_row(services: &Services, pool: &ServerPool) -> Row {
    let (role, address, health) = match &pool.replica {
        None => (
            "primary",
            services
                .policy
                .current()
                .settings
                .backend
                .endpoint
                .to_string(),
            pool.backend.health().to_string(),
        ),
        Some(replica) => (
            "replica",
            replica.endpoint.to_string(),
            (replica.left_out()).map_or("in use".into(), |why| format!("left out: {why}")),
        ),
    };
    let usage = pool.usage();
    row![
        &*pool.name,
        role,
        address,
        health,
        pool.replica.as_ref().and_then(|it| it.lag(Instant::now())),
        usage.used(),
        usage.count.map(|it| it.most),
        usage.open,
        usage.waiting,
        services.admission.running_on(pool),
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
