//! The values that a statement's pattern leaves out.

use super::Dialect;
use super::lexer::{Lexeme, Lexer};

/// The strings and numbers of `sql`, as they are written.
pub fn literals(sql: &[u8], dialect: Dialect) -> impl Iterator<Item = &[u8]> {
    Lexer::new(sql, dialect)
        .filter(|token| matches!(token.lexeme, Lexeme::Text | Lexeme::Number))
        .map(|token| &sql[token.range()])
}
