//! Follows the server's reply to its end, by packet heads alone. Rows are stepped over, never
//! decoded, so the relay can forward each buffer whole.

use super::frame::{HEAD, Head};
use super::outcome::eof_status;
use super::{Capabilities, Cursor, Malformed, ServerError, StatementId, Status, ok_status};

/// A packet that may end the reply is looked at only once this much of it, or all, has come.
/// So none of a final packet is forwarded before the relay knows that it is the final one.
const LOOK_AHEAD: usize = 4096;

/// How a command is answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplyShape {
    /// OK packets and result sets. With `cursor`, a set may stop after its columns.
    Results {
        cursor: bool,
    },
    Prepared,
    /// Packets up to an EOF.
    Rows,
    /// The same, but it may never end, and the client may acknowledge events meanwhile.
    Binlog,
    /// One packet of free text.
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Expect {
    First,
    Columns { left: u64 },
    EndOfColumns,
    Rows,
    Definitions { left: u64 },
    Nothing(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Not every successful reply carries a status.
    Ok(Option<Status>),
    Prepared {
        id: StatementId,
        parameters: u16,
    },
    /// An error carries no status.
    Error {
        code: u16,
    },
}

impl Ending {
    pub fn is_error(self) -> bool {
        matches!(self, Self::Error { .. })
    }
}

/// A result that was followed by another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Finished {
    pub had_rows: bool,
    pub status: Status,
    /// Rows of the whole reply up to here.
    pub rows: u64,
}

/// Why [`Reply::advance`] stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    More,
    /// One result ended, and another follows.
    Finished(Finished),
    /// The server wants a file: the client's packets, up to an empty one, are not commands.
    ClientFile,
    /// `last` is where the final packet starts, unless some of it was in an earlier buffer.
    Done {
        ending: Ending,
        last: Option<usize>,
    },
}

#[derive(Debug)]
pub struct Reply {
    shape: ReplyShape,
    capabilities: Capabilities,
    expect: Expect,
    /// What is still to come of a frame that has been judged.
    skip: usize,
    /// The next frame continues a packet.
    continued: bool,
    /// The rows are a procedure's OUT parameters. An OK follows, though MySQL's EOF does not say so.
    out_parameters: bool,
    /// How the reply to a prepare will end.
    prepared: Option<Ending>,
    rows: u64,
}

