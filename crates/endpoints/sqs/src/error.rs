//! Every refusal, under the name that Amazon gives it.

use std::borrow::Cow;

use buslane_gateway::{BodyError, Quota, Refusal};
use buslane_queue::Error as QueueError;

/// A message may quote the caller's own input, which can be megabytes.
const MAX_MESSAGE_CHARACTERS: usize = 400;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Error {
    pub(crate) code: Code,
    pub(crate) message: Cow<'static, str>,
}

macro_rules! codes {
    ($($name:ident $status:literal $($old:literal)?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Code {
            $($name,)*
        }

        impl Code {
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// Its name in the query protocol, by which most SDKs still know it.
            pub(crate) fn old_name(self) -> &'static str {
                match self {
                    $(Self::$name => [$($old,)? stringify!($name)][0],)*
                }
            }

            pub(crate) fn status(self) -> u16 {
                match self {
                    $(Self::$name => $status,)*
                }
            }
        }
    };
}

codes! {
    AccessDenied 403,
    BatchEntryIdsNotDistinct 400 "AWS.SimpleQueueService.BatchEntryIdsNotDistinct",
    BatchRequestTooLong 400 "AWS.SimpleQueueService.BatchRequestTooLong",
    EmptyBatchRequest 400 "AWS.SimpleQueueService.EmptyBatchRequest",
    ExpiredToken 403,
    IncompleteSignature 400,
    InvalidAction 400,
    InvalidAttributeName 400,
    InvalidAttributeValue 400,
    InvalidBatchEntryId 400 "AWS.SimpleQueueService.InvalidBatchEntryId",
    InvalidClientTokenId 403,
    InvalidMessageContents 400,
    InvalidParameterValue 400,
    MalformedQueryString 400,
    MessageNotInflight 400 "AWS.SimpleQueueService.MessageNotInflight",
    MissingAction 400,
    MissingAuthenticationToken 403,
    MissingParameter 400,
    OverLimit 403,
    QueueDoesNotExist 400 "AWS.SimpleQueueService.NonExistentQueue",
    QueueNameExists 400 "QueueAlreadyExists",
    ReceiptHandleIsInvalid 404,
    RequestThrottled 403,
    RequestTimeout 408,
    ResourceNotFoundException 404,
    ServiceUnavailable 503,
    SignatureDoesNotMatch 403,
    TooManyEntriesInBatchRequest 400 "AWS.SimpleQueueService.TooManyEntriesInBatchRequest",
    UnsupportedOperation 400 "AWS.SimpleQueueService.UnsupportedOperation",
}

impl Code {
    pub(crate) fn is_senders_fault(self) -> bool {
        self.status() < 500
    }

    pub(crate) fn fault(self) -> &'static str {
        match self.is_senders_fault() {
            true => "Sender",
            false => "Receiver",
        }
    }
}

impl Error {
    pub(crate) fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        let mut message = message.into();
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARACTERS) {
            message = format!("{}…", &message[..end]).into();
        }
        Self { code, message }
    }

    pub(crate) fn invalid(parameter: &str, rule: impl std::fmt::Display) -> Self {
        Self::new(Code::InvalidParameterValue, format!("{parameter}: {rule}"))
    }

    pub(crate) fn missing(parameter: &str) -> Self {
        Self::new(Code::MissingParameter, format!("{parameter} is required"))
    }

    pub(crate) fn no_queue() -> Self {
        // Some clients look for Amazon's words.
        Self::new(
            Code::QueueDoesNotExist,
            "The specified queue does not exist.",
        )
    }

    /// The same refusal under another code, if it has the code `from`.
    pub(crate) fn recoded(self, from: Code, to: Code) -> Self {
        let code = if self.code == from { to } else { self.code };
        Self { code, ..self }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let code = match &refusal {
            Refusal::Queue(error) => return error.clone().into(),
            _ if refusal.is_expiry() => Code::ExpiredToken,
            Refusal::Unauthenticated(_) => Code::InvalidClientTokenId,
            Refusal::Forbidden(_) => Code::AccessDenied,
            Refusal::Invalid(_) => Code::InvalidParameterValue,
            Refusal::OrgBusy(_)
            | Refusal::OverQuota {
                quota: Quota::RequestsPerSecond | Quota::ParkedRequests,
                ..
            } => Code::RequestThrottled,
            Refusal::OverQuota { .. } => Code::OverLimit,
            _ => Code::ServiceUnavailable,
        };
        Self::new(code, refusal.to_string())
    }
}

impl From<QueueError> for Error {
    fn from(error: QueueError) -> Self {
        if let QueueError::Bus(cause) = &error {
            tracing::debug!("{cause}");
        }
        let code = match (&error, error.status()) {
            (QueueError::TopicNotFound, _) => return Self::no_queue(),
            (QueueError::UnknownToken, _) => {
                let text = "the receipt handle is not one that this queue gave out";
                return Self::new(Code::ReceiptHandleIsInvalid, text);
            }
            (QueueError::LeaseOver(_), _) => Code::MessageNotInflight,
            (_, 400 | 413) => Code::InvalidParameterValue,
            (_, 429 | 507) => Code::OverLimit,
            _ => Code::ServiceUnavailable,
        };
        Self::new(code, error.to_string())
    }
}

impl From<BodyError> for Error {
    fn from(error: BodyError) -> Self {
        let code = match error {
            BodyError::Refused(refusal) => return refusal.into(),
            BodyError::TooLarge(_) => Code::InvalidParameterValue,
            BodyError::Stalled | BodyError::CutShort => Code::RequestTimeout,
        };
        Self::new(code, error.to_string())
    }
}
