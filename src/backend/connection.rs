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
use crate::wire::frame::{self, Head};
use crate::wire::{
    AuthStep, Capabilities, Command, Cursor, Greeting, Login, Malformed, Plugin, ServerError,
    Status, ok_status,
};

/// Far more than the longest answer to any of the proxy's own queries.
const MAX_REPLY: usize = 8 << 20;

/// NULL reads as the empty string.
pub(super) type Row = Vec<String>;

pub(super) struct Connection {
    stream: BufReader<Stream>,
    sequence: u8,
    unanswered: Unanswered,
    /// Bytes that the current reply may still take.
    allowance: usize,
    pub is_mariadb: bool,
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
            is_mariadb: false,
            address,
        };
        let packet = this.read().await?;
        let greeting = Greeting::parse(&packet)?;
        this.is_mariadb = memchr::memmem::find(greeting.version, b"MariaDB").is_some();

        let encrypted = match server.wants_tls(greeting.capabilities, !server.is_socket()) {
            Ok(encrypted) => encrypted,
            Err(no_tls) => {
                this.withdraw(&Login::placeholder("wlm-proxy-no-tls")).await;
                return Err(Error::Login(no_tls.to_string()));
            }
        };
        let mut flags = Capabilities::MULTI_RESULTS;
        flags.set(Capabilities::SSL, encrypted);
        if encrypted {
            this.send(&Login::preamble(flags)).await?;
            this.stream = BufReader::new(server.encrypt(this.stream.into_inner()).await?);
        }
        this.log_in(server, flags, greeting.nonce).await?;
        Ok(this)
    }

    async fn log_in(
        &mut self,
        server: &Server,
        flags: Capabilities,
        mut nonce: Vec<u8>,
    ) -> Result<(), Error> {
        let backend = server.backend();
        let secret = backend.password.expose().as_bytes();
        let first = proof(Plugin::Native, &nonce, secret).unwrap_or_default();
        self.send(&Login::native(flags, &backend.user, &first))
            .await?;
        loop {
            match AuthStep::parse(&self.read().await?, flags) {
                AuthStep::Accepted => return Ok(()),
                AuthStep::Switch { plugin, nonce: new } => {
                    nonce = new.to_vec();
                    let Some(proof) = proof(plugin, &nonce, secret) else {
                        self.withdraw(plugin.wrong_proof()).await;
                        let needed = "the control account must use caching_sha2_password or mysql_native_password";
                        return Err(Error::Login(needed.into()));
                    };
                    self.send(&proof).await?;
                }
                // The server found the proof in its cache, and OK follows.
                AuthStep::More([3]) => {}
                // It did not, and wants the password itself.
                AuthStep::More([4]) => {
                    let mut secret = [secret, &[0]].concat();
                    if !flags.contains(Capabilities::SSL) && !server.is_socket() {
                        secret = self.seal(server, &secret, &nonce).await?;
                    }
                    self.send(&secret).await?;
                }
                _ => return Err(Malformed("login step").into()),
            }
        }
    }

    /// Ends a login with this packet, and with a wrong proof if the server asks for another.
    async fn withdraw(&mut self, packet: &[u8]) {
        let _ = self.send(packet).await;
        if let Ok(packet) = self.read().await
            && let AuthStep::Switch { plugin, .. } = AuthStep::parse(&packet, Capabilities::empty())
        {
            let _ = self.send(plugin.wrong_proof()).await;
            let _ = self.read().await;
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
        self.send(&Command::query(sql, Capabilities::empty()))
            .await?;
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
        let _ = self.send(Command::QUIT).await;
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

/// `None` for a plugin that the proxy cannot use. An empty password has an empty proof.
fn proof(plugin: Plugin, nonce: &[u8], password: &[u8]) -> Option<Vec<u8>> {
    let proof = match plugin {
        Plugin::Native => scramble_native(nonce, password).map(Vec::from),
        Plugin::CachingSha2 => scramble_sha256(nonce, password).map(Vec::from),
        _ => return None,
    };
    Some(proof.unwrap_or_default())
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
