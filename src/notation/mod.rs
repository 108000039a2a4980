//! How people type sizes, durations, addresses and names, the same in settings, groups and rules.

mod names;
mod network;
mod quoting;
mod units;

pub use names::{check_replica_name, excerpt, nearest, same_name, suggestion};
pub use network::parse_network;
pub use quoting::quote;
pub use units::{LONGEST, decimal, micros, parse_duration, parse_size, show_duration, show_size};
