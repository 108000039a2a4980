//! Writes the normal form of a statement. Its hash is stored, so its spelling must not change.

mod lists;
mod repeats;
mod words;
mod writer;

pub use lists::Lists;
pub use words::{Words, is_keyword, is_name};
pub use writer::Writer;

/// What a pattern that was written without folding its repeats is now. `None` if its names were
/// dropped, since items that look alike may then have differed.
pub fn refolded(pattern: &[u8]) -> Option<Vec<u8>> {
    let mut out = pattern.to_vec();
    repeats::fold(&mut out, 0);
    let text = String::from_utf8_lossy(pattern);
    let lost_names = Words::new(&text).any(|word| matches!(word, "_" | "@_"));
    (out == pattern || !lost_names).then_some(out)
}

/// Removes the parentheses that enclose the whole of the pattern at `out[start..]`.
pub fn drop_outer_parentheses(out: &mut Vec<u8>, start: usize) {
    let pattern = &out[start..];
    let leading = pattern.iter().take_while(|&&byte| byte == b'(').count();
    let trailing = pattern
        .iter()
        .rev()
        .take_while(|&&byte| byte == b')')
        .count();
    let (mut depth, mut enclosing) = (leading, leading.min(trailing));
    for word in Words::new(&String::from_utf8_lossy(
        &pattern[leading..pattern.len() - trailing],
    )) {
        depth = (depth + usize::from(word == "(")).saturating_sub(usize::from(word == ")"));
        enclosing = enclosing.min(depth);
    }
    out.truncate(out.len() - enclosing);
    out.drain(start..start + enclosing);
}
