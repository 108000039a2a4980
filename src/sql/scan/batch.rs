//! What a scan has found, and the buffers that the next one reuses.

use crate::sql::Statement;
use crate::sql::pattern::Lists;

/// The statements of one packet. Reuse it: once its buffers have grown, scanning a query
/// allocates nothing.
#[derive(Debug, Default)]
pub struct Batch {
    pub(super) statements: Vec<Statement>,
    pub(super) patterns: Vec<u8>,
    pub(super) lists: Lists,
    pub(super) overfull: bool,
    pub(super) met_galera_comment: bool,
}

impl Batch {
    /// A statement of two bytes takes a hundred here, so their number needs a limit of its own.
    pub const MAX_STATEMENTS: usize = 1_000_000;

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
