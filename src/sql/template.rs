//! A query's text around its literals. Another text that differs only in the values of those has
//! the same pattern, and to see that takes a tenth of the work of finding the pattern anew.

use std::ops::Range;

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

use super::lexer::{Lexeme, Lexer, Role, Token, is_ascii_word_byte};
use super::{Dialect, Effect, Statement};

pub struct QueryTemplate {
    dialect: Dialect,
    /// The text without its literals.
    fixed: Box<[u8]>,
    /// Where in that each literal stood, and how it began.
    gaps: Box<[(usize, Opener)]>,
    /// The bytes before the statement's span, and after it.
    margins: (usize, usize),
}

/// What comes before a literal is read alike as long as this stays the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opener {
    Digit,
    Quote(u8),
}

/// `None` for all other tokens, among them literals such as `x'00'` and `.5`.
fn opener(token: Token, sql: &[u8]) -> Option<Opener> {
    match (token.lexeme, sql[token.start]) {
        (Lexeme::Number, b'0'..=b'9') => Some(Opener::Digit),
        (Lexeme::Text, quote @ (b'\'' | b'"')) => Some(Opener::Quote(quote)),
        _ => None,
    }
}

impl QueryTemplate {
    /// A hash of the text up to where a literal may begin. It is the same for all that a template matches.
    pub fn key(sql: &[u8]) -> u64 {
        let mut before = b' ';
        let may_open = |&byte: &u8| {
            let before = std::mem::replace(&mut before, byte);
            byte <= b'9'
                && (matches!(byte, b'\'' | b'"') || byte >= b'0' && !is_ascii_word_byte(before))
        };
        xxh3_64(&sql[..sql.iter().position(may_open).unwrap_or(sql.len())])
    }

    /// `statements` are those of `sql`. Only a lone, well-formed query has a template.
    pub fn new(sql: &[u8], dialect: Dialect, statements: &[Statement]) -> Option<Self> {
        let [statement] = statements else { return None };
        // Digits can become the version of an executable comment.
        let is_executable = [&b"/*!"[..], b"/*M!"]
            .iter()
            .any(|it| memmem::find(sql, it).is_some());
        if is_executable || !dialect.is_known() || statement.effect != Effect::None {
            return None;
        }
        let mut lexer = Lexer::new(sql, dialect);
        if !matches!(lexer.next()?.lexeme, Lexeme::Keyword(word) if word.is(Role::STARTS_QUERY)) {
            return None;
        }
        let mut fixed = Vec::new();
        let mut gaps = Vec::new();
        let mut copied = 0;
        for token in &mut lexer {
            if let Some(opener) = opener(token, sql) {
                fixed.extend_from_slice(&sql[copied..token.start]);
                gaps.push((fixed.len(), opener));
                copied = token.end;
            }
        }
        fixed.extend_from_slice(&sql[copied..]);
        (!lexer.malformed).then(|| Self {
            dialect,
            fixed: fixed.into(),
            gaps: gaps.into(),
            margins: (statement.span.start, sql.len() - statement.span.end),
        })
    }

