//! The reasoning of automatic protection, as plain values that are told the time.
//!
//! | File | Job |
//! |---|---|
//! | `triage` | Whether a query starts in its leaf or goes to the lane, and learning from its run |
//! | `pace_owner` | Whose record that goes by: a pattern's, or a packet's |
//! | `forecast` | What a record says of the next run |
//! | `suspects` | Which literals or sessions make a pattern long |
//! | `trials` | The four places for queries that may turn out long |
//! | `conduct` | What a session has sent lately |
//! | `pool` | Keeping long queries to a part of an application's pool |
//! | `short_first` | The order in the lane |
//! | `sleep` | Which long queries load nothing, and so take none of the limit |
//! | `gauge` | How much slower than usual short statements are |
//! | `throughput` | Where a lane stops gaining from more slots |
//! | `controller` | The adaptive limit, from the last two |

mod conduct;
mod controller;
mod forecast;
mod gauge;
mod pace_owner;
mod pool;
mod short_first;
mod sleep;
mod suspects;
#[cfg(test)]
mod tests;
mod throughput;
mod triage;
mod trials;

pub use conduct::Conduct;
pub use controller::{Controller, Lane};
pub use forecast::is_known_long;
pub use gauge::Reading;
pub use pool::{Member, Pool, PoolFull, Stake};
pub use short_first::{ShortFirst, Waiter};
pub use sleep::{Sighting, Sleepers};
pub use throughput::LaneRun;
pub use triage::{Case, Sender, Timing, Triage};

/// How often live queries are visited and limits are set.
pub const TICK: std::time::Duration = std::time::Duration::from_millis(100);
