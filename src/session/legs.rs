//! A session's two connections, and the few packets that the proxy itself puts on them.

use opensrv_mysql::ErrorKind;

use super::fault::{Fault, Party};
use super::link::Link;
use crate::wire::answer::Answer;
use crate::wire::{Capabilities, Command, Cursor, Reply, ServerError, Shape, Step, frame};

/// Far more than any reply to a command of ours.
const MAX_OWN_REPLY: usize = 1 << 20;

pub struct Legs {
    pub client: Link,
    pub server: Link,
    /// The same on both legs, but for TLS.
    pub capabilities: Capabilities,
    /// The newest that the server has sent; a change of user goes on with it.
    pub nonce: Vec<u8>,
}

/// The first value of a reply, empty if it has none; or the server's error message.
pub type Told = Result<String, String>;

impl Legs {
    /// Starts our own reply to the client's last packet.
    pub fn answer(&self) -> Answer {
        Answer::new(self.client.sequence, self.capabilities)
    }

    pub async fn send_error(&mut self, kind: ErrorKind, message: &str) -> Result<(), Fault> {
        let mut answer = self.answer();
        answer.error(kind, message);
        self.client.send(answer.bytes()).await
    }

    /// Without this the server counts an aborted connection.
    pub async fn quit(&mut self) {
        self.server.sequence = 0;
        let _ = self.server.send_packet(Command::QUIT).await;
    }

    /// Runs a query of ours on the client's server connection.
    pub async fn ask(&mut self, sql: &str) -> Result<Told, Fault> {
        self.command(&Command::query(sql, self.capabilities)).await
    }

    /// Runs a command of ours; the client sees nothing of it.
    pub async fn command(&mut self, payload: &[u8]) -> Result<Told, Fault> {
        self.server.sequence = 0;
        self.server.send_packet(payload).await?;
        let mut reply = Reply::new(Shape::Results { cursor: false }, self.capabilities);
        let mut value = String::new();
        loop {
            let packet = self.server.read_packet(MAX_OWN_REPLY).await?;
            let mut framed = Vec::new();
            frame::put(&mut framed, &packet, 0);
            let (_, step) = reply.advance(&framed).map_err(Party::Server.blame())?;
            if let Step::Done { .. } = step {
                return Ok(match ServerError::parse(&packet) {
                    Some(error) => Err(String::from_utf8_lossy(error.message).into_owned()),
                    None => Ok(value),
                });
            }
            if reply.rows() == 1 {
                let first = Cursor::new(&packet, "row").string().unwrap_or_default();
                value = String::from_utf8_lossy(first).into_owned();
            }
        }
    }
}
