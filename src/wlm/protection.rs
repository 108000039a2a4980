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

const REPLICAS: Key = optional(
    "replicas",
    "Names, or *: long reads run on these, with a limit for each server; none unless given.",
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
            REPLICAS,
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
/// The level of a lane that has a limit for each server.
const PER_SERVER: &str = "${SERVER}";
const ADAPTIVE: &str = "adaptive_concurrency";
const POLICY: &str = "scheduling_policy";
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
    lane_values: Values,
    has_own_replicas: bool,
    /// `None` unless the leaf is protected.
    layout: Option<Layout>,
}

/// The groups below a lane.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    /// A row of [`FAIR_BY`].
    fair_by: (&'static str, &'static str),
    is_per_server: bool,
}

impl Layout {
    /// The group whose limit is adaptive.
    fn adaptive(self, lane: &str) -> String {
        match self.is_per_server {
            true => format!("{lane}.{PER_SERVER}"),
            false => lane.into(),
        }
    }

    fn child(self, lane: &str) -> String {
        format!("{}.{}", self.adaptive(lane), self.fair_by.1)
    }
}

/// The settings of the level for each server, in a lane with these.
fn per_server_values(lane: &Values) -> Values {
    let mut values = lane.clone();
    values.retain(|key, _| key == POLICY);
    values.insert(ADAPTIVE.into(), "true".into());
    values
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
        let mut layouts = FAIR_BY.into_iter().flat_map(|fair_by| {
            [false, true].map(|is_per_server| Layout {
                fair_by,
                is_per_server,
            })
        });
        let layout = layouts.find(|it| target == Some(&it.child(&lane)));
        if let (Some(target), None) = (target, layout) {
            return Err(bad_value(format_args!(
                "group '{leaf}' hands its long statements to '{target}', which enable_protection did not set up; \
                 change its long_query_group instead"
            )));
        }
        let lane_values = snapshot.groups.group(&lane).map(|it| it.values.clone());
        Ok(Self {
            lane_values: lane_values.unwrap_or_default(),
            has_own_replicas: snapshot.policy.tree.replicas(leaf).is_some(),
            leaf: leaf.into(),
            lane,
            values: group.values.clone(),
            layout,
        })
    }

    /// The settings of a new lane, and of its leaf.
    fn new_values(&self, spec: &Spec) -> [Values; 2] {
        let mut lane = self.values.clone();
        // A template's limits are those of one instance, and would be far too tight for all.
        lane.retain(|key, _| COPIED.contains(&key.as_str()) && !self.leaf.contains("${"));
        let mut above = self
            .lane
            .match_indices('.')
            .filter_map(|(dot, _)| spec.group(&self.lane[..dot]));
        let is_by_priority = |policy: &String| policy.to_ascii_lowercase().contains("priority");
        let mut child = Values::new();
        if !above.any(|group| group.values.get(POLICY).is_some_and(is_by_priority)) {
            lane.insert(POLICY.into(), "weighted_fair".into());
            child.insert(POLICY.into(), "query_priority".into());
        }
        [lane, child]
    }

    /// What to write into a groups file for the same effect.
    fn edits_to_file(
        &self,
        spec: &Spec,
        layout: Layout,
        long: Option<&str>,
        given: &[(&str, &str)],
    ) -> String {
        let [mut lane_values, child_values] = self.new_values(spec);
        lane_values.extend(
            given
                .iter()
                .map(|(key, value)| ((*key).into(), (*value).into())),
        );
        let mut keys = format!("\"longQueryGroup\": {}", json!(layout.child(&self.lane)));
        keys.extend(long.map(|long| format!(", \"longQueryTime\": {}", json!(long))));
        let above = |mut group: Map<String, Value>, child: Map<String, Value>| {
            group.insert("subGroups".into(), json!([child]));
            group
        };
        let mut below = in_file(layout.fair_by.1, child_values);
        if layout.is_per_server {
            below = above(in_file(PER_SERVER, per_server_values(&lane_values)), below);
        } else {
            lane_values.insert(ADAPTIVE.into(), "true".into());
        }
        let group = above(in_file(&self.lane, lane_values), below);
        let list = match self.lane.rsplit_once('.') {
            Some((parent, _)) => format!("the subGroups of '{parent}'"),
            None => "rootGroups".into(),
        };
        format!("give it {keys} and add to {list}: {}", Value::Object(group))
    }

    /// The statement that would bring back the leaf's present settings.
    fn undo(&self, given: &[(&str, &str)]) -> String {
        let leaf = (LEAF.name, self.leaf.as_str());
        let Some(layout) = self.layout else {
            return format_statement("disable_protection", [leaf]);
        };
        let long = self.values.get("long_query_time");
        let long = ("long_query", long.map_or("null", String::as_str));
        let of_lane = given.iter().map(|(key, _)| {
            (
                *key,
                self.lane_values.get(*key).map_or("null", String::as_str),
            )
        });
        let keys = [leaf, ("fair_by", layout.fair_by.0), long];
        format_statement("enable_protection", keys.into_iter().chain(of_lane))
    }

    /// Makes the lane, or gives it another layout. It keeps whatever the operator has tuned.
    fn arrange(&self, spec: &mut Spec, layout: Layout, new: [Values; 2]) -> Result<(), Error> {
        let (lane, [lane_values, mut child_values]) = (&self.lane, new);
        let mut per_server = per_server_values(&lane_values);
        match self.layout {
            Some(old) if old == layout => return Ok(()),
            Some(old) => {
                child_values = spec.delete_group(&old.child(lane))?.values;
                per_server = match old.is_per_server {
                    true => spec.delete_group(&old.adaptive(lane))?.values,
                    false => per_server_values(&self.lane_values),
                };
            }
            None => spec.add_group(lane, &Vec::from_iter(lane_values))?,
        }
        if layout.is_per_server {
            spec.add_group(&layout.adaptive(lane), &Vec::from_iter(per_server))?;
        }
        if self.layout.map(|it| it.is_per_server) != Some(layout.is_per_server) {
            let adaptive = if layout.is_per_server { "null" } else { "true" };
            spec.update_group(lane, &[(ADAPTIVE, adaptive)])?;
        }
        Ok(spec.add_group(&layout.child(lane), &Vec::from_iter(child_values))?)
    }
}

