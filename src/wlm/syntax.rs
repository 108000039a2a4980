//! The text of a packet to statements, each a verb of the table with the keys that it takes.

use super::arguments::Arguments;
use super::catalog::verbs;
use super::cursor::Cursor;
use super::error::{Cause, Error, bad_value};
use super::table::Column;
use super::verb::{Key, Params, Verb};
use crate::notation::{excerpt, same_name, suggestion};
use crate::sql::{Batch, Dialect};

pub(super) type Statement = (&'static Verb, Arguments);

/// Reads the whole packet before anything runs, so that a script with a mistyped verb or key changes nothing.
pub(super) fn parse(text: &[u8], dialect: Dialect) -> Result<Vec<Statement>, Error> {
    let mut cursor = Cursor::new(text);
    let mut statements = Vec::new();
    while cursor.next_statement() {
        statements.push(statement(&mut cursor, dialect)?);
    }
    if statements.is_empty() {
        return Err(cursor.error("expected a wlm statement; try wlm help"));
    }
    Ok(statements)
}

/// The text of each statement with its terminator. From a `wlm` statement that cannot be read, the
/// rest is one piece.
pub fn split(text: &[u8], dialect: Dialect) -> impl Iterator<Item = &[u8]> {
    let mut cursor = Cursor::new(text);
    std::iter::from_fn(move || {
        let start = cursor.next_statement().then(|| cursor.rest())?;
        let is_sql = !cursor
            .clone()
            .word()
            .is_some_and(|word| same_name(word, "wlm"));
        if is_sql {
            cursor.take(first_statement_length(start, dialect).max(1));
        } else if statement(&mut cursor, dialect).is_err() {
            cursor.take(usize::MAX);
        }
        cursor.eat_terminator();
        Some(&start[..start.len() - cursor.rest().len()])
    })
}

pub fn holds_several(text: &[u8], dialect: Dialect) -> bool {
    split(text, dialect).nth(1).is_some()
}

/// The columns of a statement's reply, for preparing it. Only its verb is read.
pub fn columns(text: &[u8]) -> Result<&'static [Column], Error> {
    let mut cursor = Cursor::new(text);
    cursor.next_statement();
    Ok(verb(&mut cursor)?.columns)
}

fn statement(cursor: &mut Cursor, dialect: Dialect) -> Result<Statement, Error> {
    let verb = verb(cursor)?;
    let keys = verb.keys();
    let params = params(cursor, verb, &keys)?;
    let tail = match verb.params {
        Params::KeysThenSql(_) => sql(cursor, dialect)?,
        Params::Topic => topic(cursor)?,
        Params::Keys(_) | Params::KeysAnd(..) => Vec::new(),
    };
    cursor.skip_blanks();
    if !cursor.at_end_of_statement() {
        return Err(cursor.error(format_args!(
            "expected key=value; a value with spaces needs quotes; see wlm help {}",
            verb.name
        )));
    }
    let given = |key: &Key| params.iter().any(|(name, _)| *name == key.name);
    if let Some(key) = keys.iter().find(|key| key.required && !given(key)) {
        return Err(Cause::Syntax.because(format_args!(
            "{0} needs {1}=; see wlm help {0}",
            verb.name, key.name
        )));
    }
    let arguments = Arguments {
        verb: verb.name,
        params,
        tail,
    };
    Ok((verb, arguments))
}

fn verb(cursor: &mut Cursor) -> Result<&'static Verb, Error> {
    let start = *cursor;
    if !cursor.word().is_some_and(|word| same_name(word, "wlm")) {
        return Err(start.error("expected wlm; SQL cannot be mixed with wlm statements"));
    }
    cursor.skip_blanks();
    let Some(word) = cursor.word() else {
        return Err(cursor.error("expected a verb; wlm help lists them"));
    };
    verbs()
        .find(|verb| same_name(verb.name, word))
        .ok_or_else(|| {
            // `wlm list rules` is nearer to its verb than `wlm list` is.
            cursor.skip_spaces();
            let second = cursor.key().is_none().then(|| cursor.word()).flatten();
            let typed = second.map_or_else(|| word.to_owned(), |second| format!("{word}_{second}"));
            let nearest = suggestion(&typed, verbs().map(|verb| verb.name));
            Cause::Syntax.because(format_args!(
                "unknown verb {}{nearest} (wlm help lists them)",
                excerpt(word)
            ))
        })
}

fn params(cursor: &mut Cursor, verb: &Verb, keys: &[Key]) -> Result<Vec<(String, String)>, Error> {
    let find = |word| keys.iter().find(|key| same_name(key.name, word));
    let mut params = Vec::new();
    while let Some(word) = cursor.key() {
        let name = match (find(word), verb.params) {
            (Some(key), _) => key.name,
            // The module that owns the table also knows old names, and why it refuses some keys.
            (None, Params::KeysAnd(..)) if params.len() < keys.len() && word.len() < 64 => word,
            (None, _) => {
                let nearest = suggestion(word, keys.iter().map(|key| key.name));
                return Err(Cause::Syntax.because(format_args!(
                    "unknown key {} for {1}{nearest} (wlm help {1} lists them)",
                    excerpt(word),
                    verb.name
                )));
            }
        };
        if params.iter().any(|(given, _)| *given == name) {
            return Err(Cause::Syntax.because(format_args!("{name}= is given twice")));
        }
        // In `description= name=a` the second parameter is not the first one's value.
        if cursor.skip_spaces() && cursor.clone().key().and_then(find).is_some() {
            return Err(cursor.error(format_args!(
                "{name}= has no value; an empty one is written ''"
            )));
        }
        let value = String::from_utf8(cursor.value()?.into_owned()).map_err(|_| {
            bad_value(format_args!(
                "the value of {name}= is not UTF-8; connect with the character set utf8mb4"
            ))
        })?;
        params.push((name.to_owned(), value));
    }
    Ok(params)
}

fn topic(cursor: &mut Cursor) -> Result<Vec<u8>, Error> {
    cursor.skip_blanks();
    if cursor.at_end_of_statement() {
        return Ok(Vec::new());
    }
    Ok(cursor.value()?.into_owned())
}

fn sql(cursor: &mut Cursor, dialect: Dialect) -> Result<Vec<u8>, Error> {
    cursor.skip_spaces();
    if cursor.at_end_of_statement() {
        return Err(cursor.error("expected an SQL statement"));
    }
    // No SQL begins with a quote, so this is SQL in quotes, not a statement whose pattern is `?`.
    if cursor.at_quote() {
        return Ok(cursor.value()?.into_owned());
    }
    let sql = cursor.take(first_statement_length(cursor.rest(), dialect));
    let sql = sql.trim_ascii_end();
    let sql = sql.strip_suffix(b";").unwrap_or(sql).trim_ascii_end();
    let sql = sql.strip_suffix(b"\\G").unwrap_or(sql).trim_ascii_end();
    Ok(sql.to_vec())
}

/// Only the SQL lexer knows where SQL ends. It sees a growing window, so a packet of many statements takes linear time.
fn first_statement_length(text: &[u8], dialect: Dialect) -> usize {
    let mut batch = Batch::default();
    let mut window = 64;
    loop {
        batch.scan(&text[..window.min(text.len())], dialect);
        match batch.statements() {
            [first, .., last] if last.span.start >= first.span.end => return first.span.end,
            _ if window >= text.len() => return text.len(),
            _ => window *= 4,
        }
    }
}
