//! What a move reads and writes: nothing in a client's SQL or in a server's answer can add to a
//! statement that the proxy sends, and no use of the session goes unseen.

use wlm_proxy::backend::{ColumnType, ResultSet};
use wlm_proxy::pool::{Counters, UserVariables, literal};
use wlm_proxy::sql::{Batch, Dialect, SessionUse, Shape, replace_calls};

const VERSIONS: [&[u8]; 2] = [b"8.4.3", b"5.5.5-10.11.6-MariaDB"];

/// The first byte chooses the server. The rest is SQL, and also cells with a `|` between them.
pub fn check(input: &[u8]) {
    let Some((&choice, rest)) = input.split_first() else {
        return;
    };
    let dialect = Dialect::of_server(VERSIONS[usize::from(choice % 2)]);
    names_only_variables(rest, dialect);
    replaces_only_calls(rest, dialect);

    let text = String::from_utf8_lossy(rest);
    let cells = Vec::from_iter(text.split('|'));
    values_stay_values(&cells, choice, dialect);
    let rows = Vec::from_iter(
        cells
            .chunks(2)
            .map(|it| it.iter().map(|it| it.to_string()).collect()),
    );
    if Counters::default().check(&rows, dialect.flavor()).is_ok() {
        assert!(
            cells.contains(&"Com_show_status"),
            "an answer has not proved itself"
        );
        assert!(!rows.iter().any(|it| it[0] == "Com_prepare_sql"));
    }
}

fn shapes(sql: &[u8], dialect: Dialect) -> Vec<Shape> {
    let mut batch = Batch::default();
    batch.scan(sql, dialect);
    let statements = batch.statements().iter();
    statements.map(|it| Shape::of(batch.pattern(it))).collect()
}

/// The names go into the question as they are.
fn names_only_variables(sql: &[u8], dialect: Dialect) {
    for shape in shapes(sql, dialect) {
        let is_set = shape.session.contains(SessionUse::SET);
        assert!(!(is_set && shape.is_plain_read()), "{shape:?}");
        for name in &shape.assigned {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
            assert!(is_set && !name.is_empty() && name.bytes().all(is_plain));
        }
    }
}

fn replaces_only_calls(sql: &[u8], dialect: Dialect) {
    // The proxy replaces nothing in a packet of several statements.
    let [before] = &shapes(sql, dialect)[..] else {
        return;
    };
    let Some(replaced) = replace_calls(sql, dialect, "ROW_COUNT", "(7)") else {
        return;
    };
    let [after] = &shapes(&replaced, dialect)[..] else {
        panic!("not one statement: {}", replaced.escape_ascii());
    };
    assert_eq!(after.read_only, before.read_only);
    assert_eq!(replace_calls(&replaced, dialect, "ROW_COUNT", "(7)"), None);
}

/// The cells are a variable's name, value, character set and collation.
fn values_stay_values(cells: &[&str], code: u8, dialect: Dialect) {
    let cell = |index: usize| cells.get(index).copied().filter(|it| *it != "NULL");
    let assigns = |assignments: &str, names: &[&str]| {
        let sql = format!("SET a = 1{assignments}, z = 1");
        let shapes = shapes(sql.as_bytes(), dialect);
        assert!(shapes.len() == 1 && shapes[0].tables.is_empty(), "{sql}");
        assert_eq!(shapes[0].assigned.join(" "), names.join(" "), "{sql}");
    };
    assigns(
        &format!(", b = {}", literal(cell(1), true)),
        &["a", "b", "z"],
    );

    let kind = ColumnType {
        code,
        collation: 63,
        is_unsigned: cells.len() > 4,
    };
    let answer = ResultSet {
        rows: vec![[1, 2, 3, 1].map(|it| cell(it).map(String::from)).into()],
        types: vec![kind; 4],
        ..ResultSet::default()
    };
    let variables = UserVariables::named(vec![cells[0].into()]);
    if let Ok(assignments) = variables.and_then(|it| it.assignments(&answer)) {
        assigns(&assignments, &["a", "z"]);
    }
}
