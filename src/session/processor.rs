//! Sees to one command: answers it, passes it on, or takes its statements to admission.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use bytes::Bytes;

use super::budget::{SMALL, Share};
use super::connections::Connections;
use super::local::{LocalReplies, sets_authorization, sets_priority};
use super::login;
use super::prepared::{Body, PreparedStatements};
use super::query::{Outcome, QueryRunner};
use super::relay::{Relay, forward};
use super::request::Request;
use super::shared::Shared;
use super::state::SessionState;
use crate::admission::{self, QueryContent, QueryParser, Refusal, SessionHandle};
use crate::config::Settings;
use crate::net::Fault;
use crate::sql::{Effect, Flavor};
use crate::telemetry::Class;
use crate::wire::answer::Encoding;
use crate::wire::{Command, ControlCommand, Ending, ReplyShape, StatementId};

const PLAIN: ReplyShape = ReplyShape::Results { cursor: false };

pub struct CommandProcessor {
    pub shared: Arc<Shared>,
    /// As at the session's login.
    pub settings: Arc<Settings>,
    pub connections: Connections,
    pub state: SessionState,
    pub admission: SessionHandle,
    parser: QueryParser,
    prepared: PreparedStatements,
    /// Of the statement bytes, what the session keeps beside its request.
    held: Share,
}

/// A query whose statements admission has been given.
struct Loaded {
    shape: ReplyShape,
    prepared: Option<StatementId>,
}

impl CommandProcessor {
    pub fn new(
        shared: &Arc<Shared>,
        settings: Arc<Settings>,
        connections: Connections,
        state: SessionState,
        admission: SessionHandle,
    ) -> Self {
        Self {
            shared: Arc::clone(shared),
            settings,
            connections,
            state,
            admission,
            parser: QueryParser::default(),
            prepared: PreparedStatements::default(),
            held: shared.resources.statement_bytes.empty_share(),
        }
    }

    /// Breaks when the client quits.
    pub async fn process(&mut self, request: &mut Request) -> Result<ControlFlow<()>, Fault> {
        if self.state.database_in_doubt {
            let server = &mut self.connections.server;
            Box::pin(login::confirm_database(server, &mut self.state)).await?;
        }
        let command = Command::parse(request.payload(), self.connections.capabilities());
        if let Some(refusal) = &request.refusal {
            Box::pin(self.refuse_oversized(request, command.ok(), refusal)).await?;
            return Ok(Continue(()));
        }
        let loaded = match command {
            Ok(Command::Query(sql)) => self.load_query(request, sql).await?,
            Ok(Command::Execute { id, cursor }) => self.load_prepared(request, id, cursor).await?,
            Ok(Command::Quit) => return Ok(Break(())),
            Ok(Command::Control(command)) => Box::pin(self.control(command, request))
                .await
                .map(|()| None)?,
            // Nothing is forwarded whose reply the proxy could not follow.
            Ok(Command::Unknown(code)) => Box::pin(self.local().refuse_command(code))
                .await
                .map(|()| None)?,
            Err(malformed) => Box::pin(self.connections.refuse_malformed(malformed))
                .await
                .map(|()| None)?,
        };
        if let Some(Loaded { shape, prepared }) = loaded {
            let runner = QueryRunner {
                connections: &mut self.connections,
                state: &mut self.state,
                parser: &mut self.parser,
                limits: &self.settings.limits,
                statement_bytes: &self.shared.resources.statement_bytes,
            };
            match runner.run(&mut self.admission, request, shape).await? {
                Outcome::Relayed => self.prepared.note_executed(prepared),
                Outcome::Refused(refusal) => {
                    Box::pin(self.refuse(request, prepared, &refusal)).await?
                }
            }
        }
        // This only gives back: whatever the command added was counted before it ran.
        let _ = self.hold(0);
        Ok(Continue(()))
    }

    /// `None` if the proxy has answered it.
    async fn load_query(&mut self, request: &Request, sql: &[u8]) -> Result<Option<Loaded>, Fault> {
        const LOADED: Option<Loaded> = Some(Loaded {
            shape: PLAIN,
            prepared: None,
        });
        let sql = request.slice(sql);
        let (patterns, state) = (self.shared.admission.patterns(), &self.state);
        let statements = self.admission.statements();
        if let Some(known) = QueryParser::recognize(&sql, &state.database, state.dialect) {
            statements.push(known);
            return Ok(LOADED);
        }
        let turn = self.shared.resources.parse_turns.take_for(&sql).await;
        let content = self
            .parser
            .parse(patterns, &sql, &state.database, state.dialect, statements)
            .await;
        drop(turn);
        let refusal = match content {
            QueryContent::Wlm => {
                return Box::pin(self.local().run_wlm(sql, Encoding::Text))
                    .await
                    .map(|()| None);
            }
            QueryContent::TooMany => Refusal::TooManyStatements,
            QueryContent::Sql if sets_authorization(statements) => Refusal::SetAuthorization,
            QueryContent::Sql if sets_priority(statements) => {
                let statements = std::mem::take(statements);
                return Box::pin(self.local().set_priority(statements))
                    .await
                    .map(|()| None);
            }
            QueryContent::Sql => match self.hold_statements() {
                Ok(()) => return Ok(LOADED),
                Err(refusal) => refusal,
            },
        };
        self.admission.discard();
        Box::pin(self.local().refuse_unjudged(&refusal))
            .await
            .map(|()| None)
    }

