//! Forwards one request and relays its reply. Each buffer is stepped over and written whole; while
//! the client is slow to take it, the server is not read.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::backlog::Backlog;
use super::budget::Budget;
use super::connections::Connections;
use super::request::Request;
use super::upload::forward_file;
use crate::admission::{CancelReport, Directive, Mark, Permit, Refusal, Safety, Stopped};
use crate::config::Limits;
use crate::net::{Fault, Party};
use crate::pool::ServerPool;
use crate::wire::frame::{self, HEAD, Head};
use crate::wire::{Command, Ending, Finished, Reply, ReplyShape, StatementId, Status, Step};

/// How much of an abandoned read's result is thrown away before the connection is closed instead.
/// A server that is sending notices that at its next write.
const MAX_DISCARDED: usize = 16 << 20;
/// How often the query of a stalled client looks whether another has come to wait for its slot.
const STALL_CHECK: Duration = Duration::from_millis(250);

pub struct Relay<'a> {
    connections: &'a mut Connections,
    limits: &'a Limits,
    statement_bytes: &'a Budget,
    shape: ReplyShape,
    reply: Reply,
    /// The client is shown no lower id for a statement that it prepares.
    pub least_statement_id: StatementId,
    /// The bytes of the reply that are no longer in the server's read buffer.
    passed: usize,
    /// Where each statement of a packet ended, but for the last that started.
    pub marks: Vec<Mark>,
    /// What came with each result but the last, without repeats.
    pub statuses: Vec<Status>,
    /// A result that was not the last had rows, as those of a procedure do.
    pub had_inner_rows: bool,
    /// The latest that admission has given.
    directive: Option<Box<Directive>>,
    backlog: Option<Box<Backlog>>,
}

/// A reply that has come in full. Its last `length` bytes are still in the server's read buffer.
#[derive(Clone, Copy)]
pub struct Tail {
    pub ending: Ending,
    length: usize,
    /// Where among those the final packet starts.
    last: Option<usize>,
}

/// Why a reply was not relayed to its end.
pub enum Interruption {
    Fault(Fault),
    /// The client reads nothing, and another query waits for the slot.
    Stalled,
    CancelLost(Box<Stopped>),
}

impl From<Fault> for Interruption {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub fn cancel_lost(limits: &Limits) -> Fault {
    let limit = limits.cancel_wait;
    Party::Server.fault(format!(
        "the server did not acknowledge a cancel in time (limits.cancel_wait={limit:?}), or has been replaced"
    ))
}

/// Sends the request to the server, in the frames that it came in.
pub async fn forward(connections: &mut Connections, request: &Request) -> Result<(), Fault> {
    let server = &mut connections.server.stream;
    let sent = match request.frame() {
        Some(frame) => server.send(frame).await,
        None => {
            Box::pin(async {
                for (head, body) in frame::split(request.payload(), request.sequence()) {
                    server.send(&head.to_bytes()).await?;
                    server.send(body).await?;
                }
                Ok(())
            })
            .await
        }
    };
    if let Err(fault) = sent {
        // A server that stops reading has usually said why.
        let _ = server.fill().await;
        return Err(Box::pin(connections.pass_last_words(Err(fault))).await);
    }
    Ok(())
}

impl<'a> Relay<'a> {
    pub fn new(
        connections: &'a mut Connections,
        limits: &'a Limits,
        statement_bytes: &'a Budget,
        shape: ReplyShape,
    ) -> Self {
        Self {
            reply: Reply::new(shape, connections.capabilities()),
            connections,
            limits,
            statement_bytes,
            shape,
            least_statement_id: StatementId(0),
            passed: 0,
            marks: Vec::new(),
            statuses: Vec::new(),
            had_inner_rows: false,
            directive: None,
            backlog: None,
        }
    }

    pub fn pool(&self) -> Option<&Arc<ServerPool>> {
        self.connections.lease.as_ref().map(|it| it.pool())
    }

