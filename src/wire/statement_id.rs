//! The number of a binary prepared statement.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StatementId(pub u32);

impl StatementId {
    /// To MariaDB, the statement that was prepared last.
    pub const LAST: Self = Self(u32::MAX);
}
