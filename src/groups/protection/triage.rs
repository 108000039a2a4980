//! Decides whether a query starts in its leaf or goes to the lane, and learns from how it runs.
//!
//! A short query takes no lock but its pattern's, its session's and its thread's part of the gauge.

use std::cell::OnceCell;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::conduct::Conduct;
use super::forecast::{self, Forecast, Run};
use super::gauge::{Gauge, Reading};
use super::pace_owner::{PaceOwner, Packets};
use super::sleep::{Sighting, Sleep, Sleepers, sleeps_as_a_rule};
use super::suspects::Traits;
use super::throughput::LaneRun;
use super::trials::{Standing, Trials};
use crate::sql::Dialect;
use crate::workload::{Pace, Pattern};

/// How long a statement can wait for a row lock before the sampler has seen it.
const UNSEEN_WAIT: Duration = Duration::from_millis(200);
/// What a query is taken to need of which nothing is known, in multiples of the time that is long.
const UNKNOWN_LENGTH: u32 = 10;

pub struct Triage {
    gauge: Gauge,
    trials: Arc<Mutex<Trials>>,
    packets: Packets,
}

/// Who sent a query, and its text.
#[derive(Clone, Copy)]
pub struct Sender<'a> {
    pub session: u32,
    pub conduct: &'a Mutex<Conduct>,
    pub sql: &'a [u8],
    pub dialect: Dialect,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub started: Instant,
    /// Without the time that it waited for locks or for its client.
    pub worked: Duration,
}

/// One query, from its arrival to its end. What it holds is given back when it is dropped.
pub struct Case {
    owner: PaceOwner,
    takes_locks: bool,
    /// From what time on it is long.
    long: Duration,
    forecast: Forecast,
    hold: Hold,
    arrived: Option<Instant>,
    /// When it was last looked at, once it has turned out long.
    found_long: Option<Instant>,
    sleep: Sleep,
}

/// What a query holds in order to run outside the lane's limit.
enum Hold {
    Nothing,
    /// It counts among its pace owner's unproven runs, and has a place if it is on trial.
    Unproven(Option<Place>),
    /// It has turned out long, and counts among its pace owner's escapes.
    Escaped(Option<Place>),
}

struct Place {
    trials: Arc<Mutex<Trials>>,
    standing: Standing,
}

struct Evidence<'a> {
    sender: Sender<'a>,
    traits: OnceCell<Traits>,
}

impl<'a> From<Sender<'a>> for Evidence<'a> {
    fn from(sender: Sender<'a>) -> Self {
        Self {
            sender,
            traits: OnceCell::new(),
        }
    }
}

impl Run for Evidence<'_> {
    fn traits(&self) -> &Traits {
        let Sender {
            session,
            sql,
            dialect,
            ..
        } = self.sender;
        self.traits
            .get_or_init(|| Traits::of(session, sql, dialect))
    }

    fn has_been_short_since(&self, time: Instant) -> bool {
        self.sender.conduct.lock().has_been_short_since(time)
    }
}

impl Triage {
    pub fn new(now: Instant) -> Self {
        Self {
            gauge: Gauge::new(now),
            trials: Arc::new(Mutex::new(Trials::new(now))),
            packets: Packets::default(),
        }
    }

