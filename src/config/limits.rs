//! The bounds on what clients and operators can make the proxy hold or wait for.

use std::time::Duration;

use serde::Deserialize;

use super::units::{count, size, timeout};

/// The `[limits]` table. An error for passing one names it as `limits.NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Client connections.
    #[serde(deserialize_with = "count")]
    pub connections: usize,
    /// Client connections that have not logged in yet.
    #[serde(deserialize_with = "count")]
    pub pending_logins: usize,
    /// Bytes in one packet of a login.
    #[serde(deserialize_with = "size")]
    pub login_packet: usize,
    /// Time to log in.
    #[serde(deserialize_with = "timeout")]
    pub login_time: Duration,
    /// Statement bytes held by all sessions together.
    #[serde(deserialize_with = "size")]
    pub statement_bytes: usize,
    /// Reply bytes held for one slow client.
    #[serde(deserialize_with = "size")]
    pub reply_buffer: usize,
    /// How long a client may leave its reply unread.
    #[serde(deserialize_with = "timeout")]
    pub client_stall: Duration,
    /// How long the server may take to acknowledge a cancel.
    #[serde(deserialize_with = "timeout")]
    pub cancel_wait: Duration,
    /// How long the server may answer nobody before its sessions are closed.
    #[serde(deserialize_with = "timeout")]
    pub server_silence: Duration,
    /// The wait in a queue whose group sets no limit of its own.
    #[serde(deserialize_with = "timeout")]
    pub queue_time: Duration,
    /// Bytes of pattern history.
    #[serde(deserialize_with = "size")]
    pub pattern_history: usize,
    /// Live instances of template groups.
    #[serde(deserialize_with = "count")]
    pub group_instances: usize,
    #[serde(deserialize_with = "count")]
    pub rules: usize,
    /// Bytes in one `wlm` statement.
    #[serde(deserialize_with = "size")]
    pub wlm_statement: usize,
    /// Levels in the tree of groups.
    #[serde(deserialize_with = "count")]
    pub tree_depth: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            pending_logins: 1_000,
            login_packet: 128 << 10,
            login_time: Duration::from_secs(10),
            statement_bytes: 1 << 30,
            reply_buffer: 256 << 10,
            client_stall: Duration::from_secs(60),
            cancel_wait: Duration::from_secs(5),
            server_silence: Duration::from_secs(60),
            queue_time: Duration::from_secs(300),
            pattern_history: 64 << 20,
            group_instances: 10_000,
            rules: 10_000,
            wlm_statement: 1 << 20,
            tree_depth: 16,
        }
    }
}
