//! The clock and the verdicts, on simulated servers and simulated time.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::fitness::{LeftOut, Topology};
use super::history::{History, KEPT};
use super::position::{Identity, Position};
use super::progress::{Freshness, Progress, Reading};
use super::setup::{Channel, Setup};
use crate::sql::Flavor;

fn mysql(text: &str) -> Position {
    Position::parse(Flavor::MySql, text).unwrap()
}

fn mariadb(text: &str) -> Position {
    Position::parse(Flavor::MariaDb, text).unwrap()
}

fn identity(id: &str) -> Identity {
    Identity {
        id: id.into(),
        domain: 0,
    }
}

#[test]
fn a_gtid_set_contains_what_its_ranges_cover_under_the_same_tag() {
    let set = mysql("aa:1-5:7-9:blue:1-3:red:4,\nbb:2");
    for part in ["", "aa:1-5", "AA:2:8-9", "aa:blue:2,bb:2", "aa:red:4"] {
        assert!(set.contains(&mysql(part)), "{part}");
    }
    for more in [
        "aa:6",
        "aa:5-7",
        "aa:blue:4",
        "aa:red:1",
        "bb:blue:2",
        "cc:1",
    ] {
        assert!(!set.contains(&mysql(more)), "{more}");
    }
    assert_eq!(mysql("aa:4-6:1-3,aa:5-8"), mysql("aa:1-8"));
}

#[test]
fn a_mariadb_position_must_reach_every_domain() {
    let position = mariadb("0-1-100,7-2-5");
    for part in ["", "0-1-100", "7-2-5,0-3-99"] {
        assert!(position.contains(&mariadb(part)), "{part}");
    }
    for more in ["0-1-101", "0-2-100", "0-1-1,7-2-6", "3-1-1"] {
        assert!(!position.contains(&mariadb(more)), "{more}");
    }
}

#[test]
fn only_what_could_pass_for_the_primarys_puts_a_replica_ahead() {
    let ahead = |replica, primary| mysql(replica).exceeds(&mysql(primary), &identity("aa"));
    assert!(ahead("aa:1-6", "aa:1-5") && ahead("aa:1", "") && ahead("aa:t:1", "aa:1"));
    assert!(ahead("bb:1-9", "aa:1,bb:1-8"), "lost in a failover");
    assert!(!ahead("aa:1-4,cc:1-9", "aa:1-5"));
    let ahead = |replica, primary| mariadb(replica).exceeds(&mariadb(primary), &identity("1"));
    assert!(ahead("0-1-6", "0-1-5") && ahead("0-1-1", "") && ahead("0-2-5", "0-1-5"));
    assert!(!ahead("0-1-4,9-9-9", "0-1-5"));
}

/// The transactions 1 to `last` of the primary.
fn upto(last: u64) -> Position {
    match last {
        0 => mysql(""),
        _ => mysql(&format!("aa:1-{last}")),
    }
}

/// Each step takes a millisecond.
struct Clock {
    now: Instant,
    history: History,
    progress: Progress,
}

impl Clock {
    fn new() -> Self {
        Self {
            now: Instant::now(),
            history: History::default(),
            progress: Progress::default(),
        }
    }

    fn sample(&mut self, last: u64) -> Freshness {
        self.now += Duration::from_millis(1);
        if self.history.push(self.now, upto(last)) {
            self.progress.withdraw();
        }
        self.progress.update(&self.history, &identity("aa"))
    }

    fn read(&mut self, last: u64) -> Freshness {
        self.now += Duration::from_millis(1);
        self.progress.read(Reading {
            position: upto(last),
            began: self.now,
            ended: self.now,
        });
        self.progress.update(&self.history, &identity("aa"))
    }
}

fn as_of(freshness: Freshness) -> Option<Instant> {
    match freshness {
        Freshness::Following { as_of, .. } => as_of,
        _ => None,
    }
}

#[test]
fn an_idle_primary_keeps_a_stopped_replica_fresh_and_a_write_starts_its_lag() {
    let mut clock = Clock::new();
    clock.sample(5);
    clock.read(5);
    clock.now += Duration::from_secs(60);
    assert_eq!(as_of(clock.sample(5)), Some(clock.now));
    let idle = clock.now;
    clock.sample(6);
    clock.now += Duration::from_secs(3);
    let expected = Freshness::Following {
        as_of: Some(idle),
        lag_from: idle,
        behind: Duration::from_millis(3001),
    };
    assert_eq!(clock.read(5), expected);
}

#[test]
fn a_replica_that_goes_back_loses_its_freshness() {
    let mut clock = Clock::new();
    clock.sample(5);
    let first = clock.now;
    clock.sample(9);
    assert!(as_of(clock.read(9)) > Some(first));
    assert_eq!(as_of(clock.read(6)), Some(first));
    let Freshness::Following {
        as_of, lag_from, ..
    } = clock.read(0)
    else {
        panic!("it still follows");
    };
    assert_eq!((as_of, lag_from), (None, first));
}

#[test]
fn numbers_that_a_primary_gives_out_again_do_not_make_a_replica_fresh() {
    let mut clock = Clock::new();
    clock.sample(90);
    clock.read(100);
    // It crashes, and comes back with 95.
    clock.progress.distrust();
    assert_eq!(clock.sample(95), Freshness::Ahead);
    assert_eq!(clock.sample(100), Freshness::Ahead);
    assert_eq!(clock.read(100), Freshness::Ahead);
    clock.progress.lose();
    assert_eq!(clock.read(100), Freshness::Ahead);
    let rebuilt = clock.read(95);
    assert!(as_of(rebuilt).is_some(), "{rebuilt:?}");
}

