//! What a pattern says of its statements: class, kind and tables. Worked out once per pattern.

mod vocabulary;

pub use vocabulary::{Class, Kind, QueryType, TableName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub class: Class,
    pub kind: Kind,
    pub query_type: Option<QueryType>,
    /// Sorted, each once.
    pub tables: Box<[TableName]>,
    /// Safe to cancel: nothing in its text writes.
    pub read_only: bool,
    /// More than a plain read, so that its transaction becomes a lock holder.
    pub takes_locks: bool,
}
