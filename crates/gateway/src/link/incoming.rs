//! What a client is shown of a message from the bus.
//!
//! A delivery has the subject that it was stored on, so a message is judged by the subscription
//! that it came on and by its ack subject, and never by its own subject alone.

use std::borrow::Cow;
use std::time::SystemTime;

use buslane_bus::link::{Awaited, ClientStream, PushSubject, ReplyTo, Seal, Source};
use buslane_bus::wire::headers::name;
use buslane_bus::wire::jetstream::{ACK_PREFIX, AckSubject, ApiError, PubAck};
use buslane_bus::wire::{HeaderBlock, MessageRef};
use buslane_bus::{StreamName, Subject};
use serde::Deserialize;

use super::errors::reworded;
use super::headers;
use super::names::{SEALED_PREFIX, Space, Tenant, is_inbox};
use super::services::{DIRECT_GET_PREFIX, FLOW_PREFIX, PULL_PREFIX, flow_names};
use super::subscriptions::Route;

/// The purposes of seals.
pub(super) const REPLY: &str = "reply";
pub(super) const FLOW: &str = "flow";

/// All that the mapping knows of the world.
pub(super) struct View<'a> {
    pub(super) tenant: &'a Tenant,
    pub(super) seal: &'a Seal,
    pub(super) now: SystemTime,
    /// Whether a stream answers messages on a physical subject.
    pub(super) sends_receipt: &'a dyn Fn(&str) -> bool,
}

/// Why a message is not shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Withheld {
    /// It has no form in the client's names.
    Unmapped,
    /// It is of a consumer that the token does not reach.
    Forbidden,
}

/// Space for the parts of one message, and the stream that was last mapped.
#[derive(Default)]
pub(super) struct Scratch {
    subject: String,
    reply: String,
    headers: Vec<u8>,
    payload: Vec<u8>,
    consumed: Option<ClientStream>,
    /// A physical name and its local one.
    stored_in: (String, String),
}

