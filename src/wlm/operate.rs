//! `pause`, `resume`, `reload` and `status`.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::change::{Change, State};
use super::error::bad_value;
use super::groups_file::GroupsFile;
use super::table::{RESULT, Row, row, text};
use super::verb::{Access, Params, Verb};
use super::{Error, Request, Wlm, grants};
use crate::backend::Health;
use crate::telemetry::{Event, EventKind};

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "pause",
        help: "Lets every statement through at once. Rules and history still count what they see.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: RESULT,
        run: |wlm, request| set_paused(wlm, request, true),
    },
    Verb {
        name: "resume",
        help: "Ends a pause.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: RESULT,
        run: |wlm, request| set_paused(wlm, request, false),
    },
    Verb {
        name: "reload",
        help: "Reads the config and groups files again. A bad file changes nothing.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: RESULT,
        run: |wlm, request| wlm.reload_now(Some(request.user())),
    },
    Verb {
        name: "status",
        help: "Shows the version, the server, grants, counts, and anything that needs attention.",
        params: Params::Keys(&[]),
        access: Access::Admin,
        columns: &[text("name"), text("value")],
        run: |wlm, _| Ok(status(wlm)),
    },
];

fn set_paused(wlm: &Wlm, request: &Request, paused: bool) -> Result<Vec<Row>, Error> {
    let (reply, undo) = if paused {
        ("paused", "wlm resume")
    } else {
        ("resumed", "wlm pause")
    };
    wlm.change(Some(request.user()), |draft| {
        let was_paused = std::mem::replace(&mut draft.saved.paused, paused);
        Ok(Change::new(reply).undo((was_paused != paused).then(|| undo.to_owned())))
    })
}

impl Wlm {
    /// What `wlm reload` does, for SIGHUP. The outcome is logged and shows in `wlm status`.
    pub async fn reload(self: &Arc<Self>) -> Result<(), Error> {
        self.blocking(|wlm| wlm.reload_now(None).map(drop)).await?
    }

    fn reload_now(&self, user: Option<&str>) -> Result<Vec<Row>, Error> {
        // Also keeps two reloads from publishing in another order than they were checked in.
        let _reloading = self.reloading.lock();
        let outcome = (self.reload)().map_err(bad_value).and_then(|reloaded| {
            let reply = self.change(user, |draft| {
                draft.file = GroupsFile::read(&reloaded.settings)?;
                draft.settings = reloaded.settings;
                Ok(Change::new("reload success"))
            })?;
            (reloaded.publish)();
            self.forget_groups_file_error();
            Ok(reply)
        });
        let time = self.state.load().show_time(Timestamp::now());
        *self.last_reload.lock() = Some(match &outcome {
            Ok(_) => format!("succeeded at {time}"),
            Err(error) => {
                let detail = format!("the reload failed and changed nothing: {}", error.reason());
                self.telemetry.event(Event {
                    user: user.map(str::to_owned),
                    ..Event::new(EventKind::Warning, detail)
                });
                format!("failed at {time}: {}", error.reason())
            }
        });
        outcome
    }
}

fn status(wlm: &Wlm) -> Vec<Row> {
    let state = wlm.state.load_full();
    let facts = wlm.backend.facts();
    let server = match wlm.backend.health() {
        Health::Connected => "connected".to_owned(),
        Health::Refused(why) => format!("refuses the control account: {why}"),
        Health::Unreachable(why) => format!("unreachable: {why}"),
    };
    let load = wlm.admission.load();
    let patterns = wlm.admission.patterns();
    let uptime = Duration::from_secs(wlm.started.elapsed().as_secs());
    let mut rows = vec![
        row!["version", env!("CARGO_PKG_VERSION")],
        row!["uptime", humantime::format_duration(uptime).to_string()],
        row!["time", state.show_time(Timestamp::now())],
        row!["time_zone", state.settings.time_zone.iana_name()],
        row!["paused", if state.saved.paused { "yes" } else { "no" }],
        row!["server", server],
        row!["server_version", facts.as_ref().map(|facts| &facts.version)],
        row![
            "control_account",
            facts.as_ref().map(|facts| &facts.account)
        ],
        row![
            "grants",
            facts.as_ref().map(|facts| facts.grants.to_string())
        ],
        row!["sessions", wlm.admission.sessions()],
        row!["running", load.running],
        row!["queued", load.queued],
        row!["rules", state.saved.rules.len()],
        row!["groups", state.groups.groups().len()],
        row!["selectors", state.groups.selectors().len()],
        row!["patterns", patterns.len()],
        row!["pattern_history_bytes", patterns.bytes()],
        row!["store", wlm.store.path().display().to_string()],
        row!["store_error", wlm.save_error.lock().clone()],
        row![
            "groups_file",
            state
                .file
                .as_ref()
                .map(|file| file.path.display().to_string())
        ],
        row!["groups_file_error", wlm.groups_file_error()],
        row!["last_reload", wlm.last_reload.lock().clone()],
    ];
    let for_root = facts.and_then(|facts| facts.grants.for_system_users.clone());
    let for_root = for_root.map(|grant| {
        format!("statements of system users such as root cannot be cancelled; run: {grant}")
    });
    rows.extend(
        warnings(&state)
            .chain(grants::warning(&wlm.backend, &state))
            .chain(for_root)
            .map(|warning| row!["warning", warning]),
    );
    rows
}

fn warnings(state: &State) -> impl Iterator<Item = String> {
    let has_stored_selectors = state
        .saved
        .groups
        .selectors()
        .iter()
        .any(|it| !it.is_built_in());
    let unused = (state.file.is_some() && has_stored_selectors).then(|| {
        "the selectors added with wlm are not in force while there is a groups file".to_owned()
    });
    state.policy.tree.warnings().iter().cloned().chain(unused)
}
