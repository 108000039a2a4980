//! The configured replicas, as the rest of the proxy sees them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::fitness::LeftOut;
use super::monitor::{Monitor, Target};
use super::poller::{PERIOD, Poller};
use super::replica::Replica;
use crate::backend::dialer::Dialer;
use crate::backend::error::SetupError;
use crate::backend::server::Backend;
use crate::config::{BackendUrl, Settings};
use crate::telemetry::Telemetry;

/// With no replica configured it has no task and no connection.
pub struct Replicas {
    all: ArcSwap<Vec<Arc<Replica>>>,
    monitor: Arc<Monitor>,
    pollers: Mutex<Vec<Arc<Poller>>>,
    tasks: TaskTracker,
}

/// The part of a start or a reload that can fail: reading the files that the URLs name.
pub struct ReplicaDialers {
    /// The primary, without a name, comes first. Each has one dialer for the clock and one for its backend.
    servers: Vec<(Option<Arc<str>>, Dialer, Dialer)>,
    cancel_wait: Duration,
}

impl ReplicaDialers {
    pub fn new(settings: &Settings) -> Result<Self, SetupError> {
        let mut servers = Vec::new();
        let pair = |name, url| Ok::<_, SetupError>((name, Dialer::new(url)?, Dialer::new(url)?));
        if !settings.replicas.is_empty() {
            servers.push(pair(None, &settings.backend)?);
        }
        for (name, url) in &settings.replicas {
            let server = pair(Some(name.as_str().into()), url);
            servers.push(server.map_err(|it| SetupError::Replica(name.clone(), it.into()))?);
        }
        Ok(Self {
            servers,
            cancel_wait: settings.limits.cancel_wait,
        })
    }
}

impl Replicas {
    /// Connects in the background, on the caller's runtime.
    pub fn start(dialers: ReplicaDialers, telemetry: Arc<Telemetry>) -> Arc<Self> {
        let replicas = Self {
            all: ArcSwap::default(),
            monitor: Arc::new(Monitor::new(telemetry)),
            pollers: Mutex::default(),
            tasks: TaskTracker::new(),
        };
        replicas.reload(dialers);
        Arc::new(replicas)
    }

    /// Sorted by name. The guard takes no lock, and is not to be kept across a wait.
    pub fn all(&self) -> Guard<Arc<Vec<Arc<Replica>>>> {
        self.all.load()
    }

    /// A replica stays as it is if no more than its password and the contents of its files have changed.
    pub fn reload(&self, dialers: ReplicaDialers) {
        let mut pollers = self.pollers.lock();
        let mut old = std::mem::take(&mut *pollers);
        let mut new = Vec::new();
        for (name, for_clock, for_backend) in dialers.servers {
            let same = old
                .iter()
                .position(|it| serves(it, name.as_deref(), &for_clock.url));
            if let Some(poller) = same.map(|index| old.swap_remove(index)) {
                poller.dialer.store(Arc::new(for_clock));
                if let Target::Replica(replica) = &poller.target {
                    replica.backend.reload(for_backend);
                }
                pollers.push(poller);
                continue;
            }
            let target = name.map_or(Target::Primary, |name| {
                let endpoint = for_backend.url.endpoint.clone();
                let backend = Backend::start(for_backend, dialers.cancel_wait);
                Target::Replica(Arc::new(Replica::new(name, endpoint, backend)))
            });
            let poller = Arc::new(Poller {
                target,
                dialer: ArcSwap::from_pointee(for_clock),
                monitor: Arc::clone(&self.monitor),
                stop: CancellationToken::new(),
            });
            new.push(Arc::clone(&poller));
            pollers.push(poller);
        }
        old.iter().for_each(|poller| poller.stop.cancel());
        let replicas = pollers.iter().filter_map(|poller| match &poller.target {
            Target::Primary => None,
            Target::Replica(replica) => Some(Arc::clone(replica)),
        });
        let replicas: Vec<_> = replicas.collect();
        self.monitor.set_replicas(&replicas);
        self.all.store(Arc::new(replicas));
        for poller in new {
            self.tasks.spawn(poller.run());
        }
    }

    /// Waits until one of `among` is fresh as of `since`, and says whether one is. All callers share
    /// their samples and readings. It gives up after `patience`, and at once if none of them is in use
    /// and within `patience` of the primary.
    pub async fn catch_up(
        &self,
        since: Instant,
        among: impl Fn(&Replica) -> bool,
        patience: Duration,
    ) -> bool {
        let now = Instant::now();
        let deadline = now + patience;
        // A server that has missed its turns is not about to answer.
        let recently = now.checked_sub(3 * PERIOD + patience).unwrap_or(now);
        loop {
            let changed = self.monitor.changed.notified();
            let all = self.all.load_full();
            let candidates = || all.iter().filter(|it| among(it));
            if candidates().any(|it| it.fresh_as_of() >= Some(since)) {
                return true;
            }
            let sampled = self.monitor.sampled();
            if sampled < Some(since.min(recently)) || Instant::now() >= deadline {
                return false;
            }
            let near = candidates().filter(|it| it.is_near(patience, recently));
            if near.map(|it| it.demand.raise(since, deadline)).count() == 0 {
                return false;
            }
            if sampled < Some(since) {
                self.monitor.primary_demand.raise(since, deadline);
            }
            let _ = timeout_at(deadline.into(), changed).await;
        }
    }

    /// Returns when a replica next becomes fresher, is left out, comes back or is removed. It counts
    /// from the call, so call it before looking at them.
    pub fn changed(&self) -> impl Future<Output = ()> {
        self.monitor.changed.notified()
    }

    /// Waits until every replica has been judged once. The caller bounds the wait.
    pub async fn checked(&self) {
        loop {
            let changed = self.changed();
            let is_unchecked = |it: &Arc<Replica>| it.left_out() == Some(LeftOut::Unchecked);
            if !self.all().iter().any(is_unchecked) {
                return;
            }
            changed.await;
        }
    }

    /// Why the primary's position cannot be sampled now. Every lag grows meanwhile.
    pub fn primary_fault(&self) -> Option<String> {
        self.monitor.primary_fault()
    }

    /// Logs the clock's and the replicas' control connections out. The caller bounds the wait.
    pub async fn close(&self) {
        self.stop();
        self.tasks.close();
        let all = self.all.load_full();
        tokio::join!(
            self.tasks.wait(),
            join_all(all.iter().map(|it| it.backend.close()))
        );
    }

    fn stop(&self) {
        self.pollers.lock().iter().for_each(|it| it.stop.cancel());
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        self.stop();
    }
}

fn serves(poller: &Poller, name: Option<&str>, url: &BackendUrl) -> bool {
    let own_name = match &poller.target {
        Target::Primary => None,
        Target::Replica(replica) => Some(&*replica.name),
    };
    let mut own_url = poller.dialer.load().url.clone();
    own_url.password = url.password.clone();
    own_name == name && own_url == *url
}
