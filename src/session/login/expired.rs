//! A client whose account cannot be checked until it has changed its expired password.
//!
//! MySQL runs nothing else for such a session, but gives it all its rights the moment that the
//! password is set. So it gets one plain statement at a time, and is checked before the next.

use opensrv_mysql::ErrorKind;

use super::account::MUST_CHANGE_PASSWORD;
use crate::backend::ServerConnection;
use crate::net::{Fault, PacketStream, Party};
use crate::sql::{Batch, Dialect};
use crate::wire::answer::Answer;
use crate::wire::{Command, ServerError};

const PING: &[u8] = &[0x0E];

/// Relays commands until the server accepts a statement. Returns that OK, which the client has not
/// yet seen.
pub async fn await_new_password(
    client: &mut PacketStream,
    server: &mut ServerConnection,
    dialect: Dialect,
    packet_limit: usize,
) -> Result<Vec<u8>, Fault> {
    loop {
        if client.pending().is_empty() {
            tokio::select! {
                filled = client.fill() => filled?,
                _ = server.stream.fill() => return Err(Party::Server.fault("ended the session")),
            }
        }
        let request = client.read_packet(packet_limit).await?;
        let is_ping = request == PING;
        let may_pass = match Command::parse(&request, server.capabilities) {
            Ok(Command::Quit) => {
                server.quit().await;
                return Err(Party::Client.fault("left without changing its expired password"));
            }
            Ok(Command::Query(sql)) => only_sets_a_password(sql, dialect),
            _ => is_ping,
        };
        if !may_pass {
            let mut answer = Answer::new(client.sequence, server.capabilities);
            answer.error(
                ErrorKind::from(MUST_CHANGE_PASSWORD),
                "wlm: not run: the password has expired; reset it first, with one ALTER USER or \
                 SET PASSWORD by itself",
            );
            client.send(answer.bytes()).await?;
            continue;
        }
        server.stream.sequence = 0;
        server.stream.send_packet(&request).await?;
        let reply = server.stream.read_packet(packet_limit).await?;
        if !is_ping && ServerError::parse(&reply).is_none() {
            return Ok(reply);
        }
        client.send_packet(&reply).await?;
    }
}

/// A comma would bring in a second account.
fn only_sets_a_password(sql: &[u8], dialect: Dialect) -> bool {
    let mut batch = Batch::default();
    batch.scan(sql, dialect);
    let [statement] = batch.statements() else {
        return false;
    };
    let pattern = batch.pattern(statement);
    (pattern.starts_with(b"ALTER USER ") || pattern.starts_with(b"SET PASSWORD "))
        && !pattern.contains(&b',')
}
