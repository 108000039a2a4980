//! Sets the limit of an adaptive group, from two questions: do short statements suffer, and does
//! the lane still gain from more slots?
//!
//! Short statements answer within a tick, so while they watch the limit rises every tick. Without
//! them only the lane's own runs can tell, and it rises by one step for each round of those.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::TICK;
use super::gauge::Reading;
use super::throughput::{LaneRun, Throughput};

/// Slowdowns of short statements: below the first the limit may grow, above the second it shrinks,
/// and then it aims between them.
const UNHARMED: f64 = 1.07;
const HARMED: f64 = 1.15;
const AIM: f64 = 1.1;
/// A probe that slows them by less than this shows that the lane was not the cause.
const FREE_PROBE: f64 = 1.05;

/// The kernel favours a thread that seldom runs, so on a full server most statements of a light
/// load are as quick as ever. It is full if this share of them waits, beyond twice the usual.
const CONTENDED: f64 = 0.03;

/// In ticks: what a decision rests on, and what one rests on that must tell close figures apart.
const WINDOW: usize = 5;
const LONG_WINDOW: usize = 20;
/// With this many short statements in a window, they can be relied on to show harm.
const WITNESSES: u32 = 4;
/// With this many running at a time, they are a load of their own, with much to lose.
const BUSY: f64 = 0.25;

/// How long the limit stays put after a step that did harm. It doubles with each in a row.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
/// How long a knee holds before it is tested again. It doubles each time that it is found again.
const FIRST_HOLD: Duration = Duration::from_secs(16);
/// How long short statements must have been slow, with the limit at 1, before the first probe.
const FIRST_PROBE: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(256);
/// A step is judged by what happens within this time.
const STEP_TIME: Duration = Duration::from_secs(2);
/// How long to wait for a lane to thin out, in order to see short statements without the crowd.
const DRAIN_TIME: Duration = Duration::from_secs(60);

/// The state of the adaptive group at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    /// Without those that are asleep.
    pub running: u32,
    /// How many of those wait for a lock, and how many are too young to have been sampled.
    pub blocked: u32,
    pub unseen: u32,
    pub asleep: u32,
    /// Whether statements wait that a higher limit would start.
    pub wants_more: bool,
}

#[derive(Debug)]
pub struct Controller {
    limit: u32,
    /// The latest first.
    ticks: VecDeque<(Lane, Reading)>,
    throughput: Throughput,
    /// Until then a statement that may have loaded the server bears on the window.
    suspect_until: Instant,
    /// The slowness that counts as none. It is 1 while baselines are fresh; if the lane is never
    /// empty they are not, and this makes up for it.
    normal: f64,
    /// The share of short statements that had to wait while the lane was last idle.
    usually_delayed: f64,
    /// When the lane last had work after being idle, and when its limit last changed.
    busy_since: Instant,
    changed_at: Instant,
    /// The last step up, until it has been judged.
    stepped_at: Option<Instant>,
    pause: Backoff,
    knee: Option<Knee>,
    /// The limit from before it grew with no short statements to watch, and when they were last absent.
    unwatched: Option<(u32, Instant)>,
    /// Until then, at the latest, the lane is thinning out after that.
    draining_until: Option<Instant>,
    probe: Probe,
}

#[derive(Clone, Copy, Debug)]
struct Backoff {
    until: Instant,
    next: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Knee {
    /// How many statements, long and short, the server can run before they slow each other.
    capacity: f64,
    hold: Backoff,
    is_held: bool,
}

/// A second slot, given although short statements are slow, to learn whether the lane is why.
#[derive(Clone, Copy, Debug)]
struct Probe {
    wait: Duration,
    stuck_since: Option<Instant>,
    /// When the one under way began, and the slowness before it.
    began: Option<(Instant, f64)>,
}

impl Backoff {
    fn new(now: Instant, first: Duration) -> Self {
        Self {
            until: now,
            next: first,
        }
    }

