//! The way of a statement: read, admitted, forwarded, relayed, and its effects noted.

use std::time::Instant;

use super::Session;
use super::commands::PLAIN;
use super::relay::End;
use super::request::{Request, SMALL};
use super::statements::Next;
use crate::admission::{self, Ask, Content, Decision, Refusal, Stopped, Subject, without_stalling};
use crate::net::{Fault, Party};
use crate::sql::Effect;
use crate::wire::answer::{Answer, Encoding};
use crate::wire::frame::Head;
use crate::wire::{Ending, Shape, StatementId};
use crate::workload::Syntax;

/// What a query or an execute turns out to be.
pub enum Loaded {
    /// SQL for the server; its statements are in `Session::subjects`.
    Sql {
        shape: Shape,
        prepared: Option<StatementId>,
    },
    Wlm(bytes::Bytes, Encoding),
    Refused(Box<Refusal>, Option<StatementId>),
    Unknown(StatementId),
}

impl Loaded {
    pub async fn run(self, session: &mut Session, request: &Request) -> Result<(), Fault> {
        let done = match self {
            Self::Sql { .. } if session.sets_priority() => Box::pin(session.set_priority()).await,
            Self::Sql { shape, prepared } => session.run_sql(request, shape, prepared).await,
            Self::Unknown(id) => Box::pin(session.refuse_unknown(id)).await,
            Self::Wlm(text, encoding) => Box::pin(session.run_wlm(&text, encoding)).await,
            Self::Refused(refusal, id) => {
                session.count_unjudged(&refusal);
                Box::pin(session.refuse_statement(request, &refusal, id)).await
            }
        };
        session.subjects.clear();
        session.subjects.shrink_to(1);
        done
    }
}

impl Session {
    pub(super) fn load_query(&mut self, request: &Request, sql: &[u8]) -> Loaded {
        let (sql, state) = (request.slice(sql), &self.state);
        let patterns = self.shared.admission.patterns();
        let (database, subjects) = (&state.database, &mut self.subjects);
        match self
            .reader
            .read(patterns, &sql, database, state.dialect, subjects)
        {
            Content::TooMany => Loaded::Refused(Box::new(Refusal::TooManyStatements), None),
            Content::Sql => match self.hold_subjects() {
                Ok(()) => Loaded::Sql {
                    shape: PLAIN,
                    prepared: None,
                },
                Err(refusal) => {
                    self.subjects = Vec::new();
                    Loaded::Refused(Box::new(refusal), None)
                }
            },
            Content::Wlm => Loaded::Wlm(sql, Encoding::Text),
        }
    }

    /// A small packet passes even when the budget is spent, unless it leaves something behind.
    fn hold_subjects(&mut self) -> Result<(), Refusal> {
        let prepares = |subject: &Subject| matches!(subject.effect, Effect::Prepare { .. });
        match admission::weight(&self.subjects) {
            ..=SMALL if !self.subjects.iter().any(prepares) => Ok(()),
            weight => self.hold(weight),
        }
    }

    async fn run_sql(
        &mut self,
        request: &Request,
        shape: Shape,
        prepared: Option<StatementId>,
    ) -> Result<(), Fault> {
        let ask = Ask {
            client: &self.state.client,
            subjects: &self.subjects,
            priority: self.state.priority,
            holds_locks: self.state.holds_locks(),
            in_transaction: self.state.in_transaction(),
        };
        let effort = admission::effort(&self.subjects);
        let admitted = match without_stalling(effort, || self.gate.admit(&ask)) {
            Decision::Run => Ok(()),
            Decision::Wait => Box::pin(self.wait_in_queue()).await?,
            Decision::Refuse(refusal) => Err(refusal),
        };
        if let Err(refusal) = admitted {
            return Box::pin(self.refuse_statement(request, &refusal, prepared)).await;
        }
        if let Some(entry) = prepared.and_then(|id| self.statements.get(id)) {
            entry.next = Next::default();
        }

        let victims = self.gate.queued_victims(&self.subjects);
        let end = match self.forward_and_relay(request, shape).await {
            Err(fault) if fault.party == Party::Client => {
                Box::pin(self.outlast()).await;
                return Err(fault);
            }
            end => end?,
        };
        let now = Instant::now();
        self.state.last_reply = now;
        let stopped = without_stalling(admission::weight(&self.subjects), || {
            victims.dequeue(self.note_effects(&end));
            self.subjects.clear();
            let syntax = match end.ending {
                Ending::Error { code } => Syntax::after_error(code),
                _ => Syntax::Accepted,
            };
            self.gate
                .finish(now, &end.marks, syntax, self.state.holds_locks())
        });
        match stopped {
            Some(stopped) => Box::pin(self.end_stopped(&stopped, &end)).await,
            None => self.send_rest(end.length).await,
        }
    }

