//! The reply to a `wlm` statement: named columns and rows of text.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub columns: &'static [Column],
    pub rows: Vec<Row>,
}

/// One value per column; `None` is SQL NULL.
pub type Row = Vec<Option<String>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Column {
    pub name: &'static str,
    pub kind: ColumnKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColumnKind {
    Text,
    /// Every value parses as an `i64`.
    Integer,
}

impl Table {
    /// About the memory that the rows hold.
    pub(super) fn bytes(&self) -> usize {
        let cells = self.rows.iter().flatten();
        cells
            .map(|cell| size_of_val(cell) + cell.as_ref().map_or(0, String::len))
            .sum()
    }
}

pub(super) const fn text(name: &'static str) -> Column {
    Column {
        name,
        kind: ColumnKind::Text,
    }
}

pub(super) const fn integer(name: &'static str) -> Column {
    Column {
        name,
        kind: ColumnKind::Integer,
    }
}

/// The column of a one-line reply.
pub(super) const RESULT: &[Column] = &[text("result")];

pub(super) fn line(result: impl Into<String>) -> Vec<Row> {
    vec![vec![Some(result.into())]]
}

/// A value that can stand in a row.
pub(super) trait Cell {
    fn cell(self) -> Option<String>;
}

impl Cell for String {
    fn cell(self) -> Option<String> {
        Some(self)
    }
}

impl Cell for &str {
    fn cell(self) -> Option<String> {
        Some(self.to_owned())
    }
}

impl Cell for &String {
    fn cell(self) -> Option<String> {
        Some(self.clone())
    }
}

impl Cell for bool {
    fn cell(self) -> Option<String> {
        u32::from(self).cell()
    }
}

/// Times are shown in milliseconds, as predicates take them.
impl Cell for Duration {
    fn cell(self) -> Option<String> {
        self.as_millis().cell()
    }
}

impl<T: Cell> Cell for Option<T> {
    fn cell(self) -> Option<String> {
        self?.cell()
    }
}

macro_rules! integer_cells {
    ($($integer:ty),*) => {$(
        impl Cell for $integer {
            fn cell(self) -> Option<String> {
                Some(i64::try_from(i128::try_from(self).ok()?).unwrap_or(i64::MAX).to_string())
            }
        }
    )*};
}
integer_cells!(i32, i64, u32, u64, u128, usize);

macro_rules! row {
    ($($value:expr),* $(,)?) => {
        vec![$($crate::wlm::table::Cell::cell($value)),*]
    };
}
pub(super) use row;
