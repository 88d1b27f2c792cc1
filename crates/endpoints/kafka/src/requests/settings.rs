//! Kafka's topic configs as a topic's settings, and back. No I/O.

use std::time::Duration;

use buslane_queue::TopicSettings;
use buslane_queue::partitions::{Cleanup, Log};

use crate::failure::{Code, Failure};

const RETENTION: &str = "retention.ms";
const CLEANUP: &str = "cleanup.policy";
/// They tune what does not exist here, and ignoring them loses nothing.
const IGNORED: [&str; 7] = [
    "compression.type",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "min.insync.replicas",
];

/// One config, as it really holds.
pub(super) struct Config {
    pub(super) name: &'static str,
    pub(super) value: String,
    pub(super) kind: Kind,
    pub(super) is_default: bool,
}

/// The numbers are the protocol's.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text = 2,
    Int = 3,
    Long = 5,
    List = 7,
}

/// What a request does to one config.
#[derive(Clone, Copy)]
pub(super) enum Edit<'a> {
    Set(&'a str),
    Reset,
    Append(&'a str),
    Subtract(&'a str),
}

/// The two settings that a client can change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Wanted {
    cleanup: Cleanup,
    /// `None` leaves it as it is.
    retention: Option<Duration>,
}

impl Config {
    pub(super) fn fixed(name: &'static str, value: impl ToString, kind: Kind) -> Self {
        Self {
            name,
            value: value.to_string(),
            kind,
            is_default: true,
        }
    }

    /// The protocol's number for where its value comes from.
    pub(super) fn source(&self) -> i8 {
        if self.is_default { 5 } else { 1 }
    }
}

fn refuse(name: &str, rule: &str) -> Failure {
    Failure::new(Code::InvalidConfig, format_args!("{name}: {rule}"))
}

fn policies(cleanup: Cleanup) -> &'static [&'static str] {
    match cleanup {
        Cleanup::Delete => &["delete"],
        Cleanup::Compact => &["compact"],
        Cleanup::CompactAndDelete => &["compact", "delete"],
    }
}

impl Wanted {
    pub(super) const DEFAULT: Self = Self {
        cleanup: Cleanup::Delete,
        retention: Some(Log::DEFAULT_RETENTION),
    };

    pub(super) fn of(log: &Log) -> Self {
        // A topic that stops being only compacted keeps everything until it is given a retention.
        let (cleanup, retention) = (log.cleanup(), None);
        Self { cleanup, retention }
    }

    pub(super) fn edit(&mut self, name: &str, edit: Edit<'_>) -> Result<(), Failure> {
        match (name, edit) {
            (RETENTION, Edit::Reset) => self.retention = Self::DEFAULT.retention,
            (RETENTION, Edit::Set(value)) => {
                self.retention = Some(match value.trim().parse() {
                    Ok(-1) => Log::MAX_RETENTION,
                    // The topic's own 0 has another sense.
                    Ok(time @ 0..=i64::MAX) => {
                        Duration::from_millis(time.max(1) as u64).min(Log::MAX_RETENTION)
                    }
                    _ => return Err(refuse(name, "it must be -1, or a number of milliseconds")),
                });
            }
            (CLEANUP, _) => self.edit_cleanup(edit)?,
            (_, Edit::Append(_) | Edit::Subtract(_)) => {
                return Err(refuse(name, "it is not a list"));
            }
            _ if IGNORED.contains(&name) || name.starts_with("segment.") => {}
            ("retention.bytes", Edit::Set("-1") | Edit::Reset) => {}
            ("retention.bytes", _) => {
                return Err(refuse(
                    name,
                    "only -1 is supported; maxBytes refuses where Kafka drops",
                ));
            }
            ("message.timestamp.type", Edit::Set("CreateTime") | Edit::Reset) => {}
            ("message.timestamp.type", _) => {
                return Err(refuse(name, "only CreateTime is supported"));
            }
            _ => return Err(refuse(name, "this setting is not supported")),
        }
        Ok(())
    }

