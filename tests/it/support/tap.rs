//! A relay that records what passes through it, to stand between the proxy and the server.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

use super::Server;

/// The bytes of one connection so far.
#[derive(Clone, Default)]
pub struct Traffic {
    pub to_server: Vec<u8>,
    pub from_server: Vec<u8>,
    dropped: Arc<Notify>,
}

impl Traffic {
    pub fn sent(&self, bytes: &[u8]) -> bool {
        memchr::memmem::find(&self.to_server, bytes).is_some()
    }
}

pub struct Tap {
    /// A `--backend` URL that leads through the tap.
    pub url: String,
    connections: Arc<Mutex<Vec<Arc<Mutex<Traffic>>>>>,
}

impl Tap {
    pub async fn before(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [from, to] = [server.address, listener.local_addr().unwrap()].map(|at| at.to_string());
        let url = server.url(&server.control()).replace(&from, &to);
        let tap = Self {
            url,
            connections: Arc::default(),
        };
        let (connections, address) = (tap.connections.clone(), server.address);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let traffic = Arc::<Mutex<Traffic>>::default();
                connections.lock().push(traffic.clone());
                tokio::spawn(relay(socket, address, traffic));
            }
        });
        tap
    }

    /// Closes a connection toward the server, and tells the proxy nothing.
    pub fn drop_flow(&self, id: u32) {
        self.traffic(id).dropped.notify_one();
    }

    /// The connection that the server greeted with this id.
    pub fn traffic(&self, id: u32) -> Traffic {
        let greeted_as = |traffic: &Traffic| {
            let after_version = traffic.from_server.get(4..).unwrap_or_default();
            let end = memchr::memchr(0, after_version);
            end.is_some_and(|end| after_version[end + 1..].starts_with(&id.to_le_bytes()))
        };
        let connections = self.connections.lock();
        let mut all = connections.iter().map(|traffic| traffic.lock().clone());
        all.find(greeted_as)
            .expect("the server gave no connection this id")
    }
}

async fn relay(mut proxy: TcpStream, server: SocketAddr, traffic: Arc<Mutex<Traffic>>) {
    let Ok(mut server) = TcpStream::connect(server).await else {
        return;
    };
    let [(from_proxy, to_proxy), (from_server, to_server)] =
        [&mut proxy, &mut server].map(|socket| {
            socket.set_nodelay(true).unwrap();
            socket.split()
        });
    let dropped = traffic.lock().dropped.clone();
    let up = copy(from_proxy, to_server, |bytes| {
        traffic.lock().to_server.extend(bytes)
    });
    let down = copy(from_server, to_proxy, |bytes| {
        traffic.lock().from_server.extend(bytes)
    });
    tokio::select! {
        biased;
        () = dropped.notified() => {}
        _ = async { tokio::join!(up, down) } => return,
    }
    drop(server);
    std::future::pending().await
}

async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, record: impl Fn(&[u8])) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer).await {
        record(&buffer[..length]);
        if to.write_all(&buffer[..length]).await.is_err() {
            break;
        }
    }
    let _ = to.shutdown().await;
}
