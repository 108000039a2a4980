//! Samples what long statements use on the server, charges their groups, and breaks jams.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::MissedTickBehavior;

use super::Admission;
use super::seat::Seat;
use crate::backend::{Activity, Sample};
use crate::groups::Usage;
use crate::sql::Kind;

/// How often statements are sampled, and how long one must have run to be.
const PERIOD: Duration = Duration::from_millis(100);
/// How long all that runs in a full group must have waited on locks before it counts as jammed.
const JAM_TIME: Duration = Duration::from_secs(1);

/// One statement's usage. No server reports CPU time while a statement runs, so CPU is the time
/// for which the statement was not seen to wait.
#[derive(Default)]
pub(super) struct Meter {
    /// At the last sample; `None` before the first.
    pub activity: Option<Activity>,
    pub memory: Option<u64>,
    pub peak_memory: Option<u64>,
    /// The time for which it was not seen to wait for a lock or for its client.
    pub worked: Duration,
    counted_until: Option<Instant>,
    uncharged: Duration,
    lock_wait_since: Option<Instant>,
}

impl Meter {
    pub fn is_working(&self) -> bool {
        !matches!(
            self.activity,
            Some(Activity::LockWait | Activity::WaitingForClient)
        )
    }

    fn count(&mut self, started: Instant, now: Instant) {
        let from = self.counted_until.replace(now).unwrap_or(started);
        if self.is_working() {
            self.worked += now - from;
        }
        if self
            .activity
            .is_none_or(|activity| activity == Activity::Busy)
        {
            self.uncharged += now - from;
        }
    }

    fn observe(&mut self, started: Instant, now: Instant, sample: &Sample) {
        self.activity = Some(sample.activity);
        self.count(started, now);
        self.memory = sample.memory;
        self.peak_memory = self.peak_memory.max(sample.memory);
        let waits = sample.activity == Activity::LockWait;
        self.lock_wait_since = waits.then(|| self.lock_wait_since.unwrap_or(now));
    }

    pub fn close(&mut self, started: Instant, now: Instant) {
        self.count(started, now);
        self.memory = None;
    }

    pub fn take_usage(&mut self) -> Usage {
        Usage {
            cpu: std::mem::take(&mut self.uncharged),
            memory: self.memory.unwrap_or(0),
        }
    }
}

impl Admission {
    pub(super) async fn sample(self: &Arc<Self>) {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let due = self.long_runners(Instant::now());
            if due.is_empty() {
                continue;
            }
            let ids: Vec<_> = due.iter().map(|(seat, _)| seat.connection_id).collect();
            let mut samples = self.backend.sample(&ids).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot sample statements");
                Vec::new()
            });
            samples.sort_unstable_by_key(|sample| sample.id);
            let now = Instant::now();
            for (seat, serial) in &due {
                let found = samples.binary_search_by_key(&seat.connection_id, |sample| sample.id);
                self.charge(seat, *serial, now, found.ok().map(|index| &samples[index]));
            }
            self.break_jams(now);
        }
    }

    fn long_runners(&self, now: Instant) -> Vec<(Arc<Seat>, u64)> {
        let long = self.busy_seats().into_iter().filter_map(|seat| {
            let state = seat.state.lock();
            let live = state.live.as_ref()?;
            let serial = (now - live.started? >= PERIOD).then_some(live.serial)?;
            drop(state);
            Some((seat, serial))
        });
        long.collect()
    }

    /// Without a sample the statement is taken to go on as it was.
    fn charge(&self, seat: &Seat, serial: u64, now: Instant, sample: Option<&Sample>) {
        let mut state = seat.state.lock();
        let Some(live) = state.still(serial) else {
            return;
        };
        let Some(started) = live.started else { return };
        match sample {
            Some(sample) => live.meter.observe(started, now, sample),
            None => live.meter.count(started, now),
        }
        if let Some(ticket) = live.ticket {
            let usage = live.meter.take_usage();
            self.slots
                .change(|scheduler, woken| scheduler.report(now, ticket, usage, woken));
        }
    }

    /// A waiter inside a transaction holds metadata locks, and waiting DDL may be a migration's
    /// cut-over. Either can be what a full group's statements are waiting for.
    fn break_jams(&self, now: Instant) {
        let (mut stuck, mut eligible) = (Vec::new(), Vec::new());
        for seat in self.busy_seats() {
            let state = seat.state.lock();
            let Some((live, ticket)) = state
                .live
                .as_ref()
                .and_then(|live| Some((live, live.ticket?)))
            else {
                continue;
            };
            let is_ddl = || {
                state
                    .parts
                    .iter()
                    .any(|part| part.text.pattern.shape().kind == Kind::Ddl)
            };
            if live
                .meter
                .lock_wait_since
                .is_some_and(|since| now - since >= JAM_TIME)
            {
                stuck.push(ticket);
            } else if live.started.is_none() && (live.in_transaction || is_ddl()) {
                eligible.push(ticket);
            }
        }
        if !stuck.is_empty() && !eligible.is_empty() {
            self.slots
                .change(|scheduler, woken| scheduler.unjam(now, &stuck, &eligible, woken));
        }
    }
}
