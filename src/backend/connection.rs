//! Just enough of a client for the control account: a login, and text queries.
//!
//! A driver would dial by itself. This goes through [`Server`], and so shares the sessions'
//! certificate checks, pinned key and PROXY header.

use std::net::SocketAddr;
use std::time::Instant;

use mysql_common::scramble::{scramble_native, scramble_sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};

use super::server::Unanswered;
use super::{Error, Server, Stream, password};
use crate::config::SslMode;
use crate::wire::frame::{self, Head};
use crate::wire::{
    Capabilities, Cursor, Greeting, Login, Malformed, ServerError, Status, ok_status,
};

/// Far more than the longest answer to any of the proxy's own queries.
const MAX_REPLY: usize = 8 << 20;
const UTF8MB4: u8 = 45;
const NATIVE: &[u8] = b"mysql_native_password";
const SHA2: &[u8] = b"caching_sha2_password";

/// NULL reads as the empty string.
pub(super) type Row = Vec<String>;

pub(super) struct Connection {
    stream: BufReader<Stream>,
    sequence: u8,
    unanswered: Unanswered,
    /// Bytes that the current reply may still take.
    allowance: usize,
    /// As the greeting gave it.
    pub version: String,
    pub address: Option<SocketAddr>,
}

impl Connection {
    pub async fn open(server: &Server) -> Result<Self, Error> {
        let (stream, address) = server.dial_own().await?;
        let mut this = Self {
            stream: BufReader::new(stream),
            sequence: 0,
            unanswered: server.unanswered.clone(),
            allowance: MAX_REPLY,
            version: String::new(),
            address,
        };
        let packet = this.read().await?;
        let greeting = Greeting::parse(&packet)?;
        this.version = String::from_utf8_lossy(greeting.version).into();

        let mode = server.ssl_mode();
        let offered = greeting.capabilities.contains(Capabilities::SSL);
        let encrypted = offered && mode != SslMode::Disabled && !server.is_socket();
        if !encrypted && mode.is_mandatory() && !server.is_socket() {
            // An abandoned handshake would count towards blocking this host.
            this.send(&Login::placeholder("wlm-proxy-no-tls")).await?;
            if let Ok([0xFE, ..]) = this.read().await.as_deref() {
                this.send(&[]).await?;
            }
            return Err(Error::Login(
                "ssl-mode demands TLS, which the server does not offer".into(),
            ));
        }
        let mut flags = Capabilities::MYSQL
            | Capabilities::PROTOCOL_41
            | Capabilities::SECURE_CONNECTION
            | Capabilities::PLUGIN_AUTH
            | Capabilities::MULTI_RESULTS;
        flags.set(Capabilities::SSL, encrypted);
        let mut login = vec![0; 32];
        login[8] = UTF8MB4;
        Login::set_capabilities(&mut login, flags);
        if encrypted {
            this.send(&login).await?;
            this.stream = BufReader::new(server.encrypt(this.stream.into_inner()).await?);
        }
        let secure = encrypted || server.is_socket();
        this.log_in(server, login, greeting.nonce, secure).await?;
        Ok(this)
    }

    async fn log_in(
        &mut self,
        server: &Server,
        preamble: Vec<u8>,
        mut nonce: Vec<u8>,
        secure: bool,
    ) -> Result<(), Error> {
        let backend = server.backend();
        let secret = backend.password.expose().as_bytes();
        // The server asks again if the account uses another plugin.
        let first = proof(NATIVE, &nonce, secret)?;
        let user = backend.user.as_bytes();
        let login = [
            &preamble,
            user,
            &[0, first.len() as u8],
            &first,
            NATIVE,
            &[0],
        ];
        self.send(&login.concat()).await?;
        loop {
            match self.read().await?.as_slice() {
                [0x00, ..] => return Ok(()),
                [0xFE, switch @ ..] => {
                    let mut cursor = Cursor::new(switch, "auth switch");
                    let plugin = cursor.c_string();
                    nonce = cursor.rest().iter().take(20).copied().collect();
                    self.send(&proof(plugin, &nonce, secret)?).await?;
                }
                // The server found the proof in its cache, and OK follows.
                [0x01, 0x03] => {}
                // It did not, and wants the password itself.
                [0x01, 0x04] => {
                    let mut secret = [secret, &[0]].concat();
                    if !secure {
                        secret = self.seal(server, &secret, &nonce).await?;
                    }
                    self.send(&secret).await?;
                }
                _ => return Err(Malformed("login step").into()),
            }
        }
    }

