//! Consumes a queue, and tells its redeliveries from its new messages.

use std::collections::HashSet;

use async_trait::async_trait;
use buslane_queue::MAX_BATCH;
use buslane_queue::connector::{Backlog, Failure, Inbound, Receiver};
use futures_util::future::ready;
use futures_util::stream;
use futures_util::{StreamExt as _, TryStreamExt as _};
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::types::ShortString;

use super::properties::Properties;
use super::{Queue, code, failure, frames};
use crate::batches::{MAX_BATCH_BYTES, Receipts, next_batch};
use crate::messages::fingerprint;
use crate::read_ahead::{Paced, ReadAhead};

/// One batch is read while another is stored.
const PREFETCH: usize = 2 * MAX_BATCH;
/// Fewer are prefetched if the first message is large, since a reconnection counts towards a quorum
/// queue's delivery limit for each of them.
const PREFETCH_BYTES: usize = 8 * MAX_BATCH_BYTES;
const MIN_PREFETCH: usize = 32;
const MAX_REMEMBERED: usize = 4 * PREFETCH;
const NOT_IMPLEMENTED: u16 = 540;
const IS_A_STREAM: &str = "the queue is a RabbitMQ stream (x-queue-type: stream), which a binding can send to but not receive from";

pub(super) struct Reader {
    /// With their tags.
    deliveries: Paced<(u64, Inbound)>,
    queue: Queue,
    receipts: Receipts<u64>,
}

/// The fingerprints of the messages that lately came on one connection.
#[derive(Default)]
struct Seen(HashSet<u64>);

impl Reader {
    pub(super) async fn new(
        mut queue: Queue,
        mut properties: frames::Properties,
        read_ahead: ReadAhead,
    ) -> Result<Self, Failure> {
        // A stream would give only what is published from now on, and keeps no position. AMQP has
        // no way to ask a queue's type, but streams alone do not implement `basic.get`.
        let first = queue
            .channel
            .basic_get(queue.name.clone(), Default::default());
        let first = match first.await {
            Ok(first) => first.map(|first| first.delivery),
            Err(error) if code(&error) == Some(NOT_IMPLEMENTED) => {
                return Err(Failure::Unfit(IS_A_STREAM));
            }
            // A quorum queue with a single active consumer refuses it too, and closes the channel.
            Err(_) => {
                queue.channel = queue.connection.create_channel().await.map_err(failure)?;
                None
            }
        };
        let (channel, tag) = (&queue.channel, ShortString::from("buslane"));
        let size = first.as_ref().map_or(0, |first| first.data.len());
        let prefetch = (PREFETCH_BYTES / size.max(1)).clamp(MIN_PREFETCH, PREFETCH);
        (channel.basic_qos(prefetch as u16, Default::default()).await).map_err(failure)?;
        read_ahead.allow(MAX_BATCH_BYTES);
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume(queue.name.clone(), tag, options, arguments);
        let consumer = consumer.await.map_err(failure)?;

        let mut seen = Seen::default();
        let deliveries = stream::iter(first.map(Ok)).chain(consumer).map_err(failure);
        let deliveries = deliveries.and_then(move |delivery| {
            let properties = properties.try_recv().map_err(Failure::unreachable);
            ready(properties.map(|properties| {
                let tag = delivery.delivery_tag;
                (tag, seen.inbound(delivery, Properties::parse(&properties)))
            }))
        });
        Ok(Self {
            deliveries: Paced::new(deliveries, read_ahead),
            queue,
            receipts: Receipts::skipping_up_to(prefetch - 1),
        })
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        let batch = next_batch(&mut self.deliveries, |(_, message)| message.size()).await?;
        self.receipts.replace(batch.iter().map(|(tag, _)| *tag));
        Ok(batch.into_iter().map(|(_, message)| message).collect())
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        // One acknowledgement of all tags up to the last would cover a skipped message too.
        let (multiple, tags) = (!self.receipts.has_skipped(), self.receipts.take(count));
        let implied = if multiple {
            tags.len().saturating_sub(1)
        } else {
            0
        };
        for tag in tags.into_iter().skip(implied) {
            let acknowledged = self
                .queue
                .channel
                .basic_ack(tag, BasicAckOptions { multiple });
            acknowledged.await.map_err(failure)?;
        }
        Ok(())
    }

    fn skip(&mut self, index: usize) -> bool {
        self.receipts.skip(index)
    }

    async fn keep_alive(&mut self) {
        self.deliveries.keep_alive().await;
    }

    fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        backlog.is_new = self.queue.is_new;
        backlog
    }
}

impl Seen {
    /// A producer may give one `message_id` to many messages, and `redelivered` is also set on
    /// those that were only read ahead. So the id covers the content, and since a connection gets
    /// no message twice, a second one with the same content is another message.
    fn inbound(&mut self, delivery: Delivery, properties: Properties) -> Inbound {
        let mut message = Inbound::default();
        message.is_first_delivery = !delivery.redelivered;
        if let Some(id) = properties.message_id {
            // The broker changes headers such as `x-delivery-count` between deliveries.
            let headers = properties.headers.iter();
            let headers: Vec<_> = headers
                .filter(|(name, _)| !name.starts_with("x-"))
                .collect();
            let content = fingerprint((&id, headers, &delivery.data));
            if self.0.len() == MAX_REMEMBERED {
                self.0.clear();
            }
            match self.0.insert(content) {
                true => message.id = Some(format!("{id} {content:016x}")),
                false => message.is_first_delivery = true,
            }
        }
        message.headers = properties.headers;
        message.body = delivery.data.into();
        message
    }
}
