//! Everything about a stored message but its body.
//!
//! JetStream obeys `Nats-*` headers from anyone, so all of it travels as base64 in one header, and
//! no publisher's text reaches the header block. A plain message has no header at all. A publish
//! leaves room for what the engine adds later, so whatever was accepted can be dead-lettered.
//!
//! A Kafka record's time has a header of its own, since many records have nothing else.
//!
//! On an ordered topic a second header holds the hash of the key. It is set as a message enters
//! the log, and it alone makes that message an ordered one.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use buslane_bus::wire::headers::name::MESSAGE_ID;
use buslane_bus::wire::{HeaderBlock, Headers, Timestamp};
use buslane_bus::{Outgoing, Subject};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::order::KeyHash;
use crate::topics::Topic;
use crate::{DeadLetter, Encoding, Message, Offset, Payload, RawHeader, clock};

const HEADER: &str = "Buslane-Queue";
const ORDER_HEADER: &str = "Buslane-Order";
const TIME_HEADER: &str = "Buslane-Time";
/// The bus refuses a block above 64 KiB.
const MAX_HEADER_BYTES: usize = 48 * 1024;
/// Holds an id, a time and a dead letter with the longest names and reason.
pub(crate) const RESERVED_BYTES: usize = 8 * 1024;
const MAX_REASON_BYTES: usize = 4096;
const MAX_ERROR_BYTES: usize = 1024;
/// What a dead letter's reason and last error may take together.
const MAX_LETTER_BYTES: usize = MAX_REASON_BYTES + 128;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Envelope {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) key_encoding: Option<Encoding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) raw_headers: Vec<RawHeader>,
    #[serde(skip)]
    pub(crate) timestamp: Option<i64>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) traceparent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tracestate: Option<String>,
    /// What only one wire protocol can express, such as typed or repeated headers, under that
    /// protocol's name. The engine never looks inside, and every copy keeps it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) protocols: BTreeMap<String, serde_json::Value>,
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

/// An envelope as it lies in a header block.
#[derive(Default)]
pub(crate) struct Encoded<'a> {
    /// `None` if it says nothing but the time.
    pub(crate) text: Option<&'a [u8]>,
    pub(crate) timestamp: Option<i64>,
}

impl<'a> Encoded<'a> {
    #[inline]
    pub(crate) fn find(headers: HeaderBlock<'a>) -> Self {
        let mut found = Self::default();
        for (name, value) in headers.iter() {
            if name == HEADER.as_bytes() {
                found.text = found.text.or(Some(value));
            } else if name == TIME_HEADER.as_bytes() && found.timestamp.is_none() {
                found.timestamp = str::from_utf8(value).ok().and_then(|it| it.parse().ok());
            }
        }
        found
    }

    /// Only a client on the broker port can spoil an envelope. The body is then served alone.
    pub(crate) fn decode(self) -> Envelope {
        let decode = |text| serde_json::from_slice(&BASE64_STANDARD.decode(text).ok()?).ok();
        Envelope {
            timestamp: self.timestamp,
            ..self.text.and_then(decode).unwrap_or_default()
        }
    }
}

impl Stored {
    pub(crate) fn envelope(&self) -> Envelope {
        Encoded::find(self.headers.block()).decode()
    }

    /// `None` for a message that takes no part in any order.
    pub(crate) fn order_key(&self) -> Option<KeyHash> {
        self.headers.get(ORDER_HEADER)?.parse().ok()
    }

    /// For a message in a slot, which shows when it is due.
    pub(crate) fn into_delayed_message(self, topic: &Topic) -> Message {
        Message {
            deliver_at: self.envelope().due.map(clock::timestamp),
            ..self.into_message(topic)
        }
    }

