//! From the names of a session's user variables to assignments that give each the same value, type
//! and collation.

use std::fmt::Write;

use mysql_common::constants::ColumnType as Code;

use super::pin::Pin;
use super::saved_state::{is_number, is_numeric, select_bytes};
use crate::backend::{ColumnType, ResultSet};

const MOST: usize = 64;
const MOST_BYTES: usize = 64 << 10;

/// Each as SQL names it.
pub struct UserVariables(Vec<String>);

impl UserVariables {
    pub fn named(mut names: Vec<String>) -> Result<Self, Pin> {
        // These read the same in every character set.
        let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !b"`\\".contains(&byte);
        if names.len() > MOST || !names.iter().all(|it| it.bytes().all(is_plain)) {
            return Err(Pin::Variables);
        }
        names.sort_unstable();
        Ok(Self(names.iter().map(|it| format!("@`{it}`")).collect()))
    }

    pub(super) fn size_query(&self) -> String {
        let lengths = self.0.iter().map(|it| format!("COALESCE(LENGTH({it}), 0)"));
        select_bytes([&*Vec::from_iter(lengths).join(" + ")], "")
    }

    pub(super) fn check_size(answer: &ResultSet) -> Result<(), Pin> {
        let size = answer
            .rows
            .first()
            .and_then(|it| it.first()?.as_ref()?.parse().ok());
        size.filter(|it: &usize| *it <= MOST_BYTES)
            .map(drop)
            .ok_or(Pin::Variables)
    }

    /// Three columns for each one's value, and then one for each one's type.
    pub(super) fn query(&self) -> String {
        let parts = |it| {
            [
                format!("HEX(CAST({it} AS BINARY))"),
                format!("CHARSET({it})"),
                format!("COLLATION({it})"),
            ]
        };
        let expressions = Vec::from_iter(self.0.iter().flat_map(parts));
        let typed: String = self.0.iter().map(|it| format!(", {it}")).collect();
        select_bytes(expressions.iter().map(String::as_str), &typed)
    }

    /// From the answer to the query, each with a comma before it.
    pub fn assignments(&self, answer: &ResultSet) -> Result<String, Pin> {
        let (count, mut assignments) = (self.0.len(), String::new());
        let row = answer.rows.first().ok_or(Pin::Unclear)?;
        if row.len() != 4 * count || answer.types.len() != row.len() {
            return Err(Pin::Unclear);
        }
        for (index, (name, value)) in self.0.iter().zip(row.as_chunks().0).enumerate() {
            let value = literal(value, answer.types[3 * count + index]);
            let _ = write!(assignments, ",{name}={}", value.ok_or(Pin::Variables)?);
        }
        Ok(assignments)
    }
}

/// From its bytes in hexadecimal, its character set and its collation. A NULL has a type too.
fn literal([hex, charset, collation]: &[Option<String>; 3], kind: ColumnType) -> Option<String> {
    let bytes = hex.as_ref().map(hex::decode).transpose().ok()?;
    if !is_numeric(kind) {
        let (charset, collation) = (name(charset)?, name(collation)?);
        return Some(match hex {
            Some(hex) => format!("_{charset} X'{hex}' COLLATE `{collation}`"),
            None if charset == "binary" => "NULL".into(),
            None => format!("CONVERT(NULL USING `{charset}`) COLLATE `{collation}`"),
        });
    }
    let number = match bytes {
        Some(bytes) => String::from_utf8(bytes).ok().filter(|it| is_number(it))?,
        None => "NULL".into(),
    };
    Some(match Code::try_from(kind.code).ok()? {
        Code::MYSQL_TYPE_DOUBLE if hex.is_none() => "NULL + 0e0".into(),
        Code::MYSQL_TYPE_DOUBLE if number.contains('e') => number,
        Code::MYSQL_TYPE_DOUBLE => number + "e0",
        Code::MYSQL_TYPE_NEWDECIMAL if number.contains('.') => number,
        Code::MYSQL_TYPE_NEWDECIMAL => format!("CAST({number} AS DECIMAL(65))"),
        _ if kind.is_unsigned => format!("CAST({number} AS UNSIGNED)"),
        _ => format!("CAST({number} AS SIGNED)"),
    })
}

fn name(text: &Option<String>) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    text.as_deref().filter(|it| it.bytes().all(is_plain))
}