    /// The whole exchange, for a command that needs no admission.
    pub async fn pass(mut self, request: &Request) -> Result<Ending, Fault> {
        match self.exchange(request, None).await {
            Ok(tail) => self.deliver(tail).await.map(|()| tail.ending),
            Err(interruption) => Err(self.fault_of(interruption)),
        }
    }

    /// Forwards the request, and relays all of the reply but its tail.
    pub async fn exchange(
        &mut self,
        request: &Request,
        permit: Option<&Permit<'_>>,
    ) -> Result<Tail, Interruption> {
        forward(self.connections, request).await?;
        poll_fn(|cx| self.poll_either(cx, permit)).await?;
        loop {
            let (length, step) = self.step_over_buffer(permit)?;
            if let Step::Done { ending, last } = step {
                return Ok(Tail {
                    ending,
                    length,
                    last,
                });
            }
            self.pass_on(length, permit).await?;
            if step == Step::ClientFile {
                Box::pin(async {
                    self.flush_backlog().await?;
                    forward_file(self.connections).await
                })
                .await?;
                continue;
            }
            poll_fn(|cx| self.poll_either(cx, permit)).await?;
            // Before the stream has begun, the server would take an acknowledgement for a command.
            if self.shape == ReplyShape::Binlog && self.reply.rows() > 0 {
                Box::pin(self.forward_binlog_acks()).await?;
            }
        }
    }

    /// Whether the reply is one row of one value, which is 0 or NULL.
    pub fn gave_zero(&self, tail: Tail) -> bool {
        let Some(last) = tail.last.filter(|_| self.reply.rows() == 1) else {
            return false;
        };
        let mut rest = &self.connections.server.stream.pending()[..last];
        let mut row = &[][..];
        while let Some(head) = Head::parse(rest)
            && let Some(packet) = rest.get(HEAD..HEAD + head.length)
        {
            (row, rest) = (packet, &rest[HEAD + head.length..]);
        }
        match row {
            [1, b'0'] | [0xFB] => true,
            // In binary: a zero, the bitmap of NULLs, and the value if there is one.
            [0, _, value @ ..] => value.iter().all(|byte| *byte == 0),
            _ => false,
        }
    }

    /// Passes on the tail. The slot is free by now, so the client may take as long as it likes.
    pub async fn deliver(&mut self, tail: Tail) -> Result<(), Fault> {
        if self.backlog.is_some() {
            return Box::pin(self.deliver_amended(tail, None)).await;
        }
        let Connections { client, server, .. } = &mut *self.connections;
        let mut bytes = &server.stream.pending()[..tail.length];
        poll_fn(|cx| client.poll_send(cx, &mut bytes)).await?;
        server.stream.consume(tail.length);
        Ok(())
    }

    /// The same, so that the reply ends in `report`.
    pub async fn deliver_amended(
        &mut self,
        tail: Tail,
        report: Option<&CancelReport>,
    ) -> Result<(), Fault> {
        let empty = || Box::new(Backlog::new(false, self.statement_bytes.empty_share()));
        let mut backlog = self.backlog.take().unwrap_or_else(empty);
        let capabilities = self.connections.capabilities();
        let server = &mut self.connections.server.stream;
        let rest = backlog.finish(
            &server.pending()[..tail.length],
            tail.last,
            report,
            capabilities,
        );
        server.consume(tail.length);
        self.connections.client.send(rest).await
    }

    /// Ends an exchange that was interrupted. The slot is held until the server has stopped.
    pub async fn abort(&mut self, interruption: Interruption, permit: &Permit<'_>) -> Fault {
        let reason = match &interruption {
            Interruption::Fault(fault) if fault.party == Party::Server => None,
            Interruption::Fault(_) => Some(Refusal::ClientLeft),
            Interruption::Stalled => Some(Refusal::ClientStalled {
                limit: self.limits.client_stall,
            }),
            Interruption::CancelLost(stopped) => {
                if self.passed == 0 {
                    let CancelReport { code, message, .. } = CancelReport::given_up(stopped);
                    let message = format!(
                        "{message}; {}; closing the connection",
                        cancel_lost(self.limits).cause
                    );
                    let _ = self.connections.send_error(code, &message).await;
                }
                Some(stopped.reason.clone())
            }
        };
        if let Some(reason) = reason {
            self.drain_after_disconnect(reason, permit).await;
        }
        self.fault_of(interruption)
    }

