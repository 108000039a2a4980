//! One packet, and the few fields that tests read from it.

use std::fmt;

use mysql_common::io::{ReadMysqlExt, WriteMysqlExt};

use super::{FULL_FRAME, Status};
use crate::support::ServerError;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Packet {
    /// That of its first frame.
    pub sequence: u8,
    pub payload: Vec<u8>,
}

/// `payload` as it goes on the wire.
pub fn frames(mut sequence: u8, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(payload.len() + 16);
    let closing = payload.len().is_multiple_of(FULL_FRAME).then_some(&[][..]);
    for frame in payload.chunks(FULL_FRAME).chain(closing) {
        bytes.extend((frame.len() as u32 | u32::from(sequence) << 24).to_le_bytes());
        bytes.extend_from_slice(frame);
        sequence = sequence.wrapping_add(1);
    }
    bytes
}

pub fn length_encoded(value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    bytes.write_lenenc_str(value).unwrap();
    bytes
}

impl Packet {
    pub fn is_ok(&self) -> bool {
        self.payload.first() == Some(&0)
    }

    pub fn is_error(&self) -> bool {
        self.payload.first() == Some(&0xFF)
    }

    /// MariaDB's progress reports look like errors.
    pub fn is_progress(&self) -> bool {
        self.payload.starts_with(&[0xFF; 3])
    }

    pub fn asks_for_file(&self) -> bool {
        self.payload.first() == Some(&0xFB)
    }

    pub fn ends_rows(&self) -> bool {
        self.is_error() || self.payload.first() == Some(&0xFE) && self.payload.len() < FULL_FRAME
    }

    /// The flags of an OK or EOF packet. Errors and requests for a file have none.
    pub fn status(&self) -> Status {
        if self.is_error() || self.asks_for_file() {
            return Status::empty();
        }
        // An OK is longer than an EOF. Its flags follow two counts, and an EOF's follow one of two bytes.
        let mut rest = &self.payload[1..];
        if self.payload.len() == 5 {
            rest = &rest[2..];
        } else {
            rest.read_lenenc_int().unwrap();
            rest.read_lenenc_int().unwrap();
        }
        Status::from_bits_retain(u16::from_le_bytes([rest[0], rest[1]]))
    }

    #[track_caller]
    pub fn affected_rows(&self) -> u64 {
        assert!(self.is_ok(), "expected OK, got {self:?}");
        (&self.payload[1..]).read_lenenc_int().unwrap()
    }

    #[track_caller]
    pub fn error(&self) -> ServerError {
        assert!(self.is_error(), "expected an error, got {self:?}");
        let text = String::from_utf8_lossy(&self.payload[3..]);
        let (state, message) = text
            .strip_prefix('#')
            .map_or(("", &*text), |text| text.split_at(5));
        ServerError {
            code: self.u16_at(1),
            state: state.into(),
            message: message.into(),
        }
    }

    #[track_caller]
    pub fn statement_id(&self) -> u32 {
        assert!(self.is_ok(), "expected a prepared statement, got {self:?}");
        u32::from_le_bytes(self.payload[1..5].try_into().unwrap())
    }

    pub fn column_count(&self) -> u64 {
        (&self.payload[..]).read_lenenc_int().unwrap()
    }

    /// Of a row in the text protocol.
    pub fn first_cell(&self) -> String {
        let mut rest = &self.payload[..];
        let length = rest.read_lenenc_int().unwrap() as usize;
        String::from_utf8_lossy(&rest[..length]).into_owned()
    }

    pub fn contains(&self, bytes: &[u8]) -> bool {
        memchr::memmem::find(&self.payload, bytes).is_some()
    }

    pub(super) fn u16_at(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.payload[offset], self.payload[offset + 1]])
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.payload.len();
        let head = self.payload[..length.min(200)].escape_ascii();
        write!(f, "#{} ({length} bytes) {head}", self.sequence)
    }
}
