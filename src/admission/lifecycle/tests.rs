//! Scenarios, and every order of events, on simulated time.

use proptest::prelude::*;

use super::*;

struct Clock(Instant);

impl Clock {
    fn at(&self, millis: u64) -> Instant {
        self.0 + Duration::from_millis(millis)
    }
}

fn arrived(arrival: Arrival<u32>) -> (Lifecycle<u32>, Clock) {
    let clock = Clock(Instant::now());
    let mut life = Lifecycle::new(clock.at(0));
    life.arrive(clock.at(0), arrival);
    (life, clock)
}

fn cancelling(safety: Safety) -> (Lifecycle<u32>, Clock, Serial) {
    let (mut life, clock) = arrived(Arrival::Run(Some(7)));
    let serial = life.serial();
    assert_eq!(
        life.stop(&Refusal::KillQuery),
        Some(Stopping::Cancel(serial))
    );
    assert!(life.assess(serial, safety));
    (life, clock, serial)
}

#[test]
fn a_stop_goes_before_a_grant_that_the_session_has_not_taken() {
    let (mut life, clock) = arrived(Arrival::Wait(7));
    assert_eq!(life.stop(&Refusal::KillQuery), Some(Stopping::Dequeue(7)));
    life.grant(clock.at(1));
    assert_eq!(life.stop(&Refusal::ShuttingDown), None);
    assert!(matches!(life.refusal(), Some(Refusal::KillQuery)));
    let finished = life.finish(clock.at(2));
    assert_eq!((finished.slot, finished.started), (None, None));
}

fn idle() -> (Lifecycle<u32>, Clock, Serial) {
    let (mut life, clock) = arrived(Arrival::Run(None));
    life.finish(clock.at(1));
    let serial = life.serial();
    (life, clock, serial)
}

#[test]
fn an_idle_session_is_ordered_closed_once_and_still_gives_back_its_held_slot() {
    let (mut life, clock, serial) = idle();
    life.hold(clock.at(1), 7);
    assert!(life.close_idle(serial, &Refusal::KillQuery));
    assert!(!life.close_idle(serial, &Refusal::ShuttingDown));
    assert!(matches!(life.closing(), Some(Refusal::KillQuery)));
    assert_eq!(life.stop(&Refusal::ShuttingDown), None);
    assert_eq!(life.take_held(), Some(7));
}

#[test]
fn a_session_that_has_moved_on_since_it_was_judged_is_not_closed() {
    let (mut life, clock, judged) = idle();
    life.arrive(clock.at(2), Arrival::Run(None));
    assert!(!life.close_idle(life.serial(), &Refusal::KillQuery));
    life.finish(clock.at(3));
    assert!(!life.close_idle(judged, &Refusal::KillQuery));

    let judged = life.serial();
    life.begin_command();
    assert!(!life.close_idle(life.serial(), &Refusal::KillQuery));
    life.end_command(clock.at(9));
    assert!(!life.close_idle(judged, &Refusal::KillQuery));
    assert!(life.is_idle());
    assert_eq!(life.since(), clock.at(9));
}

#[test]
fn a_query_or_a_command_voids_an_order_that_the_session_has_not_seen() {
    let (mut life, clock, serial) = idle();
    assert!(life.close_idle(serial, &Refusal::KillQuery));
    life.arrive(clock.at(2), Arrival::Run(None));
    life.finish(clock.at(3));
    assert!(life.closing().is_none());

    assert!(life.close_idle(life.serial(), &Refusal::KillQuery));
    life.begin_command();
    life.end_command(clock.at(4));
    assert!(life.closing().is_none());
}

#[test]
fn a_session_is_not_closed_for_a_transaction_that_it_has_just_committed() {
    let (mut life, _, judged) = idle();
    assert!(life.close_idle(judged, &Refusal::KillQuery));
    life.revise();
    assert!(life.closing().is_none());
    assert!(!life.close_idle(judged, &Refusal::KillQuery));
}

#[test]
fn the_end_of_an_upload_leaves_its_query_alone() {
    let (mut life, clock, _) = idle();
    life.begin_command();
    life.arrive(clock.at(2), Arrival::Run(None));
    life.finish(clock.at(3));
    life.end_command(clock.at(4));
    assert_eq!(life.since(), clock.at(3));
}

