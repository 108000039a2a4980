//! A session's two connections, and the proxy's own replies to its client.

use opensrv_mysql::ErrorKind;

use crate::backend::ServerConnection;
use crate::net::{Fault, PacketStream};
use crate::wire::Capabilities;
use crate::wire::answer::Answer;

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
}
