//! A modelled server behind a real gauge and controller. All that runs shares the cores equally.

use std::time::{Duration, Instant};

use crate::groups::protection::{Controller, Gauge, Lane};
use crate::groups::tests::world::Sent;
use crate::workload::Run;

const TICK: Duration = Duration::from_millis(100);

pub struct Server {
    pub cores: f64,
    /// The cores that short statements would keep busy.
    pub short_load: f64,
    /// How many of them the gauge hears of in a tick.
    pub short_rate: f64,
    /// Scales what short statements cost, whatever the load.
    pub short_cost: f64,
    /// The share of them that is of the dearer of the two patterns.
    pub dear_share: f64,
    /// Clients that send one long statement after another.
    pub reporters: u32,
    /// Whether long statements wait for a lock.
    pub is_locked: bool,
    pub limit: u32,
    /// The core-seconds that each running long statement still needs.
    running: Vec<f64>,
    patterns: [(Sent, f64); 2],
    gauge: Gauge,
    controller: Controller,
    random: fastrand::Rng,
    now: Instant,
}

/// Means over a stretch of time.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The speed of short statements, against that with no long ones beside them.
    pub short_speed: f64,
    /// The cores that long statements got, as a share of the whole ones that short ones left idle.
    pub spare_used: f64,
    pub most_running: u32,
}

impl Server {
    /// With short statements that keep `busy` of the cores busy.
    pub fn new(cores: f64, busy: f64, seed: u64) -> Self {
        let now = Instant::now();
        let pattern = |hash| Sent::by("app").pattern("shop", hash, "SELECT a FROM t");
        Self {
            cores,
            short_load: cores * busy,
            short_rate: 60.0,
            short_cost: 1.0,
            dear_share: 0.2,
            reporters: 0,
            is_locked: false,
            limit: 1,
            running: Vec::new(),
            patterns: [(pattern(1), 200e-6), (pattern(2), 2e-3)],
            gauge: Gauge::new(now),
            controller: Controller::new(now),
            random: fastrand::Rng::with_seed(seed),
            now,
        }
    }

    pub fn flood(&mut self) {
        self.reporters = 32.max(4 * self.cores as u32);
    }

    pub fn run(&mut self, seconds: u32) -> Outcome {
        self.run_with(seconds, |_, _| {})
    }

    /// `change` is told how far along the stretch is, from 0 to 1.
    pub fn run_with(&mut self, seconds: u32, change: impl Fn(&mut Self, f64)) -> Outcome {
        let (ticks, mut outcome) = (seconds * 10, Outcome::default());
        for tick in 1..=ticks {
            change(self, f64::from(tick) / f64::from(ticks));
            let (slowdown, working) = self.tick();
            let spare = (self.cores - self.short_load).floor().max(1.0);
            outcome.short_speed +=
                (self.short_load / self.cores).max(1.0) / slowdown / f64::from(ticks);
            outcome.spare_used += working / slowdown / spare / f64::from(ticks);
            outcome.most_running = outcome.most_running.max(self.running.len() as u32);
        }
        outcome
    }

    fn tick(&mut self) -> (f64, f64) {
        self.now += TICK;
        let working = if self.is_locked {
            0.0
        } else {
            self.running.len() as f64
        };
        let slowdown = ((self.short_load + working) / self.cores).max(1.0);
        let weather = 0.95 + 0.1 * self.random.f64();
        let count = if self.short_load > 0.0 {
            (self.short_rate + self.random.f64()) as u32
        } else {
            0
        };
        for _ in 0..count {
            let (sent, cost) = &self.patterns[usize::from(self.random.f64() < self.dear_share)];
            let luck = weather * (0.6 + 0.8 * self.random.f64());
            let executed = Duration::from_secs_f64(cost * self.short_cost * slowdown * luck);
            self.gauge.record(&sent.pattern, executed);
            if sent.pattern.pace().baseline == 0.0 {
                sent.pattern.record(
                    self.now,
                    &sent.client,
                    Run {
                        executed,
                        ..Run::default()
                    },
                );
            }
        }
        if !self.is_locked {
            self.running
                .iter_mut()
                .for_each(|left| *left -= TICK.as_secs_f64() / slowdown);
            self.running.retain(|left| *left > 0.0);
        }
        self.start_long_statements();
        let running = self.running.len() as u32;
        let reading = self
            .gauge
            .read(self.now, running == 0, running + self.short_load as u32);
        let blocked = if self.is_locked { running } else { 0 };
        let lane = Lane {
            running,
            blocked,
            wants_more: self.reporters > running,
        };
        self.limit = self.controller.observe(self.now, lane, reading);
        self.start_long_statements();
        (slowdown, working)
    }

    fn start_long_statements(&mut self) {
        while self.running.len() < self.limit.min(self.reporters) as usize {
            self.running.push(0.5 + self.random.f64());
        }
    }
}
