//! Recognises the statements that change what the proxy knows of a session.

use super::set;
use crate::sql::lexer::{Lexer, Token};
use crate::sql::pattern::Words;
use crate::sql::{Effect, TableLock};

/// The effect of the statement that starts with `first`.
pub fn of(first: Token, lexer: Lexer) -> Effect {
    recognise(first, lexer).unwrap_or_default()
}

fn recognise(first: Token, mut lexer: Lexer) -> Option<Effect> {
    let lexer = &mut lexer;
    Some(match first.keyword() {
        "BEGIN" if lexer.eat("WORK") || lexer.at_end() => Effect::Begin,
        "START" if lexer.eat("TRANSACTION") => Effect::Begin,
        "COMMIT" => Effect::End,
        "ROLLBACK" => {
            lexer.eat("WORK");
            (!lexer.eat("TO")).then_some(Effect::End)?
        }
        "XA" => match lexer.step()?.keyword() {
            "START" | "BEGIN" => Effect::Begin,
            "PREPARE" => Effect::XaPrepare,
            "COMMIT" | "ROLLBACK" => Effect::End,
            _ => return None,
        },
        "LOCK" if lexer.eat_any(&["TABLE", "TABLES"]) => Effect::LockTables(TableLock::Tables),
        "UNLOCK" if lexer.eat_any(&["TABLE", "TABLES"]) => Effect::UnlockTables,
        "FLUSH" => Effect::LockTables(flush_lock(lexer)?),
        "USE" => Effect::Use(lexer.name()?),
        "DROP" if lexer.eat_any(&["DATABASE", "SCHEMA"]) => {
            _ = lexer.eat("IF") && lexer.eat("EXISTS");
            Effect::DropDatabase(lexer.name()?)
        }
        "DROP" | "DEALLOCATE" if lexer.eat("PREPARE") => Effect::Deallocate {
            name: lexer.name()?.to_lowercase(),
        },
        "PREPARE" => Effect::Prepare {
            name: lexer.name()?.to_lowercase(),
            sql: lexer
                .eat("FROM")
                .then(|| lexer.enclosed_literal().filter(|_| lexer.at_end()))?,
        },
        "EXECUTE" => {
            let name = lexer.name()?.to_lowercase();
            // Otherwise it is an EXECUTE IMMEDIATE of computed text.
            (lexer.at_end() || lexer.eat("USING")).then_some(Effect::Execute { name })?
        }
        "KILL" => {
            lexer.eat_any(&["HARD", "SOFT"]);
            let query_only = !lexer.eat("CONNECTION") && lexer.eat("QUERY");
            let id = lexer.enclosed_literal().filter(|_| lexer.at_end())?;
            Effect::Kill {
                id: str::from_utf8(&id).ok()?.parse().ok()?,
                query_only,
            }
        }
        "SET" => set::effect(lexer),
        _ => return None,
    })
}

fn flush_lock(lexer: &mut Lexer) -> Option<TableLock> {
    lexer.eat_any(&["LOCAL", "NO_WRITE_TO_BINLOG"]);
    if !lexer.eat_any(&["TABLE", "TABLES"]) {
        return None;
    }
    if lexer.eat("WITH") {
        return Some(TableLock::Global);
    }
    lexer.find_outermost(|token| matches!(token.keyword(), "WITH" | "FOR"))?;
    Some(TableLock::Tables)
}

/// Whether a pattern that speaks of a password manages accounts, and does not just name a column.
pub fn may_set_password(pattern: &[u8]) -> bool {
    let pattern = String::from_utf8_lossy(pattern);
    let mut words = Words::new(&pattern);
    match words.peek() {
        ["SET", "PASSWORD"] | ["CHANGE" | "START", _] | ["CREATE" | "ALTER", "SERVER"] => true,
        _ => words.any(|word| word == "IDENTIFIED"),
    }
}

/// The pattern without the savepoint's name, of which frameworks make up a new one each time.
pub fn savepoint_pattern(pattern: &[u8]) -> Option<&'static [u8]> {
    const ROLLBACK: &[u8] = b"ROLLBACK TO SAVEPOINT ?";
    const PATTERNS: [(&[u8], &[u8]); 4] = [
        (b"SAVEPOINT ", b"SAVEPOINT ?"),
        (b"RELEASE SAVEPOINT ", b"RELEASE SAVEPOINT ?"),
        (b"ROLLBACK TO ", ROLLBACK),
        (b"ROLLBACK WORK TO ", ROLLBACK),
    ];
    PATTERNS
        .into_iter()
        .find(|(start, _)| pattern.starts_with(start))
        .map(|(_, fixed)| fixed)
}
