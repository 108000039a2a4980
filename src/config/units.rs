//! The sizes, durations, counts and networks that a setting may have.

use std::fmt;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use crate::notation;

/// A bare number is in bytes.
pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = text.trim().parse().or_else(|_| notation::parse_size(text));
    let bytes = bytes.ok().filter(|bytes| (1..1 << 63).contains(bytes));
    bytes.ok_or_else(|| format!("'{text}' is not a size above zero, such as 256KB or 16GB"))
}

/// The cap keeps every deadline computed from a setting far from overflow.
pub(super) fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let duration = notation::parse_duration(text).ok().filter(|it| *it <= YEAR);
    duration.ok_or_else(|| {
        format!("'{text}' is not a duration of up to a year, such as 500ms, 10s or 5m")
    })
}

/// A setting that is parsed from its text, so that a bare number gets the same helpful error.
struct Text;

impl Visitor<'_> for Text {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number and its unit, in quotes")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_i64<E>(self, number: i64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

pub(super) fn size<'de, D: Deserializer<'de>, T: TryFrom<u64>>(input: D) -> Result<T, D::Error> {
    let bytes = parse_size(&input.deserialize_any(Text)?).map_err(Error::custom)?;
    T::try_from(bytes).map_err(|_| Error::custom("too large for this machine"))
}

pub(super) fn some_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    size(input).map(Some)
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    parse_duration(&input.deserialize_any(Text)?).map_err(Error::custom)
}

pub(super) fn some_duration<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<Duration>, D::Error> {
    duration(input).map(Some)
}

pub(super) fn timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    match duration(input)? {
        Duration::ZERO => Err(Error::custom("must be above zero")),
        timeout => Ok(timeout),
    }
}

pub(super) fn count<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    match u32::deserialize(input)? {
        0 => Err(Error::custom("must be above zero")),
        count => Ok(count as usize),
    }
}

pub(super) fn networks<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<IpNet>, D::Error> {
    let network = |text: &String| notation::parse_network(text).map_err(Error::custom);
    Vec::deserialize(input)?.iter().map(network).collect()
}
