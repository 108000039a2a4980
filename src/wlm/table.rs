//! Builds the columns and rows of a reply.

use std::time::Duration;

pub(super) use crate::wire::table::{Column, ColumnKind, Row};

pub(super) const fn text(name: &'static str) -> Column {
    let kind = ColumnKind::Text;
    Column { name, kind }
}

pub(super) const fn integer(name: &'static str) -> Column {
    let kind = ColumnKind::Integer;
    Column { name, kind }
}

/// About the memory that the rows hold.
pub(super) fn bytes_of(rows: &[Row]) -> usize {
    let cells = rows.iter().flatten();
    cells
        .map(|cell| size_of_val(cell) + cell.as_ref().map_or(0, String::len))
        .sum()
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
