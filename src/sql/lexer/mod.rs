//! Cuts bytes into tokens exactly where the server would, without allocating.

mod chunk;
mod comments;
mod cursor;
mod keywords;
mod literals;

use std::ops::Range;

pub use keywords::{BLOCK_OPENERS, Keyword, Role};

use super::dialect::Quoting;
use super::{Dialect, Flavor, Priority};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lexeme {
    Keyword(&'static Keyword),
    /// A bare word that is no keyword, or that touches a dot and so cannot be one.
    Name,
    QuotedName,
    /// With its `@` or `@@`; only those, if a quoted name follows.
    Variable,
    /// A quoted string, with its `N`, `X` or `B`.
    Text,
    /// A number or a placeholder.
    Number,
    /// An operator or a punctuation mark, by its first byte.
    Symbol(u8),
    Comment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub lexeme: Lexeme,
    pub start: usize,
    pub end: usize,
}

impl Token {
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }

    /// The keyword in upper case, or nothing.
    pub fn keyword(self) -> &'static str {
        match self.lexeme {
            Lexeme::Keyword(keyword) => keyword.name,
            _ => "",
        }
    }

    pub fn is(self, symbol: u8) -> bool {
        matches!(self.lexeme, Lexeme::Symbol(own) if own == symbol)
    }
}

/// Yields every token but comments. Clone it to look ahead.
#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
    flavor: Flavor,
    version: u32,
    pub quoting: Quoting,
    /// Between the `/*!` and the `*/` of a comment that the server executes.
    in_code_comment: bool,
    /// Where a word would directly follow the dot of a qualified name.
    after_dot: usize,
    /// From the last priority hint passed.
    pub priority: Option<Priority>,
    /// A quote or a comment was never closed, so the server will refuse the statement.
    pub malformed: bool,
    /// It has passed a comment that only a Galera node executes.
    pub met_galera_comment: bool,
}

const WORD_BYTES: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0u8;
    while byte < 0x80 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
        byte += 1;
    }
    table
};

pub fn is_ascii_word_byte(byte: u8) -> bool {
    WORD_BYTES[usize::from(byte)]
}

impl<'a> Lexer<'a> {
    /// Takes the likeliest reading of whatever the dialect does not know.
    pub fn new(text: &'a [u8], dialect: Dialect) -> Self {
        Self {
            text,
            at: 0,
            flavor: dialect.flavor(),
            version: dialect.version,
            quoting: dialect.assuming(dialect.likeliest),
            in_code_comment: false,
            after_dot: usize::MAX,
            priority: None,
            malformed: false,
            met_galera_comment: false,
        }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// `at` must be where a token can start.
    pub fn skip_to(&mut self, at: usize) {
        self.at = at;
    }

    /// Makes the text end there.
    pub fn stop_at(&mut self, end: usize) {
        self.text = self.text.get(..end).unwrap_or(self.text);
    }

    pub fn bytes(&self, token: Token) -> &'a [u8] {
        &self.text[token.range()]
    }

    /// The byte that directly follows the last token.
    pub fn next_byte(&self) -> u8 {
        self.byte(self.at)
    }

    /// Zero past the end, which continues no token.
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    fn is_word_byte(&self, byte: u8) -> bool {
        is_ascii_word_byte(byte) || (byte >= 0x80 && !self.quoting.charset.is_space(byte))
    }

    #[inline(always)]
    pub fn next_or_comment(&mut self) -> Option<Token> {
        loop {
            let start = self.at;
            let first = *self.text.get(start)?;
            if self.quoting.charset.is_space(first) {
                self.at += 1;
                continue;
            }
            let (lexeme, end) = match first {
                b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.. => self.word(start),
                b'(' | b')' | b',' | b'=' | b';' | b'+' => (Lexeme::Symbol(first), start + 1),
                b'0'..=b'9' => match self.number_end(start) {
                    Some(end) if start != self.after_dot => (Lexeme::Number, end),
                    _ => self.word(start),
                },
                b'?' => (Lexeme::Number, start + 1),
                b'\'' => (Lexeme::Text, self.string_end(start)),
                b'`' => (Lexeme::QuotedName, self.quoted_end(start, first, false)),
                b'.' if !self.byte(start + 1).is_ascii_digit() || start + 1 == self.after_dot => {
                    self.after_dot = start + 1;
                    (Lexeme::Symbol(first), start + 1)
                }
                _ => match self.rare(start, first) {
                    Some(found) => found,
                    None => continue,
                },
            };
            self.at = end;
            return Some(Token { lexeme, start, end });
        }
    }

