//! Takes the names out of a pattern, where they may be the words of a literal.

use super::pattern::{Words, is_keyword, is_name};
use super::shape;

/// Replaces by `_` every name in the pattern at `out[start..]` that is not a table's. It is for
/// text in which a literal may have been taken for names, and keeps what rules judge by.
pub fn drop_names(out: &mut Vec<u8>, start: usize) {
    let pattern = String::from_utf8_lossy(&out[start..]).into_owned();
    let mut tables = shape::table_spans(&pattern).into_iter().peekable();
    out.truncate(start);
    let mut words = Words::new(&pattern);
    let (mut copied, mut previous, mut identified) = (0, "", false);
    while let Some(word) = words.next() {
        let end = words.position();
        let at = end - word.len();
        while tables.next_if(|table| table.end <= at).is_some() {}
        // A password in the wrong quotes may be spelled like a keyword.
        identified |= word == "IDENTIFIED";
        let is_password = std::mem::replace(&mut previous, word) == "BY"
            && identified
            && is_keyword(word)
            && !matches!(
                (word, words.peek()),
                ("RANDOM", ["PASSWORD"]) | ("PASSWORD", ["?"])
            );
        let replacement = match word.as_bytes() {
            _ if tables.peek().is_some_and(|table| table.start <= at) => continue,
            _ if is_password => "_",
            [b'@', b'@', ..] | [b'@'] => continue,
            [b'@', ..] => "@_",
            _ if is_name(word) && !is_keyword(word) => "_",
            _ => continue,
        };
        out.extend_from_slice(&pattern.as_bytes()[copied..at]);
        out.extend_from_slice(replacement.as_bytes());
        copied = end;
    }
    out.extend_from_slice(&pattern.as_bytes()[copied..]);
}

/// The pattern with `_` for every name, even a table's, and for every keyword that could be one.
/// It is for text that may be no SQL at all, where any word may be a part of a value.
pub fn without_names(pattern: &[u8]) -> String {
    let pattern = String::from_utf8_lossy(pattern);
    let mut words = Words::new(&pattern);
    let (mut out, mut copied) = (String::new(), 0);
    while let Some(word) = words.next() {
        let at = words.position() - word.len();
        let is_verb = at == 0 && is_keyword(word);
        // Reading a pattern back skips what looks like a comment, so the gap is not copied.
        out += if at > copied { " " } else { "" };
        out += match word.as_bytes() {
            [b'@', _, ..] => "@_",
            _ if is_verb => word,
            _ if is_name(word) => "_",
            [b'?'] | [b'A'..=b'Z', ..] => word,
            marks if marks.len() <= 3 && marks.iter().all(u8::is_ascii_punctuation) => word,
            _ => "_",
        };
        copied = words.position();
    }
    out
}
