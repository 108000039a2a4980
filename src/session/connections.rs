//! A session's two connections, and the proxy's own replies to its client.

use opensrv_mysql::ErrorKind;

use crate::backend::{ErrorReply, ServerConnection};
use crate::net::{Fault, PacketStream, Party};
use crate::pool::Lease;
use crate::wire::answer::Answer;
use crate::wire::{Capabilities, Malformed};

pub struct Connections {
    pub client: PacketStream,
    /// Closed while the session is parked.
    pub server: ServerConnection,
    /// `None` while the session is parked.
    pub lease: Option<Lease>,
}

impl Connections {
    /// The same on both connections, but for TLS.
    pub fn capabilities(&self) -> Capabilities {
        self.server.capabilities
    }

    /// Starts our own reply to the client's last packet.
    pub fn answer(&self) -> Answer {
        Answer::new(self.client.sequence, self.capabilities())
    }

    pub async fn send_error(&mut self, kind: ErrorKind, message: &str) -> Result<(), Fault> {
        let mut answer = self.answer();
        answer.error(kind, message);
        self.client.send(answer.bytes()).await
    }

    /// Passes on the server's answer to a command that the proxy has sent in the client's stead.
    pub async fn pass_error(&mut self, error: &ErrorReply) -> Result<(), Fault> {
        let mut answer = self.answer();
        answer.coded_error(error.code, error.state.as_bytes(), &error.message);
        self.client.send(answer.bytes()).await
    }

    /// The next session may be waiting for the server to have room.
    pub async fn quit_server(&mut self) {
        match self.lease.take() {
            Some(lease) if lease.pool().is_contended() => Lease::quit(&mut self.server).await,
            Some(_) => self.server.quit().await,
            None => {}
        }
    }

    pub async fn refuse_malformed(&mut self, malformed: Malformed) -> Result<(), Fault> {
        self.send_error(
            ErrorKind::ER_MALFORMED_PACKET,
            &format!("wlm: not run: {malformed}"),
        )
        .await
    }

    /// The server has spoken unasked, which it does only to say why it is closing, or has closed.
    pub async fn pass_last_words(&mut self, filled: Result<(), Fault>) -> Fault {
        let _ = self.client.send(self.server.stream.pending()).await;
        filled
            .err()
            .unwrap_or(Party::Server.fault("ended the session"))
    }
}
