//! Reads the server's lock waits, and starts the waiters that others wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::awaited::{AwaitedSessions, Queued, Suspect};
use super::queues::Queues;
use super::registry::{Registry, SessionEntry};
use super::wait_graph::WaitGraph;
use crate::backend::Backend;
use crate::sql::Kind;
use crate::ticker::ticker;

/// Between readings while a wait lasts, or a queue can be the cause of one.
const PERIOD: Duration = Duration::from_millis(100);
/// Otherwise.
const CALM_PERIOD: Duration = Duration::from_secs(1);
/// For how long after a reading an awaited session's queries start at once.
const AWAITED_FOR: Duration = Duration::from_millis(500);

pub(super) struct LockMonitor<'a> {
    pub registry: &'a Registry,
    pub queues: &'a Queues,
    pub backend: &'a Backend,
    /// Empty while waits cannot be seen.
    pub graph: &'a ArcSwapOption<WaitGraph>,
}

impl LockMonitor<'_> {
    pub async fn run(self) {
        let mut ticks = ticker(PERIOD);
        let mut awaited = AwaitedSessions::default();
        let mut next_calm_reading = Instant::now();
        loop {
            ticks.tick().await;
            let now = Instant::now();
            let has_waits = self
                .graph
                .load()
                .as_ref()
                .is_some_and(|it| it.has_lasting_wait());
            let is_due = now >= next_calm_reading || has_waits || self.can_cause_waits();
            if !is_due || self.registry.len() == 0 {
                continue;
            }
            next_calm_reading = now + CALM_PERIOD;
            let reading = self.read().await;
            self.graph.store(reading.clone());
            match reading {
                Some(graph) if graph.waits.waits.is_empty() => awaited = AwaitedSessions::default(),
                Some(graph) => self.start_awaited(&mut awaited, &graph),
                None => self.start_holders(),
            }
        }
    }

    /// No holder is left to wait for a reading that hangs.
    async fn read(&self) -> Option<Arc<WaitGraph>> {
        let mut reading = std::pin::pin!(self.backend.lock_waits());
        loop {
            match tokio::time::timeout(CALM_PERIOD, &mut reading).await {
                Ok(waits) => {
                    return waits.ok().map(|waits| {
                        Arc::new(WaitGraph::new(waits).naming(self.registry, self.backend))
                    });
                }
                Err(_) => self.start_holders(),
            }
        }
    }

    fn can_cause_waits(&self) -> bool {
        self.queues.read(|scheduler| scheduler.has_waiters()) && !self.registry.holding().is_empty()
    }

    fn start_awaited(&self, awaited: &mut AwaitedSessions, graph: &WaitGraph) {
        // A parked waiter holds nothing, but may work for a session that does.
        let id_here = |entry: &SessionEntry| match entry.thread() {
            Some(_) => entry.thread_on(self.backend).map(|it| it.id),
            None => Some(entry.id),
        };
        let entries = self.registry.busy_or_holding().into_iter();
        let entries = Vec::from_iter(entries.filter_map(|it| Some((id_here(&it)?, it))));
        let suspects: Vec<_> = entries
            .iter()
            .map(|(id, entry)| suspect(*id, entry))
            .collect();
        let now = Instant::now();
        let ids = awaited.review(now, &graph.waits.waits, &suspects);
        for (_, entry) in entries.iter().filter(|(id, _)| ids.contains(id)) {
            entry.status.lock().awaited_until = Some(now + AWAITED_FOR);
            entry.start_waiter(self.queues);
        }
    }

    /// Where waits cannot be seen, a session that has written or locked does not wait.
    fn start_holders(&self) {
        for entry in self.registry.holding() {
            if entry.status.lock().held.is_holder() && entry.thread_on(self.backend).is_some() {
                entry.start_waiter(self.queues);
            }
        }
    }
}

fn suspect(id: u32, entry: &SessionEntry) -> Suspect {
    let status = entry.status.lock();
    let waiting = status
        .query
        .as_ref()
        .filter(|_| status.lifecycle.is_queued());
    let running = status.query.iter().filter(|_| waiting.is_none());
    let running = running.flat_map(|query| &query.statements);
    Suspect {
        touching: running.map(|it| Arc::clone(&it.pattern)).collect(),
        id,
        client: Arc::clone(&status.client),
        held: status.held,
        touched: status.touched.clone(),
        queued: waiting.map(|query| Queued {
            since: status.lifecycle.since(),
            is_ddl: query
                .statements
                .iter()
                .any(|it| it.shape().kind == Kind::Ddl),
        }),
    }
}
