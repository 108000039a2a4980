//! Where strings, quoted names and numbers end, and what they stand for.

use std::borrow::Cow;

use memchr::{memchr2, memmem};

use super::chunk::{Chunk, WIDTH};
use super::{Lexeme, Lexer, Token, is_ascii_word_byte};
use crate::sql::Flavor;

impl<'a> Lexer<'a> {
    #[inline]
    pub(super) fn string_end(&mut self, open: usize) -> usize {
        self.quoted_end(open, self.text[open], !self.quoting.no_backslash_escapes)
    }

    #[inline(always)]
    pub(super) fn quoted_end(&mut self, open: usize, close: u8, escapes: bool) -> usize {
        let end = self.near_closing_quote(open, close, escapes);
        self.malformed |= end.is_none();
        end.map_or(self.text.len(), |close| close + 1)
    }

    /// Tries first for a short text without escapes, as a name nearly always is.
    #[inline(always)]
    fn near_closing_quote(&self, open: usize, close: u8, escapes: bool) -> Option<usize> {
        let escape = if escapes { b'\\' } else { close };
        if !self.quoting.charset.has_pairs() {
            for start in [open + 1, open + 1 + WIDTH] {
                let Some(chunk) = Chunk::at(self.text, start) else {
                    break;
                };
                let at = start + chunk.find_either(close, escape);
                if at < start + WIDTH {
                    if self.text[at] == close && self.byte(at + 1) != close {
                        return Some(at);
                    }
                    break;
                }
            }
        }
        self.closing_quote(open, close, escapes)
    }

    #[inline]
    fn closing_quote(&self, open: usize, close: u8, escapes: bool) -> Option<usize> {
        let escape = if escapes { b'\\' } else { close };
        let mut at = open + 1;
        loop {
            at += self.find_either(close, escape, self.text.get(at..)?)?;
            if self.text[at] == close && self.byte(at + 1) != close {
                return Some(at);
            }
            // A backslash takes one byte with it, even the first of a two-byte character.
            at += 2;
        }
    }

    /// Passes over bytes that are the second half of a character.
    #[inline]
    fn find_either(&self, one: u8, other: u8, text: &[u8]) -> Option<usize> {
        let charset = self.quoting.charset;
        let mut at = 0;
        loop {
            let found = at + memchr2(one, other, &text[at..])?;
            if !charset.has_pairs() {
                return Some(found);
            }
            // A character starts after any ASCII byte, so only this run needs reading in pairs.
            at = found
                - text[at..found]
                    .iter()
                    .rev()
                    .take_while(|byte| !byte.is_ascii())
                    .count();
            while at < found {
                at += 1 + usize::from(charset.starts_pair(&text[at..]));
            }
            if at == found {
                return Some(found);
            }
        }
    }

    /// `$tag$ … $tag$`, which MySQL has had since 8.1.
    pub(super) fn dollar_quoted_end(&mut self, start: usize) -> Option<usize> {
        if self.flavor != Flavor::MySql || self.version < 80100 || start == self.after_dot {
            return None;
        }
        let end = self.run_end(start + 1, |&byte| byte != b'$' && self.is_word_byte(byte));
        let tag = self
            .text
            .get(start..=end)
            .filter(|tag| tag.ends_with(b"$"))?;
        let body = start + tag.len();
        let close = memmem::find(&self.text[body..], tag);
        self.malformed |= close.is_none();
        Some(close.map_or(self.text.len(), |close| body + close + tag.len()))
    }

    /// `None` for a name that starts with digits, such as `2fa`.
    #[inline(always)]
    pub(super) fn number_end(&self, start: usize) -> Option<usize> {
        let end = start + Chunk::at(self.text, start).map_or(0, Chunk::digits);
        match self.byte(end) {
            b',' | b')' | b' ' => Some(end),
            _ => self.any_number_end(start, self.run_end(end, u8::is_ascii_digit)),
        }
    }

    /// `end` is that of the digits that it starts with.
    fn any_number_end(&self, start: usize, end: usize) -> Option<usize> {
        let next = self.byte(end);
        if next == b'.' {
            return Some(self.fraction_end(end));
        }
        if !self.is_word_byte(next) {
            return Some(end);
        }
        let digits_end = match self.text[start..=end] {
            [b'0', b'x'] => self.run_end(end + 1, u8::is_ascii_hexdigit),
            [b'0', b'b'] => self.run_end(end + 1, |byte| matches!(byte, b'0' | b'1')),
            _ => return self.exponent_end(end),
        };
        (digits_end > end + 1 && !self.is_word_byte(self.byte(digits_end))).then_some(digits_end)
    }

    pub(super) fn fraction_end(&self, dot: usize) -> usize {
        let end = self.run_end(dot + 1, u8::is_ascii_digit);
        self.exponent_end(end).unwrap_or(end)
    }

