//! The control connections. Two are kept open, so that cancelling and sampling still work when the
//! server is full. Cancels have one to themselves and never wait behind a slow sample, unless the
//! server has room for only one. A third is opened for cancels that find both hung.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::connection::Unanswered;
use super::control_connection::{ControlConnection, log_in};
use super::dialer::Dialer;
use super::error::{Error, within};
use super::facts::ServerFacts;
use super::incarnation::Incarnation;

/// For a login, a check or a sample.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// A resolver that hangs must not keep working connections from being checked.
const LOOK_UP: Duration = Duration::from_secs(1);

/// A connection is taken out of its place while in use and put back only between two replies, so an
/// error, a timeout or a dropped future closes it rather than leaving it out of step.
pub(super) type Place = Arc<Mutex<Option<ControlConnection>>>;
pub(super) type PlaceGuard = OwnedMutexGuard<Option<ControlConnection>>;

pub(super) struct ControlPool {
    pub dialer: ArcSwap<Dialer>,
    pub unanswered: Unanswered,
    pub cancels: Place,
    pub samples: Place,
    pub spare: Place,
    /// Until the server has granted a second connection, samples go over the one that cancels.
    shares: AtomicBool,
    pub last_incarnation: ArcSwapOption<Incarnation>,
    last_grants: ArcSwapOption<Vec<String>>,
}

impl ControlPool {
    pub fn new(dialer: Dialer) -> Self {
        Self {
            dialer: ArcSwap::from_pointee(dialer),
            unanswered: Unanswered::default(),
            cancels: Place::default(),
            samples: Place::default(),
            spare: Place::default(),
            shares: AtomicBool::new(true),
            last_incarnation: ArcSwapOption::empty(),
            last_grants: ArcSwapOption::empty(),
        }
    }

    /// Waits for the place of the connection that answers questions.
    pub async fn for_reading(&self) -> PlaceGuard {
        let place = Arc::clone(&self.samples).lock_owned().await;
        if place.is_some() || !self.shares.load(Relaxed) {
            return place;
        }
        drop(place);
        Arc::clone(&self.cancels).lock_owned().await
    }

    /// Opens a connection in `place` if it has none. The login goes on if the caller is dropped: the
    /// server would count an abandoned one toward blocking this host.
    pub async fn fill(self: &Arc<Self>, mut place: PlaceGuard) -> Result<PlaceGuard, Error> {
        if place.is_some() {
            return Ok(place);
        }
        let pool = Arc::clone(self);
        let filled = tokio::spawn(async move {
            *place = Some(within(PATIENCE, pool.open()).await.ok()?);
            Some(place)
        });
        filled.await.ok().flatten().ok_or(Error::Down)
    }

    pub async fn check_cancels(&self) -> Result<ServerFacts, Error> {
        self.check(&self.cancels).await
    }

    pub async fn check_samples(&self) {
        let checked = self.check(&self.samples).await;
        let is_refused = matches!(checked, Err(Error::Refused(_)));
        self.shares.store(is_refused, Relaxed);
        if let Err(error) = checked {
            tracing::debug!(%error, "sampling has no connection of its own");
        }
        close(&self.spare).await;
    }

    /// Logs in and out once, which makes the server forget the bad handshakes of this host.
    pub async fn clear_connect_errors(&self) {
        let login = log_in(self.dialer.load_full(), &self.unanswered);
        if let Ok((mut connection, _)) = within(PATIENCE, login).await {
            connection.quit().await;
        }
    }

    pub async fn close(&self) {
        for place in [&self.cancels, &self.samples, &self.spare] {
            close(place).await;
        }
    }

    /// Makes sure that `place` holds a working connection with today's grants.
    async fn check(&self, place: &Place) -> Result<ServerFacts, Error> {
        within(PATIENCE, async {
            // Looked up before the connection is taken, since a slow resolver must not delay a cancel.
            let moved = self.has_moved(place).await;
            let mut place = place.lock().await;
            if let Some(mut control) = place.take().or_else(|| take_idle(&self.spare))
                && let Ok(regranted) = control.grants_changed().await
            {
                // A change of global privileges reaches only new connections, and after a
                // failover by DNS this one would go on cancelling on the old server.
                if !moved && !regranted {
                    let facts = control.facts().await?;
                    *place = Some(control);
                    return Ok(facts);
                }
                control.close().await;
            }
            let mut control = self.open().await?;
            let facts = control.facts().await?;
            *place = Some(control);
            Ok(facts)
        })
        .await
    }

    async fn has_moved(&self, place: &Place) -> bool {
        let address = place.lock().await.as_ref().and_then(|it| it.address);
        self.has_left(address).await
    }

    /// Whether the server's name no longer leads to the address of a connection.
    pub async fn has_left(&self, address: Option<SocketAddr>) -> bool {
        let Some(address) = address else {
            return false;
        };
        let dialer = self.dialer.load_full();
        let has_left = tokio::time::timeout(LOOK_UP, dialer.has_left(address));
        has_left.await.unwrap_or(false)
    }

    /// A connection keeps the global privileges of the moment of its login, while SHOW GRANTS
    /// tells today's. So grants that were not already known before the login take a second one.
    async fn open(&self) -> Result<ControlConnection, Error> {
        let known = self.last_grants.load_full();
        let first = self.open_once().await?;
        if known.as_deref() == Some(&first.grant_lines) {
            return Ok(first);
        }
        let Ok(mut second) = self.open_once().await else {
            // The server may have room for only one.
            return Ok(first);
        };
        // Should they have changed yet again, the next check sees a change.
        second.grant_lines.clone_from(&first.grant_lines);
        first.close().await;
        Ok(second)
    }

    async fn open_once(&self) -> Result<ControlConnection, Error> {
        let dialer = self.dialer.load_full();
        let previous = self.last_incarnation.load_full();
        let control =
            ControlConnection::open(dialer, &self.unanswered, previous.as_deref()).await?;
        self.last_incarnation
            .store(Some(Arc::new(control.incarnation.clone())));
        self.last_grants
            .store(Some(Arc::new(control.grant_lines.clone())));
        Ok(control)
    }
}

/// Whether a connection is still in step after this.
pub(super) fn survives<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Ok(_) | Err(Error::Refused(_)))
}

fn take_idle(place: &Place) -> Option<ControlConnection> {
    place.try_lock().ok()?.take()
}

async fn close(place: &Place) {
    if let Some(control) = take_idle(place) {
        control.close().await;
    }
}
