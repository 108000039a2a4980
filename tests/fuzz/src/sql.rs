//! The SQL lexer and shapes: nothing in a literal or a comment shows in a pattern or hides a
//! statement, and no statement is changed by the next one.

use wlm_proxy::sql::names::is_doubtful;
use wlm_proxy::sql::{
    Batch, Class, Dialect, Effect, Kind, PatternHash, QueryTemplate, Shape, mask_passwords, tags,
};

const VERSIONS: [&[u8]; 2] = [b"8.4.3", b"5.5.5-10.11.6-MariaDB"];
/// The first two have the usual quoting, and the last leaves it unknown.
const SETTINGS: [&str; 6] = [
    "SET NAMES utf8mb4",
    "SET NAMES latin1",
    "SET NAMES gbk",
    "SET sql_mode = 'ANSI'",
    "SET NAMES sjis, sql_mode = 'NO_BACKSLASH_ESCAPES'",
    "SET NAMES DEFAULT, sql_mode = @saved",
];

/// The first byte chooses the server and the session's settings.
pub fn check(input: &[u8]) {
    let Some((&choice, sql)) = input.split_first() else {
        return;
    };
    let setting = usize::from(choice / 2) % SETTINGS.len();
    let mut dialect = Dialect::of_server(VERSIONS[usize::from(choice % 2)]);
    dialect.follow(&scan(SETTINGS[setting].as_bytes(), dialect).statements()[0].effect);

    let mut batch = scan(sql, dialect);
    let mut end = 0;
    for statement in batch.statements() {
        let pattern = batch.pattern(statement);
        assert_eq!(statement.hash, PatternHash::of(pattern));
        assert!(pattern.len() <= 16 + 8 * sql.len());
        assert!(sql.get(statement.span.clone()).is_some());
        if !statement.extra {
            assert!(end <= statement.span.start, "statements overlap");
            end = statement.span.end;
        }
        check_shape(&Shape::of(pattern));
    }
    matches_only_its_like(&batch, sql, dialect);
    mask_passwords(sql, dialect);
    tags(sql, dialect).for_each(drop);

    if setting + 1 < SETTINGS.len() {
        first_statement_stands_alone(&batch, sql, dialect);
        stays_text(sql, dialect, setting < 2);
    }

    // Neither a comment in front nor what the batch held before makes a difference.
    let plain = patterns(&batch);
    batch.scan(&[b"/* c */\r\n", sql].concat(), dialect);
    assert_eq!(patterns(&batch), plain);
}

fn scan(sql: &[u8], dialect: Dialect) -> Batch {
    let mut batch = Batch::default();
    batch.scan(sql, dialect);
    batch
}

fn patterns(batch: &Batch) -> Vec<(String, Effect)> {
    let text = |statement| String::from_utf8_lossy(batch.pattern(statement)).into_owned();
    let statements = batch.statements().iter();
    statements.map(|it| (text(it), it.effect.clone())).collect()
}

/// Tries the text's template on the same text with longer and other values.
fn matches_only_its_like(batch: &Batch, sql: &[u8], dialect: Dialect) {
    let Some(template) = QueryTemplate::new(sql, dialect, batch.statements()) else {
        return;
    };
    assert_eq!(
        template.matches(sql, dialect).as_ref(),
        Some(&batch.statements()[0].span)
    );
    for (from, to) in [
        (b'1', &b"12345"[..]),
        (b'0', b"0.5e1"),
        (b'a', b"\\"),
        (b'b', b"';'"),
    ] {
        let other = Vec::from_iter(sql.split(|byte| *byte == from)).join(to);
        if template.matches(&other, dialect).is_some() {
            assert_eq!(patterns(&scan(&other, dialect)), patterns(batch));
        }
    }
}

fn check_shape(shape: &Shape) {
    assert!(shape.tables.is_sorted_by(|a, b| a < b), "{shape:?}");
    let writes = matches!(
        shape.kind,
        Kind::Insert | Kind::Update | Kind::Delete | Kind::Load | Kind::Ddl | Kind::Call
    );
    if writes {
        assert!(
            shape.class == Class::Work && shape.takes_locks && !shape.read_only,
            "{shape:?}"
        );
    }
}

/// The server runs a statement before it reads on, so what follows its `;` cannot change it.
fn first_statement_stands_alone(batch: &Batch, sql: &[u8], dialect: Dialect) {
    let Some(first) = batch.statements().first() else {
        return;
    };
    let Some(rest) = sql[first.span.end..].trim_ascii_start().strip_prefix(b";") else {
        return;
    };
    let alone = scan(&sql[..sql.len() - rest.len()], dialect);
    // Where other readings are added, all patterns lose their names.
    let mut both = alone.statements().iter().chain(batch.statements());
    // The server is asked about a doubtful name after the packet, so within one it is guessed.
    let is_guessed = matches!(&first.effect, Effect::Use(_) | Effect::DropDatabase(_))
        && is_doubtful(&String::from_utf8_lossy(&sql[first.span.clone()]));
    if !is_guessed && !both.any(|statement| statement.extra) {
        assert_eq!(patterns(&alone).first(), patterns(batch).first());
    }
}

/// Puts `bytes` inside a string and inside a comment, escaped as a driver would.
fn stays_text(bytes: &[u8], dialect: Dialect, has_escapes: bool) {
    let mut string = vec![b'\''];
    for &byte in bytes {
        match byte {
            b'\'' => string.extend(b"''"),
            b'\\' if has_escapes => string.extend(br"\\"),
            b'\\' => {}
            _ => string.push(byte),
        }
    }
    string.push(b'\'');
    let unstarred = bytes.iter().filter(|&&byte| byte != b'*');
    let comment: Vec<u8> = b"/* "
        .iter()
        .chain(unstarred)
        .chain(b" */ 1")
        .copied()
        .collect();

    let around = |text: &[u8]| {
        let parts: [&[u8]; _] = [
            b"INSERT t VALUES (1, ",
            b"); SELECT a FROM t WHERE b = ",
            b"; DROP TABLE t",
        ];
        patterns(&scan(&parts.join(text), dialect))
    };
    let expected = around(b"1");
    assert_eq!(around(&string), expected);
    assert_eq!(around(&comment), expected);

    let create = "CREATE USER u IDENTIFIED BY ";
    let masked = mask_passwords(&[create.as_bytes(), &string].concat(), dialect);
    assert_eq!(masked, format!("{create}'***'"));
}
