//! Why a statement of a group with replicas runs on the primary.

use super::pin::Pin;
use crate::sql::{Kind, Locking, SessionUse};
use crate::workload::Pattern;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Detour {
    #[error("it shares its packet with other statements")]
    Packet,
    #[error("it is no plain SELECT")]
    NoSelect,
    #[error("it locks what it reads")]
    Locks,
    #[error("it calls a stored function")]
    StoredFunction,
    #[error("it uses a variable, or a function that depends on its session or server")]
    Session,
    #[error("it reads a system schema")]
    SystemSchema,
    #[error("a table of its is a view, or is not known to be none")]
    View,
    #[error("autocommit is off")]
    NoAutocommit,
    #[error("its session cannot move: {0}")]
    Pinned(Pin),
    #[error("no replica is fresh enough")]
    Stale,
    #[error("the replica did not take its session")]
    NotTaken,
}

impl Detour {
    /// What the text alone has against a replica.
    pub fn of(pattern: &Pattern) -> Option<Self> {
        const SYSTEM_SCHEMAS: [&str; 4] =
            ["information_schema", "performance_schema", "mysql", "sys"];
        let shape = pattern.shape();
        let mut databases = shape
            .tables
            .iter()
            .map(|it| it.database.as_deref().unwrap_or(pattern.database()));
        let harmless = SessionUse::CALC_FOUND_ROWS | SessionUse::FOUND_ROWS | SessionUse::ROW_COUNT;
        Some(
            if shape.kind != Kind::Select
                || !shape.read_only
                || shape.locking == Locking::OpenHandler
            {
                Self::NoSelect
            } else if shape.takes_locks {
                Self::Locks
            } else if shape.calls_stored_function {
                Self::StoredFunction
            } else if !harmless.contains(shape.session) {
                Self::Session
            } else if databases.any(|name| {
                SYSTEM_SCHEMAS
                    .iter()
                    .any(|it| it.eq_ignore_ascii_case(name))
            }) {
                Self::SystemSchema
            } else {
                return None;
            },
        )
    }
}
