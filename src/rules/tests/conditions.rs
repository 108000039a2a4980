//! Sample traffic, and random conditions on it, each with a check of its own.

use fastrand::Rng;

use super::*;
use crate::workload::{Measure, Stat};

pub const USERS: [&str; 4] = ["ann", "Ann", "bob", "\u{212a}im"];
pub const ADDRESSES: [&str; 5] = [
    "10.0.0.1",
    "10.0.1.9",
    "::ffff:10.0.0.1",
    "2001:db8::1",
    "::1",
];
pub const DATABASES: [&str; 3] = ["", "shop", "Blog"];
pub const LEAVES: [&str; 3] = ["app", "bit", "bi.${USER}"];
pub const STATEMENTS: [&[u8]; 9] = [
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

pub type Check = Box<dyn Fn(&Live) -> bool>;

pub fn pick<T: Copy>(random: &mut Rng, items: &[T]) -> T {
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

pub fn text_condition(random: &mut Rng) -> (String, Check) {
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

pub fn address_condition(random: &mut Rng) -> (String, Check) {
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

pub fn number_condition(random: &mut Rng) -> (String, Check) {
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

pub fn hash_condition(random: &mut Rng) -> (String, Check) {
    let hash = Live::new(pick(random, &STATEMENTS)).pattern.hash();
    (
        format!("pattern_hash={hash}"),
        Box::new(move |live| live.pattern.hash() == hash),
    )
}
