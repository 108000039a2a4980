//! The compiled matcher against the plainest reading of the language: every condition of every
//! rule is tried on every statement, by code that shares nothing with the matcher.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::conditions::*;
use super::*;
use crate::workload::Run;

struct NaiveRule {
    rule: Rule,
    stage: Stage,
    is_valid: bool,
    checks: Vec<Check>,
}

/// `log_share` of the rules only log, so that the search goes deep into a large set.
fn random_rule(random: &mut Rng, id: u64, log_share: f64) -> NaiveRule {
    let makers = [
        text_condition,
        text_condition,
        text_condition,
        address_condition,
        number_condition,
        number_condition,
        hash_condition,
    ];
    let (typed, checks): (Vec<_>, _) = (0..random.u8(1..4))
        .map(|_| pick(random, &makers)(random))
        .unzip();
    let predicate = typed.join(" && ");
    let has = |names: &[&str]| {
        names
            .iter()
            .any(|name| predicate.contains(&format!("query_{name}")))
    };
    let stage = match (
        has(&["execution", "submitted", "peak", "result"]),
        has(&["queued"]),
    ) {
        (true, _) => Stage::Executing,
        (_, true) => Stage::Queueing,
        _ => Stage::BeforeQueueing,
    };
    let actions = [
        "exempt",
        "kill",
        r#"add_properties {"add_prop":{"query_priority":9}}"#,
    ];
    let action = match random.f64() < log_share {
        true => "log",
        false => pick(
            random,
            &actions[usize::from(stage != Stage::BeforeQueueing)..],
        ),
    };
    let (begin, end, is_valid) = pick(
        random,
        &[
            ("", "", true),
            ("", "", true),
            ("22:00", "13:00", true),
            ("+1s", "", false),
        ],
    );
    let rule = Rule {
        enabled: random.u8(..8) > 0,
        priority: random.i64(-1..2),
        resource_group: pick(
            random,
            &[
                "user_default",
                "user_default",
                "user_default",
                "bi",
                "bi.${USER}",
                "app",
            ],
        )
        .into(),
        compatible_group: pick(random, &[None, Some("x"), Some("y")]).map(String::from),
        validity: Validity::parse(Some(begin), Some(end), noon(), &TimeZone::UTC).unwrap(),
        ..rule(id, &predicate, action)
    };
    NaiveRule {
        rule,
        stage,
        is_valid,
        checks,
    }
}

/// Adds to `fired` the rules that fire now.
fn judge_naively<'a>(
    rules: &'a [NaiveRule],
    stage: Stage,
    live: &Live,
    leaf: &str,
    fired: &mut Vec<&'a Rule>,
) {
    let covers = |group: &str| {
        group == "user_default" || format!("{leaf}.").starts_with(&format!("{group}."))
    };
    let matching = rules.iter().filter(|it| {
        it.stage == stage
            && it.rule.enabled
            && it.is_valid
            && covers(&it.rule.resource_group)
            && it.checks.iter().all(|check| check(live))
    });
    let mut matching: Vec<&Rule> = matching.map(|it| &it.rule).collect();
    matching.sort_by_key(|it| {
        (
            -it.priority,
            it.action != Action::Exempt,
            it.action != Action::Kill,
            it.id,
        )
    });
    let mut winner: Option<&Rule> = None;
    for rule in matching {
        let is_barred = fired.iter().any(|it| {
            it.id == rule.id || (it.action == Action::Exempt && it.priority >= rule.priority)
        });
        let is_compatible = winner.is_none_or(|it| {
            it.compatible_group.is_some() && it.compatible_group == rule.compatible_group
        });
        if !is_barred && is_compatible {
            fired.push(rule);
            winner = winner.or((rule.action != Action::Log).then_some(rule));
        }
    }
}

fn random_client(random: &mut Rng) -> Arc<Client> {
    let address: IpAddr = pick(random, &ADDRESSES).parse().unwrap();
    Arc::new(Client {
        source: pick(random, &USERS).into(),
        tags: USERS
            .into_iter()
            .filter(|_| random.u8(..3) == 0)
            .map(String::from)
            .collect(),
        ..Client::new(pick(random, &USERS), address)
    })
}

fn random_progress(random: &mut Rng) -> Progress {
    let mut figure = || random.u64(..7).checked_sub(1);
    Progress {
        queued: figure().map(Duration::from_millis),
        executing: figure().map(Duration::from_millis),
        submitted: figure().map(Duration::from_millis),
        peak_memory: figure(),
        rows: figure(),
        bytes: figure(),
        ..Progress::default()
    }
}

/// The memo and the patterns outlive each matcher, as they do in a proxy.
struct Traffic {
    tree: Tree,
    patterns: Patterns,
    memo: Memo,
    firings: usize,
}

