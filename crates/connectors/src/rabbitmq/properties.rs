//! Reads a message's AMQP 0-9-1 properties, whatever bytes its producer put in them.

use std::collections::BTreeMap;

use bytes::Buf as _;
use serde_json::{Map, Value, json};

use crate::messages::text;

/// A table or an array that is nested deeper is given as its bytes.
const MAX_DEPTH: usize = 32;
/// Holds what is left of the properties or the headers, from the first that cannot be read.
const UNREADABLE: &str = "buslane-unreadable";

enum Property {
    /// A short string that becomes a header of this name.
    Header(&'static str),
    Headers,
    MessageId,
    /// A short string that is left out.
    Text,
    /// A number of this many bytes that is left out.
    Number(usize),
}

/// In the order of their flags, from the highest bit, as far as the last one that is used.
const PROPERTIES: [Property; 11] = [
    Property::Header("content-type"),
    Property::Header("content-encoding"),
    Property::Headers,
    Property::Number(1),
    Property::Number(1),
    Property::Header("correlation-id"),
    Property::Header("reply-to"),
    Property::Text,
    Property::MessageId,
    Property::Number(8),
    Property::Header("type"),
];

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Properties {
    pub(super) message_id: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
}

impl Properties {
    pub(super) fn parse(mut input: &[u8]) -> Self {
        let (mut parsed, flags) = (Self::default(), input.try_get_u16().unwrap_or(0));
        for (place, property) in PROPERTIES.iter().enumerate() {
            let rest = input;
            if flags & (0x8000 >> place) != 0 && parsed.read(property, &mut input).is_none() {
                parsed.headers.insert(UNREADABLE.to_owned(), text(rest));
                break;
            }
        }
        parsed
    }

    fn read(&mut self, property: &Property, input: &mut &[u8]) -> Option<()> {
        match property {
            // One of the producer's own headers wins over a property of its name.
            Property::Header(name) => {
                let value = text(short(input)?);
                self.headers.entry((*name).to_owned()).or_insert(value);
            }
            Property::Headers => {
                for (name, value) in table(long(input)?, 0) {
                    let value = match value {
                        Value::String(text) => text,
                        other => other.to_string(),
                    };
                    self.headers.insert(name, value);
                }
            }
            Property::MessageId => {
                self.message_id = Some(text(short(input)?)).filter(|id| !id.is_empty());
            }
            Property::Text => _ = short(input)?,
            Property::Number(length) => _ = input.split_off(..*length)?,
        }
        Some(())
    }
}

fn short<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u8().ok()?;
    input.split_off(..usize::from(length))
}

fn long<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u32().ok()?;
    input.split_off(..length as usize)
}

fn table(mut input: &[u8], depth: usize) -> Map<String, Value> {
    let mut fields = Map::new();
    while !input.is_empty() {
        let rest = input;
        let name = short(&mut input).map(text);
        let Some((name, value)) = name.zip(value(&mut input, depth)) else {
            fields.insert(UNREADABLE.to_owned(), text(rest).into());
            break;
        };
        fields.insert(name, value);
    }
    fields
}

fn array(mut input: &[u8], depth: usize) -> Option<Value> {
    let mut items = Vec::new();
    while !input.is_empty() {
        items.push(value(&mut input, depth)?);
    }
    Some(items.into())
}

/// The type letters are RabbitMQ's, which differ from the specification's.
fn value(input: &mut &[u8], depth: usize) -> Option<Value> {
    Some(match input.try_get_u8().ok()? {
        b'F' if depth < MAX_DEPTH => table(long(input)?, depth + 1).into(),
        b'A' if depth < MAX_DEPTH => array(long(input)?, depth + 1)?,
        b'S' | b'x' | b'F' | b'A' => text(long(input)?).into(),
        b't' => (input.try_get_u8().ok()? != 0).into(),
        b'b' => input.try_get_i8().ok()?.into(),
        b'B' => input.try_get_u8().ok()?.into(),
        b's' | b'U' => input.try_get_i16().ok()?.into(),
        b'u' => input.try_get_u16().ok()?.into(),
        b'I' => input.try_get_i32().ok()?.into(),
        b'i' => input.try_get_u32().ok()?.into(),
        b'l' | b'L' => input.try_get_i64().ok()?.into(),
        b'T' => input.try_get_u64().ok()?.into(),
        b'f' => input.try_get_f32().ok()?.into(),
        b'd' => input.try_get_f64().ok()?.into(),
        b'D' => {
            let (scale, value) = (input.try_get_u8().ok()?, input.try_get_u32().ok()?);
            json!({"scale": scale, "value": value})
        }
        b'V' => Value::Null,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_headers(table: &[u8]) -> Vec<u8> {
        let length = (table.len() as u32).to_be_bytes();
        [&[0x24, 0x80], &length[..], table, b"\x01\xff\x02id"].concat()
    }

    #[test]
    fn a_header_that_cannot_be_read_spoils_no_other_property() {
        let parsed = Properties::parse(&with_headers(b"\x01\xe1I\0\0\0\x07\x01b?"));
        assert_eq!(parsed.message_id.as_deref(), Some("id"));
        let expected =
            json!({"base64:4Q==": "7", UNREADABLE: "\u{1}b?", "correlation-id": "base64:/w=="});
        assert_eq!(json!(parsed.headers), expected);
    }

    #[test]
    fn deep_tables_and_cut_properties_are_read_without_a_panic() {
        let nest = |inner: Vec<u8>, _| {
            [&b"\x01nF"[..], &(inner.len() as u32).to_be_bytes(), &inner].concat()
        };
        let whole = with_headers(&(0..2000).fold(Vec::new(), nest));
        assert!(Properties::parse(&whole).headers["n"].starts_with(r#"{"n":{"n":"#));
        for length in (2..20).chain(whole.len() - 5..whole.len()) {
            assert!(
                Properties::parse(&whole[..length])
                    .headers
                    .contains_key(UNREADABLE)
            );
        }
    }
}
