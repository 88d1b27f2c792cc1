//! Reads every partition of a topic, and keeps the positions in a consumer group.
//!
//! A group without members loses each position `offsets.retention.minutes` after its last commit,
//! however alive its reader is. So the positions of quiet partitions are committed again.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::Duration;

use async_trait::async_trait;
use buslane_queue::connector::{Backlog, Confirmation, Failure, Inbound, Receiver, Route};
use bytes::Bytes;
use futures_util::StreamExt as _;
use futures_util::future::ready;
use rdkafka::consumer::{CommitMode, Consumer as _, StreamConsumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Header, Headers as _, Message as _};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tokio::time::Instant;

use super::{Client, METADATA_TIMEOUT, count_partitions, failure};
use crate::batches::next_batch;
use crate::messages::{add_header, text};

/// How often to look for new partitions and to commit again. Retention is a minute at least.
const REFRESH_INTERVAL: Duration = Duration::from_secs(20);
/// Counts a record's headers that are left out because their names are not UTF-8.
const UNREADABLE: &str = "buslane-unreadable";

pub(super) struct Reader {
    consumer: Client<StreamConsumer>,
    topic: String,
    partitions: usize,
    refresh_at: Instant,
    has_gap: bool,
    /// Whether the last batch is being confirmed. Committing again could then undo that.
    is_confirming: bool,
    /// The partition and offset of each message.
    batch: Vec<(i32, i64)>,
}

fn consumer(config: &ClientConfig, route: &Route) -> Result<Client<StreamConsumer>, Failure> {
    Client::new(config.clone().set("group.id", &route.reader))
}

/// Commits again what the group has committed, and gives it.
fn recommit(
    consumer: &StreamConsumer,
    topic: &str,
    partitions: usize,
) -> KafkaResult<TopicPartitionList> {
    let (mut all, mut committed) = (TopicPartitionList::new(), TopicPartitionList::new());
    for partition in (0..).take(partitions) {
        all.add_partition(topic, partition);
    }
    for found in consumer
        .committed_offsets(all, METADATA_TIMEOUT)?
        .elements()
    {
        if let offset @ Offset::Offset(_) = found.offset() {
            committed.add_partition_offset(topic, found.partition(), offset)?;
        }
    }
    if committed.count() > 0 {
        consumer.commit(&committed, CommitMode::Sync)?;
    }
    Ok(committed)
}

/// Moves up each position that retention has passed, and returns whether there was one.
fn close_gaps(consumer: &StreamConsumer, committed: &TopicPartitionList) -> KafkaResult<bool> {
    if committed.count() == 0 {
        return Ok(false);
    }
    let (mut wanted, mut moved) = (committed.clone(), TopicPartitionList::new());
    wanted.set_all_offsets(Offset::Beginning)?;
    // A partition without a leader must not keep the others from being read.
    let earliest = consumer.offsets_for_times(wanted, METADATA_TIMEOUT / 3);
    for first in earliest.unwrap_or_default().elements() {
        let position = committed.find_partition(first.topic(), first.partition());
        if first.offset().to_raw() > position.and_then(|position| position.offset().to_raw()) {
            moved.add_partition_offset(first.topic(), first.partition(), first.offset())?;
        }
    }
    if moved.count() > 0 {
        consumer.commit(&moved, CommitMode::Sync)?;
    }
    Ok(moved.count() > 0)
}

/// Commits a binding's positions again while it has no reader at work.
pub(super) async fn keep_position(config: &ClientConfig, route: &Route) -> Result<(), Failure> {
    let (consumer, topic) = (consumer(config, route)?, route.name.clone());
    consumer
        .blocking(move |consumer| refresh(consumer, &topic))
        .await
        .map(drop)
}

/// Commits again, and counts the partitions.
fn refresh(consumer: &StreamConsumer, topic: &str) -> KafkaResult<usize> {
    let partitions = count_partitions(&consumer.fetch_metadata(Some(topic), METADATA_TIMEOUT)?)?;
    if partitions > 0 {
        recommit(consumer, topic, partitions)?;
    }
    Ok(partitions)
}

impl Reader {
    pub(super) async fn new(
        config: &ClientConfig,
        route: &Route,
        partitions: usize,
    ) -> Result<Self, Failure> {
        let (consumer, topic) = (consumer(config, route)?, route.name.clone());
        let has_gap = consumer.blocking(move |consumer| {
            close_gaps(consumer, &recommit(consumer, &topic, partitions)?)
        });
        let has_gap = has_gap.await?;
        let mut reader = Self {
            consumer,
            topic: route.name.clone(),
            partitions: 0,
            refresh_at: Instant::now(),
            has_gap,
            is_confirming: false,
            batch: Vec::new(),
        };
        reader.assign(partitions).await?;
        Ok(reader)
    }

