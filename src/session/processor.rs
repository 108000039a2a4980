//! What a session has for seeing to its commands, and how it takes a query's statements to admission.

use std::sync::Arc;

use bytes::Bytes;

use super::budget::{SMALL, Share};
use super::connections::Connections;
use super::local::{LocalReplies, sets_authorization, sets_priority};
use super::prepared::{Body, PreparedStatements};
use super::query::{Loaded, QueryRunner};
use super::request::Request;
use super::shared::Shared;
use super::sharing::{Movable, Mover};
use super::state::SessionState;
use crate::admission::{self, ParsedStatement, QueryContent, QueryParser, Refusal, SessionHandle};
use crate::config::Settings;
use crate::net::{Fault, Party};
use crate::pool::{Counters, Order, Recall};
use crate::sql::{Effect, SessionUse};
use crate::telemetry::Class;
use crate::wire::answer::Encoding;
use crate::wire::{Command, ControlCommand, ReplyShape, StatementId};

pub const PLAIN: ReplyShape = ReplyShape::Results { cursor: false };

pub struct CommandProcessor {
    pub shared: Arc<Shared>,
    /// As at the session's login.
    pub settings: Arc<Settings>,
    pub connections: Connections,
    pub state: SessionState,
    pub admission: SessionHandle,
    /// With sharing.
    pub movable: Option<Box<Movable>>,
    parser: QueryParser,
    pub prepared: PreparedStatements,
    /// Of the statement bytes, what the session keeps beside its request.
    held: Share,
}

impl CommandProcessor {
    pub fn new(
        shared: &Arc<Shared>,
        settings: Arc<Settings>,
        connections: Connections,
        state: SessionState,
        admission: SessionHandle,
        movable: Option<Box<Movable>>,
    ) -> Self {
        Self {
            shared: Arc::clone(shared),
            settings,
            connections,
            state,
            admission,
            movable,
            parser: QueryParser::default(),
            prepared: PreparedStatements::default(),
            held: shared.resources.statement_bytes.empty_share(),
        }
    }

    /// `None` without sharing.
    pub fn mover(&mut self) -> Option<Mover<'_>> {
        Some(Mover {
            shared: &self.shared,
            settings: &self.settings,
            connections: &mut self.connections,
            state: &mut self.state,
            prepared: &mut self.prepared,
            movable: self.movable.as_deref_mut()?,
        })
    }

    pub async fn obey(&mut self, order: Order) -> Result<(), Fault> {
        if let Some(mut mover) = self.mover() {
            mover.obey(order).await?;
        }
        if self.connections.lease.is_none() {
            self.admission.shrink();
        }
        Ok(())
    }

    /// Says whether the session is to park at once.
    #[inline]
    pub fn end_command(&mut self) -> bool {
        if std::mem::take(&mut self.state.database_is_new) {
            self.admission.set_database(&self.state.database);
        }
        self.admission.end_command();
        let (lease, state) = (self.connections.lease.as_ref(), &self.state);
        self.movable
            .as_mut()
            .is_some_and(|it| it.end_command(lease, state.in_transaction()))
    }

    pub fn runner(&mut self) -> (QueryRunner<'_>, &mut SessionHandle) {
        let runner = QueryRunner {
            shared: &self.shared,
            settings: &self.settings,
            connections: &mut self.connections,
            state: &mut self.state,
            parser: &mut self.parser,
            prepared: &mut self.prepared,
            movable: self.movable.as_deref_mut(),
        };
        (runner, &mut self.admission)
    }

    /// `None` if the proxy has answered it.
    pub async fn load_query(
        &mut self,
        request: &Request,
        sql: &[u8],
    ) -> Result<Option<Loaded>, Fault> {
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
            QueryContent::Sql
                if let Some(reply) =
                    saved_warnings(self.movable.as_deref_mut(), statements, state) =>
            {
                self.admission.discard();
                self.shared.telemetry.statement(Class::Control);
                return Box::pin(async move { self.connections.client.send(&reply).await })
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
    pub async fn load_prepared(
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
        if self.movable.is_some() {
            statement.note_types(request, self.connections.capabilities());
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

    /// For a query that has not been sent. It is the session's end if the refusal says so.
    pub async fn refuse(
        &mut self,
        request: &Request,
        prepared: Option<StatementId>,
        refusal: &Refusal,
    ) -> Result<(), Fault> {
        if let Some(id) = prepared {
            self.undo_refused_execute(request, id).await?;
        }
        if refusal.closes_session() {
            self.connections.quit_server().await;
        }
        self.local().refuse(refusal).await?;
        match refusal.closes_session() {
            true => Err(Party::Proxy.fault(refusal.to_string())),
            false => Ok(()),
        }
    }

    /// The server has dropped the session's statements, variables, transaction and locks.
    pub async fn start_afresh(&mut self) -> Result<(), Fault> {
        self.prepared = PreparedStatements::default();
        self.parser = QueryParser::default();
        self.admission.reset(&self.state.client);
        if let (Some(movable), Some(lease)) = (&mut self.movable, &mut self.connections.lease) {
            movable.show_pin(None);
            let mut counters =
                Counters::begin(&mut self.connections.server, has_init_connect(&self.shared))
                    .await?;
            // On a replica it has dropped its being read-only too, and MariaDB keeps the role.
            (counters.may_be_writable, counters.is_used) = (true, true);
            movable.start_afresh(counters);
            lease.hold(&movable.passport).await;
        }
        Ok(())
    }

    /// Also gives the bytes that it takes to keep.
    pub async fn parse_prepared(&mut self, sql: Bytes) -> Result<(Body, usize), Refusal> {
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

    pub async fn refuse_oversized(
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
        if statement.forget_long_data()
            && let Some(server_id) = statement.server_id
        {
            let reset = Command::reset_statement(server_id);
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
    pub fn hold(&mut self, in_hand: usize) -> Result<(), Refusal> {
        let weight = self.parser.weight() + self.prepared.weight() + in_hand;
        let limit = self.settings.limits.statement_bytes;
        if self.held.hold(weight, limit) {
            return Ok(());
        }
        Err(Refusal::OutOfStatementBytes { limit })
    }

    pub fn local(&mut self) -> LocalReplies<'_> {
        self.admission.begin_command();
        LocalReplies {
            shared: &self.shared,
            connections: &mut self.connections,
            state: &mut self.state,
        }
    }
}

pub fn has_init_connect(shared: &Shared) -> bool {
    shared.backend.facts().is_none_or(|it| it.has_init_connect)
}

/// The reply to a `SHOW WARNINGS` whose warnings the proxy has kept.
fn saved_warnings(
    movable: Option<&mut Movable>,
    statements: &[ParsedStatement],
    state: &SessionState,
) -> Option<Vec<u8>> {
    let (Some(movable), [only]) = (movable, statements) else {
        return None;
    };
    let lists = only.shape().session.contains(SessionUse::LISTS_WARNINGS);
    let only_errors = || only.pattern.text_with_names().ends_with("ERRORS");
    let reply = lists.then(|| {
        movable
            .leftovers
            .saved_warnings(only_errors(), state.status)
    })??;
    movable.leftovers.row_count = Recall::Saved(-1);
    Some(reply)
}
