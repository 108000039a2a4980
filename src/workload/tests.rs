use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::*;
use crate::sql::{Class, PatternHash};

const DAY: Duration = Duration::from_secs(24 * 3600);
const MIB: usize = 1 << 20;

fn client(user: &str, host: u8) -> Arc<Client> {
    Arc::new(Client::new(user, Ipv4Addr::new(10, 0, 0, host).into()))
}

fn numbered(patterns: &Patterns, number: i64) -> Arc<Pattern> {
    let text = format!("SELECT c{number} FROM t");
    patterns.get("shop", PatternHash(number), text.as_bytes())
}

fn run(micros: u64) -> Run {
    Run {
        executed: Duration::from_micros(micros),
        ..Run::default()
    }
}

fn execution(pattern: &Pattern, stat: Stat) -> Option<u64> {
    pattern.figure(Measure::ExecutionTime, stat)
}

#[test]
fn percentiles_are_within_two_percent_after_every_run() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    let mut random = fastrand::Rng::with_seed(1);
    for bits in [3, 12, 30, 53] {
        let pattern = numbered(&patterns, bits);
        let mut values: Vec<u64> = Vec::new();
        for _ in 0..2000 {
            let value = random.u64(..1 << bits) >> random.i64(0..bits);
            pattern.record(now, &ann, run(value));
            values.insert(values.partition_point(|&it| it < value), value);
            let stats = [Stat::P50, Stat::P90, Stat::P95, Stat::P99, Stat::Max];
            let (stat, percent) = random
                .choice(Vec::from_iter(stats.into_iter().zip([50, 90, 95, 99, 100])))
                .unwrap();
            let exact = values[(values.len() * percent).div_ceil(100) - 1];
            let figure = execution(&pattern, stat).unwrap();
            assert!(
                figure.abs_diff(exact) <= exact / 50,
                "{stat:?}: {figure} for {exact}"
            );
        }
        let mean = values.iter().sum::<u64>() / 2000;
        assert_eq!(execution(&pattern, Stat::Avg), Some(mean));
    }
}

#[test]
fn response_time_includes_the_wait_and_unsampled_memory_is_unknown() {
    let pattern = numbered(&Patterns::new(MIB), 1);
    assert_eq!(execution(&pattern, Stat::P50), None);
    let waited = Run {
        queued: Duration::from_micros(700),
        rows: u64::MAX,
        ..run(300)
    };
    pattern.record(Instant::now(), &client("ann", 1), waited);
    assert_eq!(pattern.figure(Measure::ResponseTime, Stat::Max), Some(1000));
    assert_eq!(execution(&pattern, Stat::Max), Some(300));
    assert_eq!(pattern.figure(Measure::PeakMemory, Stat::Max), None);
    assert!(pattern.figure(Measure::ResultRows, Stat::P50) > Some(u64::MAX / 50 * 49));
}

#[test]
fn a_run_counts_for_at_least_one_day_and_at_most_two() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    let pattern = numbered(&patterns, 1);
    pattern.record(now, &ann, run(9000));
    pattern.record(now + DAY, &ann, run(10));
    assert_eq!(
        (pattern.count(), execution(&pattern, Stat::Max)),
        (2, Some(9000))
    );
    patterns.age(now + 2 * DAY);
    assert_eq!(
        (pattern.count(), execution(&pattern, Stat::P99)),
        (1, Some(10))
    );
    patterns.age(now + 3 * DAY);
    assert_eq!((pattern.count(), execution(&pattern, Stat::P99)), (0, None));
    assert!(pattern.senders().is_empty());
}

#[test]
fn refusals_are_not_runs_and_recent_time_halves_each_minute() {
    let (pattern, ann, now) = (
        numbered(&Patterns::new(MIB), 1),
        client("ann", 1),
        Instant::now(),
    );
    pattern.record_refusal(now, &ann);
    pattern.record(
        now,
        &ann,
        Run {
            killed: true,
            ..run(8000)
        },
    );
    let expected = Summary {
        count: 1,
        refusals: 1,
        kills: 1,
        total_time: Duration::from_millis(8),
        recent_time: Duration::from_millis(1),
    };
    assert_eq!(pattern.summary(now + Duration::from_secs(180)), expected);
    assert_eq!(pattern.senders(), [(ann, 2)]);
}

#[test]
fn a_user_with_many_hosts_does_not_hide_another_user() {
    let (pattern, now) = (numbered(&Patterns::new(MIB), 1), Instant::now());
    pattern.record(now, &client("ann", 1), run(1));
    for host in 0..100 {
        pattern.record(now + Duration::from_secs(600), &client("app", host), run(1));
    }
    let senders = pattern.senders();
    assert_eq!(senders.len(), 16);
    assert!(senders.contains(&(client("ann", 1), 1)));
}

