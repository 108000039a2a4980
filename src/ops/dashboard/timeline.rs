//! The last minutes, second by second, so that the charts are full when the page opens.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{MissedTickBehavior, interval};

use crate::Proxy;

const POINTS: usize = 301;

/// The gauges at one moment, and the counters up to it. The page takes the differences.
#[derive(Clone, Serialize)]
pub(super) struct Point {
    /// Seconds on a clock that does not jump.
    at: f64,
    running: u32,
    queued: u32,
    statements: u64,
    waits: u64,
    wait_ms: u64,
    refusals: u64,
}

#[derive(Default)]
pub(super) struct Timeline(Mutex<VecDeque<Point>>);

impl Timeline {
    pub fn start(proxy: Arc<Proxy>) -> Arc<Self> {
        let timeline = Arc::new(Self::default());
        tokio::spawn(timeline.clone().record(proxy));
        timeline
    }

    pub fn points(&self) -> Vec<Point> {
        self.0.lock().iter().cloned().collect()
    }

    async fn record(self: Arc<Self>, proxy: Arc<Proxy>) {
        let began = Instant::now();
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            seconds.tick().await;
            let point = Point::read(&proxy, began.elapsed());
            let mut points = self.0.lock();
            if points.len() == POINTS {
                points.pop_front();
            }
            points.push_back(point);
        }
    }
}

impl Point {
    fn read(proxy: &Proxy, at: Duration) -> Self {
        let counts = proxy.telemetry.counts();
        let load = proxy.admission.load();
        let waits = || counts.groups.values().map(|group| &group.waited);
        Self {
            at: at.as_millis() as f64 / 1000.0,
            running: load.running,
            queued: load.queued,
            statements: counts.statements.iter().map(|(_, count)| count).sum(),
            waits: waits().map(|waited| waited.count()).sum(),
            wait_ms: waits().map(|waited| waited.sum().as_millis() as u64).sum(),
            refusals: counts
                .groups
                .values()
                .flat_map(|group| group.refused.values())
                .sum(),
        }
    }
}
