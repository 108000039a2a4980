//! Finds how many long statements the server can run before short ones feel it.
//!
//! A limit that is too high cannot be taken back until long statements end, so it rises in steps,
//! and each step is judged by what it did to short statements before the next is taken.

use std::time::{Duration, Instant};

use super::Reading;

/// Slowdowns of short statements: below the first the limit may grow, above the second it shrinks,
/// and then it aims between them.
const UNHARMED: f64 = 1.1;
const HARMED: f64 = 1.25;
const AIM: f64 = 1.15;
/// A step that slows short statements by this much is taken back.
const COSTLY_STEP: f64 = 1.1;
/// A probe that slows them by less than this shows that the lane was not the cause.
const FREE_PROBE: f64 = 1.05;

/// A decision rests on a window with this much time and this many short statements, or else on a
/// long window. So does a probe, which has to tell apart figures that lie close.
const WINDOW: Duration = Duration::from_millis(500);
const SAMPLES: u32 = 20;
const LONG_WINDOW: Duration = Duration::from_secs(2);

/// How long after a mistake the limit stays put. It doubles with each mistake in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(256);
/// How long short statements must have been slow, with the limit at 1, before the first probe.
const FIRST_PROBE: Duration = Duration::from_secs(20);

/// How long to wait for a crowded lane to thin out, when short statements have not been seen without
/// the crowd and so may look unharmed only for want of a comparison.
const BLIND_TIME: Duration = Duration::from_secs(60);

/// The state of the adaptive group at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    pub running: u32,
    /// How many of those wait for a lock.
    pub blocked: u32,
    /// Whether statements wait that a higher limit would start.
    pub wants_more: bool,
}

#[derive(Debug)]
pub struct Controller {
    limit: u32,
    window: Window,
    /// The slowness that counts as none. It is 1 while baselines are fresh; if the lane is never
    /// empty they are not, and this makes up for it.
    normal: f64,
    step: Option<Step>,
    stride: u32,
    pause: Duration,
    paused_until: Instant,
    probe_wait: Duration,
    slow_at_floor_since: Option<Instant>,
    /// Until then, statements past the limit have to end before it grows.
    blind_until: Instant,
    last_short: Option<Instant>,
    /// The limit from before it grew for want of short statements.
    last_tested: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Window {
    since: Instant,
    reading: Reading,
    least_running: u32,
    most_running: u32,
    /// Whether more could and should have started, all the way through.
    wants_more: bool,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    from: u32,
    slowness_before: f64,
    /// Taken although short statements were slow, to learn whether the lane is why.
    is_probe: bool,
}

impl Window {
    fn new(now: Instant) -> Self {
        Self {
            since: now,
            reading: Reading::default(),
            least_running: u32::MAX,
            most_running: 0,
            wants_more: true,
        }
    }

    fn add(&mut self, lane: Lane, reading: Reading) {
        self.reading += reading;
        self.least_running = self.least_running.min(lane.running);
        self.most_running = self.most_running.max(lane.running);
        // Statements that wait for a lock do no harm now, but will all run when it is released.
        self.wants_more &= lane.wants_more && lane.blocked <= (lane.running / 2).max(1);
    }
}

impl Controller {
    pub fn new(now: Instant) -> Self {
        Self {
            limit: 1,
            window: Window::new(now),
            normal: 1.0,
            step: None,
            stride: 1,
            pause: FIRST_PAUSE,
            paused_until: now,
            probe_wait: FIRST_PROBE,
            slow_at_floor_since: None,
            blind_until: now + BLIND_TIME,
            last_short: None,
            last_tested: None,
        }
    }

    /// Called several times a second with the short statements that have ended since the last
    /// call. Returns the limit, which is at least 1.
    pub fn observe(&mut self, now: Instant, lane: Lane, reading: Reading) -> u32 {
        self.window.add(lane, reading);
        let (window, slowness) = (self.window, self.window.reading.slowness());
        if reading.slowness().is_some() {
            self.last_short = Some(now);
        }
        let is_probing = self.slow_at_floor_since.is_some();
        let is_sparse = slowness.is_some_and(|(_, count)| count < SAMPLES);
        if now - window.since
            < if is_probing || is_sparse {
                LONG_WINDOW
            } else {
                WINDOW
            }
        {
            return self.limit;
        }
        self.window = Window::new(now);
        match slowness {
            _ if window.most_running == 0 => self.rest(now),
            Some((slowness, count)) => self.steer(now, &window, slowness, count),
            // Silence may also mean that short statements have ground to a halt.
            None if self.last_short.is_some_and(|last| now - last < LONG_WINDOW) => {}
            None => self.open_up(&window),
        }
        if !window.wants_more && self.limit > window.most_running + 1 {
            // A limit that is not in use is not being tested, and the next flood would fill it.
            self.limit = (self.limit / 4 * 3).max(window.most_running + 1);
        }
        self.limit
    }

