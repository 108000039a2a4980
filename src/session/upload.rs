//! Forwards the file of a LOAD DATA LOCAL from the client to the server.

use super::connections::Connections;
use crate::net::{Fault, Party};
use crate::wire::frame::{HEAD, Head};

pub async fn forward_file(connections: &mut Connections) -> Result<(), Fault> {
    match forward_packets(connections).await {
        Err(fault) if fault.party == Party::Server => {
            Err(connections.pass_last_words(Err(fault)).await)
        }
        forwarded => forwarded,
    }
}

/// If the client leaves, the closing empty packet is never sent, so the server cannot take half
/// a file for a whole one.
async fn forward_packets(connections: &mut Connections) -> Result<(), Fault> {
    let (client, server) = (&mut connections.client, &mut connections.server.stream);
    let mut skip = 0usize;
    let mut continued = false;
    loop {
        let pending = client.pending();
        let mut ended = false;
        while !ended && let Some(head) = pending.get(skip..).and_then(Head::parse) {
            ended = head.length == 0 && !continued;
            continued = head.is_continued();
            skip += HEAD + head.length;
        }
        let length = skip.min(pending.len());
        server.send(&pending[..length]).await?;
        client.consume(length);
        skip -= length;
        if ended {
            return Ok(());
        }
        // The server's own limit would not do, since a client can raise it.
        tokio::select! {
            biased;
            filled = client.fill_in_time() => filled?,
            filled = server.fill() => filled?,
        }
    }
}
