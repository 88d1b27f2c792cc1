//! The query protocol: a form whose names are paths, such as `MessageAttribute.1.Value.DataType`.
//!
//! It is turned into the JSON protocol's shape, so that both are read by one type.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::percent_decode;
use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};
use crate::input::{Input, malformed};

/// A batch with every attribute has about 450.
const MAX_PARAMETERS: usize = 4096;
/// No known parameter has as many parts.
const MAX_DEPTH: usize = 8;

pub(crate) type Pair<'a> = (Cow<'a, str>, Cow<'a, str>);

/// A parameter, and those whose names continue its own.
#[derive(Default)]
struct Node<'a> {
    value: Option<Cow<'a, str>>,
    children: BTreeMap<String, Node<'a>>,
}

/// What a numbered parameter is in the JSON protocol.
enum Collection {
    List(&'static str),
    /// With the part that holds each key.
    Map(&'static str, &'static str),
}

fn collection(name: &str) -> Option<Collection> {
    Some(match name {
        "AttributeName" | "AttributeNames" => Collection::List("AttributeNames"),
        "MessageAttributeName" | "MessageAttributeNames" => {
            Collection::List("MessageAttributeNames")
        }
        "MessageSystemAttributeName" | "MessageSystemAttributeNames" => {
            Collection::List("MessageSystemAttributeNames")
        }
        "TagKey" | "TagKeys" => Collection::List("TagKeys"),
        "StringListValue" | "StringListValues" => Collection::List("StringListValues"),
        "BinaryListValue" | "BinaryListValues" => Collection::List("BinaryListValues"),
        "SendMessageBatchRequestEntry"
        | "DeleteMessageBatchRequestEntry"
        | "ChangeMessageVisibilityBatchRequestEntry"
        | "Entries" => Collection::List("Entries"),
        "Attribute" | "Attributes" => Collection::Map("Attributes", "Name"),
        "MessageAttribute" | "MessageAttributes" => Collection::Map("MessageAttributes", "Name"),
        "MessageSystemAttribute" | "MessageSystemAttributes" => {
            Collection::Map("MessageSystemAttributes", "Name")
        }
        "Tag" | "Tags" | "tags" => Collection::Map("Tags", "Key"),
        _ => return None,
    })
}

fn bad_form(why: impl Into<Cow<'static, str>>) -> Error {
    Error::new(Code::MalformedQueryString, why)
}

/// Unlike the usual form parsers, it refuses what is not UTF-8. They would change the message.
pub(crate) fn pairs(form: &[u8]) -> impl Iterator<Item = Result<Pair<'_>>> {
    fn decode(text: &[u8]) -> Result<Cow<'_, str>> {
        let decoded = match text.contains(&b'+') {
            true => {
                let spaced = text
                    .iter()
                    .map(|byte| if *byte == b'+' { b' ' } else { *byte });
                let spaced = Vec::from_iter(spaced);
                (percent_decode(&spaced).decode_utf8()).map(|text| text.into_owned().into())
            }
            false => percent_decode(text).decode_utf8(),
        };
        decoded.map_err(|_| bad_form("a parameter is not UTF-8"))
    }
    let pairs = form.split(|byte| *byte == b'&').filter(|it| !it.is_empty());
    pairs.enumerate().map(|(index, pair)| {
        if index >= MAX_PARAMETERS {
            return Err(bad_form(format!(
                "there may be at most {MAX_PARAMETERS} parameters"
            )));
        }
        let mut parts = pair.splitn(2, |byte| *byte == b'=');
        let mut next = || decode(parts.next().unwrap_or_default());
        Ok((next()?, next()?))
    })
}

/// Returns the action's name too.
pub(crate) fn parse(query: &str, body: &[u8]) -> Result<(String, Input)> {
    let mut root = Node::default();
    for pair in pairs(query.as_bytes()).chain(pairs(body)) {
        let (name, value) = pair?;
        let mut node = &mut root;
        for part in name.splitn(MAX_DEPTH, '.') {
            node = node.children.entry(part.to_owned()).or_default();
        }
        // A signature does not cover the order of the query, so the order must decide nothing.
        if node.value.as_ref().is_some_and(|earlier| *earlier != value) {
            return Err(bad_form(format!("{name} is given twice")));
        }
        node.value = Some(value);
    }
    let action = root.children.remove("Action").and_then(|node| node.value);
    let action = action.ok_or_else(|| Error::new(Code::MissingAction, "Action is required"))?;
    let input = serde_json::from_value(Value::Object(root.into_object()?)).map_err(malformed)?;
    Ok((action.into_owned(), input))
}

