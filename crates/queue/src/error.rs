//! How a call on the queue fails.

use std::ops::RangeInclusive;
use std::time::Duration;

use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{InvalidName, refusal};

use crate::GroupName;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A refusal. Its text, status and code are safe to show to a tenant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument breaks the rule that the text gives.
    #[error("{0}")]
    Invalid(String),
    /// A part of a message is above its ceiling.
    #[error("{what} {size} bytes as stored; the ceiling is {ceiling}")]
    TooLarge {
        /// The part, with its verb.
        what: &'static str,
        /// Its size.
        size: usize,
        /// The most that it may be.
        ceiling: usize,
    },
    /// The org has no such topic.
    #[error("topic not found")]
    TopicNotFound,
    /// The topic has no such group.
    #[error("group not found")]
    GroupNotFound,
    /// The org has no such trigger.
    #[error("trigger not found")]
    TriggerNotFound,
    /// The token is forged, edited or another org's.
    #[error("delivery not found")]
    UnknownToken,
    /// The token is genuine, but no longer holds its message.
    #[error("{0}")]
    LeaseOver(&'static str),
    /// The topic holds its `max_bytes`.
    #[error("the topic is full (maxBytes is {max_bytes}); {}", describe_behind(.behind))]
    Full {
        /// The topic's limit.
        max_bytes: u64,
        /// The group that is furthest behind, if any has messages left.
        behind: Option<GroupName>,
    },
    /// The topic has all the groups that it may.
    #[error("a topic has at most {0} groups")]
    TooManyGroups(usize),
    /// The org has all the triggers that it may.
    #[error("an org has at most {0} triggers")]
    TooManyTriggers(usize),
    /// The org has all the bound topics that it may.
    #[error("an org has at most {0} bound topics")]
    TooManyBindings(usize),
    /// The message is above the limit of its topic's backend.
    #[error("the message, with its headers, is above the backend's limit of {0} bytes")]
    TooLargeForBackend(usize),
    /// The topic's backend did not confirm the message, for this reason.
    #[error("{0}")]
    BackendUnavailable(&'static str),
    /// Other changes to the topic kept coming first.
    #[error("the topic is being changed by others; try again")]
    Contended,
    /// What the bus holds for the topic is incomplete, or was written by a later release.
    #[error("the topic's state on the bus is missing or unreadable")]
    Damaged,
    /// The bus said no, or is away.
    #[error("{}", refusal(.0))]
    Bus(buslane_bus::Error),
    /// A copy would take the org past its quota, and past the overdraft that copies may use.
    #[error(
        "the org is too far over its quota to store a copy; \
         delete a topic or shorten its retentionMs"
    )]
    OverQuota,
    /// The topic holds no message with this id.
    #[error("message {0:?} not found in this topic")]
    MessageNotFound(String),
    /// On an ordered topic, an earlier entry of the batch has the same key and was not stored.
    #[error("an earlier entry with this partitionKey failed; publish both again, in order")]
    EarlierEntryFailed,
    /// The org has no such schedule.
    #[error("schedule not found")]
    ScheduleNotFound,
    /// A quota refuses a schedule's message, for this reason.
    #[error("{0}")]
    QuotaExceeded(String),
}

fn describe_behind(behind: &Option<GroupName>) -> String {
    match behind {
        Some(group) => format!("the group furthest behind is {group}"),
        None => "no group is behind, so room comes with retentionMs".to_owned(),
    }
}

impl Error {
    /// The HTTP status that this is.
    pub fn status(&self) -> u16 {
        self.status_and_code().0
    }

