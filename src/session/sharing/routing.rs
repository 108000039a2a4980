//! Takes a session to the server on which its query is to run. Moves are boxed, so that a session
//! which stays does not pay for their state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::mover::{Mover, Reason};
use super::read_only;
use super::replica_choice::{ReplicaChoice, least_freshness};
use super::wait::{Halt, Wait};
use crate::admission::{Itinerary, ParsedStatement, Refusal};
use crate::groups::{ReplicaPolicy, Route};
use crate::net::Fault;
use crate::pool::{Detour, Pin, ResumeError, ServerPool, names_base_tables};
use crate::sql::{Class, Effect, SessionUse};
use crate::wire::Status;

/// How long a read that could run on the primary waits for a replica's connection.
const CONNECT: Duration = Duration::from_secs(1);
/// Between two looks for a replica, by a statement that can run nowhere else.
const RETRY: Duration = Duration::from_millis(50);

pub(super) struct Router<'a, 'b> {
    pub mover: &'a mut Mover<'b>,
    pub itinerary: &'a Itinerary,
    pub wait: &'a Wait<'a>,
}

impl<'b> Router<'_, 'b> {
    /// Says why the query runs on the primary although its group has replicas.
    pub async fn route(&mut self) -> Result<Option<Detour>, Halt> {
        // A query that was refused may have left it set.
        if let Some(travel) = &mut self.mover.movable.travel {
            travel.has_no_view = false;
        }
        let of_snapshot = self.route_of_snapshot();
        let route = of_snapshot.as_ref();
        let route = route.or(self.itinerary.replica_route.as_ref());
        let policy = route.and_then(Route::replicas);
        if self.mover.replica().is_some()
            && of_snapshot.is_none()
            && (self.is_bound() || self.may_stay(policy))
        {
            return self.check_read_only().await.map(|()| None);
        }
        self.note_group(route);
        self.leave_former_replica().await?;
        let detour = match policy {
            Some(policy) if policy.is_only => {
                self.check_read_only().await?;
                let reads = self.is_work() || self.mover.state.in_transaction();
                let heeds_lag = reads || of_snapshot.is_some();
                Box::pin(self.insist_on_replica(policy, heeds_lag)).await?;
                self.mover.movable.travel().is_lag_judged = heeds_lag;
                return Ok(None);
            }
            Some(policy) if self.is_work() => match self.try_replica(policy).await? {
                None => return Ok(None),
                detour => detour,
            },
            _ => None,
        };
        self.wait_its_turn().await?;
        Box::pin(self.mover.go_to_primary(self.wait, false)).await?;
        Ok(detour)
    }

    fn any(&self, is_it: impl Fn(&ParsedStatement) -> bool) -> bool {
        self.itinerary.statements.iter().any(is_it)
    }

    fn is_work(&self) -> bool {
        self.any(|it| it.shape().class == Class::Work)
    }

    fn replica_only_route(&self) -> Option<&Route> {
        self.mover.movable.travel.as_ref()?.replica_only.as_ref()
    }

    /// A `START TRANSACTION WITH CONSISTENT SNAPSHOT` has no group, and yet fixes what later reads see.
    fn route_of_snapshot(&self) -> Option<Route> {
        let route = self.replica_only_route()?;
        let takes_snapshot = |it: &ParsedStatement| {
            let text = || it.pattern.text_with_names().to_ascii_uppercase();
            it.effect == Effect::Begin && read_only::is_allowed(it) && text().contains("SNAPSHOT")
        };
        (self.any(takes_snapshot) && !self.is_work()).then(|| route.clone())
    }

    /// Statements that have no group go where the last one that had has taken the session.
    fn note_group(&mut self, route: Option<&Route>) {
        let has_group = self.any(|it| it.shape().class != Class::Control);
        if has_group && (route.is_some() || self.mover.movable.travel.is_some()) {
            let is_only = |it: &&Route| it.replicas().is_some_and(|it| it.is_only);
            self.mover.movable.travel().replica_only = route.filter(is_only).cloned();
        }
    }

    /// Nothing is known of the lag of a server to which a replica's address no longer leads.
    async fn leave_former_replica(&mut self) -> Result<(), Halt> {
        let opened = || self.mover.connections.server.thread().opened;
        if self
            .mover
            .replica()
            .is_some_and(|it| it.was_replaced_since(opened()))
            && let Err(pin) = self.park(Reason::OwnStatement).await?
        {
            let to = "another server";
            return Err(Refusal::CannotMove { to, pin }.into());
        }
        Ok(())
    }

    /// A new session may have one of the connections that are kept for logins, and must not work on it.
    async fn wait_its_turn(&mut self) -> Result<(), Halt> {
        // A transaction would pin it there.
        let begins = self.any(|it| it.effect == Effect::Begin);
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
            let _ = self.park(Reason::Others).await?;
        }
        Ok(())
    }

    /// Whether the query is a further part of a transaction on a replica, whatever the lag is by now.
    fn is_bound(&self) -> bool {
        let Mover { state, movable, .. } = &*self.mover;
        let starts_anew = || self.any(|it| matches!(it.effect, Effect::Begin | Effect::End));
        state.in_transaction()
            && !movable.has_only_opened()
            && (!self.is_work() || (movable.is_lag_judged() && !starts_anew()))
    }

    /// Whether a query that has no need of a replica may run on the one that the session is on.
    fn may_stay(&self, policy: Option<&ReplicaPolicy>) -> bool {
        let is_replica_only = self.replica_only_route().is_some();
        let may_stay = |statement: &ParsedStatement| {
            let shape = statement.shape();
            let reads_leftovers =
                shape.session.intersects(SessionUse::LEFTOVERS) && shape.is_plain_read();
            match shape.class {
                _ if reads_leftovers && shape.tables.is_empty() => true,
                Class::Control => {
                    (is_replica_only || statement.effect == Effect::End)
                        && read_only::is_allowed(statement)
                }
                Class::Trivial => {
                    policy.is_some_and(|it| !it.is_only)
                        && !self.mover.state.in_transaction()
                        && Detour::of(&statement.pattern).is_none()
                }
                Class::Work => false,
            }
        };
        let replica = self.mover.replica().and_then(|it| it.replica.as_ref());
        replica.is_some_and(|it| it.fresh_as_of().is_some())
            && self.itinerary.statements.iter().all(may_stay)
    }

    async fn check_read_only(&mut self) -> Result<(), Halt> {
        let primary = &self.mover.shared.pools.primary.backend;
        let keeps_mode = read_only::check(&self.itinerary.statements, primary).await?;
        self.mover.movable.travel().has_no_view = keeps_mode;
        Ok(())
    }

    /// What the query and its session have against any replica.
    async fn detour(&self) -> Option<Detour> {
        let mover = &*self.mover;
        let [statement] = &self.itinerary.statements[..] else {
            return Some(Detour::Packet);
        };
        if let Some(detour) = Detour::of(&statement.pattern) {
            return Some(detour);
        }
        if mover.state.in_transaction() || mover.movable.has_only_opened() {
            return Some(Detour::Pinned(Pin::Transaction));
        }
        if !mover.state.status.contains(Status::AUTOCOMMIT) {
            return Some(Detour::NoAutocommit);
        }
        if mover.replica().is_none() {
            if statement.shape().session.intersects(SessionUse::LEFTOVERS) {
                return Some(Detour::Session);
            }
            if let Some(pin) = mover.known_pin(Reason::OwnStatement) {
                return Some(Detour::Pinned(pin));
            }
        }
        let primary = &mover.shared.pools.primary.backend;
        (!names_base_tables(&statement.pattern, primary).await).then_some(Detour::View)
    }

    /// `None` if the session is then on a replica.
    async fn try_replica(&mut self, policy: &ReplicaPolicy) -> Result<Option<Detour>, Halt> {
        if let Some(detour) = self.detour().await {
            return Ok(Some(detour));
        }
        let fresh_as_of = least_freshness(self.mover, policy, self.itinerary.arrived);
        let Some(replica) = self.choice(policy, fresh_as_of).find().await else {
            return Ok(Some(Detour::Stale));
        };
        if self
            .mover
            .pool()
            .is_none_or(|it| !Arc::ptr_eq(it, &replica))
        {
            if let Err(pin) = self.park(Reason::OwnStatement).await? {
                return Ok(Some(Detour::Pinned(pin)));
            }
            if self.resume_on(&replica, Some(CONNECT)).await?.is_err() {
                return Ok(Some(Detour::NotTaken));
            }
            // A replica that has crashed meanwhile may have lost what it had.
            if !self.choice(policy, fresh_as_of).accepts(&replica) {
                return Ok(Some(Detour::Stale));
            }
        }
        self.mover.movable.travel().has_no_view = true;
        Ok(None)
    }

    /// Without `heeds_lag` the query reads no table, and any replica that is in use will do.
    async fn insist_on_replica(
        &mut self,
        policy: &ReplicaPolicy,
        heeds_lag: bool,
    ) -> Result<(), Halt> {
        const TO: &str = "a replica";
        let pin = self.mover.known_pin(Reason::OwnStatement);
        let mut is_pinned = pin.is_some() && self.mover.replica().is_some();
        if let Some(pin) = pin.filter(|_| !is_pinned) {
            return Err(Refusal::CannotMove { to: TO, pin }.into());
        }
        let arrived = self.itinerary.arrived;
        let needed =
            |mover: &mut Mover| least_freshness(mover, policy, arrived).filter(|_| heeds_lag);
        let mut cause = None;
        loop {
            let fresh_as_of = needed(self.mover);
            let choice = ReplicaChoice {
                is_pinned,
                ..self.choice(policy, fresh_as_of)
            };
            if let Some(replica) = choice.find().await {
                match self.mover.leave_for(&replica, TO, self.wait).await {
                    Ok(false) => return Ok(()),
                    Ok(true) => {}
                    Err(Halt::Refused(refusal))
                        if matches!(*refusal, Refusal::CannotMove { .. })
                            && self.mover.replica().is_some() =>
                    {
                        is_pinned = true;
                        continue;
                    }
                    Err(halt) => return Err(halt),
                }
                let began = Instant::now();
                match self.resume_on(&replica, None).await? {
                    Ok(()) => {
                        let is_late = began.elapsed() >= RETRY;
                        let fresh_as_of = if is_late {
                            needed(self.mover)
                        } else {
                            fresh_as_of
                        };
                        if self.choice(policy, fresh_as_of).accepts(&replica) {
                            return Ok(());
                        }
                        // Its transaction must not keep a snapshot that is too old.
                        if self.mover.movable.has_only_opened() {
                            let _ = self.park(Reason::OwnStatement).await?;
                        }
                    }
                    Err(error) => {
                        let why = format!("replica '{}': {error}", replica.name);
                        if matches!(error, ResumeError::Impossible(_)) {
                            return Err(Refusal::NotOnReplica(why.into()).into());
                        }
                        cause = Some(why);
                    }
                }
            } else if choice.is_refused_by_all() {
                return Err(Refusal::NotOnReplica("no replica accepts its login".into()).into());
            }
            self.wait_for_change(cause.as_deref()).await?;
        }
    }

    async fn wait_for_change(&mut self, cause: Option<&str>) -> Result<(), Halt> {
        let replicas = &self.mover.shared.pools.replicas;
        let change = async {
            sleep(Duration::from_millis(1)).await;
            let _ = timeout(RETRY, replicas.changed()).await;
        };
        let client = &mut self.mover.connections.client;
        self.wait
            .until(client, "a fresh replica", cause, change)
            .await
    }

    fn choice<'c>(
        &'c self,
        policy: &'c ReplicaPolicy,
        fresh_as_of: Option<Instant>,
    ) -> ReplicaChoice<'c, 'b> {
        ReplicaChoice {
            mover: self.mover,
            policy,
            fresh_as_of,
            is_pinned: false,
        }
    }

    async fn park(&mut self, reason: Reason) -> Result<Result<(), Pin>, Fault> {
        Box::pin(self.mover.park(reason)).await
    }

    async fn resume_on(
        &mut self,
        pool: &Arc<ServerPool>,
        patience: Option<Duration>,
    ) -> Result<Result<(), ResumeError>, Halt> {
        let outcome = Box::pin(self.mover.resume_on(pool, self.wait, false, patience)).await?;
        match (&outcome, &pool.replica) {
            (Err(ResumeError::AccountBusy(_)), _) => pool.park_one_of(&self.mover.movable.passport),
            (Err(ResumeError::Unavailable(_)), Some(replica)) if pool.usage().waiting == 0 => {
                replica.doubt()
            }
            _ => {}
        }
        Ok(outcome)
    }
}
