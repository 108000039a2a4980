//! The words in which rules, selectors and metrics speak of a statement's shape.

use std::fmt;

use crate::sql::lookup::named;

/// How much of admission a statement meets. Ordered by that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    /// Meets no rule and never waits.
    Control,
    /// Meets the rules, but never waits.
    Trivial,
    /// Meets the rules and needs a slot.
    Work,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Trivial => "trivial",
            Self::Work => "work",
        }
    }
}

/// The `query_task_type` of rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Other = 0,
    Select = 1,
    Insert = 2,
    Update = 3,
    Delete = 4,
    Ddl = 5,
    Call = 6,
    Load = 7,
    Show = 8,
}

impl Kind {
    /// A kind prints as its first name here.
    pub const NAMES: [(&str, Self); 11] = [
        ("other", Self::Other),
        ("select", Self::Select),
        ("insert", Self::Insert),
        ("replace", Self::Insert),
        ("update", Self::Update),
        ("delete", Self::Delete),
        ("ddl", Self::Ddl),
        ("call", Self::Call),
        ("load", Self::Load),
        ("show", Self::Show),
        ("explain", Self::Show),
    ];

    pub fn code(self) -> u8 {
        self as u8
    }

    /// From a name in any letter case, or a code.
    pub fn parse(text: &str) -> Option<Self> {
        let code = text.parse().ok();
        let mut kinds = Self::NAMES.into_iter().map(|(_, kind)| kind);
        named(&Self::NAMES, text.as_bytes())
            .or_else(|| kinds.find(|kind| Some(kind.code()) == code))
    }

    pub fn name(self) -> &'static str {
        name_in(&Self::NAMES, self)
    }
}

/// The `queryType` of Trino's selectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum QueryType {
    Select,
    Explain,
    Describe,
    Insert,
    Update,
    Delete,
    Analyze,
    DataDefinition,
    /// No MySQL statement has this type or the next, but Trino's files may name them.
    Merge,
    AlterTableExecute,
}

impl QueryType {
    pub const NAMES: [(&str, Self); 10] = [
        ("SELECT", Self::Select),
        ("EXPLAIN", Self::Explain),
        ("DESCRIBE", Self::Describe),
        ("INSERT", Self::Insert),
        ("UPDATE", Self::Update),
        ("DELETE", Self::Delete),
        ("ANALYZE", Self::Analyze),
        ("DATA_DEFINITION", Self::DataDefinition),
        ("MERGE", Self::Merge),
        ("ALTER_TABLE_EXECUTE", Self::AlterTableExecute),
    ];

    /// From a name in any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        named(&Self::NAMES, text.as_bytes())
    }

    pub fn name(self) -> &'static str {
        name_in(&Self::NAMES, self)
    }
}

fn name_in<T: PartialEq>(names: &[(&'static str, T)], value: T) -> &'static str {
    names
        .iter()
        .find(|(_, named)| *named == value)
        .map_or("", |(name, _)| name)
}

/// A table as the statement spells it, without quotes. Compare names without regard to case:
/// a pattern upper-cases a name that is also a keyword.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// `None` stands for the database that is current when the statement runs.
    pub database: Option<String>,
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.database {
            Some(database) => write!(f, "{database}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}
