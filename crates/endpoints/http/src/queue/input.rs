//! Pieces of requests that several routes share.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use buslane_gateway::{Caller, Refusal, SentHeaders};
use buslane_queue::{GroupName, MAX_BATCH, NewMessage, Offset, TopicName};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::http::Problem;

/// The entries of a batch. By default they are still unparsed, so that a bad one fails alone.
pub(super) struct Entries<T = Box<RawValue>>(pub(super) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a list of 1 to {MAX_BATCH} entries")
    }

    fn visit_seq<List: SeqAccess<'de>>(mut self, mut list: List) -> Result<Self, List::Error> {
        while self.0.len() <= MAX_BATCH
            && let Some(entry) = list.next_element()?
        {
            self.0.push(entry);
        }
        if !(1..=MAX_BATCH).contains(&self.0.len()) {
            return Err(List::Error::custom(format!(
                "a batch has 1 to {MAX_BATCH} entries"
            )));
        }
        Ok(self)
    }
}

/// A struct that is written as an object. serde would also fill one from an array.
pub(super) struct Object<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<Map: MapAccess<'de>>(self, map: Map) -> Result<T, Map::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        input.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

/// What became of one entry of a batch.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = QueueOutcome)]
pub(super) enum Outcome<T> {
    Done(T),
    Refused { error: EntryError },
}

#[derive(Serialize, ToSchema)]
#[schema(as = QueueEntryError)]
pub(super) struct EntryError {
    status: u16,
    code: &'static str,
    detail: String,
}

impl<T> From<Result<T, Refusal>> for Outcome<T> {
    fn from(outcome: Result<T, Refusal>) -> Self {
        match outcome.map_err(Problem::from) {
            Ok(done) => Self::Done(done),
            Err(problem) => Self::Refused {
                error: EntryError {
                    status: problem.status,
                    code: problem.code,
                    detail: problem.detail.into_owned(),
                },
            },
        }
    }
}

/// A message with this JSON as its body, byte for byte.
pub(super) fn message(payload: Box<RawValue>, headers: Option<SentHeaders>) -> NewMessage {
    let mut message = NewMessage::new(String::from(Box::<str>::from(payload)));
    message.headers = headers.unwrap_or_default();
    message
}

/// The reason of a nack. Whatever it is, it must not keep the message from being settled.
pub(super) fn reason_text(reason: Option<&RawValue>) -> String {
    /// Read as bytes, a string may hold half of a surrogate pair.
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    let text = |json: &RawValue| {
        json.deserialize_bytes(Lossy)
            .unwrap_or_else(|_| json.to_string())
    };
    reason.map(text).unwrap_or_default()
}

/// Tells a `null` from an absent field.
pub(super) fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

pub(super) fn offset(field: &str, text: &str) -> Result<Offset, Problem> {
    text.parse().map_err(|rule| Problem::field(field, rule))
}

pub(super) fn milliseconds(count: Option<u64>) -> Duration {
    Duration::from_millis(count.unwrap_or(0))
}

/// A name outside the prefix is refused before one that is malformed.
pub(super) fn topic_name(caller: &Caller, topic: &str) -> Result<TopicName, Problem> {
    caller.check_prefix(topic)?;
    Ok(TopicName::new(topic)?)
}

pub(super) fn names(
    caller: &Caller,
    (topic, group): (String, String),
) -> Result<(TopicName, GroupName), Problem> {
    Ok((topic_name(caller, &topic)?, GroupName::new(&group)?))
}
