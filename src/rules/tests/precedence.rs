//! Which of the matching rules take effect, and when.

use std::time::Duration;

use super::*;

const LOW: &str = r#"add_properties {"add_prop":{"query_priority":"low"}}"#;
const HIGH: &str = r#"add_properties {"add_prop":{"query_priority":"high","query_timeout":5}}"#;
const READING: Phase = Phase::Running { read_only: true };

fn grouped(rule: Rule) -> Rule {
    Rule {
        compatible_group: Some("g".into()),
        ..rule
    }
}

#[test]
fn in_a_compatible_group_the_earlier_rule_wins_but_a_refusal_beats_all() {
    let mut rules = vec![
        grouped(rule(1, "user=ann", LOW)),
        grouped(rule(2, "user=ann", HIGH)),
    ];
    let verdict = Live::new("select 1").arrive(&rules);
    assert_eq!(verdict.priority, Some(Priority::LOW));
    assert_eq!(verdict.query_timeout.unwrap().rule.id, 2);

    rules.push(Rule {
        priority: -1,
        ..grouped(rule(3, "user=ann", "kill"))
    });
    let verdict = Live::new("select 1").arrive(&rules);
    assert_eq!((ids(&verdict), verdict.priority), (vec![1, 2, 3], None));
    assert_eq!(verdict.refusal.unwrap().to_string(), "killed by rule 'r3'");
}

#[test]
fn block_with_prob_refuses_about_its_share_and_counts_every_match() {
    let rules = [rule(
        1,
        "user=ann",
        r#"block_with_prob {"block":{"prob":0.3}}"#,
    )];
    let (matcher, live) = (matcher(&rules, &Matcher::default()), Live::new("select 1"));
    let (facts, route, memo) = (live.facts(), live.route(), &mut Memo::default());
    fastrand::seed(1);
    let verdicts = (0..10_000).map(|_| {
        matcher.judge(
            Stage::BeforeQueueing,
            &facts,
            &route,
            noon,
            memo,
            &mut Fired::default(),
        )
    });
    let blocked = verdicts
        .filter_map(|it| it.refusal)
        .filter(RuleRefusal::is_block)
        .count();
    assert!((2800..3200).contains(&blocked), "{blocked}");
    let stat = &super::matcher(&rules, &matcher).stats()[0];
    assert_eq!((stat.hits, stat.last_hit), (10_000, Some(noon())));
}

#[test]
fn a_live_statement_meets_only_rules_that_came_into_force_after_it() {
    let mut rules = vec![
        rule(1, "user=ann", LOW),
        rule(2, "user=ann", HIGH),
        Rule {
            enabled: false,
            ..rule(3, "user=ann", "log")
        },
    ];
    let mut live = Live::new("select 1");
    let mut current = matcher(&rules, &Matcher::default());
    assert_eq!(ids(&live.judge(&current, Stage::BeforeQueueing)), [1]);
    let mut after = |change: fn(&mut Vec<Rule>)| {
        change(&mut rules);
        current = matcher(&rules, &current);
        live.catch_up(&current, Phase::Queued, noon())
    };
    assert_eq!(after(|_| ()), [0; 0]);
    assert_eq!(after(|rules| rules[2].enabled = true), [3]);
    assert_eq!(after(|rules| rules[0].version += 1), [1]);
    assert_eq!(
        after(|rules| rules.push(rule(4, "user=bob", "kill"))),
        [0; 0]
    );
    assert_eq!(after(|rules| rules.push(rule(5, "user=ann", "kill"))), [5]);
}

#[test]
fn compaction_keeps_hits_and_the_age_of_each_rule() {
    let mut rules = Vec::from_iter((1..=100).map(|id| rule(id, "user=bob", "kill")));
    let first = matcher(&rules, &Matcher::default());
    rules.push(rule(101, "user=ann", "log"));
    let second = matcher(&rules, &first);
    assert!(first.is_compact() && !second.is_compact());
    let [mut early, mut earlier, mut late] = ["select 1"; 3].map(Live::new);
    early.judge(&first, Stage::BeforeQueueing);
    earlier.judge(&first, Stage::BeforeQueueing);
    assert_eq!(ids(&late.judge(&second, Stage::BeforeQueueing)), [101]);
    assert_eq!(earlier.catch_up(&second, Phase::Queued, noon()), [101]);

    let compact = second.compacted();
    assert!(compact.is_compact());
    assert_eq!(early.catch_up(&compact, Phase::Queued, noon()), [101]);
    assert_eq!(late.catch_up(&compact, Phase::Queued, noon()), [0; 0]);
    assert_eq!(compact.stats()[100].hits, 3);
}

#[test]
fn a_late_kill_spares_running_writes_and_other_late_actions_spare_all_that_run() {
    let late = |action, phase| {
        let matcher = matcher(&[rule(1, "user=ann", action)], &Matcher::default());
        Live::new("select 1").catch_up(&matcher, phase, noon()) == [1]
    };
    let writing = Phase::Running { read_only: false };
    assert!(late("kill", READING) && late("exempt", writing));
    assert!(!late("kill", writing) && !late(LOW, READING));
}

#[test]
fn a_window_that_opens_brings_its_rule_to_live_statements() {
    let validity = Validity::parse(Some("12:01"), Some("13:00"), noon(), &TimeZone::UTC).unwrap();
    let matcher = matcher(
        &[Rule {
            validity,
            ..rule(1, "user=ann", "kill")
        }],
        &Matcher::default(),
    );
    let mut live = Live::new("select 1");
    assert!(live.judge(&matcher, Stage::BeforeQueueing).fired.is_empty());
    assert!(
        live.catch_up(&matcher, READING, noon() + Duration::from_secs(59))
            .is_empty()
    );
    assert_eq!(
        live.catch_up(&matcher, READING, noon() + Duration::from_secs(60)),
        [1]
    );
}

#[test]
fn a_refusal_that_rests_on_history_gives_the_figure_and_the_way_out() {
    let mut live = Live::new("select 1");
    let run = crate::workload::Run {
        executed: Duration::from_secs(61),
        ..Default::default()
    };
    live.pattern
        .record(std::time::Instant::now(), &live.client, run);
    let refusal = live
        .arrive(&[rule(1, "PATTERN_RT_MAX>60000", "kill")])
        .refusal
        .unwrap();
    let hash = live.pattern.hash();
    assert_eq!(
        refusal.to_string(),
        format!(
            "killed by rule 'r1' (pattern_rt_max is 1.02m; wlm reset_pattern hash={hash} forgets this history)"
        )
    );
}
