//! Why a connection ended, and whose fault that was.

use std::borrow::Cow;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Party {
    Client,
    Server,
    Proxy,
}

#[derive(Debug, thiserror::Error)]
#[error("{party}: {cause}")]
pub struct Fault {
    pub party: Party,
    pub cause: Cow<'static, str>,
}

impl Fault {
    /// For the client.
    pub fn message(&self) -> String {
        match self.party {
            Party::Server => format!("wlm: {self}"),
            Party::Client | Party::Proxy => format!("wlm: {}", self.cause),
        }
    }
}

impl Party {
    pub fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
            Self::Proxy => "proxy",
        }
    }

    pub fn fault(self, cause: impl Into<Cow<'static, str>>) -> Fault {
        Fault {
            party: self,
            cause: cause.into(),
        }
    }

    /// For `map_err`.
    pub fn blame<E: fmt::Display>(self) -> impl Fn(E) -> Fault {
        move |error| self.fault(error.to_string())
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
