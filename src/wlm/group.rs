//! `add_group`, `update_group`, `delete_group` and `list_group`.

use super::cursor::format_statement;
use super::error::Error;
use super::request::Request;
use super::services::Services;
use super::table::{Column, RESULT, Row, integer, row, text};
use super::verb::{Access, Key, Params, Verb, required};
use crate::groups::{self, Blocker, GROUP_KEYS, GroupStatus, Values};
use crate::policy::Change;

const NAME: &[Key] = &[required(
    "name",
    "The group's dotted path, such as bi.adhoc.",
)];
const NAME_AND_LIMITS: Params =
    Params::KeysAnd(NAME, || GROUP_KEYS.iter().map(Key::from).collect());

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "add_group",
        help: "Adds a resource group. Limits left out are unlimited.",
        params: NAME_AND_LIMITS,
        access: Access::Admin,
        columns: RESULT,
        run: add,
    },
    Verb {
        name: "update_group",
        help: "Changes the keys given. The value null removes a key.",
        params: NAME_AND_LIMITS,
        access: Access::Admin,
        columns: RESULT,
        run: update,
    },
    Verb {
        name: "delete_group",
        help: "Removes a group that has no children and that no rule or selector names.",
        params: Params::Keys(NAME),
        access: Access::Admin,
        columns: RESULT,
        run: delete,
    },
    Verb {
        name: "list_group",
        help: "Shows each live group with its limits, usage and totals.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: COLUMNS,
        run: |services, _| {
            Ok(services
                .admission
                .groups_with_sessions()
                .iter()
                .map(status_row)
                .collect())
        },
    },
];

fn add(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let name = request.required("name");
    services.change(request, |draft| {
        draft
            .groups_for(name)?
            .add_group(name, &request.params_but(&["name"]))?;
        let change = Change::new(format!("insert group '{name}' success")).group(name);
        Ok(change.undo(format_statement("delete_group", [("name", name)])))
    })
}

fn update(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let name = request.required("name");
    request.require_a_change(&["name"])?;
    services.change(request, |draft| {
        let spec = draft.groups_for(name)?;
        let values = |spec: &groups::Spec| {
            spec.group(name)
                .map(|it| it.values.clone())
                .unwrap_or_default()
        };
        let before = values(spec);
        spec.update_group(name, &request.params_but(&["name"]))?;
        let after = values(spec);
        let change = Change::new(format!("update group '{name}'")).group(name);
        let changed = before
            .keys()
            .chain(after.keys())
            .filter(|key| before.get(*key) != after.get(*key));
        let old = |key: &String| {
            (
                key.clone(),
                before.get(key).map_or("null", String::as_str).to_owned(),
            )
        };
        let undo: Values = changed.map(old).collect();
        Ok(match undo.is_empty() {
            true => change,
            false => change.undo(format_group("update_group", name, &undo)),
        })
    })
}

fn delete(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let name = request.required("name");
    services.change(request, |draft| {
        let group = draft.groups_for(name)?.delete_group(name)?;
        let change = Change::new(format!("delete group '{name}'")).group(name);
        Ok(change.undo(format_group("add_group", name, &group.values)))
    })
}

pub(super) fn format_group(verb: &str, name: &str, values: &Values) -> String {
    let values = values
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()));
    format_statement(verb, [("name", name)].into_iter().chain(values))
}

const COLUMNS: &[Column] = &[
    text("name"),
    integer("running"),
    integer("queued"),
    integer("slots"),
    text("limit_reached"),
    integer("hard_concurrency_limit"),
    integer("soft_concurrency_limit"),
    integer("max_queued"),
    text("scheduling_policy"),
    integer("scheduling_weight"),
    integer("memory"),
    integer("soft_memory_limit"),
    integer("cpu_ms"),
    integer("soft_cpu_limit_ms"),
    integer("hard_cpu_limit_ms"),
    integer("max_queued_time_ms"),
    integer("max_execution_time_ms"),
    text("max_starts_per_second"),
    integer("adaptive_concurrency"),
    text("long_query_group"),
    integer("long_query_time_ms"),
    integer("started"),
    integer("refused"),
    integer("timed_out"),
    integer("overdrafts"),
    integer("waits"),
    integer("total_wait_ms"),
    integer("max_wait_ms"),
    text("server_resource_group"),
    text("replicas"),
    integer("max_replica_lag_ms"),
    text("read_your_writes"),
    integer("replica_only"),
    integer("pause_at_replica_lag_ms"),
    integer("sessions"),
    integer("max_connections"),
    text("declared_as"),
];

fn status_row((group, sessions): &(GroupStatus, u32)) -> Row {
    let GroupStatus {
        settings, counters, ..
    } = group;
    row![
        &*group.name,
        group.running,
        group.queued,
        group.slots,
        group.limit_reached.map(|limit| Blocker {
            group: group.name.clone(),
            limit
        }
        .to_string()),
        settings.hard_concurrency_limit,
        settings.soft_concurrency_limit,
        settings.max_queued,
        settings.scheduling_policy.map(|policy| policy.to_string()),
        settings.scheduling_weight,
        group.memory,
        group.memory_limit,
        group.cpu,
        settings.soft_cpu_limit,
        settings.hard_cpu_limit,
        settings.max_queued_time,
        settings.max_execution_time,
        settings.max_starts_per_second.map(|rate| rate.to_string()),
        u32::from(settings.adaptive_concurrency),
        settings.long_query_group.as_deref(),
        settings.long_queries().map(|(time, _)| time),
        counters.started,
        counters.refused,
        counters.timed_out,
        counters.overdrafts.iter().sum::<u64>(),
        counters.waits,
        counters.wait_time,
        counters.longest_wait,
        settings.server_resource_group.as_deref(),
        settings.replicas.as_ref().map(|names| names.to_string()),
        settings.max_replica_lag,
        settings.read_your_writes.map(|whose| whose.name()),
        settings.replica_only.map(u32::from),
        settings.pause_at_replica_lag,
        *sessions,
        settings.max_connections,
        (!group.removed).then_some(&*group.declared),
    ]
}
