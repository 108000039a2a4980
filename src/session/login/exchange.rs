//! The rounds of a login, relayed until the server accepts or denies it.

use crate::backend::password;
use crate::session::Shared;
use crate::session::fault::{Fault, Party};
use crate::session::legs::Legs;
use crate::wire::{AuthStep, Login, Plugin, ServerError};

/// Shows in the server's log for a client that left without logging in.
const PLACEHOLDER_USER: &str = "wlm-proxy-probe";
const BAD_HANDSHAKE: u16 = 1043;

/// What the server is waiting for.
#[derive(Debug, Clone, Copy)]
pub enum Owed {
    Nothing,
    Login,
    Answer(Plugin),
}

pub struct Exchange<'a> {
    pub shared: &'a Shared,
    pub legs: &'a mut Legs,
    pub packet_limit: usize,
    pub owed: Owed,
}

impl Exchange<'_> {
    /// Whether the server would take a password in clear. `sha256_password` alone does not trust a socket.
    fn server_is_secure(&self, plugin: Plugin) -> bool {
        self.legs.server.encrypted || (self.shared.server.is_socket() && plugin != Plugin::Sha256)
    }

    fn legs_differ(&self, plugin: Plugin) -> bool {
        self.legs.client.encrypted != self.server_is_secure(plugin)
    }

    /// The packet to forward for `login`. A proof that depends on the client's leg is withheld
    /// where the legs differ, so that the server asks again and the answer can be translated.
    pub fn forwardable(&self, login: &Login<'_>, payload: &[u8]) -> Vec<u8> {
        match login.plugin {
            Plugin::Sha256 | Plugin::ClearText if self.legs_differ(login.plugin) => {
                login.without_proof()
            }
            _ => payload.to_vec(),
        }
    }

    /// Sends the client's first packet and relays the rest. Returns the server's OK or ERR, which
    /// the client has not yet seen.
    ///
    /// The client is read only in answer to a challenge, so none of its packets can slip through
    /// as a command behind the OK.
    pub async fn run(&mut self, first: &[u8], mut plugin: Plugin) -> Result<Vec<u8>, Fault> {
        self.tell_server(first).await?;
        loop {
            let packet = self.legs.server.read_packet(self.packet_limit).await?;
            let step = AuthStep::parse(&packet, self.legs.capabilities);
            match step {
                AuthStep::Accepted => return Ok(packet),
                AuthStep::Denied => {
                    // The server holds it against the proxy's host, and in time blocks everybody.
                    if ServerError::parse(&packet).is_some_and(|it| it.code == BAD_HANDSHAKE) {
                        self.shared.control.clear_connect_errors().await;
                    }
                    return Ok(packet);
                }
                AuthStep::Switch {
                    plugin: next,
                    nonce,
                } => {
                    plugin = next;
                    self.legs.nonce = nonce.to_vec();
                }
                // A cached password: the OK follows with no turn for the client.
                AuthStep::More([3]) if plugin == Plugin::CachingSha2 => {
                    self.legs.client.send_packet(&packet).await?;
                    continue;
                }
                AuthStep::More(_) => {}
            }
            self.owed = Owed::Answer(plugin);
            if plugin == Plugin::ClearText
                && self.legs.client.encrypted
                && !self.server_is_secure(plugin)
            {
                return Err(Party::Proxy.fault(
                    "this account sends its password in clear, and the connection to the server \
                     is not encrypted; set ssl-mode=REQUIRED in --backend",
                ));
            }

            let mut answer = self.ask_client(&packet).await?;
            let asks_for_password = matches!(
                (plugin, step),
                (Plugin::CachingSha2, AuthStep::More([4]))
                    | (Plugin::Sha256, AuthStep::Switch { .. })
            );
            let is_empty = matches!(answer[..], [] | [0]);
            if asks_for_password && self.legs_differ(plugin) && !is_empty {
                let key_request = [if plugin == Plugin::Sha256 { 1 } else { 2 }];
                answer = match self.legs.client.encrypted {
                    true => self.seal(&answer, &key_request).await?,
                    false => self.unseal(answer, &key_request).await?,
                };
            }
            self.tell_server(&answer).await?;
        }
    }

    async fn ask_client(&mut self, packet: &[u8]) -> Result<Vec<u8>, Fault> {
        self.legs.client.send_packet(packet).await?;
        self.legs.client.read_packet(self.packet_limit).await
    }

    async fn tell_server(&mut self, packet: &[u8]) -> Result<(), Fault> {
        self.owed = Owed::Nothing;
        self.legs.server.send_packet(packet).await
    }

    /// A secure client has sent its password as it is; the plain server gets it encrypted.
    async fn seal(&mut self, clear: &[u8], key_request: &[u8]) -> Result<Vec<u8>, Fault> {
        let key = match self.shared.server.public_key() {
            Some(pinned) => pinned,
            None => {
                self.legs.server.send_packet(key_request).await?;
                let packet = self.legs.server.read_packet(self.packet_limit).await?;
                packet.strip_prefix(&[1]).unwrap_or_default().to_vec()
            }
        };
        password::encrypt(clear, &self.legs.nonce, &key).ok_or_else(|| {
            Party::Proxy.fault(
                "cannot encrypt the password with the server's RSA key; use TLS to the server",
            )
        })
    }

    /// A plain client encrypts with our key; the secure server gets the password as it is.
    async fn unseal(&mut self, mut answer: Vec<u8>, key_request: &[u8]) -> Result<Vec<u8>, Fault> {
        let key = &self.shared.resources.password_key;
        if answer == key_request {
            let pem = key
                .public_pem()
                .ok_or(Party::Proxy.fault("cannot make an RSA key"))?;
            answer = self.ask_client(&[&[1], pem.as_bytes()].concat()).await?;
        }
        key.decrypt(&answer, &self.legs.nonce).ok_or_else(|| {
            Party::Client.fault(
                "the password was encrypted with a key that is not the proxy's; use TLS, or let \
                 the client fetch the key (--get-server-public-key)",
            )
        })
    }

    /// Ends a login that will not be finished, in a way that the server does not hold against us.
    pub async fn withdraw(&mut self) -> Result<(), Fault> {
        for _ in 0..4 {
            match self.owed {
                Owed::Nothing => break,
                Owed::Login => {
                    self.tell_server(&Login::placeholder(PLACEHOLDER_USER))
                        .await?
                }
                Owed::Answer(plugin) => self.tell_server(plugin.wrong_proof()).await?,
            }
            let packet = self.legs.server.read_packet(self.packet_limit).await?;
            match AuthStep::parse(&packet, self.legs.capabilities) {
                AuthStep::Switch { plugin, .. } => self.owed = Owed::Answer(plugin),
                AuthStep::More(_) => self.owed = Owed::Answer(Plugin::Other),
                AuthStep::Denied => {}
                AuthStep::Accepted => self.legs.quit().await,
            }
        }
        Ok(())
    }
}
