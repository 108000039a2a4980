//! Why a policy could not be loaded or changed.

use std::fmt::Display;

use crate::{groups, store};

/// A refused change has changed nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Also a group that does not exist, and a file that cannot be read.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NameInUse(String),
    /// The control account could not enforce it.
    #[error("{0}")]
    MissingGrant(String),
    #[error("{0}")]
    Limit(String),
    #[error("the change was made to revision {base}, and revision {current} is in force")]
    Conflict { base: u64, current: u64 },
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<groups::Error> for Error {
    fn from(error: groups::Error) -> Self {
        match error {
            groups::Error::Exists(_) => Self::NameInUse(error.to_string()),
            _ => invalid(error),
        }
    }
}

pub(super) fn invalid(reason: impl Display) -> Error {
    Error::Invalid(reason.to_string())
}
