//! The connections that sessions have to one server. Each is counted by a [`Lease`].

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::bounds::{ConnectionUse, ServerCount};
use super::holder::{Holder, Order};
use super::holders::Holders;
use super::ledger::{Ledger, Purpose, Spare};
use super::lock_visibility::LockVisibility;
use super::passport::Passport;
use crate::backend::{Backend, Replica, ServerConnection};
use crate::config::Sharing;

/// How long a login waits for room while nothing moves, before the server is left to judge it.
const LOGIN_PATIENCE: Duration = Duration::from_millis(500);
/// For the server to close a connection that has quit.
const QUIT_TIME: Duration = Duration::from_secs(1);

pub struct ServerPool {
    pub name: Arc<str>,
    pub backend: Arc<Backend>,
    /// `None` for the primary.
    pub replica: Option<Arc<Replica>>,
    sharing: ArcSwapOption<Sharing>,
    /// The sessions that logged in before a reload turned sharing on, or all if none has.
    unshared: AtomicUsize,
    pub(super) ledger: Mutex<Ledger<ServerConnection, oneshot::Sender<Grant>>>,
    pub(super) holders: Holders,
    pub(super) keeper: Notify,
    /// Told when connections run short.
    pub is_short: Notify,
    is_over_work_bound: AtomicBool,
    pub(super) locks: LockVisibility,
    /// The statements that run on it, and all that have, if it is a replica.
    pub running: AtomicUsize,
    pub started: AtomicU64,
    parks: AtomicU64,
}

/// A right to a connection, with the one that must be taken over or closed for it.
pub struct Grant {
    pub lease: Lease,
    pub spare: Option<Box<Spare<ServerConnection>>>,
}

/// Counts one connection, until it is dropped.
pub struct Lease {
    pool: Arc<ServerPool>,
    holder: Option<(usize, Arc<Holder>)>,
    is_unshared: bool,
    /// The connection that it leaves open.
    leaves: Option<Box<Spare<ServerConnection>>>,
}

impl ServerPool {
    pub(super) fn new(
        name: Arc<str>,
        backend: Arc<Backend>,
        replica: Option<Arc<Replica>>,
    ) -> Self {
        Self {
            name,
            backend,
            replica,
            sharing: ArcSwapOption::empty(),
            unshared: AtomicUsize::new(0),
            ledger: Mutex::new(Ledger::new(Instant::now())),
            holders: Holders::new(Instant::now()),
            keeper: Notify::new(),
            is_short: Notify::new(),
            is_over_work_bound: AtomicBool::new(false),
            locks: LockVisibility::default(),
            running: AtomicUsize::new(0),
            started: AtomicU64::new(0),
            parks: AtomicU64::new(0),
        }
    }

    pub fn sharing(&self) -> Option<Sharing> {
        self.sharing.load().as_deref().copied()
    }

    pub(super) fn share(self: &Arc<Self>, sharing: Sharing) {
        self.sharing.store(Some(Arc::new(sharing)));
        let mut ledger = self.ledger.lock();
        ledger.share(sharing.server_connections);
        self.dispatch(ledger);
    }

    pub fn was_replaced_since(&self, opened: Instant) -> bool {
        let replica = self.replica.as_ref();
        replica.is_some_and(|it| it.was_replaced_since(opened))
    }

    pub fn is_removed(&self) -> bool {
        self.replica.as_ref().is_some_and(|it| it.is_removed())
    }

    /// Returns once a reload has removed the server, and its last session has left it.
    pub(super) async fn retired(&self) {
        if self.replica.is_none() {
            return std::future::pending().await;
        }
        while !self.is_removed() || self.ledger.lock().open() > 0 {
            tokio::time::sleep(QUIT_TIME).await;
        }
        self.backend.close().await;
    }

    /// Whether some session's writes are not noted for its account.
    pub fn has_unshared_sessions(&self) -> bool {
        self.unshared.load(Relaxed) > 0
    }

    /// Waits for room. The caller bounds the wait.
    pub async fn acquire(self: &Arc<Self>, purpose: Purpose) -> Grant {
        loop {
            let granted = match self.ask_for(purpose.clone()) {
                Ok(grant) => return grant,
                Err(granted) => granted,
            };
            if let Ok(grant) = granted.await {
                return grant;
            }
        }
    }

