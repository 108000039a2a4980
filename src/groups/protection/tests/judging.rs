//! Telling long patterns from short ones, and trying those that are not known.

use std::time::{Duration, Instant};

use crate::groups::protection::{Gauge, Length, Trials};
use crate::groups::tests::world::{Sent, ms};
use crate::workload::Run;

const LONG: Duration = Duration::from_millis(100);

fn remember(sent: &Sent, runs: usize, millis: u64) {
    for _ in 0..runs {
        sent.pattern.record(
            Instant::now(),
            &sent.client,
            Run {
                executed: ms(millis),
                ..Run::default()
            },
        );
    }
}

fn after(sent: &Sent, runs: usize, millis: u64) -> Length {
    for _ in 0..runs {
        Length::note(&sent.pattern, LONG, ms(millis) >= LONG);
        remember(sent, 1, millis);
    }
    Length::of(&sent.pattern, LONG)
}

#[test]
fn a_pattern_is_known_from_its_first_run_or_from_saved_history() {
    assert_eq!(after(&Sent::by("ann"), 0, 0), Length::Unknown);
    for (millis, length) in [(1, Length::Short), (900, Length::Long)] {
        assert_eq!(after(&Sent::by("ann"), 1, millis), length);
        let restored = Sent::by("ann");
        remember(&restored, 1, millis);
        assert_eq!(after(&restored, 0, 0), length);
    }
}

#[test]
fn a_pattern_that_has_become_cheap_leaves_the_lane_after_one_run() {
    let sent = Sent::by("ann");
    assert_eq!(after(&sent, 1000, 900), Length::Long);
    assert_eq!(
        [after(&sent, 1, 1), after(&sent, 29, 1)],
        [Length::Unknown, Length::Short]
    );
}

#[test]
fn one_quick_failure_does_not_clear_a_long_history() {
    let restored = Sent::by("ann");
    remember(&restored, 100, 900);
    assert_eq!(
        [after(&restored, 1, 1), after(&restored, 1, 900)],
        [Length::Unknown, Length::Long]
    );
}

#[test]
fn a_stall_does_not_condemn_a_pattern_that_is_short_as_a_rule() {
    let sent = Sent::by("ann");
    after(&sent, 1000, 1);
    assert_eq!(
        [after(&sent, 2, 900), after(&sent, 50, 900)],
        [Length::Short, Length::Troubled]
    );
    assert_eq!(after(&sent, 30, 1), Length::Short);
}

/// The time from which a run is long, once a pattern of 30 ms has taken `millis` for 20 seconds.
fn threshold_under_load(millis: u64, running: u32) -> u128 {
    let (sent, mut now) = (Sent::by("ann"), Instant::now());
    let mut gauge = Gauge::new(now);
    remember(&sent, 100, 30);
    for _ in 0..200 {
        gauge.record(&sent.pattern, ms(millis));
        now += ms(100);
        gauge.read(now, true, running);
    }
    gauge.stretched(LONG).as_millis()
}

#[test]
fn overload_raises_the_time_from_which_a_run_is_long() {
    assert_eq!(threshold_under_load(30, 2), 100);
    assert!((800..=1000).contains(&threshold_under_load(300, 20)));
}

#[test]
fn a_pattern_that_is_slow_on_an_idle_server_cannot_plead_overload() {
    assert_eq!(threshold_under_load(300, 1), 100);
}

#[test]
fn writes_that_wait_for_each_other_are_not_heard_beside_reads() {
    let (read, write) = (
        Sent::by("ann"),
        Sent::by("ann").pattern("", 2, "UPDATE t SET a = ?"),
    );
    let mut gauge = Gauge::new(Instant::now());
    let mut slowness = |reads| {
        (0..reads).for_each(|_| gauge.record(&read.pattern, ms(1)));
        (0..100).for_each(|_| gauge.record(&write.pattern, ms(8)));
        gauge
            .read(Instant::now(), false, 4)
            .slowness()
            .unwrap()
            .0
            .round()
    };
    remember(&read, 100, 1);
    remember(&write, 100, 1);
    assert_eq!([slowness(30), slowness(0)], [1.0, 8.0]);
}

fn fill(trials: &mut Trials, now: Instant) -> usize {
    std::iter::from_fn(|| trials.begin(now).then_some(())).count()
}

#[test]
fn places_double_while_a_crowd_proves_short_and_go_with_it() {
    let mut now = Instant::now();
    let mut trials = Trials::untrusted(now);
    let mut running = fill(&mut trials, now);
    let mut rounds = Vec::new();
    for _ in 0..5 {
        rounds.push(running);
        now += ms(1);
        running = (0..running)
            .map(|_| (trials.end(now, Some(false)), fill(&mut trials, now)).1)
            .sum();
    }
    assert_eq!(rounds, [2, 4, 8, 16, 32]);
    (0..running).for_each(|_| trials.end(now, Some(false)));
    assert_eq!(fill(&mut trials, now + ms(1000)), 2);
}

#[test]
fn an_endless_line_of_heavy_strangers_is_tried_ever_more_seldom() {
    let start = Instant::now();
    let mut trials = Trials::untrusted(start);
    let mut tried_at = Vec::new();
    for second in 0..45 {
        let now = start + ms(1000 * second);
        for _ in 0..fill(&mut trials, now) {
            trials.end(now, Some(true));
            tried_at.push(second);
        }
    }
    assert_eq!(tried_at, [0, 0, 2, 4, 10, 20, 26, 36, 42]);
}

#[test]
fn one_long_stranger_leaves_the_other_place_open() {
    let now = Instant::now();
    let mut trials = Trials::trusted(now);
    assert!(trials.begin(now));
    trials.end(now, Some(true));
    assert_eq!(fill(&mut trials, now), 1);
}
