//! The server's side of a login or a change of user that is under way: whose turn it is, and how to
//! end it cleanly. The caller supplies the proofs, a client's or the control account's.

use std::sync::Arc;

use zeroize::Zeroizing;

use super::connection::ServerConnection;
use super::error::Error;
use super::password;
use super::secret::Secret;
use crate::net::{Fault, Party};
use crate::wire::{AuthStep, Login, Malformed, Plugin};

/// Shows in the server's log for a login that ended before it had a name.
const PLACEHOLDER_USER: &str = "wlm-proxy-probe";
/// No login method takes more rounds to turn down a wrong proof.
const MAX_ROUNDS: usize = 4;

/// What the server is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Awaited {
    Nothing,
    Login,
    Answer,
}

pub struct Authentication<'a> {
    pub connection: &'a mut ServerConnection,
    packet_limit: usize,
    awaited: Awaited,
    plugin: Plugin,
    /// The server has been given a real user name, and has not yet judged it.
    is_named: bool,
}

impl<'a> Authentication<'a> {
    /// On a connection that has just been greeted.
    pub fn login(connection: &'a mut ServerConnection, packet_limit: usize) -> Self {
        Self {
            connection,
            packet_limit,
            awaited: Awaited::Login,
            plugin: Plugin::Native,
            is_named: false,
        }
    }

    pub fn change_user(connection: &'a mut ServerConnection, packet_limit: usize) -> Self {
        connection.stream.sequence = 0;
        Self {
            awaited: Awaited::Nothing,
            ..Self::login(connection, packet_limit)
        }
    }

    pub fn is_servers_turn(&self) -> bool {
        self.awaited == Awaited::Nothing
    }

    pub fn plugin(&self) -> Plugin {
        self.plugin
    }

    pub fn nonce(&self) -> &[u8] {
        &self.connection.nonce
    }

    /// Whether the server would take a password in clear. `sha256_password` alone does not trust a socket.
    pub fn is_secure(&self, plugin: Plugin) -> bool {
        let connection = &self.connection;
        connection.stream.encrypted || (connection.dialer.is_socket() && plugin != Plugin::Sha256)
    }

    /// Asks for TLS with `preamble`, and moves onto it.
    pub async fn encrypt(&mut self, preamble: &[u8]) -> Result<(), Fault> {
        self.send(preamble).await?;
        let dialer = Arc::clone(&self.connection.dialer);
        let stream = &mut self.connection.stream;
        stream.encrypt(|plain, _| dialer.encrypt(plain)).await
    }

    /// Sends the packet that names the user, whose proof is made for `plugin`.
    pub async fn start(&mut self, packet: &[u8], plugin: Plugin) -> Result<(), Fault> {
        (self.plugin, self.is_named) = (plugin, true);
        self.send(packet).await
    }

    pub async fn send(&mut self, packet: &[u8]) -> Result<(), Fault> {
        self.awaited = Awaited::Nothing;
        self.connection.stream.send_packet(packet).await
    }

    /// The server's next packet, of which [`Self::step`] tells the meaning.
    pub async fn receive(&mut self) -> Result<Vec<u8>, Fault> {
        let packet = self.connection.read_packet(self.packet_limit).await?;
        self.awaited = match self.step(&packet) {
            AuthStep::Accepted | AuthStep::Denied => {
                self.is_named = false;
                Awaited::Nothing
            }
            // The password was in the server's cache, and the OK follows.
            AuthStep::More([3]) if self.plugin == Plugin::CachingSha2 => Awaited::Nothing,
            AuthStep::More(_) => Awaited::Answer,
            AuthStep::Switch { plugin, nonce } => {
                self.plugin = plugin;
                self.connection.nonce = nonce.to_vec();
                Awaited::Answer
            }
        };
        Ok(packet)
    }

    pub fn step<'p>(&self, packet: &'p [u8]) -> AuthStep<'p> {
        AuthStep::parse(packet, self.connection.capabilities)
    }

    /// Gives the password itself, with its closing NUL, to a SHA-2 login that has asked for it: as
    /// it is over a secure connection, and else under the server's RSA key.
    pub async fn send_password(&mut self, clear: &[u8]) -> Result<(), Fault> {
        if self.is_secure(self.plugin) {
            return self.send(clear).await;
        }
        let key = match self.connection.dialer.public_key.clone() {
            Some(pinned) => pinned,
            None => {
                self.send(self.plugin.key_request()).await?;
                let packet = self.receive().await?;
                packet.strip_prefix(&[1]).unwrap_or_default().to_vec()
            }
        };
        let sealed = password::encrypt(clear, self.nonce(), &key).ok_or(Party::Proxy.fault(
            "cannot encrypt the password with the server's RSA key; use TLS to the server",
        ))?;
        self.send(&sealed).await
    }

    /// Takes a login of the proxy's own to its end. `first` names the user, with a proof for `plugin`.
    pub async fn prove(
        &mut self,
        first: &[u8],
        plugin: Plugin,
        secret: Secret<'_>,
    ) -> Result<(), Error> {
        self.start(first, plugin).await?;
        for _ in 0..2 * MAX_ROUNDS {
            let packet = self.receive().await?;
            match (self.step(&packet), secret) {
                (AuthStep::Accepted, _) => return Ok(()),
                (AuthStep::Denied, _) => return Err(Error::denial(&packet)),
                (AuthStep::More(_), _) if self.is_servers_turn() => {}
                // MySQL asks this of some accounts that do not exist, and only then denies them.
                (
                    AuthStep::Switch {
                        plugin: Plugin::Sha256,
                        ..
                    }
                    | AuthStep::More([4]),
                    Secret::Password(password @ [_, ..]),
                ) => {
                    self.send_password(&Zeroizing::new([password, &[0]].concat()))
                        .await?
                }
                (AuthStep::Switch { plugin, nonce }, _) => {
                    let other = || Error::Login("the server asks for another login method".into());
                    self.send(&secret.proof(plugin, nonce).ok_or_else(other)?)
                        .await?;
                }
                (AuthStep::More(_), _) => break,
            }
        }
        Err(Malformed("login step").into())
    }

    /// Whether [`Self::withdraw`] would be a failed login of a real account, which can lock it, where
    /// a client that leaves is none. The native and SHA-2 logins take an empty proof as they take
    /// silence; the others may hand it on to PAM or a directory.
    pub fn withdrawal_counts_against_account(&self) -> bool {
        let takes_empty_proof = matches!(
            self.plugin,
            Plugin::Native | Plugin::CachingSha2 | Plugin::Sha256
        );
        self.is_named && !takes_empty_proof
    }

    /// Leaves as a client that vanishes does, and waits until the server has noticed. It holds that
    /// against the proxy's host until the next login.
    pub async fn abandon(&mut self) {
        self.awaited = Awaited::Nothing;
        let stream = &mut self.connection.stream;
        stream.hang_up().await;
        stream.await_close().await;
    }

    /// Ends a login that will not be finished, in a way that the server does not hold against the
    /// proxy's host.
    pub async fn withdraw(&mut self) -> Result<(), Fault> {
        for _ in 0..MAX_ROUNDS {
            match self.awaited {
                Awaited::Nothing => break,
                Awaited::Login => self.send(&Login::placeholder(PLACEHOLDER_USER)).await?,
                Awaited::Answer => self.send(self.plugin.wrong_proof()).await?,
            }
            let packet = self.receive().await?;
            if self.step(&packet) == AuthStep::Accepted {
                self.connection.quit().await;
            }
        }
        Ok(())
    }
}
