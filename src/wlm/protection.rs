//! `enable_protection` and `disable_protection`: shorthands for a few ordinary group settings.

use serde_json::{Map, Value, json};

use super::cursor::format_statement;
use super::error::{Error, bad_value};
use super::group::format_group;
use super::request::Request;
use super::services::Services;
use super::table::{RESULT, Row};
use super::verb::{Access, Key, Params, Verb, optional};
use crate::groups::{DEFAULT_GROUP, Spec, Values};
use crate::notation::{decimal, excerpt};
use crate::policy::{Change, Snapshot};

const LEAF: Key = optional(
    "resource_group",
    "The leaf to protect; default unless given.",
);

const SERVER_GROUP: Key = optional(
    "server_resource_group",
    "A resource group of the MySQL server, of low priority, for the lane's reads; none unless given.",
);

pub(super) const VERBS: &[Verb] = &[
    Verb {
        name: "enable_protection",
        help: "Keeps a leaf's short statements fast, by queueing its long ones in a lane with an adaptive limit.",
        params: Params::Keys(&[
            LEAF,
            optional(
                "long_query",
                "The execution time from which a statement is long; 100ms unless given.",
            ),
            optional(
                "fair_by",
                "Whose long statements take turns: user (unless given) or database.",
            ),
            SERVER_GROUP,
        ]),
        access: Access::Admin,
        columns: RESULT,
        run: enable,
    },
    Verb {
        name: "disable_protection",
        help: "Removes what enable_protection added.",
        params: Params::Keys(&[LEAF]),
        access: Access::Admin,
        columns: RESULT,
        run: disable,
    },
];

const FAIR_BY: [(&str, &str); 2] = [("user", "${USER}"), ("database", "${DATABASE}")];
/// The leaf's limits that would otherwise no longer hold for its long statements.
const COPIED: [&str; 10] = [
    "hard_concurrency_limit",
    "max_queued",
    "max_queued_time",
    "max_starts_per_second",
    "soft_memory_limit",
    "soft_cpu_limit",
    "hard_cpu_limit",
    "cpu_quota_period",
    "scheduling_weight",
    "server_resource_group",
];

/// A leaf and its lane, as they stand.
struct LeafProtection {
    leaf: String,
    /// Beside the leaf, so that the limits above it still hold; above any template, so that the
    /// server has one adaptive limit and not one for each instance.
    lane: String,
    values: Values,
    /// The lane's `server_resource_group`.
    server_group: Option<String>,
    /// The row of [`FAIR_BY`] in force, if the leaf is protected.
    fair_by: Option<(&'static str, &'static str)>,
}

impl LeafProtection {
    fn of(snapshot: &Snapshot, request: &Request) -> Result<Self, Error> {
        let leaf = request.get(LEAF.name).unwrap_or(DEFAULT_GROUP);
        let group = snapshot.groups.group(leaf);
        let Some(group) = group.filter(|group| group.children.is_empty()) else {
            return Err(match snapshot.policy.tree.contains(leaf) {
                true => bad_value(format_args!(
                    "group '{leaf}' has children; name one of its leaves"
                )),
                false if request.get(LEAF.name).is_some() => snapshot.no_such_group(leaf).into(),
                false => bad_value(format_args!(
                    "there is no group '{leaf}'; name a leaf with resource_group="
                )),
            });
        };
        let template = leaf.find("${").unwrap_or(leaf.len());
        let (parent, rest) = leaf.split_at(leaf[..template].rfind('.').map_or(0, |dot| dot + 1));
        let lane = format!(
            "{parent}{}_long",
            rest.replace("${", "").replace('}', "").replace('.', "_")
        );
        let target = group.values.get("long_query_group");
        let fair_by = FAIR_BY
            .into_iter()
            .find(|(_, child)| target == Some(&format!("{lane}.{child}")));
        if let (Some(target), None) = (target, fair_by) {
            return Err(bad_value(format_args!(
                "group '{leaf}' hands its long statements to '{target}', which enable_protection did not set up; \
                 change its long_query_group instead"
            )));
        }
        let server_group = snapshot
            .groups
            .group(&lane)
            .and_then(|it| it.values.get(SERVER_GROUP.name));
        Ok(Self {
            server_group: server_group.cloned(),
            leaf: leaf.into(),
            lane,
            values: group.values.clone(),
            fair_by,
        })
    }

    fn child(&self, name: &str) -> String {
        format!("{}.{name}", self.lane)
    }

    /// The settings of a new lane and of its child.
    fn lane_values(&self, spec: &Spec) -> [Values; 2] {
        let mut lane = self.values.clone();
        // A template's limits are those of one instance, and would be far too tight for all.
        lane.retain(|key, _| COPIED.contains(&key.as_str()) && !self.leaf.contains("${"));
        lane.insert("adaptive_concurrency".into(), "true".into());
        let mut above = self
            .lane
            .match_indices('.')
            .filter_map(|(dot, _)| spec.group(&self.lane[..dot]));
        let is_by_priority = |policy: &String| policy.to_ascii_lowercase().contains("priority");
        let mut child = Values::new();
        if !above.any(|group| {
            group
                .values
                .get("scheduling_policy")
                .is_some_and(is_by_priority)
        }) {
            lane.insert("scheduling_policy".into(), "weighted_fair".into());
            child.insert("scheduling_policy".into(), "query_priority".into());
        }
        [lane, child]
    }

