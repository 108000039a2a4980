//! Takes a session to the server on which its query is to run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::movable::is_xa;
use super::mover::{Mover, Reason};
use super::wait::{Halt, Wait};
use crate::admission::{Itinerary, ParsedStatement, Refusal};
use crate::backend::Replica;
use crate::groups::{ReadYourWrites, ReplicaPolicy};
use crate::pool::{Detour, Pin, ResumeError, ServerPool, names_base_tables};
use crate::sql::{Class, Effect, Flavor, SessionUse};
use crate::wire::Status;

/// How long a read waits for a replica to get its account's last write.
const CATCH_UP: Duration = Duration::from_millis(20);
/// How long a read that could run on the primary waits for a replica's connection.
const CONNECT: Duration = Duration::from_secs(1);
/// Between two looks for a replica, by a statement that can run nowhere else.
const RETRY: Duration = Duration::from_millis(50);
/// A move costs more than an uneven load, so a session leaves its replica only for one that runs this
/// many statements fewer, and no more often than this.
const IMBALANCE: usize = 2;
const SETTLED: Duration = Duration::from_millis(100);

pub(super) struct Router<'a, 'b> {
    pub mover: &'a mut Mover<'b>,
    pub itinerary: &'a Itinerary,
    pub wait: &'a Wait<'a>,
    /// The whole packet.
    pub payload: &'a [u8],
}

/// Which replicas are fresh enough for one read.
struct Requirement<'a> {
    policy: &'a ReplicaPolicy,
    made: Instant,
    fresh_as_of: Option<Instant>,
    /// The replica of the session's last read. Any other must have all that this can have shown.
    last_read: Option<(Arc<ServerPool>, Instant)>,
    /// The only one that the session can use.
    pinned_to: Option<Arc<ServerPool>>,
}

impl Router<'_, '_> {
    /// Says why the query runs on the primary although its group has replicas.
    pub async fn route(&mut self) -> Result<Option<Detour>, Halt> {
        let policy = self
            .itinerary
            .replica_route
            .as_ref()
            .and_then(|it| it.replicas());
        let is_bound = self.mover.state.in_transaction() && !self.mover.movable.has_only_opened();
        if self.mover.replica().is_some() && (is_bound || self.may_stay(policy)) {
            return self.check_for_replica().await.map(|()| None);
        }
        if self
            .statements()
            .iter()
            .any(|it| it.shape().class != Class::Control)
            && (policy.is_some() || self.mover.movable.travel.is_some())
        {
            self.mover.movable.travel().is_replica_only = policy.is_some_and(|it| it.is_only);
        }
        let detour = match policy {
            Some(policy) if policy.is_only => {
                self.check_for_replica().await?;
                return self.insist_on_replica(policy).await.map(|()| None);
            }
            Some(policy) if self.is_work() => match self.try_replica(policy).await? {
                None => return Ok(None),
                detour => detour,
            },
            _ => None,
        };
        self.wait_its_turn().await?;
        self.mover.go_to_primary(self.wait, false).await?;
        Ok(detour)
    }

    fn statements(&self) -> &[ParsedStatement] {
        &self.itinerary.statements
    }

    fn is_work(&self) -> bool {
        self.statements()
            .iter()
            .any(|it| it.shape().class == Class::Work)
    }

    /// A new session may have one of the connections that are kept for logins, and must not work on it.
    async fn wait_its_turn(&mut self) -> Result<(), Halt> {
        // A transaction would pin it there.
        let begins = self
            .statements()
            .iter()
            .any(|it| it.effect == Effect::Begin);
        let is_first_work = (self.is_work() || begins)
            && !std::mem::replace(&mut self.mover.movable.may_work, true);
        if is_first_work
            && self
                .mover
                .connections
                .lease
                .as_ref()
                .is_some_and(|it| it.is_over_work_bound())
        {
            let _ = self.mover.park(Reason::Others).await?;
        }
        Ok(())
    }

