//! The types of an execute's parameters. A driver sends them once after each bind, and the server
//! reads every later execute by them.

use super::{Capabilities, Cursor, Malformed};

pub(super) const BULK_EXECUTE: u8 = 0xFA;
/// In the flags of a bulk execute.
const BULK_HAS_TYPES: u8 = 0x80;

/// Two bytes for each parameter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Types(Box<[[u8; 2]]>);

/// A COM_STMT_EXECUTE or a bulk execute, read up to where its types stand or would stand.
pub struct Execute<'a> {
    payload: &'a [u8],
    parameters: u16,
    /// The byte that says whether types follow, and what says so in it.
    flag: (usize, u8),
    has_types: bool,
    /// Each type is followed by a name.
    has_names: bool,
    rest: Cursor<'a>,
}

impl<'a> Execute<'a> {
    /// `parameters` is the statement's count of them, which is above zero.
    pub fn parse(
        payload: &'a [u8],
        parameters: u16,
        capabilities: Capabilities,
    ) -> Result<Self, Malformed> {
        let mut rest = Cursor::new(payload, "execute packet");
        let is_bulk = rest.u8()? == BULK_EXECUTE;
        let has_names = !is_bulk && capabilities.contains(Capabilities::QUERY_ATTRIBUTES);
        let _id = rest.u32()?;
        let (flag, has_types) = if is_bulk {
            let flag = (rest.position(), BULK_HAS_TYPES);
            (flag, rest.u16()? & u16::from(BULK_HAS_TYPES) != 0)
        } else {
            let _flags_and_iterations = rest.bytes(5)?;
            // Query attributes are counted in, and come last.
            let count = match has_names {
                true => usize::try_from(rest.length()?).map_err(|_| rest.malformed())?,
                false => parameters.into(),
            };
            let _nulls = rest.bytes(count.div_ceil(8))?;
            let (flag, has_types) = ((rest.position(), 1), rest.u8()? != 0);
            // Attributes are not remembered from one execute to the next, so they need their types.
            if !has_types && count != usize::from(parameters) {
                return Err(rest.malformed());
            }
            (flag, has_types)
        };
        Ok(Self {
            payload,
            parameters,
            flag,
            has_types,
            has_names,
            rest,
        })
    }

    pub fn has_types(&self) -> bool {
        self.has_types
    }

    /// `None` if it relies on earlier ones.
    pub fn types(mut self) -> Result<Option<Types>, Malformed> {
        if !self.has_types {
            return Ok(None);
        }
        let read = |_| {
            let kind = self.rest.u16()?;
            if self.has_names {
                self.rest.string()?;
            }
            Ok(kind.to_le_bytes())
        };
        let types = (0..self.parameters).map(read).collect::<Result<_, _>>()?;
        Ok(Some(Types(types)))
    }

    /// The length that [`put_with`](Self::put_with) gives.
    pub fn length_with(&self, types: &Types) -> usize {
        self.payload.len() + types.0.len() * (2 + usize::from(self.has_names))
    }

    /// Appends the payload of an execute that has no types, as it would be with these.
    pub fn put_with(&self, types: &Types, out: &mut Vec<u8>) {
        let (start, (flag_at, flag)) = (out.len(), self.flag);
        out.extend_from_slice(&self.payload[..self.rest.position()]);
        out[start + flag_at] |= flag;
        for kind in &types.0 {
            out.extend_from_slice(kind);
            out.extend(self.has_names.then_some(0));
        }
        out.extend_from_slice(self.rest.rest());
    }
}
