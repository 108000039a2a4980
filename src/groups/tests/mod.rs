//! Groups on simulated time.

mod declaring;
mod limits;
mod live_changes;
mod overdraft;
mod policies;
mod property;
mod regexes;
mod routing;
mod trees;
pub(super) mod world;
