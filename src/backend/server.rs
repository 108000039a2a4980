//! One server, as the rest of the proxy sees it.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use tokio::sync::Mutex;

use super::cancel::cancel;
use super::connection::{Dialled, Row, ServerConnection, ServerThread};
use super::control_pool::{ControlPool, PATIENCE, survives};
use super::dialer::Dialer;
use super::error::{Error, within};
use super::facts::ServerFacts;
use super::grants::{MissingGrant, Need, quote_account};
use super::lock_waits::{LockWaits, SharedReader, WaitsUnseen};
use super::resource_groups::ResourceGroups;
use super::sample::{Activity, Sample};
use super::tables::{BaseTables, TableName};
use crate::config::Limits;
use crate::net::{Fault, Party};
use crate::sql::Dialect;

/// Between checks of the control connections, which also keep them from idling out.
const UPKEEP: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(500);
/// A cancel waits for the look-up of its statement's tables.
const TABLE_LOOK_UP: Duration = Duration::from_millis(300);

/// How the last check of the server went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Connected,
    /// The server answers, but not to the control account. Clients may well get in.
    Refused(String),
    Unreachable(String),
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Connected => f.write_str("connected"),
            Self::Refused(why) => write!(f, "refuses the control account: {why}"),
            Self::Unreachable(why) => write!(f, "unreachable: {why}"),
        }
    }
}

pub struct Backend {
    pool: Arc<ControlPool>,
    cancel_wait: Duration,
    /// When the last finished check began.
    checked: Mutex<Option<Instant>>,
    facts: ArcSwapOption<ServerFacts>,
    health: ArcSwapOption<Health>,
    base_tables: Arc<BaseTables>,
    lock_waits: SharedReader,
    resource_groups: ResourceGroups,
}

impl Backend {
    /// Connects in the background, and again whenever need be, until the last handle is dropped.
    /// Await [`Backend::refresh`] to know how the first attempt went.
    pub fn start(dialer: Dialer, cancel_wait: Duration) -> Arc<Self> {
        let pool = Arc::new(ControlPool::new(dialer));
        let backend = Arc::new(Self {
            resource_groups: ResourceGroups::new(Arc::clone(&pool)),
            pool,
            cancel_wait,
            checked: Mutex::default(),
            facts: ArcSwapOption::empty(),
            health: ArcSwapOption::empty(),
            base_tables: Arc::default(),
            lock_waits: SharedReader::default(),
        });
        tokio::spawn(keep_up(Arc::downgrade(&backend)));
        backend
    }

    /// Takes up a new password, CA and key, for the connections that are made from now on.
    pub fn reload(&self, dialer: Dialer) {
        self.pool.dialer.store(Arc::new(dialer));
    }

    /// Connects on behalf of `client`, which reached the proxy at `local`. The caller bounds the wait.
    pub async fn dial(
        &self,
        client: SocketAddr,
        local: SocketAddr,
        limits: &Limits,
    ) -> Result<Dialled, Fault> {
        let dialer = self.pool.dialer.load_full();
        let unreachable = |error| Party::Server.fault(format!("cannot reach the server: {error}"));
        let stream = dialer.connect(Some((client, local))).await;
        ServerConnection::open(dialer, stream.map_err(unreachable)?, limits, None).await
    }

    /// The last that were read, or none if the server has never been reached.
    pub fn facts(&self) -> Option<Arc<ServerFacts>> {
        self.facts.load_full()
    }

    /// By the server's true release, where the control connection has found that.
    pub fn dialect_of(&self, connection: &ServerConnection) -> Dialect {
        let mut dialect = connection.dialect();
        if let Some(facts) = self
            .facts()
            .filter(|it| connection.shows_version(&it.version))
        {
            dialect.set_release(&facts.release);
        }
        dialect
    }

