//! The PROXY header by which a trusted load balancer names the real client.

use std::net::SocketAddr;

use ppp::{HeaderResult, PartialResult, v1, v2};

use crate::net::PacketStream;
use crate::net::{Fault, Party};

const MAX_V1_LINE: usize = 107;

/// `None` for the balancer's own connections, such as health checks.
pub async fn read_header(client: &mut PacketStream) -> Result<Option<SocketAddr>, Fault> {
    loop {
        client.fill().await?;
        let pending = client.pending();
        // The parser takes some unfinished lines for wrong ones.
        if pending.starts_with(b"PROXY ")
            && !pending.contains(&b'\n')
            && pending.len() < MAX_V1_LINE
        {
            continue;
        }
        let (length, source) = match HeaderResult::parse(pending) {
            header if header.is_incomplete() => continue,
            HeaderResult::V1(Ok(header)) => (
                header.header.len(),
                match header.addresses {
                    v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
                    v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
                    v1::Addresses::Unknown => None,
                },
            ),
            HeaderResult::V2(Ok(header)) => (
                header.len(),
                match (header.command, header.addresses) {
                    (v2::Command::Proxy, v2::Addresses::IPv4(it)) => {
                        Some((it.source_address, it.source_port).into())
                    }
                    (v2::Command::Proxy, v2::Addresses::IPv6(it)) => {
                        Some((it.source_address, it.source_port).into())
                    }
                    _ => None,
                },
            ),
            _ => {
                return Err(
                    Party::Client.fault("an address in trusted_proxies sent no valid PROXY header")
                );
            }
        };
        client.consume(length);
        return Ok(source);
    }
}
