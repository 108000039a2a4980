//! A result set of the proxy's own making, and how its columns and values go on the wire. Sessions
//! and the console both send it through these.

use std::io::{self, Write};

use opensrv_mysql::{ColumnFlags, ColumnType, ToMysqlValue};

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

pub fn definitions(columns: &[Column]) -> Vec<opensrv_mysql::Column> {
    let definition = |column: &Column| {
        let (coltype, colflags) = match column.kind {
            ColumnKind::Text => (ColumnType::MYSQL_TYPE_VAR_STRING, ColumnFlags::empty()),
            ColumnKind::Integer => (ColumnType::MYSQL_TYPE_LONGLONG, ColumnFlags::BINARY_FLAG),
        };
        opensrv_mysql::Column {
            table: String::new(),
            column: column.name.into(),
            coltype,
            colflags,
        }
    };
    columns.iter().map(definition).collect()
}

/// The values of a row, with `None` for NULL.
pub fn values<'a>(columns: &[Column], row: &'a Row) -> impl Iterator<Item = Option<Value<'a>>> {
    columns.iter().zip(row).map(|(column, cell)| {
        let text = cell.as_deref()?;
        match column.kind {
            ColumnKind::Text => Some(Value::Text(text)),
            ColumnKind::Integer => text.parse().ok().map(Value::Integer),
        }
    })
}

pub enum Value<'a> {
    Text(&'a str),
    Integer(i64),
}

impl ToMysqlValue for Value<'_> {
    fn to_mysql_text<W: Write>(&self, out: &mut W) -> io::Result<()> {
        match self {
            Self::Text(text) => text.to_mysql_text(out),
            Self::Integer(number) => number.to_mysql_text(out),
        }
    }

    fn to_mysql_bin<W: Write>(
        &self,
        out: &mut W,
        column: &opensrv_mysql::Column,
    ) -> io::Result<()> {
        match self {
            Self::Text(text) => text.to_mysql_bin(out, column),
            Self::Integer(number) => number.to_mysql_bin(out, column),
        }
    }
}
