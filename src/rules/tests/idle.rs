//! Which rules meet an idle session.

use std::time::Duration;

use super::*;
use crate::workload::SessionFigures;

const IDLE: &str = "session_idle_time>1s";

fn idle_after(sql: &str) -> Live {
    let mut live = Live::new(sql);
    live.sql.clear();
    live.progress.session = SessionFigures {
        idle: Some(Duration::from_secs(5)),
        transaction: Some(Duration::from_secs(9)),
        ..SessionFigures::default()
    };
    live
}

fn meets(live: &mut Live, rules: &[Rule]) -> Vec<u64> {
    let matcher = matcher(rules, &Matcher::default());
    let has_run = !live.pattern.shape().tables.is_empty();
    ids(&live.meet(|facts, _, memo, fired| {
        let session = IdleFacts {
            facts: *facts,
            has_run,
            group: "bi.${USER}",
        };
        matcher.judge_idle(&session, noon(), memo, fired)
    }))
}

#[test]
fn only_a_kill_or_log_on_what_an_idle_session_has_meets_it() {
    let open = "session_transaction_time>1s";
    for (predicate, action, after_update, after_nothing) in [
        (IDLE.into(), "kill", true, true),
        (
            format!("{open} && user=ann && database=shop"),
            "log",
            true,
            true,
        ),
        (format!("{open} && table=t"), "kill", true, false),
        (format!("{open} && table!=u"), "kill", true, false),
        (format!("{open} && sql not like %x%"), "kill", false, false),
        (format!("{open} && query_priority>1"), "kill", false, false),
        (
            open.into(),
            r#"block_with_prob {"block":{"prob":1}}"#,
            false,
            false,
        ),
        ("user=ann".into(), "kill", false, false),
        ("session_idle_time>6s".into(), "kill", false, false),
        ("session_blocked_count!=1".into(), "kill", false, false),
        ("session_blocking_time<1s".into(), "kill", false, false),
    ] {
        let rules = [rule(1, &predicate, action)];
        let met =
            ["update t set a=1", "select 1"].map(|sql| meets(&mut idle_after(sql), &rules) == [1]);
        assert_eq!(met, [after_update, after_nothing], "{predicate}");
    }
}

#[test]
fn a_rule_fires_once_in_an_idle_period() {
    let mut live = idle_after("update t set a=1");
    let rules = [
        rule(1, IDLE, "log"),
        rule(2, "session_idle_time>6s", "kill"),
    ];
    assert_eq!(meets(&mut live, &rules), [1]);
    assert!(meets(&mut live, &rules).is_empty());
    live.progress.session.idle = Some(Duration::from_secs(7));
    assert_eq!(meets(&mut live, &rules), [2]);
}

#[test]
fn exemptions_windows_and_groups_hold_for_an_idle_session() {
    let kill = || rule(1, IDLE, "kill");
    let exempt = |predicate| rule(2, predicate, "exempt");
    let later = || Validity::parse(Some("+1s"), None, noon(), &TimeZone::UTC).unwrap();
    let in_group = |group: &str, rule| Rule {
        resource_group: group.into(),
        ..rule
    };
    for (index, (rules, is_killed)) in [
        (vec![kill(), exempt("user=ann")], false),
        (vec![kill(), exempt("table=t")], false),
        (vec![kill(), exempt("user=bob")], true),
        (
            vec![
                Rule {
                    priority: 1,
                    ..kill()
                },
                exempt("user=ann"),
            ],
            true,
        ),
        (
            vec![
                kill(),
                Rule {
                    validity: later(),
                    ..exempt("user=ann")
                },
            ],
            true,
        ),
        (vec![kill(), in_group("app", exempt("user=ann"))], true),
        (
            vec![Rule {
                validity: later(),
                ..kill()
            }],
            false,
        ),
        (vec![in_group("bi", kill())], true),
        (vec![in_group("app", kill())], false),
    ]
    .into_iter()
    .enumerate()
    {
        let met = meets(&mut idle_after("update t set a=1"), &rules);
        assert_eq!(met == [1], is_killed, "case {index}");
    }
}

#[test]
fn a_rule_for_idle_sessions_that_could_never_act_is_refused() {
    let resubmit = r#"resubmit_resource_group {"resubmit":{"resource_group":"app"}}"#;
    for (extra, action, cause) in [
        ("user=ann", resubmit, "takes KILL or LOG"),
        ("sql like %x%", "kill", "has no sql"),
        (
            "query_execution_time>1s",
            "log",
            "has no query_execution_time",
        ),
    ] {
        let rule = rule(1, &format!("{IDLE} && {extra}"), action);
        let error = rule.check().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(!rule(1, IDLE, "kill").needs_cancel());
    assert!(rule(1, "session_transaction_time>1s", "kill").needs_cancel());
}
