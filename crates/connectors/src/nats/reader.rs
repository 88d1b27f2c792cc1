//! Pulls from a binding's consumer, with one request open at a time.

use std::time::Duration;

use async_nats::jetstream::consumer;
use async_trait::async_trait;
use buslane_bus::wire::HeaderBlock;
use buslane_bus::wire::jetstream::AckSubject;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Failure, Inbound, RECEIVE_WAIT, Receiver};
use bytes::Bytes;
use futures_util::stream;
use serde_json::json;
use tokio::time::Instant;

use super::RESERVED_PREFIX;
use super::connection::Connection;
use super::protocol::Message;
use crate::batches::{MAX_BATCH_BYTES, Receipts, next_batch};
use crate::messages::{add_header, begins_with, text};

/// A server answers every pull by its expiry, so this much silence means that it is gone.
const SILENCE_TIMEOUT: Duration = RECEIVE_WAIT.saturating_mul(3);

/// What a pull asks for, or has still to deliver.
#[derive(Clone, Copy)]
struct Amount {
    count: usize,
    bytes: Option<usize>,
}

/// The request for a message that is larger than a whole batch.
const ONE_OF_ANY_SIZE: Amount = Amount {
    count: 1,
    bytes: None,
};

pub(super) struct Reader {
    connection: Connection,
    pull_subject: String,
    inbox: String,
    /// The most that a pull asks for.
    whole: Amount,
    expires: Duration,
    /// The number of the open pull, which ends the subject of its status.
    pull: u64,
    left: Amount,
    heard_at: Instant,
    /// The subjects that acknowledge.
    receipts: Receipts<Bytes>,
}

impl Reader {
    pub(super) async fn new(
        connection: Connection,
        consumer: &consumer::Info,
    ) -> Result<Self, Failure> {
        let within = |ours: usize, theirs: i64| match usize::try_from(theirs) {
            Ok(limit @ 1..) => ours.min(limit),
            _ => ours,
        };
        let (config, stream, name) = (&consumer.config, &consumer.stream_name, &consumer.name);
        let whole = Amount {
            count: within(MAX_BATCH, config.max_batch),
            bytes: Some(within(MAX_BATCH_BYTES, config.max_bytes)),
        };
        let mut reader = Self {
            connection,
            pull_subject: format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{name}"),
            inbox: format!("_INBOX.{:032x}", fastrand::u128(..)),
            whole,
            expires: match config.max_expires {
                Duration::ZERO => RECEIVE_WAIT,
                limit => limit.min(RECEIVE_WAIT),
            },
            pull: 0,
            left: whole,
            heard_at: Instant::now(),
            receipts: Receipts::new(),
        };
        let subscribe = format!("SUB {}.* 1\r\n", reader.inbox);
        reader.connection.write(subscribe.as_bytes()).await?;
        reader.request(whole).await?;
        Ok(reader)
    }

    async fn request(&mut self, amount: Amount) -> Result<(), Failure> {
        (self.pull, self.left, self.heard_at) = (self.pull + 1, amount, Instant::now());
        let request = json!({
            "batch": amount.count,
            "max_bytes": amount.bytes.unwrap_or(0),
            "expires": self.expires.as_nanos() as u64,
        });
        let (request, subject, inbox) = (request.to_string(), &self.pull_subject, &self.inbox);
        let (pull, length) = (self.pull, request.len());
        let publish = format!("PUB {subject} {inbox}.{pull} {length}\r\n{request}\r\n");
        self.connection.write(publish.as_bytes()).await
    }

    /// The pull that is to follow, if this status ends the open one.
    fn after_status(&self, status: &Message) -> Result<Option<Amount>, Failure> {
        if !status
            .subject
            .ends_with(format!(".{}", self.pull).as_bytes())
        {
            return Ok(None);
        }
        let has_delivered = self.left.count < self.whole.count;
        match HeaderBlock::from_raw(&status.headers).status() {
            Some((409, "Message Size Exceeds MaxBytes")) if !has_delivered => {
                Ok(Some(ONE_OF_ANY_SIZE))
            }
            Some((404 | 408, _) | (409, "Message Size Exceeds MaxBytes" | "Batch Completed")) => {
                Ok(Some(self.whole))
            }
            Some((code, words)) => Err(Failure::unreachable(format!("a pull got {code} {words}"))),
            None => Ok(None),
        }
    }

    /// The pull that is to follow, if this delivery ends the open one.
    fn after_delivery(&mut self, delivery: &Message) -> Option<Amount> {
        let left = &mut self.left;
        left.count = left.count.saturating_sub(1);
        left.bytes = left
            .bytes
            .map(|bytes| bytes.saturating_sub(delivery.size()));
        (left.count == 0 || left.bytes == Some(0)).then_some(self.whole)
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let messages = stream::poll_fn(|context| self.connection.messages.poll_recv(context));
        let messages = next_batch(messages, Message::size).await?;
        if !messages.is_empty() {
            self.heard_at = Instant::now();
        } else if self.heard_at.elapsed() > SILENCE_TIMEOUT {
            return Err(Failure::unreachable("a pull got no answer"));
        }
        let (mut batch, mut next) = (Vec::with_capacity(messages.len()), None);
        for message in messages {
            // A stored message can begin like a status, but only a status has no reply subject.
            if message.reply.is_empty() {
                next = self.after_status(&message)?.or(next);
            } else {
                next = self.after_delivery(&message).or(next);
                batch.push(message);
            }
        }
        // The next batch is read while this one is stored.
        if let Some(amount) = next {
            self.request(amount).await?;
        }
        (self.receipts).replace(batch.iter().map(|message| message.reply.clone()));
        Ok(batch.into_iter().map(inbound).collect())
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        let mut acknowledgements = Vec::new();
        for subject in self.receipts.take(count) {
            for part in [b"PUB ", &subject[..], b" 0\r\n\r\n"] {
                acknowledgements.extend_from_slice(part);
            }
        }
        self.connection.write(&acknowledgements).await
    }

    fn skip(&mut self, index: usize) -> bool {
        self.receipts.skip(index)
    }
}

fn inbound(delivery: Message) -> Inbound {
    let mut message = Inbound::default();
    // The timestamp distinguishes a stream from a deleted one of the same name.
    let position = str::from_utf8(&delivery.reply)
        .ok()
        .and_then(AckSubject::parse);
    message.id = position.map(|ack| format!("{} {}", ack.stream_sequence, ack.time));
    message.body = delivery.body;
    for (name, value) in HeaderBlock::from_raw(&delivery.headers).iter() {
        let name = text(name);
        if !begins_with(&name, RESERVED_PREFIX) {
            add_header(&mut message, name, text(value.trim_ascii_end()));
        }
    }
    message
}
