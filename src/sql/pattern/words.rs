//! Reads a finished pattern back, word by word. Keywords are in upper case there.

use crate::sql::Dialect;
use crate::sql::lexer::{Keyword, Lexer, Role, is_ascii_word_byte};

#[derive(Clone)]
pub struct Words<'a> {
    pattern: &'a str,
    lexer: Lexer<'a>,
}

impl<'a> Words<'a> {
    pub fn new(pattern: &'a str) -> Self {
        Self {
            pattern,
            lexer: Lexer::new(pattern.as_bytes(), Dialect::default()),
        }
    }

    /// Where the last word ended.
    pub fn position(&self) -> usize {
        self.lexer.position()
    }

    /// The next words, with `""` past the end.
    pub fn peek<const N: usize>(&self) -> [&'a str; N] {
        let mut ahead = self.clone();
        std::array::from_fn(|_| ahead.next().unwrap_or(""))
    }

    /// Each word between the one before it and the one after it.
    pub fn in_context(mut self) -> impl Iterator<Item = [&'a str; 3]> {
        let mut window = ["", "", self.next().unwrap_or("")];
        std::iter::from_fn(move || {
            window = [window[1], window[2], self.next().unwrap_or("")];
            (!window[1].is_empty()).then_some(window)
        })
    }
}

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        // A new pattern is read many times over, and most of it needs no lexer.
        let bytes = self.pattern.as_bytes();
        let end = self.lexer.position();
        let start = end + usize::from(*bytes.get(end)? == b' ');
        let rest = &bytes[start..];
        let plain = match rest.first()? {
            b'(' | b')' | b',' | b'?' | b'=' => Some(1),
            b'A'..=b'Z' | b'a'..=b'z' => match rest
                .iter()
                .position(|&byte| !is_ascii_word_byte(byte))
            {
                Some(length) => matches!(rest[length], b' ' | b'(' | b')' | b',').then_some(length),
                None => Some(rest.len()),
            },
            _ => None,
        };
        let Some(length) = plain else {
            return self.pattern.get(self.lexer.next()?.range());
        };
        self.lexer.skip_to(start + length);
        self.pattern.get(start..start + length)
    }
}

/// Whether the word can name something on at least one of the servers.
pub fn is_name(word: &str) -> bool {
    word.bytes()
        .next()
        .is_some_and(|first| is_ascii_word_byte(first) || first == b'`' || first >= 0x80)
        && !Keyword::find(word.as_bytes()).is_some_and(|keyword| keyword.is(Role::RESERVED))
}

/// Whether the word is spelled as a pattern spells a keyword.
pub fn is_keyword(word: &str) -> bool {
    Keyword::find(word.as_bytes()).is_some_and(|keyword| keyword.name == word)
}
