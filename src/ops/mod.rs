//! What an operator touches: the process and its signals, logs, the console socket, the
//! subcommands, metrics and the dashboard.

mod check;
mod console;
mod dashboard;
mod delete_rule;
mod http;
mod logs;
mod metrics;
mod render;
mod script;
mod serve;

pub use check::check;
pub use delete_rule::DeleteRule;
pub use script::Script;
pub use serve::serve;

use std::time::Duration;

/// After a failed accept, which nearly always means that descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
