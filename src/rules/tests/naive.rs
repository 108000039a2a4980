//! The compiled matcher against the plainest reading of the language: every condition of every
//! rule is tried on every statement, by code that shares nothing with the matcher.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;
use crate::workload::{Measure, Run, Stat};

const USERS: [&str; 4] = ["ann", "Ann", "bob", "\u{212a}im"];
const ADDRESSES: [&str; 5] = [
    "10.0.0.1",
    "10.0.1.9",
    "::ffff:10.0.0.1",
    "2001:db8::1",
    "::1",
];
const DATABASES: [&str; 3] = ["", "shop", "Blog"];
const LEAVES: [&str; 3] = ["app", "bit", "bi.${USER}"];
const STATEMENTS: [&[u8]; 9] = [
    b"select 1",
    b"select * from orders where id = 7",
    b"SELECT *\nFROM Orders JOIN blog.posts USING (id) LIMIT 5",
    b"select '\xff\xfe' from items /* app='bi' */",
    "select 'ta\u{17f}\u{212a}s é' from tasks_2".as_bytes(),
    b"update shop.items set n = 1",
    b"delete from posts",
    b"insert into orders select * from items",
    b"show tables",
];
const LIKES: [&str; 12] = [
    "%",
    "a%",
    "_nn",
    "kim",
    "%o%",
    "%from_orders%",
    "select%from%items%",
    "%tasks É%",
    r"%s\_2",
    "%'__'%",
    "shop.%",
    "%.posts",
];
const REGEXES: [&str; 12] = [
    "^a",
    "(ann|bob)$",
    "k+im",
    r"\bfrom\s+(orders|items)",
    "limit [0-9]",
    "(?-i)SELECT",
    "orders?|",
    "(x|id){1,2} =",
    r"\d",
    r"^blog\.",
    "TASKS",
    "(posts)*q",
];

type Check = Box<dyn Fn(&Live) -> bool>;

fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
    items[random.usize(..items.len())]
}

fn like(pattern: &[char], text: &[char]) -> bool {
    let fold = |c: char| {
        c.to_uppercase()
            .flat_map(char::to_lowercase)
            .collect::<String>()
    };
    match (pattern, text) {
        ([], _) => text.is_empty(),
        (['%', rest @ ..], _) => (0..=text.len()).any(|skip| like(rest, &text[skip..])),
        (_, []) => false,
        (['_', rest @ ..], [_, tail @ ..]) => like(rest, tail),
        (['\\', c, rest @ ..] | [c, rest @ ..], [first, tail @ ..]) => {
            fold(*c) == fold(*first) && like(rest, tail)
        }
    }
}

fn texts(property: &str, live: &Live, is_qualified: bool) -> Vec<String> {
    let sql = String::from_utf8_lossy(&live.sql).into_owned();
    let database = live.pattern.database();
    match property {
        "user" => vec![live.client.user.clone()],
        "source" => vec![live.client.source.clone()],
        "database" => vec![database.into()],
        "pattern" => vec![live.pattern.text().into()],
        "sql" => vec![sql],
        "client_tags" => {
            let commented = sql.contains("app='bi'").then(|| "app=bi".to_owned());
            live.client.tags.iter().cloned().chain(commented).collect()
        }
        _ => Vec::from_iter(
            live.pattern
                .shape()
                .tables
                .iter()
                .map(|table| match is_qualified {
                    true => format!(
                        "{}.{}",
                        table.database.as_deref().unwrap_or(database),
                        table.name
                    ),
                    false => table.name.clone(),
                }),
        ),
    }
}

fn text_condition(random: &mut Rng) -> (String, Check) {
    let properties: [(&str, &[&str]); 7] = [
        ("user", &USERS),
        ("source", &USERS),
        ("database", &DATABASES),
        ("client_tags", &["bob", "app=bi", "ann"]),
        (
            "table",
            &["orders", "ITEMS", "shop.orders", "blog.posts", "posts"],
        ),
        ("sql", &["select 1", "SELECT 1", "show tables"]),
        ("pattern", &["SELECT ?", "DELETE FROM posts"]),
    ];
    let (property, values) = pick(random, &properties);
    let operator = pick(
        random,
        &["=", "!=", "in", "not in", "like", "not like", "regexp"],
    );
    let values = match operator {
        "=" | "!=" => vec![pick(random, values)],
        "in" | "not in" => vec![pick(random, values), pick(random, values)],
        "regexp" => vec![pick(random, &REGEXES)],
        _ => vec![pick(random, &LIKES)],
    };
    let typed = format!("{property} {operator} \"{}\"", values.join("\",\""));
    let regex =
        (operator == "regexp").then(|| regex::Regex::new(&format!("(?is){}", values[0])).unwrap());
    let passes = move |value: &str, text: &str| match (&regex, property) {
        (Some(regex), _) => regex.is_match(text),
        _ if operator.ends_with("like") => like(
            &Vec::from_iter(value.chars()),
            &Vec::from_iter(text.chars()),
        ),
        (_, "database" | "table") => value.eq_ignore_ascii_case(text),
        _ => value == text,
    };
    let check = move |live: &Live| {
        let any = values.iter().any(|value| {
            texts(property, live, value.contains('.'))
                .iter()
                .any(|text| passes(value, text))
        });
        any != operator.starts_with(['!', 'n'])
    };
    (typed, Box::new(check))
}

