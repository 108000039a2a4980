//! Opening and encrypting connections to the server.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use ppp::v2;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_rustls::TlsConnector;

use super::{password, tls};
use crate::config::{Backend, Endpoint, SslMode};
use crate::wire::Capabilities;

/// A server whose host has vanished is noticed in about a minute, and its slots come back.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("backend: cannot use {parameter} {}: {problem}", path.display())]
    File {
        parameter: &'static str,
        path: PathBuf,
        problem: String,
    },
    #[error("backend: {0}")]
    Tls(#[from] rustls::Error),
}

impl SetupError {
    pub(super) fn file(parameter: &'static str, path: &Path, problem: impl ToString) -> Self {
        Self::File {
            parameter,
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the server offers no TLS, which the ssl-mode of --backend requires")]
pub struct NoTls;

pub struct Server {
    setup: ArcSwap<Setup>,
    pub(super) unanswered: Unanswered,
}

/// Since when the control connections have been waiting for the server to send anything.
pub(super) type Unanswered = Arc<Mutex<Option<Instant>>>;

struct Setup {
    backend: Arc<Backend>,
    tls: TlsConnector,
    public_key: Option<Vec<u8>>,
}

impl Setup {
    fn read(backend: Backend) -> Result<Self, SetupError> {
        let read_key = |path: &Path| {
            let bad = |problem| SetupError::file("server-public-key-path", path, problem);
            let pem = fs::read(path).map_err(|cause| bad(cause.to_string()))?;
            password::public_key(&pem).ok_or_else(|| bad("it holds no RSA public key".into()))?;
            Ok::<_, SetupError>(pem)
        };
        Ok(Self {
            tls: tls::connector(&backend)?,
            public_key: backend
                .server_public_key
                .as_deref()
                .map(read_key)
                .transpose()?,
            backend: Arc::new(backend),
        })
    }
}

impl Server {
    /// Reads the files that the backend URL names, and connects to nothing.
    pub fn new(backend: &Backend) -> Result<Self, SetupError> {
        Ok(Self {
            setup: ArcSwap::from_pointee(Setup::read(backend.clone())?),
            unanswered: Unanswered::default(),
        })
    }

    /// Takes up the other's password, CA and key, for the connections that are made from now on.
    pub fn reload(&self, other: Self) {
        self.setup.store(other.setup.into_inner());
    }

    /// Connects on behalf of `client`, which reached the proxy at `local`. The name is resolved
    /// each time, so new sessions follow a failover. The caller bounds the wait.
    pub async fn dial(&self, client: SocketAddr, local: SocketAddr) -> io::Result<Stream> {
        let mut stream = self.connect().await?.into_stream();
        if self.sends_proxy_header() {
            stream.write_all(&proxy_header(client, local)?).await?;
        }
        Ok(stream)
    }

    /// Runs the TLS handshake, once the request for it has been sent.
    pub async fn encrypt(&self, stream: Stream) -> io::Result<Stream> {
        let setup = self.setup.load_full();
        let host = match &setup.backend.endpoint {
            Endpoint::Tcp { host, .. } => host.clone(),
            Endpoint::Socket(_) => "localhost".into(),
        };
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        Ok(Box::new(setup.tls.connect(name, stream).await?))
    }

    /// Whether to encrypt a connection whose greeting has these capabilities. `as_client` is the
    /// answer that the default `ssl-mode` gives.
    pub fn wants_tls(&self, offered: Capabilities, as_client: bool) -> Result<bool, NoTls> {
        let can = offered.contains(Capabilities::SSL);
        match self.setup.load().backend.ssl_mode {
            SslMode::Disabled => Ok(false),
            SslMode::AsClient => Ok(can && as_client),
            SslMode::Preferred => Ok(can && !self.is_socket()),
            _ => can.then_some(true).ok_or(NoTls),
        }
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.setup.load().backend.endpoint, Endpoint::Socket(_))
    }

    pub fn sends_proxy_header(&self) -> bool {
        self.setup.load().backend.send_proxy_header
    }

    /// The server's pinned RSA key, in PEM.
    pub fn public_key(&self) -> Option<Vec<u8>> {
        self.setup.load().public_key.clone()
    }

    pub(super) fn backend(&self) -> Arc<Backend> {
        self.setup.load().backend.clone()
    }

    /// Connects on the proxy's own behalf, and says which address answered.
    pub(super) async fn dial_own(&self) -> io::Result<(Stream, Option<SocketAddr>)> {
        let socket = self.connect().await.inspect_err(|error| {
            // A refusal is an answer.
            if error.kind() == io::ErrorKind::ConnectionRefused {
                *self.unanswered.lock() = None;
            }
        })?;
        let ends = match &socket {
            Socket::Tcp(stream) => Some((stream.local_addr()?, stream.peer_addr()?)),
            Socket::Unix(_) => None,
        };
        let mut stream = socket.into_stream();
        if let Some((ours, theirs)) = ends.filter(|_| self.sends_proxy_header()) {
            stream.write_all(&proxy_header(ours, theirs)?).await?;
        }
        Ok((stream, ends.map(|(_, theirs)| theirs)))
    }

    /// Whether the server's name has stopped leading to `address`. A failed lookup proves nothing.
    pub(super) async fn has_left(&self, address: SocketAddr) -> bool {
        let Endpoint::Tcp { host, port } = &self.backend().endpoint else {
            return false;
        };
        let found = lookup_host((host.as_str(), *port)).await;
        found.is_ok_and(|mut addresses| !addresses.any(|found| found == address))
    }

    async fn connect(&self) -> io::Result<Socket> {
        match &self.backend().endpoint {
            Endpoint::Socket(path) => UnixStream::connect(path).await.map(Socket::Unix),
            Endpoint::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                // This host cannot vanish, and keepalive takes four system calls.
                if !host.parse().is_ok_and(|it: IpAddr| it.is_loopback()) {
                    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
                }
                Ok(Socket::Tcp(stream))
            }
        }
    }
}

enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Socket {
    fn into_stream(self) -> Stream {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Unix(stream) => Box::new(stream),
        }
    }
}

/// A header carries two addresses of one family. The client's is the one that matters.
fn proxy_header(mut client: SocketAddr, mut local: SocketAddr) -> io::Result<Vec<u8>> {
    client.set_ip(client.ip().to_canonical());
    local.set_ip(local.ip().to_canonical());
    if client.is_ipv4() != local.is_ipv4() {
        local.set_ip(client.ip());
    }
    let command = v2::Version::Two | v2::Command::Proxy;
    v2::Builder::with_addresses(command, v2::Protocol::Stream, (client, local)).build()
}
