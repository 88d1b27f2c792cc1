//! What is asked of a group, and its answers. Instances send each other these as JSON.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::TopicName;

const MAX_ID_BYTES: usize = 255;

/// A group's id: any text of 1 to 255 bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GroupId(Arc<str>);

impl GroupId {
    /// The id as it was given.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for GroupId {
    type Error = GroupError;

    fn try_from(id: String) -> Result<Self, GroupError> {
        let is_valid = (1..=MAX_ID_BYTES).contains(&id.len());
        is_valid
            .then(|| Self(id.into()))
            .ok_or(GroupError::InvalidId)
    }
}

impl From<GroupId> for String {
    fn from(id: GroupId) -> Self {
        id.as_str().to_owned()
    }
}

/// Bytes that only the group's members understand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Opaque(pub Bytes);

impl Serialize for Opaque {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Opaque {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(input)?);
        Ok(Self(decoded.map_err(serde::de::Error::custom)?.into()))
    }
}

/// Why a group refuses a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum GroupError {
    #[error("a group's id is 1 to 255 bytes")]
    InvalidId,
    #[error("there is no such group")]
    NotFound,
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has no such member")]
    UnknownMember,
    #[error("the group is in another generation")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("another member has taken this instance id")]
    Fenced,
    #[error("the member shares no protocol with the group")]
    InconsistentProtocol,
    #[error("a session timeout is from 6 seconds to 30 minutes")]
    InvalidSessionTimeout,
    #[error("the group, or the org's groups together, have too many members or bytes")]
    TooLarge,
    #[error("the group is moving to another instance")]
    Moved,
    #[error("the group's state cannot be reached")]
    Unavailable,
}

/// Who asks, and what it takes the group's generation to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub member: String,
    /// A static member keeps this across its restarts.
    pub instance: Option<String>,
    pub generation: i32,
}

/// What a member says of itself when it joins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub client_id: String,
    pub client_host: String,
    pub session_ms: u64,
    pub rebalance_ms: u64,
    /// Each with its metadata, the preferred one first.
    pub protocols: Vec<(String, Opaque)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Join {
    /// A new member has an empty id.
    pub by: Identity,
    /// The id that a new member gets.
    pub new_id: String,
    /// Whether a new member first only learns its id, so that a join which it repeats adds no other.
    pub confirms_id: bool,
    pub protocol_type: String,
    pub profile: Profile,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncMember {
    pub by: Identity,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// The leader's, by member.
    pub assignments: BTreeMap<String, Opaque>,
}

/// A group's place in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub offset: i64,
    pub metadata: Option<String>,
}

/// Offsets in one incarnation of a topic, by partition. In a change, `None` removes one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicOffsets<Offset = Option<Committed>> {
    pub topic: TopicName,
    /// As [`Log::id`](crate::partitions::Log::id).
    pub topic_id: u64,
    pub partitions: BTreeMap<u32, Offset>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupRequest {
    Join(Join),
    Sync(SyncMember),
    Heartbeat(Identity),
    Leave(Vec<Identity>),
    /// With a negative generation it comes from outside the group, which must then be empty.
    Commit(Identity, Vec<TopicOffsets>),
    DeleteOffsets(Vec<TopicOffsets>),
    Describe,
    Delete,
}

impl GroupRequest {
    /// Whether it makes its group, if there is none.
    pub fn creates(&self) -> bool {
        match self {
            Self::Join(join) => join.by.member.is_empty(),
            Self::Commit(by, _) => by.generation < 0,
            _ => false,
        }
    }

    /// Whether its answer waits for other members.
    pub fn waits(&self) -> bool {
        matches!(self, Self::Join(_) | Self::Sync(_))
    }
}

/// A group's generation, as one member or an observer sees it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    /// After a join, only the leader gets them.
    pub members: Vec<MemberInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberInfo {
    pub id: String,
    pub instance: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Opaque,
    pub assignment: Opaque,
}

/// The names are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupAnswer {
    Done,
    /// The id with which a new member is to join again.
    JoinAgain(String),
    /// With the member's id.
    Joined(String, Generation),
    /// With the member's assignment.
    Synced(Opaque, Generation),
    /// For each member that was named.
    Left(Vec<Result<(), GroupError>>),
    Described(GroupState, Generation),
}

pub type GroupOutcome = Result<GroupAnswer, GroupError>;
