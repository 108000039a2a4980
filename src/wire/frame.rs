//! Frames: the four-byte heads that cut a byte stream into packets.

pub const HEAD: usize = 4;
/// A frame of this length is continued by the next one, which may be empty.
pub const MAX_PAYLOAD: usize = 0xFF_FFFF;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub length: usize,
    pub sequence: u8,
}

impl Head {
    /// The head at the start of `bytes`, if all of it is there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let head = u32::from_le_bytes(*bytes.first_chunk()?);
        Some(Self {
            length: head as usize & MAX_PAYLOAD,
            sequence: (head >> 24) as u8,
        })
    }

    pub fn to_bytes(self) -> [u8; HEAD] {
        (self.length as u32 | u32::from(self.sequence) << 24).to_le_bytes()
    }

    pub fn is_continued(self) -> bool {
        self.length == MAX_PAYLOAD
    }
}

/// Cuts a packet into its frames, numbered from `sequence`.
pub fn split(payload: &[u8], sequence: u8) -> impl Iterator<Item = (Head, &[u8])> {
    (0..=payload.len() / MAX_PAYLOAD).map(move |index| {
        let rest = &payload[index * MAX_PAYLOAD..];
        let length = rest.len().min(MAX_PAYLOAD);
        (
            Head {
                length,
                sequence: sequence.wrapping_add(index as u8),
            },
            &rest[..length],
        )
    })
}

/// Appends a packet, and returns the sequence id that follows it.
pub fn put(out: &mut Vec<u8>, payload: &[u8], sequence: u8) -> u8 {
    split(payload, sequence).fold(sequence, |_, (head, body)| {
        out.extend_from_slice(&head.to_bytes());
        out.extend_from_slice(body);
        head.sequence.wrapping_add(1)
    })
}
