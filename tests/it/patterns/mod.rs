//! The lexer against the servers themselves: how they group statements and where they end them.

mod generator;

use std::collections::HashMap;

use fastrand::Rng;
use wlm_proxy::sql::{Batch, Class, Dialect, PatternHash, Shape};

use crate::support::raw::Caps;
use crate::support::*;

const MANUAL: &str = include_str!("../../../docs/patterns.md");

fn scan(sql: &[u8], dialect: Dialect) -> Batch {
    let mut batch = Batch::default();
    batch.scan(sql, dialect);
    batch
}

fn pattern(sql: &str) -> String {
    let batch = scan(sql.as_bytes(), Dialect::default());
    assert_eq!(batch.statements().len(), 1, "{sql}");
    String::from_utf8(batch.pattern(&batch.statements()[0]).to_vec()).unwrap()
}

/// `None` for a statement that MySQL refuses, as it does one that joins a table to itself.
async fn digest(conn: &mut Conn, sql: &str) -> Option<String> {
    let digest = conn
        .exec_first("SELECT STATEMENT_DIGEST_TEXT(?)", (sql,))
        .await;
    digest
        .map_err(|error| assert_eq!(server_error(error).code, 3677))
        .ok()?
}

/// Takes from a digest the case of function names, the signs that it keeps and the mark for
/// several rows.
fn without_known_differences(digest: &str) -> String {
    let digest = digest
        .replace("`concat`", "`CONCAT`")
        .replace("`ifnull`", "`IFNULL`");
    let digest = digest
        .replace("DO - ?", "DO ?")
        .replace("DISTINCTROW - ?", "DISTINCTROW ?");
    digest.replace(" /* , ... */", "").trim_end().to_owned()
}

async fn generated_statements_are_grouped_as_mysql_groups_them(db: Db) {
    let mut conn = db.root().await;
    let mut random = Rng::with_seed(1);
    let (mut by_pattern, mut by_digest) = (HashMap::new(), HashMap::new());
    let (mut compared, mut disagreements) = (0, Vec::new());
    // MySQL cuts a long digest short.
    let structures = std::iter::repeat_with(|| generator::structure(&mut random));
    let structures: Vec<_> = structures
        .filter(|words| words.len() < 80)
        .take(1600)
        .collect();
    for words in &structures {
        for _ in 0..3 {
            let sql = generator::spell(words, &mut random);
            let Some(theirs) = digest(&mut conn, &sql).await else {
                continue;
            };
            let (ours, theirs) = (pattern(&sql), without_known_differences(&theirs));
            compared += 1;
            let earlier = by_pattern.entry(ours.clone()).or_insert(theirs.clone());
            if *earlier != theirs {
                disagreements.push(format!("only MySQL tells apart\n  {earlier}\n  {theirs}"));
            }
            let earlier = by_digest.entry(theirs).or_insert(ours.clone());
            if *earlier != ours {
                disagreements.push(format!("only the proxy tells apart\n  {earlier}\n  {ours}"));
            }
        }
    }
    disagreements.sort_by_key(String::len);
    let count = disagreements.len();
    disagreements.truncate(25);
    assert!(
        count == 0,
        "{count} disagreements, such as:\n{}",
        disagreements.join("\n")
    );
    assert!(compared > 4000, "MySQL accepted only {compared} statements");
    println!("{compared} statements, {} patterns", by_pattern.len());
}

/// None of these statements has a repeat that folds, so format 1 of the store gave the same figure.
#[test]
fn generated_statements_keep_their_hashes() {
    let mut random = Rng::with_seed(3);
    let mut patterns = String::new();
    for _ in 0..5000 {
        let words = generator::structure(&mut random);
        patterns += &pattern(&generator::spell(&words, &mut random));
    }
    assert!(patterns.matches(" OR ").count() > 500 && patterns.matches(" WHEN ").count() > 200);
    assert_eq!(
        PatternHash::of(patterns.as_bytes()),
        PatternHash(5746303429928050699)
    );
}

#[test]
fn the_manual_shows_real_patterns() {
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("| `"));
    let rows: Vec<_> = table.take_while(|line| !line.is_empty()).collect();
    assert!(rows.len() > 5);
    for row in rows {
        assert_eq!(pattern(cell(row, 1)), cell(row, 2));
    }
}

/// The code in a column of a Markdown table.
fn cell(row: &str, column: usize) -> &str {
    row.split('|').nth(column).unwrap().trim().trim_matches('`')
}

