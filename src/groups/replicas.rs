//! On which replicas a group's reads may run, and how stale they may be.

use std::time::Duration;

use super::conditions::list;
use super::keys::choice;
use crate::notation::check_replica_name;

pub const DEFAULT_MAX_REPLICA_LAG: Duration = Duration::from_secs(5);

/// The replica keys of a group, each from the nearest group on its path that sets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaPolicy {
    pub max_lag: Duration,
    pub read_your_writes: ReadYourWrites,
    /// Nothing of the group runs on the primary.
    pub is_only: bool,
    pub(super) replicas: ReplicaNames,
}

impl ReplicaPolicy {
    pub fn allows(&self, name: &str) -> bool {
        match &self.replicas {
            ReplicaNames::All => true,
            ReplicaNames::Listed(names) => names.iter().any(|it| it == name),
        }
    }

    pub fn narrowed_to(&self, replica: &str) -> Self {
        Self {
            replicas: ReplicaNames::Listed(vec![replica.into()]),
            ..*self
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReplicaNames {
    All,
    /// Empty for `none`, by which a group declines the replicas of the one above.
    Listed(Vec<String>),
}

impl ReplicaNames {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match &*list(text)? {
            [only] if only == "*" => Ok(Self::All),
            [only] if only.eq_ignore_ascii_case("none") => Ok(Self::Listed(Vec::new())),
            names => {
                for name in names {
                    check_replica_name(name)
                        .map_err(|rule| format!("expected *, none or names, and {rule}"))?;
                }
                Ok(Self::Listed(names.to_vec()))
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Listed(names) if names.is_empty())
    }
}

impl std::fmt::Display for ReplicaNames {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::All => f.write_str("*"),
            Self::Listed(names) if names.is_empty() => f.write_str("none"),
            Self::Listed(names) => f.write_str(&names.join(",")),
        }
    }
}

/// Whose earlier writes a read on a replica must see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReadYourWrites {
    #[default]
    Account,
    Session,
    None,
}

impl ReadYourWrites {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        choice(
            text,
            &[Self::Account, Self::Session, Self::None].map(|it| (it.name(), it)),
        )
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Account => "account",
            Self::Session => "session",
            Self::None => "none",
        }
    }
}
