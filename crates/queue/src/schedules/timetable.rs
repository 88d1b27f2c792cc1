//! When a cron line fires in a time zone. Times are milliseconds since 1970, and ticks are whole seconds.
//!
//! The cron library is asked only about wall-clock times, and the changes of a zone's offset are
//! handled here: the library would drop a skipped time unless the line names a single one.

use croner::parser::{CronParser, FixedTimeRule};
use croner::{Cron, JobType, YEAR_UPPER_LIMIT};
use jiff::civil::date;
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::error::{Error, Result};

const SECOND_MS: u64 = 1000;
const MAX_PERIOD_SECONDS: i64 = 366 * 24 * 60 * 60;
const MAX_LINE_BYTES: usize = 256;
const MAX_ZONE_BYTES: usize = 64;
/// Within a century, every date falls on every weekday in this many years.
const CALENDAR_CYCLE_YEARS: i32 = 29;
const NICKNAMES: [&str; 7] = [
    "@hourly",
    "@daily",
    "@midnight",
    "@weekly",
    "@monthly",
    "@yearly",
    "@annually",
];

pub(super) enum Timetable {
    /// The milliseconds from one tick to the next.
    Every(u64),
    Cron(Box<Cron>, TimeZone),
}

/// A zone from the data that is built in, so that all instances of a release agree.
pub(super) fn zone(name: &str) -> Result<TimeZone> {
    let found = TimeZoneDatabase::bundled().get(name).ok();
    found.filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        Error::invalid(format!(
            "timezone: \"{name:.MAX_ZONE_BYTES$}\" is not an IANA name such as Europe/Berlin"
        ))
    })
}

fn refuse(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cron: {why}"))
}

impl Timetable {
    pub(super) fn parse(line: &str, zone: TimeZone) -> Result<Self> {
        if line.len() > MAX_LINE_BYTES || !line.is_ascii() {
            return Err(refuse(format_args!(
                "a line is at most {MAX_LINE_BYTES} ASCII characters"
            )));
        }
        let lowercase = line.to_ascii_lowercase();
        let fields: Vec<_> = lowercase.split_whitespace().collect();
        match fields.as_slice() {
            ["@every", period @ ..] => return Self::every(&period.join(" ")),
            [nickname] if NICKNAMES.contains(nickname) => {}
            [first, ..] if first.starts_with('@') => {
                let known = NICKNAMES.join(", ");
                return Err(refuse(format_args!("write one of {known}, or @every 90s")));
            }
            _ if matches!(fields.len(), 5 | 6) => {}
            _ => {
                return Err(refuse(format_args!(
                    "a line has five fields, or six with seconds first, and this has {}",
                    fields.len()
                )));
            }
        }
        let parser = CronParser::builder()
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        Ok(Self::Cron(parser.parse(line).map_err(refuse)?.into(), zone))
    }

    fn every(period: &str) -> Result<Self> {
        let span = period.parse::<Span>().ok();
        span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
            .filter(|period| period.subsec_nanos() == 0)
            .map(|period| period.as_secs())
            .filter(|seconds| (1..=MAX_PERIOD_SECONDS).contains(seconds))
            .map(|seconds| Self::Every(seconds.unsigned_abs() * SECOND_MS))
            .ok_or_else(|| {
                refuse("@every takes whole seconds from 1s to 366d, such as 90s or 1h30m")
            })
    }

    /// Refuses a line such as `0 0 30 2 *`. The library gives up only at its last year, so the
    /// search starts shortly before that.
    pub(super) fn check_fires(&self) -> Result<()> {
        let Self::Cron(cron, _) = self else {
            return Ok(());
        };
        let start = date((YEAR_UPPER_LIMIT - CALENDAR_CYCLE_YEARS) as i16, 1, 1).at(0, 0, 0, 0);
        let found = cron.find_next_occurrence(&start, true);
        (found.map(drop)).map_err(|_| refuse("it never fires, since no date matches it"))
    }

    /// The first tick after `time`. A period counts from the second of `time`.
    pub(super) fn next_after(&self, time: u64) -> Option<u64> {
        match self {
            Self::Every(period) => Some(time - time % SECOND_MS + period),
            Self::Cron(cron, zone) => {
                let from = Timestamp::from_second((time / SECOND_MS + 1).try_into().ok()?).ok()?;
                let second = u64::try_from(first_from(cron, zone, from)?.as_second()).ok()?;
                Some(second * SECOND_MS)
            }
        }
    }

    /// The last tick up to `now`, given that `due` is one. It takes a few dozen steps at most.
    pub(super) fn latest(&self, due: u64, now: u64) -> u64 {
        if let Self::Every(period) = self {
            return now - (now - due) % period;
        }
        // No tick lies after `end` and up to `now`.
        let (mut latest, mut end) = (due, now);
        while end - latest >= SECOND_MS {
            let middle = latest.midpoint(end);
            match self.next_after(middle).filter(|tick| *tick <= end) {
                Some(tick) => latest = tick,
                None => end = middle,
            }
        }
        latest
    }
}

/// The first tick at or after `from`. Each round covers a stretch in which the offset is constant.
fn first_from(cron: &Cron, zone: &TimeZone, mut from: Timestamp) -> Option<Timestamp> {
    let second = SignedDuration::from_secs(1);
    let is_fixed = cron.determine_job_type() == JobType::FixedTime;
    // A second early, so that a gap which ends just at `from` is seen.
    let mut stretch = from - second;
    loop {
        let offset = zone.to_offset(stretch);
        let wall = (cron.find_next_occurrence(&offset.to_datetime(from), true)).ok()?;
        let tick = offset.to_timestamp(wall).ok()?;
        let change = zone.following(stretch).next();
        if let Some(change) = change.filter(|change| change.timestamp() <= tick) {
            let is_skipped = wall < change.offset().to_datetime(change.timestamp());
            if is_skipped {
                return Some(change.timestamp());
            }
            (from, stretch) = (change.timestamp(), change.timestamp());
            continue;
        }
        let is_repeat = matches!(
            zone.to_ambiguous_timestamp(wall).offset(),
            AmbiguousOffset::Fold { after, .. } if after == offset
        );
        if !(is_fixed && is_repeat) {
            return Some(tick);
        }
        (from, stretch) = (tick + second, tick);
    }
}

#[cfg(test)]
mod tests;