fn enable(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    let row_of = |fair_by: &str| {
        let found = FAIR_BY
            .into_iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(fair_by));
        let unknown = || {
            bad_value(format_args!(
                "fair_by is user or database, not {}",
                excerpt(fair_by)
            ))
        };
        found.ok_or_else(unknown)
    };
    // As in predicates, a time without a unit is in milliseconds.
    let long = request.get("long_query").map(|time| match decimal(time) {
        Some(_) => format!("{time}ms"),
        None => time.to_owned(),
    });
    let given = [REPLICAS.name, SERVER_GROUP.name].into_iter();
    let given = Vec::from_iter(given.filter_map(|key| Some((key, request.get(key)?))));
    services.change(request, |draft| {
        let protection = LeafProtection::of(draft.base(), request)?;
        let in_force = protection.layout.map_or("user", |it| it.fair_by.0);
        let replicas = protection.lane_values.get(REPLICAS.name);
        let replicas = request.get(REPLICAS.name).or(replicas.map(String::as_str));
        let is_some = |it: &str| {
            !["null", "none"]
                .iter()
                .any(|no| no.eq_ignore_ascii_case(it))
        };
        let layout = Layout {
            fair_by: row_of(request.get("fair_by").unwrap_or(in_force))?,
            is_per_server: protection.has_own_replicas || replicas.is_some_and(is_some),
        };
        let LeafProtection { leaf, lane, .. } = &protection;
        let groups = &draft.base().groups;
        if let Some(file) = &draft.base().file
            && file.spec.owns(leaf)
            && protection.layout.is_none()
        {
            let edits = protection.edits_to_file(groups, layout, long.as_deref(), &given);
            let path = file.path.display();
            return Err(bad_value(format_args!(
                "group '{leaf}' belongs to the file {path}; there, {edits}"
            )));
        }
        let (new, target) = (protection.new_values(groups), layout.child(lane));
        let spec = draft.groups_for(leaf)?;
        let mut handover = vec![("long_query_group", &*target)];
        handover.extend(long.as_deref().map(|long| ("long_query_time", long)));
        spec.update_group(leaf, &handover)?;
        protection.arrange(spec, layout, new)?;
        if !given.is_empty() {
            spec.update_group(lane, &given)?;
        }
        let reply = format!("enable protection of '{leaf}': long statements queue in '{lane}'");
        Ok(Change::new(reply).group(leaf).undo(protection.undo(&given)))
    })
}

fn disable(services: &Services, request: &Request) -> Result<Vec<Row>, Error> {
    services.change(request, |draft| {
        let protection = LeafProtection::of(draft.base(), request)?;
        let LeafProtection { leaf, lane, .. } = &protection;
        let Some(layout) = protection.layout else {
            return Err(bad_value(format_args!("group '{leaf}' is not protected")));
        };
        let spec = draft.groups_for(leaf)?;
        let handover = ["long_query_group", "long_query_time"];
        spec.update_group(leaf, &handover.map(|key| (key, "null")))?;
        let mut leaf_values = protection.values.clone();
        leaf_values.retain(|key, _| handover.contains(&key.as_str()));
        let mut undo = vec![format_group("update_group", leaf, &leaf_values)];
        let mut paths = vec![layout.child(lane), layout.adaptive(lane), lane.clone()];
        paths.dedup();
        for path in paths {
            let values = spec.delete_group(&path)?.values;
            undo.insert(0, format_group("add_group", &path, &values));
        }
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