impl View<'_> {
    /// `unspent` is added to a status's `Nats-Pending-Bytes`.
    #[inline]
    pub(super) fn show<'a>(
        &self,
        route: Route,
        message: MessageRef<'a>,
        unspent: u64,
        scratch: &'a mut Scratch,
    ) -> Result<MessageRef<'a>, Withheld> {
        let (tenant, org) = (self.tenant, &self.tenant.org);
        let mut payload = Some(message.payload);
        let mut is_from_broker = false;
        scratch.reply.clear();
        let subject: Option<Cow<'a, str>> = match (route, message.reply) {
            (_, Some(ack)) if ack.starts_with(ACK_PREFIX) => {
                let shown = self.ack_subject(ack, &mut scratch.consumed, &mut scratch.reply);
                shown.ok_or(Withheld::Forbidden)?;
                ClientStream::local_subject(org, message.subject)
            }
            (Route::Pushes, flow) => {
                if let Some(flow) = flow {
                    scratch.reply = self.flow_subject(flow).ok_or(Withheld::Forbidden)?;
                }
                is_from_broker = true;
                PushSubject::local(org, message.subject).map(Into::into)
            }
            (Route::Answers, reply) => {
                let to = ReplyTo::parse(message.subject).ok_or(Withheld::Unmapped)?;
                if let Some(reply) = reply {
                    self.reply_subject(reply, || false, &mut scratch.reply);
                } else if to.source == Source::Bus && message.headers.is_empty() {
                    payload = self.rebuild_receipt(message.payload, scratch)?;
                }
                is_from_broker = to.source != Source::Peer;
                Some(to.subject.into())
            }
            (_, reply) => {
                let (subject, space) = match Subject::local(org, message.subject) {
                    // HTTP may publish on any subject, but some mean other things here.
                    Some(name) => (
                        (tenant.space(name) == Space::Plain).then_some(name.into()),
                        Space::Plain,
                    ),
                    None => match tenant.inboxes.local(message.subject) {
                        Some(name) => (Some(name.into()), Space::Private),
                        None => (
                            ClientStream::local_subject(org, message.subject),
                            Space::Bucket,
                        ),
                    },
                };
                if let Some(reply) = reply {
                    let sends_receipt = || match space {
                        Space::Plain => (self.sends_receipt)(message.subject),
                        _ => space == Space::Bucket,
                    };
                    self.reply_subject(reply, sends_receipt, &mut scratch.reply);
                }
                subject
            }
        };
        let subject = match subject.ok_or(Withheld::Unmapped)? {
            Cow::Borrowed(subject) => subject,
            Cow::Owned(subject) => {
                scratch.subject = subject;
                &scratch.subject
            }
        };
        scratch.headers.clear();
        if !message.headers.is_empty() {
            self.headers(
                message.headers,
                is_from_broker,
                unspent,
                &mut scratch.headers,
            )?;
        }
        Ok(MessageRef {
            subject,
            reply: (!scratch.reply.is_empty()).then_some(&scratch.reply),
            headers: HeaderBlock::from_raw(&scratch.headers),
            payload: payload.unwrap_or(&scratch.payload),
        })
    }

    /// The subject and the headers of a message that was read from one of the org's streams.
    pub(super) fn show_stored(&self, message: MessageRef<'_>) -> Option<(String, Vec<u8>)> {
        let mut headers = Vec::new();
        self.headers(message.headers, false, 0, &mut headers).ok()?;
        Some((
            ClientStream::local_subject(&self.tenant.org, message.subject)?.into(),
            headers,
        ))
    }

    /// The nine tokens that every client parses.
    #[inline]
    fn ack_subject(
        &self,
        physical: &str,
        last: &mut Option<ClientStream>,
        out: &mut String,
    ) -> Option<()> {
        let ack = AckSubject::parse(physical)?;
        if (last.as_ref()).is_none_or(|last| last.stream().as_str() != ack.stream) {
            *last = self.tenant.consumed_stream(ack.stream);
        }
        let stream = last.as_ref()?.name();
        AckSubject { stream, ..ack }.write(out);
        Some(())
    }

    /// The broker compares the whole subject, so the original travels inside.
    fn flow_subject(&self, physical: &str) -> Option<String> {
        let (stream, consumer) = flow_names(physical)?;
        let stream = self.tenant.consumed_stream(stream)?;
        let mut shown = [FLOW_PREFIX, stream.name(), ".", consumer, "."].concat();
        (self.seal).seal((&self.tenant.org, FLOW), physical, self.now, &mut shown)?;
        Some(shown)
    }

    /// Writes nothing where a receipt is awaited, which a subscriber could otherwise forge.
    fn reply_subject(
        &self,
        physical: &str,
        sends_receipt: impl FnOnce() -> bool,
        out: &mut String,
    ) {
        let awaited = Awaited::on(physical);
        if awaited == Awaited::Receipt || (awaited == Awaited::Either && sends_receipt()) {
            return;
        }
        match ReplyTo::parse(physical) {
            Some(to) if !is_inbox(to.subject) => out.push_str(to.subject),
            _ => {
                out.push_str(SEALED_PREFIX);
                if (self
                    .seal
                    .seal((&self.tenant.org, REPLY), physical, self.now, out))
                .is_none()
                {
                    out.clear();
                }
            }
        }
    }

    /// Returns the payload if it is no receipt, and else leaves the client's in `scratch`.
    #[inline]
    fn rebuild_receipt<'a>(
        &self,
        payload: &'a [u8],
        scratch: &mut Scratch,
    ) -> Result<Option<&'a [u8]>, Withheld> {
        let Some(receipt) = Receipt::read(payload) else {
            return Ok(Some(payload));
        };
        if scratch.stored_in.0 != receipt.stream || receipt.stream.is_empty() {
            let name = self
                .stream_name(&receipt.stream)
                .ok_or(Withheld::Unmapped)?;
            scratch.stored_in = (receipt.stream.into(), name);
        }
        let (stream, out) = (scratch.stored_in.1.as_str(), &mut scratch.payload);
        out.clear();
        match receipt.error {
            Some(error) => *out = refusal_receipt(stream, &reworded(error)),
            None => {
                let mut digits = itoa::Buffer::new();
                let end = if receipt.duplicate {
                    r#","duplicate":true}"#
                } else {
                    "}"
                };
                // A stream's name needs no escaping.
                for part in [
                    r#"{"stream":""#,
                    stream,
                    r#"","seq":"#,
                    digits.format(receipt.seq),
                    end,
                ] {
                    out.extend_from_slice(part.as_bytes());
                }
            }
        }
        Ok(None)
    }

    /// Also a stream that only HTTP can name, which may still store a client's messages.
    fn stream_name(&self, physical: &str) -> Option<String> {
        let org = &self.tenant.org;
        let of_client = || Some(ClientStream::of_physical(org, physical)?.name().to_owned());
        StreamName::local(org, physical).or_else(of_client)
    }

    fn headers(
        &self,
        block: HeaderBlock<'_>,
        is_from_broker: bool,
        unspent: u64,
        out: &mut Vec<u8>,
    ) -> Result<(), Withheld> {
        let mut has_foreign_subject = false;
        let map = |name: &str, value| match name {
            name::STREAM | name::EXPECTED_STREAM => self.stream_name(value).map(Into::into),
            name::SUBJECT | name::EXPECTED_SUBJECT => {
                let subject = self.subject_in_header(value);
                has_foreign_subject |= subject.is_none() && name == name::SUBJECT;
                subject
            }
            name::CONSUMER_STALLED => self.flow_subject(value).map(Into::into),
            name::PENDING_BYTES => Some(
                value
                    .parse::<u64>()
                    .ok()?
                    .saturating_add(unspent)
                    .to_string()
                    .into(),
            ),
            _ => Some(value.into()),
        };
        headers::outbound(block, is_from_broker, map, out);
        // A direct get's answer has its subject in a header.
        match has_foreign_subject && is_from_broker && block.status().is_none() {
            true => Err(Withheld::Unmapped),
            false => Ok(()),
        }
    }

    /// Any subject that the client itself may have published on, or a filter of its.
    fn subject_in_header<'a>(&self, physical: &'a str) -> Option<Cow<'a, str>> {
        let org = &self.tenant.org;
        if physical.starts_with(ACK_PREFIX) {
            let mut shown = String::new();
            return self
                .ack_subject(physical, &mut None, &mut shown)
                .map(|()| shown.into());
        }
        for prefix in [PULL_PREFIX, DIRECT_GET_PREFIX] {
            if let Some(target) = physical.strip_prefix(prefix) {
                let (stream, rest) = target.split_once('.').unwrap_or((target, ""));
                let stream = ClientStream::of_physical(org, stream)?;
                let rest = match rest {
                    "" => String::new(),
                    consumer if prefix == PULL_PREFIX => format!(".{consumer}"),
                    filter => format!(".{}", stream.local_filter(filter)?),
                };
                return Some([prefix, stream.name(), &rest].concat().into());
            }
        }
        let private = self.tenant.inboxes.local(physical).map(Into::into);
        private.or_else(|| ClientStream::local_subject(org, physical))
    }
}

/// A stream's answer to a publish has these fields and no others.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Receipt<'a> {
    #[serde(borrow)]
    stream: Cow<'a, str>,
    seq: u64,
    #[serde(default)]
    duplicate: bool,
    error: Option<ApiError>,
    #[serde(default, rename = "domain")]
    _domain: serde::de::IgnoredAny,
    /// What a platform stream of counters adds.
    #[serde(default, rename = "val")]
    _value: serde::de::IgnoredAny,
}

impl<'a> Receipt<'a> {
    #[inline]
    fn read(payload: &'a [u8]) -> Option<Self> {
        payload
            .starts_with(b"{")
            .then(|| serde_json::from_slice(payload).ok())?
    }
}

pub(super) fn refusal_receipt(stream: &str, error: &ApiError) -> Vec<u8> {
    let mut receipt = serde_json::json!(PubAck::default());
    (receipt["stream"], receipt["error"]) = (stream.into(), serde_json::json!(error));
    receipt.to_string().into_bytes()
}
