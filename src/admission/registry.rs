//! Every logged-in session, with what it shares of its query for others to read and to act on.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::task::Waker;
use std::time::Instant;

use dashmap::DashMap;
use parking_lot::Mutex;

use super::attachment::{Attachment, SessionThread};
use super::demotion::Demotion;
use super::holdings::{Held, Touched};
use super::last_statement::LastStatement;
use super::lifecycle::{Clearance, Lifecycle, Serial};
use super::meter::Meter;
use super::placement::SessionRecord;
use super::query::{EffectiveLimits, Query};
use super::queues::Queues;
use crate::backend::{Backend, ServerThread};
use crate::groups::{Route, Ticket};
use crate::workload::{Client, Progress};

#[derive(Default)]
pub(super) struct Registry {
    /// By a number of our own: a restarted server gives out its thread ids again.
    sessions: DashMap<u64, Arc<SessionEntry>>,
    next_key: AtomicU64,
    is_closing: AtomicBool,
}

pub(super) struct SessionEntry {
    pub key: u64,
    /// As its client knows it. Without sharing, that of its thread.
    pub id: u32,
    /// Taken after `status`, if both are.
    pub attachment: Mutex<Attachment>,
    pub is_on_primary: AtomicBool,
    end: AtomicU8,
    pub status: Mutex<SessionStatus>,
    pub record: SessionRecord,
    /// Whether `status` is worth a look; lets the drivers pass over idle sessions.
    is_busy: AtomicBool,
    may_hold_locks: AtomicBool,
    /// Of the reply so far.
    pub rows: AtomicU64,
    pub bytes: AtomicU64,
    /// A session is one task for life, so it need not register anew for each wait.
    waker: Waker,
    has_news: AtomicBool,
}

pub(super) struct SessionStatus {
    pub client: Arc<Client>,
    pub lifecycle: Lifecycle<Ticket>,
    /// `None` while the session is idle.
    pub query: Option<Box<Query>>,
    pub meter: Meter,
    pub demotion: Demotion,
    /// The group of the slot that the lifecycle holds between queries.
    pub held_route: Option<Route>,
    /// As its last query left them.
    pub held: Held,
    pub transaction_since: Option<Instant>,
    pub last: Option<LastStatement>,
    /// `None` if it has none.
    pub database: Option<Arc<str>>,
    /// As when it last queued.
    pub touched: Touched,
    /// Somebody waits for it, so until then its queries start at once.
    pub awaited_until: Option<Instant>,
    pub in_read_only_transaction: bool,
    /// The watchdog is judging its bulky query on another thread.
    pub is_under_review: bool,
    /// The last query that its client gave up.
    pub last_abandoned: Option<Serial>,
}

/// Why a session must end, wherever it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    Killed = 1,
    ReplicaSilent = 2,
}

impl Registry {
    pub fn add(
        &self,
        id: u32,
        thread: SessionThread,
        client: Arc<Client>,
        waker: Waker,
    ) -> Arc<SessionEntry> {
        let entry = Arc::new(SessionEntry {
            key: self.next_key.fetch_add(1, Relaxed),
            id,
            attachment: Mutex::new(Attachment::to(thread)),
            is_on_primary: AtomicBool::new(true),
            end: AtomicU8::new(0),
            status: Mutex::new(SessionStatus {
                client,
                lifecycle: Lifecycle::new(Instant::now()),
                query: None,
                meter: Meter::default(),
                demotion: Demotion::default(),
                held_route: None,
                held: Held::empty(),
                transaction_since: None,
                last: None,
                database: None,
                touched: Touched::default(),
                awaited_until: None,
                in_read_only_transaction: false,
                is_under_review: false,
                last_abandoned: None,
            }),
            record: SessionRecord::default(),
            is_busy: AtomicBool::new(false),
            may_hold_locks: AtomicBool::new(false),
            rows: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            waker,
            has_news: AtomicBool::new(false),
        });
        self.sessions.insert(entry.key, Arc::clone(&entry));
        entry
    }

    pub fn remove(&self, entry: &SessionEntry) {
        self.sessions.remove(&entry.key);
    }

    pub fn len(&self) -> usize {
        self.sessions.len()
    }

    /// The sessions with a query or a held slot.
    pub fn busy(&self) -> Vec<Arc<SessionEntry>> {
        self.filter(|it| it.is_busy.load(Relaxed))
    }

    /// The sessions that may hold a lock.
    pub fn holding(&self) -> Vec<Arc<SessionEntry>> {
        self.filter(|it| it.may_hold_locks.load(Relaxed))
    }

    pub fn busy_or_holding(&self) -> Vec<Arc<SessionEntry>> {
        self.filter(|it| it.is_busy.load(Relaxed) || it.may_hold_locks.load(Relaxed))
    }

