//! TCP, a Unix socket, or TLS over either. An enum, so that plain TCP costs no indirect call.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, Empty, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

pub enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    Tls(Box<TlsStream<Stream>>),
    /// Reads as ended, and drops what is written.
    Closed(Empty),
}

impl Stream {
    pub fn closed() -> Self {
        Self::Closed(tokio::io::empty())
    }

    pub fn tls(stream: impl Into<TlsStream<Self>>) -> Self {
        Self::Tls(Box::new(stream.into()))
    }
}

macro_rules! delegate {
    ($stream:ident.$method:ident($($argument:ident),+)) => {
        match $stream.get_mut() {
            Stream::Tcp(inner) => Pin::new(inner).$method($($argument),+),
            Stream::Unix(inner) => Pin::new(inner).$method($($argument),+),
            Stream::Tls(inner) => Pin::new(inner).$method($($argument),+),
            Stream::Closed(inner) => Pin::new(inner).$method($($argument),+),
        }
    };
}

impl AsyncRead for Stream {
    #[inline(always)]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        delegate!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    #[inline(always)]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(cx, bytes))
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(cx))
    }
}
