//! Messages on their way in and out. They serialize as `/v1/queue` shows them.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_bus::wire::Timestamp;
use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::{GroupName, Offset, TopicName};

/// A message's bytes. JSON is shown as it is; other bytes become a string with an `encoding`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload(pub(crate) Bytes);

impl Payload {
    /// The bytes as they were published.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut fields = out.serialize_map(None)?;
        if let Ok(json) = serde_json::from_slice::<&RawValue>(&self.0) {
            fields.serialize_entry("payload", json)?;
        } else if let Ok(text) = str::from_utf8(&self.0) {
            fields.serialize_entry("payload", text)?;
            fields.serialize_entry("encoding", "text")?;
        } else {
            fields.serialize_entry("payload", &BASE64_STANDARD.encode(&self.0))?;
            fields.serialize_entry("encoding", "base64")?;
        }
        fields.end()
    }
}

#[derive(ToSchema)]
#[schema(as = QueuePayload)]
#[expect(dead_code, reason = "it only describes how a Payload serializes")]
struct PayloadFields {
    /// Any JSON value, byte for byte as it was published.
    payload: serde_json::Value,
    /// `text` or `base64`, when the message is not JSON and `payload` is a string of its bytes.
    encoding: Option<String>,
}

/// A message to publish.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewMessage {
    /// Its body.
    pub payload: Payload,
    /// Any names and values. They never become headers of the bus.
    pub headers: BTreeMap<String, String>,
    /// Carried with the message. It orders nothing.
    pub partition_key: Option<String>,
    /// A repeat within the topic's window stores nothing.
    pub dedup_id: Option<String>,
    /// How long no group and no reader sees it.
    pub delay: Duration,
}

impl NewMessage {
    /// A message that has only a body.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self {
            payload: Payload(payload.into()),
            ..Self::default()
        }
    }
}

/// The receipt for a message that is durable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueuePublished)]
#[non_exhaustive]
pub struct Published {
    /// Its id, or that of its first copy.
    pub message_id: String,
    /// Whether its `dedupId` had been seen, so that nothing was stored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
}

/// A stored message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueMessage)]
#[non_exhaustive]
pub struct Message {
    /// Unique within the org, and the same on every delivery, as a dead letter and after a redrive.
    pub message_id: String,
    /// The topic that it was read from.
    #[schema(value_type = String)]
    pub topic: TopicName,
    /// Its body.
    #[serde(flatten)]
    #[schema(value_type = PayloadFields)]
    pub payload: Payload,
    /// The publisher's names and values.
    pub headers: BTreeMap<String, String>,
    /// The publisher's key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_key: Option<String>,
    /// Its place in the topic. A redrive gives it a new one.
    #[schema(value_type = String)]
    pub offset: Offset,
    /// When it was first published.
    #[schema(value_type = String, format = DateTime)]
    pub published_at: Timestamp,
    /// Where it failed, if it is a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<DeadLetter>,
    /// On a dead letter or a redriven message: where it first lay in the topic that it came from.
    #[serde(skip)]
    pub(crate) first_offset: Option<Offset>,
}

/// Why and where a message was given up on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueDeadLetter)]
#[non_exhaustive]
pub struct DeadLetter {
    /// `max_deliveries`, `rejected`, or the worker's own words.
    pub reason: String,
    /// The topic that it came from.
    #[schema(value_type = String)]
    pub topic: TopicName,
    /// The group that gave up.
    #[schema(value_type = String)]
    pub consumer_group: GroupName,
    /// The count of its last delivery.
    pub delivery_count: u64,
    /// When it was given up on.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

/// A message that one worker holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueDelivery)]
#[non_exhaustive]
pub struct Delivery {
    /// The message.
    #[serde(flatten)]
    pub message: Message,
    /// What settles or extends this delivery, on any instance.
    pub delivery_token: String,
    /// One more than the deliveries that failed before this one.
    pub delivery_count: u64,
    /// When the token stops working and the message returns to its group.
    #[schema(value_type = String, format = DateTime)]
    pub lease_expires_at: Timestamp,
}

/// A renewed lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = QueueLease)]
#[non_exhaustive]
pub struct Lease {
    /// The token to use from now on.
    pub delivery_token: String,
    /// When it stops working.
    #[schema(value_type = String, format = DateTime)]
    pub lease_expires_at: Timestamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(bytes: &'static [u8]) -> String {
        serde_json::to_string(&Payload(bytes.into())).expect("serializable")
    }

    #[test]
    fn json_is_shown_as_it_is_and_other_bytes_say_their_encoding() {
        assert_eq!(
            shown(br#"{"b": 1e999, "a":1}"#),
            r#"{"payload":{"b": 1e999, "a":1}}"#
        );
        assert_eq!(shown(b"1} ,{"), r#"{"payload":"1} ,{","encoding":"text"}"#);
        assert_eq!(shown(b""), r#"{"payload":"","encoding":"text"}"#);
        assert_eq!(
            shown(b"\"\xff\""),
            r#"{"payload":"Iv8i","encoding":"base64"}"#
        );
    }
}
