//! Read replicas, with real replication.

mod clock;
mod faults;
mod groups;
mod only;
mod operating;
mod pacing;
pub mod place;
mod protection;
mod routing;
mod staleness;
mod switch;
