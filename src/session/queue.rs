//! Waits for a slot, watching both legs.

use std::time::Instant;

use super::Session;
use crate::admission::Refusal;
use crate::net::Fault;
use crate::wire::Command;

impl Session {
    /// A fault drops the gate, and with it the place in the queue.
    pub(super) async fn wait_in_queue(&mut self) -> Result<Result<(), Box<Refusal>>, Fault> {
        loop {
            // To the server a waiter is an idle session, which it closes after wait_timeout.
            let ping_at = self.state.last_reply + self.state.wait_timeout / 2;
            tokio::select! {
                biased;
                filled = self.connections.client.fill() => filled?,
                filled = self.connections.server.stream.fill() => return Err(self.server_left(filled).await),
                turn = self.gate.turn() => return Ok(turn),
                () = tokio::time::sleep_until(ping_at.into()) => {
                    let _ = self.connections.server.command(Command::PING).await?;
                    self.state.last_reply = Instant::now();
                }
            }
        }
    }
}
