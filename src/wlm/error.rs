//! Why a `wlm` statement was refused, and the MySQL error code for each cause.

use std::fmt::Display;

use opensrv_mysql::ErrorKind;

use crate::{groups, policy, rules, store};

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
}

impl From<policy::Error> for Error {
    fn from(error: policy::Error) -> Self {
        let cause = match error {
            policy::Error::Invalid(_) => Cause::BadValue,
            policy::Error::NameInUse(_) => Cause::NameInUse,
            policy::Error::MissingGrant(_) => Cause::Denied,
            policy::Error::Limit(_) => Cause::Limit,
            policy::Error::Store(_) => Cause::Store,
            policy::Error::Conflict { .. } => Cause::Internal,
        };
        cause.because(error)
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        policy::Error::from(error).into()
    }
}

impl From<groups::Error> for Error {
    fn from(error: groups::Error) -> Self {
        policy::Error::from(error).into()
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

pub(super) fn bad_value(reason: impl Display) -> Error {
    Cause::BadValue.because(reason)
}