    /// With the lane empty, baselines are learnt afresh and nothing that was found out still holds.
    fn rest(&mut self, now: Instant) {
        *self = Self {
            blind_until: now,
            limit: self.limit,
            last_short: self.last_short,
            ..Self::new(now)
        };
    }

    fn open_up(&mut self, window: &Window) {
        (self.step, self.slow_at_floor_since) = (None, None);
        if window.wants_more {
            self.last_tested.get_or_insert(self.limit);
            self.limit = self
                .limit
                .max(window.least_running + (window.least_running / 2).max(1));
        }
    }

    fn steer(&mut self, now: Instant, window: &Window, slowness: f64, count: u32) {
        if count >= SAMPLES
            && let Some(tested) = self.last_tested.take()
        {
            // Their baselines may date from this very load, and so show no harm.
            self.limit = self.limit.min(tested);
            self.blind_until = now + BLIND_TIME;
            return;
        }
        // Roughly the error of a mean of `count` run times.
        let doubt = 1.0 + 1.5 / f64::from(count).sqrt();
        // One long statement is as close to an empty lane as a flood allows, so there any gain counts.
        let margin = if window.most_running == 1 {
            1.0
        } else {
            UNHARMED
        };
        if slowness * doubt * margin < self.normal {
            self.normal = slowness;
        }
        // A handful of statements have to be very slow to hold back all long ones.
        let slowdown = slowness / self.normal / (1.0 + 3.0 / f64::from(count));
        if let Some(step) = self.step.take()
            && window.most_running > step.from
        {
            let cost = slowness / step.slowness_before;
            if step.is_probe {
                return self.judge_probe(now, cost, slowness);
            }
            if slowdown > HARMED || cost / doubt > COSTLY_STEP {
                return self.back_off(now, step.from);
            }
            (self.stride, self.pause) = (2 * self.stride, FIRST_PAUSE);
        }
        let running = window.least_running;
        let is_blind = running > self.limit && now < self.blind_until;
        // Otherwise this window would be no fair comparison for the one after a step.
        let is_steady = window.most_running - running <= running / 4;
        let is_stuck = slowdown >= UNHARMED
            && self.limit == 1
            && window.most_running == 1
            && window.wants_more;
        self.slow_at_floor_since = is_stuck.then(|| self.slow_at_floor_since.unwrap_or(now));
        if self
            .slow_at_floor_since
            .is_some_and(|since| now - since >= self.probe_wait)
        {
            self.step = Some(Step {
                from: 1,
                slowness_before: slowness,
                is_probe: true,
            });
            self.limit = 2;
        } else if slowdown > HARMED {
            // From what runs and not from the limit, or it would fall again and again while
            // statements that were started under the old one are still ending.
            let share = (f64::from(window.most_running) * AIM / slowdown) as u32;
            self.limit = self.limit.min(share.max(1));
            self.stride = 1;
        } else if slowdown < UNHARMED
            && window.wants_more
            && now >= self.paused_until
            && !is_blind
            && is_steady
        {
            self.stride = self.stride.min(running / 3).max(1);
            self.step = Some(Step {
                from: self.limit,
                slowness_before: slowness,
                is_probe: false,
            });
            self.limit = self.limit.max(running + self.stride);
        }
    }

    fn judge_probe(&mut self, now: Instant, cost: f64, slowness: f64) {
        self.slow_at_floor_since = None;
        if cost < FREE_PROBE {
            (self.normal, self.probe_wait) = (slowness, FIRST_PROBE);
            (self.pause, self.paused_until) = (FIRST_PAUSE, now);
        } else {
            self.probe_wait = (2 * self.probe_wait).min(LONGEST_PAUSE);
            self.limit = 1;
        }
    }

    /// A long stride that went too far is no reason to wait: a shorter one may do.
    fn back_off(&mut self, now: Instant, limit: u32) {
        if self.stride == 1 {
            self.paused_until = now + self.pause;
            self.pause = (2 * self.pause).min(LONGEST_PAUSE);
        }
        (self.limit, self.stride) = (limit, 1);
    }
}
