//! Waiting for a connection, a server or a fresh replica, for as long as the statement may queue.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use crate::admission::{Admission, Permit, Refusal};
use crate::backend::ErrorReply;
use crate::net::{Fault, PacketStream};

/// Why a command is not sent to a server.
pub enum Halt {
    Refused(Box<Refusal>),
    /// The server has turned down what had to come first, and the client is told in its words.
    Failed(ErrorReply),
    Fault(Fault),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

pub struct Wait<'a> {
    pub admission: &'a Admission,
    /// `None` for a command that needs no admission.
    pub permit: Option<&'a Permit<'a>>,
    pub since: Instant,
    pub limit: Duration,
}

impl Wait<'_> {
    /// Ends early if the client leaves, or the statement is stopped. `cause` is why the last try failed.
    pub async fn until<T>(
        &self,
        client: &mut PacketStream,
        what: &'static str,
        cause: Option<&str>,
        event: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        let mut event = pin!(event);
        if let Poll::Ready(outcome) = poll_fn(|cx| Poll::Ready(event.as_mut().poll(cx))).await {
            return Ok(outcome);
        }
        self.permit.inspect(|it| it.note_wait(what));
        let mut deadline = pin!(sleep_until((self.since + self.limit).into()));
        poll_fn(|cx| {
            if let Some(refusal) = self.permit.and_then(Permit::refusal) {
                return Poll::Ready(Err(Halt::Refused(refusal)));
            }
            if let Poll::Ready(outcome) = event.as_mut().poll(cx) {
                return Poll::Ready(Ok(outcome));
            }
            while client.poll_fill(cx)?.is_ready() {}
            if self.admission.is_closing() {
                return Poll::Ready(Err(Refusal::ShuttingDown.into()));
            }
            deadline.as_mut().poll(cx).map(|()| {
                let cause = cause.map(Box::from);
                Err(Refusal::NoConnection {
                    waited: self.limit,
                    what,
                    cause,
                }
                .into())
            })
        })
        .await
    }
}