    pub(crate) fn into_message(self, topic: &Topic) -> Message {
        let envelope = self.envelope();
        let (message_id, published_at) = envelope
            .original
            .unwrap_or_else(|| (topic.message_id(self.sequence), self.time));
        Message {
            message_id,
            topic: topic.name.clone(),
            payload: Payload {
                bytes: self.payload,
                encoding: envelope.encoding,
            },
            headers: envelope.headers,
            partition_key: envelope.key,
            partition_key_encoding: envelope.key_encoding,
            raw_headers: envelope.raw_headers,
            timestamp: envelope.timestamp,
            offset: topic.offset(self.sequence),
            published_at,
            deliver_at: None,
            dead_letter: envelope.dead,
            traceparent: envelope.traceparent,
            tracestate: envelope.tracestate,
            protocols: envelope.protocols,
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
            key_encoding: message.partition_key_encoding,
            raw_headers: message.raw_headers,
            timestamp: message.timestamp,
            encoding: message.payload.encoding,
            original: Some((message.message_id, message.published_at)),
            first_offset: message.first_offset.map(|offset| offset.0),
            protocols: message.protocols,
            traceparent: message.traceparent,
            tracestate: message.tracestate,
            ..Self::default()
        };
        (envelope, message.payload.bytes)
    }

    pub(crate) fn key_bytes(&self) -> Option<Cow<'_, [u8]>> {
        let key = self.key.as_ref()?;
        let decoded = self
            .key_encoding
            .and_then(|_| BASE64_STANDARD.decode(key).ok());
        Some(decoded.map_or(key.as_bytes().into(), Cow::from))
    }

    /// Where it goes in a topic, unless its partition is named.
    pub(crate) fn subject_in(&self, topic: &Topic) -> Result<Subject> {
        topic.subject_for(|| self.key_bytes())
    }

    /// `dedup_id` is the id by which the stream drops a repeat.
    pub(crate) fn outgoing(
        &self,
        topic: &Topic,
        subject: Subject,
        payload: Bytes,
        dedup_id: Option<String>,
    ) -> Result<Outgoing> {
        let headers = self.with_order(topic, self.headers(dedup_id)?)?;
        Ok(Outgoing::new(subject, payload).with_headers(headers))
    }

    /// Adds the key's hash to this envelope's headers, if the topic is ordered.
    pub(crate) fn with_order(&self, topic: &Topic, headers: Headers) -> Result<Headers> {
        let Some(hash) = self.key_hash(topic) else {
            return Ok(headers);
        };
        (headers.extended([(ORDER_HEADER, hash)])).map_err(|_| Error::Damaged)
    }

    fn key_hash(&self, topic: &Topic) -> Option<String> {
        let key = self.key.as_ref().filter(|_| topic.record.ordered)?;
        Some(KeyHash::new(topic.record.incarnation, key).to_string())
    }

    /// The header block that is the same in any topic.
    pub(crate) fn headers(&self, dedup_id: Option<String>) -> Result<Headers> {
        let (encoded, mut digits) = (self.encode()?, itoa::Buffer::new());
        let pairs = [
            (MESSAGE_ID, dedup_id.as_deref()),
            (HEADER, encoded.as_deref()),
            (TIME_HEADER, self.timestamp.map(|time| digits.format(time))),
        ];
        let pairs = pairs
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        Headers::from_pairs(pairs).map_err(|_| Error::Damaged)
    }

    /// Writes a log record's whole block, with no allocation if it has only a value and a time.
    /// `id` is a header of our own making.
    pub(crate) fn write_headers(
        &self,
        topic: &Topic,
        id: Option<(&str, &str)>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let (encoded, hash) = (self.encode()?, self.key_hash(topic));
        let (mut pairs, mut count, mut digits) = ([("", ""); 4], 0, itoa::Buffer::new());
        let present = [
            id,
            encoded.as_deref().map(|text| (HEADER, text)),
            self.timestamp
                .map(|time| (TIME_HEADER, digits.format(time))),
            hash.as_deref().map(|hash| (ORDER_HEADER, hash)),
        ];
        for pair in present.into_iter().flatten() {
            (pairs[count], count) = (pair, count + 1);
        }
        HeaderBlock::default().extend_unchecked_into(out, &pairs[..count]);
        Ok(())
    }

    /// `None` if it says nothing but the time.
    fn encode(&self) -> Result<Option<String>> {
        let plain = Self {
            timestamp: self.timestamp,
            ..Self::default()
        };
        match *self == plain {
            true => Ok(None),
            false => Ok(Some(BASE64_STANDARD.encode(serde_json::to_vec(self)?))),
        }
    }
}

/// Checks a publisher's message against the bus's ceiling.
pub(crate) fn check_size(headers: HeaderBlock<'_>, payload: &[u8], ceiling: usize) -> Result<()> {
    at_most("the headers are", headers.len(), MAX_HEADER_BYTES)?;
    let room = ceiling.saturating_sub(RESERVED_BYTES);
    at_most("the message is", headers.len() + payload.len(), room)
}