    /// For a new client. Without sharing it waits only if `may_make_room` says that waiters can be sent
    /// away. It refuses no login that the server might take, unless `server_connections` says so: one
    /// that has no room when nothing moves, or at `latest`, is left for the server to judge.
    pub async fn acquire_for_login(
        self: &Arc<Self>,
        latest: Instant,
        may_make_room: impl Fn() -> bool,
    ) -> Lease {
        let mut granted = match self.ask_for(Purpose::Login) {
            Ok(grant) => return grant.for_new_connection().await,
            Err(granted) => granted,
        };
        loop {
            let waits = self.sharing().is_some() || may_make_room();
            if waits && let Ok(Ok(grant)) = tokio::time::timeout(LOGIN_PATIENCE, &mut granted).await
            {
                return grant.for_new_connection().await;
            }
            let (mut ledger, now) = (self.ledger.lock(), Instant::now());
            // With sharing, a stall must not send all that wait into a server that will refuse them.
            let is_worth_a_try = self.sharing().is_none() || ledger.has_server_room();
            let is_stuck = ledger.stuck_for(now) >= LOGIN_PATIENCE;
            let is_due = !waits || now >= latest || (is_stuck && is_worth_a_try);
            if is_due && ledger.may_try_anyway() {
                granted.close();
                ledger.forget_waiters(oneshot::Sender::is_closed);
                ledger.force();
                return self.lease();
            }
        }
    }

    fn ask_for(self: &Arc<Self>, purpose: Purpose) -> Result<Grant, oneshot::Receiver<Grant>> {
        let mut ledger = self.ledger.lock();
        let now = Instant::now();
        let outcome = match ledger.try_grant(now, &purpose) {
            Some(spare) => Ok(Grant {
                lease: self.lease(),
                spare: spare.map(Box::new),
            }),
            None => {
                let (waiter, granted) = oneshot::channel();
                ledger.enqueue(now, purpose, waiter);
                Err(granted)
            }
        };
        let bounds = ledger.bounds();
        self.is_over_work_bound
            .store(ledger.leased() > bounds.work, Relaxed);
        if self.sharing().is_none() {
            if ledger
                .count
                .is_some_and(|it| it.shortage(ledger.open()) > 0)
            {
                self.is_short.notify_one();
            }
        } else if ledger.leased() + ledger.waiting() > bounds.target {
            self.keeper.notify_one();
        }
        outcome
    }

    fn lease(self: &Arc<Self>) -> Lease {
        Lease {
            pool: Arc::clone(self),
            holder: None,
            is_unshared: false,
            leaves: None,
        }
    }

    /// Serves the waiters for whom there is room. A grant that is not taken ends its own lease, so it
    /// is sent outside the lock.
    pub(super) fn dispatch(
        self: &Arc<Self>,
        mut ledger: MutexGuard<Ledger<ServerConnection, oneshot::Sender<Grant>>>,
    ) {
        let mut grants = Vec::new();
        while ledger.waiting() > 0
            && let Some((waiter, spare)) = ledger.next_grant(Instant::now())
        {
            if waiter.is_closed() {
                ledger.release(spare);
            } else {
                grants.push((waiter, spare));
            }
        }
        self.is_over_work_bound
            .store(ledger.leased() > ledger.bounds().work, Relaxed);
        drop(ledger);
        for (waiter, spare) in grants {
            let _ = waiter.send(Grant {
                lease: self.lease(),
                spare: spare.map(Box::new),
            });
        }
    }

    /// How many waiters that cannot be parked must be sent away.
    pub fn shortage(&self) -> usize {
        if self.sharing().is_some() {
            return self.holders.unmet();
        }
        let ledger = self.ledger.lock();
        ledger
            .count
            .map_or(0, |it| it.shortage(ledger.open() + ledger.waiting()))
    }

    /// For how long sessions have waited for a connection without any getting one.
    pub fn starved_for(&self) -> Duration {
        self.ledger.lock().starved_for(Instant::now())
    }

    /// Whether the room of a connection that closes may be taken at once.
    pub fn is_contended(&self) -> bool {
        self.sharing().is_some() || self.shortage() > 0
    }

    pub fn usage(&self) -> ConnectionUse {
        let ledger = self.ledger.lock();
        ConnectionUse {
            count: ledger.count,
            open: ledger.open(),
            limit: self
                .sharing()
                .map(|_| ledger.bounds().open)
                .filter(|it| *it < usize::MAX / 2),
            waiting: ledger.waiting(),
            parks: self.parks.load(Relaxed),
        }
    }

