//! Bounds-checked reading of the protocol's integers and strings.

/// A packet ended early, or holds a value that the protocol forbids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed {0}")]
pub struct Malformed(pub &'static str);

/// A position in one packet's payload.
#[derive(Debug, Clone)]
pub struct Cursor<'a> {
    payload: &'a [u8],
    at: usize,
    what: &'static str,
}

impl<'a> Cursor<'a> {
    /// `what` names the packet in errors.
    pub fn new(payload: &'a [u8], what: &'static str) -> Self {
        Self {
            payload,
            at: 0,
            what,
        }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.payload[self.at..]
    }

    pub fn is_empty(&self) -> bool {
        self.at == self.payload.len()
    }

    pub fn malformed(&self) -> Malformed {
        Malformed(self.what)
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        let bytes = self.rest().get(..count).ok_or(self.malformed())?;
        self.at += count;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N)?.try_into().map_err(|_| self.malformed())
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_le_bytes)
    }

    /// A length-encoded integer.
    pub fn length(&mut self) -> Result<u64, Malformed> {
        match self.u8()? {
            small @ ..=0xFA => Ok(small.into()),
            0xFC => self.u16().map(u64::from),
            0xFD => self
                .array()
                .map(|[a, b, c]| u32::from_le_bytes([a, b, c, 0]).into()),
            0xFE => self.array().map(u64::from_le_bytes),
            0xFB | 0xFF => Err(self.malformed()),
        }
    }

    /// A string behind a length-encoded integer.
    pub fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = usize::try_from(self.length()?).map_err(|_| self.malformed())?;
        self.bytes(length)
    }

    /// A string behind a one-byte length.
    pub fn short_string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u8()?;
        self.bytes(length.into())
    }

    /// A string that ends at a NUL. The packet's end counts as one, as it does for the servers.
    pub fn c_string(&mut self) -> &'a [u8] {
        let rest = self.rest();
        let length = memchr::memchr(0, rest).unwrap_or(rest.len());
        self.at += rest.len().min(length + 1);
        &rest[..length]
    }
}
