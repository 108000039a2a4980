//! A session's two connections, and the proxy's own replies to its client.

use opensrv_mysql::ErrorKind;

use crate::backend::ServerConnection;
use crate::net::{Fault, PacketStream, Party};
use crate::wire::answer::Answer;
use crate::wire::{Capabilities, Malformed};

pub struct Connections {
    pub client: PacketStream,
    pub server: ServerConnection,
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
