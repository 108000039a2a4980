//! Bytes of SQL to statements, patterns, classes, kinds, tables and hints. No I/O.
//!
//! The work comes in two parts. For every packet, [`Batch::scan`] lexes the text in the session's
//! [`Dialect`] and gives each [`Statement`] its pattern, hash and [`Effect`]. Once for each new
//! pattern, [`Shape::of`] works out its class, kind and tables.
//!
//! Each folder uses only those before it: `lexer` makes tokens, `pattern` writes the normal form,
//! `shape` reads that back, and `scan` drives them over a packet.

mod charset;
mod dialect;
mod lexer;
mod literals;
mod lookup;
mod mode_flags;
mod named_locks;
pub mod names;
mod passwords;
mod pattern;
mod priority;
mod redaction;
mod scan;
mod shape;
mod statement;
mod substitution;
mod tags;
mod template;
#[cfg(test)]
mod tests;

pub use charset::Charset;
pub use dialect::{Dialect, Flavor};
pub use literals::literals;
pub use mode_flags::ModeFlags;
pub use named_locks::sole_lock_name;
pub use passwords::mask_passwords;
pub use pattern::refolded;
pub use priority::{BadPriority, Priority};
pub use redaction::without_names;
pub use scan::Batch;
pub use shape::{Class, Kind, Locking, QueryType, SessionUse, Shape, TableName, is_valid_syntax};
pub use statement::{Change, Effect, PatternHash, SessionChange, Statement, TableLock};
pub use substitution::replace_calls;
pub use tags::tags;
pub use template::QueryTemplate;