    /// A stable word for programs.
    pub fn code(&self) -> &'static str {
        self.status_and_code().1
    }

    fn status_and_code(&self) -> (u16, &'static str) {
        const UNAVAILABLE: (u16, &str) = (503, "queue_backend_unavailable");
        match self {
            Self::Invalid(_) => (400, "bad_request"),
            Self::TooLarge { .. } | Self::TooLargeForBackend(_) => (413, "too_large"),
            Self::TopicNotFound => (404, "queue_topic_not_found"),
            Self::GroupNotFound | Self::TriggerNotFound | Self::UnknownToken => (404, "not_found"),
            Self::MessageNotFound(_) => (404, "queue_message_not_found"),
            Self::EarlierEntryFailed => (409, "queue_earlier_entry_failed"),
            Self::LeaseOver(_) => (410, "queue_delivery_token_expired"),
            Self::ScheduleNotFound => (404, "not_found"),
            Self::OverQuota | Self::QuotaExceeded(_) => (429, "quota_exceeded"),
            Self::Full { .. } => (429, "queue_topic_full"),
            Self::TooManyGroups(_) | Self::TooManyTriggers(_) | Self::TooManyBindings(_) => {
                (429, "too_many_requests")
            }
            Self::Contended | Self::Damaged | Self::BackendUnavailable(_) => UNAVAILABLE,
            Self::Bus(error) => match refusal(error) {
                refused if refused.code == "no_room" => (refused.status, refused.code),
                refused if matches!(refused.status, 400 | 413 | 429) => {
                    (refused.status, refused.code)
                }
                _ => UNAVAILABLE,
            },
        }
    }

    pub(crate) fn invalid(rule: impl Into<String>) -> Self {
        Self::Invalid(rule.into())
    }

    /// The id is the caller's text, so only its start is quoted.
    pub(crate) fn no_message(id: &str) -> Self {
        Self::MessageNotFound(id.chars().take(80).collect())
    }

    /// Whether a stream or consumer was not there, as when a cached record is out of date.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self, Self::Bus(error) if error.is_missing())
    }

    /// Whether the disk, the server's memory or the org's quota has no space for a write.
    pub(crate) fn is_out_of_space(&self) -> bool {
        let Self::Bus(error) = self else {
            return *self == Self::OverQuota;
        };
        matches!(
            error.code(),
            Some(
                ErrorCode::OUT_OF_STORAGE
                    | ErrorCode::OUT_OF_MEMORY
                    | ErrorCode::INSUFFICIENT_RESOURCES
                    | ErrorCode::ACCOUNT_LIMIT
            )
        )
    }

    /// Whether a write that failed so has certainly not happened, and never will.
    pub(crate) fn changed_nothing(&self) -> bool {
        let is_too_large = matches!(self, Self::Bus(buslane_bus::Error::TooLarge { .. }));
        *self == Self::Contended || is_too_large || self.is_out_of_space()
    }
}

impl From<buslane_bus::Error> for Error {
    fn from(error: buslane_bus::Error) -> Self {
        if error == buslane_bus::Error::Unreadable {
            tracing::error!("queue state on the bus is unreadable");
            return Self::Damaged;
        }
        Self::Bus(error)
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Self::Bus(error.into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        tracing::error!(kind = ?error.classify(), "queue state on the bus is unreadable");
        Self::Damaged
    }
}

/// Takes the absence of what was asked for as an answer.
pub(crate) fn if_present<T>(
    outcome: std::result::Result<T, buslane_bus::Error>,
) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_missing() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// For a write that is left out when there is no space, because what it is part of frees some.
pub(crate) fn unless_out_of_space(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| error.is_out_of_space().then_some(()).ok_or(error))
}

pub(crate) fn check_count(field: &str, count: usize, most: usize) -> Result<()> {
    if (1..=most).contains(&count) {
        return Ok(());
    }
    Err(Error::invalid(format!("{field} must be from 1 to {most}")))
}

/// Checks a duration and gives it in milliseconds.
pub(crate) fn check_duration(
    field: &str,
    duration: Duration,
    range: RangeInclusive<Duration>,
) -> Result<u64> {
    if range.contains(&duration) {
        return Ok(crate::clock::milliseconds(duration));
    }
    let (least, most) = (range.start().as_millis(), range.end().as_millis());
    Err(Error::invalid(format!(
        "{field} must be from {least} to {most}"
    )))
}
