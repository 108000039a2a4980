//! Why a part of a rule was refused.

/// The message quotes the offending text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The text does not have the form of a predicate.
    #[error("{0}")]
    Syntax(String),
    /// A name is unknown, or an operator or value does not suit.
    #[error("{0}")]
    Value(String),
}

/// The start of a user's text, in quotes. Clients cut a message at 512 bytes, and advice comes last.
pub fn excerpt(text: &str) -> String {
    const SHOWN: usize = 60;
    let shown = text.chars().take(SHOWN);
    let shown: String = shown
        .map(|c| if c.is_control() { ' ' } else { c })
        .collect();
    let more = text.chars().nth(SHOWN).map_or("", |_| "...");
    format!("'{shown}{more}'")
}

/// For a name that is not in a vocabulary.
pub fn unknown<'a>(what: &str, typed: &str, names: impl Iterator<Item = &'a str>) -> Error {
    let start: String = typed.to_lowercase().chars().take(64).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let is_part = start.len() >= 3 && name.contains(&start);
        strsim::normalized_damerau_levenshtein(&start, &name) + if is_part { 0.5 } else { 0.0 }
    };
    let nearest = names.min_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    let (typed, nearest) = (excerpt(typed), nearest.unwrap_or_default());
    Error::Value(format!("unknown {what} {typed}; the nearest is {nearest}"))
}
