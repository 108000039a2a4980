//! `explain`, and trying a predicate on history.

use std::time::{Duration, Instant};

use super::*;
use crate::workload::Run;

#[test]
fn explain_gives_a_reason_for_every_rule_and_counts_no_hit() {
    let ended = Validity::Period {
        begin: None,
        end: Some(noon()),
    };
    let high = |rule| Rule {
        priority: 1,
        ..rule
    };
    let rules = [
        high(rule(1, "user=ann", "log")),
        high(rule(2, "user=ann && table=u", "kill")),
        Rule {
            enabled: false,
            ..rule(3, "user=ann", "exempt")
        },
        Rule {
            validity: ended,
            ..rule(4, "user=ann", "exempt")
        },
        Rule {
            resource_group: "bi".into(),
            ..rule(5, "user=ann", "exempt")
        },
        rule(6, "user=ann", "exempt"),
        rule(7, "user=ann", "kill"),
        high(rule(8, "user=ann && query_execution_time>5s", "kill")),
    ];
    let (matcher, live) = (
        matcher(&rules, &Matcher::default()),
        Live::new("select * from t"),
    );
    let explanation = matcher.explain(&live.facts(), &live.route(), noon());
    let lines = explanation
        .rules
        .iter()
        .map(|(rule, outcome)| format!("{}: {outcome}", rule.name));
    let expected = [
        "r2: no match: table=u does not hold (table is 'shop.t')",
        "r1: fires",
        "r3: disabled",
        "r4: outside its validity",
        "r5: no match: it does not cover group 'app'",
        "r6: fires",
        "r7: matches, but rule 'r6' exempts the statement",
        "r8: fires once query_execution_time>5s",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
    assert!(explanation.verdict.exempt);
    assert!(matcher.stats().iter().all(|stat| stat.hits == 0));
}

#[test]
fn a_backtest_counts_by_pattern_and_user_and_says_what_history_cannot_tell() {
    let patterns = Patterns::new(1 << 20);
    for (user, host, table, seconds) in [
        ("ann", 1, "t", 1),
        ("ann", 2, "t", 1),
        ("bob", 1, "t", 1),
        ("bob", 1, "u", 9),
    ] {
        let client = Arc::new(Client::new(user, [10, 0, 0, host].into()));
        let live = Live::of(
            &patterns,
            client,
            "shop",
            format!("select * from {table}").as_bytes(),
        );
        let run = Run {
            executed: Duration::from_secs(seconds),
            ..Run::default()
        };
        live.pattern.record(Instant::now(), &live.client, run);
    }
    let zoe = Arc::new(Client::new("zoe", [10, 0, 0, 9].into()));
    let running = Live::of(&patterns, zoe, "shop", b"select * from v");
    let backtest = |predicate: &str| {
        let predicate = Predicate::parse(predicate).unwrap();
        let backtest = Backtest::run(&predicate, &patterns, &[running.facts()]);
        let rows = backtest.matches.iter().map(|it| {
            format!(
                "{} {} {}",
                it.pattern.shape().tables[0],
                it.user,
                it.statements
            )
        });
        (Vec::from_iter(rows).join(", "), backtest.caveats.len())
    };
    assert_eq!(backtest("table=t"), ("t ann 2, t bob 1".into(), 0));
    assert_eq!(backtest("source_ip=10.0.0.2"), ("t ann 1".into(), 0));
    assert_eq!(backtest("query_execution_time>5s"), ("u bob 1".into(), 1));
    assert_eq!(backtest("user=ann && sql like %x%"), ("t ann 2".into(), 1));
    assert_eq!(backtest("table=v"), ("v zoe 1".into(), 0));
    assert_eq!(backtest("user=eve"), (String::new(), 0));
}