    fn begin(&mut self, now: Instant, divisor: u32) {
        self.until = now + (self.next / divisor).max(STEP_TIME);
        self.next = (2 * self.next).min(LONGEST_PAUSE);
    }
}

impl Knee {
    /// What is left of it beside the short statements. It errs high without them, and low with them.
    fn slots(&self, short_load: f64) -> u32 {
        ((AIM * (self.capacity - HARMED * short_load)).round() as u32).max(1)
    }
}

impl Controller {
    pub fn new(now: Instant) -> Self {
        Self {
            limit: 1,
            ticks: VecDeque::new(),
            throughput: Throughput::default(),
            suspect_until: now,
            normal: 1.0,
            usually_delayed: 0.0,
            busy_since: now,
            changed_at: now,
            stepped_at: None,
            pause: Backoff::new(now, FIRST_PAUSE),
            knee: None,
            unwatched: None,
            draining_until: None,
            probe: Probe {
                wait: FIRST_PROBE,
                stuck_since: None,
                began: None,
            },
        }
    }

    /// Call it every tick, with the short statements and the lane's runs that have ended since the
    /// last. Returns the limit, which is at least 1.
    pub fn observe(&mut self, now: Instant, lane: Lane, reading: Reading, runs: &[LaneRun]) -> u32 {
        self.ticks.push_front((lane, reading));
        self.ticks.truncate(LONG_WINDOW);
        if self.most_running(LONG_WINDOW) == 0 && runs.is_empty() {
            // Baselines are learnt afresh, and nothing that was found out still holds.
            *self = Self {
                usually_delayed: self.shorts(LONG_WINDOW).delayed(),
                ticks: std::mem::take(&mut self.ticks),
                ..Self::new(now)
            };
            return self.limit;
        }
        let slowness = self.shorts(WINDOW).slowness().unwrap_or(self.normal);
        let has_runs = self.throughput.tick(
            now,
            lane.running.saturating_sub(lane.blocked),
            slowness,
            runs,
        );
        let before = self.limit;
        self.meet_short_statements(now);
        self.calibrate(now, lane, has_runs);
        if lane.running > lane.unseen || !runs.is_empty() {
            self.suspect_until = now + TICK * WINDOW as u32;
        }
        if lane.asleep > 0 && now >= self.suspect_until {
            self.make_room(now, lane);
        } else if !self.probe(now) {
            self.heed_harm(now);
            self.heed_knee(now, has_runs);
            self.grow(now, lane);
        }
        // A limit that is not in use is not being tested, and the next flood would fill it.
        if !lane.wants_more {
            self.limit = self.limit.min(self.most_running(LONG_WINDOW) + 1);
        }
        if self.limit != before {
            self.changed_at = now;
        }
        self.limit
    }

    /// Whether the limit has just risen, and so may be about to rise again.
    pub fn is_growing(&self, now: Instant) -> bool {
        self.stepped_at.is_some_and(|at| now < at + 3 * TICK)
    }

    fn lanes(&self, ticks: usize) -> impl Iterator<Item = &Lane> {
        self.ticks.iter().take(ticks).map(|(lane, _)| lane)
    }

    fn most_running(&self, ticks: usize) -> u32 {
        self.lanes(ticks).map(|it| it.running).max().unwrap_or(0)
    }

    fn shorts(&self, ticks: usize) -> Reading {
        let mut sum = Reading::default();
        self.ticks.iter().take(ticks).for_each(|(_, it)| sum += *it);
        sum
    }

    fn slowdown(&self, ticks: usize) -> f64 {
        self.shorts(ticks).slowdown(self.normal)
    }

    /// Quick to rise, and slow to fall.
    fn short_load(&self) -> f64 {
        self.shorts(WINDOW)
            .load()
            .max(self.shorts(2 * WINDOW).load())
    }

    fn is_contended(&self) -> bool {
        self.shorts(2 * WINDOW).delayed() > CONTENDED + 2.0 * self.usually_delayed
    }

    fn is_watched(&self) -> bool {
        self.shorts(WINDOW).count() >= WITNESSES
    }

