//! The keys of a group, and the typed settings that they fill in.

use std::{fmt, time::Duration};

use super::keys::{Key, choice, set};
use super::replicas::{ReadYourWrites, ReplicaNames};
use crate::notation::{decimal, parse_duration, parse_size};

/// The `long_query_time` of a leaf that sets none.
pub const DEFAULT_LONG_QUERY_TIME: Duration = Duration::from_millis(100);

/// What one group declares. `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub hard_concurrency_limit: Option<u32>,
    pub soft_concurrency_limit: Option<u32>,
    pub adaptive_concurrency: bool,
    pub max_queued: Option<u32>,
    pub max_connections: Option<u32>,
    pub soft_memory_limit: Option<MemoryLimit>,
    pub soft_cpu_limit: Option<Duration>,
    pub hard_cpu_limit: Option<Duration>,
    pub cpu_quota_period: Option<Duration>,
    pub scheduling_policy: Option<SchedulingPolicy>,
    pub scheduling_weight: Option<u32>,
    pub max_queued_time: Option<Duration>,
    pub max_execution_time: Option<Duration>,
    pub max_starts_per_second: Option<f64>,
    pub long_query_group: Option<String>,
    pub long_query_time: Option<Duration>,
    pub server_resource_group: Option<String>,
    pub replicas: Option<ReplicaNames>,
    pub max_replica_lag: Option<Duration>,
    pub read_your_writes: Option<ReadYourWrites>,
    pub replica_only: Option<bool>,
    pub pause_at_replica_lag: Option<Duration>,
}

impl Settings {
    /// If the leaf hands over its long statements: from what time on, and to which declared leaf.
    pub fn long_queries(&self) -> Option<(Duration, &str)> {
        let group = self.long_query_group.as_deref()?;
        Some((
            self.long_query_time.unwrap_or(DEFAULT_LONG_QUERY_TIME),
            group,
        ))
    }
}