impl Traffic {
    fn new() -> Self {
        Self {
            tree: tree(),
            patterns: Patterns::new(1 << 20),
            memo: Memo::default(),
            firings: 0,
        }
    }

    fn compare(
        &mut self,
        compiled: &Matcher,
        rules: &[NaiveRule],
        random: &mut Rng,
        statements: usize,
    ) {
        let Self {
            tree,
            patterns,
            memo,
            firings,
        } = self;
        let seed = random.get_seed();
        let clients = [(); 3].map(|()| random_client(random));
        for _ in 0..statements {
            let client = Arc::clone(&clients[random.usize(..3)]);
            let mut live = Live::of(
                patterns,
                client,
                pick(random, &DATABASES),
                pick(random, &STATEMENTS),
            );
            live.priority = Priority::new(random.u32(1..5)).unwrap();
            let leaf = pick(random, &LEAVES);
            let route = tree.target(leaf, &live.facts()).unwrap();
            let (mut fired, mut actual, mut expected) = (Fired::default(), Vec::new(), Vec::new());
            for stage in Stage::ALL.into_iter().chain([Stage::Executing]) {
                actual.extend(ids(&compiled.judge(
                    stage,
                    &live.facts(),
                    &route,
                    noon,
                    memo,
                    &mut fired,
                )));
                judge_naively(rules, stage, &live, leaf, &mut expected);
                live.progress = random_progress(random);
            }
            let expected = Vec::from_iter(expected.iter().map(|rule| rule.id));
            let disputed = rules
                .iter()
                .find(|it| actual.contains(&it.rule.id) != expected.contains(&it.rule.id));
            let (disputed, sql) = (
                disputed.map(|it| it.rule.predicate.to_string()),
                live.sql.escape_ascii(),
            );
            assert_eq!(actual, expected, "seed {seed}: {disputed:?} on {sql}");
            *firings += actual.len();

            let time = Duration::from_millis(random.u64(..4));
            let run = Run {
                queued: time,
                executed: time,
                rows: random.u64(..5),
                ..Run::default()
            };
            live.pattern.record(Instant::now(), &live.client, run);
            if live.pattern.count() > 5 {
                patterns.reset(Instant::now(), live.pattern.hash());
            }
        }
    }
}

#[test]
fn the_compiled_matcher_agrees_with_a_naive_reading() {
    let mut traffic = Traffic::new();
    let mut compiled = Matcher::default();
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let (size, log_share) = if seed == 0 {
            (1300, 1.0)
        } else {
            (random.u64(1..90), random.f64())
        };
        let rules: Vec<_> = (1..=size)
            .map(|id| random_rule(random, id, log_share))
            .collect();
        compiled = matcher(
            &Vec::from_iter(rules.iter().map(|it| it.rule.clone())),
            &compiled,
        );
        traffic.compare(&compiled, &rules, random, 40);
    }
    let firings = traffic.firings;
    assert!(firings > 5000, "only {firings} firings were compared");
}

#[test]
fn it_agrees_after_each_of_a_long_run_of_single_changes() {
    let mut traffic = Traffic::new();
    let random = &mut Rng::with_seed(1);
    let mut rules: Vec<NaiveRule> = Vec::new();
    let mut set = RuleSet::default();
    let mut compiled = Matcher::default();
    let mut uncompacted = 0;
    for step in 1..=1500 {
        // The set grows to some hundreds of rules, and shrinks again.
        let (adds, deletes) = if step <= 1000 { (6, 1) } else { (1, 8) };
        let roll = random.u8(..10);
        if roll < adds || rules.is_empty() {
            let added = random_rule(random, step, 0.97);
            set.insert(added.rule.clone().into());
            rules.push(added);
        } else if roll < adds + deletes {
            set.remove(rules.remove(random.usize(..rules.len())).rule.id);
        } else {
            let edited = random.choice(&mut rules).unwrap();
            if random.bool() {
                edited.rule.enabled ^= true;
            } else {
                let version = edited.rule.version + 1;
                *edited = random_rule(random, edited.rule.id, 0.97);
                edited.rule.version = version;
            }
            set.insert(edited.rule.clone().into());
        }
        compiled = compiled.update(&set, &TimeZone::UTC);
        if step % 700 == 0 {
            compiled = compiled.compacted();
        }
        uncompacted += usize::from(!compiled.is_compact());
        traffic.compare(&compiled, &rules, random, 2);
    }
    let firings = traffic.firings;
    assert!(firings > 20_000, "only {firings} firings were compared");
    assert!(
        uncompacted > 1000,
        "only {uncompacted} had several segments"
    );
}
