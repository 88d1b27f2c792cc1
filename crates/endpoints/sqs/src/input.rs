//! The parameters of any action, in either protocol. They have the names of the JSON protocol.
//!
//! `null` is absent, and an unknown field is ignored. A list or map keeps one entry more than any
//! action allows, so that a long one takes no memory and can still be refused by its own rule.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::error::{Code, Error, Result};

pub(crate) const MAX_ENTRIES: usize = 10;
/// Of attribute names, tags and their keys.
pub(crate) const MAX_NAMES: usize = 100;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Input {
    pub(crate) queue_url: Option<String>,
    pub(crate) queue_name: Option<String>,
    pub(crate) queue_name_prefix: Option<String>,
    pub(crate) next_token: Option<String>,
    pub(crate) max_results: Option<Integer>,
    pub(crate) attributes: Map<String, MAX_NAMES>,
    #[serde(alias = "tags")]
    pub(crate) tags: Map<String, MAX_NAMES>,
    pub(crate) tag_keys: List<String, MAX_NAMES>,
    pub(crate) attribute_names: List<String, MAX_NAMES>,
    pub(crate) message_system_attribute_names: List<String, MAX_NAMES>,
    pub(crate) message_attribute_names: List<String, MAX_NAMES>,
    pub(crate) max_number_of_messages: Option<Integer>,
    pub(crate) wait_time_seconds: Option<Integer>,
    pub(crate) source_arn: Option<String>,
    pub(crate) destination_arn: Option<String>,
    pub(crate) max_number_of_messages_per_second: Option<Integer>,
    pub(crate) task_handle: Option<String>,
    pub(crate) entries: List<Entry, MAX_ENTRIES>,
    // An action on one message has these of an entry. Serde's `flatten` would buffer the whole input.
    message_body: Option<Text>,
    delay_seconds: Option<Integer>,
    message_attributes: Map<AttributeValue, MAX_ENTRIES>,
    message_system_attributes: Map<AttributeValue, MAX_ENTRIES>,
    message_deduplication_id: Option<String>,
    message_group_id: Option<String>,
    receipt_handle: Option<String>,
    pub(crate) visibility_timeout: Option<Integer>,
}

/// One entry of any batch.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Entry {
    pub(crate) id: Option<String>,
    pub(crate) message_body: Option<Text>,
    pub(crate) delay_seconds: Option<Integer>,
    pub(crate) message_attributes: Map<AttributeValue, MAX_ENTRIES>,
    pub(crate) message_system_attributes: Map<AttributeValue, MAX_ENTRIES>,
    pub(crate) message_deduplication_id: Option<String>,
    pub(crate) message_group_id: Option<String>,
    pub(crate) receipt_handle: Option<String>,
    pub(crate) visibility_timeout: Option<Integer>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct AttributeValue {
    pub(crate) data_type: Option<String>,
    pub(crate) string_value: Option<String>,
    /// In base64.
    pub(crate) binary_value: Option<String>,
    pub(crate) string_list_values: List<IgnoredAny, 0>,
    pub(crate) binary_list_values: List<IgnoredAny, 0>,
}

impl Input {
    pub(crate) fn from_json(body: &[u8]) -> Result<Self> {
        match body.trim_ascii() {
            [] => Ok(Self::default()),
            object @ [b'{', ..] => serde_json::from_slice(object).map_err(malformed),
            _ => Err(malformed("it is not a JSON object")),
        }
    }

    /// For an action on one message.
    pub(crate) fn into_entry(self) -> Entry {
        Entry {
            id: None,
            message_body: self.message_body,
            delay_seconds: self.delay_seconds,
            message_attributes: self.message_attributes,
            message_system_attributes: self.message_system_attributes,
            message_deduplication_id: self.message_deduplication_id,
            message_group_id: self.message_group_id,
            receipt_handle: self.receipt_handle,
            visibility_timeout: self.visibility_timeout,
        }
    }
}

pub(crate) fn malformed(why: impl fmt::Display) -> Error {
    let text = format!("the request's parameters are malformed: {why}");
    Error::new(Code::InvalidParameterValue, text)
}

/// A parameter that must be there, and not empty.
pub(crate) fn required<'a>(name: &str, value: &'a Option<String>) -> Result<&'a str> {
    let value = value.as_deref().filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::missing(name))
}