#[test]
fn history_is_per_database_and_a_reset_clears_it_in_all() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    let (shop, other) = (numbered(&patterns, 1), numbered(&patterns, 2));
    let blog = patterns.get("blog", PatternHash(1), b"SELECT c1 FROM t");
    for pattern in [&shop, &shop, &blog, &other] {
        pattern.record(now, &ann, run(1));
    }
    assert_eq!([shop.count(), blog.count(), other.count()], [2, 1, 1]);
    assert_eq!(patterns.reset(now, PatternHash(1)), 2);
    assert_eq!([shop.count(), blog.count(), other.count()], [0, 0, 1]);
}

#[test]
fn a_flood_of_one_off_or_twice_run_statements_does_not_erase_known_ones() {
    for runs in [1, 2] {
        let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
        for number in 0..480 {
            (0..5).for_each(|_| numbered(&patterns, number).record(now, &ann, run(100)));
        }
        numbered(&patterns, 480).record(now, &ann, run(60_000_000));
        let still_running = numbered(&patterns, 481);
        for number in 1000..20_000 {
            (0..runs).for_each(|_| numbered(&patterns, number).record(now, &ann, run(100)));
            assert!(patterns.bytes() <= MIB);
        }
        let lost = (0..=481).filter(|&number| !patterns.contains("shop", PatternHash(number)));
        assert_eq!(lost.count(), 0);
        assert!(!still_running.is_retired());
    }
}

#[test]
fn neither_a_vast_pattern_nor_a_vast_packet_erases_known_ones() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    for number in 0..300 {
        (0..5).for_each(|_| numbered(&patterns, number).record(now, &ann, run(100)));
    }
    let naming = |tables: i64, hash| {
        let names: String = (0..tables).map(|index| format!(", t{index}")).collect();
        let text = format!("SELECT c{hash} FROM t{names}");
        let pattern = patterns.get("shop", PatternHash(hash), text.as_bytes());
        assert_eq!(pattern.shape().tables.len() as i64, tables + 1);
    };
    naming(20_000, 999);
    (1000..1200).for_each(|hash| naming(500, hash));
    let packet: Vec<_> = (2000..9000).map(|it| numbered(&patterns, it)).collect();
    drop(packet);
    assert!((0..300).all(|number| patterns.contains("shop", PatternHash(number))));
    assert!(patterns.bytes() <= MIB);
}

#[test]
fn a_long_first_run_is_remembered_although_the_table_turned_over_meanwhile() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    let flood = |numbers: std::ops::Range<i64>| {
        for number in numbers {
            (0..5).for_each(|_| numbered(&patterns, number).record(now, &ann, run(100)));
        }
    };
    flood(1..2000);
    let report = numbered(&patterns, 0);
    flood(2000..4000);
    assert!(report.is_retired());
    patterns.record(&report, now, &ann, run(60_000_000));
    flood(4000..6000);
    assert_eq!(numbered(&patterns, 0).count(), 1);
}

/// The text must never be made again: it stands for the history that users have stored.
#[test]
fn history_of_store_format_1_is_read() {
    let mut history =
        history::History::decode(include_bytes!("../../tests/stores/format-1-history.json"))
            .unwrap();
    let summary = history.summary();
    assert_eq!((summary.count, summary.refusals, summary.kills), (3, 1, 1));
    assert_eq!(summary.total_time, Duration::from_micros(6_030_500));
    let mut median = |measure| history.figure(measure, Stat::P50).unwrap();
    assert!(median(Measure::ExecutionTime).abs_diff(30_000) < 600);
    assert!(median(Measure::ResponseTime).abs_diff(130_000) < 2600);
    assert!(median(Measure::PeakMemory).abs_diff(1 << 20) < 1 << 15);
    assert_eq!(median(Measure::ResultRows), 7);
    assert_eq!(history.senders(), [(client("ann", 1), 4)]);
}

#[test]
fn growing_histories_stay_inside_the_limit_and_evicted_patterns_are_not_counted() {
    let (patterns, ann, now) = (Patterns::new(MIB / 4), client("ann", 1), Instant::now());
    for micros in (1..200).map(|step| step * step * step) {
        for number in 0..100 {
            numbered(&patterns, number).record(now, &ann, run(micros));
            assert!(patterns.bytes() <= MIB / 4);
        }
    }
    let charged = patterns.snapshot().into_iter().map(|it| it.charged());
    assert_eq!(patterns.bytes(), charged.sum::<usize>());
}

#[test]
fn a_pattern_with_the_hash_of_another_keeps_its_own_shape() {
    let patterns = Patterns::new(MIB);
    let commit = patterns.get("", PatternHash(1), b"COMMIT");
    let forged = patterns.get("", PatternHash(1), b"DELETE FROM t");
    assert_eq!(commit.shape().class, Class::Control);
    assert_eq!(forged.shape().class, Class::Work);
    for table in ["first", "second"] {
        let text = format!("SELECT {}b FROM {table}", "a, ".repeat(3000));
        let long = patterns.get("", PatternHash(2), text.as_bytes());
        assert_eq!(long.shape().tables[0].name, table);
    }
}

