//! Telling long queries from short ones, and trying those that are not known.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::groups::protection::forecast::{self, Forecast};
use crate::groups::protection::gauge::Gauge;
use crate::groups::protection::trials::{Standing, Trials};
use crate::groups::protection::{Case, Conduct, Sender, Timing, Triage};
use crate::groups::tests::world::{Sent, ms};
use crate::sql::Dialect;
use crate::workload::Run;

const LONG: Duration = Duration::from_millis(100);

fn remember(sent: &Sent, runs: usize, millis: u64) {
    let run = Run {
        executed: ms(millis),
        ..Run::default()
    };
    (0..runs).for_each(|_| sent.pattern.record(Instant::now(), &sent.client, run));
}

/// A triage with no server behind it.
struct Desk {
    triage: Triage,
    conduct: Mutex<Conduct>,
    session: u32,
    now: Instant,
}

impl Desk {
    fn new() -> Self {
        let now = Instant::now();
        Self {
            triage: Triage::new(now),
            conduct: Mutex::default(),
            session: 1,
            now,
        }
    }

    fn sender(&self) -> Sender<'_> {
        Sender {
            session: self.session,
            conduct: &self.conduct,
            sql: b"SELECT a FROM t WHERE b = ?",
            dialect: Dialect::default(),
        }
    }

    /// The packet's case, and whether it goes to the lane.
    fn place(&self, packet: &[&Sent], holds_locks: bool) -> (Case, bool) {
        let mut case = self
            .triage
            .open(packet.iter().map(|it| &it.pattern), LONG)
            .unwrap();
        let is_in_lane = self
            .triage
            .place(self.now, &mut case, holds_locks, self.sender());
        (case, is_in_lane)
    }

    fn end(&mut self, mut case: Case, millis: u64) {
        let timing = Timing {
            started: self.now,
            worked: ms(millis),
        };
        self.now += timing.worked;
        self.triage
            .finish(self.now, &mut case, timing, false, true, self.sender());
    }

    fn run(&mut self, packet: &[&Sent], runs: usize, millis: u64) {
        (0..runs).for_each(|_| self.end(self.place(packet, false).0, millis));
    }

    fn after(&mut self, sent: &Sent, runs: usize, millis: u64) -> Forecast {
        self.run(&[sent], runs, millis);
        forecast::of_pattern(&sent.pattern, self.now, LONG)
    }

    /// Those of 24 at once that start outside the lane.
    fn burst(&self, packet: &[&Sent]) -> Vec<Case> {
        let placed = (0..24).map(|_| self.place(packet, false));
        placed
            .filter(|(_, is_in_lane)| !is_in_lane)
            .map(|(case, _)| case)
            .collect()
    }
}

#[test]
fn a_pattern_is_known_from_its_first_run_or_from_saved_history() {
    let mut desk = Desk::new();
    assert_eq!(desk.after(&Sent::by("ann"), 0, 0), Forecast::New);
    for (millis, forecast) in [(1, Forecast::Short), (900, Forecast::Long)] {
        assert_eq!(desk.after(&Sent::by("ann"), 1, millis), forecast);
        let restored = Sent::by("ann");
        remember(&restored, 1, millis);
        assert_eq!(desk.after(&restored, 0, 0), forecast);
    }
}

#[test]
fn one_long_run_earns_another_trial_and_two_do_not() {
    for (runs, forecast) in [(1, Forecast::Uncertain), (2, Forecast::Long)] {
        let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
        desk.after(&sent, runs, 900);
        desk.now += ms(2000);
        assert_eq!(desk.after(&sent, 0, 0), forecast);
    }
}

#[test]
fn a_pattern_that_has_become_cheap_leaves_the_lane_after_one_run() {
    let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
    assert_eq!(desk.after(&sent, 1000, 900), Forecast::Long);
    assert_eq!(
        [desk.after(&sent, 1, 1), desk.after(&sent, 23, 1)],
        [Forecast::Uncertain, Forecast::Short]
    );
}

