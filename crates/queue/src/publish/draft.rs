//! Checking a new message, and giving it its stored form.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_bus::wire::Headers;
use buslane_bus::{Outgoing, Subject};
use bytes::Bytes;

use crate::envelope::{Envelope, check_size};
use crate::error::{Error, Result, check_count, check_duration};
use crate::maintenance::delay;
use crate::topics::Topic;
use crate::{MAX_DELAY, NewMessage, TraceContext, clock};

pub(crate) const MAX_KEY_BYTES: usize = 1024;

/// A checked message that is tied to no incarnation of its topic yet.
pub(crate) struct Draft {
    pub(crate) envelope: Envelope,
    pub(crate) payload: Bytes,
    pub(crate) dedup_id: Option<String>,
    /// The envelope and `dedup_id`, encoded.
    pub(crate) headers: Headers,
    /// Where it waits, if it is delayed.
    pub(super) slot: Option<u64>,
}

impl Draft {
    pub(super) fn new(message: NewMessage, ceiling: usize, now: u64) -> Result<Self> {
        check_duration("delayMs", message.delay, Duration::ZERO..=MAX_DELAY)?;
        if let Some(key) = &message.partition_key {
            check_partition_key(key)?;
        }
        if let Some(id) = &message.dedup_id {
            check_count("the bytes in dedupId", id.len(), MAX_KEY_BYTES)?;
        }
        let due = due_time(&message, now)?;
        // Hashed, so that it is safe in a header and cannot pass for one of the engine's own.
        let hashed = |id: String| {
            BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, id.as_bytes()).as_ref()[..18])
        };
        let envelope = Envelope {
            headers: message.headers,
            key: message.partition_key,
            due,
            encoding: message.payload.encoding,
            protocols: message.protocols,
            traceparent: message.trace.as_ref().map(TraceContext::parent),
            tracestate: (message.trace.as_ref()).and_then(|it| it.state().map(str::to_owned)),
            ..Envelope::default()
        };
        let dedup_id = message.dedup_id.map(hashed);
        let headers = envelope.headers(dedup_id.clone().or(message.own_dedup_id))?;
        check_size(headers.block(), &message.payload.bytes, ceiling)?;
        Ok(Self {
            envelope,
            payload: message.payload.bytes,
            dedup_id,
            headers,
            slot: due.and_then(|due| delay::slot(due, now)),
        })
    }

    pub(super) fn dedup_id(&self, topic: &Topic) -> Option<&String> {
        self.dedup_id
            .as_ref()
            .filter(|_| topic.record.dedup_window_ms > 0)
    }

    pub(crate) fn outgoing(&self, topic: &Topic) -> Result<Outgoing> {
        let subject: Subject = match self.slot {
            Some(slot) => topic.slot_subject(slot)?,
            None => self.envelope.subject_in(topic)?,
        };
        let headers = match (&self.dedup_id, self.dedup_id(topic)) {
            (Some(_), None) => self.envelope.headers(None)?,
            _ => self.headers.clone(),
        };
        let headers = self.envelope.with_order(topic, headers)?;
        Ok(Outgoing::new(subject, self.payload.clone()).with_headers(headers))
    }
}

pub(crate) fn check_partition_key(key: &str) -> Result<()> {
    if key.len() > MAX_KEY_BYTES {
        let rule = format!("partitionKey is at most {MAX_KEY_BYTES} bytes");
        return Err(Error::invalid(rule));
    }
    Ok(())
}

/// When a message may be seen, unless that is at once.
fn due_time(message: &NewMessage, now: u64) -> Result<Option<u64>> {
    let Some(time) = message.deliver_at else {
        return Ok((!message.delay.is_zero()).then(|| clock::after(now, message.delay)));
    };
    if !message.delay.is_zero() {
        return Err(Error::invalid("give delayMs or deliverAt, not both"));
    }
    if time > clock::timestamp(clock::after(now, MAX_DELAY)) {
        return Err(Error::invalid("deliverAt is at most 30 days from now"));
    }
    let rounded_up = || clock::of(time) + u64::from(clock::timestamp(clock::of(time)) < time);
    Ok((time > clock::timestamp(now)).then(rounded_up))
}
