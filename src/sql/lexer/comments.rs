//! Where comments end, and which of them the server executes.

use memchr::{memchr, memchr_iter, memmem};

use super::{Lexer, is_ascii_word_byte};
use crate::sql::priority::QUERY_PRIORITY;
use crate::sql::{Flavor, Priority};

/// Marks the statement of a consistency check.
const GALERA_VERSION: u32 = 99997;

impl Lexer<'_> {
    /// Only a line feed ends a line; a carriage return does not.
    pub(super) fn line_end(&self, start: usize) -> usize {
        memchr(b'\n', &self.text[start..]).map_or(self.text.len(), |found| start + found)
    }

    /// `None` if the server executes this comment: the lexer then stands at its code.
    pub(super) fn block_comment_end(&mut self, start: usize) -> Option<usize> {
        let (marker_end, for_mariadb) = match &self.text[start + 2..] {
            [b'!', ..] => (start + 3, false),
            [b'M', b'!', ..] if self.flavor == Flavor::MariaDb => (start + 4, true),
            body => {
                let end = self.comment_end(start + 2, false);
                if body.starts_with(b"+") {
                    let hinted = hinted_priority(&self.text[start + 3..end]);
                    self.priority = hinted.or(self.priority);
                }
                return Some(end);
            }
        };
        let digits = self.version_digits(marker_end);
        let version = digits
            .iter()
            .fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
        let code = marker_end + digits.len();
        // MariaDB passes over what is meant for MySQL 5.7 and later.
        let foreign =
            self.flavor == Flavor::MariaDb && !for_mariadb && (50700..=99999).contains(&version);
        let is_skipped = version > self.version || foreign;
        let is_for_galera = is_skipped && version == GALERA_VERSION;
        self.met_galera_comment |= is_for_galera;
        if is_skipped && !(is_for_galera && self.quoting.is_galera) {
            return Some(self.comment_end(marker_end, true));
        }
        self.at = code;
        self.in_code_comment = true;
        None
    }

    /// Five digits or six. Any others are code.
    fn version_digits(&self, at: usize) -> &[u8] {
        let text = &self.text[at..];
        let len = match text
            .iter()
            .take(6)
            .take_while(|byte| byte.is_ascii_digit())
            .count()
        {
            0..=4 => 0,
            6 if self.flavor == Flavor::MariaDb => 6,
            6 if self.version >= 80034 && self.quoting.charset.is_space(self.byte(at + 6)) => 6,
            _ => 5,
        };
        &text[..len]
    }

    /// An executable comment that is passed over may hold plain comments; no other comment nests.
    fn comment_end(&mut self, body: usize, nests: bool) -> usize {
        let rest = &self.text[body..];
        let close = if nests {
            nested_close(rest)
        } else {
            memmem::find(rest, b"*/")
        };
        self.malformed |= close.is_none();
        close.map_or(self.text.len(), |close| body + close + 2)
    }
}

fn nested_close(body: &[u8]) -> Option<usize> {
    let (mut inside, mut unread) = (false, 0);
    for star in memchr_iter(b'*', body) {
        if !inside && star > unread && body[star - 1] == b'/' {
            (inside, unread) = (true, star + 1);
        } else if body.get(star + 1) == Some(&b'/') {
            if !inside {
                return Some(star);
            }
            (inside, unread) = (false, star + 2);
        }
    }
    None
}

/// Reads `query_priority=high` among the other hints of a `/*+ … */`. Like the server with its
/// own hints, it passes over one that makes no sense.
fn hinted_priority(hints: &[u8]) -> Option<Priority> {
    let mut words = hints
        .split(|&byte| !is_ascii_word_byte(byte) && !matches!(byte, b'-' | b'.'))
        .filter(|word| !word.is_empty());
    words.find(|word| word.eq_ignore_ascii_case(QUERY_PRIORITY))?;
    str::from_utf8(words.next()?).ok()?.parse().ok()
}
