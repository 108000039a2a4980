//! One end of a connection: a stream, and what has been read from it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::fault::{Fault, Party};
use super::read_buffer::ReadBuffer;
use super::stream::Stream;
use crate::wire::frame::{self, HEAD, Head};

pub struct PacketStream {
    stream: Stream,
    buffer: ReadBuffer,
    party: Party,
    /// How long the peer may stall in the middle of a transfer.
    patience: Option<Duration>,
    /// The sequence id that follows the last packet exchanged by `read_packet` or `send_packet`.
    /// Each connection counts for itself, because a TLS request on only one shifts the ids.
    pub sequence: u8,
    pub encrypted: bool,
}

impl PacketStream {
    pub fn new(stream: Stream, party: Party, buffer: usize, patience: Option<Duration>) -> Self {
        Self {
            stream,
            buffer: ReadBuffer::new(buffer),
            party,
            patience,
            sequence: 0,
            encrypted: false,
        }
    }

    pub fn pending(&self) -> &[u8] {
        self.buffer.bytes()
    }

    pub fn pending_mut(&mut self) -> &mut [u8] {
        self.buffer.bytes_mut()
    }

    pub fn consume(&mut self, count: usize) {
        self.buffer.consume(count);
    }

    /// Waits for more bytes. Safe to cancel. With a full buffer it waits for ever, which is the
    /// back-pressure on a peer that pipelines.
    pub fn fill(&mut self) -> impl Future<Output = Result<(), Fault>> {
        poll_fn(|cx| self.poll_fill(cx))
    }

    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        // Most polls find nothing, and this is the cheapest way to see that.
        if let Stream::Tcp(socket) = &self.stream
            && socket.poll_read_ready(cx).is_pending()
        {
            return Poll::Pending;
        }
        self.poll_read(cx)
    }

    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        let read = ready!(self.buffer.poll_fill(cx, &mut self.stream));
        Poll::Ready(progress(self.party, read).map(drop))
    }

    /// Waits for the next bytes of something that the peer has begun to send.
    pub async fn fill_in_time(&mut self) -> Result<(), Fault> {
        in_time(self.party, self.patience, self.fill()).await
    }

    /// Takes the head of the next frame.
    pub async fn read_head(&mut self) -> Result<Head, Fault> {
        // Gathered here, so that half a head does not pin a whole buffer.
        let (mut head, mut have) = ([0; HEAD], 0);
        loop {
            let more = self.pending().len().min(HEAD - have);
            head[have..have + more].copy_from_slice(&self.pending()[..more]);
            self.consume(more);
            have += more;
            if let Some(head) = Head::parse(&head[..have]) {
                return Ok(head);
            }
            self.fill_in_time().await?;
        }
    }

    /// Appends the next `count` bytes to `out`, reading straight into it.
    pub async fn read_into(&mut self, out: &mut Vec<u8>, count: usize) -> Result<(), Fault> {
        let end = out.len() + count;
        out.reserve(count);
        let buffered = count.min(self.pending().len());
        out.extend_from_slice(&self.pending()[..buffered]);
        self.consume(buffered);
        while out.len() < end {
            let (party, mut rest) = (
                self.party,
                (&mut self.stream).take((end - out.len()) as u64),
            );
            in_time(party, self.patience, async {
                progress(party, rest.read_buf(out).await)
            })
            .await?;
        }
        Ok(())
    }

    pub async fn discard(&mut self, mut count: usize) -> Result<(), Fault> {
        loop {
            let buffered = count.min(self.pending().len());
            self.consume(buffered);
            count -= buffered;
            if count == 0 {
                return Ok(());
            }
            self.fill_in_time().await?;
        }
    }

    /// Reads a packet of a login.
    pub async fn read_packet(&mut self, limit: usize) -> Result<Vec<u8>, Fault> {
        let head = self.read_head().await?;
        self.sequence = head.sequence.wrapping_add(1);
        if head.length > limit || head.is_continued() {
            let length = head.length;
            return Err(self.party.fault(format!(
                "a login packet of {length} bytes is too large (limits.login_packet={limit})"
            )));
        }
        let mut payload = Vec::new();
        self.read_into(&mut payload, head.length).await?;
        Ok(payload)
    }

    pub async fn send_packet(&mut self, payload: &[u8]) -> Result<(), Fault> {
        let mut bytes = Vec::with_capacity(HEAD + payload.len());
        self.sequence = frame::put(&mut bytes, payload, self.sequence);
        self.send(&bytes).await
    }

    pub async fn send(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        // Nearly always the first try takes everything, and no timer is made.
        let first = poll_fn(|cx| Poll::Ready(self.poll_send(cx, &mut bytes))).await;
        match first {
            Poll::Ready(sent) => sent,
            Poll::Pending => Box::pin(self.send_slowly(bytes)).await,
        }
    }

    async fn send_slowly(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        loop {
            let (party, patience, before) = (self.party, self.patience, bytes.len());
            let step = poll_fn(|cx| match self.poll_send(cx, &mut bytes) {
                Poll::Pending if bytes.len() < before => Poll::Ready(Ok(false)),
                sent => sent.map_ok(|()| true),
            });
            if in_time(party, patience, step).await? {
                return Ok(());
            }
        }
    }

    /// Takes what it has sent off `bytes`, and puts no limit on a stall.
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        bytes: &mut &[u8],
    ) -> Poll<Result<(), Fault>> {
        while !bytes.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes));
            *bytes = &bytes[progress(self.party, written)?..];
        }
        Pin::new(&mut self.stream)
            .poll_flush(cx)
            .map_err(self.party.blame())
    }

    /// Tells the peer that nothing more will come, and goes on listening.
    pub async fn hang_up(&mut self) {
        let _ = self.stream.shutdown().await;
    }

    /// Waits for the peer to close, and drops what it says.
    pub async fn await_close(&mut self) {
        while self.fill().await.is_ok() {
            self.consume(self.pending().len());
        }
    }

    /// For a stream that comes from another thread.
    pub fn adopt(&mut self) -> Result<(), Fault> {
        self.stream.adopt().map_err(self.party.blame())
    }

    pub fn is_silent(&self) -> bool {
        self.pending().is_empty() && self.stream.is_silent()
    }

    pub fn close(&mut self) {
        self.stream = Stream::closed();
    }

    /// Moves the connection onto TLS. `wrap` also gets the bytes that were read too early: a client may
    /// send its TLS hello in one write with its request for TLS.
    pub async fn encrypt<F>(&mut self, wrap: impl FnOnce(Stream, Vec<u8>) -> F) -> Result<(), Fault>
    where
        F: Future<Output = std::io::Result<Stream>>,
    {
        let early = self.pending().to_vec();
        self.consume(early.len());
        let plain = std::mem::replace(&mut self.stream, Stream::closed());
        let failed = |error| self.party.fault(format!("TLS failed: {error}"));
        self.stream = wrap(plain, early).await.map_err(failed)?;
        self.encrypted = true;
        Ok(())
    }
}

#[inline]
fn progress(party: Party, moved: std::io::Result<usize>) -> Result<usize, Fault> {
    match moved {
        Ok(moved @ 1..) => Ok(moved),
        ended => Err(closed(party, ended.err())),
    }
}

#[cold]
fn closed(party: Party, error: Option<std::io::Error>) -> Fault {
    error.map_or(party.fault("closed the connection"), party.blame())
}

async fn in_time<T>(
    party: Party,
    patience: Option<Duration>,
    transfer: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let Some(patience) = patience else {
        return transfer.await;
    };
    tokio::time::timeout(patience, transfer)
        .await
        .map_err(|_| party.fault(format!("stalled for {patience:?} (limits.client_stall)")))?
}
