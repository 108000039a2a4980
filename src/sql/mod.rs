//! Bytes of SQL to statements, patterns, classes, kinds, tables and hints. No I/O.
//!
//! The work comes in two parts. For every packet, [`Batch::scan`] lexes the text in the session's
//! [`Dialect`] and gives each [`Statement`] its pattern, hash and [`Effect`]. Once for each new
//! pattern, [`Shape::of`] works out its class, kind and tables.

mod annotations;
mod charset;
mod dialect;
mod lexer;
mod mode_flags;
mod named_locks;
pub mod names;
mod passwords;
mod pattern;
mod priority;
mod scan;
mod shape;
mod statement;
#[cfg(test)]
mod tests;

pub use annotations::tags;
pub use charset::Charset;
pub use dialect::{Dialect, Flavor};
pub use mode_flags::ModeFlags;
pub use named_locks::sole_lock_name;
pub use passwords::mask_passwords;
pub use pattern::{refolded, without_names};
pub use priority::{BadPriority, Priority};
pub use scan::Batch;
pub use shape::{Class, Kind, QueryType, Shape, TableName, is_valid_syntax};
pub use statement::{Change, Effect, PatternHash, SessionChange, Statement, TableLock};

/// Looks a name up in a vocabulary, in any letter case.
fn named<T: Copy>(names: &[(&str, T)], text: &[u8]) -> Option<T> {
    let entry = names
        .iter()
        .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
    entry.map(|&(_, value)| value)
}
