mod batches;
mod effects;
mod patterns;
mod properties;
mod repeats;
mod shapes;

use super::*;

fn mysql() -> Dialect {
    Dialect::of_server(b"8.4.3")
}

fn mariadb() -> Dialect {
    Dialect::of_server(b"5.5.5-10.11.6-MariaDB-log")
}

fn scan(sql: impl AsRef<[u8]>, dialect: Dialect) -> Batch {
    let mut batch = Batch::default();
    batch.scan(sql.as_ref(), dialect);
    batch
}

fn patterns(sql: impl AsRef<[u8]>, dialect: Dialect) -> Vec<String> {
    let batch = scan(sql, dialect);
    let text = |statement| String::from_utf8_lossy(batch.pattern(statement)).into_owned();
    batch.statements().iter().map(text).collect()
}

#[track_caller]
fn pattern(sql: &str) -> String {
    let mut patterns = patterns(sql, mariadb());
    assert_eq!(patterns.len(), 1, "{sql} gives {patterns:?}");
    patterns.remove(0)
}

/// The dialect after the statements have succeeded.
fn after(sql: &str, mut dialect: Dialect) -> Dialect {
    for statement in scan(sql, dialect).statements() {
        dialect.follow(&statement.effect);
    }
    dialect
}

/// Checks lines of the form `input => expected`, and reports all that differ.
#[track_caller]
fn check(cases: &str, outcome: impl Fn(&str) -> String) {
    let cases = cases.lines().map(str::trim).filter(|line| !line.is_empty());
    let wrong: Vec<_> = cases
        .filter_map(|case| {
            let (input, expected) = case.split_once(" =>").unwrap();
            let found = outcome(input);
            (found != expected.trim()).then(|| format!("{case}\n   but got {found}"))
        })
        .collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