#[test]
fn one_quick_failure_does_not_clear_a_long_history() {
    let (mut desk, restored) = (Desk::new(), Sent::by("ann"));
    remember(&restored, 100, 900);
    assert_eq!(
        [desk.after(&restored, 1, 1), desk.after(&restored, 2, 900)],
        [Forecast::Uncertain, Forecast::Long]
    );
}

#[test]
fn a_stall_does_not_condemn_a_pattern_that_is_short_as_a_rule() {
    let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
    desk.after(&sent, 1000, 1);
    assert_eq!(
        [desk.after(&sent, 12, 150), desk.after(&sent, 1, 1)],
        [Forecast::Deferred, Forecast::Short]
    );
    assert_eq!(desk.after(&sent, 50, 900), Forecast::Long);
}

#[test]
fn a_short_pattern_may_run_twice_as_many_at_once_as_it_has_shown_it_can() {
    let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
    desk.after(&sent, 200, 1);
    let rounds = [(); 4].map(|()| {
        desk.burst(&[&sent])
            .into_iter()
            .map(|case| desk.end(case, 1))
            .count()
    });
    assert_eq!(rounds, [4, 8, 16, 24]);
}

#[test]
fn neither_short_writes_nor_a_lock_holders_short_reads_are_deferred() {
    let (mut desk, read) = (Desk::new(), Sent::by("ann"));
    let write = Sent::by("ann").pattern("", 2, "UPDATE t SET a = ?");
    desk.after(&write, 1, 1);
    desk.after(&read, 1, 1);
    assert_eq!(desk.burst(&[&write]).len(), 24);
    let _running = desk.burst(&[&read]);
    assert_eq!(
        [false, true].map(|holds_locks| desk.place(&[&read], holds_locks).1),
        [true, false]
    );
}

#[test]
fn a_query_that_never_ran_gives_back_what_it_held() {
    let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
    assert_eq!([(); 2].map(|()| desk.burst(&[&sent]).len()), [1, 1]);
    desk.after(&sent, 1, 1);
    assert_eq!([(); 2].map(|()| desk.burst(&[&sent]).len()), [4, 4]);
}

#[test]
fn a_packet_is_learnt_like_a_statement_and_its_cheap_statements_are_not_blamed() {
    let (mut desk, report) = (Desk::new(), Sent::by("ann"));
    let lookup = Sent::by("ann").pattern("", 2, "SELECT b FROM t");
    let packet = [&report, &lookup];
    desk.run(&packet, 1, 1);
    assert_eq!(desk.burst(&packet).len(), 4);
    desk.run(&packet, 2, 900);
    assert_eq!(desk.burst(&packet).len(), 0);
    assert_eq!(desk.after(&lookup, 0, 0), Forecast::Short);
}

#[test]
fn a_pattern_that_was_quick_once_gets_no_trials_beside_four_escapes() {
    let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
    desk.run(&[&sent], 1, 1);
    let mut escaped = desk.burst(&[&sent]);
    let timing = Timing {
        started: desk.now,
        worked: ms(200),
    };
    desk.now += timing.worked;
    for case in &mut escaped {
        assert!(
            desk.triage
                .follow(desk.now, case, timing, true, desk.sender())
        );
    }
    assert_eq!((escaped.len(), desk.burst(&[&sent]).len()), (4, 0));
}

#[test]
fn a_new_packet_is_as_long_as_its_longest_statement() {
    let mut desk = Desk::new();
    let [a, b, report] = [1, 2, 3].map(|hash| Sent::by("ann").pattern("", hash, "SELECT a FROM t"));
    for (sent, millis) in [(&a, 1), (&b, 1), (&report, 900)] {
        desk.after(sent, 2, millis);
    }
    assert_eq!(
        [
            desk.burst(&[&a, &b]).len(),
            desk.burst(&[&a, &report]).len()
        ],
        [4, 0]
    );
}

#[test]
fn where_no_literal_tells_slow_runs_apart_their_session_does() {
    let (mut desk, sent) = (Desk::new(), Sent::by("ann"));
    for _ in 0..2 {
        for (session, runs, millis) in [(1, 10, 1), (2, 1, 900)] {
            desk.session = session;
            desk.run(&[&sent], runs, millis);
        }
    }
    let is_in_lane = [1, 2].map(|session| {
        desk.session = session;
        desk.place(&[&sent], false).1
    });
    assert_eq!(is_in_lane, [false, true]);
}

