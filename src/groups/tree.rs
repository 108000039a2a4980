//! The checked, immutable tree of groups with its selectors.

use std::collections::{BTreeMap, HashMap};
use std::{fmt::Write, sync::Arc, time::Duration};

use super::group::Group;
use super::replicas::{ReplicaNames, ReplicaPolicy};
use super::selector::{RouteMemo, Selector};
use super::template::{SERVER, Variable};
use super::{
    Context, Error, Place, ROOT_GROUP, Route, SELECTOR_KEYS, Spec, is_within, keys, settings,
};
use crate::workload::{Client, Facts};

#[derive(Debug)]
pub struct Tree {
    pub(super) context: Context,
    pub(super) root: Arc<Group>,
    /// Its address also tells a `RouteMemo` which tree it was made for.
    selectors: Arc<Vec<Selector>>,
    /// By declared path, each with its one route unless it is a template.
    groups: HashMap<Arc<str>, (Arc<Group>, Option<Route>)>,
    has_protection: bool,
    least_pausing_lag: Option<Duration>,
    replica_only_leaves: Vec<Arc<Group>>,
    warnings: Vec<String>,
}

impl Default for Tree {
    fn default() -> Self {
        Self::build(&Spec::default(), &Context::default()).expect("the built-in groups are valid")
    }
}

impl Tree {
    pub fn build(spec: &Spec, context: &Context) -> Result<Self, Error> {
        let period = spec
            .cpu_quota_period
            .as_deref()
            .map(settings::period)
            .transpose();
        let period =
            period.map_err(|problem| Place::TopLevel.error("cpu_quota_period", problem))?;
        let mut tree = Self {
            context: *context,
            root: Arc::new(Group::root()),
            selectors: Arc::default(),
            groups: HashMap::new(),
            has_protection: false,
            least_pausing_lag: None,
            replica_only_leaves: Vec::new(),
            warnings: spec.warnings.clone(),
        };
        let mut groups = Vec::new();
        let mut left: Vec<_> = spec
            .roots
            .iter()
            .rev()
            .map(|root| (root, tree.root.clone()))
            .collect();
        while let Some((declared, parent)) = left.pop() {
            let group = Arc::new(Group::new(declared, &parent, period, context)?);
            left.extend(
                declared
                    .children
                    .iter()
                    .rev()
                    .map(|child| (child, group.clone())),
            );
            tree.insert(&group, &parent)?;
            groups.push(group);
        }
        for group in &groups {
            let place = || Place::Group(group.path.to_string());
            tree.check_handover(group)
                .map_err(|problem| place().error("long_query_group", problem))?;
        }
        tree.least_pausing_lag = tree
            .all()
            .filter_map(|it| it.settings.pause_at_replica_lag)
            .min();
        let is_only =
            |it: &&Arc<Group>| it.is_leaf && it.replicas.as_ref().is_some_and(|it| it.is_only);
        tree.replica_only_leaves = groups.iter().filter(is_only).cloned().collect();
        let mut selectors = Vec::new();
        for declared in &spec.selectors {
            let place = Place::Selector(declared.id);
            let conditions = keys::read(SELECTOR_KEYS, &declared.conditions, &place)?;
            let group = tree.leaf(&declared.group, |name| conditions.captures(name));
            let group = group
                .map_err(|problem| place.error("group", problem))?
                .clone();
            let mut lineage = group.lineage();
            if lineage.any(|it| it.is_template && it.settings.adaptive_concurrency) {
                let problem = "only long_query_group can lead to an adaptive ${SERVER}";
                return Err(place.error("group", problem));
            }
            drop(lineage);
            let warnings = conditions.warnings.iter();
            tree.warnings
                .extend(warnings.map(|warning| format!("{place}: {warning}")));
            selectors.push(Selector::new(conditions, group));
        }
        tree.selectors = Arc::new(selectors);
        groups.iter().for_each(|group| tree.check_cap(group));
        Ok(tree)
    }

