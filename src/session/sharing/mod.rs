//! A session whose server connection can change.
//!
//! | File | Job |
//! |---|---|
//! | `movable` | What such a session keeps, and follows of its traffic |
//! | `wait` | Waiting for a connection or a replica, within the queue time |
//! | `arrival` | Getting a connection that has its state |
//! | `mover` | Reviewing, parking and resuming |
//! | `statements` | Preparing its statements again |
//! | `routing` | Which server a query goes to |
//! | `replica_choice` | Which replica is fresh enough for it, and least loaded |
//! | `read_only` | What may be sent to a replica |
//! | `kill` | A client's KILL of an id that is the proxy's |
//! | `departure` | All of that in order, for a query that has its slot |

mod arrival;
mod departure;
mod kill;
mod movable;
mod mover;
mod read_only;
mod replica_choice;
mod routing;
mod statements;
mod wait;

pub use departure::{Departure, depart, is_ordinary};
pub use movable::{Movable, Whereabouts};
pub use mover::Mover;
pub use statements::{keep_syntax, prepare_again};
pub use wait::{Halt, Wait};
