//! Refuses a new rule or limit that the control account could not enforce.
//!
//! What is already in force is not checked again: a revoked grant must not stand in the way of
//! other changes, least of all of the one that removes the limit.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::error::Error;
use super::snapshot::Snapshot;
use crate::backend::{Backend, Need};
use crate::groups::Values;
use crate::rules::Rule;

/// A rule or a limit, in words, and what it asks of the control account.
type Needs = Vec<(String, Need)>;

pub(super) fn check(backend: &Backend, old: &Snapshot, new: &Snapshot) -> Result<(), Error> {
    let mut needs = of_rules(new.saved.rules.put_since(&old.saved.rules));
    if old.groups != new.groups {
        needs.extend(of_groups(new, &declarations(old).into_iter().collect()));
    }
    // The GRANT that the last refusal asked for may have been run a moment ago.
    if first_unmet(backend, &needs).is_some() {
        Handle::current().block_on(backend.refresh());
    }
    first_unmet(backend, &needs).map_or(Ok(()), |problem| Err(Error::MissingGrant(problem)))
}

/// The first rule or limit in force that lacks its grant.
pub(super) fn first_missing(backend: &Backend, snapshot: &Snapshot) -> Option<String> {
    let mut needs = of_rules(snapshot.saved.rules.iter());
    needs.extend(of_groups(snapshot, &HashSet::new()));
    first_unmet(backend, &needs)
}

fn first_unmet(backend: &Backend, needs: &Needs) -> Option<String> {
    needs.iter().find_map(|(what, need)| {
        let missing = backend.require(*need).err()?;
        Some(format!("{what} cannot be enforced: {missing}"))
    })
}

fn of_rules<'a>(rules: impl Iterator<Item = &'a Arc<Rule>>) -> Needs {
    let needs = rules.filter(|rule| rule.enabled).flat_map(|rule| {
        let cancel = rule.needs_cancel().then_some(Need::Cancel);
        let sample = rule.needs_memory().then_some(Need::Sample);
        let lock_waits = rule.predicate.needs_lock_waits().then_some(Need::LockWaits);
        cancel
            .into_iter()
            .chain(sample)
            .chain(lock_waits)
            .map(|need| (format!("rule '{}'", rule.name), need))
    });
    needs.collect()
}

fn of_groups(snapshot: &Snapshot, known: &HashSet<Declaration>) -> Needs {
    let (cancels, samples) = (
        snapshot.policy.tree.needs_cancel(),
        snapshot.policy.tree.needs_memory(),
    );
    let new = declarations(snapshot)
        .into_iter()
        .filter(|it| !known.contains(it));
    let needs = new.filter_map(|(group, key, _)| {
        let need = match key {
            "max_execution_time" if cancels => Need::Cancel,
            "soft_memory_limit" | "selector_resource_estimate" if samples => Need::Sample,
            _ => return None,
        };
        Some((format!("{key} of group '{group}'"), need))
    });
    needs.collect()
}

/// A key and value of a group, or of a selector, after the group's name.
type Declaration<'a> = (String, &'a str, &'a str);

fn declarations(snapshot: &Snapshot) -> Vec<Declaration<'_>> {
    let groups = snapshot
        .groups
        .groups()
        .into_iter()
        .map(|(path, group)| (path, &group.values));
    let selectors = snapshot
        .groups
        .selectors()
        .iter()
        .map(|it| (it.group.clone(), &it.conditions));
    let all = groups
        .chain(selectors)
        .flat_map(|(group, values): (String, &Values)| {
            values
                .iter()
                .map(move |(key, value)| (group.clone(), key.as_str(), value.as_str()))
        });
    all.collect()
}
