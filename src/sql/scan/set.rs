//! Reads what a `SET` does to the session variables that the proxy tracks.

use crate::sql::dialect::quoting_of;
use crate::sql::lexer::{Lexeme, Lexer, Token};
use crate::sql::priority::QUERY_PRIORITY;
use crate::sql::{Change, Charset, Effect, SessionChange};

/// Calls and parentheses nested deeper than this leave `sql_mode` unknown.
const MAX_NESTING: usize = 16;
/// And so does a call with more arguments than this.
const MAX_ARGUMENTS: usize = 64;

/// The lexer stands after the `SET`.
pub fn effect(lexer: &mut Lexer) -> Effect {
    let mut change = SessionChange::default();
    // A scope keyword holds for the assignments after it too.
    let mut is_session = true;
    let mut is_first = true;
    loop {
        if lexer.eat_any(&["GLOBAL", "PERSIST", "PERSIST_ONLY"]) {
            is_session = false;
        } else if lexer.eat_any(&["SESSION", "LOCAL"]) {
            is_session = true;
        }
        if names_an_account(lexer.clone()) {
            return Effect::SetAuthorization;
        }
        if lexer.eat_any(&["NAMES", "CHARSET"])
            || (lexer.eat_any(&["CHARACTER", "CHAR"]) && lexer.eat("SET"))
        {
            change.charset = known(word(lexer).map(|name| Charset::named(&name)));
        } else if let Some(variable) = session_variable(lexer, is_session) {
            let mut value = lexer.clone();
            match &*variable {
                b"character_set_client" => {
                    change.charset = known(whole(&mut value, word).map(|name| charset(&name)))
                }
                b"sql_mode" => (change.ansi_quotes, change.no_backslash_escapes) = sql_mode(&value),
                QUERY_PRIORITY if is_first => {
                    if let Some(effect) = priority(value) {
                        return effect;
                    }
                }
                _ => {}
            }
        }
        if lexer.find_outermost(|token| token.is(b',')).is_none() {
            break;
        }
        is_first = false;
    }
    if change == SessionChange::default() {
        Effect::None
    } else {
        Effect::Set(change)
    }
}

/// `AUTHORIZATION`, and not as the name of a variable.
fn names_an_account(mut lexer: Lexer) -> bool {
    let is_the_word = |token| lexer.bytes(token).eq_ignore_ascii_case(b"AUTHORIZATION");
    lexer.clone().step().is_some_and(is_the_word)
        && lexer
            .nth(1)
            .is_some_and(|token| !b"=:.".iter().any(|&symbol| token.is(symbol)))
}

/// Reads the left side of an assignment with its `=`, and returns the variable's bare name in
/// lower case if it is the session's.
fn session_variable(lexer: &mut Lexer, is_session: bool) -> Option<Vec<u8>> {
    let mut name = Vec::new();
    while let Some(token) =
        lexer.next_if(|token| token.is(b'.') || !matches!(token.lexeme, Lexeme::Symbol(_)))
    {
        name.extend(lexer.value(token).iter().map(u8::to_ascii_lowercase));
    }
    lexer.next_if(|token| token.is(b'=') || token.is(b':'))?;
    own_name(&name)
        .or(is_session.then_some(&name))
        .map(<[u8]>::to_vec)
}

/// `x` for `@@x`, `@@session.x` and `@@local.x`.
fn own_name(variable: &[u8]) -> Option<&[u8]> {
    ["@@session.", "@@local.", "@@"]
        .iter()
        .find_map(|prefix| variable.strip_prefix(prefix.as_bytes()))
}

fn known<T>(value: Option<T>) -> Change<T> {
    value.map_or(Change::Unknown, Change::To)
}

/// What `read` finds, if that is all of the assigned value.
fn whole<'a, T>(
    lexer: &mut Lexer<'a>,
    read: impl FnOnce(&mut Lexer<'a>) -> Option<T>,
) -> Option<T> {
    read(lexer).filter(|_| lexer.peek().is_none_or(|next| next.is(b',')))
}