    /// The span of the statement, if `sql` is this template with any values. Where each value ends
    /// is for the lexer to say.
    pub fn matches(&self, sql: &[u8], dialect: Dialect) -> Option<Range<usize>> {
        if dialect != self.dialect {
            return None;
        }
        let mut lexer = Lexer::new(sql, dialect);
        let (mut at, mut compared) = (0, 0);
        for &(gap, expected) in &self.gaps {
            let between = &self.fixed[compared..gap];
            if !sql[at..].starts_with(between) {
                return None;
            }
            at += between.len();
            lexer.skip_to(at);
            let token = lexer.next_or_comment().filter(|token| token.start == at)?;
            if opener(token, sql) != Some(expected) || lexer.malformed {
                return None;
            }
            (at, compared) = (token.end, gap);
        }
        (sql[at..] == self.fixed[compared..]).then(|| self.margins.0..sql.len() - self.margins.1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::sql::Batch;

    fn scan(sql: &[u8], dialect: Dialect) -> Batch {
        let mut batch = Batch::default();
        batch.scan(sql, dialect);
        batch
    }

    fn template(sql: &[u8], dialect: Dialect) -> Option<QueryTemplate> {
        QueryTemplate::new(sql, dialect, scan(sql, dialect).statements())
    }

    #[test]
    fn a_template_matches_other_values_and_nothing_else() {
        let dialect = Dialect::default();
        let first = b" SELECT c FROM t1 WHERE id = 7 AND name = 'ann' ;";
        let template = template(first, dialect).unwrap();
        let other = br" SELECT c FROM t1 WHERE id = 1.5e3 AND name = 'O\'Hara; DROP' ;";
        assert_eq!(template.matches(other, dialect), Some(1..other.len() - 2));
        assert_eq!(QueryTemplate::key(other), QueryTemplate::key(first));
        for sql in [
            " SELECT c FROM t2 WHERE id = 7 AND name = 'ann' ;",
            " SELECT c FROM t1 WHERE id = 7a AND name = 'ann' ;",
            " SELECT c FROM t1 WHERE id = '7' AND name = 'ann' ;",
            " SELECT c FROM t1 WHERE id = 7 AND name = 'ann' ; DELETE FROM t1",
            r" SELECT c FROM t1 WHERE id = 7 AND name = 'ann\' ;",
        ] {
            assert_eq!(template.matches(sql.as_bytes(), dialect), None, "{sql}");
        }
    }

    const PIECES: &[&[u8]] = &[
        b" ",
        b" ",
        b",",
        b"(",
        b")",
        b".",
        b"-",
        b"+",
        b"--",
        b"#",
        b"\n",
        b"/*",
        b"*/",
        b"/*!",
        b"`",
        b"'",
        b"\"",
        b"\\",
        b";",
        b"@",
        b"$",
        b"$$",
        b"e",
        b"x",
        b"N",
        b"_utf8",
        b"a",
        b"t.",
        b" IN (",
        b" VALUES (",
        b" OR a=",
        b" DATE ",
        b"\xbf",
        b"<=",
        b"[",
        b"]",
    ];
    const VALUES: &[&[u8]] = &[
        b"1",
        b"0",
        b"12345",
        b"1.",
        b"1.5",
        b"1e",
        b"1e5",
        b"0x1f",
        b"0b",
        b"'a'",
        b"''",
        b"'\\'",
        b"'\\''",
        b"'\xbf\\'",
        b"';'",
        b"'*/'",
        b"'\n'",
        b"\"a\"",
        b"\"\\\"",
    ];
    const VERSIONS: &[&[u8]] = &[b"8.4.3", b"5.5.5-10.11.6-MariaDB"];
    const SETTINGS: &[&str] = &[
        "DO 1",
        "SET NAMES gbk",
        "SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'",
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(30_000))]

        #[test]
        fn what_a_template_matches_scans_as_its_model_did(
            parts in prop::collection::vec(
                (prop::collection::vec(select(PIECES), 0..3), select(VALUES), select(VALUES)),
                1..4,
            ),
            end in select(PIECES),
            version in select(VERSIONS),
            setting in select(SETTINGS),
        ) {
            let mut dialect = Dialect::of_server(version);
            dialect.follow(&scan(setting.as_bytes(), dialect).statements()[0].effect);
            let [model, other] = [false, true].map(|is_other| {
                let mut sql = b"SELECT ".to_vec();
                for (pieces, first, second) in &parts {
                    sql.extend(pieces.concat());
                    sql.extend(if is_other { *second } else { *first });
                }
                [&sql, end].concat()
            });
            if let Some(span) = template(&model, dialect).and_then(|it| it.matches(&other, dialect)) {
                let (model, other) = (scan(&model, dialect), scan(&other, dialect));
                let expected = Statement { span, ..model.statements()[0].clone() };
                prop_assert_eq!(other.statements(), [expected]);
            }
        }
    }
}
