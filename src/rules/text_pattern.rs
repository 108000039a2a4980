//! The values of `like` and `regexp`, compiled.

use std::borrow::Cow;

use regex::{Regex, RegexBuilder};

use super::literals::{self, AnyOf};

#[derive(Debug)]
pub struct TextPattern {
    regex: Regex,
    /// No text matches without holding a literal of each of these.
    pub required: Vec<AnyOf>,
    /// Whether it spells out a dot, and so is meant for a table as `db.t`.
    pub has_dot: bool,
}

impl TextPattern {
    pub fn like(value: &str) -> Result<Self, String> {
        const ANY: &str = ".*";
        let mut parts: Vec<Cow<str>> = vec![r"\A".into()];
        let mut chars = value.chars();
        while let Some(c) = chars.next() {
            let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4])).into();
            parts.push(match c {
                '%' => ANY.into(),
                '_' => ".".into(),
                '\\' => literal(chars.next().unwrap_or(c)),
                _ => literal(c),
            });
        }
        parts.push(r"\z".into());
        // Without `\A.*` the engine can skip ahead to the first literal.
        let mut parts = &parts[..];
        if let [_, first, rest @ ..] = parts
            && first == ANY
        {
            parts = rest;
        }
        if let [rest @ .., last, _] = parts
            && last == ANY
        {
            parts = rest;
        }
        Self::regexp(&parts.concat())
    }

    pub fn regexp(value: &str) -> Result<Self, String> {
        let mut parser = regex_syntax::ParserBuilder::new();
        let parser = parser.case_insensitive(true).dot_matches_new_line(true);
        let syntax = parser.build().parse(value).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        let mut builder = RegexBuilder::new(value);
        let builder = builder.case_insensitive(true).dot_matches_new_line(true);
        Ok(Self {
            regex: builder.build().map_err(|error| error.to_string())?,
            required: literals::required(&syntax),
            has_dot: value.contains(r"\.") || value.contains("[.]"),
        })
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.regex.is_match(&readable(text))
    }
}

/// Neither `.` nor `[^x]` steps over a byte that is not UTF-8, so a binary literal would hide a
/// statement from a rule. Each such byte is read as the character SUB.
fn readable(text: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(text) {
        return text.into();
    }
    let mut readable = String::with_capacity(text.len());
    for chunk in text.utf8_chunks() {
        readable.push_str(chunk.valid());
        readable.extend(chunk.invalid().iter().map(|_| '\x1a'));
    }
    readable.into()
}