    fn fault_of(&self, interruption: Interruption) -> Fault {
        let limit = self.limits.client_stall;
        match interruption {
            Interruption::Fault(fault) => fault,
            Interruption::Stalled => {
                Party::Proxy.fault(Refusal::ClientStalled { limit }.to_string())
            }
            Interruption::CancelLost(_) => cancel_lost(self.limits),
        }
    }

    /// The server shows that it has stopped by closing. A read is cancelled, and a write is left to
    /// finish.
    async fn drain_after_disconnect(&mut self, reason: Refusal, permit: &Permit<'_>) {
        self.connections.client.close();
        self.backlog = None;
        let mut allowance = if permit.abandon(reason) {
            MAX_DISCARDED
        } else {
            usize::MAX
        };
        self.connections.server.stream.hang_up().await;
        while allowance > 0 {
            let server = &mut self.connections.server.stream;
            let length = server.pending().len();
            allowance = allowance.saturating_sub(length);
            server.consume(length);
            if poll_fn(|cx| self.poll_server(cx, Some(permit)))
                .await
                .is_err()
            {
                break;
            }
        }
    }

    /// How much of the server's read buffer belongs to the reply, and what comes after that.
    fn step_over_buffer(&mut self, permit: Option<&Permit>) -> Result<(usize, Step), Fault> {
        let mut length = 0;
        loop {
            let pending = &self.connections.server.stream.pending()[length..];
            let (used, step) = self.reply.advance(pending).map_err(Party::Server.blame())?;
            if self.shape == ReplyShape::Prepared && self.passed + length == 0 {
                self.raise_statement_id(used);
            }
            let start = length;
            length += used;
            let step = match step {
                Step::Finished(result) => {
                    self.note_result(result, permit);
                    continue;
                }
                Step::Done { ending, last } => Step::Done {
                    ending,
                    last: last.map(|at| start + at),
                },
                Step::More | Step::ClientFile => step,
            };
            if let Some(permit) = permit {
                permit.progress(self.reply.rows(), (self.passed + length) as u64);
            }
            return Ok((length, step));
        }
    }

    /// `length` bytes from the reply's start are about to be passed on.
    fn raise_statement_id(&mut self, length: usize) {
        let reply = &mut self.connections.server.stream.pending_mut()[..length];
        if let Some([0x00, id @ ..]) = reply
            .get_mut(HEAD..)
            .and_then(|it| it.first_chunk_mut::<5>())
        {
            *id = u32::from_le_bytes(*id)
                .max(self.least_statement_id.0)
                .to_le_bytes();
        }
    }

    fn note_result(&mut self, result: Finished, permit: Option<&Permit>) {
        self.had_inner_rows |= result.had_rows;
        if self.statuses.last() != Some(&result.status) {
            self.statuses.push(result.status);
        }
        self.backlog
            .iter_mut()
            .for_each(|backlog| backlog.end_result());
        if permit.is_some_and(|permit| permit.ends_statement(self.marks.len(), result.had_rows)) {
            self.marks.push(Mark {
                at: Instant::now(),
                rows: result.rows,
            });
        }
    }

    fn directive(&mut self, permit: Option<&Permit>) -> Option<&Directive> {
        if let Some(news) = permit.and_then(Permit::directive) {
            self.directive = Some(Box::new(news));
        }
        self.directive.as_deref()
    }

    fn poll_server(
        &mut self,
        cx: &mut Context,
        permit: Option<&Permit>,
    ) -> Poll<Result<(), Fault>> {
        let filled = self.connections.server.stream.poll_fill(cx);
        if filled.is_pending() && matches!(self.directive(permit), Some(Directive::ServerLost)) {
            return Poll::Ready(Err(
                Party::Server.fault("no longer has this session's statement, and sent no reply")
            ));
        }
        filled
    }

