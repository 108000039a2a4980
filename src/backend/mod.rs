//! Dialling the server, and the control connections that cancel and sample its statements.
//!
//! [`Server`] opens the connections that sessions relay over. [`Control`] logs in with the control
//! account by the same route, so both obey one `ssl-mode`.

mod connection;
mod control;
mod facts;
mod grants;
mod lane;
pub mod password;
mod sample;
mod server;
mod tls;

use std::io;
use std::time::Duration;

pub use control::{Control, Health};
pub use facts::ServerFacts;
pub use grants::{Grants, MissingGrant, Need};
pub use sample::{Activity, Sample};
pub use server::{Duplex, Server, SetupError, Stream};

use crate::wire::Malformed;

/// Why a control connection could not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no answer from the server within {0:?}")]
    Timeout(Duration),
    #[error("the server answered with error {code}: {message}")]
    Refused { code: u16, message: String },
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("cannot log in: {0}")]
    Login(String),
    #[error("the control connection is down")]
    Down,
    #[error("the server has restarted or been replaced since that session began")]
    Restarted,
}

impl Error {
    /// After a failed cancel: whether the server may yet act on it. If so, the session must not
    /// be given another statement.
    pub fn may_still_land(&self) -> bool {
        matches!(self, Self::Io(_) | Self::Timeout(_) | Self::Malformed(_))
    }
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or(Err(Error::Timeout(limit)))
}
