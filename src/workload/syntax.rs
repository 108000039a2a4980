//! Whether a statement was SQL at all. If not, what was read as its names may be its values, as in
//! `'Ann O'Hara of Cork'`.

/// What the server's reply shows of a statement's syntax.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Accepted,
    Rejected,
    /// There was no reply, or an error that may have come before the end of the text was parsed.
    Unknown,
}

impl Syntax {
    pub fn after_error(code: u16) -> Self {
        match code {
            1064 | 1149 => Self::Rejected,
            // Only a statement that runs is interrupted, meets a lock or breaks a constraint.
            1028 | 1317 | 1969 | 3024 | 1205 | 1213 | 1048 | 1062 | 1451 | 1452 => Self::Accepted,
            _ => Self::Unknown,
        }
    }
}
