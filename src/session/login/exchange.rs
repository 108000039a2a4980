//! The rounds of a login, relayed until the server accepts or denies it.

use std::io;
use std::time::Duration;

use opensrv_mysql::ErrorKind;
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use zeroize::Zeroizing;

use super::learning::{Learning, is_repeatable};
use crate::backend::{Authentication, ErrorReply};
use crate::config::Limits;
use crate::net::{Fault, PacketStream, Party, Stream};
use crate::pool::Passport;
use crate::session::shared::{Reloadable, Shared};
use crate::wire::answer::Answer;
use crate::wire::frame::Head;
use crate::wire::{AuthStep, Capabilities, Greeting, Login, Plugin, ServerError};

/// For telling a client why it is turned away, and for withdrawing its login.
pub const FAREWELL: Duration = Duration::from_secs(2);
const BAD_HANDSHAKE: u16 = 1043;
/// Each takes up to four sequence ids, of 256.
const MAX_ROUNDS: usize = 60;

pub struct Exchange<'a> {
    pub shared: &'a Shared,
    pub limits: &'a Limits,
    pub client: &'a mut PacketStream,
    pub server: Authentication<'a>,
    /// For [`Self::abort`], if the fault has one of its own.
    pub error_code: Option<ErrorKind>,
    /// With sharing.
    pub learning: Option<Box<Learning>>,
}

