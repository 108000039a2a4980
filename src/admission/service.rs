//! Holds admission's parts together, runs its drivers, and answers operators.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, ArcSwapOption};
use bytes::Bytes;
use futures_util::future::OptionFuture;
use tokio::task::JoinSet;

use super::attachment::Attachment;
use super::canceller::Canceller;
use super::demoter::Demoter;
use super::explain::Explanation;
use super::idle_monitor::IdleMonitor;
use super::journal::Journal;
use super::lanes::LaneKeeper;
use super::link::KillTarget;
use super::liveness::Liveness;
use super::lock_monitor::LockMonitor;
use super::pacer::pace;
use super::parser::QueryParser;
use super::protection::Protection;
use super::queues::Queues;
use super::refusal::Refusal;
use super::registry::{Registry, SessionEntry};
use super::sampler::Sampler;
use super::session_caps::SessionCaps;
use super::session_facts::{IdleSession, Observer};
use super::session_view::SessionView;
use super::shedder::Shedder;
use super::siting::Siting;
use super::statement::Source;
use super::view::LiveQuery;
use super::wait_graph::WaitGraph;
use super::watchdog::Watchdog;
use crate::config::Limits;
use crate::groups::{GroupStatus, GroupTotals};
use crate::policy::Policy;
use crate::pool::{Pools, ServerPool};
use crate::sql::Dialect;
use crate::telemetry::Telemetry;
use crate::workload::{Client, Patterns};

/// How long an operator is kept waiting for a reading of the server's lock waits.
const READING_WAIT: Duration = Duration::from_millis(700);

pub struct Admission {
    pub(super) policy: ArcSwap<Policy>,
    pub(super) registry: Registry,
    pub(super) queues: Arc<Queues>,
    pub(super) journal: Arc<Journal>,
    pub(super) canceller: Canceller,
    pub(super) protection: Protection,
    pub(super) liveness: Liveness,
    pools: Arc<Pools>,
    session_caps: Arc<SessionCaps>,
    wait_graph: Arc<ArcSwapOption<WaitGraph>>,
}

pub struct Load {
    pub running: u32,
    pub queued: u32,
}

/// How many sessions have no server connection, and how many were last found unable to give theirs up.
#[derive(Clone, Copy)]
pub struct Mobility {
    pub parked: usize,
    pub pinned: usize,
}

impl Admission {
    pub fn new(limits: &Limits, pools: Arc<Pools>, telemetry: Arc<Telemetry>) -> Arc<Self> {
        let policy = Policy::default();
        let queues = Arc::new(Queues::new(Arc::clone(&policy.tree)));
        let journal = Arc::new(Journal::new(
            telemetry,
            Patterns::new(limits.pattern_history),
        ));
        Arc::new(Self {
            policy: ArcSwap::from_pointee(policy),
            registry: Registry::default(),
            canceller: Canceller {
                backend: Arc::clone(&pools.primary.backend),
                queues: Arc::clone(&queues),
                journal: Arc::clone(&journal),
            },
            session_caps: SessionCaps::new(Arc::clone(&journal)),
            protection: Protection::new(
                Instant::now(),
                Siting {
                    pools: Arc::clone(&pools),
                    queues: Arc::clone(&queues),
                },
            ),
            queues,
            journal,
            liveness: Liveness::new(limits.server_silence),
            wait_graph: Arc::default(),
            pools,
        })
    }

    /// Keeps time for the queues, and watches and samples live queries. Runs for ever.
    pub async fn run(self: Arc<Self>) {
        let (registry, queues, backend) = (&self.registry, &*self.queues, &*self.canceller.backend);
        let watchdog = Watchdog {
            queues: Arc::clone(&self.queues),
            journal: Arc::clone(&self.journal),
            canceller: self.canceller.clone(),
            graph: Arc::clone(&self.wait_graph),
        };
        let idle_monitor = IdleMonitor {
            registry,
            backend,
            journal: &self.journal,
            graph: &self.wait_graph,
        };
        let lane_keeper = LaneKeeper::new(registry, queues, &self.canceller, &self.protection);
        let demoter = Demoter {
            registry,
            backend: &self.canceller.backend,
            policy: &self.policy,
        };
        tokio::join!(
            demoter.run(),
            pace(&self.pools.replicas, &self.policy, queues),
            self.pools.for_each_server(|pool| self.watch_server(pool)),
            queues.keep_time(),
            watchdog.run(registry, &self.policy),
            idle_monitor.run(&self.policy),
            lane_keeper.run(&self.policy),
            self.liveness.run(backend, registry),
        );
    }