#[test]
fn a_commit_in_flight_holds_freshness_and_a_stalled_one_leaves_the_replica_out() {
    let mut clock = Clock::new();
    clock.sample(5);
    clock.read(5);
    let before = as_of(clock.read(6));
    assert_eq!(as_of(clock.sample(5)), before);
    clock.now += Duration::from_secs(2);
    assert_eq!(clock.sample(5), Freshness::Ahead);
    assert_eq!(as_of(clock.sample(6)), Some(clock.now));
}

#[test]
fn an_hour_of_samples_fits_in_bounded_memory_and_tells_every_lag_closely() {
    let (start, mut history) = (Instant::now(), History::default());
    let at = |sample: u64| start + Duration::from_millis(100 * sample);
    (1..=36_000).for_each(|sample| _ = history.push(at(sample), upto(sample)));
    for behind in [0, 1, 10, 50, 600, 6_000, 35_999] {
        let (contained, lacked) = history.split(&upto(36_000 - behind));
        assert_eq!(contained.len() + lacked.len(), KEPT);
        let told = (at(36_000) - contained.last().unwrap().last).as_millis() as u64 / 100;
        assert!(
            (behind..=behind + behind / 8).contains(&told),
            "{behind}: {told}"
        );
    }
}

fn set_of(transactions: &BTreeSet<(usize, u64)>) -> Position {
    let sources = ["aa", "aa:tag", "bb"];
    let items = transactions
        .iter()
        .map(|(source, n)| format!("{}:{n}", sources[*source]));
    mysql(&items.collect::<Vec<_>>().join(","))
}

proptest! {
    #[test]
    fn containment_is_that_of_the_sets_of_transactions(
        a in prop::collection::btree_set((0..3usize, 1..9u64), 0..40),
        b in prop::collection::btree_set((0..3usize, 1..9u64), 0..5),
    ) {
        prop_assert_eq!(set_of(&a).contains(&set_of(&b)), a.is_superset(&b));
    }

    #[test]
    fn no_text_panics_the_parser(text in "[a1-9:, -]{0,30}|\\PC*") {
        for flavor in [Flavor::MySql, Flavor::MariaDb] {
            if let Ok(position) = Position::parse(flavor, &text) {
                prop_assert!(position.contains(&position));
            }
        }
    }

    #[test]
    fn a_replica_has_every_commit_from_before_the_time_as_of_which_it_is_fresh(
        steps in prop::collection::vec((0..12u8, 0..100u64), 0..2000),
    ) {
        let (mut clock, mut commits) = (Clock::new(), Vec::new());
        let (mut applied, mut seen) = (0, 0);
        for (step, amount) in steps {
            clock.now += Duration::from_millis(amount);
            let written = commits.len() as u64;
            let freshness = match step {
                0..4 => { commits.push(clock.now); continue }
                4 => { applied = written.min(applied + amount); continue }
                5 if amount < 5 => { applied /= 2; continue }
                5 if amount < 10 => { clock.progress.lose(); continue }
                5 => { clock.progress.distrust(); continue }
                6..10 => clock.sample(written),
                _ => { seen = applied; clock.read(applied) }
            };
            prop_assert_ne!(freshness, Freshness::Ahead);
            if let Some(as_of) = as_of(freshness) {
                prop_assert!(commits.partition_point(|at| *at < as_of) as u64 <= seen);
            }
        }
        let written = commits.len() as u64;
        clock.read(written);
        prop_assert_eq!(as_of(clock.sample(written)), Some(clock.now));
    }
}

fn server(id: &str, source: Option<&str>) -> Setup {
    let channel = source.map(|id| Channel {
        source: Some(id.into()),
        filter: None,
    });
    Setup {
        flavor: Flavor::MySql,
        identity: identity(id),
        server_id: "1".into(),
        has_gtids: true,
        has_binary_log: true,
        is_read_only: source.is_some(),
        log_filter: Ok(None),
        channels: Ok(channel.into_iter().collect()),
    }
}

#[test]
fn a_chained_replica_is_read_only_through_a_known_and_unfiltered_relay() {
    let (primary, leaf) = (server("aa", None), server("cc", Some("bb")));
    let verdict = |relay: &Setup| {
        let replicas = vec![("relay", relay), ("leaf", &leaf)];
        let topology = Topology {
            primary: &primary,
            replicas,
        };
        topology.check_measurable(&leaf, &upto(1))?;
        topology.check_readable(&leaf)
    };
    assert_eq!(verdict(&server("bb", Some("aa"))), Ok(()));
    assert_eq!(
        verdict(&server("dd", Some("aa"))),
        Err(LeftOut::UnknownSource("bb".into()))
    );
    assert!(verdict(&server("bb", Some("cc"))).is_err(), "a ring");
    assert!(verdict(&server("bb", None)).is_err(), "detached");
    let filtered = Setup {
        log_filter: Ok(Some("binlog_do_db".into())),
        ..server("bb", Some("aa"))
    };
    let why = verdict(&filtered).unwrap_err().to_string();
    assert!(
        why.starts_with("replica 'relay' has the filter binlog_do_db"),
        "{why}"
    );
}
