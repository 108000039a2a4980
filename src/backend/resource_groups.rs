//! MySQL's resource groups: moving a running thread to one, and back.
//!
//! `SET RESOURCE GROUP` can wait for a lock on the group's name, so this has a control connection of
//! its own, opened on first use. Every move names its thread with `FOR`: when the form without it
//! fails, the server leaks that lock, and nobody can use the group until a restart.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::connection::{ServerConnection, ServerThread, number};
use super::control_connection::ControlConnection;
use super::control_pool::{ControlPool, PATIENCE, survives};
use super::error::{Error, ErrorReply, within};
use super::facts::ServerFacts;
use super::grants::{Need, quote_account};
use crate::sql::Flavor;

/// Where every thread begins, and what the server puts it back in when its connection ends.
const DEFAULT_GROUP: &str = "USR_default";
/// Between two looks at a thread that has been told to end.
const POLL: Duration = Duration::from_millis(10);

const UNKNOWN_THREAD: u16 = 1094;
const NO_SUCH_GROUP: u16 = 3651;
const GROUP_DISABLED: u16 = 3657;
const INVALID_THREAD: u16 = 3660;
const BIND_FAILED: u16 = 3661;

/// Why no thread is moved to a group.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupUnusable {
    #[error("only MySQL 8 and later has resource groups")]
    Unsupported,
    #[error("the control account cannot move threads; {0}")]
    NoGrant(String),
    #[error(
        "the server has no such group; run: CREATE RESOURCE GROUP {0} TYPE = USER THREAD_PRIORITY = 5"
    )]
    Missing(String),
    #[error("it is disabled; run: ALTER RESOURCE GROUP {0} ENABLE")]
    Disabled(String),
    #[error(
        "it has THREAD_PRIORITY 0 and every CPU, so it would change nothing; \
         mysqld ignores a priority unless it has CAP_SYS_NICE"
    )]
    NoEffect,
    #[error("mysqld ignores its THREAD_PRIORITY; give mysqld CAP_SYS_NICE")]
    PriorityIgnored,
    #[error(
        "mysqld can lower a thread's priority but not raise it again; give mysqld CAP_SYS_NICE"
    )]
    NoWayBack,
    #[error("it cannot be tried: {0}")]
    Untried(String),
}

/// A thread that may be moved, and the group to put it back in.
pub struct Origin {
    thread: ServerThread,
    /// The performance schema's, which is not the connection's.
    thread_id: u64,
    group: String,
}

pub struct ResourceGroups {
    pool: Arc<ControlPool>,
    mover: Mutex<Mover>,
    verdicts: parking_lot::Mutex<HashMap<String, Result<(), GroupUnusable>>>,
}

#[derive(Default)]
struct Mover {
    /// Out of its place while in use, so that an error or a timeout closes it.
    prover: Option<Prover>,
    /// A connection whose move was not answered, and may yet land; and when it was sent.
    unanswered: Option<(ServerThread, Instant)>,
}

struct Prover {
    control: ControlConnection,
    /// The groups that its own thread has been to and come back from, as they then were.
    proven: Vec<Group>,
    /// It did not come back. It stays open, or the server would hand that thread to a client.
    is_stranded: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Group {
    name: String,
    is_enabled: bool,
    cpus: String,
    /// A niceness: the higher, the slower.
    priority: u64,
}

impl ResourceGroups {
    pub(super) fn new(pool: Arc<ControlPool>) -> Self {
        Self {
            pool,
            mover: Mutex::default(),
            verdicts: Default::default(),
        }
    }

    /// What the last [check](Self::check) found, if it included this group.
    pub fn verdict(&self, name: &str) -> Option<Result<(), GroupUnusable>> {
        self.verdicts.lock().get(name).cloned()
    }

    pub fn is_any_usable(&self) -> bool {
        self.verdicts.lock().values().any(Result::is_ok)
    }

    /// Finds out which of `names` can be used, by taking the control connection's own thread there
    /// and back.
    pub async fn check(&self, names: &[&str], facts: Option<&ServerFacts>) {
        // After a failover by DNS, this connection would move the threads of the old server.
        let address = self
            .mover
            .lock()
            .await
            .prover
            .as_ref()
            .and_then(|it| it.control.address);
        if self.pool.has_left(address).await {
            self.mover.lock().await.prover = None;
        }
        let mut verdicts = HashMap::new();
        for &name in names {
            let verdict = self.check_one(name, facts).await;
            if self.verdict(name).as_ref() != Some(&verdict) {
                match &verdict {
                    Ok(()) => tracing::info!(name, "server_resource_group is in use"),
                    Err(cause) => {
                        tracing::warn!(name, %cause, "server_resource_group is not in use")
                    }
                }
            }
            verdicts.insert(name.to_owned(), verdict);
        }
        *self.verdicts.lock() = verdicts;
    }

