//! Lengths of time and sizes, as operators write them.

use std::time::Duration;

/// Reads one or more pairs of a whole number and a unit: `30d`, `1h30m`, `500ms`. Never zero.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let total = total_milliseconds(text.trim()).filter(|&total| total > 0);
    total
        .map(Duration::from_millis)
        .ok_or("write a positive whole number and a unit (ms, s, m, h or d), such as 30d or 1h30m")
}

fn total_milliseconds(mut text: &str) -> Option<u64> {
    let mut total = 0_u64;
    while !text.is_empty() {
        let (count, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
        let unit_length = rest.find(|c: char| c.is_ascii_digit());
        let (unit, rest) = rest.split_at(unit_length.unwrap_or(rest.len()));
        let scale = match unit {
            "ms" => 1,
            "s" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => 86_400_000,
            _ => return None,
        };
        total = total.checked_add(count.parse::<u64>().ok()?.checked_mul(scale)?)?;
        text = rest;
    }
    Some(total)
}

/// Reads a whole number of bytes, `KiB`, `MiB` or `GiB`. Never zero.
pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    let units = [
        ("KiB", 1 << 10),
        ("MiB", 1 << 20),
        ("GiB", 1 << 30),
        ("", 1),
    ];
    let bytes = units.into_iter().find_map(|(unit, scale)| {
        let count: u64 = text.trim().strip_suffix(unit)?.trim_end().parse().ok()?;
        count.checked_mul(scale).filter(|&bytes| bytes > 0)
    });
    bytes.ok_or("write a positive whole number of bytes, KiB, MiB or GiB, such as 8MiB")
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
    }

    #[test]
    fn sizes_are_binary_and_say_so() {
        assert_eq!(
            ["512", "8MiB", "4 GiB"].map(size),
            [512, 8 << 20, 4 << 30].map(Ok)
        );
        for text in ["", "0", "8MB", "1.5GiB", "-1", "99999999999999GiB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn other_durations_are_refused() {
        for text in [
            "",
            "0s",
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
