//! The packets that end a result: OK, EOF and ERR.

use super::{Cursor, Malformed, Status};

/// The status in an OK packet, or in the OK-shaped packet that ends rows under DEPRECATE_EOF.
pub fn ok_status(payload: &[u8]) -> Result<Status, Malformed> {
    let mut cursor = Cursor::new(payload, "OK packet");
    cursor.u8()?;
    let _affected_rows = cursor.length()?;
    let _last_insert_id = cursor.length()?;
    let status = cursor.u16()?;
    Ok(with_warnings(status, cursor.u16().unwrap_or(0)))
}

/// Changes the status in the OK or EOF packet that ends a reply.
pub fn change_status(payload: &mut [u8], change: impl FnOnce(Status) -> Status) {
    let mut cursor = Cursor::new(payload, "OK packet");
    let before_status = match cursor.rest() {
        [0xFE, _, _, _, _] => cursor.bytes(3).map(drop),
        _ => cursor
            .u8()
            .and(cursor.length())
            .and(cursor.length())
            .map(drop),
    };
    let at = cursor.position();
    if let (Ok(()), Ok(status)) = (before_status, cursor.u16()) {
        let status = change(Status::from_bits_retain(status));
        payload[at..at + 2].copy_from_slice(&status.bits().to_le_bytes());
    }
}

pub(super) fn eof_status(payload: &[u8]) -> Result<Status, Malformed> {
    let mut cursor = Cursor::new(payload, "EOF packet");
    cursor.u8()?;
    let warnings = cursor.u16()?;
    Ok(with_warnings(cursor.u16()?, warnings))
}

fn with_warnings(status: u16, warnings: u16) -> Status {
    let mut status = Status::from_bits_truncate(status);
    status.set(Status::HAS_WARNINGS, warnings > 0);
    status
}

/// An ERR packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerError<'a> {
    pub code: u16,
    /// The SQLSTATE. An error in place of a greeting has none.
    pub state: &'a [u8],
    pub message: &'a [u8],
}

impl<'a> ServerError<'a> {
    /// MariaDB's progress reports are shaped like errors with this code.
    pub(super) const PROGRESS: u16 = u16::MAX;

    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        let [0xFF, low, high, rest @ ..] = payload else {
            return None;
        };
        let marked = rest
            .strip_prefix(b"#")
            .and_then(|it| it.split_at_checked(5));
        let (state, message) = marked.unwrap_or((&[], rest));
        Some(Self {
            code: u16::from_le_bytes([*low, *high]),
            state,
            message,
        })
    }
}
