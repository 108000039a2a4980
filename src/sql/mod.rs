//! Bytes of SQL to statements, patterns, classes, kinds, tables and hints. No I/O.

mod charset;
mod dialect;
mod priority;
mod shape;
mod statement;

pub use charset::Charset;
pub use dialect::{Dialect, Flavor};
pub use priority::{BadPriority, Priority};
pub use shape::{Class, Kind, QueryType, Shape, TableName};
pub use statement::{Change, Effect, PatternHash, SessionChange, Statement, TableLock};

/// Looks a name up in a vocabulary, in any letter case.
fn named<T: Copy>(names: &[(&str, T)], text: &[u8]) -> Option<T> {
    let entry = names
        .iter()
        .find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
    entry.map(|&(_, value)| value)
}
