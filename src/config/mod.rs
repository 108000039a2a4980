//! Flags, environment and file to typed settings.
//!
//! [`Flags::load`] reads everything afresh, so a reload is the same call as a start and nothing of
//! the old settings lingers. [`Settings::from_toml`] takes the file's text alone.

mod backend;
mod file;
mod flags;
mod limits;
mod replicas;
mod settings;
#[cfg(test)]
mod tests;
mod units;

use std::io;
use std::path::PathBuf;

pub use backend::{BackendUrl, CancelStatement, Endpoint, Secret, SslMode};
pub use file::{ClientTls, LogFormat};
pub use flags::Flags;
pub use limits::Limits;
pub use settings::{Settings, Sharing};

/// Why there are no settings. No message quotes the backend URL, which holds a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}:{line}:{column}: {message}", path.display())]
    Syntax {
        path: PathBuf,
        line: usize,
        column: usize,
        message: String,
    },
    #[error("{setting}: {problem}")]
    Invalid {
        setting: &'static str,
        problem: String,
    },
}

impl Error {
    fn invalid(setting: &'static str, problem: impl ToString) -> Self {
        Self::Invalid {
            setting,
            problem: problem.to_string(),
        }
    }
}