    async fn seal(
        &mut self,
        server: &Server,
        secret: &[u8],
        nonce: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let key = match server.public_key() {
            Some(pinned) => pinned,
            None => {
                self.send(&[0x02]).await?;
                self.read().await?.into_iter().skip(1).collect()
            }
        };
        password::encrypt(secret, nonce, &key)
            .ok_or_else(|| Error::Login("the server's RSA key cannot carry the password".into()))
    }

    /// Runs one statement, and gives the rows of all its results.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        (self.sequence, self.allowance) = (0, MAX_REPLY);
        self.send(&[&[0x03], sql.as_bytes()].concat()).await?;
        let mut rows = Vec::new();
        loop {
            let first = self.read().await?;
            let status = if first.first() == Some(&0x00) {
                ok_status(&first)?
            } else {
                let _columns = self.read_to_eof(|_| Ok(())).await?;
                self.read_to_eof(|packet| parse_row(packet).map(|row| rows.push(row)))
                    .await?
            };
            if !status.contains(Status::MORE_RESULTS) {
                return Ok(rows);
            }
        }
    }

    /// Says goodbye, so that the server does not log an aborted connection.
    pub async fn close(mut self) {
        self.sequence = 0;
        let _ = self.send(&[0x01]).await;
    }

    async fn read_to_eof(
        &mut self,
        mut each: impl FnMut(&[u8]) -> Result<(), Malformed>,
    ) -> Result<Status, Error> {
        loop {
            match self.read().await?.as_slice() {
                [0xFE, _, _, low, high] => {
                    return Ok(Status::from_bits_truncate(u16::from_le_bytes([
                        *low, *high,
                    ])));
                }
                packet => each(packet)?,
            }
        }
    }

    /// The next packet, unless it is an error.
    async fn read(&mut self) -> Result<Vec<u8>, Error> {
        let mut head = [0; frame::HEAD];
        // A read that is dropped by a timeout leaves this set.
        self.unanswered.lock().get_or_insert_with(Instant::now);
        let read = self.stream.read_exact(&mut head).await;
        *self.unanswered.lock() = None;
        read?;
        let head = Head::parse(&head).ok_or(Malformed("frame"))?;
        let left = self.allowance.checked_sub(frame::HEAD + head.length);
        self.allowance = left.ok_or(Malformed("reply: it is too long"))?;
        self.sequence = head.sequence.wrapping_add(1);
        let mut packet = vec![0; head.length];
        self.stream.read_exact(&mut packet).await?;
        match ServerError::parse(&packet) {
            Some(error) => Err(Error::Refused {
                code: error.code,
                message: String::from_utf8_lossy(error.message).into(),
            }),
            None => Ok(packet),
        }
    }

    async fn send(&mut self, payload: &[u8]) -> Result<(), Error> {
        let mut framed = Vec::new();
        self.sequence = frame::put(&mut framed, payload, self.sequence);
        self.stream.write_all(&framed).await?;
        Ok(self.stream.flush().await?)
    }
}

/// An empty password has an empty proof.
fn proof(plugin: &[u8], nonce: &[u8], password: &[u8]) -> Result<Vec<u8>, Error> {
    match plugin {
        NATIVE => Ok(scramble_native(nonce, password)
            .map(Vec::from)
            .unwrap_or_default()),
        SHA2 => Ok(scramble_sha256(nonce, password)
            .map(Vec::from)
            .unwrap_or_default()),
        other => Err(Error::Login(format!(
            "the control account uses {}; give it caching_sha2_password or mysql_native_password",
            other.escape_ascii()
        ))),
    }
}

fn parse_row(packet: &[u8]) -> Result<Row, Malformed> {
    let mut cursor = Cursor::new(packet, "row");
    let mut row = Row::new();
    while !cursor.is_empty() {
        if cursor.rest().starts_with(&[0xFB]) {
            cursor.u8()?;
            row.push(String::new());
        } else {
            row.push(String::from_utf8_lossy(cursor.string()?).into());
        }
    }
    Ok(row)
}
