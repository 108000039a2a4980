//! MySQL packets: frames, the handshake, commands, following a reply to its end, and writing
//! our own replies. No I/O.

pub mod answer;
mod capabilities;
mod command;
mod cursor;
pub mod frame;
mod greeting;
mod login;
mod outcome;
mod parameters;
mod reply;
mod statement_id;
pub mod table;

pub use capabilities::{Capabilities, Status};
pub use command::{Command, ControlCommand};
pub use cursor::{Cursor, Malformed};
pub use greeting::Greeting;
pub use login::{AuthStep, Login, LoginProfile, Plugin};
pub use outcome::{ServerError, change_status, ok_status};
pub use parameters::{Execute, Types};
pub use reply::{Ending, Finished, Reply, ReplyShape, Step};
pub use statement_id::StatementId;

#[cfg(test)]
mod tests;