    fn exponent_end(&self, at: usize) -> Option<usize> {
        let digits = at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-'));
        (matches!(self.byte(at), b'e' | b'E') && self.byte(digits).is_ascii_digit())
            .then(|| self.run_end(digits, u8::is_ascii_digit))
    }

    #[inline]
    fn run_end(&self, mut at: usize, belongs: impl Fn(&u8) -> bool) -> usize {
        while self.text.get(at).is_some_and(&belongs) {
            at += 1;
        }
        at
    }

    /// Steps over list items that are a plain literal each or, given a width, a row of that many.
    /// The lexer stands after a comma, and stops after one. This is the bulk of a large INSERT.
    pub fn skip_plain_items(&mut self, row_width: Option<usize>) {
        loop {
            let end = match row_width {
                Some(width) => self.plain_row_end(self.at, width),
                None => self.plain_literal_end(self.at),
            };
            match end {
                Some(end) if self.byte(end) == b',' => self.at = end + 1,
                _ => return,
            }
        }
    }

    #[inline(always)]
    fn plain_row_end(&self, at: usize, width: usize) -> Option<usize> {
        let mut at = self.run_end(at, u8::is_ascii_whitespace);
        let mut separator = b'(';
        for _ in 0..width {
            if self.byte(at) != separator {
                return None;
            }
            at = self.plain_literal_end(at + 1)?;
            separator = b',';
        }
        (self.byte(at) == b')').then_some(at + 1)
    }

    /// Holds only if a comma or a parenthesis follows, which the caller checks.
    #[inline(always)]
    fn plain_literal_end(&self, at: usize) -> Option<usize> {
        let at = self.run_end(at, u8::is_ascii_whitespace);
        match self.text.get(at..)? {
            [b'0'..=b'9', ..] => self.number_end(at),
            [b'\'', ..] => {
                Some(self.closing_quote(at, b'\'', !self.quoting.no_backslash_escapes)? + 1)
            }
            [b'-', b'0'..=b'9', ..] => self.number_end(at + 1),
            [b'?', ..] => Some(at + 1),
            [b'N', b'U', b'L', b'L', ..] | [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
            _ => None,
        }
    }

    /// A name without its quotes, if it needs none on any server or in any character set.
    #[inline(always)]
    pub fn plain_name(&self, token: Token) -> Option<&'a [u8]> {
        let name = match self.bytes(token) {
            [b'`', name @ .., b'`'] if name.iter().all(|&byte| is_ascii_word_byte(byte)) => name,
            name => name,
        };
        let is_plain = matches!(name.first()?, b'a'..=b'z' | b'A'..=b'Z' | b'_');
        (is_plain && !self.quoting.charset.has_pairs()).then_some(name)
    }

    /// What a name or a literal stands for, without its quotes and escapes.
    pub fn value(&self, token: Token) -> Cow<'a, [u8]> {
        let escapes = token.lexeme == Lexeme::Text && !self.quoting.no_backslash_escapes;
        match (token.lexeme, self.bytes(token)) {
            (Lexeme::Text, [b'x' | b'X', _, digits @ .., _])
            | (Lexeme::Number, [b'0', b'x', digits @ ..]) => from_digits(digits, 4).into(),
            (Lexeme::Text, [b'b' | b'B', _, digits @ .., _])
            | (Lexeme::Number, [b'0', b'b', digits @ ..]) => from_digits(digits, 1).into(),
            (
                Lexeme::Text,
                [b'n' | b'N', _, body @ .., close] | [b'\'' | b'"', body @ .., close],
            )
            | (Lexeme::QuotedName, [_, body @ .., close]) => self.unescape(body, *close, escapes),
            (_, bytes) => bytes.into(),
        }
    }

    fn unescape(&self, mut body: &'a [u8], close: u8, escapes: bool) -> Cow<'a, [u8]> {
        let escape = if escapes { b'\\' } else { close };
        let mut value = Vec::new();
        while let Some(at) = self.find_either(close, escape, body)
            && let [mark, second, rest @ ..] = &body[at..]
        {
            value.extend_from_slice(&body[..at]);
            match (mark, second) {
                (b'\\', b'n') => value.push(b'\n'),
                (b'\\', b'r') => value.push(b'\r'),
                (b'\\', b't') => value.push(b'\t'),
                (b'\\', b'b') => value.push(0x08),
                (b'\\', b'0') => value.push(0),
                (b'\\', b'Z') => value.push(0x1a),
                (b'\\', b'%' | b'_') => value.extend([mark, second]),
                _ => value.push(*second),
            }
            body = rest;
        }
        if value.is_empty() {
            return body.into();
        }
        value.extend_from_slice(body);
        value.into()
    }
}

/// The bytes that digits of `bits` bits each spell, padded on the left.
fn from_digits(digits: &[u8], bits: usize) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16).unwrap_or(0);
    let byte = |chunk: &[u8]| chunk.iter().fold(0, |sum, next| sum << bits | digit(next)) as u8;
    digits.rchunks(8 / bits).rev().map(byte).collect()
}
