//! Everything about a stored message but its body.
//!
//! JetStream obeys `Nats-*` headers from anyone, so all of it travels as base64 in one header, and
//! no publisher's text reaches the header block. A plain message has no header at all. A publish
//! leaves room for what the engine adds later, so whatever was accepted can be dead-lettered.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_bus::wire::headers::name::MESSAGE_ID;
use buslane_bus::wire::{Headers, Timestamp};
use buslane_bus::{Outgoing, Subject};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::topics::Topic;
use crate::{DeadLetter, Message, Offset, Payload};

const HEADER: &str = "Buslane-Queue";
/// The bus refuses a block above 64 KiB.
const MAX_HEADER_BYTES: usize = 48 * 1024;
/// Holds an id, a time and a dead letter with the longest names and reason.
const RESERVED_BYTES: usize = 8 * 1024;
const MAX_REASON_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Envelope {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    /// When a delayed message may be seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) due: Option<u64>,
    /// On a copy, or on what was sent to a backend first: the id and time of the publish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) original: Option<(String, Timestamp)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dead: Option<DeadLetter>,
    /// See [`Message::first_offset`]. The first release did not store it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) first_offset: Option<u64>,
}

/// A message as the bus returns it.
pub(crate) struct Stored {
    pub(crate) sequence: u64,
    pub(crate) time: Timestamp,
    pub(crate) headers: Headers,
    pub(crate) payload: Bytes,
}

impl From<buslane_bus::wire::jetstream::StoredMessage> for Stored {
    fn from(message: buslane_bus::wire::jetstream::StoredMessage) -> Self {
        Self {
            sequence: message.seq,
            time: message.time,
            headers: message.headers(),
            payload: message.data,
        }
    }
}

impl From<buslane_bus::Delivery> for Stored {
    fn from(delivery: buslane_bus::Delivery) -> Self {
        Self {
            sequence: delivery.stream_sequence,
            time: delivery.time,
            headers: delivery.headers,
            payload: delivery.payload,
        }
    }
}

impl Stored {
    /// Only a client on the broker port can spoil an envelope. The body is then served alone.
    pub(crate) fn envelope(&self) -> Envelope {
        let decode = |text| serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok();
        self.headers
            .get(HEADER)
            .and_then(decode)
            .unwrap_or_default()
    }

    pub(crate) fn into_message(self, topic: &Topic) -> Message {
        let envelope = self.envelope();
        let (message_id, published_at) = envelope
            .original
            .unwrap_or_else(|| (topic.message_id(self.sequence), self.time));
        Message {
            message_id,
            topic: topic.name.clone(),
            payload: Payload(self.payload),
            headers: envelope.headers,
            partition_key: envelope.key,
            offset: topic.offset(self.sequence),
            published_at,
            dead_letter: envelope.dead,
            first_offset: envelope.first_offset.map(Offset),
        }
    }
}

impl Envelope {
    /// The envelope and body of a copy that keeps the message's identity.
    pub(crate) fn copy_of(message: Message) -> (Self, Bytes) {
        let envelope = Self {
            headers: message.headers,
            key: message.partition_key,
            original: Some((message.message_id, message.published_at)),
            first_offset: message.first_offset.map(|offset| offset.0),
            ..Self::default()
        };
        (envelope, message.payload.0)
    }

    /// `dedup_id` is the id by which the stream drops a repeat.
    pub(crate) fn outgoing(
        &self,
        subject: Subject,
        payload: Bytes,
        dedup_id: Option<String>,
    ) -> Result<Outgoing> {
        Ok(Outgoing::new(subject, payload).with_headers(self.headers(dedup_id)?))
    }

    /// The header block that [`Self::outgoing`] gives a message.
    pub(crate) fn headers(&self, dedup_id: Option<String>) -> Result<Headers> {
        let encoded = match *self == Self::default() {
            true => None,
            false => Some(BASE64_STANDARD.encode(serde_json::to_vec(self)?)),
        };
        let pairs = [(MESSAGE_ID, dedup_id), (HEADER, encoded)];
        let pairs = pairs
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        Headers::from_pairs(pairs).map_err(|_| Error::Damaged)
    }
}

/// Checks a publisher's message against the bus's ceiling.
pub(crate) fn check_size(headers: &Headers, payload: &[u8], ceiling: usize) -> Result<()> {
    at_most("the headers are", headers.len(), MAX_HEADER_BYTES)?;
    let room = ceiling.saturating_sub(RESERVED_BYTES);
    at_most("the message is", headers.len() + payload.len(), room)
}

pub(crate) fn check_reason(reason: &str) -> Result<()> {
    let quotes = 2;
    at_most(
        "the reason is",
        serde_json::to_vec(reason)?.len() - quotes,
        MAX_REASON_BYTES,
    )
}

fn at_most(what: &'static str, size: usize, ceiling: usize) -> Result<()> {
    if size > ceiling {
        return Err(Error::TooLarge {
            what,
            size,
            ceiling,
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use buslane_bus::{Owner, qualify};

    use super::*;
    use crate::{GroupName, TopicName};

    #[test]
    fn the_reserve_holds_the_largest_dead_letter() {
        let longest = format!("{}{}", "t".repeat(128), ".dlq".repeat(16));
        let at = Timestamp::from_unix_nanoseconds(i64::MAX);
        let reason = "r".repeat(MAX_REASON_BYTES);
        check_reason(&reason).expect("the longest reason");
        let envelope = Envelope {
            original: Some(("i".repeat(40), at)),
            due: Some(u64::MAX),
            first_offset: Some(u64::MAX),
            dead: Some(DeadLetter {
                reason,
                topic: TopicName::new(&longest).expect("valid"),
                consumer_group: GroupName::new(&"g".repeat(64)).expect("valid"),
                delivery_count: u64::MAX,
                at,
            }),
            ..Envelope::default()
        };
        let subject = qualify(Owner::Platform, "x").expect("valid");
        let stored = envelope.outgoing(subject, Bytes::new(), Some("o".repeat(64)));
        assert!(stored.expect("stored").size() + 1024 < RESERVED_BYTES);
    }
}
