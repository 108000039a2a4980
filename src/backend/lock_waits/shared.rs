//! Sharing readings between callers, and pacing them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::questions::Questions;
use super::reader::Reader;
use super::report::{LockWaits, WaitsUnseen};
use crate::backend::control_pool::ControlPool;
use crate::backend::error::Error;
use crate::backend::facts::ServerFacts;

const SHARED_FOR: Duration = Duration::from_millis(80);
/// The views walk every connection under a lock, so the server is left alone for some multiple of
/// the time that it took to answer.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(2);
/// For those who take whatever reading there is.
const RECENT: Duration = Duration::from_millis(150);

type Reading = Result<Arc<LockWaits>, WaitsUnseen>;

#[derive(Clone)]
struct LastReading {
    reading: Reading,
    ended: Instant,
    next_due: Instant,
}

#[derive(Default)]
pub struct SharedReader {
    reader: Arc<Mutex<Reader>>,
    last: Arc<parking_lot::Mutex<Option<LastReading>>>,
}

impl SharedReader {
    /// Waits for the next reading unless there has just been one.
    pub async fn fresh(&self, pool: &Arc<ControlPool>, facts: Arc<ServerFacts>) -> Reading {
        let reader = Arc::clone(&self.reader).lock_owned().await;
        let last = self.last.lock().clone();
        if let Some(last) = last {
            if last.ended.elapsed() <= SHARED_FOR {
                return last.reading;
            }
            tokio::time::sleep_until(last.next_due.into()).await;
        }
        self.read(reader, pool, facts).await
    }

    /// Reads if that takes no waiting for a turn, and otherwise gives the last reading.
    pub async fn recent(
        &self,
        pool: &Arc<ControlPool>,
        facts: Arc<ServerFacts>,
    ) -> Option<Arc<LockWaits>> {
        let reader = Arc::clone(&self.reader).try_lock_owned();
        let last = self.last.lock().clone();
        let is_due = |last: &LastReading| last.next_due.max(last.ended + RECENT) <= Instant::now();
        match reader {
            Ok(reader) if last.as_ref().is_none_or(is_due) => {
                self.read(reader, pool, facts).await.ok()
            }
            _ => last
                .filter(|it| it.ended.elapsed() < LONGEST_REST * 2)?
                .reading
                .ok(),
        }
    }

    pub fn last_failure(&self) -> Option<WaitsUnseen> {
        self.last.lock().as_ref()?.reading.clone().err()
    }

    async fn read(
        &self,
        mut reader: OwnedMutexGuard<Reader>,
        pool: &Arc<ControlPool>,
        facts: Arc<ServerFacts>,
    ) -> Reading {
        let (pool, last) = (Arc::clone(pool), Arc::clone(&self.last));
        // A task of its own, so that a caller who gives up costs no connection.
        let reading = tokio::spawn(async move {
            let mut questions = Questions::new(&pool, &facts);
            let reading = reader.read(&mut questions).await;
            let reading = reading.map(Arc::new).map_err(unseen);
            let ended = Instant::now();
            let rested = ended + (questions.spent * REST_FACTOR).min(LONGEST_REST);
            *last.lock() = Some(LastReading {
                reading: reading.clone(),
                ended,
                next_due: reader.due().map_or(rested, |due| due.max(rested)),
            });
            reading
        });
        reading.await.unwrap_or_else(|_| Err(unseen(Error::Down)))
    }
}

fn unseen(error: Error) -> WaitsUnseen {
    match error {
        // The server's message may quote a user's statement.
        Error::Refused(reply) => {
            WaitsUnseen::Failed(format!("error {} from the server", reply.code))
        }
        Error::Down => WaitsUnseen::Down("not reconnected yet".into()),
        Error::Connection(_) => WaitsUnseen::Down(error.to_string()),
        _ => WaitsUnseen::Failed(error.to_string()),
    }
}
