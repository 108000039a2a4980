//! The server's first packet.

use super::{Capabilities, Cursor, Malformed};

#[derive(Debug, Clone)]
pub struct Greeting {
    pub version: Vec<u8>,
    pub connection_id: u32,
    pub capabilities: Capabilities,
    /// The server's default.
    pub collation: u8,
    pub nonce: Vec<u8>,
    payload: Vec<u8>,
    flags_at: usize,
}

impl Greeting {
    pub fn parse(payload: &[u8]) -> Result<Self, Malformed> {
        let mut cursor = Cursor::new(payload, "greeting: this is not a MySQL or MariaDB server");
        if cursor.u8()? != 10 {
            return Err(cursor.malformed());
        }
        let version = cursor.c_string().to_vec();
        let connection_id = cursor.u32()?;
        let mut nonce = cursor.bytes(8)?.to_vec();
        cursor.u8()?;
        let flags_at = cursor.position();
        let low = cursor.u16()?;
        let collation = cursor.u8()?;
        let _status = cursor.u16()?;
        let high = cursor.u16()?;
        cursor.bytes(7)?;
        let extended = cursor.u32()?;
        nonce.extend_from_slice(cursor.bytes(12)?);
        let capabilities =
            Capabilities::from_words(u32::from(low) | u32::from(high) << 16, extended);
        Ok(Self {
            version,
            connection_id,
            capabilities,
            collation,
            nonce,
            payload: payload.to_vec(),
            flags_at,
        })
    }

    /// The same packet with another id and other capabilities.
    pub fn offering(&self, id: u32, capabilities: Capabilities) -> Vec<u8> {
        let mut payload = self.payload.clone();
        let id_at = 2 + self.version.len();
        payload[id_at..id_at + 4].copy_from_slice(&id.to_le_bytes());
        let flags = &mut payload[self.flags_at..];
        let basic = capabilities.basic();
        flags[..2].copy_from_slice(&basic[..2]);
        flags[5..7].copy_from_slice(&basic[2..]);
        flags[14..18].copy_from_slice(&capabilities.extended());
        payload
    }
}