#[test]
fn a_query_that_ends_before_its_cancel_is_assessed_keeps_its_reply() {
    let (mut life, clock) = arrived(Arrival::Run(Some(7)));
    let serial = life.serial();
    life.stop(&Refusal::KillQuery);
    assert!(matches!(life.directive(), Directive::Relay));
    assert!(life.finish(clock.at(1)).stopped.is_none());
    assert!(!life.assess(serial, Safety::ReadOnly));
}

#[test]
fn the_next_query_waits_for_a_kill_in_flight_and_gets_none_of_its_retries() {
    let (mut life, clock, serial) = cancelling(Safety::ReadOnly);
    assert!(life.begin_kill(clock.at(1), serial));
    let stopped = life.finish(clock.at(2)).stopped.unwrap();
    assert_eq!(stopped.first_kill, Some(clock.at(1)));
    assert_eq!(life.clearance(), Clearance::Wait);
    assert_eq!(
        life.end_kill(clock.at(3), serial, KillOutcome::Acknowledged),
        None
    );
    assert_eq!(life.clearance(), Clearance::Clear);

    life.arrive(clock.at(4), Arrival::Run(None));
    life.stop(&Refusal::KillQuery);
    assert!(!life.begin_kill(clock.at(5), serial));
}

#[test]
fn a_kill_is_repeated_less_and_less_often() {
    let (mut life, clock, serial) = cancelling(Safety::Writes);
    let retries = [100, 200, 400, 800, 1600, 3200, 5000, 5000].map(|pause| Some(clock.at(pause)));
    for retry in retries {
        assert!(life.begin_kill(clock.at(0), serial));
        assert_eq!(
            life.end_kill(clock.at(0), serial, KillOutcome::Acknowledged),
            retry
        );
    }
}

#[test]
fn a_cancel_that_timed_out_before_it_was_sent_leaves_the_session_open() {
    let (mut life, clock, serial) = cancelling(Safety::ReadOnly);
    assert!(
        life.end_kill(clock.at(5000), serial, KillOutcome::Failed)
            .is_some()
    );
    assert!(matches!(life.directive(), Directive::Drain(_)));
    life.finish(clock.at(5001));
    assert_eq!(life.clearance(), Clearance::Clear);
}

#[test]
fn a_lost_kill_gives_up_a_read_but_waits_for_a_write() {
    for safety in [Safety::ReadOnly, Safety::Writes, Safety::HiddenWrites] {
        let (mut life, clock, serial) = cancelling(safety);
        life.begin_kill(clock.at(0), serial);
        life.end_kill(clock.at(5000), serial, KillOutcome::Unacknowledged);
        let gives_up = matches!(life.directive(), Directive::GiveUp(_));
        assert_eq!(gives_up, safety == Safety::ReadOnly);
        assert_eq!(life.slot(), Some(7));

        life.begin_kill(clock.at(5100), serial);
        life.end_kill(clock.at(5101), serial, KillOutcome::Acknowledged);
        assert_eq!(life.clearance(), Clearance::Never);
    }
}

#[test]
fn a_session_is_out_of_reach_only_at_the_second_try() {
    let (mut life, clock, serial) = cancelling(Safety::ReadOnly);
    for clearance in [Clearance::Clear, Clearance::Never] {
        life.end_kill(clock.at(0), serial, KillOutcome::OutOfReach);
        assert_eq!(life.clearance(), clearance);
    }
}

#[test]
fn a_query_whose_client_and_thread_are_gone_is_lost_after_a_second() {
    for presence in [Presence::Gone, Presence::Idle] {
        let (mut life, clock) = arrived(Arrival::Run(Some(7)));
        life.lose_client();
        assert!(!life.observe(clock.at(100), presence));
        assert!(!life.observe(clock.at(1099), presence));
        assert!(life.observe(clock.at(1100), presence));
        assert!(matches!(life.directive(), Directive::ServerLost));
    }
}

