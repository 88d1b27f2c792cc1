//! Every way in which the gateway says no. Each endpoint maps these to its own codes.

use std::borrow::Cow;
use std::fmt::Display;

use buslane_bus::InvalidName;

use crate::identity::{AuthError, EXPIRED, SUSPENDED};
use crate::{Holder, Quota};

/// Why an operation was refused. Its text is safe to show to the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The credential is missing, malformed, forged, expired or revoked.
    #[error("{0}")]
    Unauthenticated(&'static str),
    /// The credential lacks the scope, or the name is outside its prefix.
    #[error("{0}")]
    Forbidden(Cow<'static, str>),
    /// The input breaks the rule that the text gives.
    #[error("{0}")]
    Invalid(String),
    /// A condition that came with a message does not hold.
    #[error("{0}")]
    ExpectationFailed(&'static str),
    /// A key is not at the revision that a write demands.
    #[error("{0}")]
    RevisionMismatch(&'static str),
    /// What was asked for does not exist.
    #[error("{0}")]
    NotFound(&'static str),
    /// The name is taken.
    #[error("{0}")]
    Conflict(&'static str),
    /// Nothing came within the caller's own time limit.
    #[error("{0}")]
    TimedOut(&'static str),
    /// The org is at one of its quotas.
    #[error("{}", over_quota(*.quota, *.limit, .holders))]
    #[non_exhaustive]
    OverQuota {
        /// Which one.
        quota: Quota,
        /// The org's limit.
        limit: u64,
        /// What holds the most of a size quota, as far as the caller may see it. Largest first.
        holders: Vec<Holder>,
    },
    /// The org has too many bytes under way. It may try again shortly.
    #[error("{0}")]
    OrgBusy(&'static str),
    /// The server cannot do it now, as when all orgs together have too many bytes under way. The
    /// caller may try again shortly.
    #[error("{0}")]
    ServerBusy(&'static str),
    /// The server stopped while the caller waited.
    #[error("the server is shutting down")]
    ShuttingDown,
    /// The bus said no, or is away. The inner error may quote physical names, so it is for logs.
    #[error("{}", buslane_bus::refusal(.0))]
    Bus(buslane_bus::Error),
    /// The queue engine said no.
    #[error(transparent)]
    Queue(#[from] buslane_queue::Error),
}

impl Refusal {
    /// Whether the credential is genuine, but its time is over.
    pub fn is_expiry(&self) -> bool {
        *self == EXPIRED.into()
    }

    /// Whether the credential is good, but the operator has suspended its org.
    pub fn is_suspension(&self) -> bool {
        *self == SUSPENDED.into()
    }

    /// Invalid input, naming the field at fault.
    pub fn field(name: &str, rule: impl Display) -> Self {
        Self::Invalid(format!("{name}: {rule}"))
    }
}

fn over_quota(quota: Quota, limit: u64, holders: &[Holder]) -> String {
    let name = quota.name();
    let advice = match quota {
        Quota::RequestsPerSecond => return format!("the org is over its rate of {limit} {name}"),
        Quota::IndexBytes => {
            ". Subjects, keys, dedup ids and unsettled deliveries count: shorten a topic's \
             dedupWindowMs or retentionMs, or purge or delete"
        }
        _ if quota.is_size() => {
            ". A topic keeps settled messages until its retention ends: lower its retentionMs, or \
             purge or delete"
        }
        _ => "",
    };
    let mut text = format!("this would take the org over its quota of {limit} {name}{advice}");
    if !holders.is_empty() {
        let holders = Vec::from_iter(holders.iter().map(Holder::to_string));
        text += &format!(". The largest: {}", holders.join(", "));
    }
    text
}

impl From<AuthError> for Refusal {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Unauthenticated(why) => Self::Unauthenticated(why),
            AuthError::Forbidden(why) => Self::Forbidden(why.into()),
        }
    }
}

impl From<buslane_bus::Error> for Refusal {
    fn from(error: buslane_bus::Error) -> Self {
        Self::Bus(error)
    }
}

impl From<InvalidName> for Refusal {
    fn from(rule: InvalidName) -> Self {
        Self::Bus(rule.into())
    }
}