impl Node<'_> {
    fn into_value(self) -> Result<Value> {
        match self.value {
            Some(text) if self.children.is_empty() => Ok(text.into()),
            _ => self.into_object().map(Value::Object),
        }
    }

    fn into_object(self) -> Result<Map<String, Value>> {
        let mut object = Map::new();
        for (name, node) in self.children {
            let (name, value) = match collection(&name) {
                None => (name, node.into_value()?),
                Some(Collection::List(name)) => {
                    let items = node.into_items().map(Self::into_value);
                    (name.to_owned(), items.collect::<Result<_>>()?)
                }
                Some(Collection::Map(plural, key)) => {
                    (plural.to_owned(), node.into_map(&name, key)?)
                }
            };
            // Some SDKs send an empty list under its plural, beside the numbered items.
            if !object.contains_key(&name) {
                object.insert(name, value);
            }
        }
        Ok(object)
    }

    fn into_map(self, name: &str, key_part: &str) -> Result<Value> {
        let mut map = Map::new();
        for mut item in self.into_items() {
            let key = item.children.remove(key_part).and_then(|key| key.value);
            let key = key.ok_or_else(|| Error::missing(&format!("{name}'s {key_part}")))?;
            let value = item.children.remove("Value");
            let value = value.map_or(Ok("".into()), Self::into_value)?;
            if map.insert(key.to_string(), value).is_some() {
                return Err(Error::invalid(name, format_args!("{key} is given twice")));
            }
        }
        Ok(map.into())
    }

    /// In the order of their numbers. A single item needs none.
    fn into_items(mut self) -> impl Iterator<Item = Self> {
        let mut items = Vec::new();
        for (name, child) in std::mem::take(&mut self.children) {
            match name.parse::<u64>() {
                Ok(number) => items.push((number, child)),
                Err(_) => drop(self.children.insert(name, child)),
            }
        }
        self.value.take_if(|text| text.is_empty());
        if self.value.is_some() || !self.children.is_empty() {
            items.push((0, self));
        }
        items.sort_by_key(|(number, _)| *number);
        items.into_iter().map(|(_, item)| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_reads_like_the_same_request_in_json() {
        let form = "E.10.Id=last&E.2.Id=a&E.2.DelaySeconds=5&E.2.MessageBody=x+%2B%E2%82%AC\
            &E.2.MessageAttribute.1.Name=a.b&E.2.MessageAttribute.1.Value.DataType=Binary\
            &E.2.MessageAttribute.1.Value.BinaryValue=AA%3D%3D&AttributeName=All&TagKeys=\
            &Tag.Key=k&Tag.Value=&Unknown.1.x=1";
        let form = form.replace("E.", "SendMessageBatchRequestEntry.");
        let json = r#"{"Entries": [{"Id": "a", "DelaySeconds": 5, "MessageBody": "x +€",
            "MessageAttributes": {"a.b": {"DataType": "Binary", "BinaryValue": "AA=="}}},
            {"Id": "last", "MessageAttributes": []}], "AttributeNames": ["All"], "tags": {"k": ""},
            "TagKeys": null, "Unknown": [{}]}"#;
        let expected = Input::from_json(json.as_bytes()).expect("valid");
        assert_eq!(expected.entries.0.len(), 2);
        let parsed = parse("Action=Any", form.as_bytes());
        assert_eq!(parsed, Ok(("Any".to_owned(), expected)));
    }

    #[test]
    fn what_could_be_read_in_two_ways_is_refused() {
        let code = |body: &str| parse("Action=A", body.as_bytes()).err().map(|it| it.code);
        assert_eq!(code("Action=A"), None);
        assert_eq!(code("Action=B"), Some(Code::MalformedQueryString));
        assert_eq!(code("MessageBody=%FF"), Some(Code::MalformedQueryString));
        assert_eq!(
            code("Tag.1.Key=a&Tag.2.Key=a"),
            Some(Code::InvalidParameterValue)
        );
        assert_eq!(code("Tag.1.Value=a"), Some(Code::MissingParameter));
    }
}
