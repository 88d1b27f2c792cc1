//! Durations as NATS writes them: whole nanoseconds in JSON, and text such as `1m30s` in headers.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const SECOND: u64 = 1_000_000_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
/// Go's units, and then days, which NATS does not accept.
const UNITS: [(&str, u64); 9] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", MINUTE),
    ("h", HOUR),
    ("d", 24 * HOUR),
];
const GO_UNITS: &[(&str, u64)] = UNITS.split_at(8).0;

/// A signed length of time. It parses from and displays as `500ms`, `1.5s` or `24h0m0s`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanoseconds(pub i64);

impl Nanoseconds {
    /// No time at all, which in a config asks for the default.
    pub const ZERO: Self = Self(0);

    /// This many seconds, saturating.
    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(SECOND as i64))
    }

    /// This many milliseconds, saturating.
    pub const fn from_milliseconds(milliseconds: i64) -> Self {
        Self(milliseconds.saturating_mul(1_000_000))
    }

    /// Whether this is zero.
    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// As a standard duration. A negative length becomes zero.
    pub fn to_duration(self) -> Duration {
        Duration::from_nanos(u64::try_from(self.0).unwrap_or(0))
    }
}

impl From<Duration> for Nanoseconds {
    fn from(duration: Duration) -> Self {
        Self(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX))
    }
}

/// The text is not numbers with units, or is too long a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a duration such as 500ms, 1.5s or 1h30m")]
pub struct DurationError;

impl FromStr for Nanoseconds {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        let (sign, rest) = match text.strip_prefix('-') {
            Some(rest) => (-1, rest),
            None => (1, text.strip_prefix('+').unwrap_or(text)),
        };
        if rest == "0" {
            return Ok(Self::ZERO);
        }
        let total = total_nanoseconds(rest, GO_UNITS).and_then(|total| i64::try_from(total).ok());
        Ok(Self(sign * total.ok_or(DurationError)?))
    }
}

/// Reads a duration as people write one in a setting: the syntax of [`Nanoseconds`] without a sign,
/// plus `d` for days, and not limited to 292 years. `None` if the text is anything else.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (total, second) = (total_nanoseconds(text, &UNITS)?, u128::from(SECOND));
    let seconds = u64::try_from(total / second).ok()?;
    Some(Duration::new(seconds, (total % second) as u32))
}

/// Adds up one or more pairs of a number and a unit.
fn total_nanoseconds(mut text: &str, units: &[(&str, u64)]) -> Option<u128> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total: u128 = 0;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let &(_, size) = units.iter().find(|(name, _)| *name == unit)?;
        total = total.checked_add(scale(number, size)?)?;
        text = rest;
        if text.is_empty() {
            return Some(total);
        }
    }
}

fn scale(number: &str, size: u64) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let digits = |text: &str| match text {
        "" => Some(0),
        _ => text.parse::<u64>().ok().map(u128::from),
    };
    let fraction = &fraction[..fraction.len().min(18)];
    let size = u128::from(size);
    let part = digits(fraction)? * size / 10u128.pow(fraction.len() as u32);
    Some(digits(whole)? * size + part)
}

impl fmt::Display for Nanoseconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.unsigned_abs();
        if self.0 < 0 {
            out.write_str("-")?;
        }
        if total >= HOUR {
            write!(out, "{}h", total / HOUR)?;
        }
        if total >= MINUTE {
            write!(out, "{}m", total % HOUR / MINUTE)?;
        }
        let (unit, places) = match total {
            1..1_000 => ("ns", 0),
            1_000..1_000_000 => ("µs", 3),
            1_000_000..SECOND => ("ms", 6),
            _ => ("s", 9),
        };
        let (rest, size) = (total % MINUTE, 10u64.pow(places as u32));
        write!(out, "{}", rest / size)?;
        if !rest.is_multiple_of(size) {
            let fraction = format!("{:0places$}", rest % size);
            write!(out, ".{}", fraction.trim_end_matches('0'))?;
        }
        out.write_str(unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for text in [
            "0s", "7ns", "1.5µs", "500ms", "1.5s", "1m0s", "168h0m0s", "-2m0.25s",
        ] {
            assert_eq!(text.parse::<Nanoseconds>().unwrap().to_string(), text);
        }
        assert_eq!("1h30m".parse(), Ok(Nanoseconds::from_seconds(5400)));
        assert_eq!(".5s".parse(), Ok(Nanoseconds::from_milliseconds(500)));
    }

    #[test]
    fn settings_also_take_days_and_centuries_but_no_sign() {
        let hours = |count: u64| Some(Duration::from_secs(count * 3600));
        assert_eq!(
            ["1d12h", "1.5d", "3000000h"].map(parse_duration),
            [36, 36, 3_000_000].map(hours)
        );
        for text in ["", "0", "-1h", "+1h", "1w", "18446744073709551615d"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "", "5", "s", ".s", "1.2.3s", "1d", "1s ", "1s5", "3000000h", "-",
        ] {
            assert_eq!(text.parse::<Nanoseconds>(), Err(DurationError), "{text}");
        }
    }
}
