//! A session from its login to its end: takes one command at a time, and sees to it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use bytes::Bytes;
use opensrv_mysql::ErrorKind;
use tokio::net::TcpStream;
use tracing::Span;

use super::budget::{SMALL, Share};
use super::connections::Connections;
use super::idle_close::close_idle;
use super::local::{LocalReplies, sets_authorization, sets_priority};
use super::login::{self, Applicant, LoggedIn};
use super::prepared::{Body, PreparedStatements};
use super::query::{Outcome, QueryRunner};
use super::relay::{Relay, cancel_lost, forward};
use super::request::{Request, RequestReader, SizeLimits};
use super::shared::Shared;
use super::state::SessionState;
use crate::admission::{self, Clearance, Content, QueryParser, Refusal, SessionHandle};
use crate::config::Settings;
use crate::net::{Fault, Party};
use crate::sql::{Effect, Flavor};
use crate::telemetry::{Class, session_span};
use crate::wire::answer::Encoding;
use crate::wire::{Command, ControlCommand, Ending, Shape, StatementId};

const PLAIN: Shape = Shape::Results { cursor: false };

struct Session {
    shared: Arc<Shared>,
    /// As at its login.
    settings: Arc<Settings>,
    connections: Connections,
    state: SessionState,
    admission: SessionHandle,
    requests: RequestReader,
    parser: QueryParser,
    prepared: PreparedStatements,
    /// Of the statement bytes, what the session keeps beside its request.
    held: Share,
    /// Its place among the connections.
    _place: Share,
}

/// A query whose statements admission has been given.
struct Loaded {
    shape: Shape,
    prepared: Option<StatementId>,
}

/// What ends a session's wait for its next command.
enum Wakening {
    Client(Result<(), Fault>),
    Server(Result<(), Fault>),
    Rule(Box<Refusal>),
    Shutdown,
}

/// Serves one connection to its end. Every rare path is boxed, so that its state is not part of
/// each idle session.
pub async fn serve(shared: Arc<Shared>, socket: TcpStream, peer: SocketAddr) {
    shared.telemetry.session_opened();
    let mut applicant = Applicant {
        id: 0,
        user: String::new(),
        address: peer.ip(),
    };
    let fault = match Box::pin(Session::open(&shared, socket, peer, &mut applicant)).await {
        Ok(Some(mut session)) => session.run_until_cut_off().await.err().inspect(|fault| {
            let client = &session.state.client;
            log_end(
                session_span(applicant.id, &client.user, client.address),
                fault,
            );
        }),
        opened => opened.err().inspect(|fault| {
            log_end(
                session_span(applicant.id, &applicant.user, applicant.address),
                fault,
            );
        }),
    };
    shared
        .telemetry
        .session_closed(fault.map(|fault| fault.party));
}

fn log_end(session: Span, fault: &Fault) {
    session.in_scope(|| match fault.party {
        Party::Client => tracing::debug!(%fault, "session ended"),
        Party::Server | Party::Proxy => tracing::info!(%fault, "session ended"),
    });
}

impl Session {
    /// `None` if the server turned the client away.
    async fn open(
        shared: &Arc<Shared>,
        socket: TcpStream,
        peer: SocketAddr,
        applicant: &mut Applicant,
    ) -> Result<Option<Box<Self>>, Fault> {
        let Some(LoggedIn {
            settings,
            connections,
            state,
            place,
        }) = login::open(shared, socket, peer, applicant).await?
        else {
            return Ok(None);
        };
        let (admission, client) = (Arc::clone(&shared.admission), Arc::clone(&state.client));
        Ok(Some(Box::new(Self {
            shared: Arc::clone(shared),
            settings,
            admission: SessionHandle::register(admission, connections.server.thread(), client)
                .await,
            connections,
            state,
            requests: RequestReader::default(),
            parser: QueryParser::default(),
            prepared: PreparedStatements::default(),
            held: shared.resources.statement_bytes.empty_share(),
            _place: place,
        })))
    }

    /// When the server answers nobody there is no error packet: it would tell the client that its
    /// statement has failed, while a lost connection tells it the truth, that nobody knows.
    async fn run_until_cut_off(&mut self) -> Result<(), Fault> {
        let mut silence = self.admission.server_silence();
        let mut run = pin!(self.run());
        poll_fn(|cx| match Pin::new(&mut silence).poll(cx) {
            Poll::Ready(limit) => {
                let cause = format!("answered nobody for {limit:?} (limits.server_silence)");
                Poll::Ready(Err(Party::Server.fault(cause)))
            }
            Poll::Pending => run.as_mut().poll(cx),
        })
        .await
    }

