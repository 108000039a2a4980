//! The read replicas, and the clock that says how fresh each one is.
//!
//! The primary's GTID position is sampled, with the time just before each sample. A replica is
//! *fresh as of* the latest sample that it contains: it has every commit that was acknowledged
//! before then. That one time serves both the lag limit and read-your-writes.
//!
//! | File | Job |
//! |---|---|
//! | `position` | GTID sets and positions, and which contains which. No I/O. |
//! | `history`, `progress` | The clock: the primary's samples, and one replica against them. No I/O. |
//! | `setup` | Asks a server how it replicates |
//! | `fitness` | Why a replica is left out. No I/O. |
//! | `demand` | What waiting reads ask of a poller |
//! | `replica` | [`Replica`], and what has been published of it |
//! | `monitor` | Takes the pollers' findings, and publishes each replica's standing |
//! | `poller` | The clock's own connection to one server |
//! | `set` | [`Replicas`], which is what the rest of the proxy holds |

mod demand;
mod fitness;
mod history;
mod monitor;
mod poller;
mod position;
mod progress;
mod replica;
mod set;
mod setup;
#[cfg(test)]
mod tests;

pub use fitness::LeftOut;
pub use replica::Replica;
pub use set::{ReplicaDialers, Replicas};
