//! Rules, groups, history and events on disk. The only place that knows SQLite.
//!
//! Every call blocks, so none belongs on a thread that relays statements. [`Store::commit`] writes
//! a change whole or not at all, and returns once it is on disk.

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
