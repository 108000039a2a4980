//! The packets that end a result: OK, EOF and ERR.

use super::{Cursor, Malformed, Status};

/// The status in an OK packet, or in the OK-shaped packet that ends rows under DEPRECATE_EOF.
pub fn ok_status(payload: &[u8]) -> Result<Status, Malformed> {
    let mut cursor = Cursor::new(payload, "OK packet");
    cursor.u8()?;
    let _affected_rows = cursor.length()?;
    let _last_insert_id = cursor.length()?;
    cursor.u16().map(Status::from_bits_truncate)
}

pub(super) fn eof_status(payload: &[u8]) -> Result<Status, Malformed> {
    let mut cursor = Cursor::new(payload, "EOF packet");
    cursor.bytes(3)?;
    cursor.u16().map(Status::from_bits_truncate)
}

/// An ERR packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerError<'a> {
    pub code: u16,
    pub message: &'a [u8],
}

impl<'a> ServerError<'a> {
    /// MariaDB's progress reports are shaped like errors with this code.
    pub(super) const PROGRESS: u16 = u16::MAX;

    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let [0xFF, low, high, rest @ ..] = payload else {
            return None;
        };
        let message = match rest {
            [b'#', _, _, _, _, _, message @ ..] | message => message,
        };
        Some(Self {
            code: u16::from_le_bytes([*low, *high]),
            message,
        })
    }
}
