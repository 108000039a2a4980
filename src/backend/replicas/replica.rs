//! One replica, and what the clock has last published of it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::demand::Demand;
use super::fitness::LeftOut;
use crate::backend::server::Backend;
use crate::config::Endpoint;

pub struct Replica {
    pub name: Arc<str>,
    pub endpoint: Endpoint,
    pub backend: Arc<Backend>,
    pub(super) demand: Demand,
    /// One more than the nanoseconds from `origin` to the time as of which it is fresh, or 0.
    fresh: AtomicU64,
    /// The nanoseconds from `origin` to when its address was found to lead to another server, or 0.
    replaced: AtomicU64,
    origin: Instant,
    published: Mutex<Published>,
}

struct Published {
    standing: Standing,
    doubted: Option<Instant>,
    /// Of the server that the clock reads.
    server_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Standing {
    pub left_out: Option<LeftOut>,
    pub fresh: Option<Instant>,
    pub lag_from: Option<Instant>,
    /// When its last reading began, and for how long it had then lacked something.
    pub read: Option<Instant>,
    pub behind: Duration,
}

impl From<LeftOut> for Standing {
    fn from(reason: LeftOut) -> Self {
        Self {
            left_out: Some(reason),
            fresh: None,
            lag_from: None,
            read: None,
            behind: Duration::ZERO,
        }
    }
}

impl Replica {
    pub(super) fn new(name: Arc<str>, endpoint: Endpoint, backend: Arc<Backend>) -> Self {
        let now = Instant::now();
        Self {
            name,
            endpoint,
            backend,
            demand: Demand::default(),
            fresh: AtomicU64::new(0),
            replaced: AtomicU64::new(0),
            // A replica that a reload adds can be fresh as of a sample from before that.
            origin: now
                .checked_sub(Duration::from_hours(24 * 365))
                .unwrap_or(now),
            published: Mutex::new(Published {
                standing: LeftOut::Unchecked.into(),
                doubted: None,
                server_id: None,
            }),
        }
    }

    /// It has every commit that the primary acknowledged before this time. `None` while it is left
    /// out, and until it has caught up with the oldest sample.
    pub fn fresh_as_of(&self) -> Option<Instant> {
        let nanos = self.fresh.load(Acquire).checked_sub(1)?;
        Some(self.origin + Duration::from_nanos(nanos))
    }

    pub fn left_out(&self) -> Option<LeftOut> {
        let published = self.published.lock();
        let reason = published.standing.left_out.clone();
        reason.or(published.doubted.map(|_| LeftOut::Doubted))
    }

    /// Of any replica of this primary that answers, even if it is left out as filtered or writable.
    /// Until it has caught up with the oldest sample, this is the least that the lag can be.
    pub fn lag(&self, now: Instant) -> Option<Duration> {
        let from = self.published.lock().standing.lag_from?;
        Some(now.saturating_duration_since(from))
    }

    /// A reload has removed it, or given its name to another URL. Its backend goes on working for
    /// those who hold it.
    pub fn is_removed(&self) -> bool {
        self.published.lock().standing.left_out == Some(LeftOut::Removed)
    }

    /// A session's connection to it has failed: leaves it out until a later reading has succeeded.
    pub fn doubt(&self) {
        let mut published = self.published.lock();
        published.doubted = Some(Instant::now());
        self.fresh.store(0, Release);
    }

    /// One address can lead to several servers, and the clock speaks only for the one that it reads.
    pub fn is_server(&self, server_id: &str) -> bool {
        self.published.lock().server_id.as_deref() == Some(server_id)
    }

    /// Whether a connection that was opened then may be to a server that the clock no longer reads.
    pub fn was_replaced_since(&self, opened: Instant) -> bool {
        self.origin + Duration::from_nanos(self.replaced.load(Acquire)) > opened
    }

    pub(super) fn note_server(&self, server_id: &str) {
        let previous = self.published.lock().server_id.replace(server_id.into());
        if previous.is_some_and(|it| it != server_id) {
            let nanos = self.origin.elapsed().as_nanos() as u64;
            self.replaced.store(nanos, Release);
        }
    }

    /// Whether it is in use, has been read since `read_since`, and was then at most `patience` behind.
    pub(super) fn is_near(&self, patience: Duration, read_since: Instant) -> bool {
        let Published {
            standing, doubted, ..
        } = &*self.published.lock();
        standing.left_out.is_none()
            && doubted.is_none()
            && standing.behind <= patience
            && standing.read >= Some(read_since)
    }

    /// Says whether anything has changed that a waiting read would act on.
    pub(super) fn publish(&self, standing: Standing) -> bool {
        let mut published = self.published.lock();
        published.doubted.take_if(|at| standing.read > Some(*at));
        let is_in_use = standing.left_out.is_none() && published.doubted.is_none();
        let fresh = standing.fresh.filter(|_| is_in_use);
        let fresh = fresh.and_then(|at| at.checked_duration_since(self.origin));
        let fresh = fresh.map_or(0, |it| it.as_nanos() as u64 + 1);
        let has_changed = self.fresh.swap(fresh, Release) != fresh
            || published.standing.left_out != standing.left_out;
        published.standing = standing;
        has_changed
    }
}
