//! What the servers make of a name that is not spelt as they store it.

use std::borrow::Cow;
use std::char::REPLACEMENT_CHARACTER;

/// Whether the name, read as UTF-8, holds something that the servers' three-byte UTF-8 cannot. Its
/// meaning then depends on the client's character set, and only the server can tell it for sure.
pub fn is_doubtful(name: &str) -> bool {
    name.chars().any(|c| c >= REPLACEMENT_CHARACTER)
}

/// As MySQL takes it from a utf8mb4 client: it ends at the first invalid byte, and a four-byte
/// character becomes `?`. MariaDB refuses both.
pub(super) fn converted(name: &str) -> String {
    let valid = name.chars().take_while(|&c| c != REPLACEMENT_CHARACTER);
    valid
        .map(|c| if c > '\u{FFFF}' { '?' } else { c })
        .collect()
}

/// The one spelling of all the names that a server takes for the same database or table.
pub fn stored(name: &str, lower_case_table_names: bool) -> Cow<'_, str> {
    if !lower_case_table_names && !name.eq_ignore_ascii_case("information_schema") {
        return name.into();
    }
    // Letter by letter, as the servers do it.
    let lower = |c: char| c.to_lowercase().next().unwrap_or(c);
    name.chars().map(lower).collect()
}
