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
                Ok(waits) => return waits.ok().map(|waits| Arc::new(WaitGraph::new(waits))),
                Err(_) => self.start_holders(),
            }
        }
    }

    fn can_cause_waits(&self) -> bool {
        self.queues.read(|scheduler| scheduler.has_waiters()) && !self.registry.holding().is_empty()
    }

    fn start_awaited(&self, awaited: &mut AwaitedSessions, graph: &WaitGraph) {
        let entries = self.registry.busy_or_holding();
        let suspects: Vec<_> = entries.iter().map(|entry| suspect(entry)).collect();
        let now = Instant::now();
        let ids = awaited.review(now, &graph.waits.waits, &suspects);
        for entry in entries
            .iter()
            .filter(|entry| ids.contains(&entry.thread.id))
        {
            entry.status.lock().awaited_until = Some(now + AWAITED_FOR);
            self.start(entry);
        }
    }

    /// Where waits cannot be seen, a session that has written or locked does not wait.
    fn start_holders(&self) {
        for entry in self.registry.holding() {
            if entry.status.lock().held.is_holder() {
                self.start(&entry);
            }
        }
    }

    fn start(&self, entry: &SessionEntry) {
        let status = entry.status.lock();
        if let Some(ticket) = status
            .lifecycle
            .slot()
            .filter(|_| status.lifecycle.is_queued())
        {
            self.queues
                .change(|scheduler, woken| scheduler.start_awaited(Instant::now(), ticket, woken));
        }
    }
}

fn suspect(entry: &SessionEntry) -> Suspect {
    let status = entry.status.lock();
    let waiting = status
        .query
        .as_ref()
        .filter(|_| status.lifecycle.is_queued());
    let running = status.query.iter().filter(|_| waiting.is_none());
    let running = running.flat_map(|query| &query.statements);
    Suspect {
        touching: running.map(|it| Arc::clone(&it.pattern)).collect(),
        id: entry.thread.id,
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
