//! What a connector to an outside broker does: send, receive and confirm.
//!
//! A connector neither retries nor reconnects. After a failure the engine drops the sender or
//! receiver and asks for another, and the broker delivers again whatever was not confirmed.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;

/// The header that carries a sent message's `messageId`.
pub const ID_HEADER: &str = "buslane-id";
/// How long [`Receiver::receive`] waits for a first message.
pub const RECEIVE_WAIT: Duration = Duration::from_secs(5);

/// One configured broker.
#[async_trait]
pub trait Connector: Send + Sync {
    /// The kind of broker, as the configuration names it.
    fn kind(&self) -> &'static str;

    /// The most bytes of body, headers and key that one message may have.
    fn max_message_bytes(&self) -> usize;

    /// Gives the broker's rule for names if `name` breaks it.
    fn check_name(&self, name: &str) -> Result<(), &'static str>;

    /// Connects, and makes the outside queue or topic if it is missing.
    async fn sender(&self, route: &Route) -> Result<Box<dyn Sender>, Failure>;

    /// Connects, and makes what is needed for no later message to be missed.
    async fn receiver(&self, route: &Route) -> Result<Box<dyn Receiver>, Failure>;

    /// Keeps the broker from forgetting how far a binding has read. It is called now and then
    /// while the binding is paused, and never during a call of its receiver.
    async fn keep_position(&self, _route: &Route) -> Result<(), Failure> {
        Ok(())
    }
}

/// The way out to one queue or topic. Several calls may be under way at once.
#[async_trait]
pub trait Sender: Send + Sync {
    /// Gives one outcome for each message, in order. `Ok` means that the broker has confirmed it.
    async fn send(&self, messages: &[Outbound]) -> Vec<Result<(), Failure>>;

    /// Whether what it learnt of the broker on connecting may be out of date, so that the next
    /// batch should go through a new sender.
    fn is_outdated(&self) -> bool {
        false
    }
}

/// Confirms a batch when it is awaited, and not before.
pub type Confirmation = BoxFuture<'static, Result<(), Failure>>;

/// The way in from one queue or topic.
#[async_trait]
pub trait Receiver: Send {
    /// Up to [`MAX_BATCH`](crate::MAX_BATCH) messages, or none after about [`RECEIVE_WAIT`].
    /// The batch, and what the client reads ahead, must be bounded in bytes too.
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure>;

    /// Tells the broker that the first `count` messages of the last batch are safe, `count` being
    /// at least one. If that is not the whole batch, the receiver is not used again.
    async fn confirm(&mut self, count: usize) -> Result<(), Failure>;

    /// In place of [`Self::confirm`] for all of the last batch: returns what confirms it later, so
    /// that one more [`Self::receive`] can run meanwhile. That one must not give the same messages.
    /// `None` means that it cannot, or not now.
    fn confirm_later(&mut self) -> Option<Confirmation> {
        None
    }

    /// Makes [`Self::confirm`] pass over one message of the last batch, which stays on the broker
    /// while those behind it go on. `false` means that it cannot.
    fn skip(&mut self, _index: usize) -> bool {
        false
    }

    /// Keeps the connection usable for [`Self::confirm`] while the last batch waits long to be
    /// stored, if need be at the price of failing the next receive. It is cancelled at any time.
    async fn keep_alive(&mut self) {}

    /// What it learnt on connecting of the messages that wait for it.
    fn backlog(&self) -> Backlog {
        Backlog::default()
    }
}

/// The messages that a broker holds for a binding, as a receiver found them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// The session, subscription, group or queue that holds them had to be created.
    pub is_new: bool,
    /// The broker has removed messages that the binding had not received.
    pub has_gap: bool,
    /// When the broker drops them without notice, in words for the tenant.
    pub limit: Option<String>,
}

/// Where one binding is on its broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The queue or topic. It has passed [`Connector::check_name`].
    pub name: String,
    /// The name for the binding's own consumer group, subscription or session. It is a valid name
    /// too, of only letters, digits, `-` and `_`.
    pub reader: String,
}

impl Route {
    /// A route with these names.
    pub fn new(name: impl Into<String>, reader: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            reader: reader.into(),
        }
    }
}

/// A message on its way to a broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outbound {
    /// Its `messageId`, for a broker that has a place for one.
    pub id: String,
    /// Its body.
    pub body: Bytes,
    /// The publisher's headers, and [`ID_HEADER`].
    pub headers: BTreeMap<String, String>,
    /// Its `partitionKey`.
    pub key: Option<String>,
}

impl Outbound {
    /// The bytes in its body, headers and key.
    pub fn size(&self) -> usize {
        size(&self.body, &self.headers, self.key.as_ref())
    }
}

/// A message from a broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Inbound {
    /// What tells a redelivery from a new message, if the broker has such a thing.
    pub id: Option<String>,
    /// The broker says that it has never delivered this message, so it is stored whatever its id.
    pub is_first_delivery: bool,
    /// Its body.
    pub body: Bytes,
    /// Its native headers.
    pub headers: BTreeMap<String, String>,
    /// Its key.
    pub key: Option<String>,
}

impl Inbound {
    /// The bytes in its body, headers and key.
    pub fn size(&self) -> usize {
        size(&self.body, &self.headers, self.key.as_ref())
    }
}

fn size(body: &[u8], headers: &BTreeMap<String, String>, key: Option<&String>) -> usize {
    let headers = headers.iter().map(|(name, value)| name.len() + value.len());
    body.len() + headers.sum::<usize>() + key.map_or(0, String::len)
}

/// Why a broker did not do something. The first three hold words for the log alone, since those
/// may name a host or an account.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// There is no connection, or no answer.
    #[error("the backend is unreachable: {0}")]
    Unreachable(String),
    /// The credentials are wrong or do not allow it.
    #[error("the backend denied access: {0}")]
    Denied(String),
    /// The broker answered, and said no.
    #[error("the backend refused: {0}")]
    Refused(String),
    /// The message is above this many bytes.
    #[error("the message is above the backend's limit of {0} bytes")]
    TooLarge(usize),
    /// The message, or the outside queue, breaks this rule.
    #[error("{0}")]
    Unfit(&'static str),
    /// The broker will never take this message, for a reason that its publisher is told.
    #[error("the backend rejected the message: {0}")]
    Rejected(String),
}

impl Failure {
    /// [`Self::Unreachable`], for `map_err`.
    pub fn unreachable(cause: impl Display) -> Self {
        Self::Unreachable(cause.to_string())
    }

    /// [`Self::Refused`], for `map_err`.
    pub fn refused(cause: impl Display) -> Self {
        Self::Refused(cause.to_string())
    }

    /// What a tenant is told.
    pub(super) fn summary(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "the backend is unreachable",
            Self::Denied(_) => "the backend denied access",
            Self::Refused(_) | Self::TooLarge(_) | Self::Rejected(_) => {
                "the backend refused the request"
            }
            Self::Unfit(rule) => rule,
        }
    }

    /// Whether it is the connection's fault, and not one message's.
    pub(super) fn is_outage(&self) -> bool {
        !matches!(self, Self::TooLarge(_) | Self::Unfit(_) | Self::Rejected(_))
    }

    pub(super) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }
}

impl From<Failure> for crate::Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::TooLarge(limit) => Self::TooLargeForBackend(limit),
            Failure::Unfit(rule) => Self::invalid(rule),
            Failure::Rejected(_) => Self::Invalid(failure.to_string()),
            outage => Self::BackendUnavailable(outage.summary()),
        }
    }
}
