//! What can be wrong with a declaration of groups, and where.

use std::fmt;

/// A declaration or an edit that was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("group '{0}' already exists")]
    Exists(String),
    #[error("group '{0}' does not exist")]
    NoGroup(String),
    #[error("{0}")]
    NoTarget(String),
    #[error("selector {0} does not exist")]
    NoSelector(u64),
    #[error("{place}{}: {problem}", key.as_ref().map(|key| format!(", key '{key}'")).unwrap_or_default())]
    Invalid {
        place: Place,
        key: Option<String>,
        problem: String,
    },
    #[error("line {line}, column {column}: {problem}")]
    InFile {
        line: usize,
        column: usize,
        problem: String,
    },
}

/// The part of a [`Spec`](super::Spec) that an error is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    TopLevel,
    Group(String),
    Selector(u64),
}

impl Place {
    pub(super) fn error(&self, key: &str, problem: impl Into<String>) -> Error {
        Error::Invalid {
            place: self.clone(),
            key: Some(key.into()),
            problem: problem.into(),
        }
    }

    pub(super) fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Invalid {
            place: self.clone(),
            key: None,
            problem: problem.into(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TopLevel => f.write_str("top level"),
            Self::Group(path) => {
                write!(f, "group '{}'", path.replace(char::is_control, "\u{fffd}"))
            }
            Self::Selector(id) => write!(f, "selector {id}"),
        }
    }
}
