//! What clients tell the proxy in comments: a priority hint, and sqlcommenter tags.

use percent_encoding::percent_decode_str;

use super::lexer::{Lexeme, Lexer, is_ascii_word_byte};
use super::{Dialect, Priority};

/// The name of both the hint and the session variable.
pub(super) const QUERY_PRIORITY: &[u8] = b"query_priority";

/// Reads `query_priority=high` among the other hints of a `/*+ … */`. Like the server with its
/// own hints, it passes over one that makes no sense.
pub(super) fn hinted_priority(hints: &[u8]) -> Option<Priority> {
    let mut words = hints
        .split(|&byte| !is_ascii_word_byte(byte) && !matches!(byte, b'-' | b'.'))
        .filter(|word| !word.is_empty());
    words.find(|word| word.eq_ignore_ascii_case(QUERY_PRIORITY))?;
    str::from_utf8(words.next()?).ok()?.parse().ok()
}

/// The sqlcommenter tags of a text: `/* app='bi',route='%2Fhome' */` gives `app=bi` and
/// `route=/home`.
pub fn tags(text: &[u8], dialect: Dialect) -> impl Iterator<Item = String> {
    let has_comment = memchr::memmem::find(text, b"/*").is_some();
    let mut lexer = Lexer::new(if has_comment { text } else { &[] }, dialect);
    std::iter::from_fn(move || lexer.next_or_comment())
        .filter(|token| token.lexeme == Lexeme::Comment)
        .filter_map(|token| text[token.range()].strip_prefix(b"/*")?.strip_suffix(b"*/"))
        .filter_map(|body| str::from_utf8(body).ok())
        .flat_map(|mut body| std::iter::from_fn(move || take_tag(&mut body)))
}

fn take_tag(body: &mut &str) -> Option<String> {
    let (key, rest) = body.split_once('=')?;
    let key = key.trim();
    let rest = rest.trim_start().strip_prefix('\'')?;
    let (close, _) = rest
        .match_indices('\'')
        .find(|&(at, _)| !rest[..at].ends_with('\\'))?;
    if key.is_empty() || key.contains(char::is_whitespace) {
        return None;
    }
    *body = rest[close + 1..].trim_start().trim_start_matches(',');
    let decode = |text: &str| {
        percent_decode_str(text)
            .decode_utf8_lossy()
            .replace("\\'", "'")
    };
    Some(format!("{}={}", decode(key), decode(&rest[..close])))
}