    /// Commits the positions behind the first `count` messages of the last batch.
    fn commit(&self, count: usize) -> Confirmation {
        let last: BTreeMap<_, _> = self.batch.iter().take(count).copied().collect();
        let (consumer, topic) = (Client(self.consumer.0.clone()), self.topic.clone());
        let commit = move |consumer: &StreamConsumer| {
            let mut next = TopicPartitionList::new();
            for (partition, offset) in last {
                next.add_partition_offset(&topic, partition, Offset::Offset(offset + 1))?;
            }
            consumer.commit(&next, CommitMode::Sync)
        };
        Box::pin(async move { consumer.blocking(commit).await })
    }

    /// Assigns itself the partitions below `count` that it does not read yet.
    async fn assign(&mut self, count: usize) -> Result<(), Failure> {
        self.refresh_at = Instant::now() + REFRESH_INTERVAL;
        if count <= self.partitions {
            return Ok(());
        }
        let mut new = TopicPartitionList::new();
        for partition in (0..).take(count).skip(self.partitions) {
            (new.add_partition_offset(&self.topic, partition, Offset::Stored)).map_err(failure)?;
        }
        self.partitions = count;
        self.consumer
            .blocking(move |consumer| consumer.incremental_assign(&new))
            .await
    }
}

#[async_trait]
impl Receiver for Reader {
    async fn receive(&mut self) -> Result<Vec<Inbound>, Failure> {
        if !std::mem::take(&mut self.is_confirming) && self.refresh_at <= Instant::now() {
            let topic = self.topic.clone();
            let partitions = self
                .consumer
                .blocking(move |consumer| refresh(consumer, &topic));
            let partitions = partitions.await?;
            self.assign(partitions).await?;
        }
        let records = self.consumer.stream().filter_map(|record| {
            ready(match record {
                Ok(record) => Some(Ok((
                    (record.partition(), record.offset()),
                    inbound(&record),
                ))),
                // One broker of several is down, or closed an idle connection.
                Err(KafkaError::MessageConsumption(Code::BrokerTransportFailure)) => None,
                Err(error) => Some(Err(failure(error))),
            })
        });
        let batch = next_batch(records, |(_, message)| message.size()).await?;
        let messages;
        (self.batch, messages) = batch.into_iter().unzip();
        Ok(messages)
    }

    async fn confirm(&mut self, count: usize) -> Result<(), Failure> {
        self.commit(count).await
    }

    fn confirm_later(&mut self) -> Option<Confirmation> {
        self.is_confirming = Instant::now() < self.refresh_at;
        self.is_confirming.then(|| self.commit(self.batch.len()))
    }

    /// The position passes the record, which stays in the log for as long as any other.
    fn skip(&mut self, _: usize) -> bool {
        true
    }

    fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        backlog.has_gap = self.has_gap;
        backlog
    }
}

fn inbound(record: &BorrowedMessage<'_>) -> Inbound {
    let mut message = Inbound::default();
    // The timestamp distinguishes a topic from a deleted one of the same name.
    let time = record.timestamp().to_millis().unwrap_or_default();
    message.id = Some(format!("{} {} {time}", record.partition(), record.offset()));
    message.body = Bytes::copy_from_slice(record.payload().unwrap_or_default());
    message.key = record.key().map(text);
    let Some(headers) = record.headers() else {
        return message;
    };
    let mut unreadable = 0;
    for index in 0..headers.count() {
        match header(headers, index) {
            Some(Header { key, value }) => {
                add_header(
                    &mut message,
                    key.to_owned(),
                    text(value.unwrap_or_default()),
                );
            }
            None => unreadable += 1,
        }
    }
    if unreadable > 0 {
        add_header(&mut message, UNREADABLE.to_owned(), unreadable.to_string());
    }
    message
}

/// rdkafka panics on a name that is not UTF-8, and has no other safe way to a header. The panic
/// is caught, and kept out of the log, which a producer could otherwise fill.
fn header(headers: &BorrowedHeaders, index: usize) -> Option<Header<'_, &[u8]>> {
    thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_EXPECTED.get() {
                report(panic);
            }
        }));
    });
    IS_EXPECTED.set(true);
    let header = panic::catch_unwind(AssertUnwindSafe(|| headers.try_get(index)));
    IS_EXPECTED.set(false);
    header.ok().flatten()
}