impl Reply {
    pub fn new(shape: ReplyShape, capabilities: Capabilities) -> Self {
        let expect = match shape {
            ReplyShape::Rows | ReplyShape::Binlog => Expect::Rows,
            ReplyShape::Results { .. } | ReplyShape::Prepared | ReplyShape::Text => Expect::First,
        };
        Self {
            shape,
            capabilities,
            expect,
            skip: 0,
            continued: false,
            out_parameters: false,
            prepared: None,
            rows: 0,
        }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Among rows: how many more bytes there are to the start of the next packet.
    pub fn rest_of_row(&self) -> Option<usize> {
        (self.expect == Expect::Rows && !self.continued).then_some(self.skip)
    }

    /// Returns how many of `bytes` belong to the reply and may be forwarded. The caller presents
    /// the rest again, with whatever arrives next.
    pub fn advance(&mut self, bytes: &[u8]) -> Result<(usize, Step), Malformed> {
        let mut at = 0;
        let mut last = None;
        loop {
            let skipped = self.skip.min(bytes.len() - at);
            at += skipped;
            self.skip -= skipped;
            if self.skip > 0 {
                return Ok((at, Step::More));
            }
            if !self.continued {
                match self.expect {
                    Expect::Nothing(ending) => return Ok((at, Step::Done { ending, last })),
                    Expect::Rows => at += self.step_over_rows(&bytes[at..]),
                    _ => {}
                }
            }

            let Some(head) = Head::parse(&bytes[at..]) else {
                return Ok((at, Step::More));
            };
            let body = &bytes[at + HEAD..];
            let body = &body[..body.len().min(head.length)];
            let mut step = Step::More;
            if !self.continued {
                if body.len() < head.length.min(LOOK_AHEAD) {
                    return Ok((at, Step::More));
                }
                step = self.packet(head, body)?;
                last = Some(at);
            }
            at += HEAD + body.len();
            self.skip = head.length - body.len();
            self.continued = head.is_continued();
            if step != Step::More {
                return Ok((at, step));
            }
        }
    }

    /// The hot loop: passes every whole, ordinary row at the start of `bytes`.
    fn step_over_rows(&mut self, bytes: &[u8]) -> usize {
        let mut rest = bytes;
        let mut rows = 0;
        while let [a, b, c @ ..=0xFE, _, ..=0xFD, ..] = *rest {
            let length = u32::from_le_bytes([a, b, c, 0]) as usize;
            let Some(next) = rest.get(HEAD + length..) else {
                break;
            };
            rest = next;
            rows += 1;
        }
        self.rows += rows;
        bytes.len() - rest.len()
    }

    fn packet(&mut self, head: Head, body: &[u8]) -> Result<Step, Malformed> {
        // No row or column starts with 0xFF, so an error is one wherever it stands.
        if let Some(ServerError { code, .. }) = ServerError::parse(body) {
            if code != ServerError::PROGRESS {
                self.expect = Expect::Nothing(Ending::Error { code });
            }
            return Ok(Step::More);
        }
        // A row whose first value takes 16 MiB starts with 0xFE too, but fills its frame.
        let is_eof = body.first() == Some(&0xFE) && !head.is_continued();
        match self.expect {
            Expect::First => return self.first(body, is_eof),
            Expect::Columns { left } => self.expect_columns(left - 1),
            Expect::EndOfColumns => {
                let status = eof_status(body)?;
                let stops = self.shape == ReplyShape::Results { cursor: true }
                    && status.contains(Status::CURSOR_EXISTS);
                if stops {
                    return Ok(self.end_result(status, true));
                }
                self.out_parameters = status.contains(Status::OUT_PARAMETERS);
                self.expect = Expect::Rows;
            }
            Expect::Rows if is_eof => return self.end_at_eof(body, true),
            Expect::Rows => self.rows += 1,
            Expect::Definitions { left } => self.expect_definitions(left - 1),
            Expect::Nothing(_) => {}
        }
        Ok(Step::More)
    }

    fn first(&mut self, body: &[u8], is_eof: bool) -> Result<Step, Malformed> {
        let mut cursor = Cursor::new(body, "reply");
        match (self.shape, body.first()) {
            (ReplyShape::Text, _) => self.expect = Expect::Nothing(Ending::Ok(None)),
            (ReplyShape::Prepared, _) => {
                cursor.u8()?;
                let (id, columns, parameters) =
                    (StatementId(cursor.u32()?), cursor.u16()?, cursor.u16()?);
                self.prepared = Some(Ending::Prepared { id, parameters });
                let eof = u64::from(!self.capabilities.contains(Capabilities::DEPRECATE_EOF));
                let packets = |count: u16| {
                    if count == 0 {
                        0
                    } else {
                        u64::from(count) + eof
                    }
                };
                self.expect_definitions(packets(columns) + packets(parameters));
            }
            (_, Some(0x00)) => return Ok(self.end_result(ok_status(body)?, false)),
            (_, Some(0xFB)) => return Ok(Step::ClientFile),
            _ if is_eof => return self.end_at_eof(body, false),
            _ => {
                let columns = cursor.length()?;
                let cached = self.capabilities.contains(Capabilities::CACHE_METADATA)
                    && cursor.u8() == Ok(0);
                self.expect_columns(if cached { 0 } else { columns });
            }
        }
        Ok(Step::More)
    }

    fn expect_columns(&mut self, left: u64) {
        self.expect = match left {
            0 if self.capabilities.contains(Capabilities::DEPRECATE_EOF) => Expect::Rows,
            0 => Expect::EndOfColumns,
            left => Expect::Columns { left },
        };
    }

    fn expect_definitions(&mut self, left: u64) {
        self.expect = match (left, self.prepared) {
            (0, Some(ending)) => Expect::Nothing(ending),
            _ => Expect::Definitions { left },
        };
    }

    fn end_at_eof(&mut self, body: &[u8], had_rows: bool) -> Result<Step, Malformed> {
        // The length decides, not the capability: binlog streams end with the old packet in
        // both modes, and the new one is never this short.
        let status = if body.len() <= 5 {
            eof_status(body)
        } else {
            ok_status(body)
        };
        Ok(self.end_result(status?, had_rows))
    }

    fn end_result(&mut self, status: Status, had_rows: bool) -> Step {
        let more =
            std::mem::take(&mut self.out_parameters) || status.contains(Status::MORE_RESULTS);
        if more && matches!(self.shape, ReplyShape::Results { .. }) {
            self.expect = Expect::First;
            return Step::Finished(Finished {
                had_rows,
                status,
                rows: self.rows,
            });
        }
        self.expect = Expect::Nothing(Ending::Ok(Some(status)));
        Step::More
    }
}
