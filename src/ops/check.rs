//! `wlm-proxy check`: everything that a start would stumble on, found without starting or writing
//! anything, so that it is safe beside a running proxy.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;

use crate::backend::{Backend, Dialer, Health, Need, ReplicaDialers, Replicas};
use crate::config::{Flags, Settings};
use crate::groups::Tree;
use crate::policy::{Snapshot, check_groups_file};
use crate::pool::avoidable_pins;
use crate::session::Certificate;
use crate::store::Store;

/// Longer than a replica takes to be given up as silent.
const REPLICA_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn line(&self, verdict: &str, subject: &str, finding: impl Display) {
        let _ = writeln!(io::stdout(), "{verdict:<8} {subject:<12} {finding}");
    }

    fn ok(&self, subject: &str, finding: impl Display) {
        self.line("ok", subject, finding);
    }

    fn warn(&self, subject: &str, finding: impl Display) {
        self.line("warning", subject, finding);
    }

    fn fail(&mut self, subject: &str, finding: impl Display) {
        self.failures += 1;
        self.line("FAILED", subject, finding);
    }
}

pub async fn check(flags: &Flags) -> anyhow::Result<()> {
    let settings = Arc::new(flags.load()?);
    let mut report = Report::default();
    let (listen, data_dir) = (settings.listen, settings.data_dir.display());
    match settings.data_dir.ancestors().find(|path| path.exists()) {
        Some(path) if !path.is_dir() => report.fail(
            "settings",
            format!("data_dir: {} is not a directory", path.display()),
        ),
        _ => report.ok(
            "settings",
            format!("clients on {listen}, data in {data_dir}"),
        ),
    }
    if let Some(cert) = &settings.tls.cert {
        match Certificate::load(&settings) {
            Ok(_) => report.ok("certificate", cert.display()),
            Err(error) => report.fail("certificate", error),
        }
    }
    let tree = check_groups(&settings, &mut report);
    // A file that does not load cannot be compared with the store.
    let mut in_force = None;
    if tree.is_some() || settings.groups.is_none() {
        in_force = check_store(&settings, tree.as_ref(), &mut report);
    }
    let server_groups = in_force
        .as_deref()
        .or(tree.as_ref())
        .map(Tree::server_resource_groups);
    check_server(
        &settings,
        tree.as_ref(),
        &server_groups.unwrap_or_default(),
        &mut report,
    )
    .await;
    check_replicas(&settings, &mut report).await;
    ensure!(
        report.failures == 0,
        "{} of the checks failed",
        report.failures
    );
    Ok(())
}

fn check_groups(settings: &Settings, report: &mut Report) -> Option<Tree> {
    let path = settings.groups.as_ref()?;
    let tree = check_groups_file(settings)
        .map_err(|error| report.fail("groups", error))
        .ok()??;
    report.ok("groups", path.display());
    tree.warnings()
        .iter()
        .for_each(|warning| report.warn("groups", warning));
    Some(tree)
}

fn check_store(
    settings: &Arc<Settings>,
    file: Option<&Tree>,
    report: &mut Report,
) -> Option<Arc<Tree>> {
    let saved = Store::peek(&settings.data_dir).map_err(|error| {
        if error.is_in_the_file() {
            return report.fail("store", error);
        }
        // The proxy may run as another user, or have been killed in the middle of a write.
        report.warn("store", format!("not checked: {error}"));
    });
    let saved = saved.ok()?;
    let (path, rules) = (Store::path_in(&settings.data_dir), saved.rules.len());
    let snapshot = Snapshot::load(saved, &path, Arc::clone(settings))
        .map_err(|error| report.fail("store", error))
        .ok()?;
    report.ok(
        "store",
        format!("its groups and rules load (rules: {rules})"),
    );
    let reported = file.map_or(&[][..], Tree::warnings);
    snapshot
        .warnings()
        .filter(|warning| !reported.iter().any(|earlier| earlier == warning))
        .for_each(|warning| report.warn("store", warning));
    for warning in snapshot.unconfigured_replicas() {
        report.warn("groups", warning);
    }
    Some(Arc::clone(&snapshot.policy.tree))
}

