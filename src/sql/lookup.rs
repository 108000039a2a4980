//! Vocabularies, as tables of names and values.

/// Looks a name up in a vocabulary, in any letter case.
pub fn named<T: Copy>(names: &[(&str, T)], text: &[u8]) -> Option<T> {
    let entry = names
        .iter()
        .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
    entry.map(|&(_, value)| value)
}
