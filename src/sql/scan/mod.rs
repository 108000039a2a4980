//! Splits the text of a packet into statements, and gives each its pattern and its effect.

mod batch;
mod blocks;
mod effects;
mod reader;
mod readings;
mod set;
mod wrappers;

pub use batch::Batch;

use super::Dialect;

impl Batch {
    /// Replaces the contents by the statements of `sql`. Text that is empty, or only comments,
    /// has none.
    pub fn scan(&mut self, sql: &[u8], dialect: Dialect) {
        let in_doubt = reader::read(self, sql, dialect, dialect.likeliest, false);
        if in_doubt && !self.overfull {
            readings::add_others(self, sql, dialect);
        }
    }
}
