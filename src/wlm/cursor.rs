//! The tokens of the `wlm` language: words, values, comments and the end of a statement.

use std::borrow::Cow;

use super::error::{Cause, Error};
use crate::notation::{excerpt, quote};

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
}

/// What editors and web pages leave in pasted text: a byte order mark, a no-break and a zero-width space.
const INVISIBLE: [&str; 3] = ["\u{feff}", "\u{a0}", "\u{200b}"];
const TERMINATORS: [&str; 3] = [";", "\\G", "\\g"];

impl<'a> Cursor<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.at(token);
        if found {
            self.take(token.len());
        }
        found
    }

    fn at(&self, token: &str) -> bool {
        self.rest.starts_with(token.as_bytes())
    }

    fn eat_space(&mut self) -> bool {
        match self.rest.first() {
            Some(byte) if byte.is_ascii_whitespace() => !self.take(1).is_empty(),
            _ => INVISIBLE.iter().any(|space| self.eat(space)),
        }
    }

    /// Returns whether there were any.
    pub fn skip_spaces(&mut self) -> bool {
        let before = self.rest.len();
        while self.eat_space() {}
        self.rest.len() < before
    }

    /// Skips spaces and comments. A comment that is never closed stays, for the caller to stumble on.
    pub fn skip_blanks(&mut self) {
        loop {
            self.skip_spaces();
            let length = match self.rest {
                [b'/', b'*', body @ ..] => memchr::memmem::find(body, b"*/").map(|end| end + 4),
                [b'#', ..] | [b'-', b'-'] | [b'-', b'-', 0..=b' ', ..] => {
                    Some(memchr::memchr(b'\n', self.rest).unwrap_or(self.rest.len()))
                }
                _ => None,
            };
            let Some(length) = length else { return };
            self.take(length);
        }
    }

    pub fn at_end_of_statement(&self) -> bool {
        self.rest.is_empty() || TERMINATORS.iter().any(|end| self.at(end))
    }

    pub fn eat_terminator(&mut self) -> bool {
        TERMINATORS.iter().any(|end| self.eat(end))
    }

    /// Moves to the next statement, if there is one.
    pub fn next_statement(&mut self) -> bool {
        loop {
            self.skip_blanks();
            if !self.eat_terminator() {
                return !self.rest.is_empty();
            }
        }
    }

    /// A verb or a key. Hyphens belong to it, so that `add-rule` gets a suggestion.
    pub fn word(&mut self) -> Option<&'a str> {
        if !self.rest.first()?.is_ascii_alphabetic() {
            return None;
        }
        let in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
        let length = self.rest.iter().take_while(in_word).count();
        str::from_utf8(self.take(length)).ok()
    }

    /// Takes `key=`, or nothing.
    pub fn key(&mut self) -> Option<&'a str> {
        let mut ahead = *self;
        ahead.skip_blanks();
        let key = ahead.word()?;
        ahead.skip_spaces();
        ahead.eat("=").then(|| {
            *self = ahead;
            key
        })
    }

    pub fn at_quote(&self) -> bool {
        matches!(self.rest.first(), Some(b'\'' | b'"' | b'`'))
    }

    pub fn value(&mut self) -> Result<Cow<'a, [u8]>, Error> {
        if self.at_quote() {
            self.quoted().map(Cow::Owned)
        } else {
            self.bare().map(Cow::Borrowed)
        }
    }

    fn bare(&mut self) -> Result<&'a [u8], Error> {
        let start = *self;
        if ["‘", "’", "“", "”"].iter().any(|quote| self.at(quote)) {
            return Err(start.error("use straight quotes, not typographic ones"));
        }
        while !self.at_end_of_statement() && !self.clone().eat_space() && !self.at("/*") {
            self.take(1);
        }
        match &start.rest[..start.rest.len() - self.rest.len()] {
            [] => Err(start.error("expected a value; an empty one is written ''")),
            [.., b','] => Err(start.error(
                "parameters are separated by spaces, not commas; a list with spaces needs quotes",
            )),
            value => Ok(value),
        }
    }

    fn quoted(&mut self) -> Result<Vec<u8>, Error> {
        let start = *self;
        let quote = self.take(1)[0];
        let mut value = Vec::new();
        loop {
            let (byte, length) = match *self.rest {
                [] => return Err(start.error("the quote is never closed")),
                [a, b, ..] if a == quote && b == quote => (quote, 2),
                [a, ..] if a == quote => break,
                [b'\\', escaped @ (b'\'' | b'"' | b'\\'), ..] => (escaped, 2),
                [b'\\', b'n', ..] => (b'\n', 2),
                [b'\\', b'r', ..] => (b'\r', 2),
                [b'\\', b't', ..] => (b'\t', 2),
                // Any other backslash stays, so that `\d` reaches a regex.
                [byte, ..] => (byte, 1),
            };
            value.push(byte);
            self.take(length);
        }
        self.take(1);
        Ok(value)
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        let near = &self.rest[..self.rest.len().min(256)];
        let place = if near.is_empty() {
            "at the end".to_owned()
        } else {
            format!("near {}", excerpt(&String::from_utf8_lossy(near)))
        };
        Cause::Syntax.because(format_args!("syntax error {place}: {problem}"))
    }
}

/// `key=value key=value …`.
pub(super) fn pairs(
    params: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    let pairs = params
        .into_iter()
        .map(|(key, value)| format!("{}={}", key.as_ref(), quote(value.as_ref())));
    pairs.collect::<Vec<_>>().join(" ")
}

/// The text of a statement.
pub(super) fn format_statement(
    verb: &str,
    params: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> String {
    format!("wlm {verb} {}", pairs(params))
}