    /// An id that the proxy does not know is refused, never forwarded: what the server would run
    /// under it has met no rule.
    async fn load_prepared(
        &mut self,
        request: &mut Request,
        id: StatementId,
        cursor: bool,
    ) -> Result<Option<Loaded>, Fault> {
        let Some(statement) = self.prepared.get(id) else {
            return Box::pin(self.local().refuse_unknown(id))
                .await
                .map(|()| None);
        };
        if let Err(refusal) = statement.complete(request, self.connections.capabilities()) {
            return Box::pin(self.refuse_execute(request, id, &refusal))
                .await
                .map(|()| None);
        }
        match &mut statement.body {
            Body::Sql(sql) => {
                if sql.is_stale() {
                    Box::pin(self.parser.refresh(self.shared.admission.patterns(), sql)).await;
                }
                self.admission
                    .statements()
                    .extend_from_slice(sql.statements());
                return Ok(Some(Loaded {
                    shape: ReplyShape::Results { cursor },
                    prepared: Some(id),
                }));
            }
            Body::Priority(sql) => {
                let statements = sql.statements().to_vec();
                Box::pin(self.local().set_priority(statements)).await?;
            }
            Body::Wlm(text) => {
                let text = text.clone();
                Box::pin(self.local().run_wlm(text, Encoding::Binary)).await?;
            }
        }
        Ok(None)
    }

    /// For a query that admission has refused.
    async fn refuse(
        &mut self,
        request: &Request,
        prepared: Option<StatementId>,
        refusal: &Refusal,
    ) -> Result<(), Fault> {
        if let Some(id) = prepared {
            self.undo_refused_execute(request, id).await?;
        }
        self.local().refuse(refusal).await
    }

    /// These meet no rule and wait for no slot.
    async fn control(
        &mut self,
        command: ControlCommand<'_>,
        request: &Request,
    ) -> Result<(), Fault> {
        self.shared.telemetry.statement(Class::Control);
        if request.payload() != Command::PING {
            self.admission.begin_command();
        }
        match command {
            ControlCommand::Prepare(sql) => self.prepare(request, sql).await?,
            ControlCommand::LongData(id) | ControlCommand::Close(id) => {
                let is_own = self.prepared.is_own(id);
                if matches!(command, ControlCommand::Close(_)) {
                    self.prepared.remove(id);
                } else if let Some(statement) = self.prepared.get(id).filter(|_| !is_own) {
                    statement.has_long_data = true;
                }
                if !is_own {
                    forward(&mut self.connections, request).await?;
                }
            }
            ControlCommand::ResetStatement(id) => {
                let is_known = self
                    .prepared
                    .get(id)
                    .map(|it| it.forget_long_data())
                    .is_some();
                match (self.prepared.is_own(id), is_known) {
                    (false, _) => _ = self.pass(request, PLAIN).await?,
                    (true, true) => self.local().send_ok().await?,
                    (true, false) => self.local().refuse_unknown(id).await?,
                }
            }
            ControlCommand::ChangeUser => {
                if login::change_user(
                    &self.shared,
                    &mut self.connections,
                    &mut self.state,
                    request.payload(),
                )
                .await?
                {
                    self.start_afresh();
                }
            }
            ControlCommand::UseDatabase(name) => {
                if !self.pass(request, PLAIN).await?.is_error() {
                    let name = self
                        .state
                        .dialect
                        .database_name(&String::from_utf8_lossy(name));
                    self.state.follow(&Effect::Use(name));
                }
            }
            ControlCommand::ResetConnection => {
                if let Ending::Ok(status) = self.pass(request, PLAIN).await? {
                    self.state.reset(self.shared.backend.facts());
                    self.state.restore_charset();
                    self.state.see(status);
                    self.start_afresh();
                }
            }
            ControlCommand::Other(shape) => _ = self.pass(request, shape).await?,
        }
        Ok(())
    }

    /// Forwards a command and relays its reply.
    async fn pass(&mut self, request: &Request, shape: ReplyShape) -> Result<Ending, Fault> {
        let budget = &self.shared.resources.statement_bytes;
        let ending = Relay::new(&mut self.connections, &self.settings.limits, budget, shape)
            .pass(request)
            .await?;
        if !ending.is_error() {
            self.state.conclude(ending);
        }
        Ok(ending)
    }