/// A literal, or a bare word that stands for itself.
fn word(lexer: &mut Lexer) -> Option<Vec<u8>> {
    if lexer.eat("DEFAULT") {
        return None;
    }
    lexer
        .literal()
        .or_else(|| lexer.name().map(String::into_bytes))
        .filter(|word| word != b"?")
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

fn charset(name_or_id: &[u8]) -> Charset {
    number(name_or_id).map_or_else(|| Charset::named(name_or_id), Charset::of_collation)
}

/// `None` if other assignments follow: the server then says that it has no such variable.
fn priority<'a>(lexer: Lexer<'a>) -> Option<Effect> {
    let tokens = |mut lexer: Lexer<'a>| std::iter::from_fn(move || lexer.step());
    if tokens(lexer.clone()).any(|token| token.is(b',')) {
        return None;
    }
    // More than a priority has, and enough to quote.
    let tokens: Vec<Token> = tokens(lexer.clone()).take(8).collect();
    Some(Effect::SetPriority(match tokens[..] {
        [only] if only.keyword() == "DEFAULT" => Ok(None),
        _ => {
            let text: Vec<_> = tokens.iter().map(|&token| lexer.value(token)).collect();
            String::from_utf8_lossy(&text.join(&b' ')).parse().map(Some)
        }
    }))
}

/// Drivers extend the mode with `CONCAT(@@sql_mode, …)`. Working the value out from both extremes
/// of the old mode tells a flag that is set or cleared from one that is kept.
fn sql_mode(value: &Lexer) -> (Change<bool>, Change<bool>) {
    let outcome = |old: &[u8]| {
        let mode = whole(&mut value.clone(), |lexer| evaluate(lexer, old, 0))?;
        // A number other than zero is a set of bits, which differ between servers.
        number::<f64>(&mode)
            .is_none_or(|bits| bits == 0.0)
            .then(|| quoting_of(&mode))
    };
    let change = |from_off: bool, from_on: bool| match (from_off, from_on) {
        (false, true) => Change::Keep,
        (true, false) => Change::Unknown,
        _ => Change::To(from_on),
    };
    match (
        outcome(b"OTHER"),
        outcome(b"OTHER,ANSI_QUOTES,NO_BACKSLASH_ESCAPES,OTHER"),
    ) {
        (Some(off), Some(on)) => (
            change(off.ansi_quotes, on.ansi_quotes),
            change(off.no_backslash_escapes, on.no_backslash_escapes),
        ),
        _ => (Change::Unknown, Change::Unknown),
    }
}

fn evaluate(lexer: &mut Lexer, old_mode: &[u8], depth: usize) -> Option<Vec<u8>> {
    if depth > MAX_NESTING {
        return None;
    }
    if let Some(variable) = lexer.next_if(|token| token.lexeme == Lexeme::Variable) {
        return (own_name(&lexer.bytes(variable).to_ascii_lowercase())? == b"sql_mode")
            .then(|| old_mode.to_vec());
    }
    if lexer.eat_symbol(b'(') {
        lexer.eat("SELECT");
        return evaluate(lexer, old_mode, depth + 1).filter(|_| lexer.eat_symbol(b')'));
    }
    let is_number = lexer
        .peek()
        .is_some_and(|token| token.lexeme == Lexeme::Number && lexer.bytes(token) != b"0");
    let word = word(lexer).filter(|_| !is_number)?;
    if !lexer.eat_symbol(b'(') {
        return Some(word);
    }
    let mut arguments = vec![evaluate(lexer, old_mode, depth + 1)?];
    while !lexer.eat_symbol(b')') {
        lexer.next_if(|token| token.is(b',') && arguments.len() < MAX_ARGUMENTS)?;
        arguments.push(evaluate(lexer, old_mode, depth + 1)?);
    }
    match (&*word.to_ascii_uppercase(), &arguments[..]) {
        (b"CONCAT", all) => Some(all.concat()),
        // Only removal: what a replacement makes of the other modes cannot be known here.
        (b"REPLACE", [text, from, to]) if to.is_empty() => Some(
            str::from_utf8(text)
                .ok()?
                .replace(str::from_utf8(from).ok()?, "")
                .into_bytes(),
        ),
        _ => None,
    }
}