#[test]
fn a_waiting_client_loses_only_a_thread_that_was_seen_and_has_gone() {
    let (mut life, clock) = arrived(Arrival::Run(Some(7)));
    let samples = [Presence::Gone, Presence::Idle, Presence::Working];
    for (second, presence) in (0..).zip(samples.into_iter().flat_map(|it| [it; 3])) {
        assert!(!life.observe(clock.at(second * 1000), presence));
    }
    assert!(!life.observe(clock.at(10_000), Presence::Gone));
    assert!(life.observe(clock.at(11_000), Presence::Gone));
}

#[test]
fn a_held_slot_outlasts_queries_that_need_none_but_not_an_idle_second() {
    let (mut life, clock) = arrived(Arrival::Run(Some(7)));
    let slot = life.finish(clock.at(10)).slot.unwrap();
    life.hold(clock.at(10), slot);
    life.arrive(clock.at(900), Arrival::Run(None));
    life.finish(clock.at(901));
    assert_eq!(life.state(), Some(LiveState::Holding));
    assert_eq!(life.expire_held(clock.at(1009)), None);
    assert_eq!(life.expire_held(clock.at(1010)), Some(7));
    assert_eq!(life.state(), None);
}

#[derive(Clone, Copy, Debug)]
enum Event {
    Arrive {
        waits: bool,
    },
    Grant,
    /// The session finds that it has no connection, or gets one.
    Connection {
        is_there: bool,
    },
    /// A rule, a time limit or the queue's own timeout.
    Stop,
    Disconnect,
    Sample(Presence),
    Tick,
    Reply {
        holds: bool,
    },
    /// The next step of the oldest canceller, or of the newest.
    Canceller {
        newest: bool,
        outcome: KillOutcome,
    },
}

const EVENTS: [Event; 15] = [
    Event::Arrive { waits: false },
    Event::Arrive { waits: true },
    Event::Grant,
    Event::Connection { is_there: false },
    Event::Connection { is_there: true },
    Event::Stop,
    Event::Disconnect,
    Event::Sample(Presence::Gone),
    Event::Tick,
    Event::Reply { holds: false },
    Event::Reply { holds: true },
    Event::Canceller {
        newest: false,
        outcome: KillOutcome::Acknowledged,
    },
    Event::Canceller {
        newest: true,
        outcome: KillOutcome::Acknowledged,
    },
    Event::Canceller {
        newest: true,
        outcome: KillOutcome::Failed,
    },
    Event::Canceller {
        newest: true,
        outcome: KillOutcome::Unacknowledged,
    },
];

#[derive(Clone, Copy, PartialEq)]
enum CancellerStep {
    Assess,
    Send,
    AwaitAnswer,
}

/// The drivers, and what they would have done to the scheduler and the server.
struct World {
    life: Lifecycle<u32>,
    now: Instant,
    /// For each slot, whether it is taken.
    slots: Vec<bool>,
    has_query: bool,
    stops: usize,
    cancellers: Vec<(Serial, CancellerStep)>,
    /// KILLs that may still reach the server, by the query that they are meant for.
    kills: Vec<Serial>,
    was_killed: bool,
}

impl World {
    fn run(events: impl IntoIterator<Item = Event>) {
        let now = Instant::now();
        let mut world = Self {
            life: Lifecycle::new(now),
            now,
            slots: Vec::new(),
            has_query: false,
            stops: 0,
            cancellers: Vec::new(),
            kills: Vec::new(),
            was_killed: false,
        };
        for event in events {
            world.now += Duration::from_millis(400);
            world.apply(event);
            world.check();
        }
        world.apply(Event::Reply { holds: false });
        let held = world.life.take_held();
        world.release(held);
        assert!(!world.slots.contains(&true), "a slot has leaked");
    }

    fn release(&mut self, slot: Option<u32>) {
        if let Some(slot) = slot {
            assert!(mem::take(&mut self.slots[slot as usize]), "released twice");
        }
    }

