//! Sizes, durations and networks as people type them.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// Splits `1.5 GB` into its number and its lower-cased unit.
fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}

/// Units are powers of 1024 however they are spelt, as in the server's own settings.
pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = quantity(text).and_then(|(number, unit)| {
        let power = match unit.as_str() {
            "" | "b" => 0,
            "k" | "kb" | "kib" => 1,
            "m" | "mb" | "mib" => 2,
            "g" | "gb" | "gib" => 3,
            "t" | "tb" | "tib" => 4,
            _ => return None,
        };
        Some(number * 1024f64.powi(power))
    });
    match bytes {
        Some(bytes) if (1.0..=i64::MAX as f64).contains(&bytes) => Ok(bytes as u64),
        _ => Err(format!(
            "'{text}' is not a size above zero, such as 256KB or 16GB"
        )),
    }
}

/// The cap keeps every deadline computed from a setting far from overflow.
pub(super) fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: f64 = 365.0 * 86_400.0;
    let seconds = quantity(text).and_then(|(number, unit)| match unit.as_str() {
        "ms" => Some(number / 1000.0),
        "s" | "sec" => Some(number),
        "m" | "min" => Some(number * 60.0),
        "h" => Some(number * 3600.0),
        "d" => Some(number * 86_400.0),
        _ => None,
    });
    match seconds {
        Some(seconds) if seconds <= YEAR => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!(
            "'{text}' is not a duration of up to a year, such as 500ms, 10s or 5m"
        )),
    }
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
    let network = |text: &String| {
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
            .map_err(|_| Error::custom(format!("'{text}' is not an address or a CIDR range")))
    };
    Vec::deserialize(input)?.iter().map(network).collect()
}
