//! Reads a client's next command whole, within the limits on its size.

use bytes::Bytes;

use super::Session;
use super::budget::counted;
use crate::admission::Refusal;
use crate::net::Fault;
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
struct Counted<S> {
    bytes: Vec<u8>,
    _share: S,
}

impl<S> AsRef<[u8]> for Counted<S> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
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

    /// The same request with a longer payload, unless that takes more frames: the reply's
    /// sequence ids would then not be those that the client expects.
    pub fn amended(&self, length: usize, put: impl FnOnce(&mut Vec<u8>)) -> Option<Self> {
        if length / frame::MAX_PAYLOAD != self.payload().len() / frame::MAX_PAYLOAD {
            return None;
        }
        let head = Head {
            length: length.min(frame::MAX_PAYLOAD),
            sequence: self.sequence(),
        };
        let mut bytes = Vec::with_capacity(HEAD + length);
        bytes.extend(head.to_bytes());
        put(&mut bytes);
        Some(Self {
            // The old one stays, because it holds the share.
            bytes: Bytes::from_owner(Counted {
                bytes,
                _share: self.bytes.clone(),
            }),
            refusal: None,
        })
    }

    /// Of its first frame.
    pub fn sequence(&self) -> u8 {
        self.bytes[HEAD - 1]
    }

    /// As it is sent, if it is one frame.
    pub fn frame(&self) -> Option<&[u8]> {
        (self.payload().len() < frame::MAX_PAYLOAD).then_some(&self.bytes)
    }
}

impl Session {
    /// `None` when the proxy is shutting down and the session has nothing open.
    pub(super) async fn next_request(&mut self) -> Result<Option<Request>, Fault> {
        let may_close = !self.state.has_work_open();
        if may_close && self.gate.is_closing() {
            return Ok(None);
        }
        if self.connections.client.pending().is_empty() {
            tokio::select! {
                biased;
                filled = self.connections.client.fill() => filled?,
                filled = self.connections.server.stream.fill() => return Err(Box::pin(self.server_left(filled)).await),
                () = self.gate.closing(), if may_close => return Ok(None),
            }
        }

        let client = &mut self.connections.client;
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

    async fn read_large(&mut self) -> Result<Request, Fault> {
        let mut head = self.connections.client.read_head().await?;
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
                let arrived = bytes.len() + self.connections.client.pending().len();
                let step = left.min(SMALL.max(4 * arrived));
                if refusal.is_none() && !share.resize(counted(bytes.len() - HEAD + step), limit) {
                    refusal = Some(Refusal::OutOfStatementBytes { limit });
                }
                let client = &mut self.connections.client;
                if refusal.is_some() {
                    // Enough is kept to tell which command it was, and an execute's types.
                    bytes.truncate(SMALL);
                    bytes.shrink_to_fit();
                    share.resize(0, limit);
                    let kept = left.min(SMALL - bytes.len());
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
            head = self.connections.client.read_head().await?;
        }
        self.connections.client.sequence = head.sequence.wrapping_add(1);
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
            self.shared.backend.refresh().await;
            if size > self.max_packet() {
                return Err(Refusal::TooLarge {
                    limit: self.max_packet(),
                });
            }
        }
        Ok(())
    }

    /// The server fixes a session's limit at login. Not knowing which value it saw, take the higher.
    fn max_packet(&self) -> usize {
        let now = self
            .shared
            .backend
            .facts()
            .map(|facts| facts.max_allowed_packet);
        let at_login = self
            .state
            .server
            .as_ref()
            .map(|facts| facts.max_allowed_packet);
        now.max(at_login).unwrap_or(LARGEST)
    }
}