    /// What to write into a groups file for the same effect.
    fn edits_to_file(
        &self,
        spec: &Spec,
        child: &str,
        long: Option<&str>,
        server_group: Option<&str>,
    ) -> String {
        let [mut lane_values, child_values] = self.lane_values(spec);
        lane_values.extend(server_group.map(|name| (SERVER_GROUP.name.into(), name.into())));
        let mut keys = format!("\"longQueryGroup\": {}", json!(self.child(child)));
        keys.extend(long.map(|long| format!(", \"longQueryTime\": {}", json!(long))));
        let mut group = in_file(&self.lane, lane_values);
        group.insert("subGroups".into(), json!([in_file(child, child_values)]));
        let list = match self.lane.rsplit_once('.') {
            Some((parent, _)) => format!("the subGroups of '{parent}'"),
            None => "rootGroups".into(),
        };
        format!("give it {keys} and add to {list}: {}", Value::Object(group))
    }

    /// The statement that would bring back the leaf's present settings.
    fn undo(&self, sets_server_group: bool) -> String {
        let leaf = (LEAF.name, self.leaf.as_str());
        let long = self.values.get("long_query_time");
        let long = [("long_query", long.map_or("null", String::as_str))];
        let server_group = (
            SERVER_GROUP.name,
            self.server_group.as_deref().unwrap_or("null"),
        );
        let server_group = sets_server_group.then_some(server_group);
        match self.fair_by {
            Some((fair_by, _)) => format_statement(
                "enable_protection",
                [leaf, ("fair_by", fair_by)]
                    .into_iter()
                    .chain(long)
                    .chain(server_group),
            ),
            None => format_statement("disable_protection", [leaf]),
        }
    }
}

fn enable(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let child_for = |fair_by: &str| {
        let found = FAIR_BY
            .into_iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(fair_by));
        let unknown = || {
            bad_value(format_args!(
                "fair_by is user or database, not {}",
                excerpt(fair_by)
            ))
        };
        found.map(|(_, child)| child).ok_or_else(unknown)
    };
    // As in predicates, a time without a unit is in milliseconds.
    let long = request.get("long_query").map(|time| match decimal(time) {
        Some(_) => format!("{time}ms"),
        None => time.to_owned(),
    });
    let server_group = request.get(SERVER_GROUP.name);
    services.change(request, |draft| {
        let protection = LeafProtection::of(draft.base(), request)?;
        let in_force = protection.fair_by.map_or("user", |(fair_by, _)| fair_by);
        let child = child_for(request.get("fair_by").unwrap_or(in_force))?;
        let (LeafProtection { leaf, lane, .. }, target) = (&protection, protection.child(child));
        if let Some(file) = &draft.base().file
            && file.spec.owns(leaf)
            && protection.fair_by.is_none()
        {
            let edits = protection.edits_to_file(
                &draft.base().groups,
                child,
                long.as_deref(),
                server_group,
            );
            let path = file.path.display();
            return Err(bad_value(format_args!(
                "group '{leaf}' belongs to the file {path}; there, {edits}"
            )));
        }
        let [lane_values, child_values] = protection.lane_values(&draft.base().groups);
        let spec = draft.groups_for(leaf)?;
        let mut handover = vec![("long_query_group", &*target)];
        handover.extend(long.as_deref().map(|long| ("long_query_time", long)));
        spec.update_group(leaf, &handover)?;
        // A lane that is already there keeps whatever the operator has tuned.
        let child_values = match protection.fair_by {
            Some((_, old)) if old == child => None,
            Some((_, old)) => Some(spec.delete_group(&protection.child(old))?.values),
            None => {
                spec.add_group(lane, &Vec::from_iter(lane_values))?;
                Some(child_values)
            }
        };
        if let Some(values) = child_values {
            spec.add_group(&target, &Vec::from_iter(values))?;
        }
        if let Some(name) = server_group {
            spec.update_group(lane, &[(SERVER_GROUP.name, name)])?;
        }
        let reply = format!("enable protection of '{leaf}': long statements queue in '{lane}'");
        Ok(Change::new(reply)
            .group(leaf)
            .undo(protection.undo(server_group.is_some())))
    })
}

fn disable(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    services.change(request, |draft| {
        let protection = LeafProtection::of(draft.base(), request)?;
        let LeafProtection { leaf, lane, .. } = &protection;
        let Some((_, child)) = protection.fair_by else {
            return Err(bad_value(format_args!("group '{leaf}' is not protected")));
        };
        let spec = draft.groups_for(leaf)?;
        let handover = ["long_query_group", "long_query_time"];
        spec.update_group(leaf, &handover.map(|key| (key, "null")))?;
        let child = protection.child(child);
        let (child_values, lane_values) = (
            spec.delete_group(&child)?.values,
            spec.delete_group(lane)?.values,
        );
        let mut leaf_values = protection.values.clone();
        leaf_values.retain(|key, _| handover.contains(&key.as_str()));
        let undo = [
            format_group("add_group", lane, &lane_values),
            format_group("add_group", &child, &child_values),
            format_group("update_group", leaf, &leaf_values),
        ];
        Ok(Change::new(format!("disable protection of '{leaf}'"))
            .group(leaf)
            .undo(undo.join("; ")))
    })
}

/// A group as a file declares it, where two limits cannot be left out to mean none.
fn in_file(path: &str, values: Values) -> Map<String, Value> {
    let name = path.rsplit('.').next().unwrap_or(path);
    let start = [
        ("name", json!(name)),
        ("hard_concurrency_limit", json!(1000)),
        ("max_queued", json!(10_000)),
    ];
    let values = values
        .iter()
        .map(|(key, value)| (key.as_str(), value.parse().unwrap_or_else(|_| json!(value))));
    start
        .into_iter()
        .chain(values)
        .map(|(key, value)| (camel_case(key), value))
        .collect()
}

fn camel_case(key: &str) -> String {
    let capital = |word: &str| word[..1].to_ascii_uppercase() + &word[1..];
    key.split('_')
        .enumerate()
        .map(|(index, word)| {
            if index == 0 {
                word.into()
            } else {
                capital(word)
            }
        })
        .collect()
}