    async fn run(&mut self) -> Result<(), Fault> {
        while let Some(mut request) = self.next_request().await? {
            if self.admission.clearance() != Clearance::Clear {
                Box::pin(self.outwait_cancel()).await?;
            }
            if self.state.database_in_doubt {
                let server = &mut self.connections.server;
                Box::pin(login::confirm_database(server, &mut self.state)).await?;
            }
            let command = Command::parse(request.payload(), self.connections.capabilities());
            if let Some(refusal) = &request.refusal {
                Box::pin(self.refuse_oversized(&request, command.ok(), refusal)).await?;
                continue;
            }
            let loaded = match command {
                Ok(Command::Query(sql)) => self.load_query(&request, sql).await?,
                Ok(Command::Execute { id, cursor }) => {
                    self.load_prepared(&mut request, id, cursor).await?
                }
                Ok(Command::Quit) => break,
                Ok(Command::Control(command)) => Box::pin(self.control(command, &request))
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
                match runner.run(&mut self.admission, &request, shape).await? {
                    Outcome::Relayed => self.prepared.note_executed(prepared),
                    Outcome::Refused(refusal) => {
                        Box::pin(self.refuse(&request, prepared, &refusal)).await?
                    }
                }
            }
            // This only gives back: whatever the command added was counted before it ran.
            let _ = self.hold(0);
        }
        Box::pin(self.connections.server.quit()).await;
        Ok(())
    }

    /// `None` when the proxy is shutting down and the session has nothing open, or a rule has closed it.
    async fn next_request(&mut self) -> Result<Option<Request>, Fault> {
        if std::mem::take(&mut self.state.database_is_new) {
            self.admission.set_database(&self.state.database);
        }
        self.admission.end_command();
        let Connections { client, server, .. } = &mut self.connections;
        let may_close = !self.state.has_work_open();
        let woken_by = poll_fn(|cx| {
            if may_close && self.admission.is_closing() {
                return Poll::Ready(Wakening::Shutdown);
            }
            if !client.pending().is_empty() {
                return Poll::Ready(Wakening::Client(Ok(())));
            }
            if let Poll::Ready(filled) = client.poll_fill(cx) {
                return Poll::Ready(Wakening::Client(filled));
            }
            match self.admission.order_to_close() {
                Some(reason) => Poll::Ready(Wakening::Rule(reason)),
                None => server.stream.poll_fill(cx).map(Wakening::Server),
            }
        });
        match woken_by.await {
            Wakening::Shutdown => return Ok(None),
            Wakening::Client(filled) => filled?,
            Wakening::Server(filled) => {
                return Err(Box::pin(self.connections.pass_last_words(filled)).await);
            }
            Wakening::Rule(reason) => {
                let closing =
                    close_idle(&mut self.connections, &self.state, &self.admission, reason);
                Box::pin(closing).await;
                return Ok(None);
            }
        }
        if let Some(request) = self.requests.take_small(client) {
            return Ok(Some(request));
        }
        // A packet that comes in pieces is no ping, and may take long.
        self.admission.begin_command();
        let limits = SizeLimits {
            shared: &self.shared,
            statement_bytes: self.settings.limits.statement_bytes,
            packet_at_login: self
                .state
                .server
                .as_ref()
                .map(|facts| facts.max_allowed_packet),
        };
        Box::pin(limits.read(client)).await.map(Some)
    }

    /// A cancel of ours must never hit the next command, so that one waits for it to land. Likewise
    /// for a thread on its way back from a `server_resource_group`.
    async fn outwait_cancel(&mut self) -> Result<(), Fault> {
        let settled = poll_fn(|_| match self.admission.clearance() {
            Clearance::Wait => Poll::Pending,
            settled => Poll::Ready(settled),
        });
        let fault = match settled.await {
            Clearance::Clear => return Ok(()),
            Clearance::Demoted => Party::Server
                .fault("its thread could not be brought back from its server_resource_group"),
            _ => cancel_lost(&self.settings.limits),
        };
        let message = format!("wlm: not run: {}; closing the connection", fault.cause);
        self.connections
            .send_error(ErrorKind::ER_QUERY_INTERRUPTED, &message)
            .await?;
        Err(fault)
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
            Content::Wlm => {
                return Box::pin(self.local().run_wlm(sql, Encoding::Text))
                    .await
                    .map(|()| None);
            }
            Content::TooMany => Refusal::TooManyStatements,
            Content::Sql if sets_authorization(statements) => Refusal::SetAuthorization,
            Content::Sql if sets_priority(statements) => {
                let statements = std::mem::take(statements);
                return Box::pin(self.local().set_priority(statements))
                    .await
                    .map(|()| None);
            }
            Content::Sql => match self.hold_statements() {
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
                    shape: Shape::Results { cursor },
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
    async fn pass(&mut self, request: &Request, shape: Shape) -> Result<Ending, Fault> {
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
            let Ending::Prepared { id, parameters } = self.pass(request, Shape::Prepared).await?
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
            Err(Content::TooMany) => return Err(Refusal::TooManyStatements),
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