    /// Where `thread` is now. `None` if it should stay there: it has gone, its session has chosen a
    /// group that is no faster than `name`, or the way to `name` and back is not proven.
    pub async fn origin(&self, thread: ServerThread, name: &str) -> Result<Option<Origin>, Error> {
        self.with_prover(async |prover, _| {
            let target = prover.proven.iter().find(|it| it.is_named(name));
            let Some(target) = target.filter(|_| prover.can_reach(thread)).cloned() else {
                return Ok(None);
            };
            let connection = &mut prover.control.connection;
            let Some(origin) = locate(connection, thread).await? else {
                return Ok(None);
            };
            if origin.group == DEFAULT_GROUP {
                return Ok(Some(origin));
            }
            let groups = user_groups(connection).await?;
            let own = groups.iter().find(|it| it.is_named(&origin.group));
            let is_faster = own.is_some_and(|it| it.is_enabled && it.priority < target.priority);
            Ok(is_faster.then_some(origin))
        })
        .await
    }

    /// Says whether the thread was moved. After an error it may have been.
    pub async fn assign(&self, origin: &Origin, name: &str) -> Result<bool, Error> {
        self.with_prover(async |prover, unanswered| {
            let is_proven = prover.proven.iter().any(|it| it.is_named(name));
            if !is_proven || !prover.can_reach(origin.thread) {
                return Ok(false);
            }
            let outcome = prover.assign(origin, name, unanswered).await;
            // The next would fail too, perhaps slowly, and hold up the threads on their way back.
            if code(&outcome).is_some_and(|code| code != INVALID_THREAD) {
                prover.proven.retain(|it| !it.is_named(name));
            }
            outcome.map(|()| true)
        })
        .await
    }

    /// Once this has succeeded the thread is back or gone, and no earlier move can land on it.
    pub async fn restore(&self, origin: &Origin) -> Result<(), Error> {
        self.with_prover(async |prover, unanswered| {
            if !prover.can_reach(origin.thread) {
                return Err(Error::Restarted);
            }
            let mut outcome = prover.assign(origin, &origin.group, unanswered).await;
            if matches!(code(&outcome), Some(NO_SUCH_GROUP | GROUP_DISABLED)) {
                outcome = prover.assign(origin, DEFAULT_GROUP, unanswered).await;
            }
            if code(&outcome) == Some(INVALID_THREAD) {
                Ok(())
            } else {
                outcome
            }
        })
        .await
    }

    /// Logs out. The next call logs in again.
    pub async fn close(&self) {
        let idle = self
            .mover
            .try_lock()
            .ok()
            .and_then(|mut it| it.prover.take());
        if let Some(prover) = idle {
            prover.control.close().await;
        }
    }

    async fn check_one(
        &self,
        name: &str,
        facts: Option<&ServerFacts>,
    ) -> Result<(), GroupUnusable> {
        let untried = |error: Error| GroupUnusable::Untried(error.to_string());
        let facts = facts.ok_or_else(|| untried(Error::Down))?;
        if facts.flavor == Flavor::MariaDb || facts.version.starts_with("5.") {
            return Err(GroupUnusable::Unsupported);
        }
        let samples = facts.grants.require(Need::Sample);
        samples.map_err(|missing| GroupUnusable::NoGrant(missing.remedy))?;
        let proof = self.with_prover(async |prover, _| prover.prove(name, &facts.account).await);
        let verdict = proof.await.map_err(untried)?;
        if let Err(GroupUnusable::NoGrant(_)) = verdict {
            // A global privilege may reach only new connections.
            self.close().await;
        }
        verdict
    }

    async fn with_prover<T>(
        &self,
        work: impl AsyncFnOnce(&mut Prover, &mut Option<(ServerThread, Instant)>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mover = &mut *self.mover.lock().await;
        within(PATIENCE, async {
            let mut prover = match mover.prover.take() {
                Some(prover) => prover,
                None => self.open().await?,
            };
            if let Some((carrier, sent)) = mover.unanswered {
                prover.end_thread(carrier, sent).await?;
                mover.unanswered = None;
            }
            let outcome = work(&mut prover, &mut mover.unanswered).await;
            let is_in_step = survives(&outcome) || matches!(outcome, Err(Error::Restarted));
            mover.prover = is_in_step.then_some(prover);
            outcome
        })
        .await
    }

    async fn open(&self) -> Result<Prover, Error> {
        let place = Arc::new(Mutex::new(None)).lock_owned().await;
        let mut control = self.pool.fill(place).await?.take().ok_or(Error::Down)?;
        // A statement with a RESOURCE_GROUP hint holds the group's name for as long as it runs.
        control
            .connection
            .query("SET SESSION lock_wait_timeout = 1")
            .await??;
        Ok(Prover {
            control,
            proven: Vec::new(),
            is_stranded: false,
        })
    }
}

impl Prover {
    fn can_reach(&self, thread: ServerThread) -> bool {
        self.control
            .incarnation
            .has_session(thread.opened, Instant::now())
    }

