//! Samples what long queries use on the server, and charges their groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lifecycle::{Presence, Serial};
use super::queues::Queues;
use super::registry::{Registry, SessionEntry};
use crate::backend::{Activity, Backend, Sample, ServerThread};
use crate::ticker::ticker;

/// How often queries are sampled, and how long one must have run to be.
const PERIOD: Duration = Duration::from_millis(100);

pub(super) struct Sampler<'a> {
    pub registry: &'a Registry,
    pub queues: &'a Queues,
    pub backend: &'a Backend,
}

impl Sampler<'_> {
    pub async fn run(self) {
        let mut ticks = ticker(PERIOD);
        loop {
            ticks.tick().await;
            let due = self.long_runners(Instant::now());
            if due.is_empty() {
                continue;
            }
            let ids: Vec<_> = due.iter().map(|(_, _, thread)| thread.id).collect();
            let samples = self.backend.sample(&ids).await;
            let is_answered = samples.is_ok();
            let mut samples = samples.unwrap_or_else(|error| {
                tracing::debug!(%error, "cannot sample statements");
                Vec::new()
            });
            samples.sort_unstable_by_key(|sample| sample.id);
            let now = Instant::now();
            for (entry, serial, thread) in &due {
                let found = samples.binary_search_by_key(&thread.id, |sample| sample.id);
                let is_complete = is_answered && self.backend.would_show(*thread);
                self.charge(
                    entry,
                    *serial,
                    now,
                    found.ok().map(|index| &samples[index]),
                    is_complete,
                );
            }
        }
    }

    fn long_runners(&self, now: Instant) -> Vec<(Arc<SessionEntry>, Serial, ServerThread)> {
        let long = self.registry.busy().into_iter().filter_map(|entry| {
            let status = entry.status.lock();
            let serial =
                (now - status.lifecycle.started()? >= PERIOD).then(|| status.lifecycle.serial())?;
            drop(status);
            let thread = entry.thread_on(self.backend)?;
            Some((entry, serial, thread))
        });
        long.collect()
    }

    /// With `is_complete`, a thread that has no sample is not on the server.
    fn charge(
        &self,
        entry: &SessionEntry,
        serial: Serial,
        now: Instant,
        sample: Option<&Sample>,
        is_complete: bool,
    ) {
        let mut status = entry.status.lock();
        let Some(started) = status
            .lifecycle
            .started()
            .filter(|_| status.lifecycle.serial() == serial)
        else {
            return;
        };
        status.meter.observe(started, now, sample);
        if let Some(ticket) = status.lifecycle.slot() {
            let usage = status.meter.take_usage();
            let sighting = status.meter.sighting();
            let query = status.query.as_mut();
            let is_asleep = query.is_some_and(|it| it.placement.see(sighting));
            self.queues.change(|scheduler, woken| {
                scheduler.report(now, ticket, usage, woken);
                scheduler.set_asleep(now, ticket, is_asleep, woken);
            });
        }
        let presence = match sample.map(|sample| sample.activity) {
            Some(Activity::Idle) => Presence::Idle,
            Some(_) => Presence::Working,
            None => Presence::Gone,
        };
        if is_complete && status.lifecycle.observe(now, presence) {
            entry.wake();
        }
    }
}
