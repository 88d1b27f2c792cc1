//! How a call on the bus fails.

use buslane_wire::jetstream::{ApiError, ErrorCode, ReplyError};

use crate::InvalidName;

/// A failed call. Its text may quote physical names: show a tenant only its [`refusal()`].
///
/// [`refusal()`]: crate::refusal()
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name breaks the rule for its kind.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// Headers plus payload are above the ceiling. Nothing was sent.
    #[error("the message is {size} bytes with its headers; the ceiling is {ceiling}")]
    TooLarge {
        /// The size of the message.
        size: usize,
        /// The bus's `max_payload`.
        ceiling: usize,
    },
    /// Nobody subscribes to a request's subject.
    #[error("nobody subscribes to the subject")]
    NoResponders,
    /// A request was not answered within the caller's own time limit.
    #[error("no reply in time")]
    TimedOut,
    /// The consumer has as many waiting pulls as it allows.
    #[error("too many pulls are waiting on this consumer")]
    TooManyPulls,
    /// JetStream said no.
    #[error(transparent)]
    Refused(#[from] ApiError),
    /// The bus is away or did not answer. A write that had already left may have taken effect;
    /// one that had not is never sent.
    #[error("the bus is unavailable: {0}")]
    Unavailable(String),
    /// A stored value is not the JSON that its reader expects.
    #[error("a value on the bus is unreadable")]
    Unreadable,
}

impl Error {
    /// JetStream's number for the refusal, if this is one.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(error) => Some(error.err_code),
            _ => None,
        }
    }

    /// Whether the stream, consumer or message that was asked for does not exist.
    pub fn is_missing(&self) -> bool {
        *self == Self::NoResponders
            || matches!(
                self.code(),
                Some(
                    ErrorCode::STREAM_NOT_FOUND
                        | ErrorCode::CONSUMER_NOT_FOUND
                        | ErrorCode::CONSUMER_DOES_NOT_EXIST
                        | ErrorCode::MESSAGE_NOT_FOUND
                )
            )
    }

    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code.into())
    }
}

impl From<ReplyError> for Error {
    fn from(error: ReplyError) -> Self {
        match error {
            ReplyError::Refused(refused) => Self::Refused(refused),
            malformed => Self::unavailable(malformed),
        }
    }
}

/// Why [`dial`](crate::dial) has no bus to give. The text never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// The address or a credential is malformed.
    #[error("bad bus address: {0}")]
    Address(String),
    /// No server accepted a connection.
    #[error("cannot reach the bus: {0}")]
    Unreachable(String),
    /// A server answered, but buslane cannot run on it.
    #[error("cannot use the bus: {0}")]
    Unsuitable(String),
}
