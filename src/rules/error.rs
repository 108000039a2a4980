//! Why a part of a rule was refused.

use crate::notation::{excerpt, nearest};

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

/// For a name that is not in a vocabulary.
pub fn unknown<'a>(what: &str, typed: &str, names: impl Iterator<Item = &'a str>) -> Error {
    let (typed, nearest) = (excerpt(typed), nearest(typed, names));
    Error::Value(format!("unknown {what} {typed}; the nearest is {nearest}"))
}
