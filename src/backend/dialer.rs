//! Opening and encrypting sockets to the server, as the backend URL says.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Once;
use std::time::Duration;
use std::{fs, io};

use ppp::v2;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_rustls::TlsConnector;

use super::error::SetupError;
use super::{password, tls};
use crate::config::{BackendUrl, Endpoint, SslMode};
use crate::net::Stream;
use crate::wire::Capabilities;

/// A server whose host has vanished is noticed in about a minute, and its slots come back.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10))
    .with_retries(3);

#[derive(Debug, thiserror::Error)]
#[error("the server offers no TLS, which the ssl-mode of --backend requires")]
pub struct NoTls;

/// The backend URL with the files that it names. A reload makes a new one.
pub struct Dialer {
    pub(super) url: BackendUrl,
    tls: TlsConnector,
    /// The server's pinned RSA key, in PEM.
    pub(super) public_key: Option<Vec<u8>>,
    /// For the warning that control connections go unencrypted.
    pub(super) warned_of_tls: Once,
}

impl Dialer {
    /// Reads the files that the URL names, and connects to nothing.
    pub fn new(url: &BackendUrl) -> Result<Self, SetupError> {
        let public_key = url.server_public_key.as_deref().map(read_public_key);
        Ok(Self {
            tls: tls::connector(url)?,
            public_key: public_key.transpose()?,
            url: url.clone(),
            warned_of_tls: Once::new(),
        })
    }

    /// Whether to encrypt a connection whose greeting has these capabilities. `as_client` is the
    /// answer that the default `ssl-mode` gives.
    pub fn wants_tls(&self, offered: Capabilities, as_client: bool) -> Result<bool, NoTls> {
        let can = offered.contains(Capabilities::SSL);
        match self.url.ssl_mode {
            SslMode::Disabled => Ok(false),
            SslMode::AsClient => Ok(can && as_client),
            SslMode::Preferred => Ok(can && !self.is_socket()),
            _ => can.then_some(true).ok_or(NoTls),
        }
    }

    pub fn requires_tls(&self) -> bool {
        self.url.ssl_mode.is_mandatory()
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.url.endpoint, Endpoint::Socket(_))
    }

    pub fn sends_proxy_header(&self) -> bool {
        self.url.send_proxy_header
    }

    /// Connects for a client, given as its address and the proxy's address that it reached, or
    /// else for the proxy itself. The name is resolved each time, so new connections follow a
    /// failover. The caller bounds the wait.
    pub(super) async fn connect(
        &self,
        client: Option<(SocketAddr, SocketAddr)>,
    ) -> io::Result<Stream> {
        let mut stream = match &self.url.endpoint {
            Endpoint::Socket(path) => Stream::Unix(UnixStream::connect(path).await?),
            Endpoint::Tcp { host, port } => Stream::Tcp(connect_tcp(host, *port).await?),
        };
        if self.sends_proxy_header() {
            let (source, destination) = match (client, &stream) {
                (Some(ends), _) => ends,
                (None, Stream::Tcp(own)) => (own.local_addr()?, own.peer_addr()?),
                (None, _) => return Ok(stream),
            };
            let header = proxy_header(source, destination)?;
            stream.write_all(&header).await?;
        }
        Ok(stream)
    }

    /// Runs the TLS handshake, once the request for it has been sent.
    pub(super) async fn encrypt(&self, stream: Stream) -> io::Result<Stream> {
        let host = match &self.url.endpoint {
            Endpoint::Tcp { host, .. } => host.clone(),
            Endpoint::Socket(_) => "localhost".into(),
        };
        let name = ServerName::try_from(host).map_err(io::Error::other)?;
        let encrypted = self.tls.connect(name, stream).await;
        encrypted.map(Stream::tls).map_err(tls::explain)
    }

    /// Whether the server's name has stopped leading to `address`. A failed lookup proves nothing.
    pub(super) async fn has_left(&self, address: SocketAddr) -> bool {
        let Endpoint::Tcp { host, port } = &self.url.endpoint else {
            return false;
        };
        let found = lookup_host((host.as_str(), *port)).await;
        found.is_ok_and(|mut addresses| !addresses.any(|found| found == address))
    }
}

fn read_public_key(path: &Path) -> Result<Vec<u8>, SetupError> {
    let bad = |problem| SetupError::file("server-public-key-path", path, problem);
    let pem = fs::read(path).map_err(|cause| bad(cause.to_string()))?;
    password::public_key(&pem).ok_or_else(|| bad("it holds no RSA public key".into()))?;
    Ok(pem)
}

async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    // This host cannot vanish, and keepalive takes four system calls.
    if !host.parse().is_ok_and(|it: IpAddr| it.is_loopback()) {
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
    }
    Ok(stream)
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