/// A parameter that may be absent.
pub(crate) fn within(
    name: &str,
    value: Option<Integer>,
    range: RangeInclusive<u32>,
) -> Result<Option<u32>> {
    let check = |value: Integer| {
        value
            .within(&range)
            .map_err(|rule| Error::invalid(name, rule))
    };
    value.map(check).transpose()
}

/// A number, or a string of one. `None` is anything else, which is refused where it is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Integer(Option<u32>);

impl Integer {
    pub(crate) fn parse(text: &str) -> Self {
        Self(text.parse().ok())
    }

    pub(crate) fn within(self, range: &RangeInclusive<u32>) -> std::result::Result<u32, String> {
        let rule = || {
            format!(
                "must be a whole number from {} to {}",
                range.start(),
                range.end()
            )
        };
        self.0
            .filter(|value| range.contains(value))
            .ok_or_else(rule)
    }
}

impl<'de> Deserialize<'de> for Integer {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_any(Self(None))
    }
}

impl Visitor<'_> for Integer {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a whole number")
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> std::result::Result<Self, E> {
        Ok(Self(value.try_into().ok()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> std::result::Result<Self, E> {
        Ok(Self(value.try_into().ok()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> std::result::Result<Self, E> {
        Ok(Self(
            Some(value as u32).filter(|whole| f64::from(*whole) == value),
        ))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self, E> {
        Ok(Self::parse(text))
    }
}

/// A string that may hold half of a surrogate pair, so that only its own entry fails for it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Text(pub(crate) Vec<u8>);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_bytes(Self::default())
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> std::result::Result<Self, E> {
        Ok(Self(bytes.to_vec()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_string<E: de::Error>(self, text: String) -> std::result::Result<Self, E> {
        Ok(Self(text.into()))
    }
}

/// The first `MAX + 1` items of a list.
#[derive(Debug, PartialEq)]
pub(crate) struct List<T, const MAX: usize>(pub(crate) Vec<T>);

/// The first `MAX + 1` entries of a map, in the request's order.
#[derive(Debug, PartialEq)]
pub(crate) struct Map<T, const MAX: usize>(pub(crate) Vec<(String, T)>);

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> Default for Map<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

fn at_most<'a, T>(name: &str, items: &'a [T], most: usize) -> Result<&'a [T]> {
    match items.len() > most {
        true => Err(Error::invalid(
            name,
            format_args!("there may be at most {most}"),
        )),
        false => Ok(items),
    }
}

impl<T, const MAX: usize> List<T, MAX> {
    /// Refuses a list that was cut short.
    pub(crate) fn whole(&self, name: &str) -> Result<&[T]> {
        at_most(name, &self.0, MAX)
    }
}

impl<T, const MAX: usize> Map<T, MAX> {
    /// Refuses a map that was cut short.
    pub(crate) fn whole(&self, name: &str) -> Result<&[(String, T)]> {
        at_most(name, &self.0, MAX)
    }
}

/// Reads a list or a map. PHP writes an empty map as an empty list.
struct Bounded<Collection>(PhantomData<Collection>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_any(Bounded::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for Map<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_any(Bounded::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Bounded<List<T, MAX>> {
    type Value = List<T, MAX>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Self::Value, E> {
        Ok(List::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(
        self,
        mut all: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while kept.len() <= MAX {
            match all.next_element::<Option<T>>()? {
                Some(item) => kept.extend(item),
                None => return Ok(List(kept)),
            }
        }
        IgnoredAny.visit_seq(all).map(|_| List(kept))
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for Bounded<Map<T, MAX>> {
    type Value = Map<T, MAX>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_unit<E: de::Error>(self) -> std::result::Result<Self::Value, E> {
        Ok(Map::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(
        self,
        mut all: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        match all.next_element::<IgnoredAny>()? {
            Some(_) => Err(de::Error::invalid_type(de::Unexpected::Seq, &self)),
            None => Ok(Map::default()),
        }
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut all: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while kept.len() <= MAX {
            match all.next_entry::<String, Option<T>>()? {
                Some((key, value)) => kept.extend(value.map(|value| (key, value))),
                None => return Ok(Map(kept)),
            }
        }
        IgnoredAny.visit_map(all).map(|_| Map(kept))
    }
}
