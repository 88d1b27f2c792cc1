//! Storing a broker's messages in a topic, less its own and those that are delivered again.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_bus::Outgoing;
use buslane_bus::wire::Headers;
use buslane_bus::wire::headers::name::MESSAGE_ID;
use bytes::Bytes;
use sha2::{Digest as _, Sha256};

use super::connector::{ID_HEADER, Inbound};
use super::link::Link;
use super::loop_detection;
use crate::envelope::{Envelope, check_size};
use crate::error::Result;
use crate::topics::Topic;
use crate::{Headroom, Queue, Source, Write};

pub(super) struct Intake<'a> {
    queue: &'a Queue,
    link: &'a Link,
    topic: &'a Arc<Topic>,
}

/// An inbound message as the topic will hold it.
pub(super) struct Prepared {
    headers: Headers,
    body: Bytes,
    key: Option<String>,
    /// If the topic has its id already, that was another message's.
    is_first_delivery: bool,
}

impl Prepared {
    pub(super) fn size(&self) -> usize {
        self.headers.len() + self.body.len()
    }

    fn remove_dedup_id(&mut self) {
        let (mut kept, block) = (Vec::new(), self.headers.block());
        block.filter_into(&mut kept, |name| name == MESSAGE_ID.as_bytes());
        self.headers = Headers::from_raw(kept.into());
    }
}

impl<'a> Intake<'a> {
    pub(super) fn new(queue: &'a Queue, link: &'a Link, topic: &'a Arc<Topic>) -> Self {
        Self { queue, link, topic }
    }

    /// Takes all of a message but its id. Gives nothing for one that the topic itself sent.
    pub(super) fn prepare(&self, message: &mut Inbound) -> Result<Option<Prepared>> {
        let (record, mark) = (&self.topic.record, message.headers.remove(ID_HEADER));
        let is_own = |id: &String| loop_detection::is_own(record.incarnation, id, &message.body);
        if mark.as_ref().is_some_and(is_own) {
            return Ok(None);
        }
        // A mark can be copied onto another body, so it stands for an id only together with that.
        let dedup_id = match (&message.id, &mark) {
            _ if record.dedup_window_ms == 0 => None,
            (Some(id), _) => Some(self.dedup_id(id, b"")),
            (None, Some(mark)) if !message.is_first_delivery => {
                Some(self.dedup_id(mark, &message.body))
            }
            (None, _) => None,
        };
        let envelope = Envelope {
            headers: std::mem::take(&mut message.headers),
            key: message.key.take(),
            ..Envelope::default()
        };
        let prepared = Prepared {
            headers: envelope.with_order(self.topic, envelope.headers(dedup_id)?)?,
            body: std::mem::take(&mut message.body),
            key: envelope.key,
            is_first_delivery: message.is_first_delivery,
        };
        let ceiling = self.queue.0.bus.max_payload();
        check_size(prepared.headers.block(), &prepared.body, ceiling)?;
        Ok(Some(prepared))
    }

    /// Hashed, so that it is safe in a header. The dot keeps it apart from any `dedupId`.
    fn dedup_id(&self, id: &str, body: &[u8]) -> String {
        let mut hash = Sha256::new();
        for part in [&self.link.bound.binding.backend, &self.link.route.name, id] {
            hash.update((part.len() as u64).to_le_bytes());
            hash.update(part.as_bytes());
        }
        hash.update(body);
        let mut dedup_id = String::with_capacity(32);
        dedup_id.push_str("in.");
        BASE64_URL_SAFE_NO_PAD.encode_string(&hash.finalize()[..18], &mut dedup_id);
        dedup_id
    }

    pub(super) async fn is_within_quota(&self, batch: &[Prepared]) -> bool {
        let write = Write {
            source: Source::Backend,
            storage: self.topic.record.storage,
            messages: batch.len(),
            bytes: batch.iter().map(Prepared::size).sum(),
        };
        self.queue.headroom(&self.topic.org, write).await == Headroom::WithinQuota
    }

    /// Leaves in `batch` what is still to be stored, which may be some even on success.
    pub(super) async fn store(&self, batch: &mut Vec<Prepared>) -> Result<()> {
        let (queue, topic) = (self.queue, self.topic);
        let outgoing = |prepared: &Prepared| {
            let subject = topic.subject_for(|| prepared.key.as_ref())?;
            let message = Outgoing::new(subject, prepared.body.clone());
            Ok(message.with_headers(prepared.headers.clone()))
        };
        let mut messages: Vec<_> = batch.iter().map(outgoing).collect();
        let _reservation = queue.refuse_overflow(topic, &mut messages).await?;
        let mut outcome = Ok(());
        // Stopping at the first refusal keeps the broker's order.
        let fitting = messages
            .into_iter()
            .map_while(|message| message.map_err(|error| outcome = Err(error)).ok());
        let fitting = fitting.collect();
        let mut receipts = queue.append(topic, fitting, None).await.into_iter();
        batch.retain_mut(|prepared| match receipts.next() {
            Some(Ok(receipt)) if receipt.duplicate && prepared.is_first_delivery => {
                prepared.remove_dedup_id();
                true
            }
            Some(Ok(_)) => false,
            Some(Err(error)) => {
                outcome = Err(error);
                true
            }
            None => true,
        });
        outcome
    }
}