    fn insert(&mut self, group: &Arc<Group>, parent: &Group) -> Result<(), Error> {
        let place = Place::Group(group.path.to_string());
        let mut segments = String::new();
        let route = group
            .expand(&mut segments, &mut |_, _| None)
            .map(|()| Route::new(group, &segments));
        if self
            .groups
            .insert(group.path.clone(), (group.clone(), route))
            .is_some()
        {
            return Err(place.error("name", "a sibling has the same name"));
        }
        self.has_protection |=
            group.settings.adaptive_concurrency || group.settings.long_query_group.is_some();
        if group.settings.scheduling_weight.is_some() && !parent.policy.uses_weights() {
            let warning = "scheduling_weight has no effect unless the parent's policy is weighted or weighted_fair";
            self.warnings.push(format!("{place}: {warning}"));
        }
        Ok(())
    }

    fn check_cap(&mut self, group: &Group) {
        let mut leaves = self.selectors.iter().filter_map(Selector::group_at_login);
        if group.settings.max_connections.is_some()
            && !leaves.any(|leaf| is_within(&leaf.path, &group.path))
        {
            let place = Place::Group(group.path.to_string());
            let warning =
                "max_connections has no effect until a selector that needs no statement leads here";
            self.warnings.push(format!("{place}: {warning}"));
        }
    }

    fn check_handover(&self, group: &Group) -> Result<(), String> {
        let Some(path) = &group.settings.long_query_group else {
            return Ok(());
        };
        match self
            .leaf(path, |name| name == SERVER)?
            .settings
            .long_query_group
        {
            Some(_) => Err(format!("'{path}' hands its own long statements over")),
            None => Ok(()),
        }
    }

    /// The group at `path`, if it takes statements and `captures` has every name that it needs.
    pub(super) fn leaf(
        &self,
        path: &str,
        captures: impl Fn(&str) -> bool,
    ) -> Result<&Arc<Group>, String> {
        let not_a_leaf =
            || format!("group '{path}' has children, and only a leaf takes statements");
        let group = match self.group(path) {
            Some(group) if group.is_leaf => group,
            None if path != ROOT_GROUP => return Err(Error::NoGroup(path.into()).to_string()),
            _ => return Err(not_a_leaf()),
        };
        for variable in group.variables() {
            if let Variable::Capture(name) = variable
                && !captures(name)
            {
                return Err(format!(
                    "nothing gives ${{{name}}} a value: it is not USER, SOURCE, DATABASE or PATTERN_HASH, \
                     nor captured here with (?<{name}>...)"
                ));
            }
        }
        Ok(group)
    }

    /// The route of the first selector that matches.
    pub fn select(&self, facts: &Facts, memo: &mut RouteMemo) -> Option<Route> {
        memo.select(&self.selectors, facts)
    }

    /// The route of the first selector that matches without a statement.
    pub(super) fn select_at_login(&self, client: &Client, database: &str) -> Option<Route> {
        let mut selectors = self.selectors.iter();
        selectors.find_map(|selector| selector.route_at_login(client, database))
    }

    pub(super) fn caps_connections(&self) -> bool {
        self.all()
            .any(|group| group.settings.max_connections.is_some())
    }

    /// Declarations that load but probably do not do what was meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether a group is declared at `path`. `user_default` always is.
    pub fn contains(&self, path: &str) -> bool {
        path == ROOT_GROUP || self.groups.contains_key(path)
    }

    /// Whether statements can be resubmitted to `path`: a leaf that needs no selector's captures.
    pub fn check_target(&self, path: &str) -> Result<(), Error> {
        if !self.contains(path) {
            return Err(Error::NoGroup(path.into()));
        }
        self.leaf(path, |_| false)
            .map(drop)
            .map_err(Error::NoTarget)
    }

    /// The statement's instance of the leaf declared as `path`; `None` if there is no such leaf.
    /// No other selector is left to try, so an empty variable reads `(none)`.
    pub fn target(&self, path: &str, facts: &Facts) -> Option<Route> {
        let (group, route) = self.groups.get(path).filter(|(group, _)| group.is_leaf)?;
        let expanded = || Some(Route::new(group, &segments_for(group, facts, None)?));
        route.clone().or_else(expanded)
    }

    /// [`Self::target`] for a lane that has an instance for each server. `replicas` is where a
    /// statement with a slot in this one may run.
    pub fn target_on(
        &self,
        path: &str,
        facts: &Facts,
        server: &Arc<str>,
        replicas: Option<ReplicaPolicy>,
    ) -> Option<Route> {
        let group = self.group(path).filter(|group| group.is_leaf)?;
        let segments = segments_for(group, facts, Some(server))?;
        Some(Route::on_server(group, &segments, server, replicas))
    }

