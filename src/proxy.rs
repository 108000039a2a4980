//! Wires the layers into one running proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::task::{JoinSet, spawn_blocking};

use crate::admission::Admission;
use crate::backend::{Backend, Dialer, ReplicaDialers, Replicas};
use crate::config::Settings;
use crate::policy::{GroupsFileWatcher, PolicyManager, ReadSettings, Reloaded, Reloader};
use crate::pool::Pools;
use crate::session::{Certificate, FileLimit, Listener, Reloadable, Shared};
use crate::store::{HistorySaver, Store};
use crate::telemetry::Telemetry;
use crate::wlm::{Services, Wlm};

/// How long the start and the stop wait for the control connections. The server may be down.
const SERVER_WAIT: Duration = Duration::from_secs(2);
/// Two polls, which a bad groups file takes to be reported, stay well within two seconds.
const POLL_EVERY: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(60);

/// Reads the settings again from where they came.
pub type SettingsSource = Box<dyn Fn() -> Result<Settings, String> + Send + Sync>;

/// Dropping it ends every session.
pub struct Proxy {
    /// As at the start.
    pub settings: Arc<Settings>,
    pub address: SocketAddr,
    pub admission: Arc<Admission>,
    pub backend: Arc<Backend>,
    pub replicas: Arc<Replicas>,
    pub pools: Arc<Pools>,
    pub telemetry: Arc<Telemetry>,
    pub wlm: Arc<Wlm>,
    pub groups_file: Arc<GroupsFileWatcher>,
    reloader: Arc<Reloader>,
    history: Arc<HistorySaver>,
    listener: Listener,
    _upkeep: JoinSet<()>,
}

impl Proxy {
    /// Sessions run on threads of their own; all else runs on the caller's runtime.
    pub async fn start(settings: Settings, source: SettingsSource) -> anyhow::Result<Self> {
        let settings = Arc::new(settings);
        let file_limit = raise_file_limit(&settings)?;
        let store = Arc::new(Store::open(&settings.data_dir)?);
        let certificate = Certificate::load(&settings)?;
        let current = Arc::new(ArcSwap::from_pointee(Reloadable {
            settings: Arc::clone(&settings),
            certificate,
        }));
        let backend = Backend::start(Dialer::new(&settings.backend)?, settings.limits.cancel_wait);
        let telemetry = Arc::new(Telemetry::default());
        let replicas = Replicas::start(ReplicaDialers::new(&settings)?, Arc::clone(&telemetry));
        let pools = Pools::new(Arc::clone(&backend), Arc::clone(&replicas));
        pools.configure(settings.sharing);
        let admission =
            Admission::new(&settings.limits, Arc::clone(&pools), Arc::clone(&telemetry));
        let first_checks = async { tokio::join!(backend.refresh(), replicas.checked()) };
        let _ = tokio::time::timeout(SERVER_WAIT, first_checks).await;
        let _ = tokio::time::timeout(SERVER_WAIT, pools.primary.recount()).await;
        let history =
            HistorySaver::restore(store.clone(), telemetry.clone(), admission.patterns())?;
        let installer = Arc::clone(&admission);
        let policy = PolicyManager::open(
            Arc::clone(&settings),
            Arc::clone(&store),
            Arc::clone(&backend),
            Arc::clone(&telemetry),
            vec![Box::new(move |policy| installer.install(policy))],
        )?;
        let groups_file =
            GroupsFileWatcher::new(policy.clone(), backend.clone(), telemetry.clone());
        let reloader = Reloader::new(
            read_settings(source, Arc::clone(&current), Arc::clone(&pools)),
            Arc::clone(&policy),
            Arc::clone(&groups_file),
            Arc::clone(&telemetry),
        );
        let wlm = Wlm::new(Services {
            policy: Arc::clone(&policy),
            groups_file: Arc::clone(&groups_file),
            reloader: Arc::clone(&reloader),
            store,
            history: Arc::clone(&history),
            admission: Arc::clone(&admission),
            backend: Arc::clone(&backend),
            replicas: Arc::clone(&replicas),
            pools: Arc::clone(&pools),
            telemetry: Arc::clone(&telemetry),
            started: Instant::now(),
        });

        let mut upkeep = JoinSet::new();
        upkeep.spawn(vital(Arc::clone(&admission).run()));
        upkeep.spawn(vital(Arc::clone(&pools).run()));
        upkeep.spawn(vital(maintain_policy(policy, Arc::clone(&groups_file))));
        upkeep.spawn(vital(keep_saving(history.clone(), admission.clone())));

        let shared = Shared {
            current,
            backend: Arc::clone(&backend),
            pools: Arc::clone(&pools),
            admission: Arc::clone(&admission),
            wlm: Arc::clone(&wlm),
            telemetry: Arc::clone(&telemetry),
            file_limit,
            resources: Default::default(),
        };
        let listener = Listener::start(settings.listen, settings.threads, shared)
            .with_context(|| format!("cannot listen on {}", settings.listen))?;
        let address = listener.address();
        Ok(Self {
            settings,
            address,
            admission,
            backend,
            replicas,
            pools,
            telemetry,
            wlm,
            groups_file,
            reloader,
            history,
            listener,
            _upkeep: upkeep,
        })
    }

