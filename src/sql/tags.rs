//! What clients tell the proxy in sqlcommenter comments.

use percent_encoding::percent_decode_str;

use super::Dialect;
use super::lexer::{Lexeme, Lexer};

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
