//! The properties that a condition can test, and the stages in which they become known.

use super::operator::Operator;
use crate::workload::Measure::{self, *};
use crate::workload::Stat::{self, *};
use Field::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Stage {
    BeforeQueueing,
    Queueing,
    Executing,
    /// Its rules meet a session whatever it does: queued, running or idle.
    Session,
}

impl Stage {
    pub const ALL: [Self; 4] = [
        Self::BeforeQueueing,
        Self::Queueing,
        Self::Executing,
        Self::Session,
    ];

    /// The `life_cycle` of `list_rule`.
    pub fn name(self) -> &'static str {
        match self {
            Self::BeforeQueueing => "BEFORE_QUEUEING",
            Self::Queueing => "QUEUEING",
            Self::Executing => "EXECUTING",
            Self::Session => "SESSION",
        }
    }
}

#[derive(Debug)]
pub struct Property {
    pub name: &'static str,
    pub help: &'static str,
    pub(super) field: Field,
    pub(super) value_type: Type,
}

/// What a property reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Field {
    User,
    SourceIp,
    Database,
    Source,
    Tags,
    Kind,
    Table,
    Sql,
    Pattern,
    Hash,
    Priority,
    Count,
    History(Measure, Stat),
    Queued,
    Executing,
    Submitted,
    Memory,
    Rows,
    Bytes,
    LockWait,
    Idle,
    Transaction,
    Blocking,
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Name,
    /// A name whose letter case is ignored, as some servers ignore it.
    Identifier,
    Sql,
    Address,
    Kind,
    Hash,
    Priority,
    Count,
    /// Compared in microseconds.
    Time,
    Size,
}

/// How long a property's value holds, and so how long a decision about it may be remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Session,
    Pattern,
    Statement,
}

const fn property(
    name: &'static str,
    field: Field,
    value_type: Type,
    help: &'static str,
) -> Property {
    Property {
        name,
        help,
        field,
        value_type,
    }
}

