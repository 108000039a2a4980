//! Eight bytes looked at in one step. Most tokens are shorter than that, so a loop over their
//! bytes costs a wrong guess at each one's end, and a vectorised search costs its call.

pub const WIDTH: usize = 8;
const ONES: u64 = u64::MAX / 0xFF;
const HIGH_BITS: u64 = ONES * 0x80;

#[derive(Clone, Copy)]
pub struct Chunk(u64);

impl Chunk {
    #[inline(always)]
    pub fn at(text: &[u8], at: usize) -> Option<Self> {
        let bytes = text.get(at..)?.first_chunk()?;
        Some(Self(u64::from_le_bytes(*bytes)))
    }

    /// Where the first of either byte stands; [`WIDTH`] if nowhere.
    #[inline(always)]
    pub fn find_either(self, one: u8, other: u8) -> usize {
        let zeros = |word: u64| word.wrapping_sub(ONES) & !word;
        let equal = |byte: u8| zeros(self.0 ^ (ONES * u64::from(byte)));
        first_marked(equal(one) | equal(other))
    }

    /// How many digits it starts with.
    #[inline(always)]
    pub fn digits(self) -> usize {
        let values = self.0 ^ (ONES * u64::from(b'0'));
        first_marked(values.wrapping_add(ONES * (0x80 - 10)) | values)
    }
}

/// A carry can mark a byte wrongly, but only after one that is rightly marked.
#[inline(always)]
fn first_marked(marks: u64) -> usize {
    (marks & HIGH_BITS).trailing_zeros() as usize / 8
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_chunk_agrees_with_a_loop_over_its_bytes(
            bytes in prop::array::uniform8(prop_oneof![any::<u8>(), 0x26..=0x3au8, 0x30..=0x39u8]),
        ) {
            let chunk = Chunk::at(&bytes, 0).unwrap();
            let run = |goes_on: fn(&&u8) -> bool| bytes.iter().take_while(goes_on).count();
            prop_assert_eq!(chunk.digits(), run(|byte| byte.is_ascii_digit()));
            prop_assert_eq!(chunk.find_either(b'\'', b'('), run(|byte| !b"'(".contains(byte)));
        }
    }
}
