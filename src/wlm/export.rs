//! `export`: the statements that rebuild the groups, selectors and rules on an empty proxy.

use super::group::format_group;
use super::rule_keys::format_add_rule;
use super::selector::format_add_selector;
use super::table::{row, text};
use super::verb::{Access, Params, Verb};
use crate::groups::{DEFAULT_GROUP, Spec, Values};
use crate::policy::Snapshot;

pub(super) const VERBS: &[Verb] = &[Verb {
    name: "export",
    help: "Shows the statements that rebuild the groups, selectors and rules on an empty proxy.",
    params: Params::Keys(&[]),
    access: Access::Admin,
    columns: &[text("statement")],
    run: |services, _| {
        let statements = statements(&services.policy.current());
        Ok(statements.map(|statement| row![statement + ";"]).collect())
    },
}];

fn statements(snapshot: &Snapshot) -> impl Iterator<Item = String> + use<> {
    let mut statements = groups(&snapshot.groups);
    let selectors = snapshot
        .groups
        .selectors()
        .iter()
        .filter(|selector| !selector.is_built_in());
    statements.extend(selectors.map(format_add_selector));
    statements.extend(
        snapshot
            .saved
            .rules
            .iter()
            .map(|rule| format_add_rule(rule, &snapshot.settings.time_zone)),
    );
    statements.into_iter()
}

fn groups(spec: &Spec) -> Vec<String> {
    let mut statements = Vec::new();
    // A group can hand its long statements to one that comes after it.
    let mut handovers = Vec::new();
    for (path, group) in spec.groups() {
        let declared = group.values.clone().into_iter();
        let (handover, mut values): (Values, Values) =
            declared.partition(|(key, _)| key.starts_with("long_query"));
        // A file gives the period once for all its groups.
        if let Some(period) = spec.cpu_quota_period()
            && values.contains_key("hard_cpu_limit")
        {
            values
                .entry("cpu_quota_period".into())
                .or_insert_with(|| period.into());
        }
        if path != DEFAULT_GROUP {
            statements.push(format_group("add_group", &path, &values));
        } else if !values.is_empty() {
            statements.push(format_group("update_group", &path, &values));
        }
        if !handover.is_empty() {
            handovers.push(format_group("update_group", &path, &handover));
        }
    }
    statements.extend(handovers);
    statements
}
