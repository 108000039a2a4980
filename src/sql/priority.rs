//! The priority that a client or a rule asks for.

use std::fmt;
use std::str::FromStr;

/// The name of both the hint and the session variable.
pub(super) const QUERY_PRIORITY: &[u8] = b"query_priority";

/// A number from 1 to 1,000,000; higher goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u32);

/// Holds the text that was not a priority.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{0}' is not a priority: use lowest, low, normal, high or an integer from 1 to 1000000")]
pub struct BadPriority(pub String);

impl Priority {
    pub const LOWEST: Self = Self(5);
    pub const LOW: Self = Self(15);
    pub const NORMAL: Self = Self(25);
    pub const HIGH: Self = Self(35);

    pub const NAMES: [(&str, Self); 4] = [
        ("lowest", Self::LOWEST),
        ("low", Self::LOW),
        ("normal", Self::NORMAL),
        ("high", Self::HIGH),
    ];

    pub fn new(value: u32) -> Option<Self> {
        (1..=1_000_000).contains(&value).then_some(Self(value))
    }

    pub fn get(self) -> u32 {
        self.0
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self::NORMAL
    }
}

impl FromStr for Priority {
    type Err = BadPriority;

    fn from_str(text: &str) -> Result<Self, BadPriority> {
        let text = text.trim();
        super::lookup::named(&Self::NAMES, text.as_bytes())
            .or_else(|| text.parse().ok().and_then(Self::new))
            .ok_or_else(|| BadPriority(text.chars().take(64).collect()))
    }
}

/// Prints the name where there is one, else the number.
impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(_, priority)| priority == self) {
            Some((name, _)) => f.write_str(name),
            None => self.0.fmt(f),
        }
    }
}