#[rustfmt::skip]
pub const PROPERTIES: &[Property] = &[
    property("user", User, Type::Name, "The user's name, without a host."),
    property("source_ip", SourceIp, Type::Address, "The client's address. Values are addresses and CIDR ranges, v4 and v6."),
    property("database", Database, Type::Identifier, "The current database."),
    property("source", Source, Type::Name, "The program_name connection attribute, else _client_name."),
    property("client_tags", Tags, Type::Name, "Any tag of the connection or of a sqlcommenter comment."),
    property("query_task_type", Kind, Type::Kind, "1 select, 2 insert, 3 update, 4 delete, 5 ddl, 6 call, 7 load, 8 show, 0 other; by number or name."),
    property("table", Table, Type::Identifier, "Any table of the statement, as t or db.t."),
    property("sql", Sql, Type::Sql, "The text as sent."),
    property("pattern", Pattern, Type::Sql, "The statement's normal form."),
    property("pattern_hash", Hash, Type::Hash, "The hash of the normal form."),
    property("query_priority", Priority, Type::Priority, "The priority that the client asked for."),
    property("pattern_count", Count, Type::Count, "The pattern's runs in the history; 0 for a new one."),
    property("pattern_rt_p50", History(ResponseTime, P50), Type::Time, "Median of the pattern's response time, with the wait in the queue."),
    property("pattern_rt_p90", History(ResponseTime, P90), Type::Time, "90th percentile of the pattern's response time, with the wait in the queue."),
    property("pattern_rt_p95", History(ResponseTime, P95), Type::Time, "95th percentile of the pattern's response time, with the wait in the queue."),
    property("pattern_rt_p99", History(ResponseTime, P99), Type::Time, "99th percentile of the pattern's response time, with the wait in the queue."),
    property("pattern_rt_avg", History(ResponseTime, Avg), Type::Time, "Mean of the pattern's response time, with the wait in the queue."),
    property("pattern_rt_max", History(ResponseTime, Max), Type::Time, "Maximum of the pattern's response time, with the wait in the queue."),
    property("pattern_execution_time_p50", History(ExecutionTime, P50), Type::Time, "Median of the pattern's execution time."),
    property("pattern_execution_time_p90", History(ExecutionTime, P90), Type::Time, "90th percentile of the pattern's execution time."),
    property("pattern_execution_time_p95", History(ExecutionTime, P95), Type::Time, "95th percentile of the pattern's execution time."),
    property("pattern_execution_time_p99", History(ExecutionTime, P99), Type::Time, "99th percentile of the pattern's execution time."),
    property("pattern_execution_time_avg", History(ExecutionTime, Avg), Type::Time, "Mean of the pattern's execution time."),
    property("pattern_execution_time_max", History(ExecutionTime, Max), Type::Time, "Maximum of the pattern's execution time."),
    property("pattern_peak_memory_p50", History(PeakMemory, P50), Type::Size, "Median of the pattern's peak memory."),
    property("pattern_peak_memory_p90", History(PeakMemory, P90), Type::Size, "90th percentile of the pattern's peak memory."),
    property("pattern_peak_memory_p95", History(PeakMemory, P95), Type::Size, "95th percentile of the pattern's peak memory."),
    property("pattern_peak_memory_p99", History(PeakMemory, P99), Type::Size, "99th percentile of the pattern's peak memory."),
    property("pattern_peak_memory_avg", History(PeakMemory, Avg), Type::Size, "Mean of the pattern's peak memory."),
    property("pattern_peak_memory_max", History(PeakMemory, Max), Type::Size, "Maximum of the pattern's peak memory."),
    property("pattern_result_rows_p50", History(ResultRows, P50), Type::Count, "Median of the pattern's result rows."),
    property("pattern_result_rows_p90", History(ResultRows, P90), Type::Count, "90th percentile of the pattern's result rows."),
    property("pattern_result_rows_p95", History(ResultRows, P95), Type::Count, "95th percentile of the pattern's result rows."),
    property("pattern_result_rows_p99", History(ResultRows, P99), Type::Count, "99th percentile of the pattern's result rows."),
    property("pattern_result_rows_avg", History(ResultRows, Avg), Type::Count, "Mean of the pattern's result rows."),
    property("pattern_result_rows_max", History(ResultRows, Max), Type::Count, "Maximum of the pattern's result rows."),
    property("query_queued_time", Queued, Type::Time, "Time in the queue so far."),
    property("query_execution_time", Executing, Type::Time, "Time since the statement started to run."),
    property("query_submitted_time", Submitted, Type::Time, "Time since the statement arrived."),
    property("query_peak_memory", Memory, Type::Size, "The most memory that the server has reported for it so far."),
    property("query_result_rows", Rows, Type::Count, "Rows sent so far."),
    property("query_result_bytes", Bytes, Type::Size, "Bytes sent so far."),
    property("query_lock_wait_time", LockWait, Type::Time, "How long its present wait for a lock on the server has lasted."),
    property("session_idle_time", Idle, Type::Time, "Time since the session's last command, pings aside. Only an idle session has one."),
    property("session_transaction_time", Transaction, Type::Time, "The age of the session's open transaction."),
    property("session_blocking_time", Blocking, Type::Time, "How long another session has waited for this one's lock, as the server says."),
    property("session_blocked_count", Blocked, Type::Count, "The sessions that wait for this one's locks, or for one that does, as the server says."),
];

impl Property {
    /// In any letter case.
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        PROPERTIES
            .iter()
            .find(|it| it.name.eq_ignore_ascii_case(name))
    }

    pub fn stage(&self) -> Stage {
        match self.field {
            Queued => Stage::Queueing,
            Executing | Submitted | Memory | Rows | Bytes | LockWait => Stage::Executing,
            Idle | Transaction | Blocking | Blocked => Stage::Session,
            _ => Stage::BeforeQueueing,
        }
    }

    /// Whether an idle session has it. `has_run` says that it has a last statement, of which only
    /// the pattern is kept.
    pub(super) fn is_known_when_idle(&self, has_run: bool) -> bool {
        match self.field {
            User | SourceIp | Database | Source | Tags => true,
            Kind | Table | Pattern | Hash | Count | History(..) => has_run,
            _ => self.stage() == Stage::Session,
        }
    }

    pub fn takes(&self, operator: Operator) -> bool {
        match self.value_type {
            Type::Name | Type::Identifier | Type::Sql => !operator.is_order(),
            Type::Address | Type::Kind | Type::Hash => {
                !operator.is_order() && !operator.is_search()
            }
            Type::Priority | Type::Count if self.field != Rows => !operator.is_search(),
            // These are sampled or rounded, so they would equal a given value only by chance.
            _ => operator.is_order(),
        }
    }

    pub(super) fn scope(&self) -> Scope {
        match self.field {
            User | SourceIp | Source => Scope::Session,
            Database | Kind | Table | Pattern | Hash => Scope::Pattern,
            _ => Scope::Statement,
        }
    }

    /// As `list_rule` spells it.
    pub(super) fn path(&self) -> String {
        let is_session = self.scope() == Scope::Session
            || self.field == Database
            || self.stage() == Stage::Session;
        let owner = if is_session { "session" } else { "query" };
        format!("${{{owner}.{}}}", self.name)
    }
}
