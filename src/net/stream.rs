//! TCP, a Unix socket, or TLS over either. An enum, so that plain TCP costs no indirect call.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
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

    /// Has this thread's runtime watch the socket, in place of the one that opened it.
    pub fn adopt(&mut self) -> io::Result<()> {
        *self = match std::mem::replace(self, Self::closed()) {
            Self::Tcp(socket) => Self::Tcp(TcpStream::from_std(socket.into_std()?)?),
            Self::Unix(socket) => Self::Unix(UnixStream::from_std(socket.into_std()?)?),
            Self::Tls(mut tls) => tls.get_mut().0.adopt().map(|()| Self::Tls(tls))?,
            closed @ Self::Closed(_) => closed,
        };
        Ok(())
    }

    /// Whether the peer has neither spoken nor closed. It asks the kernel, not the runtime.
    pub fn is_silent(&self) -> bool {
        let socket = match self {
            Self::Tcp(socket) => SockRef::from(socket),
            Self::Unix(socket) => SockRef::from(socket),
            Self::Tls(tls) => return tls.get_ref().0.is_silent(),
            Self::Closed(_) => return false,
        };
        let peeked = socket.peek(&mut [MaybeUninit::uninit()]);
        peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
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