    fn apply(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Arrive { .. } if self.has_query || self.life.clearance() != Clearance::Clear => {
            }
            Event::Arrive { waits } => {
                let held = self.life.take_held();
                self.release(held);
                let slot = self.slots.len() as u32;
                self.slots.push(true);
                let arrival = if waits {
                    Arrival::Wait(slot)
                } else {
                    Arrival::Run(Some(slot))
                };
                self.life.arrive(now, arrival);
                (self.has_query, self.stops, self.was_killed) = (true, 0, false);
            }
            Event::Grant => self.life.grant(now),
            Event::Connection { is_there: false } => self.life.await_connection(),
            Event::Connection { is_there: true } => self.life.connect(now),
            Event::Stop => {
                let stopping = self.life.stop(&Refusal::KillQuery);
                self.stops += usize::from(stopping.is_some());
                match stopping {
                    Some(Stopping::Dequeue(slot)) => self.release(Some(slot)),
                    Some(Stopping::Cancel(serial)) => {
                        self.cancellers.push((serial, CancellerStep::Assess));
                    }
                    Some(Stopping::Refuse) | None => {}
                }
            }
            Event::Disconnect => self.life.lose_client(),
            Event::Sample(presence) => _ = self.life.observe(now, presence),
            Event::Tick => {
                let expired = self.life.expire_held(now);
                self.release(expired);
            }
            Event::Reply { .. } if !self.has_query => {}
            Event::Reply { holds } => {
                let finished = self.life.finish(now);
                let first_kill = finished.stopped.and_then(|stopped| stopped.first_kill);
                assert_eq!(
                    first_kill.is_some(),
                    self.was_killed,
                    "a KILL goes unreported"
                );
                match finished.slot {
                    Some(slot) if holds => self.life.hold(now, slot),
                    slot => self.release(slot),
                }
                self.has_query = false;
            }
            Event::Canceller { newest, outcome } => {
                if let Some(last) = self.cancellers.len().checked_sub(1) {
                    self.step_canceller(if newest { last } else { 0 }, outcome);
                }
            }
        }
    }

    fn step_canceller(&mut self, index: usize, outcome: KillOutcome) {
        let (now, (serial, step)) = (self.now, self.cancellers[index]);
        let retry = |at: Option<Instant>| at.map(|_| CancellerStep::Send);
        let next = match step {
            CancellerStep::Assess => {
                let is_wanted = self.life.assess(serial, Safety::ReadOnly);
                is_wanted.then_some(CancellerStep::Send)
            }
            CancellerStep::Send
                if outcome != KillOutcome::Failed && self.life.begin_kill(now, serial) =>
            {
                self.kills.push(serial);
                self.was_killed = true;
                Some(CancellerStep::AwaitAnswer)
            }
            CancellerStep::Send => retry(self.life.end_kill(now, serial, KillOutcome::Failed)),
            CancellerStep::AwaitAnswer => {
                if outcome != KillOutcome::Unacknowledged {
                    self.kills.pop();
                }
                retry(self.life.end_kill(now, serial, outcome))
            }
        };
        match next {
            Some(step) => self.cancellers[index].1 = step,
            None => _ = self.cancellers.remove(index),
        }
    }

    fn check(&self) {
        assert!(self.stops <= 1, "a query was stopped twice");
        let is_for_another = |serial: &Serial| *serial != self.life.serial();
        assert!(
            !self.kills.iter().any(is_for_another),
            "a KILL can hit the next query"
        );
        assert_eq!(
            self.life.clearance() == Clearance::Clear,
            self.kills.is_empty()
        );
        if self.life.started().is_some() {
            let slot = self.life.slot().unwrap();
            assert!(self.slots[slot as usize], "a query runs without its slot");
        }
    }
}

#[test]
fn no_order_of_five_events_leaks_a_slot_or_lets_a_kill_stray() {
    let count = EVENTS.len();
    for arrival in &EVENTS[..2] {
        for order in 0..count.pow(5) {
            let events = (0..5).map(|place| EVENTS[order / count.pow(place) % count]);
            World::run([*arrival].into_iter().chain(events));
        }
    }
}

proptest! {
    #[test]
    fn nor_does_any_long_order(events in prop::collection::vec(prop::sample::select(&EVENTS[..]), 0..200)) {
        World::run(events);
    }
}
