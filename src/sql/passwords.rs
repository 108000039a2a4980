//! Hides passwords in the text of a live statement before an operator sees it.

use super::Dialect;
use super::lexer::{Lexeme, Lexer};

const MASK: &[u8] = b"'***'";

/// The text with `'***'` for each string that may be a password: every one after a word such as
/// `IDENTIFIED` or `PASSWORD`, and every one that holds such a word or a URL with a login.
pub fn mask_passwords(text: &[u8], dialect: Dialect) -> String {
    let mut masked = Vec::with_capacity(text.len());
    let mut lexer = Lexer::new(text, dialect);
    let (mut copied, mut warned, mut after_by) = (0, false, false);
    let mut identified = false;
    while let Some(token) = lexer.next_or_comment() {
        let bytes = lexer.bytes(token);
        let hide = match token.lexeme {
            Lexeme::Text => warned || speaks_of_password(bytes) || holds_login(bytes),
            Lexeme::Comment => speaks_of_password(bytes),
            Lexeme::Number => identified,
            // Wrongly quoted, so the server refuses it, but a password all the same.
            Lexeme::Name | Lexeme::QuotedName | Lexeme::Keyword(_) => identified && after_by,
            _ => false,
        };
        if hide {
            masked.extend_from_slice(&text[copied..token.start]);
            masked.extend_from_slice(MASK);
            copied = token.end;
            // Where this string ends is only a guess, so show nothing after it.
            if !dialect.is_known() {
                copied = text.len();
                break;
            }
        } else {
            warned |= speaks_of_password(bytes);
            identified |= token.keyword() == "IDENTIFIED";
        }
        after_by = token.keyword() == "BY";
    }
    masked.extend_from_slice(&text[copied..]);
    String::from_utf8_lossy(&masked).into_owned()
}

fn speaks_of_password(text: &[u8]) -> bool {
    ["identified", "password", "passwd"].iter().any(|word| {
        text.windows(word.len())
            .any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
    })
}

/// As in `CONNECTION = 'mysql://user:secret@host/db/t'`.
fn holds_login(text: &[u8]) -> bool {
    memchr::memmem::find(text, b"://").is_some_and(|at| text[at..].contains(&b'@'))
}