    /// For a query with these statements of work; `None` if it has none.
    pub fn open<'a>(
        &self,
        patterns: impl Iterator<Item = &'a Arc<Pattern>>,
        long: Duration,
    ) -> Option<Case> {
        let owner = self.packets.owner(patterns)?;
        Some(Case {
            takes_locks: owner.takes_locks(),
            owner,
            long,
            forecast: Forecast::New,
            hold: Hold::Nothing,
            arrived: None,
            found_long: None,
            sleep: Sleep::Unseen,
        })
    }

    /// For a query whose leaf has no lane. It can still tell how the server fares.
    pub fn observe(&self, now: Instant, case: &mut Case, sender: Sender) {
        case.release(now);
        let (pace, _) = case.owner.recall(now, case.long);
        case.forecast = forecast::forecast(&pace, now, true, &Evidence::from(sender));
    }

    /// Whether a query that has not started belongs in the lane. Ask again while it waits.
    pub fn place(&self, now: Instant, case: &mut Case, holds_locks: bool, sender: Sender) -> bool {
        case.arrived.get_or_insert(now);
        let (mut pace, has_long_part) = case.owner.recall(now, case.long);
        // It is judged afresh, but keeps its place if it still needs one.
        let place = match mem::replace(&mut case.hold, Hold::Nothing) {
            Hold::Unproven(place) => {
                pace.unproven = pace.unproven.saturating_sub(1);
                place
            }
            Hold::Nothing | Hold::Escaped(_) => None,
        };
        case.forecast =
            match forecast::forecast(&pace, now, case.takes_locks, &Evidence::from(sender)) {
                _ if has_long_part => Forecast::Long,
                // Others may be waiting for its locks.
                Forecast::Deferred if holds_locks => Forecast::Short,
                forecast => forecast,
            };
        let place = match case.forecast {
            // The first run of a read will tell about the others.
            Forecast::New if pace.unproven > 0 && !case.takes_locks && place.is_none() => None,
            Forecast::New | Forecast::Uncertain => {
                place.or_else(|| self.try_out(now, case.forecast, sender))
            }
            Forecast::Short | Forecast::Deferred | Forecast::Long => {
                place.into_iter().for_each(|it| it.trials.lock().withdraw());
                None
            }
        };
        let is_in_lane = case.forecast != Forecast::Short && place.is_none();
        if is_in_lane {
            pace.is_awaited = true;
        } else {
            pace.unproven += 1;
            case.hold = Hold::Unproven(place);
        }
        is_in_lane
    }

    fn try_out(&self, now: Instant, forecast: Forecast, sender: Sender) -> Option<Place> {
        let conduct = *sender.conduct.lock();
        let mut trials = self.trials.lock();
        let standing = if conduct.is_trusted() && conduct.has_been_short_since(trials.taken_at()) {
            Standing::Proven
        } else if conduct.is_trusted() || forecast == Forecast::Uncertain {
            Standing::Likely
        } else {
            Standing::Stranger
        };
        trials.begin(now, standing).then(|| Place {
            trials: Arc::clone(&self.trials),
            standing,
        })
    }

    fn is_long(&self, case: &Case, worked: Duration) -> bool {
        if case.found_long.is_some() || worked < case.long {
            return case.found_long.is_some();
        }
        let unseen = if case.takes_locks {
            UNSEEN_WAIT
        } else {
            Duration::ZERO
        };
        worked.saturating_sub(unseen) >= self.gauge.stretched(case.long)
    }

    /// Looks at a running query, and says whether it is long. Its pace owner hears of that at once, so
    /// that others like it wait without this one having to end first.
    pub fn follow(
        &self,
        now: Instant,
        case: &mut Case,
        timing: Timing,
        is_working: bool,
        sender: Sender,
    ) -> bool {
        let is_long = self.is_long(case, timing.worked);
        if is_long {
            case.note_long(now, timing, sender, false);
        } else if !is_working {
            case.release(now);
        }
        is_long
    }

    /// Learns from a query that has ended, before its history does. `is_witness` says that it ran
    /// outside every adaptive group. Returns whether a waiter may now be let out of the lane.
    pub fn finish(
        &self,
        now: Instant,
        case: &mut Case,
        timing: Timing,
        was_stopped: bool,
        is_witness: bool,
        sender: Sender,
    ) -> bool {
        let was_long = self.is_long(case, timing.worked);
        if was_stopped && !was_long {
            return false;
        }
        sender.conduct.lock().note(now, self.gauge.beat(), was_long);
        if was_long {
            if !was_stopped {
                case.sleep.end(&mut case.owner.pace());
            }
            case.note_long(now, timing, sender, true);
            case.release(now);
            return false;
        }
        let mut pace = case.owner.pace();
        let mut frees_waiter = mem::take(&mut pace.is_awaited);
        forecast::note_short(&mut pace, now, Some(&Evidence::from(sender)));
        if let Hold::Unproven(place) = mem::replace(&mut case.hold, Hold::Nothing) {
            pace.most_unproven = pace.most_unproven.max(pace.unproven);
            pace.unproven = pace.unproven.saturating_sub(1);
            frees_waiter |= place.is_some_and(|it| it.trials.lock().pass(now));
        }
        match &case.owner {
            PaceOwner::Pattern(pattern) if is_witness && case.forecast == Forecast::Short => {
                self.gauge
                    .record(pattern, &mut pace.baseline, case.takes_locks, timing.worked);
            }
            PaceOwner::Pattern(_) => {}
            PaceOwner::Packet(packet) => {
                drop(pace);
                for pattern in &packet.patterns {
                    forecast::note_short(&mut pattern.pace(), now, None::<&Evidence>);
                }
            }
        }
        frees_waiter
    }

    /// Call it every tick. `is_calm` says that no adaptive group runs anything, and `running` how
    /// many queries the server is working on.
    pub fn read_gauge(&self, now: Instant, is_calm: bool, running: u32) -> Reading {
        self.gauge.read(now, is_calm, running)
    }

    /// Counts half seconds.
    pub fn beat(&self) -> u32 {
        self.gauge.beat()
    }
}

