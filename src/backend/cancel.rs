//! One cancel, over whichever control connection answers.
//!
//! A KILL that was written to a hung connection can still reach the server later, and stop the
//! wrong statement. So a cancel has ended well only once every KILL that it wrote has been answered,
//! or the connection that carried it is known to be gone from the server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::connection::ServerThread;
use super::control_pool::{ControlPool, Place};
use super::error::{Error, ErrorReply, within};
use super::incarnation::Incarnation;

/// How long a control connection may take before the next is tried beside it.
const HUNG_AFTER: Duration = Duration::from_millis(250);
/// Between two looks at a thread that has been told to end.
const POLL: Duration = Duration::from_millis(10);
const UNKNOWN_THREAD: u16 = 1094;

pub(super) async fn cancel(
    pool: &Arc<ControlPool>,
    target: ServerThread,
    limit: Duration,
    wanted: impl Fn() -> bool,
) -> Result<(), Error> {
    let cancel = Cancel {
        pool,
        target,
        wanted,
        asked: Instant::now(),
        hung_after: HUNG_AFTER.min(limit / 4),
        progress: Mutex::default(),
    };
    let outcome = within(limit, cancel.run()).await;
    let progress = cancel.progress.into_inner();
    let in_doubt = !progress.unanswered.is_empty() || (progress.lost && !progress.decided);
    match outcome {
        Err(error) if in_doubt => Err(Error::Unacknowledged(Box::new(error))),
        outcome => outcome,
    }
}

struct Cancel<'a, F> {
    pool: &'a Arc<ControlPool>,
    target: ServerThread,
    wanted: F,
    asked: Instant,
    hung_after: Duration,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    unanswered: Vec<SentKill>,
    /// A connection broke under its KILL. A later answer over another counts for both.
    lost: bool,
    /// An attempt has settled what the outcome is, and no other may write.
    decided: bool,
}

#[derive(Clone, Copy)]
struct SentKill {
    /// The control connection's own thread.
    carrier: ServerThread,
    at: Instant,
}

enum Attempt<'a> {
    /// Over the connection in this place, which therefore works.
    Decided(&'a Place, Result<(), Error>),
    Failed(Error),
}

impl<'a, F: Fn() -> bool> Cancel<'a, F> {
    async fn run(&self) -> Result<(), Error> {
        let pool = self.pool;
        let mut untried = [&pool.cancels, &pool.samples, &pool.spare].into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failure = Error::Down;
        let (working, outcome) = loop {
            attempts.extend(untried.next().map(|place| self.attempt(place)));
            tokio::select! {
                biased;
                attempt = attempts.next() => match attempt {
                    Some(Attempt::Decided(place, outcome)) => break (place, outcome),
                    Some(Attempt::Failed(Error::Down)) => {}
                    Some(Attempt::Failed(error)) => failure = error,
                    None => return Err(failure),
                },
                () = sleep(self.hung_after), if untried.len() > 0 => {}
            }
        };
        self.progress.lock().decided = true;

        // Not dropped half-way, which would close the connection that works.
        let mut fence = std::pin::pin!(self.fence_hung_connections(working));
        loop {
            tokio::select! {
                biased;
                () = &mut fence => return outcome,
                Some(_) = attempts.next() => {}
            }
        }
    }

    async fn attempt(&self, place: &'a Place) -> Attempt<'a> {
        let guard = Arc::clone(place).lock_owned().await;
        if self.progress.lock().decided {
            return Attempt::Failed(Error::Down);
        }
        let mut guard = match self.pool.fill(guard).await {
            Ok(guard) => guard,
            Err(error) => return Attempt::Failed(error),
        };
        let is_here = |it: &_| self.is_on(it, self.target);
        if !guard
            .as_ref()
            .map(|it| &it.incarnation)
            .is_some_and(is_here)
        {
            return Attempt::Decided(place, Err(Error::Restarted));
        }
        if self.progress.lock().decided || !(self.wanted)() {
            return Attempt::Decided(place, Ok(()));
        }
        let Some(mut control) = guard.take() else {
            return Attempt::Failed(Error::Down);
        };

        let carrier = control.connection.thread();
        let at = Instant::now();
        self.progress
            .lock()
            .unanswered
            .push(SentKill { carrier, at });
        let url = &self.pool.dialer.load_full().url;
        let statement = url.cancel_statement.for_connection(self.target.id);
        let answer = control.connection.query(&statement).await;
        self.settle(carrier);
        let outcome = match answer {
            Ok(Err(error)) if error.code != UNKNOWN_THREAD => Err(error.into()),
            Ok(_) => Ok(()),
            Err(fault) => {
                self.progress.lock().lost = true;
                return Attempt::Failed(fault.into());
            }
        };
        *guard = Some(control);
        Attempt::Decided(place, outcome)
    }

    /// Returns once no KILL is unanswered, ending the threads of those that are overdue.
    async fn fence_hung_connections(&self, working: &Place) {
        loop {
            let oldest = self.progress.lock().unanswered.first().copied();
            let Some(SentKill { carrier, at }) = oldest else {
                return;
            };
            let overdue = at + self.hung_after;
            if Instant::now() >= overdue && self.end_thread(working, carrier).await.is_some() {
                self.settle(carrier);
            } else {
                sleep(POLL).await;
            }
        }
    }

    /// `Some` if the thread is gone. Any account may end its own.
    async fn end_thread(&self, place: &Place, thread: ServerThread) -> Option<()> {
        let mut guard = place.lock().await;
        let mut control = guard.take_if(|it| self.is_on(&it.incarnation, thread))?;
        let statement = format!("KILL CONNECTION {}", thread.id);
        let answer = control.connection.query(&statement).await.ok()?;
        *guard = Some(control);
        matches!(
            answer,
            Err(ErrorReply {
                code: UNKNOWN_THREAD,
                ..
            })
        )
        .then_some(())
    }

    fn is_on(&self, incarnation: &Incarnation, thread: ServerThread) -> bool {
        incarnation.has_session(thread.opened, self.asked)
    }

    fn settle(&self, carrier: ServerThread) {
        let unanswered = &mut self.progress.lock().unanswered;
        unanswered.retain(|kill| kill.carrier != carrier);
    }
}
