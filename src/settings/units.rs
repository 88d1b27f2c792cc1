//! Durations and sizes, in every flag, variable and key of the configuration file.

use std::time::Duration;

use buslane_bus::wire::parse_duration;
pub(crate) use buslane_gateway::operator::parse_size as size;

/// Reads one or more pairs of a number and a unit: `30d`, `1h30m`, `1.5s`. Never zero.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = parse_duration(text.trim())
        .ok_or("write a positive number and a unit (ms, s, m, h or d), such as 30d or 1h30m")?;
    // The API counts in milliseconds, where less than one would become the zero that means "none".
    match u64::try_from(duration.as_millis()) {
        Ok(0) => Err("write a positive duration, of at least 1ms"),
        Ok(_) => Ok(duration),
        Err(_) => Err("that is too long"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_add_up() {
        assert_eq!(duration("30d"), Ok(Duration::from_secs(2_592_000)));
        assert_eq!(
            duration("1h30m5s250ms"),
            Ok(Duration::from_millis(5_405_250))
        );
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(
            duration("365000d"),
            Ok(Duration::from_secs(365_000 * 86_400))
        );
    }

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        assert_eq!(
            ["512", "8MiB", "4 GiB"].map(size),
            [512, 8 << 20, 4 << 30].map(Ok)
        );
        assert_eq!(
            ["10GB", "1TiB", "1.5GiB", "8MB"].map(size),
            [10_000_000_000, 1 << 40, 3 << 29, 8_000_000].map(Ok)
        );
        assert_eq!(
            ["+5", " +8\u{a0}MiB\n", "18446744073709551615"].map(size),
            [5, 8 << 20, u64::MAX].map(Ok)
        );
        for text in [
            "",
            "0",
            "0GB",
            "8M",
            "1.5",
            "1,5GB",
            "GiB",
            "-1",
            "99999999999999GiB",
        ] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn other_durations_are_refused() {
        for text in [
            "",
            "0s",
            "0.5ms",
            "30",
            "d",
            "-1h",
            "1w",
            "1h30",
            "1é",
            "99999999999999d",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