/// Every key of a group but `name` and `subGroups`, which give the tree its shape.
pub const GROUP_KEYS: &[Key<Settings>] = &[
    Key {
        name: "hard_concurrency_limit",
        help: "How many statements may run at once; 0 queues everything.",
        read: |s, text| set(&mut s.hard_concurrency_limit, integer(text, 0)),
    },
    Key {
        name: "soft_concurrency_limit",
        help: "From this many running statements on, the group's siblings go first.",
        read: |s, text| set(&mut s.soft_concurrency_limit, integer(text, 0)),
    },
    Key {
        name: "adaptive_concurrency",
        help: "If true, the limit moves between 1 and the hard limit to keep short statements elsewhere fast.",
        read: |s, text| boolean(text).map(|adaptive| s.adaptive_concurrency = adaptive),
    },
    Key {
        name: "max_queued",
        help: "How many statements may wait in the group and below it.",
        read: |s, text| set(&mut s.max_queued, integer(text, 0)),
    },
    Key {
        name: "max_connections",
        help: "How many sessions may be logged in to the group and below it. Admins always get in.",
        read: |s, text| set(&mut s.max_connections, integer(text, 0)),
    },
    Key {
        name: "max_queued_time",
        help: "How long a statement may wait.",
        read: |s, text| set(&mut s.max_queued_time, parse_duration(text)),
    },
    Key {
        name: "max_execution_time",
        help: "How long a statement may run before it is cancelled.",
        read: |s, text| set(&mut s.max_execution_time, period(text)),
    },
    Key {
        name: "max_starts_per_second",
        help: "How many statements may start each second, with one second of burst.",
        read: |s, text| set(&mut s.max_starts_per_second, rate(text)),
    },
    Key {
        name: "soft_memory_limit",
        help: "Nothing starts while more memory is in use: a size, or a percentage of --backend-memory.",
        read: |s, text| set(&mut s.soft_memory_limit, MemoryLimit::parse(text)),
    },
    Key {
        name: "soft_cpu_limit",
        help: "From this much CPU time on, the concurrency limit shrinks.",
        read: |s, text| set(&mut s.soft_cpu_limit, parse_duration(text)),
    },
    Key {
        name: "hard_cpu_limit",
        help: "From this much CPU time on, nothing starts.",
        read: |s, text| set(&mut s.hard_cpu_limit, parse_duration(text)),
    },
    Key {
        name: "cpu_quota_period",
        help: "The time in which hard_cpu_limit drains from the group's CPU account.",
        read: |s, text| set(&mut s.cpu_quota_period, period(text)),
    },
    Key {
        name: "scheduling_policy",
        help: "Who goes next: fair, weighted_fair, weighted or query_priority.",
        read: |s, text| set(&mut s.scheduling_policy, choice(text, POLICIES)),
    },
    Key {
        name: "scheduling_weight",
        help: "The group's share under a weighted or weighted_fair parent.",
        read: |s, text| set(&mut s.scheduling_weight, integer(text, 1)),
    },
    Key {
        name: "long_query_group",
        help: "The leaf to which this leaf hands its long statements.",
        read: |s, text| set(&mut s.long_query_group, Ok(text.trim().into())),
    },
    Key {
        name: "long_query_time",
        help: "From this execution time on, a statement is long.",
        read: |s, text| set(&mut s.long_query_time, period(text)),
    },
    Key {
        name: "server_resource_group",
        help: "The resource group of the MySQL server in which plain reads run from their 100th millisecond on.",
        read: |s, text| set(&mut s.server_resource_group, server_name(text)),
    },
    Key {
        name: "replicas",
        help: "The replicas on which reads may run: names, * for all, or none.",
        read: |s, text| set(&mut s.replicas, ReplicaNames::parse(text)),
    },
    Key {
        name: "max_replica_lag",
        help: "How stale a read on a replica may be; 5s unless set.",
        read: |s, text| set(&mut s.max_replica_lag, period(text)),
    },
    Key {
        name: "read_your_writes",
        help: "Whose writes a read on a replica must see: account, session or none.",
        read: |s, text| set(&mut s.read_your_writes, ReadYourWrites::parse(text)),
    },
    Key {
        name: "replica_only",
        help: "If true, nothing of the group runs on the primary.",
        read: |s, text| set(&mut s.replica_only, boolean(text)),
    },
    Key {
        name: "pause_at_replica_lag",
        help: "Nothing starts while any replica that answers lags by more.",
        read: |s, text| set(&mut s.pause_at_replica_lag, pausing_lag(text)),
    },
    Key {
        name: "jmx_export",
        help: "Accepted for Trino's files; has no effect.",
        read: |_, text| boolean(text).map(drop),
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedulingPolicy {
    Fair,
    WeightedFair,
    Weighted,
    QueryPriority,
}

const POLICIES: &[(&str, SchedulingPolicy)] = &[
    ("fair", SchedulingPolicy::Fair),
    ("weighted_fair", SchedulingPolicy::WeightedFair),
    ("weighted", SchedulingPolicy::Weighted),
    ("query_priority", SchedulingPolicy::QueryPriority),
];

impl SchedulingPolicy {
    pub(super) fn uses_weights(self) -> bool {
        matches!(self, Self::Weighted | Self::WeightedFair)
    }
}

impl fmt::Display for SchedulingPolicy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let named = POLICIES.iter().find(|(_, policy)| policy == self);
        f.write_str(named.map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryLimit {
    Bytes(u64),
    Percent(f64),
}

impl MemoryLimit {
    fn parse(text: &str) -> Result<Self, String> {
        let Some(number) = text.trim().strip_suffix('%') else {
            return parse_size(text).map(Self::Bytes);
        };
        let percent = decimal(number).filter(|percent| *percent <= 100.0);
        percent
            .map(Self::Percent)
            .ok_or_else(|| format!("'{text}' is not a percentage from 0% to 100%"))
    }

    pub(super) fn in_bytes(self, backend_memory: Option<u64>) -> Result<Option<u64>, String> {
        match (self, backend_memory) {
            (Self::Bytes(bytes), _) => Ok(Some(bytes)),
            (Self::Percent(percent), Some(all)) => Ok(Some((all as f64 * percent / 100.0) as u64)),
            (Self::Percent(100.0), None) => Ok(None),
            (Self::Percent(percent), None) => Err(format!(
                "{percent}% needs --backend-memory, to say what it is a percentage of"
            )),
        }
    }
}

fn integer(text: &str, least: u32) -> Result<u32, String> {
    let number = text.trim().parse().ok().filter(|number| *number >= least);
    number.ok_or_else(|| format!("'{text}' is not an integer from {least} to {}", u32::MAX))
}

fn server_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if !(1..=64).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err("must be a name of 1 to 64 characters".into());
    }
    Ok(name.into())
}

fn boolean(text: &str) -> Result<bool, String> {
    choice(
        text,
        &[("true", true), ("false", false), ("1", true), ("0", false)],
    )
}

pub(super) fn period(text: &str) -> Result<Duration, String> {
    let period = Some(parse_duration(text)?).filter(|period| !period.is_zero());
    period.ok_or_else(|| "must be more than zero".into())
}

/// A replica that keeps up reads as up to 200 ms behind, between two samples.
fn pausing_lag(text: &str) -> Result<Duration, String> {
    let lag = Some(parse_duration(text)?).filter(|lag| *lag >= Duration::from_millis(500));
    lag.ok_or_else(|| "must be at least 500ms".into())
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = decimal(text).filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or_else(|| format!("'{text}' is not a number from 0.001 to 1000000"))
}
