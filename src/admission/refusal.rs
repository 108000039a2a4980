//! Every reason for which the proxy does not run a statement, or stops one.

use std::sync::Arc;
use std::time::Duration;

use opensrv_mysql::ErrorKind;

use super::statement::MAX_EXECUTED_BYTES;
use crate::groups::protection::PoolFull;
use crate::groups::{GroupFull, QueueRefusal};
use crate::notation::show_duration;
use crate::pool::Pin;
use crate::rules::{self, Rule, Ruling};
use crate::sql::Batch;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Rule(rules::RuleRefusal),
    #[error("closed by rule '{}' while idle", .0.name)]
    IdleSession(Arc<Rule>),
    #[error("{0}")]
    Queue(QueueRefusal),
    #[error("{0}")]
    PoolFull(PoolFull),
    #[error("{0}")]
    GroupFull(GroupFull),
    #[error(
        "it was waiting in a queue, and the server is short of connections ({0}); closing this one, so that others can log in"
    )]
    ServerFull(Box<str>),
    #[error("waited {} for {what}{}", show_duration(*.waited), .cause.as_ref().map_or(String::new(), |it| format!(" ({it})")))]
    NoConnection {
        waited: Duration,
        what: &'static str,
        cause: Option<Box<str>>,
    },
    #[error(
        "the session had given its server connection back, and cannot get another: {0}; closing the connection"
    )]
    CannotResume(Box<str>),
    #[error("it must run on {to}, and its session cannot move: {pin}")]
    CannotMove { to: &'static str, pin: Pin },
    #[error("it must run on a replica, and cannot: {0}")]
    NotOnReplica(Box<str>),
    #[error("it would run on a replica, which takes only reads")]
    NotARead,
    #[error(
        "the server connection is shared, and {0} did not last until now; read it in the packet or the transaction that sets it, or try again"
    )]
    LostValue(&'static str),
    #[error("no selector matches this statement; `wlm list_selector` shows them")]
    NoSelector,
    #[error("ran past query_timeout={}, set by rule '{}'", show_duration(.0.value), .0.rule.name)]
    QueryTimeout(Ruling<Duration>),
    #[error("ran past max_execution_time={} of group '{group}'", show_duration(*.limit))]
    ExecutionTime { limit: Duration, group: Arc<str> },
    #[error("interrupted by KILL QUERY")]
    KillQuery,
    #[error("the client has gone")]
    ClientLeft,
    #[error("the client read nothing for {} (limits.client_stall) while others waited for its slot", show_duration(*.limit))]
    ClientStalled { limit: Duration },
    #[error("the proxy is shutting down")]
    ShuttingDown,
    #[error("the packet is larger than the server's max_allowed_packet={limit}")]
    TooLarge { limit: usize },
    #[error("the proxy holds too many large statements (limits.statement_bytes={limit})")]
    OutOfStatementBytes { limit: usize },
    #[error("a session can keep at most {limit} wlm statements prepared")]
    TooManyPrepared { limit: u32 },
    #[error("a packet can hold at most {} statements, and execute {} MiB of prepared ones", Batch::MAX_STATEMENTS, MAX_EXECUTED_BYTES >> 20)]
    TooManyStatements,
    #[error("the types of its parameters were in a packet that was refused; bind them again")]
    TypesLost,
    #[error("a part of a parameter was lost, since the statement could not be prepared again")]
    LongDataLost,
    #[error(
        "SET SESSION AUTHORIZATION would hide the session's user from rules; log in as that user, or send a change of user"
    )]
    SetAuthorization,
}

impl Refusal {
    /// The error code and the metric label.
    fn classify(&self) -> (ErrorKind, &'static str) {
        use ErrorKind::*;
        match self {
            Self::Rule(refusal) if refusal.is_block() => (ER_USER_LIMIT_REACHED, "rule_block"),
            Self::Rule(_) => (ER_QUERY_INTERRUPTED, "rule_kill"),
            // Its SQLSTATE tells a pool that the connection is lost.
            Self::IdleSession(_) => (ER_ABORTING_CONNECTION, "rule_close"),
            Self::Queue(QueueRefusal::QueueFull { .. }) => (ER_USER_LIMIT_REACHED, "queue_full"),
            Self::Queue(QueueRefusal::Timeout { .. }) => (ER_USER_LIMIT_REACHED, "queue_timeout"),
            Self::Queue(QueueRefusal::TooManyInstances { .. }) => {
                (ER_USER_LIMIT_REACHED, "group_instances")
            }
            Self::PoolFull(_) => (ER_USER_LIMIT_REACHED, "pool_share"),
            Self::GroupFull(_) => (ER_USER_LIMIT_REACHED, "max_connections"),
            Self::ServerFull(_) => (ER_CON_COUNT_ERROR, "server_connections"),
            Self::NoConnection { .. } => (ER_USER_LIMIT_REACHED, "connection_timeout"),
            Self::CannotResume(_) => (ER_ABORTING_CONNECTION, "cannot_resume"),
            Self::CannotMove { .. } => (ER_NOT_SUPPORTED_YET, "pinned"),
            Self::NotOnReplica(_) => (ER_NOT_SUPPORTED_YET, "replica_login"),
            Self::NotARead => (ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION, "replica_only"),
            Self::LostValue(_) => (ER_NOT_SUPPORTED_YET, "lost_value"),
            Self::NoSelector => (ER_USER_LIMIT_REACHED, "no_selector"),
            Self::QueryTimeout(_) => (ER_QUERY_INTERRUPTED, "query_timeout"),
            Self::ExecutionTime { .. } => (ER_QUERY_INTERRUPTED, "max_execution_time"),
            Self::KillQuery => (ER_QUERY_INTERRUPTED, "kill_query"),
            Self::ClientLeft => (ER_QUERY_INTERRUPTED, "client_left"),
            Self::ClientStalled { .. } => (ER_QUERY_INTERRUPTED, "client_stall"),
            Self::ShuttingDown => (ER_QUERY_INTERRUPTED, "shutdown"),
            Self::TooLarge { .. } => (ER_NET_PACKET_TOO_LARGE, "max_allowed_packet"),
            Self::OutOfStatementBytes { .. } => (ER_USER_LIMIT_REACHED, "statement_bytes"),
            Self::TooManyPrepared { .. } => {
                (ER_MAX_PREPARED_STMT_COUNT_REACHED, "too_many_prepared")
            }
            Self::TooManyStatements => (ER_USER_LIMIT_REACHED, "too_many_statements"),
            Self::TypesLost => (ER_WRONG_ARGUMENTS, "types_lost"),
            Self::LongDataLost => (ER_WRONG_ARGUMENTS, "lost_value"),
            Self::SetAuthorization => (ER_NOT_SUPPORTED_YET, "set_authorization"),
        }
    }

    pub fn code(&self) -> ErrorKind {
        self.classify().0
    }

    pub fn label(&self) -> &'static str {
        self.classify().1
    }

    pub fn closes_session(&self) -> bool {
        matches!(self, Self::ServerFull(_) | Self::CannotResume(_))
    }

    pub fn not_run(&self) -> String {
        format!("wlm: not run: {self}")
    }

    pub(super) fn rule(&self) -> Option<&str> {
        match self {
            Self::Rule(refusal) => Some(&refusal.rule.name),
            Self::IdleSession(rule) => Some(&rule.name),
            Self::QueryTimeout(limit) => Some(&limit.rule.name),
            _ => None,
        }
    }
}
