//! Refusals as Kafka's codes.
//!
//! A client retries some codes for ever and takes others as final, and a few make it drop its
//! offsets. So a fault of ours is always one that it retries, which each kind of request names.

use buslane_gateway::Refusal;
use buslane_queue::Error;
use buslane_queue::cursor_groups::GroupError;
pub(crate) use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

/// A message may quote the client's own input.
const MAX_MESSAGE_CHARACTERS: usize = 400;

/// Why a connection is to be closed with no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Close(pub(crate) &'static str);

/// The refusal of one topic, partition or group of a request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    message: StrBytes,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl ToString) -> Self {
        let message = String::from_iter(message.to_string().chars().take(MAX_MESSAGE_CHARACTERS));
        Self {
            code,
            message: message.into(),
        }
    }

    pub(crate) fn no_partition() -> Self {
        Self::new(
            Code::UnknownTopicOrPartition,
            "the topic has no such partition",
        )
    }

    /// `when_away` is the code for a fault of ours.
    pub(crate) fn of_topic(refusal: impl Into<Refusal>, when_away: Code) -> Self {
        let refusal = refusal.into();
        let code = match &refusal {
            Refusal::Forbidden(_) => Code::TopicAuthorizationFailed,
            Refusal::Queue(Error::TopicNotFound) => Code::UnknownTopicOrPartition,
            Refusal::Queue(Error::Invalid(_)) => Code::InvalidTopicException,
            Refusal::Queue(error) if is_out_of_space(error) => Code::PolicyViolation,
            Refusal::OverQuota { .. } => Code::PolicyViolation,
            _ => when_away,
        };
        Self::new(code, refusal)
    }

    pub(crate) fn of_group(refusal: Refusal) -> Self {
        let mut failure = Self::of_topic(refusal, Code::CoordinatorNotAvailable);
        if failure.code == Code::TopicAuthorizationFailed {
            failure.code = Code::GroupAuthorizationFailed;
        }
        failure
    }
}

fn is_out_of_space(error: &Error) -> bool {
    matches!(
        error.code(),
        "quota_exceeded" | "queue_topic_full" | "no_room"
    )
}

impl From<GroupError> for Failure {
    fn from(error: GroupError) -> Self {
        let code = match error {
            GroupError::InvalidId => Code::InvalidGroupId,
            GroupError::NotFound => Code::GroupIdNotFound,
            GroupError::NotEmpty => Code::NonEmptyGroup,
            GroupError::UnknownMember => Code::UnknownMemberId,
            GroupError::IllegalGeneration => Code::IllegalGeneration,
            GroupError::Rebalancing => Code::RebalanceInProgress,
            GroupError::Fenced => Code::FencedInstanceId,
            GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
            GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
            GroupError::TooLarge => Code::GroupMaxSizeReached,
            GroupError::Moved => Code::NotCoordinator,
            GroupError::Unavailable => Code::CoordinatorNotAvailable,
        };
        Self::new(code, error)
    }
}

/// An outcome's fields in an answer.
pub(crate) trait Outcome {
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> Outcome for Result<T, Failure> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, |failure| failure.code.code())
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err().map(|failure| failure.message.clone())
    }
}
