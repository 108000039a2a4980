//! Reads a client's next command whole, within the limits on its size.

use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::budget::{PooledBuffer, SMALL, Share};
use super::shared::Shared;
use crate::admission::Refusal;
use crate::net::{Fault, PacketStream};
use crate::wire::StatementId;
use crate::wire::frame::{self, HEAD, Head};

/// A request up to this size reuses the session's own buffer.
const REUSED: usize = 1024;
/// The highest `max_allowed_packet` that a server takes.
const LARGEST: usize = 1 << 30;

#[derive(Clone)]
pub struct Request {
    /// The first frame's head, then the payload of all frames.
    bytes: Bytes,
    /// Set if the request was too large to keep; `bytes` is then only its start.
    pub refusal: Option<Box<Refusal>>,
}

#[derive(Default)]
pub struct RequestReader {
    /// Holds each small request in turn, so that none allocates.
    buffer: BytesMut,
}

/// The limits on a large request.
pub struct SizeLimits<'a> {
    pub shared: &'a Shared,
    pub statement_bytes: usize,
    /// The server's `max_allowed_packet` when the session began.
    pub packet_at_login: Option<usize>,
}

/// A large request stays counted for as long as anything holds its text.
struct Counted {
    buffer: PooledBuffer,
    share: Share,
}

/// It holds the request that it was made from, and so that one's share.
struct Amended(Vec<u8>, #[expect(dead_code)] Bytes);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.buffer.bytes
    }
}

impl AsRef<[u8]> for Amended {
    fn as_ref(&self) -> &[u8] {
        &self.0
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
        if self.bytes.len() <= REUSED {
            Bytes::copy_from_slice(part)
        } else {
            self.slice(part)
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
            bytes: Bytes::from_owner(Amended(bytes, self.bytes.clone())),
            refusal: None,
        })
    }

    /// With `part` of its payload replaced.
    pub fn replacing(&self, part: Range<usize>, with: &[u8]) -> Option<Self> {
        let (before, after) = (
            self.payload().get(..part.start)?,
            self.payload().get(part.end..)?,
        );
        let parts = [before, with, after];
        let length = parts.iter().map(|it| it.len()).sum();
        self.amended(length, |out| {
            parts.iter().for_each(|it| out.extend_from_slice(it))
        })
    }

    /// For a command that names a prepared statement.
    pub fn naming(&self, id: StatementId) -> Option<Self> {
        self.replacing(1..5, &id.0.to_le_bytes())
    }

    /// The sequence id of its first frame.
    pub fn sequence(&self) -> u8 {
        self.bytes[HEAD - 1]
    }

    /// As it is sent, if it is one frame.
    pub fn frame(&self) -> Option<&[u8]> {
        (self.payload().len() < frame::MAX_PAYLOAD).then_some(&self.bytes)
    }
}

impl RequestReader {
    /// The next request, if it is small and has come whole.
    pub fn take_small(&mut self, client: &mut PacketStream) -> Option<Request> {
        let head = Head::parse(client.pending()).filter(|head| head.length <= REUSED - HEAD)?;
        self.buffer
            .extend_from_slice(client.pending().get(..HEAD + head.length)?);
        client.consume(HEAD + head.length);
        client.sequence = head.sequence.wrapping_add(1);
        Some(Request {
            bytes: self.buffer.split().freeze(),
            refusal: None,
        })
    }
}

impl SizeLimits<'_> {
    /// Reads a request of any size. One that is past a limit is read to its end, and dropped.
    pub async fn read(&self, client: &mut PacketStream) -> Result<Request, Fault> {
        let mut head = client.read_head().await?;
        let resources = &self.shared.resources;
        let mut counted = Counted {
            buffer: resources.buffers.take(head.length),
            share: resources.statement_bytes.empty_share(),
        };
        let Counted {
            buffer: PooledBuffer { bytes, .. },
            share,
        } = &mut counted;
        bytes.extend(head.to_bytes());
        let limit = self.statement_bytes;
        let mut refusal = None;
        let mut size = 0usize;
        loop {
            size = size.saturating_add(head.length);
            if refusal.is_none() && size > SMALL {
                refusal = self.check_packet(size).await.err();
            }
            // Room is taken as the bytes come, so that a mere claim of length holds none.
            let mut left = head.length;
            while left > 0 {
                let arrived = bytes.len() + client.pending().len();
                let step = left.min(SMALL.max(4 * arrived));
                if refusal.is_none() && !share.hold(bytes.len() - HEAD + step, limit) {
                    refusal = Some(Refusal::OutOfStatementBytes { limit });
                }
                if refusal.is_some() {
                    // Enough is kept to tell which command it was, and an execute's types.
                    bytes.truncate(SMALL);
                    bytes.shrink_to_fit();
                    share.resize(0, limit);
                    let kept = left.min(SMALL - bytes.len());
                    client.read_into(bytes, kept).await?;
                    client.discard(left - kept).await?;
                    break;
                }
                bytes.reserve_exact(step);
                client.read_into(bytes, step).await?;
                left -= step;
            }
            if !head.is_continued() {
                break;
            }
            head = client.read_head().await?;
        }
        client.sequence = head.sequence.wrapping_add(1);
        Ok(Request {
            bytes: Bytes::from_owner(counted),
            refusal: refusal.map(Box::new),
        })
    }

    async fn check_packet(&self, size: usize) -> Result<(), Refusal> {
        if size > self.max_packet() {
            // It may have been raised a moment ago, as it often is before a restore.
            self.shared.backend.refresh().await;
        }
        let limit = self.max_packet();
        (size <= limit)
            .then_some(())
            .ok_or(Refusal::TooLarge { limit })
    }

    /// The server fixes a session's limit at login. Not knowing which value it saw, take the higher.
    fn max_packet(&self) -> usize {
        let now = self
            .shared
            .backend
            .facts()
            .map(|facts| facts.max_allowed_packet);
        now.max(self.packet_at_login).unwrap_or(LARGEST)
    }
}
