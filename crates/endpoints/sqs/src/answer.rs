//! Writing an answer, as JSON or as XML.
//!
//! The two name lists and maps differently, so each is given both names. An empty one is left out,
//! since clients tell it from a missing one and Amazon leaves it out.

use buslane_queue::xml_safe;

use crate::error::Error;
use crate::message::uuid;

const XML_DECLARATION: &str = r#"<?xml version="1.0"?>"#;
const XML_NAMESPACE: &str = r#" xmlns="http://queue.amazonaws.com/doc/2012-11-05/">"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Json,
    Query,
}

impl Protocol {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/x-amz-json-1.0",
            Self::Query => "text/xml",
        }
    }
}

pub(crate) struct RequestId(String);

impl RequestId {
    pub(crate) fn random() -> Self {
        Self(uuid(fastrand::u128(..)))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// A list's or map's name in JSON, and that of each of its items in XML.
pub(crate) type Names = (&'static str, &'static str);

pub(crate) struct Answer {
    protocol: Protocol,
    action: &'static str,
    bytes: Vec<u8>,
}

impl Answer {
    pub(crate) fn new(protocol: Protocol, action: &'static str) -> Self {
        let bytes = Vec::with_capacity(1024);
        let mut answer = Self {
            protocol,
            action,
            bytes,
        };
        match protocol {
            Protocol::Json => answer.raw(&["{"]),
            Protocol::Query => {
                answer.raw(&[XML_DECLARATION, "<", action, "Response", XML_NAMESPACE]);
                answer.raw(&["<", action, "Result>"]);
            }
        }
        answer
    }

    pub(crate) fn finish(mut self, id: &RequestId) -> Vec<u8> {
        match self.protocol {
            Protocol::Json => self.raw(&["}"]),
            Protocol::Query => {
                self.raw(&["</", self.action, "Result>"]);
                self.object("ResponseMetadata", |it| it.text("RequestId", id.as_str()));
                self.raw(&["</", self.action, "Response>"]);
            }
        }
        self.bytes
    }

    pub(crate) fn text(&mut self, name: &str, value: &str) {
        self.field(name, |answer| answer.string(value));
    }

    pub(crate) fn optional(&mut self, name: &str, value: Option<impl AsRef<str>>) {
        if let Some(value) = value {
            self.text(name, value.as_ref());
        }
    }

    pub(crate) fn number(&mut self, name: &str, value: u64) {
        self.field(name, |it| it.raw(&[itoa::Buffer::new().format(value)]));
    }

    pub(crate) fn boolean(&mut self, name: &str, value: bool) {
        self.field(name, |it| it.raw(&[if value { "true" } else { "false" }]));
    }

    /// A list of objects. It is there in JSON even if it is empty.
    pub(crate) fn required_objects<T>(
        &mut self,
        names: Names,
        items: impl IntoIterator<Item = T>,
        mut fields: impl FnMut(&mut Self, T),
    ) {
        self.list(names, items, |it, item| it.braced(|it| fields(it, item)));
    }

    pub(crate) fn objects<T>(
        &mut self,
        names: Names,
        items: Vec<T>,
        fields: impl FnMut(&mut Self, T),
    ) {
        if !items.is_empty() {
            self.required_objects(names, items, fields);
        }
    }

    /// A list of strings. It is there in JSON even if it is empty.
    pub(crate) fn texts(&mut self, names: Names, items: &[String]) {
        self.list(names, items, |answer, item| answer.string(item));
    }

    /// A map of strings. In XML, `key` is the element that holds each key.
    pub(crate) fn text_map(
        &mut self,
        names: Names,
        key: &str,
        entries: &[(&str, impl AsRef<str>)],
    ) {
        self.map(names, key, entries, |it, value| it.string(value.as_ref()));
    }

    pub(crate) fn object_map<T>(
        &mut self,
        names: Names,
        entries: &[(&str, T)],
        mut fields: impl FnMut(&mut Self, &T),
    ) {
        self.map(names, "Name", entries, |it, value| {
            it.braced(|it| fields(it, value))
        });
    }

    fn map<T>(
        &mut self,
        (plural, singular): Names,
        key_element: &str,
        entries: &[(&str, T)],
        mut write: impl FnMut(&mut Self, &T),
    ) {
        match self.protocol {
            Protocol::Json if entries.is_empty() => {}
            Protocol::Json => self.object(plural, |answer| {
                for (key, value) in entries {
                    answer.separate();
                    answer.string(key);
                    answer.raw(&[":"]);
                    write(answer, value);
                }
            }),
            Protocol::Query => entries.iter().for_each(|(key, value)| {
                self.field(singular, |answer| {
                    answer.text(key_element, key);
                    answer.field("Value", |answer| write(answer, value));
                });
            }),
        }
    }

    fn list<T>(
        &mut self,
        (plural, singular): Names,
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        match self.protocol {
            Protocol::Json => self.field(plural, |answer| {
                answer.raw(&["["]);
                for item in items {
                    answer.separate();
                    write(answer, item);
                }
                answer.raw(&["]"]);
            }),
            Protocol::Query => {
                (items.into_iter()).for_each(|item| self.field(singular, |it| write(it, item)));
            }
        }
    }

    fn object(&mut self, name: &str, fields: impl FnOnce(&mut Self)) {
        self.field(name, |answer| answer.braced(fields));
    }

    fn braced(&mut self, fields: impl FnOnce(&mut Self)) {
        let is_json = self.protocol == Protocol::Json;
        self.bytes.extend(is_json.then_some(b'{'));
        fields(self);
        self.bytes.extend(is_json.then_some(b'}'));
    }

    /// `name` is one of ours, and needs no escaping.
    fn field(&mut self, name: &str, value: impl FnOnce(&mut Self)) {
        match self.protocol {
            Protocol::Json => {
                self.separate();
                self.raw(&["\"", name, "\":"]);
                value(self);
            }
            Protocol::Query => {
                self.raw(&["<", name, ">"]);
                value(self);
                self.raw(&["</", name, ">"]);
            }
        }
    }

    fn separate(&mut self) {
        if !matches!(self.bytes.last(), Some(b'{' | b'[')) {
            self.bytes.push(b',');
        }
    }

    fn string(&mut self, text: &str) {
        if self.protocol == Protocol::Json {
            return serde_json::to_writer(&mut self.bytes, text).expect("memory takes any string");
        }
        for character in text.chars() {
            let mut buffer = [0; 4];
            self.raw(&[match character {
                '&' => "&amp;",
                '<' => "&lt;",
                '>' => "&gt;",
                '"' => "&quot;",
                // A parser would turn it into a line feed, and the checksum would fail.
                '\r' => "&#xD;",
                // Only an error's message can hold such a one, where it quotes the request.
                _ if !xml_safe::is_character(character) => "\u{fffd}",
                _ => character.encode_utf8(&mut buffer),
            }]);
        }
    }

    fn raw(&mut self, parts: &[&str]) {
        (parts.iter()).for_each(|part| self.bytes.extend_from_slice(part.as_bytes()));
    }
}

pub(crate) fn refusal(error: &Error, protocol: Protocol, id: &RequestId) -> Vec<u8> {
    let (action, bytes, code) = ("", Vec::new(), error.code);
    let mut answer = Answer {
        protocol,
        action,
        bytes,
    };
    match protocol {
        Protocol::Json => answer.braced(|answer| {
            answer.text("__type", &format!("com.amazonaws.sqs#{}", code.name()));
            answer.text("message", &error.message);
        }),
        Protocol::Query => {
            answer.raw(&[XML_DECLARATION, "<ErrorResponse", XML_NAMESPACE]);
            answer.object("Error", |answer| {
                answer.text("Type", code.fault());
                answer.text("Code", code.old_name());
                answer.text("Message", &error.message);
                answer.raw(&["<Detail/>"]);
            });
            answer.text("RequestId", id.as_str());
            answer.raw(&["</ErrorResponse>"]);
        }
    }
    answer.bytes
}
