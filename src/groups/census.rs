//! How many sessions each group has, for `max_connections`.
//!
//! Sessions that logged in alike share one record, so a pool costs what one session does. Selectors
//! are asked only while some group has a cap.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Route, Tree};
use crate::workload::Client;

/// All that selects a session's group at its login.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SessionLogin {
    pub client: Arc<Client>,
    pub database: Box<str>,
}

impl SessionLogin {
    fn select(&self, tree: &Tree) -> Option<Route> {
        tree.select_at_login(&self.client, &self.database)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "too many connections: group '{}' has {sessions} (max_connections={limit})",
    .group.name()
)]
pub struct GroupFull {
    pub group: Route,
    pub sessions: u32,
    pub limit: u32,
}

#[derive(Clone, Default)]
pub struct Census {
    /// `None` while no group has a cap. Then nobody has a route, and `groups` is empty.
    tree: Option<Arc<Tree>>,
    logins: HashMap<Arc<SessionLogin>, Alike>,
    /// Each with the sessions below it. None is at zero.
    groups: HashMap<Route, u32>,
}

#[derive(Clone)]
struct Alike {
    sessions: u32,
    route: Option<Route>,
}

impl Census {
    /// Counts every session where `tree` would have put it at its login.
    pub fn reconfigure(&mut self, tree: &Arc<Tree>) {
        let tree = Some(tree).filter(|tree| tree.caps_connections());
        if tree.map(Arc::as_ptr) != self.tree.as_ref().map(Arc::as_ptr) {
            self.recount(tree);
        }
    }

    /// The groups that have sessions, whether or not `tree` has a cap.
    pub fn into_counts(mut self, tree: &Arc<Tree>) -> HashMap<Route, u32> {
        if self.tree.is_none() {
            self.recount(Some(tree));
        }
        self.groups
    }

    fn recount(&mut self, tree: Option<&Arc<Tree>>) {
        self.tree = tree.cloned();
        self.groups.clear();
        for (login, alike) in &mut self.logins {
            alike.route = tree.and_then(|tree| login.select(tree));
            for group in alike.route.iter().flat_map(Route::lineage) {
                *self.groups.entry(group).or_default() += alike.sessions;
            }
        }
    }

    /// A session that changes user needs no room in the groups that it was in `before`.
    pub fn check(
        &self,
        login: &SessionLogin,
        before: Option<&SessionLogin>,
    ) -> Result<(), GroupFull> {
        let Some(route) = self.route(login) else {
            return Ok(());
        };
        let before = before.and_then(|before| self.route(before));
        let kept: Vec<_> = before.iter().flat_map(Route::lineage).collect();
        for group in route.lineage().filter(|group| !kept.contains(group)) {
            let sessions = self.groups.get(&group).copied().unwrap_or(0);
            let limit = group.group().settings.max_connections;
            if let Some(limit) = limit.filter(|limit| sessions >= *limit) {
                return Err(GroupFull {
                    group,
                    sessions,
                    limit,
                });
            }
        }
        Ok(())
    }

    fn route(&self, login: &SessionLogin) -> Option<Route> {
        let tree = self.tree.as_ref()?;
        match self.logins.get(login) {
            Some(alike) => alike.route.clone(),
            None => login.select(tree),
        }
    }

    /// Counts a session, room or not. Returns what to give to [`Self::remove`].
    pub fn add(&mut self, login: SessionLogin) -> Arc<SessionLogin> {
        let route = self.route(&login);
        for group in route.iter().flat_map(Route::lineage) {
            *self.groups.entry(group).or_default() += 1;
        }
        let entry = self.logins.entry(Arc::new(login));
        let shared = Arc::clone(entry.key());
        entry.or_insert(Alike { sessions: 0, route }).sessions += 1;
        shared
    }

    pub fn remove(&mut self, login: &SessionLogin) {
        let Some(alike) = self.logins.get_mut(login) else {
            return;
        };
        for group in alike.route.iter().flat_map(Route::lineage) {
            match self.groups.get_mut(&group) {
                Some(sessions) if *sessions > 1 => *sessions -= 1,
                _ => drop(self.groups.remove(&group)),
            }
        }
        alike.sessions -= 1;
        if alike.sessions == 0 {
            self.logins.remove(login);
        }
    }
}
