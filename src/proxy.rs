//! Wires the layers into one running proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::task::JoinSet;

use crate::admission::Admission;
use crate::backend::{Backend, Dialer};
use crate::config::Settings;
use crate::session::{Certificate, FileLimit, Listener, Reloadable, Shared};
use crate::store::Store;
use crate::telemetry::Telemetry;
use crate::wlm::{Reload, Reloaded, Wlm};

/// How long the start and the stop wait for the control connections. The server may be down.
const SERVER_WAIT: Duration = Duration::from_secs(2);

/// Reads the settings again from where they came.
pub type SettingsSource = Box<dyn Fn() -> Result<Settings, String> + Send + Sync>;

/// Dropping it ends every session.
pub struct Proxy {
    /// As at the start.
    pub settings: Arc<Settings>,
    pub address: SocketAddr,
    pub admission: Arc<Admission>,
    pub backend: Arc<Backend>,
    pub telemetry: Arc<Telemetry>,
    pub wlm: Arc<Wlm>,
    listener: Listener,
    _upkeep: JoinSet<()>,
}

impl Proxy {
    /// Sessions run on threads of their own; all else runs on the caller's runtime.
    pub async fn start(settings: Settings, source: SettingsSource) -> anyhow::Result<Self> {
        let settings = Arc::new(settings);
        let file_limit = raise_file_limit(&settings)?;
        let store = Store::open(&settings.data_dir)?;
        let certificate = Certificate::load(&settings)?;
        let current = Arc::new(ArcSwap::from_pointee(Reloadable {
            settings: Arc::clone(&settings),
            certificate,
        }));
        let backend = Backend::start(Dialer::new(&settings.backend)?, settings.limits.cancel_wait);
        let telemetry = Arc::new(Telemetry::default());
        let admission = Admission::new(
            &settings.limits,
            Arc::clone(&backend),
            Arc::clone(&telemetry),
        );
        let _ = tokio::time::timeout(SERVER_WAIT, backend.refresh()).await;
        let wlm = Wlm::open(
            Arc::clone(&settings),
            store,
            Arc::clone(&admission),
            Arc::clone(&backend),
            Arc::clone(&telemetry),
            reloader(source, Arc::clone(&current), Arc::clone(&backend)),
        )?;

        let mut upkeep = JoinSet::new();
        upkeep.spawn(vital(Arc::clone(&admission).run()));
        let maintained = Arc::clone(&wlm);
        upkeep.spawn(vital(async move { maintained.maintain().await }));

        let shared = Shared {
            current,
            backend: Arc::clone(&backend),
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
            telemetry,
            wlm,
            listener,
            _upkeep: upkeep,
        })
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
        }
        tokio::join!(
            self.wlm.save(),
            tokio::time::timeout(SERVER_WAIT, self.backend.close())
        )
        .0;
    }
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
fn reloader(
    source: SettingsSource,
    current: Arc<ArcSwap<Reloadable>>,
    backend: Arc<Backend>,
) -> Reload {
    Box::new(move || {
        let settings = Arc::new(source()?);
        let certificate = Certificate::load(&settings).map_err(|error| error.to_string())?;
        let reread = Dialer::new(&settings.backend).map_err(|error| error.to_string())?;
        let next = Reloadable {
            settings: Arc::clone(&settings),
            certificate,
        };
        let (current, backend) = (Arc::clone(&current), Arc::clone(&backend));
        let publish = Box::new(move || {
            backend.reload(reread);
            current.store(Arc::new(next));
        });
        Ok(Reloaded { settings, publish })
    })
}