impl Exchange<'_> {
    /// Returns the client's handshake response, and what it was offered.
    pub async fn greet(
        &mut self,
        greeting: &Greeting,
        own_id: Option<u32>,
        current: &Reloadable,
    ) -> Result<(Vec<u8>, Capabilities), Fault> {
        let tls_required = current.settings.tls.require;
        let mut offered = greeting.capabilities;
        if tls_required || current.certificate.is_configured() {
            offered |= Capabilities::SSL;
        }
        if own_id.is_some() {
            // A statement that is prepared again would not know which columns its client has cached.
            offered -= Capabilities::CACHE_METADATA;
        }
        let id = own_id.unwrap_or(greeting.connection_id);
        let mut response = self.ask_client(&greeting.offering(id, offered)).await?;
        if offered.contains(Capabilities::SSL) && Login::asks_for_tls(&response) {
            let acceptor = current.certificate.acceptor();
            self.client
                .encrypt(|stream, early| accept(acceptor, stream, early))
                .await?;
            response = self.client.read_packet(self.limits.login_packet).await?;
        } else if tls_required {
            return Err(
                Party::Client.fault("this proxy takes only encrypted connections (tls.require)")
            );
        }
        if Login::asks_for_compression(&response) {
            return Err(Party::Client.fault(
                "the client insists on compression, which the proxy does not offer; turn off its \
                 compress option",
            ));
        }
        Ok((response, offered))
    }

    /// Secures the server connection as configured, and relays the login. Returns the server's OK or
    /// ERR, which the client has not yet seen.
    pub async fn log_in(
        &mut self,
        greeting: &Greeting,
        login: &Login<'_>,
    ) -> Result<Vec<u8>, Fault> {
        self.server.connection.capabilities = login.capabilities;
        let dialer = self.server.connection.dialer();
        // Also over a socket, so that an account with REQUIRE SSL can log in.
        let encrypt = dialer.wants_tls(greeting.capabilities, self.client.encrypted);
        let encrypt = encrypt.map_err(Party::Proxy.blame())?;
        let mut capabilities = login.capabilities;
        capabilities.set(Capabilities::SSL, encrypt);
        if encrypt {
            let mut request = login.payload().to_vec();
            let preamble = Login::set_capabilities(&mut request, capabilities);
            if let Err(fault) = self.server.encrypt(preamble).await {
                // The server holds it against the proxy's host, whose plain clients must still get in.
                if !self.server.connection.dialer().requires_tls() {
                    self.shared.backend.clear_connect_errors().await;
                }
                return Err(fault);
            }
        }
        let mut first = self.forwardable(login);
        Login::set_capabilities(&mut first, capabilities);
        self.relay(&first, login.plugin).await
    }

    /// Like [`Self::log_in`], for a COM_CHANGE_USER. The proof of a session that has moved answers the
    /// nonce of another connection.
    pub async fn change_user(
        &mut self,
        login: &Login<'_>,
        has_moved: bool,
    ) -> Result<Vec<u8>, Fault> {
        let first = if has_moved {
            login.without_proof()
        } else {
            self.forwardable(login)
        };
        self.relay(&first, login.plugin).await
    }

    /// With sharing, for a client that is in.
    pub async fn passport(&mut self, id: u32) -> Result<Option<Passport>, Fault> {
        let Some(learning) = self.learning.take() else {
            return Ok(None);
        };
        let passport = learning.conclude(
            &mut self.server,
            &self.shared.pools.vault,
            &self.shared.backend,
            id,
            self.client.encrypted,
        );
        let passport = timeout(self.limits.login_time, passport).await;
        self.in_time(passport).map(Some)
    }

    /// The outcome of a step of the login, which had until a deadline.
    pub fn in_time<T>(&self, outcome: Result<Result<T, Fault>, Elapsed>) -> Result<T, Fault> {
        let party = if self.server.is_servers_turn() {
            Party::Server
        } else {
            Party::Client
        };
        outcome.unwrap_or_else(|_| Err(late(party, self.limits)))
    }

    /// Leaves the server no half-done handshake, and tells the client of the fault.
    pub async fn abort(&mut self, fault: Fault) -> Fault {
        // Pools take "access denied" for final, and try again after other errors.
        let kind = match fault.party {
            Party::Server => ErrorKind::ER_UNKNOWN_ERROR,
            Party::Client | Party::Proxy => ErrorKind::ER_ACCESS_DENIED_ERROR,
        };
        let abandons = self.server.withdrawal_counts_against_account();
        if abandons {
            let _ = timeout(FAREWELL, self.server.abandon()).await;
        } else {
            let _ = timeout(FAREWELL, self.server.withdraw()).await;
        }
        let mut answer = Answer::new(self.client.sequence, self.server.connection.capabilities);
        answer.error(self.error_code.unwrap_or(kind), &fault.message());
        let _ = timeout(FAREWELL, self.client.send(answer.bytes())).await;
        if abandons {
            self.shared.backend.clear_connect_errors().await;
        }
        fault
    }

    fn security_differs(&self, plugin: Plugin) -> bool {
        self.client.encrypted != self.server.is_secure(plugin)
    }

    /// The packet to forward for `login`. A proof that depends on the client's connection being
    /// secure is withheld where the two differ, so that the server asks again and the answer can be
    /// translated.
    fn forwardable(&self, login: &Login<'_>) -> Vec<u8> {
        match login.plugin {
            Plugin::Sha256 | Plugin::ClearText if self.security_differs(login.plugin) => {
                login.without_proof()
            }
            _ => login.payload().to_vec(),
        }
    }

    /// No packet of the client's can slip through as a command behind the OK: the server takes one
    /// only with sequence id 0, and the rounds end before the ids wrap round to that.
    async fn relay(&mut self, first: &[u8], plugin: Plugin) -> Result<Vec<u8>, Fault> {
        self.server.start(first, plugin).await?;
        for round in 0..MAX_ROUNDS {
            // The first packet only proposes a method.
            if round > 0
                && self.server.plugin() == Plugin::Other
                && self.client_speaks_first().await?
            {
                let packet = self.client.read_packet(self.limits.login_packet).await?;
                self.server.send(&packet).await?;
                continue;
            }
            let mut packet = self.server.receive().await?;
            if self.should_ask_for_password(&packet) {
                packet = self.ask_for_password(&packet).await?;
            }
            let plugin = self.server.plugin();
            let asks_for_password = match self.server.step(&packet) {
                AuthStep::Accepted => return Ok(packet),
                AuthStep::Denied => {
                    note_denial(self.shared, &packet);
                    // The server holds it against the proxy's host, and in time blocks everybody.
                    if ServerError::parse(&packet).is_some_and(|it| it.code == BAD_HANDSHAKE) {
                        self.shared.backend.clear_connect_errors().await;
                    }
                    return Ok(packet);
                }
                AuthStep::Switch { .. } => {
                    let is_further_factor = packet.first() == Some(&0x02);
                    if let Some(learning) = &mut self.learning {
                        learning.is_unrepeatable |= is_further_factor || !is_repeatable(plugin);
                    }
                    plugin == Plugin::Sha256
                }
                AuthStep::More(data) => plugin == Plugin::CachingSha2 && data == [4],
            };
            if self.server.is_servers_turn() || plugin == Plugin::Other {
                self.client.send_packet(&packet).await?;
                continue;
            }
            if plugin == Plugin::ClearText
                && self.client.encrypted
                && !self.server.is_secure(plugin)
            {
                return Err(Party::Proxy.fault(
                    "this account sends its password in clear, and the connection to the server \
                     is not encrypted; set ssl-mode=REQUIRED in --backend",
                ));
            }

            let mut answer = Zeroizing::new(self.ask_client(&packet).await?);
            let is_empty = matches!(answer[..], [] | [0]);
            if let Some(learning) = &mut self.learning
                && packet.first() == Some(&0xFE)
            {
                learning.proof = if asks_for_password && !is_empty {
                    vec![0xFF]
                } else {
                    answer.to_vec()
                };
                if let Some(proof) = learning.translate(&self.server, &self.shared.backend).await {
                    learning.proof.clone_from(&proof);
                    answer = proof.into();
                }
            }
            if asks_for_password
                && !is_empty
                && (self.security_differs(plugin) || self.can_learn(&answer, plugin).await)
            {
                let password = self.clear_password(answer, plugin).await?;
                self.learning
                    .iter_mut()
                    .for_each(|it| it.note_password(&password));
                self.server.send_password(&password).await?;
            } else {
                self.server.send(&answer).await?;
            }
        }
        Err(Party::Client.fault(format!("the login took over {MAX_ROUNDS} rounds")))
    }

    /// Whether the proxy is to read this answer to a request for the password. A client that has the
    /// server's key already cannot be given ours, and one that has had ours may have kept it.
    async fn can_learn(&self, answer: &[u8], plugin: Plugin) -> bool {
        let key = &self.shared.resources.password_key;
        self.learning.is_some()
            && (self.client.encrypted
                || answer == plugin.key_request()
                || key.decrypt(answer, self.server.nonce()).await.is_some())
    }

    /// Whether the server has found the password in its cache, and the proxy does not know it. Only a
    /// client on TLS may be asked: some plain ones cannot fetch a key.
    fn should_ask_for_password(&self, packet: &[u8]) -> bool {
        self.server.plugin() == Plugin::CachingSha2
            && self.server.step(packet) == AuthStep::More(&[3])
            && self.client.encrypted
            && self
                .learning
                .as_ref()
                .is_some_and(|it| it.recognize(&self.server).is_none())
    }

    /// Takes the client through a full login in the place of the `quick` one. Returns the server's
    /// next packet.
    async fn ask_for_password(&mut self, quick: &[u8]) -> Result<Vec<u8>, Fault> {
        let next = self.server.receive().await?;
        if self.server.step(&next) != AuthStep::Accepted {
            return self.client.send_packet(quick).await.map(|()| next);
        }
        let password = Zeroizing::new(self.ask_client(&[1, 4]).await?);
        self.learning
            .iter_mut()
            .for_each(|it| it.note_password_if_it_fits(&password, &self.server));
        Ok(next)
    }

    /// In a login method that the proxy does not know, the two need not take turns: the server's
    /// last word in SASL or Kerberos gets no answer, and the OK follows it.
    async fn client_speaks_first(&mut self) -> Result<bool, Fault> {
        let server = &mut self.server.connection.stream;
        while server.pending().is_empty() {
            if let Some(head) = Head::parse(self.client.pending()) {
                // Else it is a command that was sent ahead.
                return Ok(head.sequence != 0);
            }
            tokio::select! {
                biased;
                filled = server.fill() => filled?,
                filled = self.client.fill() => filled?,
            }
        }
        Ok(false)
    }

    async fn ask_client(&mut self, packet: &[u8]) -> Result<Vec<u8>, Fault> {
        self.client.send_packet(packet).await?;
        self.client.read_packet(self.limits.login_packet).await
    }

    /// A secure client sends its password as it is; a plain one encrypts it with our key.
    async fn clear_password(
        &mut self,
        mut answer: Zeroizing<Vec<u8>>,
        plugin: Plugin,
    ) -> Result<Zeroizing<Vec<u8>>, Fault> {
        if self.client.encrypted {
            return Ok(answer);
        }
        let key = &self.shared.resources.password_key;
        if *answer == plugin.key_request() {
            let pem = key
                .public_pem()
                .await
                .ok_or(Party::Proxy.fault("cannot make an RSA key"))?;
            answer = self
                .ask_client(&[&[1], pem.as_bytes()].concat())
                .await?
                .into();
        }
        key.decrypt(&answer, self.server.nonce())
            .await
            .ok_or_else(|| {
                Party::Client.fault(
                "the password was encrypted with a key that is not the proxy's; use TLS, or let \
                 the client fetch the key (--get-server-public-key)",
            )
            })
    }
}