    async fn forward_and_relay(&mut self, request: &Request, shape: Shape) -> Result<End, Fault> {
        self.forward(request).await?;
        self.relay(shape).await
    }

    /// Returns how many of the packet's statements succeeded.
    fn note_effects(&mut self, end: &End) -> usize {
        let succeeded = if end.ending.is_error() {
            end.marks.len()
        } else {
            usize::MAX
        };
        for subject in self
            .subjects
            .iter()
            .take_while(|subject| subject.ordinal <= succeeded)
        {
            // A statement that failed may have taken locks all the same.
            self.state.note_start(subject.pattern.shape());
            self.reader.follow(subject, subject.ordinal < succeeded);
            if subject.ordinal < succeeded && subject.effect != Effect::None {
                self.state.follow(&subject.effect);
            }
        }
        self.state.conclude(end.ending);
        succeeded
    }

    /// The proxy asked the server to cancel this statement. A read then always ends in an error,
    /// although the servers answer an interrupted SLEEP with a row; a write that the server
    /// reports as done is reported as done.
    async fn end_stopped(&mut self, stopped: &Stopped, end: &End) -> Result<(), Fault> {
        const INTERRUPTED: [u16; 2] = [1317, 1028];
        let replace = match end.ending {
            Ending::Error { code } => INTERRUPTED.contains(&code),
            _ => stopped.read_only,
        };
        let pending = self.connections.server.stream.pending();
        let Some((last, head)) = end
            .last
            .filter(|_| replace)
            .and_then(|at| Some((at, Head::parse(&pending[at..])?)))
        else {
            return self.send_rest(end.length).await;
        };
        let mut answer = Answer::new(head.sequence, self.connections.capabilities());
        answer.error(
            stopped.refusal.code(),
            &stopped.message(self.state.in_transaction()),
        );
        let rest = [&pending[..last], answer.bytes()].concat();
        self.connections.server.stream.consume(end.length);
        self.connections.client.send(&rest).await
    }

    async fn refuse_statement(
        &mut self,
        request: &Request,
        refusal: &Refusal,
        prepared: Option<StatementId>,
    ) -> Result<(), Fault> {
        if let Some(id) = prepared {
            self.withhold(request, id).await?;
        }
        self.refuse(refusal).await
    }

    /// A cancel of ours must never hit the next statement, so that one waits for it to land.
    pub(super) async fn outwait_cancel(&mut self) -> Result<(), Fault> {
        if !self.gate.may_be_cancelling() {
            return Ok(());
        }
        let limit = self.settings.limits.cancel_wait;
        if Box::pin(tokio::time::timeout(limit, self.gate.cancel_settled())).await == Ok(true) {
            return Ok(());
        }
        let fault = self.cancel_lost();
        let message = format!("wlm: not run: {}; closing the connection", fault.cause);
        Box::pin(
            self.connections
                .send_error(opensrv_mysql::ErrorKind::ER_QUERY_INTERRUPTED, &message),
        )
        .await?;
        Err(fault)
    }
}
