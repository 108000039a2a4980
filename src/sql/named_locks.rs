//! The lock that a statement asks `GET_LOCK` for.

use super::Dialect;
use super::lexer::{Lexeme, Lexer};

/// The name in the text's only call of `GET_LOCK`, if that is a plain literal which reads the same
/// in every `sql_mode`, and in which no conversion can have replaced a character.
pub fn sole_lock_name(text: &[u8], dialect: Dialect) -> Option<String> {
    let mut lexer = Lexer::new(text, dialect);
    let mut name = None;
    while let Some(token) = lexer.next() {
        let word = lexer.bytes(token);
        if word.eq_ignore_ascii_case(b"`GET_LOCK`") {
            return None;
        }
        if !word.eq_ignore_ascii_case(b"GET_LOCK") {
            continue;
        }
        let [open, literal, comma] = [lexer.next()?, lexer.next()?, lexer.next()?];
        if name.is_some() || !open.is(b'(') || literal.lexeme != Lexeme::Text || !comma.is(b',') {
            return None;
        }
        let quoted = str::from_utf8(lexer.bytes(literal)).ok()?;
        name = Some(quoted.strip_prefix('\'')?.strip_suffix('\'')?);
    }
    let name = name.filter(|name| !name.contains(['\\', '?', char::REPLACEMENT_CHARACTER]))?;
    Some(name.replace("''", "'"))
}
