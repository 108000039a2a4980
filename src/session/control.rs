//! The commands that run no statement. They meet no rule and wait for no slot.

use std::sync::Arc;
use std::time::Instant;

use super::login;
use super::prepared::Body;
use super::processor::{CommandProcessor, PLAIN};
use super::relay::{Relay, forward};
use super::request::Request;
use super::sharing::{Halt, Wait, keep_syntax, prepare_again};
use crate::admission::Refusal;
use crate::net::Fault;
use crate::pool::{Detour, Recall};
use crate::sql::{Effect, Flavor};
use crate::telemetry::Class;
use crate::wire::{ControlCommand, Ending, ReplyShape, StatementId};

pub struct Controller<'a> {
    pub session: &'a mut CommandProcessor,
    pub request: &'a Request,
}

/// Where a command of a session that can move may run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Primary,
    /// Or the replica that a `replica_only` group has taken the session to.
    Home,
    AnyServer,
}

impl Controller<'_> {
    pub async fn run(mut self, command: ControlCommand<'_>) -> Result<(), Fault> {
        self.session.shared.telemetry.statement(Class::Control);
        if command != ControlCommand::Ping {
            self.session.admission.begin_command();
        }
        match (self.perform(command).await, command) {
            (Ok(()), _) => Ok(()),
            (Err(Halt::Fault(fault)), _) => Err(fault),
            // It has no reply; the execute that follows gets the error.
            (Err(halt), ControlCommand::LongData(id)) => {
                let refusal = match halt {
                    Halt::Refused(refusal) => refusal,
                    _ => Box::new(Refusal::LongDataLost),
                };
                self.session
                    .prepared
                    .get(id)
                    .into_iter()
                    .for_each(|it| it.spoiled = Some(refusal.clone()));
                Ok(())
            }
            (Err(Halt::Failed(error)), _) => self.session.connections.pass_error(&error).await,
            (Err(Halt::Refused(refusal)), _) => {
                self.session.shared.telemetry.refused(refusal.label(), "");
                self.session.refuse(self.request, None, &refusal).await
            }
        }
    }

    async fn perform(&mut self, command: ControlCommand<'_>) -> Result<(), Halt> {
        match command {
            ControlCommand::Prepare(sql) => self.prepare(sql).await?,
            ControlCommand::LongData(id) => self.send_long_data(id).await?,
            ControlCommand::Close(id) => {
                if let Some(request) = self.addressed_to(id) {
                    forward(&mut self.session.connections, &request).await?;
                }
                self.session.prepared.remove(id);
            }
            ControlCommand::ResetStatement(id) => self.reset_statement(id).await?,
            ControlCommand::Fetch(id) => {
                self.attach(Needs::AnyServer).await?;
                let request = self
                    .addressed_to(id)
                    .or_else(|| self.request.naming(StatementId(0)));
                self.pass(request.as_ref().unwrap_or(self.request), ReplyShape::Rows)
                    .await?;
            }
            ControlCommand::Ping => self.ping().await?,
            ControlCommand::ChangeUser => self.change_user().await?,
            ControlCommand::UseDatabase(name) => self.use_database(name).await?,
            ControlCommand::ResetConnection => {
                if let Ending::Ok(status) = self.pass_to(Needs::AnyServer, PLAIN).await? {
                    let state = &mut self.session.state;
                    state.reset(self.session.shared.backend.facts());
                    state.restore_charset();
                    state.see(status);
                    self.session.start_afresh().await?;
                }
            }
            ControlCommand::SetOption => {
                self.pass_to(Needs::Home, PLAIN).await?;
                self.session
                    .movable
                    .iter_mut()
                    .for_each(|it| it.trail.has_set_option = true);
            }
            ControlCommand::Kill(_) => _ = self.pass_to(Needs::Primary, PLAIN).await?,
            ControlCommand::Other(shape @ (ReplyShape::Rows | ReplyShape::Text)) => {
                _ = self.pass_to(Needs::Home, shape).await?
            }
            ControlCommand::Other(shape) => {
                self.pass_to(Needs::Primary, shape).await?;
                self.session
                    .movable
                    .iter_mut()
                    .for_each(|it| it.trail.note_opaque());
            }
        }
        Ok(())
    }

    /// Gives a session that can move a connection that will do.
    async fn attach(&mut self, needs: Needs) -> Result<(), Halt> {
        let Some(mut mover) = self.session.mover() else {
            return Ok(());
        };
        let is_at_home = mover
            .movable
            .travel
            .as_ref()
            .is_some_and(|it| it.replica_only.is_some());
        let replica = mover.replica().and_then(|it| it.replica.as_ref());
        let may_stay = needs == Needs::AnyServer || (needs == Needs::Home && is_at_home);
        if may_stay
            && replica.is_some_and(|it| it.left_out().is_none() || mover.state.in_transaction())
        {
            return Ok(());
        }
        let admission = &mover.shared.admission;
        let wait = Wait {
            admission,
            permit: None,
            since: Instant::now(),
            limit: admission.policy().tree.queue_time(None),
        };
        mover.go_to_primary(&wait, false).await
    }

    async fn pass_to(&mut self, needs: Needs, shape: ReplyShape) -> Result<Ending, Halt> {
        self.attach(needs).await?;
        Ok(self.pass(self.request, shape).await?)
    }

    /// Forwards a command and relays its reply.
    async fn pass(&mut self, request: &Request, shape: ReplyShape) -> Result<Ending, Fault> {
        let CommandProcessor {
            shared,
            settings,
            connections,
            state,
            movable,
            prepared,
            ..
        } = self.session;
        let mut relay = Relay::new(
            connections,
            &settings.limits,
            &shared.resources.statement_bytes,
            shape,
        );
        if movable.is_some() {
            relay.least_statement_id = prepared.next_id();
        }
        let ending = relay.pass(request).await?;
        state.last_exchange = Instant::now();
        if !ending.is_error() {
            state.conclude(ending);
        }
        if let Some(movable) = movable
            .as_mut()
            .filter(|_| !matches!(ending, Ending::Prepared { .. }))
        {
            movable.leftovers.follow_command(ending.is_error());
        }
        Ok(ending)
    }

    /// The request as the present connection must get it. `None` if that has no such statement.
    fn addressed_to(&mut self, id: StatementId) -> Option<Request> {
        let prepared = &mut self.session.prepared;
        if !self.session.movable.as_ref().is_some_and(|it| it.has_moved) {
            return (!prepared.is_own(id)).then(|| self.request.clone());
        }
        self.request.naming(prepared.get(id)?.server_id?)
    }

    async fn prepare(&mut self, sql: &[u8]) -> Result<(), Halt> {
        self.session.prepared.last = None;
        let (body, weight) = self.session.parse_prepared(self.request.keep(sql)).await?;
        let (id, server_id, parameters) = if let Body::Sql(parsed) = &body {
            let is_read = parsed
                .statements()
                .iter()
                .all(|it| Detour::of(&it.pattern).is_none());
            let only_reads = parsed.statements().iter().all(|it| it.shape().read_only);
            let in_transaction = self.session.state.in_transaction();
            let needs = if is_read || in_transaction {
                Needs::AnyServer
            } else if only_reads {
                Needs::Home
            } else {
                Needs::Primary
            };
            let least = self.session.prepared.next_id();
            let Ending::Prepared { id, parameters } =
                self.pass_to(needs, ReplyShape::Prepared).await?
            else {
                return Ok(());
            };
            if let (Some(movable), Some(last)) =
                (&mut self.session.movable, parsed.statements().last())
            {
                movable
                    .leftovers
                    .follow_prepare(last.shape(), last.dialect.flavor());
            }
            let shown = self
                .session
                .movable
                .as_ref()
                .map_or(id, |_| StatementId(id.0.max(least.0)));
            (shown, Some(id), parameters)
        } else {
            let id = self.session.prepared.free_own_id()?;
            if !self.session.local().answer_prepare(id, &body).await? {
                return Ok(());
            }
            (id, None, 0)
        };
        let prepared = &mut self.session.prepared;
        prepared.insert(id, server_id, body, parameters, weight);
        prepared.last = (self.session.state.dialect.flavor() == Flavor::MariaDb).then_some(id);
        Ok(())
    }

    async fn send_long_data(&mut self, id: StatementId) -> Result<(), Halt> {
        if self
            .session
            .prepared
            .get(id)
            .is_some_and(|it| matches!(it.body, Body::Sql(_)))
        {
            self.attach(Needs::Home).await?;
            if let Some(mut mover) = self.session.mover() {
                prepare_again(&mut mover, id).await?;
            }
            self.session
                .prepared
                .get(id)
                .into_iter()
                .for_each(|it| it.has_long_data = true);
        }
        if let Some(request) = self.addressed_to(id) {
            forward(&mut self.session.connections, &request).await?;
        }
        Ok(())
    }

    async fn reset_statement(&mut self, id: StatementId) -> Result<(), Fault> {
        let is_known = self.session.prepared.get(id).map(|it| it.reset()).is_some();
        match self.addressed_to(id) {
            Some(request) => self.pass(&request, PLAIN).await.map(drop),
            None if is_known => self.session.local().send_ok().await,
            None => self.session.local().refuse_unknown(id).await,
        }
    }

    /// A parked session is as alive as it can be without a connection.
    async fn ping(&mut self) -> Result<(), Halt> {
        let CommandProcessor {
            connections,
            state,
            movable,
            ..
        } = &mut *self.session;
        let Some(movable) = movable.as_mut().filter(|_| connections.lease.is_none()) else {
            return Ok(self.pass(self.request, PLAIN).await.map(drop)?);
        };
        if let Err(pin) = movable.passport.credential() {
            return Err(Refusal::CannotResume(pin.to_string().into()).into());
        }
        movable.leftovers.row_count = Recall::Saved(0);
        state.last_exchange = Instant::now();
        let mut answer = connections.answer();
        answer.ok(state.status);
        Ok(connections.client.send(answer.bytes()).await?)
    }

    async fn use_database(&mut self, name: &[u8]) -> Result<(), Halt> {
        self.attach(Needs::Home).await?;
        if let Some(mut mover) = self.session.mover() {
            keep_syntax(&mut mover, false).await?;
            mover.movable.trail.note_set();
        }
        if !self.pass(self.request, PLAIN).await?.is_error() {
            let state = &mut self.session.state;
            state.follow(&Effect::Use(
                state.dialect.database_name(&String::from_utf8_lossy(name)),
            ));
        }
        Ok(())
    }

    async fn change_user(&mut self) -> Result<(), Halt> {
        // Whatever keeps it on a replica is about to be dropped.
        if let Some(mut mover) = self.session.mover()
            && let Some(state) = mover.replica().and(mover.movable.saved.clone())
        {
            mover.connections.quit_server().await;
            mover.drop_connection(&state);
        }
        self.attach(Needs::Primary).await?;
        let CommandProcessor {
            shared,
            connections,
            state,
            movable,
            ..
        } = &mut *self.session;
        let before = movable.as_ref().map(|it| Arc::clone(&it.passport));
        let passport = movable
            .as_deref_mut()
            .map(|it| (&mut it.passport, it.has_moved));
        if login::change_user(shared, connections, state, passport, self.request.payload()).await? {
            if let (Some(movable), Some(before)) = (movable, before) {
                movable.trail.counters.has_failed_change_of_user |=
                    Arc::ptr_eq(&before, &movable.passport);
            }
            self.session.start_afresh().await?;
        }
        Ok(())
    }
}
