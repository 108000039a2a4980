//! Cancelling and sampling, over two connections that are kept open so that both still work when
//! the server is full. Cancels have one to themselves and never wait behind a slow sample, unless
//! the server has room for only one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::facts::Run;
use super::lane::Lane;
use super::{Error, MissingGrant, Need, Sample, Server, ServerFacts, within};

/// Between checks of the lanes, which also keep them from idling out.
const UPKEEP: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// For a login, a check or a sample.
const PATIENCE: Duration = Duration::from_secs(5);
/// A resolver that hangs must not keep working lanes from being checked.
const LOOK_UP: Duration = Duration::from_secs(1);
const UNKNOWN_THREAD: u16 = 1094;

/// How the last check of the server went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Connected,
    /// The server answers, but not to the control account. Clients may well get in.
    Refused(String),
    Unreachable(String),
}

/// A lane is taken out of its place while in use and put back only between two replies, so an
/// error, a timeout or a dropped future closes it rather than leaving it out of step.
type Place = Mutex<Option<Lane>>;

pub struct Control {
    server: Arc<Server>,
    cancel_wait: Duration,
    cancels: Place,
    samples: Place,
    /// Until the server has granted a second connection, samples go over the one that cancels.
    shares: AtomicBool,
    /// When the last finished check began.
    checked: Mutex<Option<Instant>>,
    facts: ArcSwapOption<ServerFacts>,
    health: ArcSwapOption<Health>,
    last_run: ArcSwapOption<Run>,
    last_grants: ArcSwapOption<Vec<String>>,
}

impl Control {
    /// Connects in the background, and again whenever need be, until the last handle is dropped.
    /// Await [`Control::refresh`] to know how the first attempt went.
    pub fn start(server: Arc<Server>, cancel_wait: Duration) -> Arc<Self> {
        let control = Arc::new(Self {
            server,
            cancel_wait,
            cancels: Place::default(),
            samples: Place::default(),
            shares: AtomicBool::new(true),
            checked: Mutex::default(),
            facts: ArcSwapOption::empty(),
            health: ArcSwapOption::empty(),
            last_run: ArcSwapOption::empty(),
            last_grants: ArcSwapOption::empty(),
        });
        tokio::spawn(keep_up(Arc::downgrade(&control)));
        control
    }

    /// The last that were read, or none if the server has never been reached.
    pub fn facts(&self) -> Option<Arc<ServerFacts>> {
        self.facts.load_full()
    }

    /// Since when the server has owed an answer or a greeting, and sent neither connection anything.
    pub fn unanswered_since(&self) -> Option<Instant> {
        *self.server.unanswered.lock()
    }

    pub fn health(&self) -> Health {
        let unknown = || Health::Unreachable("not connected yet".into());
        self.health
            .load()
            .as_deref()
            .cloned()
            .unwrap_or_else(unknown)
    }

    /// Goes by the last check, and gives a server that was never reached the benefit of the doubt.
    pub fn require(&self, need: Need) -> Result<(), MissingGrant> {
        self.facts()
            .map_or(Ok(()), |facts| facts.grants.require(need))
    }

    /// Checks the server now, so that a GRANT of a moment ago counts.
    pub async fn refresh(&self) -> Health {
        // A crowd of callers shares one check, so that cancels never queue behind a crowd.
        let asked = Instant::now();
        let mut checked = self.checked.lock().await;
        if *checked > Some(asked) {
            return self.health();
        }
        let began = Instant::now();
        let health = match self.check(&self.cancels).await {
            Ok(facts) => {
                self.learn(facts);
                Health::Connected
            }
            Err(error @ (Error::Refused { .. } | Error::Login(_))) => {
                Health::Refused(error.to_string())
            }
            Err(error) => Health::Unreachable(error.to_string()),
        };
        if self.health.swap(Some(Arc::new(health.clone()))).as_deref() != Some(&health) {
            let server = &self.server.backend().endpoint;
            match &health {
                Health::Connected => tracing::info!(%server, "control connection is up"),
                Health::Refused(cause) | Health::Unreachable(cause) => {
                    tracing::warn!(%server, cause, "control connection is down");
                }
            }
        }
        *checked = Some(began);
        health
    }

    /// Stops what connection `id` is running, and returns once the server has acknowledged that,
    /// or within `limits.cancel_wait`. `opened` is when that connection was made.
    pub async fn cancel(&self, id: u32, opened: Instant) -> Result<(), Error> {
        let asked = Instant::now();
        let attempt = |place| self.cancel_on(place, id, opened, asked);
        within(self.cancel_wait, async {
            // A lane may have died since its last check, and the server may have no room for a
            // new one. Sending a cancel twice does no harm.
            let mut outcome = attempt(&self.cancels).await;
            for place in [&self.cancels, &self.samples] {
                if matches!(outcome, Err(Error::Io(_) | Error::Down)) {
                    match attempt(place).await {
                        // Finding no lane says nothing of a cancel that was already sent.
                        Err(Error::Down) => {}
                        retried => outcome = retried,
                    }
                }
            }
            outcome
        })
        .await
    }

