//! Takes connections off the listening socket, even when descriptors have run out.

use std::future::poll_fn;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::task::Poll;
use std::time::{Duration, Instant};

use opensrv_mysql::ErrorKind;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::wire::Capabilities;
use crate::wire::answer::Answer;

/// ENFILE and EMFILE.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];
/// Another thread may take a descriptor in the moment that it is free, so one would not do.
const SPARES: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(10);

pub struct Acceptor {
    listener: TcpListener,
    /// One is given up for a moment to answer a client that would otherwise hang in the backlog.
    spares: Vec<OwnedFd>,
    warned: Option<Instant>,
}

impl Acceptor {
    pub fn new(listener: TcpListener) -> Self {
        Self {
            listener,
            spares: Vec::new(),
            warned: None,
        }
    }

    pub async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            while self.spares.len() < SPARES
                && let Ok(spare) = self.listener.as_fd().try_clone_to_owned()
            {
                self.spares.push(spare);
            }
            let error = match self.listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => error,
            };
            if self
                .warned
                .is_none_or(|at| at.elapsed() >= BETWEEN_WARNINGS)
            {
                tracing::warn!(%error, "cannot accept a connection");
                self.warned = Some(Instant::now());
            }
            let is_out = OUT_OF_DESCRIPTORS.map(Some).contains(&error.raw_os_error());
            if !is_out || self.turn_one_away().await.is_err() {
                sleep(PAUSE).await;
            }
        }
    }

    async fn turn_one_away(&mut self) -> io::Result<()> {
        self.spares.pop();
        // The kernel looks for a descriptor before it looks for a client, so there may be none.
        let once = poll_fn(|cx| Poll::Ready(self.listener.poll_accept(cx)));
        let Poll::Ready(accepted) = once.await else {
            return Ok(());
        };
        let mut answer = Answer::new(0, Capabilities::empty());
        answer.error(
            ErrorKind::ER_CON_COUNT_ERROR,
            "wlm: too many connections: the proxy is out of file descriptors (ulimit -n)",
        );
        let _ = accepted?.0.into_std()?.write_all(answer.bytes());
        Ok(())
    }
}
