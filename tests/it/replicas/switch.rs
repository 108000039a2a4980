//! An address that leads to a server, and can be made to lead to another or to fall silent.

use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

pub struct Switch {
    pub address: SocketAddr,
    server: Arc<Mutex<SocketAddr>>,
    /// Each with the port from which the server sees it come.
    flows: Arc<Mutex<Vec<(u16, AbortHandle)>>>,
    silence: Arc<Notify>,
}

impl Switch {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let switch = Self {
            address: listener.local_addr().unwrap(),
            server: Arc::new(server.into()),
            flows: Arc::default(),
            silence: Arc::default(),
        };
        let (server, flows) = (switch.server.clone(), switch.flows.clone());
        let silence = switch.silence.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let address = *server.lock();
                let mut far = TcpStream::connect(address).await.unwrap();
                let (port, silence) = (far.local_addr().unwrap().port(), silence.clone());
                [&near, &far]
                    .iter()
                    .for_each(|it| it.set_nodelay(true).unwrap());
                let flow = tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        () = silence.notified() => std::future::pending().await,
                        _ = copy_bidirectional(&mut near, &mut far) => {}
                    }
                });
                flows.lock().push((port, flow.abort_handle()));
            }
        });
        switch
    }

    /// For new connections.
    pub fn lead_to(&self, server: SocketAddr) {
        *self.server.lock() = server;
    }

    /// The present connections stay open, and carry nothing more.
    pub fn silence(&self) {
        self.silence.notify_waiters();
    }

    pub fn cut(&self, by_port: impl Fn(u16) -> bool) {
        let flows = self.flows.lock();
        let chosen = flows.iter().filter(|(port, _)| by_port(*port));
        chosen.for_each(|(_, flow)| flow.abort());
    }
}
