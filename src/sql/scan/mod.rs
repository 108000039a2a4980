//! Splits the text of a packet into statements, and gives each its pattern and its effect.

mod blocks;
mod effects;
mod reader;
mod readings;
mod set;
mod wrappers;

use reader::Reader;

use super::dialect::Quoting;
use super::pattern::Lists;
use super::{Dialect, Statement};

/// The statements of one packet. Reuse it: once its buffers have grown, scanning a query
/// allocates nothing.
#[derive(Debug, Default)]
pub struct Batch {
    statements: Vec<Statement>,
    patterns: Vec<u8>,
    lists: Lists,
    overfull: bool,
    met_galera_comment: bool,
}

impl Batch {
    /// A statement of two bytes takes a hundred here, so their number needs a limit of its own.
    pub const MAX_STATEMENTS: usize = 1_000_000;

    /// Replaces the contents by the statements of `sql`. Text that is empty, or only comments,
    /// has none.
    pub fn scan(&mut self, sql: &[u8], dialect: Dialect) {
        let in_doubt = self.read(sql, dialect, dialect.likeliest, false);
        if in_doubt && !self.overfull {
            readings::add_others(self, sql, dialect);
        }
    }

    /// Reads with `guess` wherever the dialect is unknown, and returns whether it was anywhere.
    fn read(&mut self, sql: &[u8], dialect: Dialect, guess: Quoting, valid_only: bool) -> bool {
        self.statements.clear();
        self.patterns.clear();
        (self.overfull, self.met_galera_comment) = (false, false);
        Reader::new(self, dialect, guess, valid_only).read_all(sql)
    }

    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The normal form of one of this batch's statements.
    pub fn pattern(&self, statement: &Statement) -> &[u8] {
        &self.patterns[statement.pattern.clone()]
    }

    /// The text held more than [`Self::MAX_STATEMENTS`]. The rest was not read: refuse it.
    pub fn is_overfull(&self) -> bool {
        self.overfull
    }

    /// Empties the batch, and gives back the memory that a large packet took.
    pub fn trim(&mut self) {
        self.statements.clear();
        self.statements.shrink_to(2);
        self.patterns.clear();
        self.patterns.shrink_to(1024);
        self.lists.shrink();
    }
}
