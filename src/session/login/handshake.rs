//! The start of a login: the greeting, TLS on either leg, and the client's first packet.

use std::io;

use tokio_rustls::TlsAcceptor;

use super::exchange::{Exchange, Owed};
use crate::backend::Stream;
use crate::session::Reloadable;
use crate::session::fault::{Fault, Party};
use crate::wire::{Capabilities, Greeting, Login};

impl Exchange<'_> {
    /// Returns the client's handshake response, and what it was offered.
    pub async fn greet(
        &mut self,
        greeting: &Greeting<'_>,
        current: &Reloadable,
    ) -> Result<(Vec<u8>, Capabilities), Fault> {
        let tls_required = current.settings.tls.require;
        let mut offered = greeting.capabilities;
        if tls_required || current.certificate.is_configured() {
            offered |= Capabilities::SSL;
        }
        let client = &mut self.legs.client;
        client.send_packet(&greeting.offering(offered)).await?;
        let mut response = client.read_packet(self.packet_limit).await?;
        if offered.contains(Capabilities::SSL) && Login::asks_for_tls(&response) {
            let acceptor = current.certificate.acceptor();
            client
                .encrypt(|stream, early| accept(acceptor, stream, early))
                .await?;
            response = client.read_packet(self.packet_limit).await?;
        } else if tls_required {
            return Err(
                Party::Client.fault("this proxy takes only encrypted connections (tls.require)")
            );
        }
        Ok((response, offered))
    }

    /// Secures the server's leg as configured, and relays the login. Returns the server's verdict.
    pub async fn log_in(
        &mut self,
        greeting: &Greeting<'_>,
        login: &Login<'_>,
        response: &[u8],
    ) -> Result<Vec<u8>, Fault> {
        let server = &self.shared.server;
        // Also over a socket, so that an account with REQUIRE SSL can log in.
        let encrypt = server.wants_tls(greeting.capabilities, self.legs.client.encrypted);
        let encrypt = encrypt.map_err(Party::Proxy.blame())?;
        let mut capabilities = login.capabilities;
        capabilities.set(Capabilities::SSL, encrypt);
        if encrypt {
            self.owed = Owed::Nothing;
            let mut request = response.to_vec();
            self.legs
                .server
                .send_packet(Login::set_capabilities(&mut request, capabilities))
                .await?;
            self.legs
                .server
                .encrypt(|stream, _| server.encrypt(stream))
                .await?;
        }
        let mut first = self.forwardable(login, response);
        Login::set_capabilities(&mut first, capabilities);
        self.run(&first, login.plugin).await
    }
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
    Ok(Box::new(handshake.await?))
}
