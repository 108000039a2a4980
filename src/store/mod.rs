//! Rules, groups, history and events on disk. The only place that knows SQLite.
//!
//! Every call blocks, so none belongs on a thread that relays statements. [`Store::commit`] writes
//! a change whole or not at all, and returns once it is on disk.
//!
//! | File | Job |
//! |---|---|
//! | `database` | The open [`Store`] and its transactions |
//! | `file`, `migration`, `doubts` | The file's checks and formats, and the rules that a migration could not check |
//! | `policy`, `events`, `history`, `records` | What is stored |
//! | `autosave` | Saves history and events in the background |

mod autosave;
mod database;
mod doubts;
mod error;
mod events;
mod file;
mod history;
mod migration;
mod policy;
mod records;
#[cfg(test)]
mod tests;

pub use autosave::HistorySaver;
pub use database::Store;
pub use error::Error;
pub use policy::Saved;
