//! A message, owned or borrowed.

use bytes::Bytes;

use crate::{HeaderBlock, Headers};

/// A message that owns its parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Where it is addressed.
    pub subject: String,
    /// Where answers go. On a consumer's delivery this is the ack subject.
    pub reply: Option<String>,
    /// Its headers, possibly none.
    pub headers: Headers,
    /// Its body.
    pub payload: Bytes,
}

impl Message {
    /// A message with no reply subject and no headers.
    pub fn new(subject: impl Into<String>, payload: impl Into<Bytes>) -> Self {
        Self {
            subject: subject.into(),
            payload: payload.into(),
            ..Self::default()
        }
    }

    /// The same message with these headers.
    #[must_use]
    pub fn with_headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// The same message with this reply subject.
    #[must_use]
    pub fn with_reply(self, reply: impl Into<String>) -> Self {
        Self {
            reply: Some(reply.into()),
            ..self
        }
    }

    /// Headers plus payload: the size that `max_payload` limits.
    pub fn size(&self) -> usize {
        self.borrowed().size()
    }

    /// A view that copies nothing.
    pub fn borrowed(&self) -> MessageRef<'_> {
        MessageRef {
            subject: &self.subject,
            reply: self.reply.as_deref(),
            headers: self.headers.block(),
            payload: &self.payload,
        }
    }
}

/// A message whose parts lie in someone else's buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MessageRef<'a> {
    /// Where it is addressed.
    pub subject: &'a str,
    /// Where answers go.
    pub reply: Option<&'a str>,
    /// Its headers, possibly none.
    pub headers: HeaderBlock<'a>,
    /// Its body.
    pub payload: &'a [u8],
}

impl<'a> MessageRef<'a> {
    /// A message with no reply subject and no headers.
    pub fn new(subject: &'a str, payload: &'a [u8]) -> Self {
        Self {
            subject,
            payload,
            ..Self::default()
        }
    }

    /// Whether it is within `max_payload` on a buslane node, which does not count `Nats-Reserve`.
    #[inline]
    pub fn fits_with_reserve(&self, max_payload: usize) -> bool {
        const LARGEST: usize = "NATS/1.0\r\nNats-Reserve: settle\r\n\r\n".len();
        let size_without = || {
            let mut others = Vec::new();
            let is_reserve = |name: &[u8]| name == crate::headers::name::RESERVE.as_bytes();
            self.headers.filter_into(&mut others, is_reserve);
            others.len() + self.payload.len()
        };
        self.size() <= max_payload
            || (self.size() - max_payload <= LARGEST
                && self.headers.get(crate::headers::name::RESERVE).is_some()
                && size_without() <= max_payload)
    }

    /// Headers plus payload: the size that `max_payload` limits.
    pub fn size(&self) -> usize {
        self.headers.len() + self.payload.len()
    }

    /// Copies every part.
    pub fn to_message(&self) -> Message {
        Message {
            subject: self.subject.to_owned(),
            reply: self.reply.map(str::to_owned),
            headers: self.headers.to_headers(),
            payload: Bytes::copy_from_slice(self.payload),
        }
    }
}