    /// The server has dropped the session's statements, variables, transaction and locks.
    fn start_afresh(&mut self) {
        self.prepared = PreparedStatements::default();
        self.parser = QueryParser::default();
        self.admission.reset(&self.state.client);
    }

    async fn prepare(&mut self, request: &Request, sql: &[u8]) -> Result<(), Fault> {
        self.prepared.last = None;
        let (body, weight) = match self.parse_prepared(request.keep(sql)).await {
            Ok(parsed) => parsed,
            Err(refusal) => return self.local().refuse_unjudged(&refusal).await,
        };
        let (id, parameters) = if let Body::Sql(_) = body {
            let Ending::Prepared { id, parameters } =
                self.pass(request, ReplyShape::Prepared).await?
            else {
                return Ok(());
            };
            (id, parameters)
        } else {
            let id = match self.prepared.free_own_id() {
                Ok(id) => id,
                Err(refusal) => return self.local().refuse_unjudged(&refusal).await,
            };
            if !self.local().answer_prepare(id, &body).await? {
                return Ok(());
            }
            (id, 0)
        };
        self.prepared.insert(id, body, parameters, weight);
        self.prepared.last = (self.state.dialect.flavor() == Flavor::MariaDb).then_some(id);
        Ok(())
    }

    /// Also gives the bytes that it takes to keep.
    async fn parse_prepared(&mut self, sql: Bytes) -> Result<(Body, usize), Refusal> {
        let turn = self.shared.resources.parse_turns.take_for(&sql).await;
        let (patterns, state) = (self.shared.admission.patterns(), &self.state);
        let parsed = self
            .parser
            .prepare(patterns, sql.clone(), &state.database, state.dialect)
            .await;
        drop(turn);
        // A large text is counted with its request.
        let text = if sql.len() < SMALL { sql.len() } else { 0 };
        let weight = text + parsed.as_ref().map_or(0, |it| it.weight());
        let body = match parsed {
            Err(QueryContent::TooMany) => return Err(Refusal::TooManyStatements),
            Err(_) => Body::Wlm(sql),
            Ok(parsed) if sets_priority(parsed.statements()) => Body::Priority(parsed),
            Ok(parsed) => Body::Sql(parsed),
        };
        if weight > SMALL || !matches!(body, Body::Sql(_)) {
            self.hold(weight)?;
        }
        Ok((body, weight))
    }

    async fn refuse_oversized(
        &mut self,
        request: &Request,
        command: Option<Command<'_>>,
        refusal: &Refusal,
    ) -> Result<(), Fault> {
        match command {
            // It has no reply; the execute that follows gets the error.
            Some(Command::Control(ControlCommand::LongData(id))) => {
                if let Some(statement) = self.prepared.get(id) {
                    statement.spoiled = Some(Box::new(refusal.clone()));
                }
                return Ok(());
            }
            Some(Command::Execute { id, .. }) => {
                return self.refuse_execute(request, id, refusal).await;
            }
            Some(Command::Control(ControlCommand::Prepare(_))) => self.prepared.last = None,
            _ => {}
        }
        self.local().refuse_unjudged(refusal).await
    }

    /// For one that never came to admission.
    async fn refuse_execute(
        &mut self,
        request: &Request,
        id: StatementId,
        refusal: &Refusal,
    ) -> Result<(), Fault> {
        self.undo_refused_execute(request, id).await?;
        self.local().refuse_unjudged(refusal).await
    }

    /// Its types must reach the next execute, and its chunks must not.
    async fn undo_refused_execute(
        &mut self,
        request: &Request,
        id: StatementId,
    ) -> Result<(), Fault> {
        let Some(statement) = self.prepared.get(id) else {
            return Ok(());
        };
        statement.keep_types(request, self.connections.capabilities());
        if statement.forget_long_data() {
            let reset = Command::reset_statement(self.prepared.resolve(id));
            let _ = self.connections.server.command(&reset).await?;
        }
        Ok(())
    }

    /// A small packet passes even when the budget is spent, unless it leaves something behind.
    fn hold_statements(&mut self) -> Result<(), Refusal> {
        let statements = self.admission.statements();
        let prepares = statements
            .iter()
            .any(|it| matches!(it.effect, Effect::Prepare { .. }));
        match admission::weight(statements) {
            ..=SMALL if !prepares => Ok(()),
            weight => self.hold(weight),
        }
    }

    /// Counts what the session keeps of its prepared statements, and `in_hand` bytes more.
    fn hold(&mut self, in_hand: usize) -> Result<(), Refusal> {
        let weight = self.parser.weight() + self.prepared.weight() + in_hand;
        let limit = self.settings.limits.statement_bytes;
        if self.held.hold(weight, limit) {
            return Ok(());
        }
        Err(Refusal::OutOfStatementBytes { limit })
    }

    fn local(&mut self) -> LocalReplies<'_> {
        self.admission.begin_command();
        LocalReplies {
            shared: &self.shared,
            connections: &mut self.connections,
            state: &mut self.state,
        }
    }
}
