//! Why a statement waits or was refused, in the words that its client reads.

use std::{fmt, sync::Arc, time::Duration};

use crate::notation::{show_duration, show_size};

/// Why a statement was not run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum QueueRefusal {
    /// `group` is the one whose queue is full, which may lie above the statement's own.
    #[error("the queue of group '{group}' is full (max_queued={max_queued}); {blocker}")]
    QueueFull {
        group: Arc<str>,
        max_queued: u32,
        blocker: Box<Blocker>,
    },
    #[error(
        "waited {} in group '{group}' ({setting}={}){}",
        show_duration(*waited),
        show_duration(*limit),
        blocker.as_ref().map(|blocker| format!("; {blocker}")).unwrap_or_default()
    )]
    Timeout {
        group: Arc<str>,
        waited: Duration,
        setting: &'static str,
        limit: Duration,
        blocker: Option<Box<Blocker>>,
    },
    #[error(
        "group '{group}' cannot be made: all {limit} instances of template groups are in use (group_instances={limit})"
    )]
    TooManyInstances { group: Arc<str>, limit: usize },
}

/// The group that keeps a statement from starting, and with which limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub group: Arc<str>,
    pub limit: Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Slots {
        running: u32,
        slots: u32,
    },
    Adaptive {
        running: u32,
        slots: u32,
    },
    Memory {
        used: u64,
        limit: u64,
    },
    SoftCpu {
        used: Duration,
        limit: Duration,
        running: u32,
        slots: u32,
    },
    HardCpu {
        used: Duration,
        limit: Duration,
    },
    Rate {
        per_second: f64,
    },
    ReplicaLag {
        lag: Duration,
        limit: Duration,
    },
    NoReplica,
}

impl Limit {
    /// Whether the end of a running statement can lift it.
    pub(super) fn lifts_with_an_end(self) -> bool {
        !matches!(
            self,
            Self::HardCpu { .. } | Self::Rate { .. } | Self::ReplicaLag { .. } | Self::NoReplica
        )
    }

    /// Whether waiting lifts it, even if no statement ends.
    pub(super) fn lifts_with_time(self) -> bool {
        matches!(
            self,
            Self::SoftCpu { .. } | Self::HardCpu { .. } | Self::Rate { .. }
        )
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "group '{}' {}", self.group, self.limit)
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Limit::Slots { running, slots } => write!(f, "has {running} of {slots} slots busy"),
            Limit::Adaptive { running, slots } => {
                write!(
                    f,
                    "has {running} of {slots} slots busy (adaptive_concurrency)"
                )
            }
            Limit::Memory { used, limit } => {
                write!(
                    f,
                    "uses {} of memory (soft_memory_limit={})",
                    show_size(used),
                    show_size(limit)
                )
            }
            Limit::SoftCpu {
                used,
                limit,
                running,
                slots,
            } => write!(
                f,
                "has {running} of {slots} slots busy after using {} of CPU (soft_cpu_limit={})",
                show_duration(used),
                show_duration(limit)
            ),
            Limit::HardCpu { used, limit } => {
                write!(
                    f,
                    "has used {} of CPU (hard_cpu_limit={})",
                    show_duration(used),
                    show_duration(limit)
                )
            }
            Limit::ReplicaLag { lag, limit } => write!(
                f,
                "is paused while a replica lags by {} (pause_at_replica_lag={})",
                show_duration(lag),
                show_duration(limit)
            ),
            Limit::NoReplica => f.write_str("has no fresh replica (replica_only)"),
            Limit::Rate { per_second } => {
                write!(f, "is at its rate (max_starts_per_second={per_second})")
            }
        }
    }
}