    /// The usage of those connections that the server still has and shows.
    pub async fn sample(&self, ids: &[u32]) -> Result<Vec<Sample>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        within(PATIENCE, async {
            let mut place = self.samples.lock().await;
            if place.is_none() && self.shares.load(Relaxed) {
                drop(place);
                place = self.cancels.lock().await;
            }
            let mut lane = place.take().ok_or(Error::Down)?;
            let samples = lane.sample(ids).await;
            *place = survives(&samples).then_some(lane);
            samples
        })
        .await
    }

    /// Logs in and out once, which makes the server forget the bad handshakes of this host.
    pub async fn clear_connect_errors(&self) {
        if let Ok(connection) = within(PATIENCE, Connection::open(&self.server)).await {
            connection.close().await;
        }
    }

    /// Logs out.
    pub async fn close(&self) {
        for place in [&self.cancels, &self.samples] {
            if let Some(lane) = place.try_lock().ok().and_then(|mut place| place.take()) {
                lane.connection.close().await;
            }
        }
    }

    async fn cancel_on(
        &self,
        place: &Place,
        id: u32,
        opened: Instant,
        asked: Instant,
    ) -> Result<(), Error> {
        let mut place = place.lock().await;
        let mut lane = match place.take() {
            Some(lane) => lane,
            None => self.open().await.map_err(|_| Error::Down)?,
        };
        if !lane.run.has_session(opened, asked) {
            *place = Some(lane);
            return Err(Error::Restarted);
        }
        let statement = self.server.backend().cancel_statement.for_connection(id);
        let answer = lane.connection.query(&statement).await;
        *place = survives(&answer).then_some(lane);
        match answer {
            Ok(_)
            | Err(Error::Refused {
                code: UNKNOWN_THREAD,
                ..
            }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Makes sure that `place` holds a working lane with today's grants.
    async fn check(&self, place: &Place) -> Result<ServerFacts, Error> {
        within(PATIENCE, async {
            // Looked up before the lane is taken, since a slow resolver must not delay a cancel.
            let address = place
                .lock()
                .await
                .as_ref()
                .and_then(|lane| lane.connection.address);
            let moved = match address {
                Some(address) => tokio::time::timeout(LOOK_UP, self.server.has_left(address))
                    .await
                    .unwrap_or(false),
                None => false,
            };
            let mut place = place.lock().await;
            if let Some(mut lane) = place.take()
                && let Ok(regranted) = lane.grants_changed().await
            {
                // A change of global privileges reaches only new connections, and after a
                // failover by DNS this one would go on cancelling on the old server.
                if !moved && !regranted {
                    let facts = lane.facts().await?;
                    *place = Some(lane);
                    return Ok(facts);
                }
                lane.connection.close().await;
            }
            let mut lane = self.open().await?;
            let facts = lane.facts().await?;
            *place = Some(lane);
            Ok(facts)
        })
        .await
    }

    /// A connection keeps the global privileges of the moment of its login, while SHOW GRANTS
    /// tells today's. So grants that were not already known before the login take a second one.
    async fn open(&self) -> Result<Lane, Error> {
        let known = self.last_grants.load_full();
        let lane = self.log_in().await?;
        if known.as_deref() == Some(&lane.grant_lines) {
            return Ok(lane);
        }
        let Ok(mut second) = self.log_in().await else {
            // The server may have room for only one.
            return Ok(lane);
        };
        // Should they have changed yet again, the next check sees a change.
        second.grant_lines = lane.grant_lines;
        lane.connection.close().await;
        Ok(second)
    }

    async fn log_in(&self) -> Result<Lane, Error> {
        let lane = Lane::open(&self.server, self.last_run.load_full().as_deref()).await?;
        self.last_run.store(Some(Arc::new(lane.run.clone())));
        self.last_grants
            .store(Some(Arc::new(lane.grant_lines.clone())));
        Ok(lane)
    }

    fn learn(&self, facts: ServerFacts) {
        let facts = Arc::new(facts);
        let before = self.facts.swap(Some(facts.clone()));
        if before.is_none_or(|before| before.grants != facts.grants) {
            for missing in &facts.grants.missing {
                tracing::warn!("{missing}");
            }
        }
    }
}

/// An error from the server is a whole reply, so the connection is still in step.
fn survives<T>(outcome: &Result<T, Error>) -> bool {
    matches!(outcome, Ok(_) | Err(Error::Refused { .. }))
}

async fn keep_up(control: Weak<Control>) {
    while let Some(control) = control.upgrade() {
        let pause = match control.refresh().await {
            Health::Connected => {
                let checked = control.check(&control.samples).await;
                control
                    .shares
                    .store(matches!(checked, Err(Error::Refused { .. })), Relaxed);
                if let Err(error) = checked {
                    tracing::debug!(%error, "sampling has no connection of its own");
                }
                UPKEEP
            }
            Health::Refused(_) => UPKEEP,
            Health::Unreachable(_) => RETRY,
        };
        drop(control);
        tokio::time::sleep(pause).await;
    }
}