    /// The client is read too, to see it leave. What it pipelines waits in its read buffer.
    fn poll_either(
        &mut self,
        cx: &mut Context,
        permit: Option<&Permit>,
    ) -> Poll<Result<(), Interruption>> {
        if let Poll::Ready(filled) = self.poll_server(cx, permit) {
            return Poll::Ready(Ok(filled?));
        }
        if let Some(Directive::GiveUp(stopped)) = self.directive.as_deref() {
            return Poll::Ready(Err(Interruption::CancelLost(Box::new(stopped.clone()))));
        }
        self.connections
            .client
            .poll_fill(cx)
            .map_err(Interruption::Fault)
    }

    /// Gives the client this much of the server's read buffer.
    async fn pass_on(
        &mut self,
        length: usize,
        permit: Option<&Permit<'_>>,
    ) -> Result<(), Interruption> {
        let mut sent = 0;
        let is_sent = self.backlog.is_none()
            && poll_fn(|cx| Poll::Ready(self.poll_send(cx, &mut sent, length)))
                .await?
                .is_ready();
        if !is_sent {
            Box::pin(self.pass_on_slowly(sent, length, permit)).await?;
        }
        self.connections.server.stream.consume(length);
        self.passed += length;
        Ok(())
    }

    fn poll_send(
        &mut self,
        cx: &mut Context,
        sent: &mut usize,
        length: usize,
    ) -> Poll<Result<(), Fault>> {
        let Connections { client, server, .. } = &mut *self.connections;
        let mut bytes = &server.stream.pending()[*sent..length];
        let polled = client.poll_send(cx, &mut bytes);
        *sent = length - bytes.len();
        polled
    }

    /// A client may stall for as long as nobody waits for its slot, as it may on the server itself.
    async fn pass_on_slowly(
        &mut self,
        mut sent: usize,
        length: usize,
        permit: Option<&Permit<'_>>,
    ) -> Result<(), Interruption> {
        let patience = self.limits.client_stall;
        let mut stall = pin!(sleep(patience));
        poll_fn(|cx| {
            let before = sent;
            if self.backlog.is_some() || self.poll_send(cx, &mut sent, length)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            match self.directive(permit) {
                Some(Directive::GiveUp(stopped)) => {
                    return Poll::Ready(Err(Interruption::CancelLost(Box::new(stopped.clone()))));
                }
                Some(&Directive::Drain(safety)) => {
                    let share = self.statement_bytes.empty_share();
                    self.backlog = Some(Box::new(Backlog::new(safety == Safety::ReadOnly, share)));
                    return Poll::Ready(Ok(()));
                }
                _ if sent > before => stall.set(sleep(patience)),
                _ => {}
            }
            loop {
                ready!(stall.as_mut().poll(cx));
                if permit.is_some_and(Permit::is_awaited) {
                    return Poll::Ready(Err(Interruption::Stalled));
                }
                stall.set(sleep(STALL_CHECK));
            }
        })
        .await?;
        let Some(backlog) = &mut self.backlog else {
            return Ok(());
        };
        backlog.push(
            &self.connections.server.stream.pending()[sent..length],
            self.reply.rest_of_row(),
        );
        if !backlog.fits(self.limits.statement_bytes) {
            self.flush_backlog().await?;
        }
        Ok(())
    }

    async fn flush_backlog(&mut self) -> Result<(), Fault> {
        match &mut self.backlog {
            Some(backlog) => self.connections.client.send(&backlog.take()).await,
            None => Ok(()),
        }
    }

    async fn forward_binlog_acks(&mut self) -> Result<(), Fault> {
        let Connections { client, server, .. } = &mut *self.connections;
        while let Some(head) = Head::parse(client.pending())
            && let Some(packet) = client.pending().get(..HEAD + head.length)
            && Command::is_binlog_ack(&packet[HEAD..])
        {
            server.stream.send(packet).await?;
            client.consume(HEAD + head.length);
        }
        Ok(())
    }
}
