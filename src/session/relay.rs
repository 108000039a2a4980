//! Forwards one request and relays its reply. Each buffer is stepped over and written whole; while
//! the client is slow to take it, the server is not read.

use std::time::Instant;

use super::Session;
use super::request::Request;
use crate::admission::Mark;
use crate::net::{Fault, Party};
use crate::wire::frame::{self, HEAD, Head};
use crate::wire::{Command, Ending, Finished, Reply, Shape, Step};

/// How much of an abandoned read's result is thrown away before the connection is closed instead.
/// A server that is sending notices that at its next write.
const MAX_DISCARDED: usize = 16 << 20;

/// A reply that has come in full. Its last `length` bytes are still in the server's inbox.
pub struct End {
    pub ending: Ending,
    pub length: usize,
    /// Where among those the final packet starts.
    pub last: Option<usize>,
    /// Where each statement of a batch ended, but for the last that ran.
    pub marks: Vec<Mark>,
}

impl Session {
    /// Sends the request to the server, in the frames that it came in.
    pub(super) async fn forward(&mut self, request: &Request) -> Result<(), Fault> {
        let sent = match request.frame() {
            Some(frame) => self.connections.server.stream.send(frame).await,
            None => Box::pin(self.forward_frames(request)).await,
        };
        if let Err(fault) = sent {
            // A server that stops reading has usually said why.
            let _ = self.connections.server.stream.fill().await;
            return Err(Box::pin(self.server_left(Err(fault))).await);
        }
        Ok(())
    }

    async fn forward_frames(&mut self, request: &Request) -> Result<(), Fault> {
        for (head, body) in frame::split(request.payload(), request.sequence()) {
            self.connections
                .server
                .stream
                .send(&head.to_bytes())
                .await?;
            self.connections.server.stream.send(body).await?;
        }
        Ok(())
    }

    /// The server has spoken unasked, which it does only to say why it is closing, or has closed.
    pub(super) async fn server_left(&mut self, filled: Result<(), Fault>) -> Fault {
        let _ = self
            .connections
            .client
            .send(self.connections.server.stream.pending())
            .await;
        filled
            .err()
            .unwrap_or(Party::Server.fault("ended the session"))
    }

    pub(super) async fn relay(&mut self, shape: Shape) -> Result<End, Fault> {
        let mut reply = Reply::new(shape, self.connections.capabilities());
        let mut marks = Vec::new();
        let mut sent = 0;
        self.listen().await?;
        loop {
            let mut length = 0;
            let wants_file = loop {
                let pending = &self.connections.server.stream.pending()[length..];
                let (used, step) = reply.advance(pending).map_err(Party::Server.blame())?;
                let start = length;
                length += used;
                self.gate.progress(reply.rows(), (sent + length) as u64);
                match step {
                    Step::More => break false,
                    Step::ClientFile => break true,
                    Step::Finished(result) => self.note_result(result, &mut marks),
                    Step::Done { ending, last } => {
                        return Ok(End {
                            ending,
                            length,
                            last: last.map(|at| start + at),
                            marks,
                        });
                    }
                }
            };
            self.send_rest(length).await?;
            sent += length;
            if wants_file {
                match Box::pin(self.forward_file()).await {
                    Err(fault) if fault.party == Party::Server => {
                        return Err(Box::pin(self.server_left(Err(fault))).await);
                    }
                    forwarded => forwarded?,
                }
                continue;
            }
            self.listen().await?;
            // Before the stream has begun, the server would take an acknowledgement for a command.
            if shape == Shape::Binlog && reply.rows() > 0 {
                Box::pin(self.forward_binlog_acks()).await?;
            }
        }
    }

    /// The client is read too, to see it leave. What it pipelines waits in its inbox.
    async fn listen(&mut self) -> Result<(), Fault> {
        tokio::select! {
            biased;
            filled = self.connections.server.stream.fill() => filled,
            filled = self.connections.client.fill() => filled,
        }
    }

    /// Passes the client this much of the server's inbox.
    pub(super) async fn send_rest(&mut self, length: usize) -> Result<(), Fault> {
        self.connections
            .client
            .send(&self.connections.server.stream.pending()[..length])
            .await?;
        self.connections.server.stream.consume(length);
        Ok(())
    }

    fn note_result(&mut self, result: Finished, marks: &mut Vec<Mark>) {
        self.state.see(Some(result.status));
        let current = self
            .subjects
            .partition_point(|subject| subject.ordinal < marks.len());
        let subject = self.subjects.get(current);
        if subject.is_some_and(|subject| !(result.had_rows && subject.pattern.shape().is_routine)) {
            marks.push(Mark {
                at: Instant::now(),
                rows: result.rows,
            });
        }
    }

    /// LOAD DATA LOCAL. If the client leaves, the closing empty packet is never sent, so the
    /// server cannot take half a file for a whole one.
    async fn forward_file(&mut self) -> Result<(), Fault> {
        let (client, server) = (
            &mut self.connections.client,
            &mut self.connections.server.stream,
        );
        let (mut skip, mut continued) = (0usize, false);
        loop {
            let pending = client.pending();
            let mut ended = false;
            while !ended && let Some(head) = pending.get(skip..).and_then(Head::parse) {
                ended = head.length == 0 && !continued;
                continued = head.is_continued();
                skip += HEAD + head.length;
            }
            let length = skip.min(pending.len());
            server.send(&pending[..length]).await?;
            client.consume(length);
            skip -= length;
            if ended {
                return Ok(());
            }
            // The server's own limit would not do, since a client can raise it.
            tokio::select! {
                biased;
                filled = client.fill_in_time() => filled?,
                filled = server.fill() => filled?,
            }
        }
    }

    async fn forward_binlog_acks(&mut self) -> Result<(), Fault> {
        let client = &mut self.connections.client;
        while let Some(head) = Head::parse(client.pending())
            && let Some(packet) = client.pending().get(..HEAD + head.length)
            && Command::is_binlog_ack(&packet[HEAD..])
        {
            self.connections.server.stream.send(packet).await?;
            client.consume(HEAD + head.length);
        }
        Ok(())
    }

    /// The client has gone while its statement runs. The slot is held until the server has
    /// stopped, which it shows by closing: a read is cancelled, and a write is left to finish.
    pub(super) async fn outlast(&mut self) {
        self.connections.client.close();
        let mut allowance = if self.gate.abandon() {
            MAX_DISCARDED
        } else {
            usize::MAX
        };
        let server = &mut self.connections.server.stream;
        server.hang_up().await;
        while allowance > 0 {
            let length = server.pending().len();
            allowance = allowance.saturating_sub(length);
            server.consume(length);
            if server.fill().await.is_err() {
                break;
            }
        }
        self.gate.give_back_slot();
    }
}