    /// A load that begins beside a lane which has the whole server may never have known better, and
    /// so shows no harm. The lane gives back what it took unwatched, and starts again from there.
    fn meet_short_statements(&mut self, now: Instant) {
        let Some((tested, last_absent)) = self.unwatched else {
            return;
        };
        if self.shorts(2).load() >= BUSY && self.is_watched() {
            self.limit = self.limit.min(tested);
            (self.unwatched, self.stepped_at) = (None, None);
            self.draining_until = Some(now + DRAIN_TIME);
            self.throughput.forget_above(0);
            if let Some(knee) = &mut self.knee {
                (knee.hold.until, knee.is_held) = (now + FIRST_HOLD, true);
            }
        } else if !self.is_watched() {
            self.unwatched = Some((tested, now));
        } else if now >= last_absent + STEP_TIME {
            self.unwatched = None;
        }
    }

    /// Keeps `normal` true while the lane is never empty.
    fn calibrate(&mut self, now: Instant, lane: Lane, has_runs: bool) {
        let shorts = self.shorts(2 * WINDOW);
        let slowness = shorts.slowness().unwrap_or(self.normal);
        // Roughly the error of a mean of so many run times.
        let doubt = 1.0 + 1.5 / f64::from(shorts.count()).sqrt();
        let has_drained = |until| now >= until || self.most_running(2 * WINDOW) <= self.limit;
        if self.draining_until.is_some_and(has_drained) {
            self.draining_until = None;
            self.normal = self.normal.min(slowness * doubt);
        } else if slowness * doubt * HARMED < self.normal {
            self.normal = slowness * doubt;
        } else if has_runs
            && self.slowdown(WINDOW) >= UNHARMED
            && self
                .throughput
                .is_unaffected(now - STEP_TIME / 4, lane.running)
        {
            self.normal = self
                .normal
                .max(self.shorts(WINDOW).slowness().unwrap_or(0.0));
            self.pause = Backoff::new(now, FIRST_PAUSE);
        }
    }

    /// Says whether a probe is under way.
    fn probe(&mut self, now: Instant) -> bool {
        let slowness = self.shorts(LONG_WINDOW).slowness().unwrap_or(self.normal);
        if let Some((began, before)) = self.probe.began {
            if now < began + STEP_TIME {
                return true;
            }
            if slowness / before < FREE_PROBE {
                (self.normal, self.probe.wait) = (slowness, FIRST_PROBE);
                self.pause = Backoff::new(now, FIRST_PAUSE);
            } else {
                (self.limit, self.probe.wait) = (1, (2 * self.probe.wait).min(LONGEST_PAUSE));
            }
            (self.probe.began, self.probe.stuck_since) = (None, None);
            return false;
        }
        let is_stuck = self.limit == 1
            && self.slowdown(LONG_WINDOW) >= UNHARMED
            && self.lanes(WINDOW).any(|it| it.wants_more);
        self.probe.stuck_since = is_stuck.then(|| self.probe.stuck_since.unwrap_or(now));
        if self
            .probe
            .stuck_since
            .is_some_and(|since| now >= since + self.probe.wait)
            && self.most_running(LONG_WINDOW) == 1
        {
            (self.limit, self.probe.began) = (2, Some((now, slowness)));
        }
        self.probe.began.is_some()
    }

    fn heed_harm(&mut self, now: Instant) {
        let slowdown = self.slowdown(WINDOW);
        if slowdown > HARMED {
            // From what runs and not from the limit, or it would fall again and again while
            // statements that were started under the old one are still ending.
            let share = f64::from(self.most_running(WINDOW)) * AIM / slowdown;
            self.limit = self.limit.min((share as u32).max(1));
            // Where the first long statements of a flood have done harm, more will too.
            let is_onset = now < self.busy_since + STEP_TIME && now >= self.pause.until;
            if self.stepped_at.take().is_some() || is_onset {
                // The larger the lane, the less one step too many costs.
                self.pause.begin(now, self.limit);
            }
        } else if self
            .stepped_at
            .take_if(|at| now >= *at + STEP_TIME)
            .is_some()
        {
            self.pause.next = FIRST_PAUSE;
        }
    }

