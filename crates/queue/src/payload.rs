//! A message's bytes, and how they travel in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::error::{Error, Result};

/// A message's bytes. JSON is shown as it is; other bytes become a string with an `encoding`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    pub(crate) bytes: Bytes,
    /// The publisher's, who gets a string back even if the bytes happen to be JSON.
    pub(crate) encoding: Option<Encoding>,
}

/// How a string stands for raw bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = QueueEncoding)]
#[non_exhaustive]
pub enum Encoding {
    /// They are its UTF-8.
    Text,
    /// It is their base64, in the standard alphabet and with padding.
    Base64,
    /// There are none, not even an empty string's, and `payload` is `null`.
    #[serde(rename = "none")]
    Absent,
}

impl Payload {
    /// Takes JSON byte for byte, or with an `encoding` the bytes that a JSON string stands for.
    pub fn from_json(json: Box<RawValue>, encoding: Option<Encoding>) -> Result<Self> {
        let text = || {
            serde_json::from_str::<String>(json.get())
                .map_err(|_| Error::invalid("payload: with an encoding it is a Unicode string"))
        };
        let bytes = match encoding {
            None => String::from(Box::<str>::from(json)).into(),
            Some(Encoding::Absent) if json.get() == "null" => Bytes::new(),
            Some(Encoding::Absent) => {
                return Err(Error::invalid("payload: with the encoding none it is null"));
            }
            Some(Encoding::Text) => text()?.into(),
            Some(Encoding::Base64) => (BASE64_STANDARD.decode(text()?).map(Bytes::from))
                .map_err(|error| Error::invalid(format!("payload: not base64: {error}")))?,
        };
        Ok(Self { bytes, encoding })
    }

    /// The bytes as they were published.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The encoding that it was published with.
    pub fn encoding(&self) -> Option<Encoding> {
        self.encoding
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, out: S) -> std::result::Result<S::Ok, S::Error> {
        let mut fields = out.serialize_map(None)?;
        if self.encoding == Some(Encoding::Absent) {
            fields.serialize_entry("payload", &())?;
            fields.serialize_entry("encoding", &Encoding::Absent)?;
        } else if self.encoding.is_none()
            && let Ok(json) = serde_json::from_slice::<&RawValue>(&self.bytes)
        {
            fields.serialize_entry("payload", json)?;
        } else if self.encoding != Some(Encoding::Base64)
            && let Ok(text) = str::from_utf8(&self.bytes)
        {
            fields.serialize_entry("payload", text)?;
            fields.serialize_entry("encoding", &Encoding::Text)?;
        } else {
            fields.serialize_entry("payload", &BASE64_STANDARD.encode(&self.bytes))?;
            fields.serialize_entry("encoding", &Encoding::Base64)?;
        }
        fields.end()
    }
}

#[derive(ToSchema)]
#[schema(as = QueuePayload)]
#[expect(dead_code, reason = "it only describes how a Payload serializes")]
pub(crate) struct PayloadFields {
    /// Any JSON value, byte for byte as it was published.
    payload: serde_json::Value,
    /// `text` or `base64`, when `payload` is a string that stands for raw bytes; `none` for a
    /// Kafka record without a value.
    encoding: Option<String>,
}

#[cfg(test)]
mod tests {
    use crate::NewMessage;

    fn shown(bytes: &'static [u8]) -> String {
        serde_json::to_string(&NewMessage::new(bytes).payload).expect("serializable")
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
