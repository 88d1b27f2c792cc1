//! The requests and replies of the JetStream API.
//!
//! Reading is lenient, as a client must be: absent fields take their zero value, and the two
//! configs keep fields they do not know in `other`. The node refuses those by name. Build a value
//! with `..Default::default()`, since these types grow with the API.

mod account;
mod ack;
mod consumer;
mod error;
mod message;
mod serving;
mod stream;

pub use account::{AccountInfo, AccountLimits, ApiStatistics};
pub use ack::{ACK_PREFIX, AckSubject, AckVerb};
pub use consumer::{
    AckPolicy, ConsumerAction, ConsumerConfig, ConsumerInfo, ConsumerPage, CreateConsumerRequest,
    DeliverPolicy, PauseRequest, PauseResponse, PullRequest, ReplayPolicy, SequencePair,
};
pub use error::{ApiError, ErrorCode, ReplyError, parse_reply};
pub use message::{DeleteMessageRequest, GetRequest, GetResponse, PubAck, StoredMessage};
use serde::{Deserialize, Deserializer, Serialize};
pub use serving::{
    encode_response, expect_empty, first_in_use, needs_higher_level, page, parse_json,
    parse_optional_request, parse_request,
};
pub use stream::{
    Compression, ConsumerLimits, DiscardPolicy, PurgeRequest, PurgeResponse, RetentionPolicy,
    StorageType, StreamConfig, StreamInfo, StreamInfoRequest, StreamPage, StreamState,
};

/// What every API subject starts with.
pub const API_PREFIX: &str = "$JS.API.";

/// Fields of a config that this crate has no name for.
pub type OtherFields = serde_json::Map<String, serde_json::Value>;

/// Asks for one page of names or of infos.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PageRequest {
    /// How many to skip.
    pub offset: i64,
    /// For streams: only those with a subject that overlaps this pattern.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: String,
}

/// The reply to a delete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Success {
    /// True unless the reply holds an error.
    pub success: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// nats-server writes an empty list as `null`.
fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}