    pub fn is_per_server(&self, path: &str) -> bool {
        self.group(path).is_some_and(|it| it.is_per_server())
    }

    /// The replica keys of the group declared as `path`, with what it inherits.
    pub fn replicas(&self, path: &str) -> Option<&ReplicaPolicy> {
        self.group(path)?.replicas.as_ref()
    }

    /// Whether a limit or a selector depends on the memory that the server reports.
    pub fn needs_memory(&self) -> bool {
        self.all().any(|group| group.memory_limit.is_some())
            || self.selectors.iter().any(Selector::needs_memory)
    }

    /// Whether a limit cancels running statements.
    pub fn needs_cancel(&self) -> bool {
        self.all().any(|group| group.max_execution_time.is_some())
    }

    /// How long a statement may wait in this group, or without one.
    pub fn queue_time(&self, route: Option<&Route>) -> Duration {
        let declared = route.and_then(Route::max_queued_time);
        declared.unwrap_or(self.context.queue_time.min(crate::notation::LONGEST))
    }

    /// Whether a leaf hands over its long statements, or a limit is adaptive.
    pub fn has_protection(&self) -> bool {
        self.has_protection
    }

    /// [`Route::long_queries`] as this tree has it, for a route that may come from an earlier one.
    pub fn long_queries(&self, route: &Route) -> Option<(Duration, &str)> {
        self.group(route.declared())?.settings.long_queries()
    }

    /// The nearest on the path, for a route that may come from an earlier tree.
    pub fn server_resource_group(&self, route: &Route) -> Option<&str> {
        let mut lineage = self.group(route.declared())?.lineage();
        lineage.find_map(|group| group.settings.server_resource_group.as_deref())
    }

    /// Every one that a group names: sorted, each once.
    pub fn server_resource_groups(&self) -> Vec<&str> {
        let names = self
            .all()
            .filter_map(|group| group.settings.server_resource_group.as_deref());
        Vec::from_iter(std::collections::BTreeSet::from_iter(names))
    }

    /// The lowest `pause_at_replica_lag` of any group.
    pub fn least_pausing_lag(&self) -> Option<Duration> {
        self.least_pausing_lag
    }

    /// Each with its declared path.
    pub fn replica_only_leaves(&self) -> impl Iterator<Item = (&Arc<str>, &ReplicaPolicy)> {
        let leaves = self.replica_only_leaves.iter();
        leaves.filter_map(|it| Some((&it.path, it.replicas.as_ref()?)))
    }

    /// Each group that sets `replicas` itself, by path.
    pub fn named_replicas(&self) -> BTreeMap<&str, &ReplicaNames> {
        let groups = self.all();
        let named = groups.filter_map(|it| Some((&*it.path, it.settings.replicas.as_ref()?)));
        named.collect()
    }

    /// The instances whose limit is adaptive, with these servers.
    pub fn adaptive_groups(&self, servers: &[Arc<str>]) -> Vec<Route> {
        let mut routes = Vec::new();
        let groups = self.groups.values();
        for (group, fixed) in groups.filter(|(it, _)| it.settings.adaptive_concurrency) {
            routes.extend(fixed.clone());
            for server in servers.iter().filter(|_| fixed.is_none()) {
                let mut segments = String::new();
                group.expand(&mut segments, &mut |_, out| out.write_str(server).ok());
                routes.push(Route::on_server(group, &segments, server, None));
            }
        }
        routes
    }

    pub(super) fn group(&self, path: &str) -> Option<&Arc<Group>> {
        self.groups.get(path).map(|(group, _)| group)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.values().map(|(group, _)| group)
    }

    /// The routes of the groups that are not templates.
    pub(super) fn fixed_routes(&self) -> impl Iterator<Item = &Route> {
        self.groups.values().filter_map(|(_, route)| route.as_ref())
    }
}

fn segments_for(group: &Group, facts: &Facts, server: Option<&str>) -> Option<String> {
    let mut segments = String::new();
    group.expand(&mut segments, &mut |variable, out| {
        if variable.write(out, facts, |_| server).is_none() {
            out.push_str("(none)");
        }
        Some(())
    })?;
    Some(segments)
}
