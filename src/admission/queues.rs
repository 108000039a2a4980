//! The scheduler's driver: its one lock and its one timer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::groups::{QueueRefusal, Scheduler, Ticket, Tree, Woken};

/// Where a waiter hears that it has a slot, or why it will get none.
pub(super) type Turn = oneshot::Receiver<Result<(), QueueRefusal>>;
type Waker = oneshot::Sender<Result<(), QueueRefusal>>;

pub(super) struct Queues {
    inner: Mutex<Inner>,
    alarm_moved: Notify,
}

struct Inner {
    scheduler: Scheduler<Waker>,
    /// What the timer is set to.
    alarm: Option<Instant>,
}

impl Queues {
    pub fn new(tree: Arc<Tree>) -> Self {
        let scheduler = Scheduler::new(tree, Instant::now(), fastrand::u64(..));
        Self {
            inner: Mutex::new(Inner {
                scheduler,
                alarm: None,
            }),
            alarm_moved: Notify::new(),
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Scheduler<Waker>) -> T) -> T {
        read(&self.inner.lock().scheduler)
    }

    /// Waiters are woken after the lock is released, and waking takes no other lock.
    pub fn change<T>(
        &self,
        change: impl FnOnce(&mut Scheduler<Waker>, &mut Woken<Waker>) -> T,
    ) -> T {
        let mut woken = Vec::new();
        let mut inner = self.inner.lock();
        let result = change(&mut inner.scheduler, &mut woken);
        let deadline = inner.scheduler.next_deadline();
        let sooner =
            deadline.is_some_and(|deadline| inner.alarm.is_none_or(|alarm| deadline < alarm));
        if sooner {
            inner.alarm = deadline;
        }
        drop(inner);
        if sooner {
            self.alarm_moved.notify_one();
        }
        for (waker, outcome) in woken {
            // A waiter that has gone gives its ticket back itself.
            let _ = waker.send(outcome.map(drop));
        }
        result
    }

    /// Gives back a slot or a place in a queue. `cpu` is what it has used since the last report.
    pub fn release(&self, now: Instant, ticket: Ticket, cpu: Duration) {
        self.change(|scheduler, woken| scheduler.leave(now, ticket, cpu, woken));
    }

    /// Runs for ever.
    pub async fn keep_time(&self) {
        loop {
            let alarm = self.inner.lock().alarm;
            let Some(alarm) = alarm else {
                self.alarm_moved.notified().await;
                continue;
            };
            if tokio::time::timeout_at(alarm.into(), self.alarm_moved.notified())
                .await
                .is_err()
            {
                self.inner.lock().alarm = None;
                self.change(|scheduler, woken| scheduler.advance(Instant::now(), woken));
            }
        }
    }
}
