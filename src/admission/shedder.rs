//! Keeps waiters from taking a server's last connections.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::canceller::Canceller;
use super::holdings::Held;
use super::refusal::Refusal;
use super::registry::{Registry, SessionEntry, SessionStatus};
use crate::pool::ServerPool;
use crate::sql::Priority;

/// Between two rounds, and the least between any two.
const PERIOD: Duration = Duration::from_millis(100);
const REST: Duration = Duration::from_millis(2);
/// When nobody has got a connection for so long, the waiters that have them may be waiting for the
/// slots of those that need them.
const JAM: Duration = Duration::from_secs(1);

pub(super) struct Shedder<'a> {
    pub registry: &'a Registry,
    pub canceller: &'a Canceller,
    pub pool: &'a Arc<ServerPool>,
}

/// A waiter that has a connection, and will not give it back by parking.
struct Waiter {
    entry: Arc<SessionEntry>,
    user: String,
    /// The greater, the later it would be served.
    place: (Reverse<Priority>, Instant),
    may_be_closed: bool,
}

impl Shedder<'_> {
    /// Runs for ever.
    pub async fn run(self) {
        let mut leaving: Vec<Weak<SessionEntry>> = Vec::new();
        let (mut next_count, mut next_start) = (Instant::now(), Instant::now());
        loop {
            sleep(REST).await;
            let _ = timeout(PERIOD, self.pool.is_short.notified()).await;
            if !self
                .canceller
                .queues
                .read(|scheduler| scheduler.has_waiters())
            {
                continue;
            }
            if Instant::now() >= next_count {
                next_count = Instant::now() + PERIOD;
                let pool = Arc::clone(self.pool);
                tokio::spawn(timeout(PERIOD, async move { pool.recount().await }));
            }
            leaving.retain(|it| it.strong_count() > 0);
            let shortage = self.pool.shortage().saturating_sub(leaving.len());
            if shortage == 0 {
                continue;
            }
            let (closable, holders): (Vec<_>, Vec<_>) =
                self.waiters().partition(|it| it.may_be_closed);
            if closable.is_empty() && Instant::now() >= next_start && self.pool.starved_for() >= JAM
            {
                next_start = Instant::now() + JAM;
                holders
                    .iter()
                    .min_by_key(|it| it.place)
                    .inspect(|it| it.entry.start_waiter(&self.canceller.queues));
            }
            for waiter in choose(closable, shortage) {
                if self.close(&waiter.entry) {
                    leaving.push(Arc::downgrade(&waiter.entry));
                }
            }
        }
    }

    fn waiters(&self) -> impl Iterator<Item = Waiter> {
        let is_shared = self.pool.sharing().is_some();
        self.registry.busy().into_iter().filter_map(move |entry| {
            let status = entry.status.lock();
            let query = status
                .query
                .as_ref()
                .filter(|_| status.lifecycle.is_queued())?;
            entry.thread_on(&self.pool.backend)?;
            let will_stay = !is_shared || entry.attachment.lock().pin(entry.id).is_some();
            will_stay.then(|| Waiter {
                entry: Arc::clone(&entry),
                user: status.client.user.clone(),
                place: (Reverse(query.limits.priority), status.lifecycle.since()),
                may_be_closed: may_be_closed(&status),
            })
        })
    }

    /// Says whether it was still a waiter that may be.
    fn close(&self, entry: &Arc<SessionEntry>) -> bool {
        let usage = self.pool.usage();
        let figures = match (usage.limit, usage.used().zip(usage.count)) {
            (Some(limit), _) => format!("the proxy has {} of its {limit} open", usage.open),
            (None, Some((used, count))) => {
                format!("{used} of max_connections={} are in use", count.most)
            }
            (None, None) => return false,
        };
        let mut status = entry.status.lock();
        let is_due =
            status.lifecycle.is_queued() && may_be_closed(&status) && entry.thread().is_some();
        if is_due {
            self.canceller
                .stop(entry, &mut status, &Refusal::ServerFull(figures.into()));
        }
        is_due
    }
}

/// Stored code may have written or locked unseen.
fn may_be_closed(status: &SessionStatus) -> bool {
    !status.held.is_holder()
        && !status
            .held
            .intersects(Held::PREPARED_XA | Held::PERHAPS_NAMED)
}

/// Each time, the last in line of the user who has the most waiters.
fn choose(waiters: Vec<Waiter>, count: usize) -> impl Iterator<Item = Waiter> {
    let mut by_user = HashMap::<_, Vec<_>>::new();
    for waiter in waiters {
        by_user.entry(waiter.user.clone()).or_default().push(waiter);
    }
    let mut ranked = Vec::new();
    for mut line in by_user.into_values() {
        line.sort_by_key(|it| it.place);
        ranked.extend(line.into_iter().enumerate());
    }
    ranked.sort_by_key(|(ahead, waiter)| Reverse((*ahead, waiter.place)));
    ranked.into_iter().take(count).map(|(_, waiter)| waiter)
}
