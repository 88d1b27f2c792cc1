//! Reading and deleting stored messages, which moves no consumer.

use buslane_bus::wire::Timestamp;
use buslane_bus::wire::jetstream::StoredMessage;
use buslane_bus::{Delivery, Filter, Get, Org, StreamName, Subject};
use bytes::Bytes;

use super::fields;
use crate::operations::headers::{self, ReceivedHeaders};
use crate::operations::page::bounded_limit;
use crate::{Action, Caller, Refusal};

/// A pull or a read stops short at this many bytes, but never before its first message.
pub(super) const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;

/// A message from a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamMessage {
    /// The org's name for its subject.
    pub subject: String,
    /// Its body.
    pub payload: Bytes,
    /// The headers that a tenant may see.
    pub headers: ReceivedHeaders,
    /// Its place in the stream.
    pub sequence: u64,
    /// When it was stored.
    pub time: Timestamp,
    /// In a pull, how often it has been delivered. Otherwise zero.
    pub deliveries: u64,
    /// In a pull, how many messages wait after it. Otherwise zero.
    pub pending: u64,
}

// Both give `None` for a subject outside the org's root. Only a client on the broker port can
// point a tenant's stream at one, and the tenant is still not shown it.
impl StreamMessage {
    fn stored(org: &Org, message: StoredMessage) -> Option<Self> {
        Some(Self {
            subject: Subject::local(org, &message.subject)?.to_owned(),
            headers: headers::outbound(&message.headers()),
            payload: message.data,
            sequence: message.seq,
            time: message.time,
            deliveries: 0,
            pending: 0,
        })
    }

    pub(super) fn delivered(org: &Org, delivery: Delivery) -> Option<Self> {
        Some(Self {
            subject: Subject::local(org, &delivery.subject)?.to_owned(),
            headers: headers::outbound(&delivery.headers),
            payload: delivery.payload,
            sequence: delivery.stream_sequence,
            time: delivery.time,
            deliveries: delivery.deliveries,
            pending: delivery.pending,
        })
    }
}

/// Which of a stream's messages to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selection<'a> {
    /// The one with this sequence.
    Sequence(u64),
    /// The newest that matches a filter.
    Last(&'a str),
    /// The oldest matches from a sequence upward. There may be none.
    Next {
        /// A subject, wildcards allowed.
        filter: &'a str,
        /// The first sequence to consider.
        from: u64,
        /// The most messages. Outside 1 to 1000 it means 100.
        limit: usize,
    },
}

impl Caller {
    /// Reads stored messages, oldest first.
    pub async fn read_messages(
        &self,
        stream: &str,
        selection: Selection<'_>,
    ) -> Result<Vec<StreamMessage>, Refusal> {
        self.authorize(Action::Read)?;
        let (org, stream) = (self.org(), self.stream_name(stream)?);
        let messages = match selection {
            Selection::Sequence(sequence) => {
                vec![self.read_one(&stream, Get::Sequence(sequence)).await?]
            }
            Selection::Last(filter) => {
                let filter = fields::filter(org, "last_by_subject", filter)?;
                vec![self.read_one(&stream, Get::Last(&filter)).await?]
            }
            Selection::Next {
                filter,
                from,
                limit,
            } => {
                let filter = fields::filter(org, "next_by_subject", filter)?;
                (self.read_from(&stream, &filter, from, bounded_limit(limit))).await?
            }
        };
        self.finish_read(messages)
    }

    /// Deletes one message. Its sequence stays a gap.
    pub async fn delete_message(&self, stream: &str, sequence: u64) -> Result<(), Refusal> {
        self.authorize(Action::Remove)?;
        let stream = self.stream_name(stream)?;
        if sequence == 0 {
            return Err(Refusal::field("seq", "a positive integer"));
        }
        let deletion = self.services.jetstream.delete_message(&stream, sequence);
        deletion.await?;
        self.account.ledger.note_change();
        Ok(())
    }

    async fn read_one(
        &self,
        stream: &StreamName,
        which: Get<'_>,
    ) -> Result<StreamMessage, Refusal> {
        let found = self.services.jetstream.get(stream, which).await?;
        let message = found.and_then(|message| StreamMessage::stored(self.org(), message));
        message.ok_or(Refusal::NotFound("message not found"))
    }

    async fn read_from(
        &self,
        stream: &StreamName,
        filter: &Filter,
        mut from: u64,
        limit: usize,
    ) -> Result<Vec<StreamMessage>, Refusal> {
        let (jetstream, mut messages, mut bytes) = (&self.services.jetstream, Vec::new(), 0);
        for _ in 0..limit {
            let Some(found) = jetstream.get(stream, Get::Next(filter, from)).await? else {
                break;
            };
            bytes += found.hdrs.len() + found.data.len();
            if bytes > MAX_ANSWER_BYTES && !messages.is_empty() {
                break;
            }
            from = found.seq + 1;
            messages.extend(StreamMessage::stored(self.org(), found));
        }
        Ok(messages)
    }
}