    fn edit_cleanup(&mut self, edit: Edit<'_>) -> Result<(), Failure> {
        let mut words = policies(self.cleanup).to_vec();
        match edit {
            Edit::Reset => words = vec!["delete"],
            Edit::Set(list) => words = list.split(',').map(str::trim).collect(),
            Edit::Append(list) => words.extend(list.split(',').map(str::trim)),
            Edit::Subtract(list) => {
                words.retain(|word| !list.split(',').any(|it| it.trim() == *word))
            }
        }
        words.sort_unstable();
        words.dedup();
        let mut all = [Cleanup::Delete, Cleanup::Compact, Cleanup::CompactAndDelete].into_iter();
        let found = all.find(|cleanup| policies(*cleanup) == words);
        self.cleanup =
            found.ok_or_else(|| refuse(CLEANUP, "it must be delete, compact, or both"))?;
        Ok(())
    }

    /// Nothing is ever compacted, so a topic that is to be only compacted keeps everything.
    pub(super) fn settings(self) -> TopicSettings {
        let mut settings = TopicSettings::default();
        settings.cleanup = Some(self.cleanup);
        settings.retention = if self.cleanup == Cleanup::Compact {
            Some(Log::MAX_RETENTION)
        } else {
            self.retention
        };
        settings
    }
}

pub(super) fn describe(
    cleanup: Cleanup,
    retention: Duration,
    max_message_bytes: usize,
) -> Vec<Config> {
    // With the topic's own 0, only its queue groups decide. A client that writes back what it has
    // read must not turn that into a millisecond.
    let is_unlimited = retention.is_zero() || retention == Log::MAX_RETENTION;
    let retention_ms = if is_unlimited {
        -1
    } else {
        retention.as_millis() as i64
    };
    vec![
        Config {
            is_default: cleanup == Cleanup::Delete,
            ..Config::fixed(CLEANUP, policies(cleanup).join(","), Kind::List)
        },
        Config::fixed("compression.type", "uncompressed", Kind::Text),
        Config::fixed("max.message.bytes", max_message_bytes, Kind::Int),
        Config::fixed("message.timestamp.type", "CreateTime", Kind::Text),
        Config::fixed("min.compaction.lag.ms", i64::MAX, Kind::Long),
        Config::fixed("min.insync.replicas", 1, Kind::Int),
        Config::fixed("retention.bytes", -1, Kind::Long),
        Config {
            is_default: retention == Log::DEFAULT_RETENTION,
            ..Config::fixed(RETENTION, retention_ms, Kind::Long)
        },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn retention(edits: &[(&str, &str)]) -> Result<Option<Duration>, Code> {
        let mut wanted = Wanted::DEFAULT;
        let edited = edits
            .iter()
            .try_for_each(|(name, value)| wanted.edit(name, Edit::Set(value)));
        edited
            .map(|()| wanted.settings().retention)
            .map_err(|failure| failure.code)
    }

    #[test]
    fn no_setting_removes_what_kafka_would_keep() {
        let (longest, short) = (Ok(Some(Log::MAX_RETENTION)), (RETENTION, "0"));
        assert_eq!(retention(&[short]), Ok(Some(Duration::from_millis(1))));
        assert_eq!(retention(&[(RETENTION, "-1")]), longest);
        assert_eq!(retention(&[(RETENTION, "9223372036854775807")]), longest);
        assert_eq!(retention(&[(CLEANUP, "compact"), short]), longest);
        assert_eq!(
            retention(&[(CLEANUP, "delete, compact"), short]),
            retention(&[short])
        );
        for wrong in [
            (RETENTION, "-2"),
            (CLEANUP, ""),
            ("retention.bytes", "1"),
            ("flush.ms", "1"),
        ] {
            assert_eq!(retention(&[wrong]), Err(Code::InvalidConfig));
        }
    }

    #[test]
    fn what_is_described_can_be_written_back() {
        let described = describe(Cleanup::CompactAndDelete, Duration::from_secs(9), 1);
        let pairs = Vec::from_iter(described.iter().map(|it| (it.name, it.value.as_str())));
        assert_eq!(retention(&pairs), Ok(Some(Duration::from_secs(9))));
    }
}
