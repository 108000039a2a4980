//! The HTTP port under clients that hold connections open.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::serverless;
use crate::support::*;

/// Were a probe to wait until places time out, the connections just before it would be gone too.
#[tokio::test]
async fn idle_connections_give_way_to_a_probe_oldest_first() {
    const PLACES: usize = 128;
    let proxy = serverless().http().start().await;
    let address = proxy.http_address().await;
    let mut idle = Vec::new();
    for number in 0..PLACES + 2 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        if number % 2 == 1 {
            stream.write_all(b"GET /healthz HT").await.unwrap();
        }
        idle.push(stream);
    }
    assert_eq!(proxy.get("/healthz").await.body, "ok\n");

    for (number, mut stream) in idle.into_iter().enumerate() {
        let request = ["GET /healthz HTTP/1.0\r\n\r\n", "TP/1.0\r\n\r\n"][number % 2];
        let mut reply = String::new();
        // A closed connection may fail either step.
        let _ = stream.write_all(request.as_bytes()).await;
        let _ = within("a reply", stream.read_to_string(&mut reply)).await;
        assert_eq!(reply.ends_with("ok\n"), number >= 3, "connection {number}");
    }
}
