//! Durations as `/v1/mq` and `/v1/token` write them: NATS's own text, plus whole days on the way in.

use buslane_bus::wire::Nanoseconds;

use super::Problem;

const DAY: Nanoseconds = Nanoseconds::from_seconds(24 * 60 * 60);

/// Reads the named field. Absent and empty are zero.
pub(crate) fn parse(field: &str, text: Option<&str>) -> Result<Nanoseconds, Problem> {
    let text = text.filter(|text| !text.is_empty()).unwrap_or("0");
    let parsed = match text.strip_suffix('d') {
        Some(days) => (days.parse::<i64>().ok()).and_then(|days| days.checked_mul(DAY.0)),
        None => text.parse().ok().map(|Nanoseconds(length)| length),
    };
    let rule = "expected a duration such as 500ms, 1.5s, 1h30m or 7d";
    parsed
        .map(Nanoseconds)
        .ok_or_else(|| Problem::field(field, rule))
}

pub(crate) fn show(length: Nanoseconds) -> String {
    if length.is_zero() {
        "0".to_owned()
    } else {
        length.to_string()
    }
}
