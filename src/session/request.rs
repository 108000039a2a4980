//! Reads a client's next command whole, within the limits on its size, and forwards it.

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use super::Session;
use super::budget::Share;
use super::fault::{Fault, Party};
use crate::admission::Refusal;
use crate::wire::frame::{self, HEAD, Head};

/// A request up to this size reuses the session's own buffer.
const REUSED: usize = 1024;
/// A request up to this size passes even when the budget for statement bytes is spent.
pub const SMALL: usize = 64 << 10;
/// The highest `max_allowed_packet` that a server takes.
const LARGEST: usize = 1 << 30;

pub struct Request {
    /// The first frame's head, then the payload of all frames.
    bytes: Bytes,
    /// Set if the request was too large to keep; `bytes` is then only its start.
    pub refusal: Option<Box<Refusal>>,
}

/// A large request stays counted for as long as anything holds its text.
struct Counted {
    bytes: Vec<u8>,
    _share: Share,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn counted(size: usize) -> usize {
    if size > SMALL { size } else { 0 }
}

impl Request {
    pub fn payload(&self) -> &[u8] {
        &self.bytes[HEAD..]
    }

    /// Shares a part of the payload.
    pub fn slice(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    /// The same, to be kept for long: it does not pin the session's own buffer.
    pub fn keep(&self, part: &[u8]) -> Bytes {
        match self.bytes.len() <= REUSED {
            true => Bytes::copy_from_slice(part),
            false => self.slice(part),
        }
    }
}

impl Session {
    /// `None` when the proxy is shutting down and the session has nothing open.
    pub(super) async fn next_request(&mut self) -> Result<Option<Request>, Fault> {
        let may_close = !self.state.has_work_open();
        if may_close && self.gate.is_closing() {
            return Ok(None);
        }
        if self.legs.client.pending().is_empty() {
            tokio::select! {
                biased;
                filled = self.legs.client.fill() => filled?,
                filled = self.legs.server.fill() => return Err(Box::pin(self.server_left(filled)).await),
                () = self.gate.closing(), if may_close => return Ok(None),
            }
        }

        let client = &mut self.legs.client;
        if let Some(head) = Head::parse(client.pending())
            && head.length <= REUSED - HEAD
            && let Some(whole) = client.pending().get(..HEAD + head.length)
        {
            self.request_buffer.extend_from_slice(whole);
            client.consume(HEAD + head.length);
            client.sequence = head.sequence.wrapping_add(1);
            return Ok(Some(Request {
                bytes: self.request_buffer.split().freeze(),
                refusal: None,
            }));
        }
        Box::pin(self.read_large()).await.map(Some)
    }

    /// The server has spoken unasked, which it does only to say why it is closing, or has closed.
    pub(super) async fn server_left(&mut self, filled: Result<(), Fault>) -> Fault {
        let _ = self.legs.client.send(self.legs.server.pending()).await;
        filled
            .err()
            .unwrap_or(Party::Server.fault("ended the session"))
    }

    async fn read_large(&mut self) -> Result<Request, Fault> {
        let mut head = self.legs.client.read_head().await?;
        let mut bytes = head.to_bytes().to_vec();
        let mut share = self.shared.resources.statement_bytes.empty_share();
        let limit = self.settings.limits.statement_bytes;
        let mut refusal = None;
        let mut size = 0usize;
        loop {
            size = size.saturating_add(head.length);
            if refusal.is_none() && size > SMALL {
                refusal = self.check_size(size).await.err();
            }
            // Room is taken as the bytes come, so that a mere claim of length holds none.
            let mut left = head.length;
            while left > 0 {
                let arrived = bytes.len() + self.legs.client.pending().len();
                let step = left.min(SMALL.max(4 * arrived));
                if refusal.is_none() && !share.resize(counted(bytes.len() - HEAD + step), limit) {
                    refusal = Some(Refusal::OutOfStatementBytes { limit });
                }
                let client = &mut self.legs.client;
                if refusal.is_some() {
                    // Enough is kept to tell which command it was.
                    bytes.truncate(REUSED);
                    bytes.shrink_to_fit();
                    share.resize(0, limit);
                    let kept = left.min(REUSED - bytes.len());
                    client.read_into(&mut bytes, kept).await?;
                    client.discard(left - kept).await?;
                    break;
                }
                bytes.reserve_exact(step);
                client.read_into(&mut bytes, step).await?;
                left -= step;
            }
            if !head.is_continued() {
                break;
            }
            head = self.legs.client.read_head().await?;
        }
        self.legs.client.sequence = head.sequence.wrapping_add(1);
        let bytes = Bytes::from_owner(Counted {
            bytes,
            _share: share,
        });
        Ok(Request {
            bytes,
            refusal: refusal.map(Box::new),
        })
    }

    async fn check_size(&mut self, size: usize) -> Result<(), Refusal> {
        if size > self.max_packet() {
            // It may have been raised a moment ago, as it often is before a restore.
            self.shared.control.refresh().await;
            if size > self.max_packet() {
                return Err(Refusal::TooLarge {
                    limit: self.max_packet(),
                });
            }
        }
        Ok(())
    }

    /// Counts what the session keeps of its prepared statements, and `in_hand` bytes more.
    pub(super) fn hold(&mut self, in_hand: usize) -> Result<(), Refusal> {
        let weight = self.reader.weight() + self.statements.weight() + in_hand;
        let limit = self.settings.limits.statement_bytes;
        if self.held.resize(counted(weight), limit) {
            return Ok(());
        }
        let refusal = Refusal::OutOfStatementBytes { limit };
        self.shared.telemetry.refused(refusal.label(), "");
        Err(refusal)
    }

    pub(super) async fn turn_to_read(&mut self, sql: &[u8]) -> Option<OwnedSemaphorePermit> {
        match sql.len() > SMALL {
            true => Box::pin(self.shared.resources.bulk_reading.take()).await,
            false => None,
        }
    }

    /// The server fixes a session's limit at login. Not knowing which value it saw, take the higher.
    fn max_packet(&self) -> usize {
        let now = self
            .shared
            .control
            .facts()
            .map(|facts| facts.max_allowed_packet);
        let at_login = self
            .state
            .server
            .as_ref()
            .map(|facts| facts.max_allowed_packet);
        now.max(at_login).unwrap_or(LARGEST)
    }

    /// Sends the request to the server, in the frames that it came in.
    pub(super) async fn forward(&mut self, request: &Request) -> Result<(), Fault> {
        let sent = match request.payload().len() < frame::MAX_PAYLOAD {
            true => self.legs.server.send(&request.bytes).await,
            false => Box::pin(self.forward_frames(request)).await,
        };
        if let Err(fault) = sent {
            // A server that stops reading has usually said why.
            let _ = self.legs.server.fill().await;
            return Err(Box::pin(self.server_left(Err(fault))).await);
        }
        Ok(())
    }

    async fn forward_frames(&mut self, request: &Request) -> Result<(), Fault> {
        for (head, body) in frame::split(request.payload(), request.bytes[HEAD - 1]) {
            self.legs.server.send(&head.to_bytes()).await?;
            self.legs.server.send(body).await?;
        }
        Ok(())
    }
}