    /// Since when the server has owed an answer or a greeting, and sent no control connection anything.
    pub fn unanswered_since(&self) -> Option<Instant> {
        *self.pool.unanswered.lock()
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
        let health = match self.pool.check_cancels().await {
            Ok(facts) => {
                self.learn(facts);
                Health::Connected
            }
            Err(error @ (Error::Refused(_) | Error::Login(_))) => {
                Health::Refused(error.to_string())
            }
            Err(error) => Health::Unreachable(error.to_string()),
        };
        if self.health.swap(Some(Arc::new(health.clone()))).as_deref() != Some(&health) {
            let server = &self.pool.dialer.load().url.endpoint;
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

    /// Stops what `thread` is running, and ends within `limits.cancel_wait` however many other calls
    /// are under way. `wanted` is asked just before each KILL is written; if it says no, none is.
    ///
    /// Unless the error says that it [may still land](Error::may_still_land), no KILL of this call
    /// can take effect after it has returned.
    pub async fn cancel(
        &self,
        thread: ServerThread,
        wanted: impl Fn() -> bool,
    ) -> Result<(), Error> {
        cancel(&self.pool, thread, self.cancel_wait, wanted).await
    }

    /// The usage of those connections that the server still has and shows.
    pub async fn sample(&self, ids: &[u32]) -> Result<Vec<Sample>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let mut samples = within(PATIENCE, async {
            let mut place = self.pool.for_reading().await;
            let mut control = place.take().ok_or(Error::Down)?;
            let samples = control.sample(ids).await;
            *place = survives(&samples).then_some(control);
            samples
        })
        .await?;
        // A wait for a row does not show in a thread's state. Where it cannot be seen, it counts as work.
        let is_busy = |sample: &Sample| sample.activity == Activity::Busy;
        if samples.iter().any(is_busy)
            && let Ok(facts) = self.facts_for_lock_waits()
            && let Some(reading) = self.lock_waits.recent(&self.pool, facts).await
        {
            for sample in samples.iter_mut().filter(|sample| is_busy(sample)) {
                if reading.wait_of(sample.id).is_some() {
                    sample.activity = Activity::LockWait;
                }
            }
        }
        Ok(samples)
    }

    /// Who waits for whom. Callers share a reading for 80 ms. The next may take up to 180 ms to
    /// come while rows are awaited, and up to 2 s on a server that answers slowly.
    pub async fn lock_waits(&self) -> Result<Arc<LockWaits>, WaitsUnseen> {
        let facts = self.facts_for_lock_waits()?;
        self.lock_waits.fresh(&self.pool, facts).await
    }

    /// Goes by the last check of the server and the last reading.
    pub fn sees_lock_waits(&self) -> Result<(), WaitsUnseen> {
        self.facts_for_lock_waits()?;
        self.lock_waits.last_failure().map_or(Ok(()), Err)
    }

    pub fn resource_groups(&self) -> &ResourceGroups {
        &self.resource_groups
    }

    /// For how long a session's next statement waits for what the proxy does to its thread.
    pub fn cancel_wait(&self) -> Duration {
        self.cancel_wait
    }

    /// Whether a sample would show this thread, if it is there.
    pub fn would_show(&self, thread: ServerThread) -> bool {
        let incarnation = self.pool.last_incarnation.load();
        self.facts()
            .is_some_and(|facts| facts.grants.sees_all_threads)
            && incarnation
                .as_ref()
                .is_some_and(|it| it.has_session(thread.opened, Instant::now()))
    }

    /// Whether each `(database, table)` is known to be a base table and no view. It takes at most
    /// 300 ms, and gives `None` if the server has not answered by then.
    pub async fn are_base_tables(
        &self,
        tables: &[(impl AsRef<str>, impl AsRef<str>)],
    ) -> Option<bool> {
        let facts = self.facts()?;
        let names: Vec<_> = tables
            .iter()
            .map(|(database, table)| TableName::new(database.as_ref(), table.as_ref(), &facts))
            .filter(|name| !name.is_built_in(facts.flavor))
            .collect();
        if !names.iter().all(TableName::is_valid) {
            return Some(false);
        }
        if let Some(known) = self.base_tables.recall(&names) {
            return Some(known);
        }
        let look_up = within(TABLE_LOOK_UP, self.look_up_tables(names, facts));
        look_up.await.ok()
    }

    /// Runs a short query over a control connection.
    pub async fn ask(&self, sql: String) -> Result<Vec<Row>, Error> {
        let mut place = self.pool.for_reading().await;
        let mut control = place.take().ok_or(Error::Down)?;
        // A task of its own, so that a caller that gives up costs no connection.
        let asking = tokio::spawn(within(PATIENCE, async move {
            let answer = control.connection.query(&sql).await?.map_err(Error::from);
            *place = Some(control);
            answer
        }));
        asking.await.unwrap_or(Err(Error::Down))
    }

    /// For a connection that the server has just closed: whether that was because it stopped, and
    /// not a KILL or a timeout.
    pub async fn has_stopped_under(&self, thread: ServerThread) -> bool {
        // A server that shuts down does not close all its connections at once.
        tokio::time::sleep(RETRY / 2).await;
        if matches!(self.refresh().await, Health::Unreachable(_)) {
            return true;
        }
        let incarnation = self.pool.last_incarnation.load();
        incarnation
            .as_ref()
            .is_some_and(|it| it.began_after(thread.opened))
    }

    /// Logs in and out once, which makes the server forget the bad handshakes of this host.
    pub async fn clear_connect_errors(&self) {
        self.pool.clear_connect_errors().await;
    }

    /// Logs the control connections out.
    pub async fn close(&self) {
        self.resource_groups.close().await;
        self.pool.close().await;
    }

    fn facts_for_lock_waits(&self) -> Result<Arc<ServerFacts>, WaitsUnseen> {
        if let Health::Refused(cause) | Health::Unreachable(cause) = self.health() {
            return Err(WaitsUnseen::Down(cause));
        }
        let facts = self.facts();
        let facts = facts.ok_or_else(|| WaitsUnseen::Down("not connected yet".into()))?;
        if !facts.grants.sees_all_threads {
            let grant = format!("GRANT PROCESS ON *.* TO {}", quote_account(&facts.account));
            return Err(WaitsUnseen::NoGrant(grant));
        }
        Ok(facts)
    }

    async fn look_up_tables(
        &self,
        names: Vec<TableName>,
        facts: Arc<ServerFacts>,
    ) -> Result<bool, Error> {
        let mut place = self.pool.for_reading().await;
        if let Some(known) = self.base_tables.recall(&names) {
            return Ok(known);
        }
        let mut control = place.take().ok_or(Error::Down)?;
        let base_tables = Arc::clone(&self.base_tables);
        // A task of its own, so that a slow answer costs no connection and serves the next caller.
        let asking = tokio::spawn(within(PATIENCE, async move {
            let answer = base_tables.ask(&mut control.connection, &facts, &names);
            let answer = answer.await;
            *place = survives(&answer).then_some(control);
            answer
        }));
        asking.await.unwrap_or(Err(Error::Down))
    }

    fn learn(&self, facts: ServerFacts) {
        let facts = Arc::new(facts);
        let before = self.facts.swap(Some(facts.clone()));
        if before.is_none_or(|before| before.grants != facts.grants) {
            for missing in &facts.grants.missing {
                let server = &self.pool.dialer.load().url.endpoint;
                tracing::warn!(%server, "{missing}");
            }
        }
    }
}

async fn keep_up(backend: Weak<Backend>) {
    while let Some(backend) = backend.upgrade() {
        let pause = match backend.refresh().await {
            Health::Connected => {
                backend.pool.check_samples().await;
                UPKEEP
            }
            Health::Refused(_) => UPKEEP,
            Health::Unreachable(_) => RETRY,
        };
        drop(backend);
        tokio::time::sleep(pause).await;
    }
}
