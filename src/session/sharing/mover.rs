//! Reviews a session's state, parks it, and resumes it on a server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::arrival::{connect, open_transaction};
use super::movable::Movable;
use super::wait::{Halt, Wait};
use crate::admission::{Held, Refusal, SessionThread};
use crate::backend::Health;
use crate::config::Settings;
use crate::net::{Fault, Party};
use crate::pool::{
    Order, Pin, Question, Recall, ResumeError, Resumed, SavedState, ServerPool, Spare,
};
use crate::session::connections::Connections;
use crate::session::login::confirm_database;
use crate::session::prepared::PreparedStatements;
use crate::session::shared::Shared;
use crate::session::state::SessionState;
use crate::sql::{Flavor, SessionUse};
use crate::wire::{Command, Status};

/// Between two tries of a resume, at first and at last.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];
/// A client that has been silent for so long before a statement is likely to be so after it.
const LONG_PAUSE: Duration = Duration::from_millis(50);
/// A replica that takes longer to tell a session's state must not keep it from the primary.
const REPLICA_PATIENCE: Duration = Duration::from_secs(2);

/// The parts of a session that a move needs.
pub struct Mover<'a> {
    pub shared: &'a Shared,
    pub settings: &'a Arc<Settings>,
    pub connections: &'a mut Connections,
    pub state: &'a mut SessionState,
    pub prepared: &'a mut PreparedStatements,
    pub movable: &'a mut Movable,
}

/// Why a session is to give its connection up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// It would do without, and need not if that might cost it a value.
    Others,
    /// Its statement is to run elsewhere. A transaction that has only been begun goes along.
    OwnStatement,
}

