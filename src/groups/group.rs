//! One declared group, checked, with what it inherits worked out.

use std::{sync::Arc, time::Duration};

use super::replicas::{DEFAULT_MAX_REPLICA_LAG, ReplicaPolicy};
use super::spec::join;
use super::template::{Template, Variable};
use super::{
    Context, Error, GROUP_KEYS, GroupSpec, Place, ROOT_GROUP, SchedulingPolicy, Settings, keys,
};

#[derive(Debug)]
pub(super) struct Group {
    /// The dotted path of declared names; empty for the root of the tree.
    pub path: Arc<str>,
    pub parent: Option<Arc<Group>>,
    pub name: Template,
    pub settings: Settings,
    pub is_leaf: bool,
    /// Whether it, or a group above it, has a variable in its name.
    pub is_template: bool,
    pub memory_limit: Option<u64>,
    /// How it picks among its children.
    pub policy: SchedulingPolicy,
    /// How it picks among its own statements.
    pub queue_policy: SchedulingPolicy,
    /// The tightest on the path, with the path of the group that sets it.
    pub max_execution_time: Option<(Duration, Arc<str>)>,
    pub max_queued_time: Option<Duration>,
    pub replicas: Option<ReplicaPolicy>,
    depth: usize,
}

impl Group {
    pub fn root() -> Self {
        Self {
            path: "".into(),
            parent: None,
            name: Template::default(),
            settings: Settings::default(),
            is_leaf: false,
            is_template: false,
            memory_limit: None,
            policy: SchedulingPolicy::Fair,
            queue_policy: SchedulingPolicy::QueryPriority,
            max_execution_time: None,
            max_queued_time: None,
            replicas: None,
            depth: 0,
        }
    }

    pub fn new(
        spec: &GroupSpec,
        parent: &Arc<Self>,
        cpu_quota_period: Option<Duration>,
        context: &Context,
    ) -> Result<Self, Error> {
        let path: Arc<str> = join(&parent.path, &spec.name).into();
        let place = Place::Group(path.to_string());
        let name = Template::parse(&spec.name).map_err(|problem| place.error("name", problem))?;
        let mut settings = keys::read(GROUP_KEYS, &spec.values, &place)?;
        settings.cpu_quota_period = settings.cpu_quota_period.or(cpu_quota_period);
        let memory_limit = settings
            .soft_memory_limit
            .map(|limit| limit.in_bytes(context.backend_memory));
        let memory_limit = memory_limit
            .transpose()
            .map_err(|problem| place.error("soft_memory_limit", problem))?;
        let inherited =
            Some(parent.policy).filter(|policy| *policy == SchedulingPolicy::QueryPriority);
        let policy = inherited.or(settings.scheduling_policy);
        let own_execution_time = settings.max_execution_time.map(|time| (time, path.clone()));
        let mut group = Self {
            is_leaf: spec.children.is_empty(),
            is_template: parent.is_template || name.variables().next().is_some(),
            memory_limit: memory_limit.flatten(),
            policy: policy.unwrap_or(SchedulingPolicy::Fair),
            queue_policy: policy
                .or(parent.settings.scheduling_policy)
                .unwrap_or(SchedulingPolicy::QueryPriority),
            max_execution_time: own_execution_time
                .into_iter()
                .chain(parent.max_execution_time.clone())
                .min(),
            max_queued_time: settings
                .max_queued_time
                .into_iter()
                .chain(parent.max_queued_time)
                .min(),
            replicas: None,
            depth: parent.depth + 1,
            parent: Some(parent.clone()),
            path,
            name,
            settings,
        };
        group.replicas = group.replica_policy();
        match group.mistake(parent, context) {
            Some((key, problem)) => Err(place.error(key, problem)),
            None => Ok(group),
        }
    }

    /// The value of the nearest group on the path that sets one.
    fn inherited<'a, T>(&'a self, key: impl Fn(&'a Settings) -> Option<T>) -> Option<T> {
        self.lineage().find_map(|group| key(&group.settings))
    }

    fn replica_policy(&self) -> Option<ReplicaPolicy> {
        let replicas = self.inherited(|it| it.replicas.as_ref());
        Some(ReplicaPolicy {
            replicas: replicas.filter(|it| !it.is_empty())?.clone(),
            max_lag: self
                .inherited(|it| it.max_replica_lag)
                .unwrap_or(DEFAULT_MAX_REPLICA_LAG),
            read_your_writes: self.inherited(|it| it.read_your_writes).unwrap_or_default(),
            is_only: self.inherited(|it| it.replica_only).unwrap_or(false),
        })
    }

    /// The first key whose value does not agree with the others or with the parent.
    fn mistake(&self, parent: &Self, context: &Context) -> Option<(&'static str, String)> {
        let s = &self.settings;
        let (key, problem) = if &*self.path == ROOT_GROUP {
            ("name", "is the name of the tree's own root")
        } else if self.depth > context.max_depth {
            return Some((
                "name",
                format!(
                    "the tree may be {} levels deep (tree_depth)",
                    context.max_depth
                ),
            ));
        } else if s.hard_concurrency_limit.is_some()
            && s.soft_concurrency_limit > s.hard_concurrency_limit
        {
            (
                "soft_concurrency_limit",
                "may not exceed hard_concurrency_limit",
            )
        } else if s.soft_cpu_limit > s.hard_cpu_limit {
            (
                "soft_cpu_limit",
                "needs a hard_cpu_limit that is at least as large",
            )
        } else if s.hard_cpu_limit.is_some() && s.cpu_quota_period.is_none() {
            ("hard_cpu_limit", "needs cpu_quota_period (cpuQuotaPeriod)")
        } else if !self.is_leaf && s.scheduling_policy.is_some_and(|own| own != self.policy) {
            (
                "scheduling_policy",
                "must be query_priority, which the group inherits",
            )
        } else if let Some(policy) = parent.settings.scheduling_policy
            && !policy.uses_weights()
            && s.scheduling_weight.is_some()
        {
            return Some((
                "scheduling_weight",
                format!("has no meaning under the parent's policy, {policy}"),
            ));
        } else if s.adaptive_concurrency && !self.variables().all(Variable::is_server) {
            (
                "adaptive_concurrency",
                "cannot be set on a template, but for ${SERVER}; set it on a group above",
            )
        } else if s.long_query_group.is_some() && !self.is_leaf {
            (
                "long_query_group",
                "only a leaf has statements to hand over",
            )
        } else if s.long_query_time.is_some() && s.long_query_group.is_none() {
            ("long_query_time", "needs long_query_group")
        } else if self.replicas.is_none() && s.replica_only == Some(true) {
            ("replica_only", "needs replicas, here or in a group above")
        } else if self.replicas.is_none() && self.inherited(|it| it.replica_only) == Some(true) {
            (
                "replicas",
                "cannot be none while the group inherits replica_only; set that to false",
            )
        } else {
            return None;
        };
        Some((key, problem.into()))
    }

    /// This group and those above it, without the root of the tree.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |group| group.parent.as_deref()).take(self.depth)
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.lineage().flat_map(|group| group.name.variables())
    }

    /// Whether it has an instance for each server.
    pub fn is_per_server(&self) -> bool {
        self.is_template && self.variables().any(Variable::is_server)
    }

    /// Appends the name of each level from the top down, each followed by a NUL.
    pub fn expand(
        &self,
        out: &mut String,
        value: &mut impl FnMut(&Variable, &mut String) -> Option<()>,
    ) -> Option<()> {
        if let Some(parent) = &self.parent {
            parent.expand(out, value)?;
            self.name.expand(out, value)?;
            out.push('\0');
        }
        Some(())
    }
}
