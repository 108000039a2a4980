//! Groups on simulated time.

mod census;
mod crowd;
mod declaring;
mod impatience;
mod limits;
mod live_changes;
mod overdraft;
mod policies;
mod property;
mod regexes;
mod replicas;
mod routing;
mod trees;
pub(super) mod world;