/// Counts a login that the server has turned away. One for want of connections is an event too.
pub fn note_denial(shared: &Shared, packet: &[u8]) {
    const TOO_MANY: [u16; 3] = [1040, 1203, 1226];
    if let Some(error) = ErrorReply::parse(packet) {
        let is_full = TOO_MANY.contains(&error.code);
        let cause = is_full.then(|| {
            format!(
                "the server refused a login with error {}: {}",
                error.code, error.message
            )
        });
        shared.telemetry.login_refused(cause);
    }
}

pub fn late(party: Party, limits: &Limits) -> Fault {
    let limit = limits.login_time;
    party.fault(format!(
        "the login took too long (limits.login_time={limit:?})"
    ))
}

async fn accept(acceptor: TlsAcceptor, stream: Stream, early: Vec<u8>) -> io::Result<Stream> {
    let mut fed = Ok(());
    let handshake = acceptor.accept_with(stream, |tls| {
        let mut early = &early[..];
        while fed.is_ok() && !early.is_empty() {
            fed = match tls.read_tls(&mut early) {
                Ok(0) => Err(io::ErrorKind::InvalidData.into()),
                read => read.and_then(|_| {
                    tls.process_new_packets()
                        .map(drop)
                        .map_err(io::Error::other)
                }),
            };
        }
    });
    fed?;
    handshake.await.map(Stream::tls)
}