    /// The drivers that each server has to itself.
    async fn watch_server(&self, pool: Arc<ServerPool>) {
        let (registry, queues, backend) = (&self.registry, &*self.queues, &*pool.backend);
        // Rules and operators see the lock waits of the primary.
        let unseen = ArcSwapOption::empty();
        let graph = if pool.replica.is_some() {
            &unseen
        } else {
            &*self.wait_graph
        };
        let shedder = Shedder {
            registry,
            canceller: &self.canceller,
            pool: &pool,
        };
        let liveness = pool
            .replica
            .as_ref()
            .map(|_| self.liveness.watch_replica(backend, registry));
        tokio::join!(
            Sampler {
                registry,
                queues,
                backend
            }
            .run(),
            LockMonitor {
                registry,
                queues,
                backend,
                graph
            }
            .run(),
            shedder.run(),
            OptionFuture::from(liveness),
        );
    }

    pub fn mobility(&self) -> Mobility {
        let count = |is_it: fn(&Attachment, u32) -> bool| {
            self.registry
                .filter(|it| is_it(&it.attachment.lock(), it.id))
                .len()
        };
        Mobility {
            parked: count(|it, _| it.thread().is_none()),
            pinned: count(|it, id| it.pin(id).is_some()),
        }
    }

    /// How many queries this server is running.
    pub fn running_on(&self, pool: &ServerPool) -> usize {
        let runs_there = |it: &&Arc<SessionEntry>| {
            it.status.lock().lifecycle.started().is_some() && it.thread_on(&pool.backend).is_some()
        };
        self.registry.busy().iter().filter(runs_there).count()
    }

    pub fn has_waiters(&self) -> bool {
        self.queues.read(|scheduler| scheduler.has_waiters())
    }

    /// The session with this id, if that is not its thread's.
    pub fn kill_target(&self, id: u64) -> Option<KillTarget> {
        let is_own = |it: &SessionEntry| {
            u64::from(it.id) == id && it.thread().is_none_or(|thread| thread.thread.id != it.id)
        };
        self.registry.filter(is_own).pop().map(KillTarget::new)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    /// Applies to the next query of every session, and soon to those that are live.
    pub fn install(&self, policy: Arc<Policy>) {
        // The scheduler goes first, so that it knows every group that a new route can name.
        self.queues.change(|scheduler, woken| {
            let now = Instant::now();
            scheduler.reconfigure(now, Arc::clone(&policy.tree), woken);
            scheduler.set_paused(now, policy.paused, woken);
        });
        self.session_caps.install(&policy);
        self.policy.store(policy);
    }

    pub fn patterns(&self) -> &Patterns {
        &self.journal.patterns
    }

    pub fn groups(&self) -> Vec<GroupStatus> {
        let mut groups = self
            .queues
            .read(|scheduler| scheduler.groups(Instant::now()));
        GroupStatus::sort(&mut groups);
        groups
    }

    /// Slower than [`Self::groups`]: it may have to find each session's group.
    pub fn groups_with_sessions(&self) -> Vec<(GroupStatus, u32)> {
        let sessions = self.session_caps.counts(&self.policy().tree);
        GroupStatus::with_sessions(self.groups(), &sessions, Instant::now())
    }

    pub fn session_caps(&self) -> &Arc<SessionCaps> {
        &self.session_caps
    }

    pub fn totals(&self) -> Vec<GroupTotals> {
        self.queues.read(|scheduler| scheduler.totals())
    }

    /// How many queries run, and how many wait, in all groups together.
    pub fn load(&self) -> Load {
        let totals = self.totals();
        let roots = || totals.iter().filter(|group| !group.declared.contains('.'));
        Load {
            running: roots().map(|group| group.running).sum(),
            queued: roots().map(|group| group.queued).sum(),
        }
    }

    /// At the last reading; `None` while the server's lock waits cannot be seen, and while no
    /// session is logged in, when they are not read.
    pub fn wait_graph(&self) -> Option<Arc<WaitGraph>> {
        self.wait_graph.load_full().filter(|it| it.is_recent())
    }

    /// Asks the server, and makes do with the last reading if it is slow to answer.
    pub async fn read_wait_graph(&self) -> Option<Arc<WaitGraph>> {
        match tokio::time::timeout(READING_WAIT, self.canceller.backend.lock_waits()).await {
            Ok(waits) => waits.ok().map(|waits| {
                Arc::new(WaitGraph::new(waits).naming(&self.registry, &self.canceller.backend))
            }),
            Err(_) => self.wait_graph(),
        }
    }

    /// Every session, and those outside the proxy that wait or block. Root blockers come first.
    pub fn list_sessions(&self, graph: Option<Arc<WaitGraph>>) -> Vec<SessionView> {
        SessionView::list(&self.registry.filter(|_| true), &self.observer(graph))
    }

    /// Those that hold others up and wait for nothing themselves, the worst first.
    pub fn root_blockers(&self, graph: Arc<WaitGraph>) -> Vec<SessionView> {
        let entries = (self.registry).filter(|it| {
            it.thread_on(&self.canceller.backend)
                .is_some_and(|it| graph.blocking(it.id).is_some())
        });
        let mut sessions = SessionView::list(&entries, &self.observer(Some(graph)));
        sessions.retain(SessionView::is_root_blocker);
        sessions
    }

    /// As rules would see them.
    pub fn idle_sessions(&self, graph: Option<Arc<WaitGraph>>) -> Vec<IdleSession> {
        let (observer, entries) = (self.observer(graph), self.registry.filter(|_| true));
        let idle = entries.iter();
        idle.filter_map(|entry| observer.idle_session(entry, self.patterns()))
            .collect()
    }

    fn observer(&self, graph: Option<Arc<WaitGraph>>) -> Observer<'_> {
        Observer::new(&self.canceller.backend, graph)
    }

