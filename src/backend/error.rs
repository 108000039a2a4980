//! What can go wrong in reaching the server, and in asking it something.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::net::Fault;
use crate::wire::{Malformed, ServerError};

/// Why a control connection could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.cause)]
    Connection(#[from] Fault),
    #[error("no answer from the server within {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    Refused(#[from] ErrorReply),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("cannot log in: {0}")]
    Login(String),
    #[error("{}", .0.cause)]
    Tls(Fault),
    #[error("the control connection is down")]
    Down,
    #[error("the server has restarted or been replaced since that session began")]
    Restarted,
    #[error("the cancel was sent and not acknowledged: {0}")]
    Unacknowledged(Box<Error>),
}

impl Error {
    /// From the ERR packet with which the server has turned a login away.
    pub fn denial(packet: &[u8]) -> Self {
        ErrorReply::parse(packet).map_or(Malformed("error packet").into(), Self::Refused)
    }

    /// After a failed cancel: whether the server may yet act on it. If so, the server connection
    /// must not be given another statement.
    pub fn may_still_land(&self) -> bool {
        matches!(self, Self::Unacknowledged(_))
    }
}

/// The server's ERR packet. It is a whole reply, so the connection is still in step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the server answered with error {code}: {message}")]
pub struct ErrorReply {
    pub code: u16,
    pub state: String,
    pub message: String,
}

impl ErrorReply {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let ServerError {
            code,
            state,
            message,
        } = ServerError::parse(payload)?;
        let [state, message] = [state, message].map(|it| String::from_utf8_lossy(it).into_owned());
        Some(Self {
            code,
            state,
            message,
        })
    }
}

/// The backend URL names a file that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("backend: cannot use {parameter} {}: {problem}", path.display())]
    File {
        parameter: &'static str,
        path: PathBuf,
        problem: String,
    },
    #[error("backend: {0}")]
    Tls(#[from] rustls::Error),
    #[error("replica '{}': {}", .0, .1.to_string().trim_start_matches("backend: "))]
    Replica(String, Box<Self>),
}

impl SetupError {
    pub(super) fn file(parameter: &'static str, path: &Path, problem: impl ToString) -> Self {
        Self::File {
            parameter,
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or(Err(Error::Timeout(limit)))
}