    fn heed_knee(&mut self, now: Instant, has_runs: bool) {
        let load = self.short_load();
        // A busy load of short statements shows the knee sooner and more surely, as harm. And run
        // times also differ for reasons of their own, but a server at its knee slows everybody.
        let is_slow = self.shorts(LONG_WINDOW).slowness() > Some(self.normal * HARMED);
        let is_credible = !self.is_watched() || load < BUSY && is_slow;
        let found = (has_runs && is_credible)
            .then(|| self.throughput.knee())
            .flatten();
        if let Some(level) = found {
            let knee = self.knee.get_or_insert(Knee {
                capacity: 0.0,
                hold: Backoff::new(
                    now,
                    FIRST_HOLD
                        .max(8 * self.throughput.run_time())
                        .min(LONGEST_PAUSE),
                ),
                is_held: false,
            });
            // A second slot costs a server nothing that short statements would not show.
            knee.capacity = (level + load).max(2.0);
            if !knee.is_held && knee.slots(load) < self.limit {
                knee.is_held = true;
                knee.hold.begin(now, 1);
            }
        }
        let Some(knee) = &mut self.knee else { return };
        let slots = knee.slots(load);
        if knee.is_held && now < knee.hold.until {
            self.limit = self.limit.min(slots);
        } else if std::mem::take(&mut knee.is_held) {
            self.throughput.forget_above(self.limit);
        } else if self.limit > 2 * slots || load >= BUSY {
            self.knee = None;
        }
    }

    /// All that the lane has been seen to do is sleep, so whatever slows short statements is not here.
    /// Only those that have yet to be sampled need slots.
    fn make_room(&mut self, now: Instant, lane: Lane) {
        self.pause = Backoff::new(now, FIRST_PAUSE);
        if lane.wants_more {
            self.limit += self.limit.div_ceil(2);
            self.stepped_at = Some(now);
        }
    }

    fn grow(&mut self, now: Instant, lane: Lane) {
        // Statements that wait for a lock do no harm now, but will all run when it is released.
        let is_wanted = lane.wants_more && lane.blocked <= (lane.running / 2).max(1);
        // The last tick must have tested what runs now.
        let is_tested = self.lanes(2).all(|it| it.running > 0);
        // The ticks from before the last step would water down its harm.
        let since_step = self
            .lanes(WINDOW)
            .take_while(|it| it.running >= lane.running)
            .count();
        let is_unharmed = self.slowdown(WINDOW) < UNHARMED
            && self.slowdown(since_step) < UNHARMED
            && self.slowdown(1) < HARMED;
        if !(is_wanted && is_tested && is_unharmed)
            || now < self.pause.until
            || self.draining_until.is_some()
        {
            return;
        }
        let shorts = self.shorts(WINDOW);
        let is_watched = self.is_watched();
        // A step cannot be taken back until long statements end, so the more short ones have to
        // lose, the smaller it is.
        let is_busy = shorts.load() >= BUSY;
        let at_once = lane.running
            + if is_busy {
                (lane.running / 4).max(1)
            } else {
                lane.running.div_ceil(2)
            };
        let next = match self.knee {
            Some(knee) if knee.is_held => at_once.min(knee.slots(self.short_load())),
            None if is_watched && (is_busy || !self.is_contended()) => at_once,
            _ if !self.has_seen_a_round(now) => return,
            None if !is_watched
                && self.limit >= 4
                && self.throughput.runs_at(self.limit, self.changed_at) > 0 =>
            {
                2 * self.limit
            }
            None => self.limit + self.limit.div_ceil(3),
            Some(_) => self.limit + self.limit.div_ceil(4),
        };
        if next > self.limit {
            if !is_watched {
                self.unwatched.get_or_insert((self.limit, now));
            }
            (self.limit, self.stepped_at) = (next, Some(now));
        }
    }

    /// Whether enough runs have ended at this limit to have shown a knee. If none end, each step
    /// waits for as long as all before it took.
    fn has_seen_a_round(&self, now: Instant) -> bool {
        let run_time = self.throughput.run_time();
        let patience = if run_time.is_zero() {
            self.changed_at - self.busy_since
        } else {
            3 * run_time
        };
        // A step past a known knee is small, and so takes more runs to show.
        let round = if self.knee.is_some() {
            self.limit
        } else {
            self.limit.div_ceil(2)
        };
        (self.limit == 1 && !self.is_watched())
            || self.throughput.runs_at(self.limit, self.changed_at) >= round
            || now >= self.changed_at + patience.max(STEP_TIME)
    }
}
