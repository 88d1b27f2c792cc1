//! Messages on their way in and out. They serialize as `/v1/queue` shows them.

use std::collections::BTreeMap;
use std::time::Duration;

use buslane_bus::wire::Timestamp;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::payload::PayloadFields;
use crate::trace::{TRACEPARENT, TRACESTATE};
use crate::{Encoding, GroupName, Offset, Payload, TopicName, TraceContext};

/// A message to publish.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewMessage {
    /// Its body.
    pub payload: Payload,
    /// Any names and values. They never become headers of the bus.
    pub headers: BTreeMap<String, String>,
    /// On an ordered topic, messages with one key are leased one at a time, in order.
    pub partition_key: Option<String>,
    /// A repeat within the topic's window stores nothing.
    pub dedup_id: Option<String>,
    /// How long no group and no reader sees it.
    pub delay: Duration,
    /// In place of `delay`: the time until which none does.
    pub deliver_at: Option<Timestamp>,
    /// What only one wire protocol can express, under that protocol's name. Every copy keeps it.
    pub protocols: BTreeMap<String, serde_json::Value>,
    /// The trace that it is published in. Every copy keeps it, and a trigger's call continues it.
    pub trace: Option<TraceContext>,
    /// An id of the engine's own, which is sent even to a topic that ignores `dedup_id`.
    pub(crate) own_dedup_id: Option<String>,
}

impl NewMessage {
    /// A message that has only a body.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self {
            payload: Payload {
                bytes: payload.into(),
                encoding: None,
            },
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
    /// Where it, or its first copy, was stored. `None` if it went only to an outside broker.
    #[serde(skip)]
    pub offset: Option<Offset>,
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
    /// `base64`, if the key is that of a Kafka record and is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_key_encoding: Option<Encoding>,
    /// A Kafka record's headers in order, if `headers` cannot show them as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub raw_headers: Vec<RawHeader>,
    /// A Kafka record's own time, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp: Option<i64>,
    /// Its place in the topic. A redrive gives it a new one.
    #[schema(value_type = String)]
    pub offset: Offset,
    /// When it was first published.
    #[schema(value_type = String, format = DateTime)]
    pub published_at: Timestamp,
    /// When groups and readers will get it, while it is delayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deliver_at: Option<Timestamp>,
    /// Where it failed, if it is a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter: Option<DeadLetter>,
    /// The W3C trace context of its publish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<String>,
    /// What tracing vendors had added to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<String>,
    /// On a dead letter or a redriven message: where it first lay in the topic that it came from.
    #[serde(skip)]
    pub(crate) first_offset: Option<Offset>,
    /// See [`NewMessage::protocols`].
    #[serde(skip)]
    pub protocols: BTreeMap<String, serde_json::Value>,
}

impl Message {
    /// The trace of its publish, or else the one in its own headers, where Kafka clients put theirs.
    pub(crate) fn trace(&self) -> Option<TraceContext> {
        let (parent, state) = match &self.traceparent {
            Some(parent) => (parent, self.tracestate.as_ref()),
            None => (self.headers.get(TRACEPARENT)?, self.headers.get(TRACESTATE)),
        };
        TraceContext::parse(parent, state.map(String::as_str))
    }
}

/// One header of a Kafka record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = QueueRawHeader)]
#[non_exhaustive]
pub struct RawHeader {
    /// Others may have the same.
    pub name: String,
    /// In base64, or `null`.
    pub value: Option<String>,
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
    /// The last reason that a nack of it gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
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
