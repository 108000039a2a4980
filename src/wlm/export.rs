//! `export`: the statements that rebuild the groups, selectors and rules on an empty proxy.

use super::change::State;
use super::group::spell_group;
use super::rule_keys::spell_rule;
use super::selector::spell_selector;
use super::table::{row, text};
use super::verb::{Access, Params, Verb};
use crate::groups::{DEFAULT_GROUP, Spec, Values};

pub(super) const VERBS: &[Verb] = &[Verb {
    name: "export",
    help: "Shows the statements that rebuild the groups, selectors and rules on an empty proxy.",
    params: Params::Keys(&[]),
    access: Access::Admin,
    columns: &[text("statement")],
    run: |wlm, _| {
        let statements = statements(&wlm.state.load_full());
        Ok(statements.map(|statement| row![statement + ";"]).collect())
    },
}];

fn statements(state: &State) -> impl Iterator<Item = String> + use<> {
    let mut statements = groups(&state.groups);
    let selectors = state
        .groups
        .selectors()
        .iter()
        .filter(|selector| !selector.is_built_in());
    statements.extend(selectors.map(spell_selector));
    statements.extend(
        state
            .saved
            .rules
            .values()
            .map(|rule| spell_rule(rule, &state.settings.time_zone)),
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
            statements.push(spell_group("add_group", &path, &values));
        } else if !values.is_empty() {
            statements.push(spell_group("update_group", &path, &values));
        }
        if !handover.is_empty() {
            handovers.push(spell_group("update_group", &path, &handover));
        }
    }
    statements.extend(handovers);
    statements
}
