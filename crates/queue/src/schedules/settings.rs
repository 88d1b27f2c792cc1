//! A schedule as its owner gives it and reads it back.

use std::collections::BTreeMap;
use std::fmt;

use buslane_bus::wire::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::payload::PayloadFields;
use crate::{Payload, TopicName};

const MAX_NAME_LENGTH: usize = 128;

/// A schedule's name: 1 to 128 of `A-Z a-z 0-9 _ - .`, with no leading, trailing or doubled dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ScheduleName(pub(super) TopicName);

impl ScheduleName {
    /// Checks a name.
    pub fn new(name: &str) -> Result<Self> {
        match TopicName::new(name) {
            Ok(checked) if name.len() <= MAX_NAME_LENGTH => Ok(Self(checked)),
            _ => Err(Error::invalid(
                "a schedule name is 1 to 128 of A-Z a-z 0-9 _ - . \
                 with no leading, trailing or doubled dot",
            )),
        }
    }

    /// The name as it was given.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl fmt::Display for ScheduleName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A change to a schedule. What is `None` stays as it is, or takes its default on a new schedule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleSettings {
    /// Five fields, six with seconds first, `@hourly` and its kin, or `@every 90s`. A new schedule
    /// needs one.
    pub cron: Option<String>,
    /// The IANA zone that `cron` is read in: UTC.
    pub timezone: Option<String>,
    /// Where the messages go. A new schedule needs one.
    pub topic: Option<TopicName>,
    /// The body of each message, up to 64 KiB. A new schedule needs one.
    pub payload: Option<Payload>,
    /// The headers of each message, up to 8 KiB. They replace those that it had.
    pub headers: Option<BTreeMap<String, String>>,
    /// The key of each message. An empty one removes it.
    pub partition_key: Option<String>,
    /// Whether its ticks are left out.
    pub paused: Option<bool>,
}

/// A schedule's settings and state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueSchedule)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its name.
    #[schema(value_type = String)]
    pub name: ScheduleName,
    /// When it fires.
    pub cron: String,
    /// The zone that `cron` is read in.
    pub timezone: String,
    /// Where its messages go.
    #[schema(value_type = String)]
    pub topic: TopicName,
    /// The body of each message.
    #[serde(flatten)]
    #[schema(value_type = PayloadFields)]
    pub payload: Payload,
    /// The headers of each message, beside the two that name the schedule and the tick.
    pub headers: BTreeMap<String, String>,
    /// The key of each message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_key: Option<String>,
    /// Whether its ticks are left out.
    pub paused: bool,
    /// Its next tick. Absent while it is paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_run_at: Option<Timestamp>,
    /// The last tick that was published, or the time of a later run by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_run_at: Option<Timestamp>,
    /// Why the last tick was refused. The next that is published clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

/// One page of an org's schedules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[schema(as = QueueScheduleList)]
#[non_exhaustive]
pub struct ScheduleList {
    /// This page, sorted by name. It stops short at about 16 MiB.
    pub schedules: Vec<ScheduleInfo>,
    /// How many there are in all.
    pub total: usize,
}
