//! Accepts clients and gives each to a worker thread for good.
//!
//! Every worker is a runtime of its own, so no statement is ever handed between threads.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::acceptor::Acceptor;
use super::command_loop::serve;
use super::shared::Shared;
use crate::offload;

const BACKLOG: i32 = 4096;
/// Ready sessions wait their turn in the kernel, first come first served.
const EVENTS_PER_POLL: usize = 64;
/// With no more than this unsent in the kernel, a slow reader is seen to make progress, and the
/// error that ends a cancelled result is not queued behind megabytes of rows.
const UNSENT_BYTES: u32 = 256 << 10;
/// Finds a client whose host has vanished in about two minutes.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(60))
    .with_interval(Duration::from_secs(10))
    .with_retries(6);

pub struct Listener {
    address: SocketAddr,
    accepting: JoinHandle<()>,
    workers: Vec<Worker>,
    _threads: Vec<WorkerThread>,
}

#[derive(Clone)]
struct Worker {
    runtime: Handle,
    sessions: TaskTracker,
}

/// Drives one worker's runtime until it is dropped.
struct WorkerThread(Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>);

impl WorkerThread {
    fn start(name: String) -> io::Result<(Handle, Self)> {
        let runtime = Builder::new_current_thread()
            .thread_name(format!("{name}-aside"))
            .max_io_events_per_tick(EVENTS_PER_POLL)
            .event_interval(2 * EVENTS_PER_POLL as u32)
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name(name).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_timeout(Duration::from_millis(200));
        })?;
        Ok((handle, Self(Some((stop, thread)))))
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // Waited for, so that no TLS work is under way when the process exits.
            let _ = thread.join();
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
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = std::net::TcpListener::from(socket);
        let address = socket.local_addr()?;

        let mut workers = Vec::new();
        let mut running = Vec::new();
        for index in 0..threads.max(1) {
            let (runtime, thread) = WorkerThread::start(format!("worker-{index}"))?;
            workers.push(Worker {
                runtime,
                sessions: TaskTracker::new(),
            });
            running.push(thread);
        }
        let first = &workers[0].runtime;
        let socket = {
            let _context = first.enter();
            TcpListener::from_std(socket)?
        };
        let accepting = first.spawn(accept(
            Acceptor::new(socket),
            workers.clone(),
            Arc::new(shared),
        ));
        Ok(Self {
            address,
            accepting,
            workers,
            _threads: running,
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

async fn accept(mut acceptor: Acceptor, workers: Vec<Worker>, shared: Arc<Shared>) {
    loop {
        let (socket, peer) = acceptor.accept().await;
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
                Ok(socket) => offload::host(Box::pin(serve(shared, socket, peer))).await,
                Err(error) => tracing::warn!(%error, "cannot serve a connection"),
            }
        };
        worker.sessions.spawn_on(session, &worker.runtime);
    }
}
