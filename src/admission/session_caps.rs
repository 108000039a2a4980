//! `max_connections`: lets a session into its groups, and counts it there until it ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::journal::Journal;
use super::refusal::Refusal;
use crate::groups::{Census, GroupFull, Route, SessionLogin, Tree};
use crate::policy::Policy;
use crate::workload::Client;

pub struct SessionCaps {
    census: Mutex<Census>,
    is_paused: AtomicBool,
    journal: Arc<Journal>,
}

/// A session's place in its groups, which it gives back when dropped.
pub struct CountedSession {
    caps: Arc<SessionCaps>,
    login: Arc<SessionLogin>,
}

impl SessionCaps {
    pub(super) fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self {
            census: Mutex::default(),
            is_paused: AtomicBool::new(false),
            journal,
        })
    }

    pub(super) fn install(&self, policy: &Policy) {
        self.census.lock().reconfigure(&policy.tree);
        self.is_paused.store(policy.paused, Relaxed);
    }

    /// Selectors are asked outside the lock, so that logins do not wait for an operator.
    pub(super) fn counts(&self, tree: &Arc<Tree>) -> HashMap<Route, u32> {
        let census = self.census.lock().clone();
        census.into_counts(tree)
    }

    /// Counts the session if its groups have room. On a change of user its `place` moves, or stays.
    pub fn enter(
        self: &Arc<Self>,
        place: &mut Option<CountedSession>,
        login: SessionLogin,
    ) -> Result<(), GroupFull> {
        let mut census = self.census.lock();
        if !self.is_paused.load(Relaxed) {
            census.check(&login, place.as_ref().map(|it| &*it.login))?;
        }
        self.count(&mut census, place, login);
        Ok(())
    }

    /// Like [`Self::enter`], room or not.
    pub fn enter_as_admin(
        self: &Arc<Self>,
        place: &mut Option<CountedSession>,
        login: SessionLogin,
    ) {
        self.count(&mut self.census.lock(), place, login);
    }

    fn count(
        self: &Arc<Self>,
        census: &mut Census,
        place: &mut Option<CountedSession>,
        login: SessionLogin,
    ) {
        let login = census.add(login);
        match place {
            Some(place) => {
                census.remove(&place.login);
                place.login = login;
            }
            None => {
                let caps = Arc::clone(self);
                *place = Some(CountedSession { caps, login });
            }
        }
    }

    /// Puts the refusal of a login in the events and the counters.
    pub fn refuse(&self, session_id: u32, client: &Arc<Client>, full: GroupFull) -> Refusal {
        let group = full.group.clone();
        let refusal = Refusal::GroupFull(full);
        self.journal
            .refused_login(&refusal, session_id, client, &group);
        refusal
    }
}

impl Drop for CountedSession {
    fn drop(&mut self) {
        self.caps.census.lock().remove(&self.login);
    }
}