fn record(gauge: &Gauge, sent: &Sent, runs: usize, millis: u64) {
    let (pattern, takes_locks) = (&sent.pattern, sent.pattern.shape().takes_locks);
    (0..runs).for_each(|_| {
        gauge.record(
            pattern,
            &mut pattern.pace().baseline,
            takes_locks,
            ms(millis),
        )
    });
}

/// The time from which a run is long, once a busy pattern of 10 ms has taken `millis` for 20 seconds.
fn threshold_under_load(millis: u64, running: u32) -> u128 {
    let (sent, mut now) = (Sent::by("ann"), Instant::now());
    let gauge = Gauge::new(now);
    remember(&sent, 100, 10);
    for _ in 0..200 {
        record(&gauge, &sent, 50, millis);
        now += ms(100);
        gauge.read(now, true, running);
    }
    gauge.stretched(LONG).as_millis()
}

#[test]
fn overload_raises_the_time_from_which_a_run_is_long() {
    assert!((100..=105).contains(&threshold_under_load(10, 2)));
    assert!((700..=1000).contains(&threshold_under_load(100, 20)));
}

#[test]
fn a_pattern_that_is_slow_on_an_idle_server_cannot_plead_overload() {
    assert_eq!(threshold_under_load(100, 1), 100);
}

#[test]
fn writes_that_wait_for_each_other_are_not_heard_beside_reads() {
    let (read, write) = (
        Sent::by("ann"),
        Sent::by("ann").pattern("", 2, "UPDATE t SET a = ?"),
    );
    let gauge = Gauge::new(Instant::now());
    let slowness = |reads| {
        record(&gauge, &read, reads, 1);
        record(&gauge, &write, 100, 8);
        gauge
            .read(Instant::now(), false, 4)
            .slowness()
            .unwrap()
            .round()
    };
    remember(&read, 100, 1);
    remember(&write, 100, 1);
    assert_eq!([slowness(30), slowness(0)], [1.0, 8.0]);
}

fn fill(trials: &mut Trials, now: Instant, standing: Standing) -> usize {
    std::iter::from_fn(|| trials.begin(now, standing).then_some(())).count()
}

#[test]
fn places_double_while_a_crowd_proves_short_and_go_with_it() {
    let mut now = Instant::now();
    let mut trials = Trials::new(now);
    let mut running = fill(&mut trials, now, Standing::Stranger);
    let mut rounds = Vec::new();
    for _ in 0..5 {
        rounds.push(running);
        now += ms(1);
        running = (0..running)
            .map(|_| (trials.pass(now), fill(&mut trials, now, Standing::Stranger)).1)
            .sum();
    }
    assert_eq!(rounds, [2, 4, 8, 16, 32]);
    (0..running).for_each(|_| _ = trials.pass(now));
    assert_eq!(fill(&mut trials, now + ms(1000), Standing::Stranger), 2);
}

#[test]
fn an_endless_line_of_heavy_strangers_is_tried_ever_more_seldom() {
    let start = Instant::now();
    let mut trials = Trials::new(start);
    let mut tried_at = Vec::new();
    for second in 0..45 {
        let now = start + ms(1000 * second);
        for _ in 0..fill(&mut trials, now, Standing::Stranger) {
            trials.escape();
            trials.recover(now, Standing::Stranger);
            tried_at.push(second);
        }
    }
    assert_eq!(tried_at, [0, 0, 2, 4, 10, 20, 26, 36, 42]);
}

#[test]
fn escaped_queries_keep_their_places_and_leave_the_last_to_better_standing() {
    let mut now = Instant::now();
    let mut trials = Trials::new(now);
    let taken = [
        Standing::Stranger,
        Standing::Stranger,
        Standing::Likely,
        Standing::Proven,
        Standing::Proven,
    ]
    .map(|standing| {
        now += ms(3_600_000);
        (0..fill(&mut trials, now, standing))
            .map(|_| trials.escape())
            .count()
    });
    assert_eq!(taken, [2, 0, 1, 1, 0]);
}