pub(crate) fn check_reason(reason: &str) -> Result<()> {
    at_most("the reason is", escaped_length(reason), MAX_REASON_BYTES)
}

/// As much of a nack's reason as is kept. An empty one is none.
pub(crate) fn last_error(reason: &str) -> Option<String> {
    cut(reason, MAX_ERROR_BYTES)
}

/// As much of a last error as fits in a dead letter beside its reason.
pub(crate) fn last_error_beside(reason: &str, error: &str) -> Option<String> {
    cut(
        error,
        MAX_LETTER_BYTES.saturating_sub(escaped_length(reason)),
    )
}

fn cut(text: &str, mut room: usize) -> Option<String> {
    let fits = |character: &char| {
        let length = match character {
            '"' | '\\' | ..' ' => escaped_length(character.encode_utf8(&mut [0; 4])),
            _ => character.len_utf8(),
        };
        room.checked_sub(length).map(|left| room = left).is_some()
    };
    Some(String::from_iter(text.chars().take_while(fits))).filter(|kept| !kept.is_empty())
}

/// What a text takes in JSON, without its quotes.
fn escaped_length(text: &str) -> usize {
    serde_json::Value::from(text).to_string().len() - 2
}

pub(crate) fn at_most(what: &'static str, size: usize, ceiling: usize) -> Result<()> {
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
    use super::*;
    use crate::topics::Record;
    use crate::{GroupName, TopicName};

    fn ordered_topic() -> Topic {
        let (org, name) = (buslane_bus::org("acme"), TopicName::new("jobs"));
        let (org, name) = (org.expect("valid"), name.expect("valid"));
        let mut record = Record::new(&name, 0).expect("a record");
        record.ordered = true;
        Topic::new(&org, &name, record, 1).expect("a topic")
    }

    #[test]
    fn the_reserve_holds_the_largest_dead_letter() {
        let longest = format!("{}{}", "t".repeat(128), ".dlq".repeat(16));
        let at = Timestamp::from_unix_nanoseconds(i64::MAX);
        let reason = "r".repeat(MAX_REASON_BYTES);
        check_reason(&reason).expect("the longest reason");
        let envelope = Envelope {
            key: Some(String::new()),
            original: Some(("i".repeat(50), at)),
            due: Some(u64::MAX),
            first_offset: Some(u64::MAX),
            dead: Some(DeadLetter {
                last_error: last_error_beside(&reason, &"\u{1}".repeat(2000)),
                reason,
                topic: TopicName::new(&longest).expect("valid"),
                consumer_group: GroupName::new(&"g".repeat(64)).expect("valid"),
                delivery_count: u64::MAX,
                at,
            }),
            ..Envelope::default()
        };
        let (topic, id) = (ordered_topic(), Some("o".repeat(64)));
        let stored = envelope.outgoing(&topic, topic.main.clone(), Bytes::new(), id);
        assert!(stored.expect("stored").size() + 1024 < RESERVED_BYTES);
    }

    #[test]
    fn a_reason_is_cut_between_characters() {
        assert_eq!(last_error(&"€".repeat(400)), Some("€".repeat(341)));
        assert_eq!(last_error(&"\n".repeat(600)), Some("\n".repeat(512)));
        assert_eq!(last_error(""), None);
    }

    #[test]
    fn a_copy_keeps_what_only_a_wire_protocol_understands() {
        let envelope = Envelope {
            encoding: Some(Encoding::Base64),
            key_encoding: Some(Encoding::Base64),
            raw_headers: vec![RawHeader {
                name: String::new(),
                value: None,
            }],
            timestamp: Some(-1),
            protocols: [("other".to_owned(), serde_json::json!([["a", null], 7]))].into(),
            ..Envelope::default()
        };
        let stored = Stored {
            sequence: 1,
            time: Timestamp::default(),
            headers: envelope.headers(None).expect("encodable"),
            payload: Bytes::new(),
        };
        let (mut copy, _) = Envelope::copy_of(stored.into_message(&ordered_topic()));
        copy.original = None;
        assert_eq!(copy, envelope);
    }
}
