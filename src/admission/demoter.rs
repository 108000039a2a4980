//! Moves the server threads of long reads to their group's `server_resource_group`, and back.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::time::{sleep, timeout};

use super::holdings::Held;
use super::lifecycle::Serial;
use super::registry::{Registry, SessionEntry, SessionStatus};
use super::statement::ParsedStatement;
use crate::backend::{Backend, Lock, LockWaits, Origin, ServerThread};
use crate::policy::Policy;
use crate::ticker::ticker;

/// How long a read runs before it is moved.
const LONG: Duration = Duration::from_millis(100);
const PERIOD: Duration = Duration::from_millis(25);
/// Between two checks of the groups on the server, and how soon a new name gets its first.
const CHECK_PERIOD: Duration = Duration::from_secs(2);
const NAMES_PERIOD: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_millis(200);

pub(super) struct Demoter<'a> {
    pub registry: &'a Registry,
    pub backend: &'a Arc<Backend>,
    pub policy: &'a ArcSwap<Policy>,
}

impl Demoter<'_> {
    /// Runs for ever.
    pub async fn run(self) {
        tokio::join!(self.check_groups(), self.watch());
    }

    async fn check_groups(&self) {
        let groups = self.backend.resource_groups();
        let mut ticks = ticker(NAMES_PERIOD);
        let (mut due, mut tree) = (Instant::now(), Weak::new());
        loop {
            ticks.tick().await;
            let policy = self.policy.load_full();
            if Instant::now() < due && tree.ptr_eq(&Arc::downgrade(&policy.tree)) {
                continue;
            }
            let names = policy.tree.server_resource_groups();
            groups.check(&names, self.backend.facts().as_deref()).await;
            if names.is_empty() {
                groups.close().await;
            }
            (due, tree) = (Instant::now() + CHECK_PERIOD, Arc::downgrade(&policy.tree));
        }
    }

    async fn watch(&self) {
        let mut is_any_away = false;
        loop {
            let is_on = is_any_away || self.backend.resource_groups().is_any_usable();
            sleep(if is_on { PERIOD } else { NAMES_PERIOD }).await;
            if !is_on {
                continue;
            }
            let policy = self.policy.load_full();
            let mut entries = self.registry.busy();
            entries.retain(|entry| {
                let status = entry.status.lock();
                status.demotion.is_active()
                    || (self.target(&status, &policy).is_some()
                        && entry.thread_on(self.backend).is_some())
            });
            is_any_away = !entries.is_empty();
            if is_any_away {
                let waits = self.backend.lock_waits().await.ok();
                entries
                    .iter()
                    .for_each(|entry| self.visit(entry, &policy, waits.as_deref()));
            }
        }
    }

    /// Without `waits`, anybody may be waiting for it.
    fn visit(&self, entry: &Arc<SessionEntry>, policy: &Policy, waits: Option<&LockWaits>) {
        let mut status = entry.status.lock();
        let Some(thread) = entry.thread_on(self.backend) else {
            return;
        };
        let is_free = waits.is_some_and(|it| !is_awaited(it, thread.id, status.held));
        let Some(name) = self.target(&status, policy).filter(|_| is_free) else {
            status.demotion.recall();
            return;
        };
        let serial = status.lifecycle.serial();
        // Its text is searched only once.
        if status.demotion.consider(serial)
            && status
                .query
                .as_ref()
                .is_some_and(|it| !it.statements.iter().any(picks_own_group))
        {
            tokio::spawn(demote(
                Arc::clone(self.backend),
                Arc::clone(entry),
                thread,
                serial,
                name,
            ));
        }
    }

    /// The group that the session's thread belongs in now. One that is being cancelled belongs in
    /// its own, so that it stops soon.
    fn target(&self, status: &SessionStatus, policy: &Policy) -> Option<String> {
        let query = status
            .query
            .as_ref()
            .filter(|_| status.lifecycle.is_open() && !policy.paused)?;
        let name = policy
            .tree
            .server_resource_group(query.limits.route.as_ref()?)?;
        let may_lock = |it: &ParsedStatement| {
            let shape = it.shape();
            shape.read_only && (shape.takes_locks || shape.calls_stored_function)
        };
        let is_due = status.lifecycle.started()?.elapsed() >= LONG
            && query.reads_only()
            && !query.statements.iter().any(may_lock)
            && self.backend.resource_groups().verdict(name) == Some(Ok(()));
        is_due.then(|| name.to_owned())
    }
}

/// Where the server cannot say who is in the way, a read may be, unless it can hold no such lock.
fn is_awaited(waits: &LockWaits, id: u32, held: Held) -> bool {
    waits.waits.iter().any(|wait| match &wait.lock {
        _ if wait.blockers.contains(&id) => true,
        _ if !wait.blockers.is_empty() || wait.waiter == id => false,
        Lock::Table(_) | Lock::ServerWide => true,
        Lock::Row(_) => held.contains(Held::ROWS),
        Lock::Named => held.intersects(Held::NAMED | Held::PERHAPS_NAMED),
        Lock::Other => false,
    })
}

/// Under a `RESOURCE_GROUP` hint the server shows the hint's group as the thread's, and putting the
/// thread "back" would leave it there for good.
fn picks_own_group(statement: &ParsedStatement) -> bool {
    let word: &[u8] = if statement.shape().is_setup {
        b"resource"
    } else {
        b"resource_group"
    };
    statement
        .sql
        .windows(word.len())
        .any(|it| it.eq_ignore_ascii_case(word))
}

async fn demote(
    backend: Arc<Backend>,
    entry: Arc<SessionEntry>,
    thread: ServerThread,
    serial: Serial,
    name: String,
) {
    let groups = backend.resource_groups();
    let origin = match groups.origin(thread, &name).await {
        Ok(Some(origin)) => origin,
        Ok(None) => return,
        Err(error) => return tracing::debug!(%error, "cannot find a thread's resource group"),
    };
    let recall = {
        let mut status = entry.status.lock();
        if status.lifecycle.serial() != serial || !status.lifecycle.is_open() {
            return;
        }
        status.demotion.begin()
    };
    // The server puts back the thread of a session that ends, so nothing here keeps one alive.
    let session = Arc::downgrade(&entry);
    drop(entry);
    let mut trip = pin!(async {
        match groups.assign(&origin, &name).await {
            Ok(true) => recall.notified().await,
            Ok(false) => return,
            Err(error) => tracing::debug!(%error, "cannot move a thread to its resource group"),
        }
        restore(&backend, &origin, &session).await;
    });
    let mut idle_since = None;
    while timeout(RETRY, &mut trip).await.is_err() {
        let Some(entry) = session.upgrade() else {
            continue;
        };
        let mut status = entry.status.lock();
        let is_idle = status.lifecycle.started().is_none();
        if is_idle && idle_since.get_or_insert_with(Instant::now).elapsed() >= backend.cancel_wait()
        {
            status.demotion.mark_overdue();
            entry.wake();
        }
    }
    if let Some(entry) = session.upgrade() {
        entry.status.lock().demotion.end();
        entry.wake();
    }
}

/// Tries until the thread is back, or its session has ended.
async fn restore(backend: &Backend, origin: &Origin, session: &Weak<SessionEntry>) {
    let mut failures = 0;
    while let Err(error) = backend.resource_groups().restore(origin).await {
        if session.strong_count() == 0 {
            return;
        }
        failures += 1;
        // The first may only have found that the connection was lost.
        if failures == 2 {
            tracing::warn!(%error, "cannot put a thread back in its resource group; trying again");
        }
        if failures > 1 {
            sleep(RETRY).await;
        }
    }
}