    /// Those that have logged in.
    pub fn sessions(&self) -> usize {
        self.registry.len()
    }

    /// By connection id.
    pub fn live(&self, graph: Option<Arc<WaitGraph>>) -> Vec<LiveQuery> {
        let observer = self.observer(graph);
        let busy = self.registry.busy();
        let mut live: Vec<_> = busy
            .iter()
            .filter_map(|it| LiveQuery::of(it, &self.queues, &observer))
            .collect();
        live.sort_unstable_by_key(|query| query.connection_id);
        live
    }

    /// One for each of the first `most` statements of `sql`; none if it holds a `wlm` statement.
    pub fn explain(
        &self,
        client: &Arc<Client>,
        database: &str,
        dialect: Dialect,
        sql: &[u8],
        most: usize,
    ) -> Vec<Explanation> {
        let policy = self.policy();
        let sql = &Bytes::copy_from_slice(sql);
        let mut statements = Vec::new();
        QueryParser::default().parse_here(
            self.patterns(),
            Source {
                sql,
                database,
                dialect,
            },
            &mut statements,
        );
        statements
            .iter()
            .take(most)
            .map(|it| Explanation::of(it, client, &policy, &self.protection))
            .collect()
    }

    /// From now on queued queries fail, and sessions close once they have nothing open.
    pub fn close(&self) {
        self.registry.close();
    }

    pub fn is_closing(&self) -> bool {
        self.registry.is_closing()
    }

    /// The server would go on with a read whose connection has closed, unknown to the next proxy.
    /// Returns once the reads have ended; the caller bounds the wait.
    pub async fn cancel_reads(&self) {
        let mut cancels = JoinSet::new();
        for entry in self.registry.busy() {
            let canceller = self.canceller.clone();
            let serial = entry.status.lock().lifecycle.serial();
            cancels.spawn(async move {
                if canceller
                    .stop_if_read_only(Arc::clone(&entry), serial, Refusal::ShuttingDown)
                    .await
                {
                    while entry.status.lock().lifecycle.started().is_some() {
                        tokio::time::sleep(Duration::from_millis(10)).await;
                    }
                }
            });
        }
        cancels.join_all().await;
    }
}
