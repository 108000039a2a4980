//! `export`: the statements that rebuild the groups, selectors and rules on an empty proxy.

use super::group::format_group;
use super::rule_keys::format_add_rule;
use super::selector::format_add_selector;
use super::table::{row, text};
use super::verb::{Access, Params, Verb};
use crate::groups::{DEFAULT_GROUP, Spec, Values};
use crate::policy::Snapshot;
use crate::rules::{Action, Rule};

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
    let paths = ExportedPaths::new(&snapshot.groups);
    let mut statements = groups(&snapshot.groups, &paths);
    let selectors = snapshot.groups.selectors().iter();
    for selector in selectors.filter(|selector| !selector.is_built_in()) {
        let mut selector = selector.clone();
        paths.rewrite(&mut selector.group);
        statements.push(format_add_selector(&selector));
    }
    for rule in snapshot.saved.rules.iter() {
        let mut rule = Rule::clone(rule);
        paths.rewrite(&mut rule.resource_group);
        if let Action::Resubmit(target) = &mut rule.action {
            paths.rewrite(target);
        }
        statements.push(format_add_rule(&rule, &snapshot.settings.time_zone));
    }
    statements.into_iter()
}

/// A file may give `default` children. On an empty proxy the built-in catch-all needs it as a
/// leaf, so such a group is exported under another name.
struct ExportedPaths {
    for_default: Option<String>,
}

impl ExportedPaths {
    fn new(spec: &Spec) -> Self {
        let parent = spec
            .group(DEFAULT_GROUP)
            .filter(|it| !it.children.is_empty());
        let mut names = (1..).map(|number| format!("{DEFAULT_GROUP}_{number}"));
        let for_default = parent.and_then(|_| names.find(|name| !spec.owns(name)));
        Self { for_default }
    }

    fn rewrite(&self, path: &mut String) {
        if let Some(name) = &self.for_default
            && path.split('.').next() == Some(DEFAULT_GROUP)
        {
            path.replace_range(..DEFAULT_GROUP.len(), name);
        }
    }
}

fn groups(spec: &Spec, paths: &ExportedPaths) -> Vec<String> {
    let mut statements = Vec::new();
    // A group can hand its long statements to one that comes after it.
    let mut handovers = Vec::new();
    for (mut path, group) in spec.groups() {
        paths.rewrite(&mut path);
        let declared = group.values.clone().into_iter();
        let (mut handover, mut values): (Values, Values) =
            declared.partition(|(key, _)| key.starts_with("long_query"));
        if let Some(target) = handover.get_mut("long_query_group") {
            paths.rewrite(target);
        }
        // A file gives the period once for all its groups.
        if let Some(period) = spec.cpu_quota_period()
            && values.contains_key("hard_cpu_limit")
        {
            values
                .entry("cpu_quota_period".into())
                .or_insert_with(|| period.into());
        }
        if paths.for_default.as_ref() == Some(&path) {
            let note = " /* named default in the groups file */";
            statements.push(format_group("add_group", &path, &values) + note);
        } else if path != DEFAULT_GROUP {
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
