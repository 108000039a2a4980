//! Accepts clients and gives each to a worker thread for good.
//!
//! Every worker is a runtime of its own, so no statement is ever handed between threads. Each is a
//! multi-thread runtime of one thread, because only that kind can pass its other sessions to a
//! fresh thread while one of them lexes a huge statement.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::door::Door;
use super::{Shared, serve};

const BACKLOG: i32 = 4096;
/// Ready sessions wait their turn in the kernel, first come first served. Taken all at once they
/// would overflow the runtime's queue into one that is seldom looked at, and starve there.
const EVENTS_PER_POLL: usize = 64;
/// Finds a client whose host has vanished in about two minutes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

pub struct Listener {
    address: SocketAddr,
    accepting: JoinHandle<()>,
    workers: Vec<Worker>,
    _runtimes: Vec<Detached>,
}

#[derive(Clone)]
struct Worker {
    runtime: Handle,
    sessions: TaskTracker,
}

/// A runtime that may be dropped from inside another.
struct Detached(Option<Runtime>);

impl Drop for Detached {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            // Waited for, so that no TLS work is under way when the process exits.
            let _ =
                std::thread::spawn(|| runtime.shutdown_timeout(Duration::from_millis(200))).join();
        }
    }
}

impl Listener {
    pub fn start(address: SocketAddr, threads: usize, shared: Shared) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these, which spares each of them the system calls.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = std::net::TcpListener::from(socket);
        let address = socket.local_addr()?;

        let (mut workers, mut runtimes) = (Vec::new(), Vec::new());
        for index in 0..threads.max(1) {
            let name = format!("worker-{index}");
            let runtime = Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name(name)
                .max_io_events_per_tick(EVENTS_PER_POLL)
                .event_interval(2 * EVENTS_PER_POLL as u32)
                .enable_all()
                .build()?;
            workers.push(Worker {
                runtime: runtime.handle().clone(),
                sessions: TaskTracker::new(),
            });
            runtimes.push(Detached(Some(runtime)));
        }
        let first = &workers[0].runtime;
        let socket = {
            let _context = first.enter();
            TcpListener::from_std(socket)?
        };
        let accepting = first.spawn(accept(Door::new(socket), workers.clone(), Arc::new(shared)));
        Ok(Self {
            address,
            accepting,
            workers,
            _runtimes: runtimes,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes the listening socket; sessions go on.
    pub fn stop(&self) {
        self.accepting.abort();
    }

    /// Waits for the last session to end.
    pub async fn emptied(&self) {
        for worker in &self.workers {
            worker.sessions.close();
            worker.sessions.wait().await;
        }
    }
}

async fn accept(mut door: Door, workers: Vec<Worker>, shared: Arc<Shared>) {
    loop {
        let (socket, peer) = door.accept().await;
        let least_busy = workers
            .iter()
            .enumerate()
            .min_by_key(|(_, worker)| worker.sessions.len());
        let Some((index, worker)) = least_busy else {
            return;
        };
        let shared = Arc::clone(&shared);
        let session = async move {
            // A socket is accepted on the first worker, and must move to the one that serves it.
            let moved = if index == 0 {
                Ok(socket)
            } else {
                socket.into_std().and_then(TcpStream::from_std)
            };
            match moved {
                Ok(socket) => serve(shared, socket, peer).await,
                Err(error) => tracing::warn!(%error, "cannot serve a connection"),
            }
        };
        worker.sessions.spawn_on(session, &worker.runtime);
    }
}