async fn each_documented_difference_from_mysql_is_real(db: Db) {
    let mut conn = db.root().await;

    let mut wrong = Vec::new();
    for (heading, is_one_pattern) in [
        ("### One pattern, two digests", true),
        ("### Two patterns, one digest", false),
    ] {
        let section = MANUAL
            .split_once(heading)
            .unwrap()
            .1
            .split("\n#")
            .next()
            .unwrap();
        let rows: Vec<_> = section
            .lines()
            .filter(|line| line.starts_with("| `"))
            .collect();
        assert!(!rows.is_empty());
        for row in rows {
            let (one, other) = (cell(row, 1), cell(row, 2));
            let is_one_digest =
                digest(&mut conn, one).await.unwrap() == digest(&mut conn, other).await.unwrap();
            if (pattern(one) == pattern(other), is_one_digest) != (is_one_pattern, !is_one_pattern)
            {
                wrong.push(row);
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Texts thick with quotes, comment marks and half characters. Wherever the server accepts one,
/// the lexer must have found as many statements as the server ran.
async fn statements_end_where_the_server_ends_them(db: Db) {
    const NOISE: [&[u8]; 24] = [
        b"'",
        b"'",
        b"\"",
        b"`",
        b"\\",
        b"\\",
        b"\x95",
        b"\xb3",
        b"\xe0",
        b"\xa0",
        b" ",
        b"\n",
        b"\r",
        b"--",
        b"#",
        b"/*",
        b"*/",
        b"/*!",
        b"/*!99999",
        b"/*M!",
        b"/*+",
        b"a",
        b";SELECT 1 ",
        b";SELECT 1 ",
    ];
    const BRACKETS: [(&[u8], &[u8]); 9] = [
        (b",'", b"'"),
        (b",'", b"'"),
        (b",1 \"", b"\""),
        (b",1 `", b"`"),
        (b"/*", b"*/"),
        (b"/*!99999", b"*/"),
        (b"/*!", b"*/"),
        (b"--", b"\n"),
        (b"#", b"\n"),
    ];
    let mut raw = Login::new(&db.app)
        .with(Caps::CLIENT_MULTI_STATEMENTS)
        .at(&db.direct())
        .await;
    let mut dialect = Dialect::of_server(raw.greeting.version.as_bytes());
    let mut random = Rng::with_seed(2);
    let mut batches = 0;
    for charset in ["utf8mb4", "latin1", "gbk", "sjis", "big5"] {
        for mode in ["", "ANSI_QUOTES", "NO_BACKSLASH_ESCAPES"] {
            let set = format!("SET NAMES {charset}, sql_mode = '{mode}'");
            assert!(raw.query(&set).await[0].is_ok());
            dialect.follow(&scan(set.as_bytes(), dialect).statements()[0].effect);
            for _ in 0..400 {
                let mut sql = b"SELECT 1 ".to_vec();
                for _ in 0..random.usize(1..4) {
                    let (open, close) = BRACKETS[random.usize(..BRACKETS.len())];
                    sql.extend(open);
                    (0..random.usize(..4))
                        .for_each(|_| sql.extend(NOISE[random.usize(..NOISE.len())]));
                    sql.extend(close);
                    sql.extend(if random.bool() {
                        &b";SELECT 1 "[..]
                    } else {
                        b" "
                    });
                }
                let reply = raw.query(&sql).await;
                if reply.iter().any(Packet::is_error) {
                    continue;
                }
                let is_column = |packet: &Packet| packet.payload.starts_with(b"\x03def");
                let ran = reply
                    .windows(2)
                    .filter(|pair| !is_column(&pair[0]) && is_column(&pair[1]))
                    .count();
                assert_eq!(
                    scan(&sql, dialect).statements().len(),
                    ran,
                    "{set}; {}",
                    sql.escape_ascii()
                );
                batches += usize::from(ran > 1);
            }
        }
    }
    assert!(batches > 500, "the server accepted only {batches} batches");
}

async fn each_collation_reads_as_its_character_set(db: Db) {
    let collations = db
        .rows(
            "SELECT id, character_set_name FROM information_schema.collations WHERE id IS NOT NULL",
        )
        .await;
    assert!(collations.len() > 200);
    for row in collations.iter() {
        let (mut by_id, mut by_name) = (Dialect::default(), Dialect::default());
        by_id.set_collation(row[0].parse().unwrap());
        by_name.set_charset(&row[1]);
        assert_eq!(by_id, by_name, "collation {} of {}", &row[0], &row[1]);
    }
}

fn shape_of_call(function: &str) -> Shape {
    Shape::of(pattern(&format!("SELECT {function}(1)")).as_bytes())
}

async fn each_cheap_function_is_built_in(db: Db) {
    const NO_SUCH_FUNCTION: [u16; 3] = [1305, 1630, 1370];
    let mut conn = db.direct().connect(&db.app).await;
    let mut is_missing = async |function: &str| {
        let outcome = conn.try_rows(&format!("SELECT {function}(1)")).await;
        outcome.is_err_and(|error| NO_SUCH_FUNCTION.contains(&error.code))
    };
    assert!(is_missing("book").await);
    for function in include_str!("../../../src/sql/shape/functions/cheap.txt").split_whitespace() {
        assert!(!is_missing(function).await, "{function}");
        assert_eq!(shape_of_call(function).class, Class::Trivial, "{function}");
    }
}

async fn no_built_in_is_taken_for_a_stored_function(db: Db) {
    let functions = db
        .rows("SELECT function FROM information_schema.sql_functions")
        .await;
    let mut stored = functions.column("function");
    assert!(stored.len() > 200);
    stored.retain(|function| shape_of_call(function).calls_stored_function);
    assert_eq!(stored, [""; 0]);
}

on_mariadb!(no_built_in_is_taken_for_a_stored_function);
on_mysql!(
    generated_statements_are_grouped_as_mysql_groups_them,
    each_documented_difference_from_mysql_is_real
);
on_each_server!(
    statements_end_where_the_server_ends_them,
    each_collation_reads_as_its_character_set,
    each_cheap_function_is_built_in
);