    /// Whether a query that has no need of a replica may run on the one that the session is on.
    fn may_stay(&self, policy: Option<&ReplicaPolicy>) -> bool {
        let is_replica_only = self
            .mover
            .movable
            .travel
            .as_ref()
            .is_some_and(|it| it.is_replica_only);
        let may_stay = |statement: &ParsedStatement| {
            let shape = statement.shape();
            let reads_leftovers =
                shape.session.intersects(SessionUse::LEFTOVERS) && shape.is_plain_read();
            match shape.class {
                _ if reads_leftovers && shape.tables.is_empty() => true,
                Class::Control if is_replica_only => !shape
                    .session
                    .intersects(SessionUse::SETS_ACCESS_MODE | SessionUse::KILL),
                Class::Control => statement.effect == Effect::End && !is_xa(statement),
                Class::Trivial => {
                    policy.is_some_and(|it| !it.is_only) && Detour::of(&statement.pattern).is_none()
                }
                Class::Work => false,
            }
        };
        let is_in_use = self
            .mover
            .replica()
            .and_then(|it| it.replica.as_ref())
            .is_some_and(|it| it.fresh_as_of().is_some());
        is_in_use && self.statements().iter().all(may_stay)
    }

    /// The server refuses a write in a read-only session. This refuses what could make it another.
    async fn check_for_replica(&mut self) -> Result<(), Halt> {
        let primary = &self.mover.shared.pools.primary.backend;
        let mut has_no_view = true;
        for statement in &self.itinerary.statements {
            let (shape, text) = (
                statement.shape(),
                statement.pattern.text_with_names().to_ascii_lowercase(),
            );
            let sets_own = shape.session.contains(SessionUse::SET)
                && !text.contains("global")
                && !text.contains("persist");
            let is_allowed = (shape.read_only || shape.class == Class::Control || sets_own)
                && !shape.is_program
                && !shape
                    .session
                    .intersects(SessionUse::SETS_ACCESS_MODE | SessionUse::KILL);
            // Stored code could lift the mode for the statements behind it.
            if !is_allowed || !has_no_view {
                return Err(Refusal::NotARead.into());
            }
            has_no_view = shape.class == Class::Control
                || (!shape.calls_stored_function
                    && names_base_tables(&statement.pattern, primary).await);
        }
        // A pattern does not show MariaDB's `SET STATEMENT … FOR`.
        let names_mode = || {
            self.payload
                .windows(9)
                .any(|it| it.eq_ignore_ascii_case(b"read_only"))
        };
        if !has_no_view && self.mover.state.dialect.flavor() == Flavor::MariaDb && names_mode() {
            return Err(Refusal::NotARead.into());
        }
        self.mover.movable.travel().has_no_view = has_no_view;
        Ok(())
    }

    /// `None` if the session is then on a replica.
    async fn try_replica(&mut self, policy: &ReplicaPolicy) -> Result<Option<Detour>, Halt> {
        let [statement] = &self.itinerary.statements[..] else {
            return Ok(Some(Detour::Packet));
        };
        if let Some(detour) = Detour::of(&statement.pattern) {
            return Ok(Some(detour));
        }
        if self.mover.state.in_transaction() || self.mover.movable.has_only_opened() {
            return Ok(Some(Detour::Pinned(Pin::Transaction)));
        }
        if !self.mover.state.status.contains(Status::AUTOCOMMIT) {
            return Ok(Some(Detour::NoAutocommit));
        }
        let pin = self.mover.known_pin(Reason::OwnStatement);
        if self.mover.replica().is_none()
            && let Some(pin) = pin
        {
            return Ok(Some(Detour::Pinned(pin)));
        }
        if !names_base_tables(&statement.pattern, &self.mover.shared.pools.primary.backend).await {
            return Ok(Some(Detour::View));
        }
        let requirement = self.requirement(policy);
        let Some(replica) = self.find(&requirement).await else {
            return Ok(Some(Detour::Stale));
        };
        if self
            .mover
            .pool()
            .is_none_or(|it| !Arc::ptr_eq(it, &replica))
        {
            if let Err(pin) = self.mover.park(Reason::OwnStatement).await? {
                return Ok(Some(Detour::Pinned(pin)));
            }
            if self.resume_on(&replica, Some(CONNECT)).await?.is_err() {
                return Ok(Some(Detour::NotTaken));
            }
        }
        self.mover.movable.travel().has_no_view = true;
        Ok(None)
    }

