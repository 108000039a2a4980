//! Whether the replicas that groups name are configured.
//!
//! Only `wlm` is refused over one that is not. Settings and files change apart from the store, and
//! a replica that has gone must not keep the proxy from starting or reloading.

use super::error::{Error, invalid};
use super::snapshot::Snapshot;
use crate::groups::ReplicaNames;

impl Snapshot {
    /// One sentence for each replica that a group names and the settings lack.
    pub fn unconfigured_replicas(&self) -> Vec<String> {
        let configured = &self.settings.replicas;
        let mut problems = Vec::new();
        for (group, names) in self.policy.tree.named_replicas() {
            match names {
                ReplicaNames::All if configured.is_empty() => problems.push(format!(
                    "group '{group}' has replicas=*, and no replica is configured"
                )),
                ReplicaNames::All => {}
                ReplicaNames::Listed(names) => {
                    let unknown = names.iter().filter(|it| !configured.contains_key(*it));
                    problems.extend(unknown.map(|name| {
                        format!(
                            "group '{group}' names the replica '{name}', which is not configured"
                        )
                    }));
                }
            }
        }
        if configured.is_empty() && self.policy.tree.least_pausing_lag().is_some() {
            problems.push("a group has pause_at_replica_lag, and no replica is configured".into());
        }
        problems
    }
}

/// Refuses an edit of the stored groups that adds such a name.
pub(super) fn check_edit(base: &Snapshot, next: &Snapshot) -> Result<(), Error> {
    if next.saved.groups == base.saved.groups {
        return Ok(());
    }
    let (before, after) = (base.unconfigured_replicas(), next.unconfigured_replicas());
    let Some(problem) = after.iter().find(|it| !before.contains(it)) else {
        return Ok(());
    };
    let names: Vec<_> = next.settings.replicas.keys().map(String::as_str).collect();
    Err(match &*names {
        [] => invalid(format_args!("{problem}; add one with --replica NAME=URL")),
        names => invalid(format_args!(
            "{problem}; the replicas are {}",
            names.join(", ")
        )),
    })
}
