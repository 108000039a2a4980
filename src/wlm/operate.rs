//! `pause`, `resume`, `reload` and `status`.

use std::time::Duration;

use jiff::Timestamp;

use super::error::Error;
use super::request::Request;
use super::server::replica_warnings;
use super::services::Services;
use super::table::{RESULT, Row, line, row, text};
use super::verb::{Access, Params, Verb};
use crate::policy::Change;

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "pause",
        help: "Lets every statement through at once. Rules and history still count what they see.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: RESULT,
        run: |services, request| set_paused(services, request, true),
    },
    Verb {
        name: "resume",
        help: "Ends a pause.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: RESULT,
        run: |services, request| set_paused(services, request, false),
    },
    Verb {
        name: "reload",
        help: "Reads the config and groups files again. A bad file changes nothing.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: RESULT,
        run: |services, request| Ok(line(services.reloader.reload(Some(request.user()))?)),
    },
    Verb {
        name: "status",
        help: "Shows the version, the server, grants, counts, and anything that needs attention.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: &[text("name"), text("value")],
        run: |services, _| Ok(status(services)),
    },
];

fn set_paused(services: &Services, request: &Request, paused: bool) -> Result<Vec<Row>, Error> {
    let (done, undo) = if paused {
        ("paused", "wlm resume")
    } else {
        ("resumed", "wlm pause")
    };
    let mut reply = services
        .policy
        .change::<Error>(Some(request.user()), |draft| {
            let was_paused = draft.base().saved.paused;
            draft.set_paused(paused);
            Ok(Change::new(done).undo((was_paused != paused).then(|| undo.to_owned())))
        })?;
    if let Some(cause) = services.policy.unsaved_pause() {
        reply += &format!(", but that is not saved yet, and a restart may undo it: {cause}");
    }
    Ok(line(reply))
}

fn status(services: &Services) -> Vec<Row> {
    let snapshot = services.policy.current();
    let facts = services.backend.facts();
    let load = services.admission.load();
    let connections = services.pools.primary.usage();
    let sharing = connections.limit.map(|_| services.admission.mobility());
    let patterns = services.admission.patterns();
    let uptime = Duration::from_secs(services.started.elapsed().as_secs());
    let mut rows = vec![
        row!["version", env!("CARGO_PKG_VERSION")],
        row!["uptime", humantime::format_duration(uptime).to_string()],
        row!["time", snapshot.show_time(Timestamp::now())],
        row!["time_zone", snapshot.settings.time_zone.iana_name()],
        row!["paused", if snapshot.saved.paused { "yes" } else { "no" }],
        row!["server", services.backend.health().to_string()],
        row!["server_version", facts.as_ref().map(|facts| &facts.version)],
        row![
            "control_account",
            facts.as_ref().map(|facts| &facts.account)
        ],
        row![
            "grants",
            facts.as_ref().map(|facts| facts.grants.to_string())
        ],
        row![
            "lock_waits",
            match services.backend.sees_lock_waits() {
                Ok(()) => "seen".into(),
                Err(unseen) => format!(
                    "{unseen}; until then a session that has written or locked does not wait"
                ),
            }
        ],
        row!["server_connections", connections.used()],
        row![
            "server_max_connections",
            connections.count.map(|it| it.most)
        ],
        row!["own_server_connections", connections.open],
        row!["own_server_connections_limit", connections.limit],
        row![
            "logins_refused_for_connections",
            services.telemetry.logins_refused_for_connections()
        ],
        row!["sessions", services.admission.sessions()],
        row!["parked_sessions", sharing.map(|it| it.parked)],
        row!["pinned_sessions", sharing.map(|it| it.pinned)],
        row!["running", load.running],
        row!["queued", load.queued],
        row!["rules", snapshot.saved.rules.len()],
        row!["groups", snapshot.groups.groups().len()],
        row!["selectors", snapshot.groups.selectors().len()],
        row!["patterns", patterns.len()],
        row!["pattern_history_bytes", patterns.bytes()],
        row!["store", services.store.path().display().to_string()],
        row!["store_error", services.history.error()],
        row![
            "groups_file",
            snapshot
                .file
                .as_ref()
                .map(|file| file.path.display().to_string())
        ],
        row!["groups_file_error", services.groups_file.error()],
        row!["last_reload", services.reloader.last_outcome()],
    ];
    for name in snapshot.policy.tree.server_resource_groups() {
        rows.push(match services.backend.resource_groups().verdict(name) {
            Some(Ok(())) => row!["note", format!("server_resource_group '{name}' is in use")],
            Some(Err(cause)) => row![
                "warning",
                format!("server_resource_group '{name}' is not in use: {cause}")
            ],
            None => row![
                "note",
                format!("server_resource_group '{name}' has not been tried yet")
            ],
        });
    }
    let for_root = facts.and_then(|facts| facts.grants.for_system_users.clone());
    let for_root = for_root.map(|grant| {
        format!("statements of system users such as root cannot be cancelled; run: {grant}")
    });
    let unsaved = services.policy.unsaved_pause().map(|cause| {
        format!("the last pause or resume is not saved yet, and a restart may undo it: {cause}")
    });
    let groups = services.admission.groups().into_iter();
    let overtaking = groups.filter(|group| group.is_overtaking).take(10).map(|group| {
        let name = group.name;
        format!("clients keep giving up on group '{name}', so newer statements go ahead of those that are late")
    });
    let doubts = services.store.doubts();
    let in_doubt = snapshot
        .saved
        .rules
        .iter()
        .filter_map(|rule| doubts.warning(rule));
    let warnings = snapshot.warnings().map(str::to_owned);
    let warnings = warnings
        .chain(services.policy.missing_grant())
        .chain(replica_warnings(services))
        .chain(for_root)
        .chain(unsaved)
        .chain(overtaking)
        .chain(in_doubt);
    rows.extend(warnings.map(|warning| row!["warning", warning]));
    rows
}
