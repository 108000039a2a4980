//! Quoting a value for a `wlm` statement.

/// Writes a value so that the `wlm` language reads it back.
///
/// It escapes as little as it can. The mysql client's batch mode escapes its output once more, and
/// a `\d` or a line break that is left alone here reads the same after that.
pub fn quote(value: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_.".contains(&byte);
    let digits = value.strip_prefix('-').unwrap_or(value);
    if !digits.is_empty() && digits.bytes().all(plain) {
        return value.to_owned();
    }
    let mut quoted = String::from('\'');
    for (at, c) in value.char_indices() {
        match (c, value.as_bytes().get(at + 1)) {
            ('\'', _) => quoted.push_str("''"),
            ('\r', _) => quoted.push_str("\\r"),
            ('\\', None | Some(b'\'' | b'"' | b'\\' | b'n' | b'r' | b't' | b'\r')) => {
                quoted.push_str("\\\\");
            }
            _ => quoted.push(c),
        }
    }
    quoted + "'"
}
