//! The pools of all servers, and what they have in common.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::keeper::keep;
use super::saved_state::SavedState;
use super::server_pool::ServerPool;
use super::vault::Vault;
use crate::backend::{Backend, Replica, Replicas};
use crate::config::Sharing;

/// The name of the server that `--backend` names.
pub const PRIMARY: &str = "primary";
/// The proxy's own ids start here, far above a server's. Connector/J garbles those of twice as much.
const FIRST_ID: u32 = 1 << 30;
/// Between two removals of the states that no session has any more.
const SWEEP: Duration = Duration::from_secs(1);

pub struct Pools {
    pub primary: Arc<ServerPool>,
    pub replicas: Arc<Replicas>,
    of_replicas: ArcSwap<Vec<Arc<ServerPool>>>,
    has_replicas: AtomicBool,
    changed: watch::Sender<()>,
    pub vault: Vault,
    /// The sessions of one application mostly have the same state, and then share it.
    states: Mutex<HashSet<Arc<SavedState>>>,
    next_id: AtomicU32,
}

impl Pools {
    pub fn new(primary: Arc<Backend>, replicas: Arc<Replicas>) -> Arc<Self> {
        Arc::new(Self {
            primary: Arc::new(ServerPool::new(PRIMARY.into(), primary, None)),
            replicas,
            of_replicas: ArcSwap::default(),
            has_replicas: AtomicBool::new(false),
            changed: watch::Sender::default(),
            vault: Vault::default(),
            states: Mutex::default(),
            // So that a KILL which is meant for a session of the last process hits none of this one's.
            next_id: AtomicU32::new(fastrand::u32(..)),
        })
    }

    /// At the start and at each reload, after the replicas. Sharing that is on stays on.
    pub fn configure(&self, sharing: Option<Sharing>) {
        let known = self.of_replicas.load_full();
        let pool_of = |replica: &Arc<Replica>| {
            let is_its = |it: &&Arc<ServerPool>| {
                it.replica
                    .as_ref()
                    .is_some_and(|it| Arc::ptr_eq(it, replica))
            };
            known.iter().find(is_its).cloned().unwrap_or_else(|| {
                let (name, backend) = (Arc::clone(&replica.name), Arc::clone(&replica.backend));
                Arc::new(ServerPool::new(name, backend, Some(Arc::clone(replica))))
            })
        };
        let pools = Vec::from_iter(self.replicas.all().iter().map(pool_of));
        if let Some(sharing) = sharing {
            keep_memory_private();
            pools
                .iter()
                .chain([&self.primary])
                .for_each(|it| it.share(sharing));
        }
        self.has_replicas.store(!pools.is_empty(), Relaxed);
        self.of_replicas.store(Arc::new(pools));
        self.primary.keeper.notify_one();
        self.changed.send_replace(());
    }

    /// Runs for ever.
    pub async fn run(self: Arc<Self>) {
        let sweeping = async {
            loop {
                tokio::time::sleep(SWEEP).await;
                self.states.lock().retain(|it| Arc::strong_count(it) > 1);
            }
        };
        tokio::join!(self.for_each_server(keep), sweeping);
    }

    /// Runs `work` for each server, also for those that a reload adds, until it has been removed and
    /// no session is left on it. Runs for ever.
    pub async fn for_each_server<F: Future<Output = ()>>(
        &self,
        work: impl Fn(Arc<ServerPool>) -> F,
    ) {
        let (mut changed, mut begun) = (self.changed.subscribe(), Vec::new());
        let mut running = FuturesUnordered::new();
        loop {
            let pools = self.all();
            let new = pools
                .iter()
                .filter(|pool| !begun.iter().any(|it| Arc::ptr_eq(it, pool)));
            for pool in new {
                let (work, pool) = (work(Arc::clone(pool)), Arc::clone(pool));
                running.push(async move {
                    tokio::select! {
                        () = work => {}
                        () = pool.retired() => {}
                    }
                });
            }
            begun = pools;
            tokio::select! {
                _ = changed.changed() => {}
                Some(()) = running.next() => {}
            }
        }
    }

    #[inline]
    pub fn has_replicas(&self) -> bool {
        self.has_replicas.load(Relaxed)
    }

    pub fn of_replicas(&self) -> arc_swap::Guard<Arc<Vec<Arc<ServerPool>>>> {
        self.of_replicas.load()
    }

    /// The primary's, and then the replicas'.
    pub fn all(&self) -> Vec<Arc<ServerPool>> {
        [&self.primary]
            .into_iter()
            .chain(self.of_replicas().iter())
            .cloned()
            .collect()
    }

    /// With sharing, the id of a new session.
    pub fn next_id(&self) -> Option<u32> {
        self.primary.sharing()?;
        Some(FIRST_ID + self.next_id.fetch_add(1, Relaxed) % FIRST_ID)
    }

    /// Equal states come back as the same one.
    pub fn share(&self, state: SavedState) -> Arc<SavedState> {
        let mut states = self.states.lock();
        states.get(&state).cloned().unwrap_or_else(|| {
            let state = Arc::new(state);
            states.insert(Arc::clone(&state));
            state
        })
    }
}

/// From core dumps, and from the debuggers of the same user, since it will hold credentials.
fn keep_memory_private() {
    let _ = rlimit::Resource::CORE.set(0, 0);
    #[cfg(target_os = "linux")]
    if let Err(error) =
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
    {
        tracing::warn!(%error, "cannot keep the proxy's memory from other processes");
    }
}
