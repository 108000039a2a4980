//! Resource groups: the tree, its selectors and the scheduler. No I/O and no clock.
//!
//! A [`Spec`] is what was declared, in a file or with `wlm`. [`Tree::build`] checks it.
//! [`Tree::select`] gives each statement a [`Route`], and the [`Scheduler`] decides when it starts.

mod census;
mod conditions;
mod context;
mod error;
mod file;
mod group;
pub mod java_regex;
mod json;
mod keys;
pub mod protection;
mod replicas;
mod route;
mod scheduler;
mod selector;
mod settings;
mod spec;
mod template;
#[cfg(test)]
mod tests;
mod tree;

pub use census::{Census, GroupFull, SessionLogin};
pub use conditions::SELECTOR_KEYS;
pub use context::Context;
pub use error::{Error, Place};
pub use keys::{Key, Values};
pub use replicas::{DEFAULT_MAX_REPLICA_LAG, ReadYourWrites, ReplicaNames, ReplicaPolicy};
pub use route::{Route, is_within};
pub use scheduler::{
    Abandoned, Arrival, Blocker, Claim, Counters, GroupStatus, GroupTotals, Limit, Overdraft,
    QueueRefusal, Scheduler, SlotRequest, Ticket, Usage, Woken,
};
pub use selector::RouteMemo;
pub use settings::{DEFAULT_LONG_QUERY_TIME, GROUP_KEYS, MemoryLimit, SchedulingPolicy, Settings};
pub use spec::{GroupSpec, SelectorSpec, Spec};
pub use tree::Tree;

/// The root of the tree. It has no limits and is not part of any path.
pub const ROOT_GROUP: &str = "user_default";
/// The leaf that takes everything when nothing is configured.
pub const DEFAULT_GROUP: &str = "default";