    async fn prove(
        &mut self,
        name: &str,
        account: &str,
    ) -> Result<Result<(), GroupUnusable>, Error> {
        let connection = &mut self.control.connection;
        let groups = user_groups(connection).await?;
        self.proven.retain(|proven| groups.contains(proven));
        let find = |name| groups.iter().find(|it| it.is_named(name));
        // Without the grant, the server lists no group.
        let Some(default) = find(DEFAULT_GROUP) else {
            let grant = format!(
                "run: GRANT RESOURCE_GROUP_USER ON *.* TO {}",
                quote_account(account)
            );
            return Ok(Err(GroupUnusable::NoGrant(grant)));
        };
        let group = match find(name) {
            _ if self.is_stranded => return Ok(Err(GroupUnusable::NoWayBack)),
            None => return Ok(Err(GroupUnusable::Missing(quote_name(name)))),
            Some(it) if !it.is_enabled => {
                return Ok(Err(GroupUnusable::Disabled(quote_name(name))));
            }
            Some(it) if it.priority == 0 && it.cpus == default.cpus => {
                return Ok(Err(GroupUnusable::NoEffect));
            }
            Some(it) if self.proven.contains(it) => return Ok(Ok(())),
            Some(it) => it,
        };
        let own = locate(connection, connection.thread())
            .await?
            .ok_or(Error::Down)?;
        self.assign(&own, name, &mut None).await?;
        let warnings = self.control.connection.query("SHOW WARNINGS").await??;
        let back = self.assign(&own, DEFAULT_GROUP, &mut None).await;
        // The same code also stands for a lock that was busy.
        if matches!(&back, Err(Error::Refused(it)) if it.code == BIND_FAILED && it.message.contains("Failed to apply"))
        {
            self.is_stranded = true;
            return Ok(Err(GroupUnusable::NoWayBack));
        }
        back?;
        if !warnings.is_empty() {
            return Ok(Err(GroupUnusable::PriorityIgnored));
        }
        self.proven.push(group.clone());
        Ok(Ok(()))
    }

    async fn assign(
        &mut self,
        origin: &Origin,
        name: &str,
        unanswered: &mut Option<(ServerThread, Instant)>,
    ) -> Result<(), Error> {
        let connection = &mut self.control.connection;
        *unanswered = Some((connection.thread(), Instant::now()));
        let sql = format!(
            "SET RESOURCE GROUP {} FOR {}",
            quote_name(name),
            origin.thread_id
        );
        let answer = connection.query(&sql).await?;
        *unanswered = None;
        Ok(answer.map(drop)?)
    }

    /// Returns once an earlier connection of the control account is gone from the server.
    async fn end_thread(&mut self, thread: ServerThread, alive: Instant) -> Result<(), Error> {
        while self.control.incarnation.has_session(thread.opened, alive) {
            let kill = format!("KILL CONNECTION {}", thread.id);
            match self.control.connection.query(&kill).await? {
                Err(ErrorReply {
                    code: UNKNOWN_THREAD,
                    ..
                }) => break,
                answer => drop(answer?),
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}

impl Group {
    fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }
}

async fn user_groups(connection: &mut ServerConnection) -> Result<Vec<Group>, Error> {
    let sql = "SELECT RESOURCE_GROUP_NAME, RESOURCE_GROUP_ENABLED, VCPU_IDS, THREAD_PRIORITY \
               FROM information_schema.RESOURCE_GROUPS WHERE RESOURCE_GROUP_TYPE = 'USER'";
    let rows = connection.query(sql).await??.into_iter();
    let groups = rows.filter_map(|row| {
        let [name, enabled, cpus, priority] = row.try_into().ok()?;
        Some(Group {
            name,
            is_enabled: enabled == "1",
            cpus,
            priority: priority.parse().ok()?,
        })
    });
    Ok(groups.collect())
}

async fn locate(
    connection: &mut ServerConnection,
    thread: ServerThread,
) -> Result<Option<Origin>, Error> {
    let sql = format!(
        "SELECT THREAD_ID, RESOURCE_GROUP FROM performance_schema.threads WHERE PROCESSLIST_ID = {}",
        thread.id
    );
    let row = connection.query(&sql).await??.pop();
    let Some([thread_id, group]) = row.and_then(|row| <[String; 2]>::try_from(row).ok()) else {
        return Ok(None);
    };
    Ok(Some(Origin {
        thread,
        thread_id: number(&thread_id)?,
        group,
    }))
}

fn code(outcome: &Result<(), Error>) -> Option<u16> {
    match outcome {
        Err(Error::Refused(reply)) => Some(reply.code),
        _ => None,
    }
}

fn quote_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