    async fn insist_on_replica(&mut self, policy: &ReplicaPolicy) -> Result<(), Halt> {
        const TO: &str = "a replica";
        if self.mover.replica().is_none()
            && let Some(pin) = self.mover.known_pin(Reason::OwnStatement)
        {
            return Err(Refusal::CannotMove { to: TO, pin }.into());
        }
        let (mut pinned_to, mut cause) = (None, None);
        loop {
            let requirement = Requirement {
                pinned_to: pinned_to.clone(),
                ..self.requirement(policy)
            };
            if let Some(replica) = self.find(&requirement).await {
                match self.mover.leave_for(&replica, TO, self.wait).await {
                    Ok(false) => return Ok(()),
                    Ok(true) => match self.resume_on(&replica, None).await? {
                        // It may have been a long wait.
                        Ok(())
                            if self.requirement(policy).is_met_by(&replica)
                                || requirement.is_recent() =>
                        {
                            return Ok(());
                        }
                        Ok(()) => continue,
                        Err(ResumeError::Impossible(why)) => {
                            return Err(Refusal::NotOnReplica(
                                format!("replica '{}': {why}", replica.name).into(),
                            )
                            .into());
                        }
                        Err(error) => cause = Some(format!("replica '{}': {error}", replica.name)),
                    },
                    Err(Halt::Refused(refusal))
                        if matches!(*refusal, Refusal::CannotMove { .. })
                            && self.mover.replica().is_some() =>
                    {
                        pinned_to = self.mover.replica().cloned();
                        continue;
                    }
                    Err(halt) => return Err(halt),
                }
            } else if self.is_refused_by_all(policy) {
                return Err(Refusal::NotOnReplica("no replica accepts its login".into()).into());
            }
            let replicas = &self.mover.shared.pools.replicas;
            let change = async {
                sleep(Duration::from_millis(1)).await;
                let _ = timeout(RETRY, replicas.changed()).await;
            };
            self.wait
                .until(
                    &mut self.mover.connections.client,
                    "a fresh replica",
                    cause.as_deref(),
                    change,
                )
                .await?;
        }
    }

    async fn resume_on(
        &mut self,
        pool: &Arc<ServerPool>,
        patience: Option<Duration>,
    ) -> Result<Result<(), ResumeError>, Halt> {
        let outcome = self
            .mover
            .resume_on(pool, self.wait, false, patience)
            .await?;
        match (&outcome, &pool.replica) {
            (Err(ResumeError::AccountBusy(_)), _) => pool.park_one_of(&self.mover.movable.passport),
            (Err(ResumeError::Unavailable(_)), Some(replica)) if pool.usage().waiting == 0 => {
                replica.doubt()
            }
            _ => {}
        }
        Ok(outcome)
    }