    /// `None` after stepping over a marker of an executable comment.
    fn rare(&mut self, start: usize, first: u8) -> Option<(Lexeme, usize)> {
        let symbol = |len| (Lexeme::Symbol(first), start + len);
        Some(match (first, self.byte(start + 1), self.byte(start + 2)) {
            (b'/', b'*', _) => (Lexeme::Comment, self.block_comment_end(start)?),
            (b'*', b'/', _) if self.in_code_comment => {
                self.in_code_comment = false;
                self.at = start + 2;
                return None;
            }
            (b'#', ..) => (Lexeme::Comment, self.line_end(start)),
            (b'-', b'-', third) if self.quoting.charset.is_space_or_control(third) => {
                (Lexeme::Comment, self.line_end(start))
            }
            (b'"', ..) if !self.quoting.ansi_quotes => (Lexeme::Text, self.string_end(start)),
            (b'"', ..) => (Lexeme::QuotedName, self.quoted_end(start, first, false)),
            // Quotes a name under sql_mode MSSQL, and is a syntax error under any other.
            (b'[', ..) if self.flavor == Flavor::MariaDb => {
                (Lexeme::QuotedName, self.quoted_end(start, b']', false))
            }
            (b'$', ..) => match self.dollar_quoted_end(start) {
                Some(end) => (Lexeme::Text, end),
                None => self.word(start),
            },
            (b'@', second, _) => {
                let mut end = self.word_end(start + 1 + usize::from(second == b'@'));
                while self.byte(end) == b'.' {
                    end = self.word_end(end + 1);
                }
                (Lexeme::Variable, end)
            }
            (b'.', ..) => (Lexeme::Number, self.fraction_end(start)),
            (b'\\', b'N', _) => (Lexeme::Number, start + 2),
            (b'<', b'=', b'>') | (b'-', b'>', b'>') => symbol(3),
            (b'<', b'=' | b'>' | b'<', _)
            | (b'>', b'=' | b'>', _)
            | (b'!' | b':', b'=', _)
            | (b'-', b'>', _)
            | (b'&', b'&', _)
            | (b'|', b'|', _) => symbol(2),
            _ => symbol(1),
        })
    }

    #[inline(always)]
    fn word(&mut self, start: usize) -> (Lexeme, usize) {
        let end = self.word_end(start);
        let word = &self.text[start..end];
        match self.byte(end) {
            b'.' if self.is_word_byte(self.byte(end + 1)) => {
                self.after_dot = end + 1;
                (Lexeme::Name, end)
            }
            _ if start == self.after_dot => (Lexeme::Name, end),
            b'\'' if matches!(word, [b'n' | b'N' | b'x' | b'X' | b'b' | b'B']) => {
                (Lexeme::Text, self.string_end(end))
            }
            _ => (
                Keyword::find(word).map_or(Lexeme::Name, Lexeme::Keyword),
                end,
            ),
        }
    }

    #[inline(always)]
    fn word_end(&self, mut at: usize) -> usize {
        loop {
            while is_ascii_word_byte(self.byte(at)) {
                at += 1;
            }
            if !self.is_word_byte(self.byte(at)) {
                return at;
            }
            at += 1 + usize::from(self.quoting.charset.starts_pair(&self.text[at..]));
        }
    }
}

impl Iterator for Lexer<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        loop {
            let token = self.next_or_comment()?;
            if !matches!(token.lexeme, Lexeme::Comment) {
                return Some(token);
            }
        }
    }
}