impl Case {
    pub fn set_long(&mut self, long: Duration) {
        self.long = long;
    }

    pub fn is_long(&self) -> bool {
        self.found_long.is_some()
    }

    /// Whether it waits only until other runs of its pattern have shown that it is still short.
    pub fn is_deferred(&self) -> bool {
        self.forecast == Forecast::Deferred
    }

    pub fn has_escaped(&self) -> bool {
        matches!(self.hold, Hold::Escaped(_))
    }

    /// How long it is likely to run.
    pub fn expected(&self) -> Duration {
        let known = Duration::from_secs_f32(self.owner.pace().long_time);
        match self.forecast {
            Forecast::Short | Forecast::Deferred => self.long,
            _ if known.is_zero() => self.long.saturating_mul(UNKNOWN_LENGTH),
            _ => known,
        }
    }

    /// `None` for a run that has only slept, which says nothing of the server.
    pub fn lane_run(&self, ended: Instant, took: Duration) -> Option<LaneRun> {
        (!self.sleep.has_only_slept()).then(|| LaneRun {
            key: self.owner.key(),
            ended,
            took,
        })
    }

    /// Call it with each sample of a running query.
    pub fn see(&mut self, sighting: Sighting) {
        self.sleep.see(sighting, self.long, &mut self.owner.pace());
    }

    /// Whether it takes none of an adaptive limit.
    pub fn is_asleep(&self) -> bool {
        matches!(self.sleep, Sleep::Asleep | Sleep::Promised)
    }

    pub fn is_known_to_sleep(&self) -> bool {
        sleeps_as_a_rule(&self.owner.pace()) == Some(true)
    }

    /// For a query that runs in an adaptive group.
    pub fn count_in(&self, sleepers: &mut Sleepers) {
        sleepers.count(self.owner.key(), self.sleep);
    }

    /// If a waiter is likely to load nothing, has `start` try to start it past the adaptive limit.
    pub fn start_asleep(&mut self, sleepers: &mut Sleepers, start: impl FnOnce() -> bool) {
        let record = sleeps_as_a_rule(&self.owner.pace());
        if sleepers.vouch_for(self.owner.key(), record) && start() {
            self.sleep = Sleep::Promised;
            self.count_in(sleepers);
        }
    }

    fn note_long(&mut self, now: Instant, timing: Timing, sender: Sender, has_ended: bool) {
        let mut pace = self.owner.pace();
        if self.found_long.replace(now).is_none() {
            let arrived = self.arrived.unwrap_or(timing.started);
            forecast::note_long(
                &mut pace,
                now,
                arrived,
                timing.started,
                &Evidence::from(sender),
            );
            self.hold = escape(mem::replace(&mut self.hold, Hold::Nothing), &mut pace, now);
        }
        forecast::note_long_time(&mut pace, now, timing.worked, has_ended);
    }

    /// Gives back what it holds. Call it for an escaped query once its lane has a slot for it.
    pub fn release(&mut self, now: Instant) {
        self.release_unproven();
        if let Hold::Escaped(place) = mem::replace(&mut self.hold, Hold::Nothing) {
            if let Some(trouble) = &mut self.owner.pace().trouble {
                trouble.escaped = trouble.escaped.saturating_sub(1);
            }
            match place {
                Some(place) if self.is_asleep() => place.trials.lock().acquit(),
                Some(place) => place.trials.lock().recover(now, place.standing),
                None => {}
            }
        }
    }

    fn release_unproven(&mut self) {
        if let Hold::Unproven(place) = &self.hold {
            let mut pace = self.owner.pace();
            pace.unproven = pace.unproven.saturating_sub(1);
            place.iter().for_each(|it| it.trials.lock().withdraw());
            self.hold = Hold::Nothing;
        }
    }
}

fn escape(hold: Hold, pace: &mut Pace, now: Instant) -> Hold {
    let Hold::Unproven(place) = hold else {
        return hold;
    };
    pace.unproven = pace.unproven.saturating_sub(1);
    place.iter().for_each(|it| it.trials.lock().escape());
    if let Some(trouble) = &mut pace.trouble {
        if trouble.escaped == 0 {
            trouble.escaped_since = now;
        }
        trouble.escaped += 1;
    }
    Hold::Escaped(place)
}

impl Drop for Case {
    fn drop(&mut self) {
        self.release_unproven();
        if let Some(last_seen) = self.found_long {
            self.release(last_seen);
        }
    }
}
