//! Refuses a new rule or limit that the control account could not enforce.
//!
//! What is already in force is not checked again: a revoked grant must not stand in the way of
//! other changes, least of all of the one that removes the limit.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::change::State;
use super::error::{Cause, Error};
use crate::backend::{Control, Need};
use crate::groups::Values;

pub(super) fn check(control: &Control, old: &State, new: &State) -> Result<(), Error> {
    for (what, need) in new_needs(old, new) {
        // The GRANT that the last refusal asked for may have been run a moment ago.
        if control.require(need).is_err() {
            Handle::current().block_on(control.refresh());
        }
        if let Err(missing) = control.require(need) {
            return Err(Cause::Denied.because(format_args!("{what} would not work: {missing}")));
        }
    }
    Ok(())
}

fn new_needs(old: &State, new: &State) -> Vec<(String, Need)> {
    let mut needs = Vec::new();
    for rule in new
        .saved
        .rules_changed_since(&old.saved)
        .filter(|rule| rule.enabled)
    {
        let both = [
            (rule.needs_cancel(), Need::Cancel),
            (rule.needs_memory(), Need::Sample),
        ];
        let needed = both.into_iter().filter(|(is_needed, _)| *is_needed);
        needs.extend(needed.map(|(_, need)| (format!("rule '{}'", rule.name), need)));
    }
    if !Arc::ptr_eq(&old.groups, &new.groups) {
        let known: HashSet<_> = declarations(old).into_iter().collect();
        for (group, key, _) in declarations(new)
            .into_iter()
            .filter(|it| !known.contains(it))
        {
            let tree = &new.policy.tree;
            let need = match key {
                "max_execution_time" if tree.needs_cancel() => Need::Cancel,
                "soft_memory_limit" | "selector_resource_estimate" if tree.needs_memory() => {
                    Need::Sample
                }
                _ => continue,
            };
            needs.push((format!("{key} of group '{group}'"), need));
        }
    }
    needs
}

/// Each key and value of a group, or of a selector, with the group's name.
fn declarations(state: &State) -> Vec<(String, &str, &str)> {
    let groups = state
        .groups
        .groups()
        .into_iter()
        .map(|(path, group)| (path, &group.values));
    let selectors = state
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