    fn requirement<'p>(&mut self, policy: &'p ReplicaPolicy) -> Requirement<'p> {
        let (now, arrived) = (Instant::now(), self.itinerary.arrived);
        let is_account_known = !self.mover.shared.pools.primary.has_unshared_sessions();
        let account_write = self.mover.movable.passport.account.last_write();
        let travel = self.mover.movable.travel();
        // A write that has ended since the read arrived is none of its business.
        let written = match policy.read_your_writes {
            ReadYourWrites::Account if is_account_known => Some(account_write.min(arrived)),
            ReadYourWrites::Account => Some(arrived),
            ReadYourWrites::Session => Some(travel.last_write),
            ReadYourWrites::None => None,
        };
        Requirement {
            policy,
            made: now,
            fresh_as_of: written.max(now.checked_sub(policy.max_lag)),
            last_read: travel.last_read.clone(),
            pinned_to: None,
        }
    }

    async fn find(&self, requirement: &Requirement<'_>) -> Option<Arc<ServerPool>> {
        if let Some(pool) = self.choose(requirement) {
            return Some(pool);
        }
        let is_candidate =
            |it: &Replica| requirement.policy.allows(&it.name) && !self.is_refused_by(&it.name);
        let since = requirement
            .fresh_as_of
            .max(requirement.last_read.as_ref().map(|(_, at)| *at))?;
        // That is enough for any. Its own replica may get there sooner.
        let own = requirement.last_read.as_ref().filter(|(it, _)| {
            it.replica
                .as_ref()
                .is_some_and(|it| it.fresh_as_of().is_some())
        });
        let since = own.and(requirement.fresh_as_of).unwrap_or(since);
        let is_own = |it: &Replica| own.is_none_or(|(own, _)| own.name == it.name);
        let replicas = &self.mover.shared.pools.replicas;
        if !replicas
            .catch_up(since, |it| is_candidate(it) && is_own(it), CATCH_UP)
            .await
            && let Some((_, read)) = own
        {
            replicas
                .catch_up(since.max(*read), is_candidate, CATCH_UP)
                .await;
        }
        self.choose(requirement)
    }

    fn choose(&self, requirement: &Requirement) -> Option<Arc<ServerPool>> {
        let pools = self.mover.shared.pools.of_replicas();
        let is_present =
            |pool: &Arc<ServerPool>| self.mover.pool().is_some_and(|it| Arc::ptr_eq(it, pool));
        let fresh = pools.iter().filter(|it| {
            requirement.is_met_by(it) && (is_present(it) || !self.is_refused_by(&it.name))
        });
        let is_settled = self
            .mover
            .connections
            .lease
            .as_ref()
            .is_none_or(|it| it.tenure() >= SETTLED);
        let cost = |pool: &&Arc<ServerPool>| {
            let is_own = requirement
                .last_read
                .as_ref()
                .is_some_and(|(it, _)| Arc::ptr_eq(it, pool));
            let load = pool.running.load(Relaxed);
            match (is_own, is_settled) {
                (true, false) if is_present(pool) => (0, 0),
                (true, _) => (load, 0),
                // Of equals, any.
                (false, _) => (load + IMBALANCE - 1, fastrand::u32(1..)),
            }
        };
        fresh.min_by_key(cost).cloned()
    }

    fn is_refused_by(&self, replica: &str) -> bool {
        self.mover
            .movable
            .passport
            .credential
            .as_ref()
            .is_ok_and(|it| it.is_refused_by(replica))
    }

    fn is_refused_by_all(&self, policy: &ReplicaPolicy) -> bool {
        let pools = self.mover.shared.pools.of_replicas();
        let mut allowed = pools.iter().filter(|it| policy.allows(&it.name)).peekable();
        allowed.peek().is_some() && allowed.all(|it| self.is_refused_by(&it.name))
    }
}

impl Requirement<'_> {
    fn is_met_by(&self, pool: &Arc<ServerPool>) -> bool {
        let after_last = self
            .last_read
            .as_ref()
            .filter(|(it, _)| !Arc::ptr_eq(it, pool));
        let needed = self.fresh_as_of.max(after_last.map(|(_, at)| *at));
        let fresh = pool.replica.as_ref().and_then(|it| it.fresh_as_of());
        fresh.is_some()
            && fresh >= needed
            && self.policy.allows(&pool.name)
            && self
                .pinned_to
                .as_ref()
                .is_none_or(|it| Arc::ptr_eq(it, pool))
    }

    fn is_recent(&self) -> bool {
        self.made.elapsed() < RETRY
    }
}