impl Mover<'_> {
    /// `None` while it is parked.
    pub fn pool(&self) -> Option<&Arc<ServerPool>> {
        self.connections.lease.as_ref().map(|it| it.pool())
    }

    pub fn replica(&self) -> Option<&Arc<ServerPool>> {
        self.pool().filter(|it| it.replica.is_some())
    }

    /// What is known to pin it without asking.
    pub(super) fn known_pin(&self, reason: Reason) -> Option<Pin> {
        let Movable {
            passport,
            trail,
            leftovers,
            ..
        } = &*self.movable;
        let goes_along = reason == Reason::OwnStatement && self.movable.has_only_opened();
        let may_lose_value = || {
            let account = &passport.account;
            let has_fresh = leftovers.row_count == Recall::OnServer;
            (has_fresh && (trail.awaits_found_rows() || account.has_habit(trail.last_pattern)))
                || (trail.counters.is_used && account.reads_sequences())
        };
        if let Some(pin) = passport
            .credential()
            .err()
            .or_else(|| trail.lasting_pin().cloned())
        {
            Some(pin)
        } else if self.state.in_transaction() && !goes_along {
            Some(Pin::Transaction)
        } else if !(self.state.held() - Held::PERHAPS_NAMED).is_empty() {
            Some(Pin::Lock)
        } else if trail.has_set_next_transaction() && !goes_along {
            Some(Pin::NextTransaction)
        } else if reason == Reason::Others && may_lose_value() {
            Some(Pin::Leftovers)
        } else {
            self.prepared.pin()
        }
    }

    /// For a session that is idle, or waits in a queue.
    pub async fn obey(&mut self, order: Order) -> Result<(), Fault> {
        let outcome = match order {
            Order::Review => self.review(Reason::Others).await?.map(drop),
            Order::Park => self.park(Reason::Others).await?,
        };
        match (&self.connections.lease, outcome) {
            (None, _) => {}
            // It goes to the back of the line.
            (Some(lease), Err(Pin::Unanswered)) => lease.set_idle(false),
            (Some(lease), outcome) => {
                lease.set_reviewed(outcome.is_err());
                self.movable.show_pin(outcome.err());
            }
        }
        Ok(())
    }

    /// Tells the pool that the session waits in a queue. Its statement may be about to read what the
    /// last one has left.
    pub fn begin_waiting(&mut self, uses: SessionUse) {
        let reads_leftovers = uses
            .intersects(SessionUse::LEFTOVERS)
            .then_some(Pin::Leftovers);
        if let Some(lease) = &self.connections.lease {
            let pin = self.known_pin(Reason::Others).or(reads_leftovers);
            lease.set_idle(pin.is_some());
            if pin.is_some() {
                lease.set_reviewed(true);
            } else if lease
                .pool()
                .sharing()
                .is_some_and(|it| it.parks_between_statements)
            {
                lease.order_parking();
            }
            self.movable.show_pin(pin);
        }
    }

    /// Brings what the proxy knows of the session's state up to date.
    async fn review(&mut self, reason: Reason) -> Result<Result<Arc<SavedState>, Pin>, Fault> {
        let found = || {
            self.movable
                .found_pin()
                .filter(|_| reason == Reason::Others)
                .cloned()
        };
        if let Some(pin) = self.known_pin(reason).or_else(found) {
            return Ok(Err(pin));
        }
        let Some(pool) = self.pool().cloned() else {
            return Ok(self.movable.saved.clone().ok_or(Pin::Unclear));
        };
        if !self.movable.link.may_detach() {
            return Ok(Err(Pin::Unanswered));
        }
        let Some(replica) = &pool.replica else {
            return self.ask(&pool).await;
        };
        // A replica that has failed takes with it only what a plain read has left.
        let known = self
            .movable
            .saved
            .clone()
            .filter(|_| self.movable.trail.is_empty());
        let Some(state) = known else {
            return self.ask(&pool).await;
        };
        if replica.left_out().is_none() || replica.is_removed() {
            match timeout(REPLICA_PATIENCE, self.ask(&pool)).await {
                Ok(Ok(outcome)) => return Ok(outcome),
                _ => replica.doubt(),
            }
        }
        self.drop_connection(&state);
        Ok(Ok(state))
    }

    async fn ask(&mut self, pool: &ServerPool) -> Result<Result<Arc<SavedState>, Pin>, Fault> {
        let (server, movable) = (&mut self.connections.server, &mut *self.movable);
        // An error carries no status, and stored code may have begun a transaction before it.
        let status = movable.leftovers.save(server).await?;
        if status.is_some_and(|it| it.contains(Status::IN_TRANSACTION))
            && !movable.has_only_opened()
        {
            self.state.status.insert(Status::IN_TRANSACTION);
            return Ok(Err(Pin::Transaction));
        }
        if self.state.database_in_doubt {
            confirm_database(server, self.state).await?;
        }
        let question = Question {
            connection: server,
            pool,
            dialect: self.state.dialect,
            may_hold_named_lock: self.state.held().contains(Held::PERHAPS_NAMED),
        };
        match question
            .ask(&mut movable.trail, movable.saved.as_deref())
            .await?
        {
            Ok(Some(state)) => movable.saved = Some(self.shared.pools.share(state)),
            Ok(None) => {}
            Err(pin) => {
                if pin.is_lasting() {
                    movable.trail.pin(pin.clone());
                }
                return Ok(Err(pin));
            }
        }
        Ok(movable.saved.clone().ok_or(Pin::Unclear))
    }

    /// Gives the connection back, if the session can do without it.
    pub(super) async fn park(&mut self, reason: Reason) -> Result<Result<(), Pin>, Fault> {
        let state = match self.review(reason).await? {
            Ok(state) if self.pool().is_some() => state,
            outcome => return Ok(outcome.map(drop)),
        };
        if !self
            .movable
            .link
            .detach(&self.movable.passport, &state, false)
        {
            return Ok(Err(Pin::Unanswered));
        }
        let server = &mut self.connections.server;
        let closes = self
            .prepared
            .leave_connection()
            .map(Command::close_statement);
        let mut is_sound = server.send_commands(closes).await.is_ok();
        if self.movable.has_only_opened() {
            is_sound &= matches!(
                server.query("ROLLBACK AND NO CHAIN NO RELEASE").await,
                Ok(Ok(_))
            );
        }
        let spare = Spare {
            connection: server.take(),
            passport: Arc::clone(&self.movable.passport),
            state: Arc::clone(&state),
            counters: self.movable.trail.counters,
            thread: std::thread::current().id(),
            since: Instant::now(),
        };
        if let Some(lease) = self.connections.lease.take().filter(|_| is_sound) {
            lease.leave(spare);
        }
        self.note_parked(&state);
        Ok(Ok(()))
    }

    /// Parks without a word to the server, whose connection is of no more use.
    pub fn drop_connection(&mut self, state: &Arc<SavedState>) {
        self.movable
            .link
            .detach(&self.movable.passport, state, true);
        self.prepared.leave_connection().for_each(drop);
        self.connections.server.take();
        self.connections.lease = None;
        self.movable.leftovers.lose();
        self.note_parked(state);
    }

    fn note_parked(&mut self, state: &SavedState) {
        let movable = &mut *self.movable;
        movable.show_pin(None);
        movable.has_moved = true;
        movable.leftovers.has_lost_sequences |=
            movable.trail.counters.is_used && self.state.dialect.flavor() == Flavor::MariaDb;
        if self.state.account.is_none() {
            self.state.account = state.account.rsplit_once('@').map(|(user, _)| user.into());
        }
    }

    /// The server has closed the connection of a session that had nothing under way. Says whether the
    /// session goes on, parked: its state must be known, and the server must have stopped.
    pub async fn survive(&mut self) -> bool {
        let is_known = self.movable.trail.is_empty()
            && self
                .known_pin(Reason::Others)
                .is_none_or(|it| it == Pin::Leftovers);
        let (Some(state), Some(pool)) =
            (self.movable.saved.clone().filter(|_| is_known), self.pool())
        else {
            return false;
        };
        let has_stopped = pool
            .backend
            .has_stopped_under(self.connections.server.thread())
            .await;
        if has_stopped {
            self.drop_connection(&state);
        }
        has_stopped
    }

    /// Takes the session to the primary from wherever it is, and waits for that.
    pub async fn go_to_primary(&mut self, wait: &Wait<'_>, is_kill: bool) -> Result<(), Halt> {
        let primary = &self.shared.pools.primary;
        if !self.leave_for(primary, "the primary", wait).await? {
            return Ok(());
        }
        let mut pause = PAUSES[0];
        loop {
            let failure = match primary.backend.health() {
                Health::Unreachable(why) => Err(ResumeError::Unavailable(why)),
                _ => self.resume_on(primary, wait, is_kill, None).await?,
            };
            let (what, cause) = match failure {
                Ok(()) => return Ok(()),
                Err(ResumeError::Impossible(why)) => {
                    return Err(Refusal::CannotResume(why.into()).into());
                }
                Err(ResumeError::AccountBusy(error)) => {
                    primary.park_one_of(&self.movable.passport);
                    ("a server connection", error.message)
                }
                Err(ResumeError::Unavailable(why)) => ("the server to come back", why),
            };
            wait.until(
                &mut self.connections.client,
                what,
                Some(&cause),
                sleep(pause),
            )
            .await?;
            pause = PAUSES[1].min(2 * pause);
        }
    }

    /// Says whether the session is now parked, and not there already.
    pub(super) async fn leave_for(
        &mut self,
        pool: &Arc<ServerPool>,
        to: &'static str,
        wait: &Wait<'_>,
    ) -> Result<bool, Halt> {
        while let Some(present) = self.pool() {
            if Arc::ptr_eq(present, pool) {
                return Ok(false);
            }
            match self.park(Reason::OwnStatement).await? {
                Ok(()) => {}
                Err(Pin::Unanswered) => {
                    let what = "the server to tell its session's state";
                    wait.until(&mut self.connections.client, what, None, sleep(PAUSES[0]))
                        .await?;
                }
                Err(pin) => return Err(Refusal::CannotMove { to, pin }.into()),
            }
        }
        Ok(true)
    }

    /// One try, for a parked session. After `patience` the connection is left to come for nobody.
    pub(super) async fn resume_on(
        &mut self,
        pool: &Arc<ServerPool>,
        wait: &Wait<'_>,
        is_kill: bool,
        patience: Option<Duration>,
    ) -> Result<Result<(), ResumeError>, Halt> {
        let Some(state) = self.movable.saved.clone() else {
            return Err(Party::Proxy.fault("a parked session has no state").into());
        };
        let connecting = connect(
            pool,
            (&self.movable.passport, &state),
            is_kill,
            self.settings,
        );
        let connecting = async {
            let Some(patience) = patience else {
                return connecting.await;
            };
            let late =
                |_| ResumeError::Unavailable(format!("it gave no connection within {patience:?}"));
            timeout(patience, connecting).await.map_err(late).flatten()
        };
        let resumed = wait
            .until(
                &mut self.connections.client,
                "a server connection",
                None,
                connecting,
            )
            .await?;
        let Resumed {
            mut lease,
            connection,
            counters,
        } = match resumed {
            Ok(resumed) => resumed,
            Err(error) => return Ok(Err(error)),
        };
        lease.hold(&self.movable.passport).await;
        self.movable.link.attach(SessionThread {
            pool: Arc::clone(pool),
            thread: connection.thread(),
        });
        self.movable.trail.resume(counters);
        self.movable.may_work = !is_kill;
        let pause = wait
            .since
            .saturating_duration_since(self.state.last_exchange);
        let is_crowded = |limit: usize| self.shared.admission.sessions() > 2 * limit;
        self.movable.is_passing_through =
            pause >= LONG_PAUSE && pool.usage().limit.is_some_and(is_crowded);
        (self.connections.server, self.connections.lease) = (connection, Some(lease));
        self.state.last_exchange = Instant::now();
        open_transaction(
            self.movable,
            &mut self.connections.server,
            pool.replica.is_some(),
        )
        .await
        .map(Ok)
    }
}
