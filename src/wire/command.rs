//! What a client's packet asks for.

use mysql_common::constants::ColumnType;

use super::parameters::BULK_EXECUTE;
use super::{Capabilities, Cursor, Malformed, ReplyShape, StatementId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command<'a> {
    Query(&'a [u8]),
    /// MariaDB's bulk execute too.
    Execute {
        id: StatementId,
        cursor: bool,
    },
    Control(ControlCommand<'a>),
    Quit,
    Unknown(u8),
}

/// A command that runs no statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ControlCommand<'a> {
    Prepare(&'a [u8]),
    LongData(StatementId),
    ResetStatement(StatementId),
    Close(StatementId),
    UseDatabase(&'a [u8]),
    Fetch(StatementId),
    Ping,
    /// The old form of `KILL CONNECTION`.
    Kill(u32),
    /// It turns packets of several statements on or off.
    SetOption,
    ChangeUser,
    ResetConnection,
    /// Changes nothing that the proxy tracks, and is answered in this shape.
    Other(ReplyShape),
}

impl<'a> Command<'a> {
    pub const QUIT: &'static [u8] = &[0x01];
    pub const PING: &'static [u8] = &[0x0E];
    /// Closes the statement 0, which no server has. It restarts every idle timeout, has no reply,
    /// and unlike a ping leaves `ROW_COUNT()` and the warnings as they are.
    pub const KEEP_ALIVE_FRAME: &'static [u8] = &[5, 0, 0, 0, 0x19, 0, 0, 0, 0];

    pub fn query(sql: &str, capabilities: Capabilities) -> Vec<u8> {
        let start: &[u8] = match capabilities.contains(Capabilities::QUERY_ATTRIBUTES) {
            true => &[0x03, 0, 1],
            false => &[0x03],
        };
        [start, sql.as_bytes()].concat()
    }

    pub fn reset_statement(id: StatementId) -> Vec<u8> {
        [&[0x1A], &id.0.to_le_bytes()[..]].concat()
    }

    pub fn use_database(name: &[u8]) -> Vec<u8> {
        [&[0x02], name].concat()
    }

    pub fn prepare(sql: &[u8]) -> Vec<u8> {
        [&[0x16], sql].concat()
    }

    pub fn close_statement(id: StatementId) -> Vec<u8> {
        [&[0x19], &id.0.to_le_bytes()[..]].concat()
    }

    /// Whether a client's packet acknowledges a semi-synchronous binlog event.
    pub fn is_binlog_ack(payload: &[u8]) -> bool {
        payload.first() == Some(&0xEF)
    }

    pub fn parse(payload: &'a [u8], capabilities: Capabilities) -> Result<Self, Malformed> {
        let mut cursor = Cursor::new(payload, "command packet");
        Ok(match cursor.u8()? {
            0x01 => Self::Quit,
            0x03 => {
                if capabilities.contains(Capabilities::QUERY_ATTRIBUTES) {
                    skip_attributes(&mut cursor)?;
                }
                Self::Query(cursor.rest())
            }
            0x17 => Self::Execute {
                id: StatementId(cursor.u32()?),
                cursor: cursor.u8()? & 0x07 != 0,
            },
            BULK_EXECUTE => Self::Execute {
                id: StatementId(cursor.u32()?),
                cursor: false,
            },
            code => ControlCommand::parse(code, cursor)?.map_or(Self::Unknown(code), Self::Control),
        })
    }
}

impl<'a> ControlCommand<'a> {
    fn parse(code: u8, mut cursor: Cursor<'a>) -> Result<Option<Self>, Malformed> {
        Ok(Some(match code {
            0x02 => Self::UseDatabase(cursor.rest()),
            0x11 => Self::ChangeUser,
            0x16 => Self::Prepare(cursor.rest()),
            0x18 => {
                let id = StatementId(cursor.u32()?);
                // Without it MySQL answers this command, and every later reply would be one late.
                let _parameter = cursor.u16()?;
                Self::LongData(id)
            }
            0x19 => Self::Close(StatementId(cursor.u32()?)),
            0x1A => Self::ResetStatement(StatementId(cursor.u32()?)),
            0x1F => Self::ResetConnection,
            0x1C => Self::Fetch(StatementId(cursor.u32()?)),
            0x0E => Self::Ping,
            0x0C if cursor.rest().len() >= 4 => Self::Kill(cursor.u32()?),
            0x1B => Self::SetOption,
            // Field list.
            0x04 => Self::Other(ReplyShape::Rows),
            // Statistics.
            0x09 => Self::Other(ReplyShape::Text),
            // Binlog dump, by position and by GTID.
            0x12 | 0x1E => Self::Other(ReplyShape::Binlog),
            // Refresh, shutdown, process list, a kill without an id, debug, register replica.
            0x07 | 0x08 | 0x0A | 0x0C | 0x0D | 0x15 => {
                Self::Other(ReplyShape::Results { cursor: false })
            }
            _ => return Ok(None),
        }))
    }
}

/// Steps over the query attributes before the SQL, which are typed like statement parameters.
fn skip_attributes(cursor: &mut Cursor<'_>) -> Result<(), Malformed> {
    let count = usize::try_from(cursor.length()?).map_err(|_| cursor.malformed())?;
    let _sets = cursor.length()?;
    if count == 0 {
        return Ok(());
    }
    let nulls = cursor.bytes(count.div_ceil(8))?;
    if cursor.u8()? != 1 {
        return Err(cursor.malformed());
    }
    let mut types = cursor.clone();
    for _ in 0..count {
        cursor.u16()?;
        cursor.string()?;
    }
    for index in 0..count {
        let kind = ColumnType::try_from(types.u16()? as u8).map_err(|_| types.malformed())?;
        types.string()?;
        if nulls[index / 8] >> (index % 8) & 1 == 0 {
            skip_value(cursor, kind)?;
        }
    }
    Ok(())
}

/// Only types whose width is beyond doubt are accepted: to disagree with the server on where
/// the SQL starts would be to judge other text than it runs.
fn skip_value(cursor: &mut Cursor<'_>, kind: ColumnType) -> Result<(), Malformed> {
    use ColumnType::*;
    match kind {
        MYSQL_TYPE_TINY => cursor.bytes(1),
        MYSQL_TYPE_SHORT => cursor.bytes(2),
        MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT => cursor.bytes(4),
        MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE => cursor.bytes(8),
        MYSQL_TYPE_DATE
        | MYSQL_TYPE_TIME
        | MYSQL_TYPE_DATETIME
        | MYSQL_TYPE_TIMESTAMP
        | MYSQL_TYPE_DECIMAL
        | MYSQL_TYPE_NEWDECIMAL
        | MYSQL_TYPE_VARCHAR
        | MYSQL_TYPE_VAR_STRING
        | MYSQL_TYPE_STRING
        | MYSQL_TYPE_JSON
        | MYSQL_TYPE_TINY_BLOB
        | MYSQL_TYPE_MEDIUM_BLOB
        | MYSQL_TYPE_LONG_BLOB
        | MYSQL_TYPE_BLOB => cursor.string(),
        _ => Err(Malformed("query attribute: its type is not supported")),
    }
    .map(drop)
}