    /// A copy, so that logins wait for nobody.
    pub fn filter(&self, keep: impl Fn(&SessionEntry) -> bool) -> Vec<Arc<SessionEntry>> {
        let kept = self.sessions.iter().filter(|it| keep(it));
        kept.map(|it| Arc::clone(&it)).collect()
    }

    pub fn close(&self) {
        self.is_closing.store(true, Release);
        self.wake_all();
    }

    pub fn wake_all(&self) {
        self.sessions.iter().for_each(|it| it.wake());
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing.load(Acquire)
    }
}

impl SessionEntry {
    /// `None` while it is parked.
    pub fn thread(&self) -> Option<SessionThread> {
        self.attachment.lock().thread().cloned()
    }

    /// Its thread, if that is on this server.
    pub fn thread_on(&self, backend: &Backend) -> Option<ServerThread> {
        let attachment = self.attachment.lock();
        let thread = attachment.thread()?;
        std::ptr::eq(&*thread.pool.backend, backend).then_some(thread.thread)
    }

    /// Starts its query, if that waits in a queue, whatever holds it back.
    pub fn start_waiter(&self, queues: &Queues) {
        let status = self.status.lock();
        if let Some(ticket) = status
            .lifecycle
            .slot()
            .filter(|_| status.lifecycle.is_queued())
        {
            queues
                .change(|scheduler, woken| scheduler.start_awaited(Instant::now(), ticket, woken));
        }
    }

    pub fn end(&self, end: End) {
        self.end.store(end as u8, Relaxed);
        self.wake();
    }

    #[inline]
    pub fn must_end(&self) -> Option<End> {
        let end = self.end.load(Relaxed);
        [End::Killed, End::ReplicaSilent]
            .into_iter()
            .find(|it| *it as u8 == end)
    }

    /// After a change to the lifecycle, under its lock.
    pub fn publish(&self, status: &SessionStatus) {
        self.is_busy
            .store(status.lifecycle.state().is_some(), Relaxed);
    }

    /// After a change to `status.held`, under its lock.
    pub fn publish_locks(&self, status: &SessionStatus) {
        self.may_hold_locks.store(!status.held.is_empty(), Relaxed);
    }

    /// Has the session look at its lifecycle again.
    pub fn wake(&self) {
        self.has_news.store(true, Release);
        self.waker.wake_by_ref();
    }

    /// Whether the session has been woken since it last asked.
    pub fn take_news(&self) -> bool {
        self.has_news.load(Relaxed) && self.has_news.swap(false, Acquire)
    }

    pub fn progress(&self, status: &SessionStatus, now: Instant) -> Progress {
        let (arrived, started) = (status.lifecycle.since(), status.lifecycle.started());
        let running = |counter: &AtomicU64| started.map(|_| counter.load(Relaxed));
        Progress {
            queued: Some(started.unwrap_or(now) - arrived),
            executing: started.map(|started| now - started),
            submitted: Some(now - arrived),
            peak_memory: status.meter.peak_memory,
            rows: running(&self.rows),
            bytes: running(&self.bytes),
            lock_wait: status.meter.lock_wait(),
            session: Default::default(),
        }
    }
}

impl SessionStatus {
    /// Whether the session's thread may be given a command.
    pub fn clearance(&self) -> Clearance {
        match self.lifecycle.clearance() {
            Clearance::Clear => self.demotion.clearance(),
            not_clear => not_clear,
        }
    }

    /// The query that waits or runs, unless it has been stopped.
    pub fn open_query(&mut self) -> Option<&mut Query> {
        self.query
            .as_deref_mut()
            .filter(|_| self.lifecycle.is_open())
    }

    /// After a change to the query's routings: tells the scheduler what is different.
    pub fn update_limits(&mut self, queues: &Queues, now: Instant) {
        let Some(query) = &mut self.query else { return };
        let old = std::mem::replace(&mut query.limits, EffectiveLimits::of(&query.routings));
        let new = &query.limits;
        let priority = Some(new.priority).filter(|it| *it != old.priority);
        let timeout = new
            .queue_timeout
            .filter(|it| Some(*it) != old.queue_timeout);
        let route = new
            .route
            .as_ref()
            .filter(|it| Some(*it) != old.route.as_ref());
        let is_changed = priority.is_some() || timeout.is_some() || route.is_some();
        let Some(ticket) = self.lifecycle.slot().filter(|_| is_changed) else {
            return;
        };
        queues.change(|scheduler, woken| {
            if let Some(priority) = priority {
                scheduler.reprioritize(ticket, priority);
            }
            if let Some(timeout) = timeout {
                scheduler.limit_wait(ticket, timeout);
            }
            if let Some(route) = route {
                scheduler.resubmit(now, ticket, route, woken);
            }
        });
    }
}
