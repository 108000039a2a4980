//! The replies that the proxy writes itself.

use mysql_common::io::BufMutExt;
use opensrv_mysql::{ColumnFlags, ErrorKind, ToMysqlValue};

use super::table::{self, Column, Row, Value};
use super::{Capabilities, StatementId, Status, frame};

pub(super) const UTF8MB4: u16 = 45;
const BINARY: u16 = 63;
/// The C clients keep this much of a message, and some misread a longer one.
const MAX_MESSAGE: usize = 511;

/// Text queries and prepared statements encode rows differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Text,
    Binary,
}

/// One reply under construction.
#[derive(Debug)]
pub struct Answer {
    bytes: Vec<u8>,
    sequence: u8,
    capabilities: Capabilities,
}

impl Answer {
    pub fn new(sequence: u8, capabilities: Capabilities) -> Self {
        Self {
            bytes: Vec::new(),
            sequence,
            capabilities,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn packet(&mut self, payload: &[u8]) {
        self.sequence = frame::put(&mut self.bytes, payload, self.sequence);
    }

    pub fn ok(&mut self, status: Status) {
        let [low, high] = status.bits().to_le_bytes();
        self.packet(&[0x00, 0, 0, low, high, 0, 0]);
    }

    pub fn error(&mut self, kind: ErrorKind, message: &str) {
        self.coded_error(kind as u16, kind.sqlstate(), message);
    }

    /// `state` has five characters.
    pub fn coded_error(&mut self, code: u16, state: &[u8], message: &str) {
        let mut payload = vec![0xFF];
        payload.extend_from_slice(&code.to_le_bytes());
        // In place of a greeting nothing has been agreed, and there is no SQLSTATE.
        if self.capabilities.contains(Capabilities::PROTOCOL_41) {
            payload.push(b'#');
            payload.extend_from_slice(state);
        }
        payload.extend_from_slice(&message.as_bytes()[..message.floor_char_boundary(MAX_MESSAGE)]);
        self.packet(&payload);
    }

    /// Accepts a statement that has no parameters.
    pub fn prepared(&mut self, id: StatementId, columns: &[Column], status: Status) {
        let count = (columns.len() as u16).to_le_bytes();
        self.packet(&[&[0x00], &id.0.to_le_bytes()[..], &count, &[0; 5]].concat());
        if !columns.is_empty() {
            self.columns(&table::definitions(columns), status);
        }
    }

    pub fn result_set(
        &mut self,
        columns: &[Column],
        rows: &[Row],
        encoding: Encoding,
        status: Status,
    ) {
        let mut payload = Vec::new();
        payload.put_lenenc_int(columns.len() as u64);
        if self.capabilities.contains(Capabilities::CACHE_METADATA) {
            payload.push(1);
        }
        self.packet(&payload);
        let definitions = table::definitions(columns);
        self.columns(&definitions, status);
        for row in rows {
            payload.clear();
            let values = table::values(columns, row);
            match encoding {
                Encoding::Text => text_row(&mut payload, values),
                Encoding::Binary => binary_row(&mut payload, &definitions, values),
            }
            self.packet(&payload);
        }
        let [low, high] = status.bits().to_le_bytes();
        match self.capabilities.contains(Capabilities::DEPRECATE_EOF) {
            true => self.packet(&[0xFE, 0, 0, low, high, 0, 0]),
            false => self.eof(status),
        }
    }

    fn eof(&mut self, status: Status) {
        let [low, high] = status.bits().to_le_bytes();
        self.packet(&[0xFE, 0, 0, low, high]);
    }

    fn columns(&mut self, columns: &[opensrv_mysql::Column], status: Status) {
        for column in columns {
            let mut payload = Vec::new();
            for name in ["def", "", "", "", &column.column, ""] {
                payload.put_lenenc_str(name.as_bytes());
            }
            if self.capabilities.contains(Capabilities::EXTENDED_METADATA) {
                payload.push(0);
            }
            let (charset, width) = if column.colflags.contains(ColumnFlags::BINARY_FLAG) {
                (BINARY, 20u32)
            } else {
                (UTF8MB4, 0xFF_FFFF)
            };
            payload.push(0x0C);
            payload.extend_from_slice(&charset.to_le_bytes());
            payload.extend_from_slice(&width.to_le_bytes());
            payload.push(column.coltype as u8);
            payload.extend_from_slice(&column.colflags.bits().to_le_bytes());
            payload.extend_from_slice(&[0; 3]);
            self.packet(&payload);
        }
        if !self.capabilities.contains(Capabilities::DEPRECATE_EOF) {
            self.eof(status);
        }
    }
}

// Writing to a `Vec` cannot fail, and each value has the type of its column.

fn text_row<'a>(payload: &mut Vec<u8>, values: impl Iterator<Item = Option<Value<'a>>>) {
    for value in values {
        let _ = value.to_mysql_text(payload);
    }
}

fn binary_row<'a>(
    payload: &mut Vec<u8>,
    columns: &[opensrv_mysql::Column],
    values: impl Iterator<Item = Option<Value<'a>>>,
) {
    // A zero, then a bitmap of NULLs whose first two bits are unused.
    payload.resize(1 + (columns.len() + 2).div_ceil(8), 0);
    for (index, (column, value)) in columns.iter().zip(values).enumerate() {
        match value {
            Some(value) => _ = value.to_mysql_bin(payload, column),
            None => payload[1 + (index + 2) / 8] |= 1 << ((index + 2) % 8),
        }
    }
}
