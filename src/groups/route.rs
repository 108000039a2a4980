//! Where a statement goes: one instance of a declared group.

use std::hash::{Hash, Hasher};
use std::{fmt, sync::Arc, time::Duration};

use super::ROOT_GROUP;
use super::group::Group;
use super::replicas::ReplicaPolicy;

/// Whether the declared path `path` is `group`, or lies below it.
pub fn is_within(path: &str, group: &str) -> bool {
    let below = path.strip_prefix(group);
    group == ROOT_GROUP || below.is_some_and(|below| below.is_empty() || below.starts_with('.'))
}

/// Cheap to clone. Routes to the same instance are equal, even if made from different trees.
#[derive(Clone)]
pub struct Route(Arc<Inner>);

struct Inner {
    group: Arc<Group>,
    name: Arc<str>,
    /// The segments as `Group::expand` writes them, then the declared path. The name alone would
    /// let the user `admin` of `g.${USER}` into the declared `g.admin`.
    key: Arc<str>,
    site: Option<Box<Site>>,
}

/// What a lane's instance for one server has in place of its group's replicas.
struct Site {
    server: Arc<str>,
    replicas: Option<ReplicaPolicy>,
}

impl Route {
    /// `segments` is what `group.expand` wrote.
    pub(super) fn new(group: &Arc<Group>, segments: &str) -> Self {
        Self::with_site(group, segments, None)
    }

    pub(super) fn on_server(
        group: &Arc<Group>,
        segments: &str,
        server: &Arc<str>,
        replicas: Option<ReplicaPolicy>,
    ) -> Self {
        let server = Arc::clone(server);
        Self::with_site(group, segments, Some(Box::new(Site { server, replicas })))
    }

    fn with_site(group: &Arc<Group>, segments: &str, site: Option<Box<Site>>) -> Self {
        let name = segments.trim_end_matches('\0').replace('\0', ".").into();
        let key = format!("{segments}{}", group.path).into();
        Self(Arc::new(Inner {
            group: group.clone(),
            name,
            key,
            site,
        }))
    }

    /// The instance's dotted name, such as `bi.ann`.
    pub fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    /// The declared path, such as `bi.${USER}`.
    pub fn declared(&self) -> &Arc<str> {
        &self.0.group.path
    }

    /// Whether the route is in the group declared as `path`, or below it.
    pub fn is_within(&self, path: &str) -> bool {
        is_within(self.declared(), path)
    }

    /// The tightest limit on the path, and the declared group that sets it.
    pub fn max_execution_time(&self) -> Option<(Duration, &Arc<str>)> {
        self.0
            .group
            .max_execution_time
            .as_ref()
            .map(|(time, group)| (*time, group))
    }

    pub(super) fn max_queued_time(&self) -> Option<Duration> {
        self.0.group.max_queued_time
    }

    /// The lowest concurrency limit on the path, an adaptive one at its floor. Of several routes,
    /// the one with the lowest is the most tightly limited.
    pub fn tightness(&self) -> u32 {
        let limits = self.0.group.lineage().flat_map(|group| {
            [
                group.settings.hard_concurrency_limit,
                group.settings.adaptive_concurrency.then_some(1),
            ]
        });
        limits.flatten().min().unwrap_or(u32::MAX)
    }

    /// Whether a group on the path limits starts, CPU or memory, or pauses for a replica.
    pub fn is_metered(&self) -> bool {
        self.0.group.lineage().any(|group| {
            let settings = &group.settings;
            settings.max_starts_per_second.is_some()
                || settings.hard_cpu_limit.is_some()
                || settings.pause_at_replica_lag.is_some()
                || group.memory_limit.is_some()
        })
    }

    /// If the leaf hands over its long statements: from what time on, and to which declared leaf.
    pub fn long_queries(&self) -> Option<(Duration, &str)> {
        self.0.group.settings.long_queries()
    }

    /// `None` if the group runs on the primary alone.
    #[inline]
    pub fn replicas(&self) -> Option<&ReplicaPolicy> {
        match &self.0.site {
            Some(site) => site.replicas.as_ref(),
            None => self.0.group.replicas.as_ref(),
        }
    }

    /// What `${SERVER}` stands for in it.
    pub fn server(&self) -> Option<&str> {
        self.0.site.as_ref().map(|it| &*it.server)
    }

    /// The highest instance on its path that is for one server alone.
    pub fn of_whole_server(&self) -> Self {
        let own = self.lineage().take_while(|it| it.group().is_per_server());
        own.last().unwrap_or_else(|| self.clone())
    }

    /// Whether it is the instance `other`, or lies below it.
    pub fn is_below(&self, other: &Self) -> bool {
        self.is_within(other.declared()) && self.segments().starts_with(other.segments())
    }

    /// Whether a group on the path has an adaptive limit.
    pub fn is_adaptive(&self) -> bool {
        self.0
            .group
            .lineage()
            .any(|group| group.settings.adaptive_concurrency)
    }

    pub(super) fn group(&self) -> &Arc<Group> {
        &self.0.group
    }

    pub(super) fn key(&self) -> &Arc<str> {
        &self.0.key
    }

    pub(super) fn segments(&self) -> &str {
        &self.0.key[..self.0.key.len() - self.declared().len()]
    }

    /// This instance and those above it, without the root of the tree.
    pub(super) fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
            .take_while(|route| route.group().parent.is_some())
    }

    /// The instance above this one; `None` for the root of the tree.
    pub(super) fn parent(&self) -> Option<Self> {
        let parent = self.0.group.parent.as_ref()?;
        let end = self
            .segments()
            .trim_end_matches('\0')
            .rfind('\0')
            .map_or(0, |nul| nul + 1);
        Some(Self::new(parent, &self.segments()[..end]))
    }
}

impl PartialEq for Route {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.key == other.0.key
    }
}

impl Eq for Route {}

impl Hash for Route {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.key.hash(state);
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Route").field(self.name()).finish()
    }
}
