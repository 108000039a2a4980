//! Why a `wlm` statement was refused, and the MySQL error code for each cause.

use std::fmt::Display;

use opensrv_mysql::ErrorKind;

use crate::{groups, rules, store};

/// A refused statement has changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("wlm: not run: {reason}")]
pub struct Error {
    cause: Cause,
    reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Syntax,
    /// Also a rule or group that does not exist.
    BadValue,
    NameInUse,
    /// The caller may not do this, or the control account lacks a grant for it.
    Denied,
    Limit,
    Store,
    Internal,
}

impl Cause {
    pub(super) fn because(self, reason: impl Display) -> Error {
        Error {
            cause: self,
            reason: reason.to_string(),
        }
    }
}

impl Error {
    pub fn code(&self) -> ErrorKind {
        match self.cause {
            Cause::Syntax => ErrorKind::ER_PARSE_ERROR,
            Cause::BadValue => ErrorKind::ER_WRONG_ARGUMENTS,
            Cause::NameInUse => ErrorKind::ER_DUP_ENTRY,
            Cause::Denied => ErrorKind::ER_SPECIFIC_ACCESS_DENIED_ERROR,
            Cause::Limit => ErrorKind::ER_USER_LIMIT_REACHED,
            Cause::Store => ErrorKind::ER_ERROR_ON_WRITE,
            Cause::Internal => ErrorKind::ER_UNKNOWN_ERROR,
        }
    }

    /// The message without its prefix, for places that are not the reply to a statement.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Cause::Store.because(error)
    }
}

impl From<groups::Error> for Error {
    fn from(error: groups::Error) -> Self {
        match error {
            groups::Error::Exists(_) => Cause::NameInUse.because(error),
            _ => bad_value(error),
        }
    }
}

impl From<rules::Error> for Error {
    fn from(error: rules::Error) -> Self {
        match error {
            rules::Error::Syntax(_) => Cause::Syntax.because(error),
            rules::Error::Value(_) => bad_value(error),
        }
    }
}

/// Why the proxy cannot start.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.reason())]
pub struct OpenError(Error);

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<store::Error> for OpenError {
    fn from(error: store::Error) -> Self {
        Self(error.into())
    }
}

pub(super) fn bad_value(reason: impl Display) -> Error {
    Cause::BadValue.because(reason)
}