#[test]
fn saved_history_comes_back_and_a_long_pattern_regains_its_tables() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    let text = format!("SELECT {}b FROM hidden", "a, ".repeat(3000));
    let long = patterns.get("shop", PatternHash(1), text.as_bytes());
    assert!(long.text().ends_with('…') && long.text().len() < 5000);
    (1..=100).for_each(|micros| long.record(now, &ann, run(micros * 1000)));
    let records: Vec<Record> = patterns.unsaved().collect();
    assert_eq!((records.len(), patterns.unsaved().count()), (1, 0));

    patterns.mark_unsaved(&records[0]);
    assert_eq!(patterns.unsaved().collect::<Vec<_>>(), records);

    let restarted = Patterns::new(MIB);
    assert!(!restarted.restore(now + 3 * DAY, &records[0]));
    assert!(restarted.restore(now, &records[0]));
    assert!(restarted.snapshot()[0].shape().tables.is_empty());
    let restored = restarted.get("shop", PatternHash(1), text.as_bytes());
    assert_eq!(execution(&restored, Stat::P90), execution(&long, Stat::P90));
    assert_eq!(restored.senders(), [(ann, 100)]);
    assert_eq!(&*restored.shape().tables[0].name, "hidden");
}

#[test]
fn a_damaged_record_is_left_out() {
    let (patterns, now) = (Patterns::new(MIB), Instant::now());
    numbered(&patterns, 1).record(now, &client("ann", 1), run(5));
    let record = patterns.unsaved().next().unwrap();
    let json = String::from_utf8(record.history.clone()).unwrap();
    for damaged in [&json[1..], &json.replace("\"count\":1", "\"count\":9")] {
        let history = damaged.into();
        assert!(!Patterns::new(MIB).restore(
            now,
            &Record {
                history,
                ..record.clone()
            }
        ));
    }
}

#[test]
fn names_are_shown_and_saved_only_while_the_syntax_is_taken_for_valid() {
    let (patterns, ann, now) = (Patterns::new(MIB), client("ann", 1), Instant::now());
    let get = |text: &str| patterns.get("shop", PatternHash::of(text.as_bytes()), text.as_bytes());
    let answer = |pattern: &Pattern, syntax| {
        patterns.record(pattern, now, &ann, Run { syntax, ..run(1) });
    };
    let saved = || {
        Vec::from_iter(
            patterns
                .unsaved()
                .map(|it| String::from_utf8(it.text).unwrap()),
        )
    };

    let unparsed = get("SELECT a FROM t LOCK IN SHARE MODE");
    unparsed.record_refusal(now, &ann);
    answer(&unparsed, Syntax::Unknown);
    assert_eq!(unparsed.text(), "SELECT _ FROM _ LOCK IN _ _");
    assert!(saved().is_empty());
    answer(&unparsed, Syntax::Accepted);
    answer(&unparsed, Syntax::Rejected);
    assert_eq!(saved(), [unparsed.text_with_names()]);
    assert_eq!(unparsed.count(), 3);

    let parsed = get("SELECT a FROM t WHERE b ILIKE ?");
    parsed.record_refusal(now, &ann);
    assert_eq!(saved(), [parsed.text_with_names()]);
    answer(&parsed, Syntax::Rejected);
    assert_eq!(parsed.text(), "SELECT _ FROM _ WHERE _ _ ?");
    assert!(!patterns.contains("shop", parsed.hash()));
    assert_eq!(saved(), [parsed.text()]);
    assert_eq!((parsed.count(), get(&parsed.text()).count()), (0, 1));
}

#[test]
fn merged_histories_equal_one_that_saw_all_the_runs() {
    let (ann, bob, now) = (client("ann", 1), client("bob", 2), Instant::now());
    let [one, other, both] = [(); 3].map(|()| Patterns::new(MIB));
    let runs = [
        (&one, &ann, now, 10),
        (&other, &ann, now, 10),
        (&one, &bob, now, 90_000),
        (&other, &ann, now + DAY, 700),
        (&other, &bob, now + DAY, 10),
    ];
    for (table, client, at, micros) in runs {
        for pattern in [numbered(table, 1), numbered(&both, 1)] {
            pattern.record(
                at,
                client,
                Run {
                    killed: micros > 10,
                    ..run(micros)
                },
            );
            pattern.record_refusal(at, client);
        }
    }
    let mut record = one.unsaved().next().unwrap();
    record.absorb(other.unsaved().next().unwrap());
    let merged = Patterns::new(MIB);
    assert!(merged.restore(now + DAY, &record));
    for at in [now + DAY, now + 2 * DAY] {
        let [merged, both] = [&merged, &both].map(|table| {
            let pattern = numbered(table, 1);
            let summary = pattern.summary(at);
            let figures = [Stat::P50, Stat::P90, Stat::Max].map(|it| execution(&pattern, it));
            let mut senders = pattern.senders();
            senders.sort_by_key(|(client, _)| client.address);
            (summary, figures, senders)
        });
        assert_eq!(merged, both);
    }
}
