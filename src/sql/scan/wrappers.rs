//! Statements that only run another one.

use crate::sql::lexer::{Lexeme, Lexer, Role, Token};

pub enum Wrapper<'a> {
    /// MySQL's `EXPLAIN ANALYZE` and MariaDB's `ANALYZE`.
    Analyze,
    /// `SET STATEMENT … FOR`, whose assignments end at `end`.
    SetStatement { assignments: Lexer<'a>, end: usize },
    /// `EXECUTE IMMEDIATE` of a literal; `rest` stands after that.
    ExecuteImmediate { sql: Vec<u8>, rest: Lexer<'a> },
}

/// Recognises the wrapper that starts with `first`. If a statement follows the wrapper, the lexer
/// is moved to it.
pub fn unwrap<'a>(first: Token, lexer: &mut Lexer<'a>) -> Option<Wrapper<'a>> {
    let mut rest = lexer.clone();
    let wrapper = match first.keyword() {
        "SET" if rest.eat("STATEMENT") => {
            let assignments = rest.clone();
            // `NEXT VALUE FOR s` is an expression.
            let mut previous = "";
            let end = rest.find_outermost(|token| {
                std::mem::replace(&mut previous, token.keyword()) != "VALUE"
                    && token.keyword() == "FOR"
            })?;
            rest.peek()?;
            Wrapper::SetStatement {
                assignments,
                end: end.start,
            }
        }
        "EXPLAIN" | "DESCRIBE" | "DESC" if rest.eat("ANALYZE") => analyzed(&mut rest)?,
        "ANALYZE" if rest.peek()?.keyword() != "TABLE" => analyzed(&mut rest)?,
        "EXECUTE" if rest.eat("IMMEDIATE") => {
            let sql = rest.enclosed_literal()?;
            let is_whole = rest.peek().is_none_or(|next| next.keyword() == "USING");
            return is_whole.then_some(Wrapper::ExecuteImmediate { sql, rest });
        }
        _ => return None,
    };
    *lexer = rest;
    Some(wrapper)
}

/// `FOR SCHEMA` is left in place, since it changes what the names of tables mean.
fn analyzed<'a>(lexer: &mut Lexer) -> Option<Wrapper<'a>> {
    if lexer.eat("FORMAT") && lexer.eat_symbol(b'=') {
        lexer.step();
    }
    if lexer.eat("INTO")
        && lexer
            .step()
            .is_some_and(|variable| lexer.bytes(variable) == b"@")
    {
        lexer.step();
    }
    match lexer.peek()?.lexeme {
        Lexeme::Keyword(keyword) if keyword.is(Role::STARTS_QUERY) => Some(Wrapper::Analyze),
        Lexeme::Symbol(b'(') => Some(Wrapper::Analyze),
        _ => None,
    }
}
