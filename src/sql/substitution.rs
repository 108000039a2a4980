//! Putting a value in the place of a call, for a function whose value the proxy knows better than
//! the connection that will run the statement.

use super::Dialect;
use super::lexer::{Lexeme, Lexer, Token};

/// A `SELECT` or `SET` with each call of `function()` replaced by `value`. `None` unless that changes
/// nothing else: in a `SELECT`, each call must be a whole column, whose name is then kept.
pub fn replace_calls(sql: &[u8], dialect: Dialect, function: &str, value: &str) -> Option<Vec<u8>> {
    let mut lexer = Lexer::new(sql, dialect);
    let mut previous = lexer.next()?;
    let is_select = match previous.keyword() {
        "SELECT" => true,
        "SET" => false,
        _ => return None,
    };
    let (mut out, mut copied, mut depth) = (Vec::new(), 0, 0usize);
    let mut is_among_columns = true;
    while let Some(token) = lexer.step() {
        let mut call = lexer.clone();
        let close = (lexer.bytes(token).eq_ignore_ascii_case(function.as_bytes())
            && !previous.is(b'.')
            && call.eat_symbol(b'('))
        .then(|| call.next_if(|it| it.is(b')')));
        if let Some(close) = close {
            let (close, next) = (close?, call.peek());
            out.extend_from_slice(&sql[copied..token.start]);
            out.extend_from_slice(value.as_bytes());
            if is_select {
                let starts_column = previous.is(b',') || previous.keyword() == "SELECT";
                if !(is_among_columns && depth == 0 && starts_column) {
                    return None;
                }
                if next.is_none_or(ends_column) {
                    let name = &sql[token.start..close.end];
                    name.iter()
                        .all(|it| it.is_ascii() && *it != b'`')
                        .then_some(())?;
                    out.extend_from_slice(&[b" AS `", name, b"`"].concat());
                } else if !next.is_some_and(starts_alias) {
                    return None;
                }
            }
            (lexer, copied, previous) = (call, close.end, close);
            continue;
        }
        depth = (depth + usize::from(token.is(b'('))).saturating_sub(usize::from(token.is(b')')));
        is_among_columns &= depth > 0 || token.is(b',') || !ends_column(token);
        previous = token;
    }
    out.extend_from_slice(&sql[copied..]);
    (copied > 0).then_some(out)
}

fn ends_column(token: Token) -> bool {
    token.is(b',')
        || matches!(
            token.keyword(),
            "FROM" | "INTO" | "LIMIT" | "WHERE" | "UNION"
        )
}

fn starts_alias(token: Token) -> bool {
    token.keyword() == "AS"
        || matches!(
            token.lexeme,
            Lexeme::Name | Lexeme::QuotedName | Lexeme::Text
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_replaced_only_where_no_name_of_a_column_changes() {
        for (sql, replaced) in [
            ("select row_count();", Some("select 7 AS `row_count()`;")),
            ("SELECT 1, Row_Count( ) n, 2", Some("SELECT 1, 7 n, 2")),
            (
                "SELECT ROW_COUNT() INTO @n",
                Some("SELECT 7 AS `ROW_COUNT()` INTO @n"),
            ),
            ("SET @n = ROW_COUNT() + 1", Some("SET @n = 7 + 1")),
            ("SELECT ROW_COUNT() + 1", None),
            ("SELECT IF(1, ROW_COUNT(), 2)", None),
            ("SELECT a FROM t ORDER BY a, ROW_COUNT()", None),
            ("SELECT 'ROW_COUNT()', db.row_count()", None),
            ("DO ROW_COUNT()", None),
        ] {
            let out = replace_calls(sql.as_bytes(), Dialect::default(), "ROW_COUNT", "7");
            assert_eq!(out.as_deref(), replaced.map(str::as_bytes), "{sql}");
        }
    }
}