async fn check_server(
    settings: &Settings,
    tree: Option<&Tree>,
    server_groups: &[&str],
    report: &mut Report,
) {
    let dialer = match Dialer::new(&settings.backend) {
        Ok(dialer) => dialer,
        Err(error) => return report.fail("server", error),
    };
    let endpoint = &settings.backend.endpoint;
    let backend = Backend::start(dialer, settings.limits.cancel_wait);
    let health = backend.refresh().await;
    let mut pins = Vec::new();
    if let Some(facts) = backend.facts().filter(|_| settings.sharing.is_some()) {
        pins = avoidable_pins(&backend, facts.flavor).await;
    }
    let resource_groups = backend.resource_groups();
    resource_groups
        .check(server_groups, backend.facts().as_deref())
        .await;
    backend.close().await;
    if let Health::Refused(cause) | Health::Unreachable(cause) = health {
        return report.fail("server", format!("{endpoint}: {cause}"));
    }
    let Some(facts) = backend.facts() else { return };
    report.ok(
        "server",
        format!("{} at {endpoint}, as {}", facts.version, facts.account),
    );

    if settings.sharing.is_some() && pins.is_empty() {
        report.ok(
            "sharing",
            "the server shows sessions' variables and named locks",
        );
    }
    for pin in pins {
        report.warn(
            "sharing",
            format!("a session would keep its connection if {pin}"),
        );
    }
    for name in server_groups {
        match resource_groups.verdict(name) {
            Some(Err(cause)) => report.warn(
                "groups",
                format!("server_resource_group '{name}' would not be used: {cause}"),
            ),
            _ => report.ok(
                "groups",
                format!("server_resource_group '{name}' can be used"),
            ),
        }
    }
    if facts.grants.missing.is_empty() {
        report.ok("grants", &facts.grants);
    }
    // Refusing and queueing need no grant, so a gap is fatal only to limits that rest on it.
    for missing in &facts.grants.missing {
        let needed = tree.is_some_and(match missing.need {
            Need::Cancel => Tree::needs_cancel,
            Need::Sample => Tree::needs_memory,
            Need::LockWaits => |_: &Tree| false,
        });
        match needed {
            true => report.fail(
                "grants",
                format!("the groups file has limits for which {missing}"),
            ),
            false => report.warn("grants", missing),
        }
    }
    if let Some(grant) = &facts.grants.for_system_users {
        report.warn(
            "grants",
            format!("root's statements cannot be cancelled; run: {grant}"),
        );
    }
}

/// The proxy starts without a replica that is left out, so that is only a warning.
async fn check_replicas(settings: &Settings, report: &mut Report) {
    let replicas = match ReplicaDialers::new(settings) {
        Ok(dialers) => Replicas::start(dialers, Arc::default()),
        Err(error) => return report.fail("replica", error),
    };
    let _ = tokio::time::timeout(REPLICA_WAIT, replicas.checked()).await;
    let all = Arc::clone(&replicas.all());
    for replica in all.iter() {
        let subject = format!("{} at {}", replica.name, replica.endpoint);
        if let Some(why) = replica.left_out() {
            report.warn("replica", format!("{subject} would be left out: {why}"));
            continue;
        }
        report.ok("replica", format!("{subject} follows the primary"));
        replica.backend.refresh().await;
        let facts = replica.backend.facts();
        for missing in facts.iter().flat_map(|it| &it.grants.missing) {
            report.warn(
                "grants",
                format!("on replica '{}', {missing}", replica.name),
            );
        }
    }
    let _ = tokio::time::timeout(REPLICA_WAIT, replicas.close()).await;
}
