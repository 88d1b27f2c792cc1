//! Durations as `/v1/mq` writes them: NATS's own text, plus whole days on the way in.

use buslane_bus::wire::Nanoseconds;

use crate::http::Problem;

const DAY: Nanoseconds = Nanoseconds::from_seconds(24 * 60 * 60);
/// The broker adds a setting to a date in 64-bit nanoseconds, and this leaves it room.
const LONGEST_SETTING: Nanoseconds = Nanoseconds(100 * 365 * DAY.0);

/// Reads the named field. Absent and empty are zero.
pub(crate) fn parse(field: &str, text: Option<&str>) -> Result<Nanoseconds, Problem> {
    let text = super::non_empty(text).unwrap_or("0");
    let parsed = match text.strip_suffix('d') {
        Some(days) => (days.parse::<i64>().ok()).and_then(|days| days.checked_mul(DAY.0)),
        None => text.parse().ok().map(|Nanoseconds(length)| length),
    };
    let rule = "expected a duration such as 500ms, 1.5s, 1h30m or 7d";
    parsed
        .map(Nanoseconds)
        .ok_or_else(|| Problem::field(field, rule))
}

/// Reads a duration that goes into a config.
pub(super) fn parse_setting(field: &str, text: Option<&str>) -> Result<Nanoseconds, Problem> {
    match parse(field, text)? {
        length if (Nanoseconds::ZERO..=LONGEST_SETTING).contains(&length) => Ok(length),
        _ => Err(Problem::field(field, "between zero and 100 years")),
    }
}

pub(super) fn show(length: Nanoseconds) -> String {
    if length.is_zero() {
        "0".to_owned()
    } else {
        length.to_string()
    }
}
