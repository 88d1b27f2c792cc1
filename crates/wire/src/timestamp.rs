//! Instants as NATS writes them: RFC 3339 in UTC, with year 1 for "never".

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use time::format_description::well_known::Rfc3339;
use time::macros::datetime;
use time::{OffsetDateTime, UtcOffset};

const PER_SECOND: i64 = 1_000_000_000;
/// The length of `9999-12-31T23:59:59.999999999Z`.
const LONGEST_TEXT: usize = 30;

/// An instant in UTC, between the years 0 and 9999.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(OffsetDateTime);

impl Timestamp {
    /// The time of something that has not happened: `0001-01-01T00:00:00Z`.
    pub const NEVER: Self = Self(datetime!(0001-01-01 00:00 UTC));

    /// From nanoseconds since 1970. Zero is [`Self::NEVER`].
    pub fn from_unix_nanoseconds(nanoseconds: i64) -> Self {
        let seconds = OffsetDateTime::from_unix_timestamp(nanoseconds.div_euclid(PER_SECOND));
        let fraction = nanoseconds.rem_euclid(PER_SECOND) as u32;
        match seconds.and_then(|time| time.replace_nanosecond(fraction)) {
            Ok(time) if nanoseconds != 0 => Self(time),
            _ => Self::NEVER,
        }
    }

    /// Nanoseconds since 1970: zero for anything earlier, and the maximum after the year 2262.
    pub fn unix_nanoseconds(self) -> i64 {
        i64::try_from(self.0.unix_timestamp_nanos().max(0)).unwrap_or(i64::MAX)
    }

    /// Gives its text to `read`, with no allocation.
    pub fn with_text<T>(self, read: impl FnOnce(&str) -> T) -> T {
        let mut text = [0; LONGEST_TEXT];
        let mut rest = &mut text[..];
        // Its year and its offset are ones that the format can hold.
        let _ = self.0.format_into(&mut rest, &Rfc3339);
        let length = LONGEST_TEXT - rest.len();
        read(str::from_utf8(&text[..length]).unwrap_or_default())
    }

    /// The same instant without its fraction of a second.
    #[must_use]
    pub fn whole_seconds(self) -> Self {
        self.0.replace_nanosecond(0).map_or(self, Self)
    }
}

impl Default for Timestamp {
    fn default() -> Self {
        Self::NEVER
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let elapsed = time
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        Self::from_unix_nanoseconds(crate::Nanoseconds::from(elapsed).0)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_text(|text| out.write_str(text))
    }
}

impl FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        OffsetDateTime::parse(text, &Rfc3339)
            .ok()
            .and_then(|time| time.checked_to_offset(UtcOffset::UTC))
            .filter(|time| time.year() >= 0)
            .map(Self)
            .ok_or("expected an RFC 3339 time such as 2026-01-31T12:00:00Z")
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.with_text(|text| serializer.serialize_str(text))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_never() {
        assert_eq!(
            Timestamp::from_unix_nanoseconds(0).to_string(),
            "0001-01-01T00:00:00Z"
        );
        assert_eq!(Timestamp::NEVER.unix_nanoseconds(), 0);
    }

    #[test]
    fn offsets_become_utc_and_extremes_do_not_panic() {
        let time: Timestamp = "1970-01-01T02:00:01.50+02:00".parse().unwrap();
        assert_eq!(time.to_string(), "1970-01-01T00:00:01.5Z");
        assert_eq!(time.unix_nanoseconds(), 1_500_000_000);
        assert!("9999-12-31T23:59:59-02:00".parse::<Timestamp>().is_err());
        assert!("0000-01-01T00:00:00+02:00".parse::<Timestamp>().is_err());
        let far: Timestamp = "9000-01-01T00:00:00Z".parse().unwrap();
        assert_eq!(far.unix_nanoseconds(), i64::MAX);
    }
}
