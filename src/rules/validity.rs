//! When a rule is in force.

use jiff::Timestamp;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;

use super::error::Error;
use crate::notation::{excerpt, parse_duration};

pub const DATE_TIME: &str = "%Y-%m-%d %H:%M:%S";

/// The beginning is inside and the end is outside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Validity {
    #[default]
    Always,
    /// At least one end is set.
    Period {
        begin: Option<Timestamp>,
        end: Option<Timestamp>,
    },
    /// May cross midnight.
    Daily { begin: Time, end: Time },
}

enum Bound {
    Open,
    At(Timestamp),
    Daily(Time),
}

impl Validity {
    /// An end that is empty or `null` is open. `now` is for ends such as `+30m`.
    pub fn parse(
        begin: Option<&str>,
        end: Option<&str>,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Result<Self, Error> {
        let begin = Bound::parse("valid_begin", begin.unwrap_or_default(), now, zone)?;
        let end = Bound::parse("valid_end", end.unwrap_or_default(), now, zone)?;
        let problem = match (begin, end) {
            (Bound::Open, Bound::Open) => return Ok(Self::Always),
            (Bound::Daily(begin), Bound::Daily(end)) if begin != end => {
                return Ok(Self::Daily { begin, end });
            }
            (Bound::Daily(_), Bound::Daily(_)) => {
                "valid_begin and valid_end are the same time of day"
            }
            (Bound::Daily(_), _) | (_, Bound::Daily(_)) => {
                "a daily window needs both valid_begin and valid_end as times of day, such as '09:00'"
            }
            (Bound::At(begin), Bound::At(end)) if end <= begin => {
                "valid_end is not after valid_begin"
            }
            (begin, end) => {
                return Ok(Self::Period {
                    begin: begin.instant(),
                    end: end.instant(),
                });
            }
        };
        Err(Error::Value(problem.into()))
    }

    /// `valid_begin` and `valid_end`, as [`parse`](Self::parse) reads them in the same zone.
    /// To store them, use UTC: it has no hour that comes twice.
    pub fn texts(&self, zone: &TimeZone) -> [Option<String>; 2] {
        match *self {
            Self::Always => [None, None],
            Self::Period { begin, end } => [begin, end]
                .map(|time| Some(zone.to_datetime(time?).strftime(DATE_TIME).to_string())),
            Self::Daily { begin, end } => [begin, end].map(|time| {
                let format = if time.second() == 0 {
                    "%H:%M"
                } else {
                    "%H:%M:%S"
                };
                Some(time.strftime(format).to_string())
            }),
        }
    }

    pub fn holds(&self, now: Timestamp, zone: &TimeZone) -> bool {
        match *self {
            Self::Always => true,
            Self::Period { begin, end } => {
                begin.is_none_or(|begin| begin <= now) && end.is_none_or(|end| now < end)
            }
            Self::Daily { begin, end } => {
                let time = zone.to_datetime(now).time();
                match begin < end {
                    true => begin <= time && time < end,
                    false => begin <= time || time < end,
                }
            }
        }
    }

    /// Whether the passing of time can bring the rule into force.
    pub(super) fn can_open(&self) -> bool {
        matches!(
            self,
            Self::Daily { .. } | Self::Period { begin: Some(_), .. }
        )
    }
}

impl Bound {
    fn parse(key: &str, text: &str, now: Timestamp, zone: &TimeZone) -> Result<Self, Error> {
        let text = text.trim();
        if text.is_empty() || text.eq_ignore_ascii_case("null") {
            return Ok(Self::Open);
        }
        let relative = || {
            let time = now
                .checked_add(parse_duration(text.strip_prefix('+')?).ok()?)
                .ok()?;
            // Times are shown and stored in whole seconds.
            Timestamp::from_second(time.as_second() + i64::from(time.subsec_nanosecond() > 0)).ok()
        };
        let with_seconds = [text, &format!("{text}:00")].map(str::to_owned);
        let absolute = || {
            let time = with_seconds
                .iter()
                .find_map(|it| DateTime::strptime(DATE_TIME, it).ok())?;
            // `27-01-31` would be read as the year 27.
            let is_recent = |time: &Timestamp| time.as_second() >= -86_400;
            zone.to_timestamp(time).ok().filter(is_recent)
        };
        let daily = || {
            with_seconds
                .iter()
                .find_map(|it| Time::strptime("%H:%M:%S", it).ok())
        };
        let bound = relative().or_else(absolute).map(Self::At);
        bound.or_else(|| daily().map(Self::Daily)).ok_or_else(|| {
            let forms = "'2027-01-31 18:00:00', '09:00' (every day) or '+30m' (from now)";
            Error::Value(format!(
                "{key}={} is not a time such as {forms}",
                excerpt(text)
            ))
        })
    }

    fn instant(&self) -> Option<Timestamp> {
        match self {
            Self::At(time) => Some(*time),
            _ => None,
        }
    }
}