fn address_condition(random: &mut Rng) -> (String, Check) {
    let networks = [
        ("10.0.0.1", "10.0.0.1"),
        ("10.0.0.7/24", "10.0.0."),
        ("10.0.0.0/8", "10."),
        ("2001:db8::/32", "2001:db8:"),
        ("::1", "::1"),
    ];
    let chosen = [pick(random, &networks), pick(random, &networks)];
    let operator = pick(random, &["in", "not in"]);
    let check = move |live: &Live| {
        let address = live.client.address.to_string().replace("::ffff:", "");
        chosen.iter().any(|it| address.starts_with(it.1)) == (operator == "in")
    };
    (
        format!("source_ip {operator} {},{}", chosen[0].0, chosen[1].0),
        Box::new(check),
    )
}

fn number_condition(random: &mut Rng) -> (String, Check) {
    type Read = fn(&Live) -> Option<u64>;
    const ORDER: &[&str] = &[">", ">=", "<", "<="];
    const ALL: &[&str] = &[">", ">=", "<", "<=", "=", "!="];
    // Each with what a typed 1 stands for.
    let properties: [(&str, u64, &[&str], Read); 12] = [
        ("query_task_type", 1, &["=", "!="], |it| {
            Some(it.pattern.shape().kind.code().into())
        }),
        ("query_priority", 1, ALL, |it| {
            Some(it.priority.get().into())
        }),
        ("pattern_count", 1, ALL, |it| Some(it.pattern.count())),
        ("pattern_rt_max", 1000, ORDER, |it| {
            it.pattern.figure(Measure::ResponseTime, Stat::Max)
        }),
        ("pattern_execution_time_avg", 1000, ORDER, |it| {
            it.pattern.figure(Measure::ExecutionTime, Stat::Avg)
        }),
        ("pattern_result_rows_p50", 1, ALL, |it| {
            it.pattern.figure(Measure::ResultRows, Stat::P50)
        }),
        ("query_queued_time", 1, ORDER, |it| {
            Some(it.progress.queued?.as_millis() as u64)
        }),
        ("query_execution_time", 1, ORDER, |it| {
            Some(it.progress.executing?.as_millis() as u64)
        }),
        ("query_submitted_time", 1, ORDER, |it| {
            Some(it.progress.submitted?.as_millis() as u64)
        }),
        ("query_peak_memory", 1, ORDER, |it| it.progress.peak_memory),
        ("query_result_rows", 1, ORDER, |it| it.progress.rows),
        ("query_result_bytes", 1, ORDER, |it| it.progress.bytes),
    ];
    let (property, scale, operators, read) = pick(random, &properties);
    let (operator, value) = (pick(random, operators), random.u64(1..5));
    let check = move |live: &Live| {
        read(live).is_some_and(|figure| match (operator, value * scale) {
            (">", value) => figure > value,
            (">=", value) => figure >= value,
            ("<", value) => figure < value,
            ("<=", value) => figure <= value,
            ("=", value) => figure == value,
            (_, value) => figure != value,
        })
    };
    (format!("{property}{operator}{value}"), Box::new(check))
}

fn hash_condition(random: &mut Rng) -> (String, Check) {
    let hash = Live::new(pick(random, &STATEMENTS)).pattern.hash();
    (
        format!("pattern_hash={hash}"),
        Box::new(move |live| live.pattern.hash() == hash),
    )
}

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
    }
}

#[test]
fn the_compiled_matcher_agrees_with_a_naive_reading() {
    // The memo and the patterns outlive each matcher, as they do in a proxy.
    let (tree, patterns, mut memo) = (tree(), Patterns::new(1 << 20), Memo::default());
    let (mut compiled, mut firings) = (Matcher::default(), 0);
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
        let clients = [
            random_client(random),
            random_client(random),
            random_client(random),
        ];
        for _ in 0..40 {
            let client = Arc::clone(&clients[random.usize(..3)]);
            let mut live = Live::of(
                &patterns,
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
                    &mut memo,
                    &mut fired,
                )));
                judge_naively(&rules, stage, &live, leaf, &mut expected);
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
            firings += actual.len();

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
    assert!(firings > 5000, "only {firings} firings were compared");
}
