//! Durations and sizes, read and written. They are written in Trino's notation.

use std::time::Duration;

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;
/// Keeps every sum of an `Instant` and a setting far from overflow.
pub const LONGEST: Duration = Duration::from_nanos(36_500 * DAY);

type Units = [(&'static str, u64)];
const TIME: &Units = &[
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
    ("d", DAY),
];
const SIZE: &Units = &[
    ("B", 1),
    ("kB", 1 << 10),
    ("MB", 1 << 20),
    ("GB", 1 << 30),
    ("TB", 1 << 40),
    ("PB", 1 << 50),
];

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = Duration::from_nanos(quantity(text, TIME)?);
    if duration > LONGEST {
        return Err(format!(
            "'{text}' is longer than {}",
            show_duration(LONGEST)
        ));
    }
    Ok(duration)
}

/// Units are powers of 1024 however they are spelt, as in the server's own settings.
pub fn parse_size(text: &str) -> Result<u64, String> {
    quantity(text, SIZE)
}

/// Digits with an optional fraction: no sign, exponent, `inf` or `nan`.
pub fn decimal(text: &str) -> Option<f64> {
    let text = text.trim();
    text.bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
        .then(|| text.parse().ok())?
}

fn quantity(text: &str, units: &Units) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let unit = match unit.as_bytes() {
        b"sec" => "s".into(),
        b"min" => "m".into(),
        [prefix] | [prefix, b'i', b'b'] if units == SIZE && unit != "b" => {
            format!("{}b", char::from(*prefix))
        }
        _ => unit,
    };
    let unit = units
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(&unit));
    let (Some(number), Some((_, scale))) = (decimal(number), unit) else {
        let names: Vec<_> = units.iter().map(|(name, _)| *name).collect();
        return Err(format!(
            "'{text}' is not a number followed by one of {}",
            names.join(", ")
        ));
    };
    Ok((number * *scale as f64).round() as u64)
}

/// A duration as a setting would spell it, to at most two decimals.
pub fn show_duration(duration: Duration) -> String {
    match u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX) {
        0 => "0s".into(),
        nanos => show(nanos, TIME),
    }
}

/// A size as a setting would spell it, to at most two decimals.
pub fn show_size(bytes: u64) -> String {
    show(bytes, SIZE)
}

fn show(amount: u64, units: &Units) -> String {
    let (name, scale) = units
        .iter()
        .rfind(|(_, scale)| *scale <= amount)
        .unwrap_or(&units[0]);
    format!(
        "{}{name}",
        (amount as f64 / *scale as f64 * 100.0).round() / 100.0
    )
}

#[inline]
pub fn micros(time: Duration) -> u64 {
    time.as_secs()
        .saturating_mul(1_000_000)
        .saturating_add(time.subsec_micros().into())
}