    /// What `wlm reload` does, for SIGHUP. The outcome is logged, and shows in `wlm status`.
    pub async fn reload(&self) {
        let reloader = Arc::clone(&self.reloader);
        let _ = spawn_blocking(move || reloader.reload(None)).await;
    }

    /// Stops accepting, closes idle sessions, fails queued statements, gives the rest the grace
    /// period to finish, and saves the history.
    pub async fn drain(&self) {
        self.listener.stop();
        self.admission.close();
        let grace = self.settings.shutdown_grace;
        if tokio::time::timeout(grace, self.listener.emptied())
            .await
            .is_err()
        {
            let sessions = self.admission.sessions();
            tracing::warn!(
                sessions,
                ?grace,
                "closing the sessions that outlasted shutdown_grace"
            );
            let _ = tokio::time::timeout(SERVER_WAIT, self.admission.cancel_reads()).await;
        }
        tokio::join!(
            save(&self.history, &self.admission),
            tokio::time::timeout(SERVER_WAIT, self.backend.close()),
            tokio::time::timeout(SERVER_WAIT, self.replicas.close())
        )
        .0;
    }
}

/// Follows the groups file, saves a pause that the disk had no room for, and compacts the rules once
/// a whole poll has gone by without a change.
async fn maintain_policy(policy: Arc<PolicyManager>, groups_file: Arc<GroupsFileWatcher>) {
    loop {
        let revision = policy.current().revision();
        tokio::time::sleep(POLL_EVERY).await;
        let current = policy.current();
        if current.file.is_some() {
            let groups_file = Arc::clone(&groups_file);
            let _ = spawn_blocking(move || groups_file.poll()).await;
        }
        if policy.unsaved_pause().is_some() {
            let policy = Arc::clone(&policy);
            let _ = spawn_blocking(move || policy.save_pause()).await;
        }
        if current.revision() == revision && !current.policy.rules.is_compact() {
            let policy = Arc::clone(&policy);
            let _ = spawn_blocking(move || policy.compact_rules()).await;
        }
    }
}

async fn keep_saving(history: Arc<HistorySaver>, admission: Arc<Admission>) {
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        save(&history, &admission).await;
    }
}

async fn save(history: &Arc<HistorySaver>, admission: &Arc<Admission>) {
    let (history, admission) = (Arc::clone(history), Arc::clone(admission));
    let _ = spawn_blocking(move || history.save(admission.patterns())).await;
}

fn raise_file_limit(settings: &Settings) -> anyhow::Result<FileLimit> {
    let limit =
        FileLimit::raise(settings.threads).context("cannot raise the limit on open files")?;
    if limit.sessions < settings.limits.connections {
        tracing::warn!(
            files = limit.files,
            sessions = limit.sessions,
            "the limit on open files allows fewer sessions than limits.connections"
        );
    }
    Ok(limit)
}

/// A proxy whose upkeep has died would look healthy and enforce nothing, so it ends instead.
async fn vital(upkeep: impl Future<Output = ()>) {
    struct AbortOnPanic;
    impl Drop for AbortOnPanic {
        fn drop(&mut self) {
            if std::thread::panicking() {
                std::process::abort();
            }
        }
    }
    let _guard = AbortOnPanic;
    upkeep.await;
}

/// Everything that can fail comes before anything is published.
fn read_settings(
    source: SettingsSource,
    current: Arc<ArcSwap<Reloadable>>,
    pools: Arc<Pools>,
) -> ReadSettings {
    Box::new(move || {
        let settings = Arc::new(source()?);
        let certificate = Certificate::load(&settings).map_err(|error| error.to_string())?;
        let reread = Dialer::new(&settings.backend).map_err(|error| error.to_string())?;
        let dialers = ReplicaDialers::new(&settings).map_err(|error| error.to_string())?;
        let sharing = settings.sharing;
        let next = Reloadable {
            settings: Arc::clone(&settings),
            certificate,
        };
        let (current, pools) = (Arc::clone(&current), Arc::clone(&pools));
        let publish = Box::new(move || {
            pools.primary.backend.reload(reread);
            pools.replicas.reload(dialers);
            pools.configure(sharing);
            current.store(Arc::new(next));
        });
        Ok(Reloaded { settings, publish })
    })
}