    /// Counts the server's connections anew.
    pub async fn recount(self: &Arc<Self>) {
        let before = self.own_connections();
        let sql = "SHOW GLOBAL STATUS LIKE 'Threads_connected'";
        let Ok(rows) = self.backend.ask(sql.into()).await else {
            return;
        };
        let connected = rows
            .first()
            .and_then(|row| row.get(1)?.parse::<usize>().ok());
        let (Some(connected), Some(facts)) = (connected, self.backend.facts()) else {
            return;
        };
        let after = self.own_connections();
        let own = before.0.min(after.0)..=before.1.max(after.1);
        let mut ledger = self.ledger.lock();
        let count = ServerCount::after(ledger.count, facts.max_connections, connected, own);
        ledger.count = Some(count);
        self.dispatch(ledger);
    }

    /// Without and with those that are being opened or closed.
    fn own_connections(&self) -> (usize, usize) {
        let ledger = self.ledger.lock();
        let of_sessions = self.holders.count() + self.unshared.load(Relaxed);
        (of_sessions + ledger.spares(), ledger.open())
    }

    /// The account is at its own limit on the server, so one of its idle sessions must make room.
    pub fn park_one_of(&self, passport: &Passport) {
        self.holders.park_one_of(account_of(passport));
    }
}

fn account_of(passport: &Passport) -> usize {
    Arc::as_ptr(&passport.account).addr()
}

impl Grant {
    /// Closes the spare, if there is one.
    pub async fn for_new_connection(self) -> Lease {
        if let Some(mut spare) = self.spare {
            Box::pin(Lease::quit(&mut spare.connection)).await;
        }
        self.lease
    }
}

impl Lease {
    pub fn pool(&self) -> &Arc<ServerPool> {
        &self.pool
    }

    /// Its session will keep it to the end.
    pub fn keep_for_good(&mut self) {
        self.is_unshared = true;
        self.pool.unshared.fetch_add(1, Relaxed);
    }

    /// From now on the calling task may be ordered to park.
    pub async fn hold(&mut self, passport: &Passport) {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let holder = Arc::new(Holder::new(waker, Instant::now(), account_of(passport)));
        let key = self.pool.holders.add(Arc::clone(&holder));
        if let Some((earlier, _)) = self.holder.replace((key, holder)) {
            self.pool.holders.remove(earlier);
        }
    }

    #[inline]
    pub fn set_busy(&self) {
        self.holder.iter().for_each(|(_, it)| it.set_busy());
    }

    /// It waits for its client, or in a queue.
    #[inline]
    pub fn set_idle(&self, is_pinned: bool) {
        if let Some((_, holder)) = &self.holder {
            holder.set_idle(self.pool.holders.tick(), is_pinned);
        }
    }

    pub fn set_reviewed(&self, is_pinned: bool) {
        self.holder
            .iter()
            .for_each(|(_, it)| it.set_reviewed(is_pinned));
        if is_pinned {
            self.pool.keeper.notify_one();
        }
    }

    /// The task is woken when there is one.
    #[inline]
    pub fn order(&self) -> Option<Order> {
        self.holder.as_ref()?.1.order()
    }

    /// How long the session has had it.
    pub fn tenure(&self) -> Duration {
        self.holder
            .as_ref()
            .map_or(Duration::ZERO, |(_, it)| it.since.elapsed())
    }

    /// Whether sessions wait whom no idle one can serve.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.pool.holders.want_volunteers()
    }

    /// Takes on an order to park, unless enough others have.
    pub fn volunteer(&self) {
        if self.pool.holders.take_volunteer() {
            self.order_parking();
        }
    }

    pub fn order_parking(&self) {
        self.holder.iter().for_each(|(_, it)| it.set_parking());
    }

    /// Whether sessions have some of the connections that are kept for logins.
    #[inline]
    pub fn is_over_work_bound(&self) -> bool {
        self.pool.is_over_work_bound.load(Relaxed)
    }

    /// Ends the lease, and leaves its connection to the next session.
    pub fn leave(mut self, spare: Spare<ServerConnection>) {
        self.note_parked();
        self.leaves = Some(Box::new(spare));
    }

    pub fn note_parked(&self) {
        self.pool.parks.fetch_add(1, Relaxed);
    }

    /// Returns once the server has let go of the connection, so that a new one is not counted beside it.
    pub async fn quit(connection: &mut ServerConnection) {
        let closed = async {
            connection.quit().await;
            connection.stream.await_close().await;
        };
        let _ = tokio::time::timeout(QUIT_TIME, closed).await;
        connection.stream.close();
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((key, _)) = self.holder.take() {
            self.pool.holders.remove(key);
        }
        if self.is_unshared {
            self.pool.unshared.fetch_sub(1, Relaxed);
        }
        let mut ledger = self.pool.ledger.lock();
        ledger.release(self.leaves.take().map(|it| *it));
        self.pool.dispatch(ledger);
    }
}
