//! Finds the end of a compound statement, inside which a `;` ends nothing.
//!
//! `BEGIN` and `END` are also fine names for a column, so they count only where a statement
//! starts. Whatever is not understood is split at every `;`: then more is judged, never less.

use crate::sql::lexer::{BLOCK_OPENERS, Lexer, Token};

const CHARACTERISTICS: [&str; 13] = [
    "COMMENT",
    "LANGUAGE",
    "SQL",
    "NOT",
    "DETERMINISTIC",
    "CONTAINS",
    "NO",
    "READS",
    "MODIFIES",
    "DATA",
    "SECURITY",
    "DEFINER",
    "INVOKER",
];

/// A block's first word, and a lexer that stands after it.
pub struct Start<'a>(Token, Lexer<'a>);

/// The block that the statement is, or that is the body of the stored program that it defines.
pub fn start_of<'a>(first: Token, lexer: &Lexer<'a>) -> Option<Start<'a>> {
    let mut lexer = lexer.clone();
    let opener = match first.keyword() {
        "BEGIN" if lexer.peek()?.keyword() == "WORK" => return None,
        "CREATE" | "ALTER" => body(&mut lexer)?,
        _ => first,
    };
    BLOCK_OPENERS
        .contains(&opener.keyword())
        .then_some(Start(opener, lexer))
}

/// Reads the head of a stored program, and returns the first word of its body.
fn body(lexer: &mut Lexer) -> Option<Token> {
    if lexer.eat("OR") {
        lexer.eat("REPLACE");
    }
    if lexer.eat("DEFINER") {
        skip_definer(lexer)?;
    }
    lexer.eat("AGGREGATE");
    match lexer.step()?.keyword() {
        "PROCEDURE" => {
            lexer.find_outermost(|token| token.is(b')'))?;
            while lexer.eat_any(&CHARACTERISTICS) || lexer.literal().is_some() {}
        }
        "FUNCTION" => {
            lexer.find_outermost(|token| token.is(b')'))?;
            // A body that is no block is a single RETURN.
            return lexer.find_outermost(|token| {
                token.keyword() == "RETURN" || BLOCK_OPENERS.contains(&token.keyword())
            });
        }
        "TRIGGER" => {
            lexer.find_outermost(|token| token.keyword() == "EACH")?;
            lexer.eat("ROW");
            if lexer.eat_any(&["FOLLOWS", "PRECEDES"]) {
                lexer.step();
            }
        }
        "EVENT" => _ = lexer.find_outermost(|token| token.keyword() == "DO")?,
        _ => return None,
    }
    after_label(lexer)
}

/// `= CURRENT_USER()`, `= 'user'@'host'` or `= user@host`.
fn skip_definer(lexer: &mut Lexer) -> Option<()> {
    lexer.eat_symbol(b'=');
    lexer.step()?;
    let next = lexer.peek()?;
    let tokens = match lexer.bytes(next) {
        b"(" | b"@" => 2,
        host => usize::from(host.starts_with(b"@")),
    };
    (0..tokens).try_for_each(|_| lexer.step().map(drop))
}

/// The first word of a statement.
fn after_label(lexer: &mut Lexer) -> Option<Token> {
    let first = lexer.step()?;
    if lexer.eat_symbol(b':') {
        lexer.step()
    } else {
        Some(first)
    }
}

/// Where the last word of the block ends, if it has one.
pub fn end_of(Start(mut word, mut lexer): Start) -> Option<usize> {
    let mut depth = 0usize;
    loop {
        depth += usize::from(BLOCK_OPENERS.contains(&word.keyword()));
        match word.keyword() {
            "BEGIN" => _ = lexer.eat("NOT") && lexer.eat("ATOMIC"),
            "LOOP" | "REPEAT" | "ELSE" => {}
            "IF" | "ELSEIF" | "CASE" | "WHEN" => skip_condition(&mut lexer, "THEN")?,
            "WHILE" | "FOR" => skip_condition(&mut lexer, "DO")?,
            "DECLARE" if skip_handler_head(&mut lexer) => {}
            // The condition of a REPEAT runs into its END without a `;`.
            "END" | "UNTIL" => {
                depth -= 1;
                while lexer.step().is_some() {}
                if depth == 0 {
                    return Some(lexer.position());
                }
                lexer.next()?;
            }
            _ => _ = lexer.find(|token| token.is(b';'))?,
        }
        word = after_label(&mut lexer)?;
    }
}

fn skip_condition(lexer: &mut Lexer, terminator: &str) -> Option<()> {
    let mut cases = 0usize;
    lexer.find_outermost(|token| {
        match token.keyword() {
            "CASE" => cases += 1,
            "END" => cases = cases.saturating_sub(1),
            _ => {}
        }
        cases == 0 && token.keyword() == terminator
    })?;
    Some(())
}

/// Steps to the statement of a `DECLARE … HANDLER FOR conditions`, if this is one.
fn skip_handler_head(lexer: &mut Lexer) -> bool {
    if !(lexer.eat_any(&["CONTINUE", "EXIT", "UNDO"]) && lexer.eat("HANDLER") && lexer.eat("FOR")) {
        return false;
    }
    loop {
        if lexer.eat_any(&["SQLSTATE", "NOT"]) {
            lexer.eat("VALUE");
        }
        lexer.step();
        if !lexer.eat_symbol(b',') {
            return true;
        }
    }
}
