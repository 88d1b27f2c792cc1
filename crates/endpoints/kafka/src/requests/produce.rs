//! Produce and InitProducerId.
//!
//! A request's batches are decoded one at a time, after their topic has been authorised, and stored
//! together so that they share a sync. Small ones are decoded on the spot. The others take one of the
//! org's few places for that, and another thread.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use buslane_gateway::identity::Scope;
use buslane_gateway::logs::{Decoding, LogCall, LogClient, OpenProducers, Target};
use buslane_queue::Error;
use buslane_queue::partitions::{AppendError, Batch, Sequenced};
use bytes::Bytes;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;

use super::metadata::no_transactions;
use super::predecode::{Decoded, Predecoded};
use super::{Session, highest, partition_of, throttle_ms};
use crate::failure::{Close, Code, Failure, Outcome as _};
use crate::records::{Incoming, MAX_BATCH_BYTES, ReadError};

/// How much of one request is decoded on the spot.
const SMALL_BYTES: usize = 256 << 10;
/// Decoded batches are stored once they take this much.
const FLUSH_BYTES: usize = 4 << 20;
const MAX_RETRIES: usize = 16 * 1024;
const WHEN_AWAY: Code = Code::NotEnoughReplicasAfterAppend;

/// A batch's offset, and its partition's first.
type Stored = Result<(i64, i64), Failure>;

/// The batches that have failed and that their clients will send again, by topic, partition and
/// producer. Those queued behind one get its code: "out of order" would make a client start a new
/// epoch, and a producer that is new to the partition could even pass its own first batch.
#[derive(Default)]
pub(super) struct Retries(HashMap<(String, i32, u64), (Sequenced, Failure)>);

impl Retries {
    fn check(&self, topic: &str, partition: i32, batch: Option<Sequenced>) -> Result<(), Failure> {
        let Some(batch) = batch.filter(|_| !self.0.is_empty()) else {
            return Ok(());
        };
        match self.0.get(&(topic.to_owned(), partition, batch.producer)) {
            Some((failed, failure)) if failed.epoch == batch.epoch && batch.follows(*failed) => {
                Err(failure.clone())
            }
            _ => Ok(()),
        }
    }

    fn note(
        &mut self,
        topic: &str,
        partition: i32,
        batch: Sequenced,
        outcome: &Stored,
    ) -> Result<(), Close> {
        let key = || (topic.to_owned(), partition, batch.producer);
        match outcome {
            Err(failure) if failure.code.is_retriable() => {
                drop(self.0.insert(key(), (batch, failure.clone())))
            }
            _ if self.0.is_empty() => {}
            _ => drop(self.0.remove(&key())),
        }
        (self.0.len() <= MAX_RETRIES)
            .then_some(())
            .ok_or(Close("too many batches have failed"))
    }
}

/// One request's batches on their way to the bus.
struct Writer<'a> {
    client: &'a LogClient,
    call: LogCall<'a>,
    producers: &'a mut OpenProducers,
    /// For every batch so far. One that is still pending has its partition's first offset.
    outcomes: Vec<Stored>,
    pending: Vec<(usize, Batch)>,
    pending_bytes: usize,
    small_bytes_left: usize,
    decoding: Option<Arc<Decoding>>,
}

impl Session<'_> {
    pub(super) async fn init_producer_id(
        &self,
        request: &InitProducerIdRequest,
    ) -> Result<InitProducerIdResponse, Close> {
        let call = self.client.call().await;
        let outcome = if request
            .transactional_id
            .as_ref()
            .is_some_and(|id| !id.is_empty())
        {
            Err(no_transactions())
        } else if self.client.allows(Scope::Publish) {
            Ok((getrandom::u64().map_err(|_| Close("there is no randomness"))? >> 1) as i64)
        } else {
            Err(Failure::new(
                Code::ClusterAuthorizationFailed,
                "this needs the publish scope",
            ))
        };
        Ok(
            (InitProducerIdResponse::default().with_throttle_time_ms(throttle_ms(&call)))
                .with_error_code(outcome.code())
                .with_producer_epoch(if outcome.is_ok() { 0 } else { -1 })
                .with_producer_id(ProducerId(outcome.unwrap_or(-1))),
        )
    }

    /// With `acks=0` there is no answer, and a failure closes the connection.
    pub(super) async fn produce(
        &mut self,
        mut request: ProduceRequest,
        predecoded: Predecoded,
    ) -> Result<Option<ProduceResponse>, Close> {
        let mut writer = Writer::new(&self.client, &mut self.producers).await;
        let mut predecoded = predecoded.finish().await.into_iter();
        let refusal = match request.acks {
            _ if request
                .transactional_id
                .as_ref()
                .is_some_and(|id| !id.is_empty()) =>
            {
                Some(no_transactions())
            }
            -1..=1 => None,
            _ => Some(Failure::new(
                Code::InvalidRequiredAcks,
                "acks is 0, 1 or -1",
            )),
        };
        let (mut seen, mut attempted) = (HashSet::new(), Vec::new());
        for topic in &mut request.topic_data {
            let partitions = highest(topic.partition_data.iter().map(|it| it.index));
            let target = match &refusal {
                Some(refusal) => Err(refusal.clone()),
                None => (self.client.open_to_write(&topic.name, partitions).await)
                    .map_err(|refusal| Failure::of_topic(refusal, WHEN_AWAY)),
            };
            for data in &mut topic.partition_data {
                let bytes = data.records.take().unwrap_or_default();
                let sequenced = Incoming::claimed_producer(&bytes);
                let may_try = match seen.insert((topic.name.clone(), data.index)) {
                    true => self.retries.check(&topic.name, data.index, sequenced),
                    false => Err(Failure::new(
                        Code::InvalidRecord,
                        "a request has one batch for a partition",
                    )),
                };
                attempted.push(sequenced.filter(|_| may_try.is_ok()));
                let target = may_try.and_then(|()| target.clone());
                (writer.add(target, data.index, bytes, predecoded.next())).await;
            }
        }
        writer.flush().await;

        let (mut outcomes, mut responses) = (writer.outcomes.iter().zip(attempted), Vec::new());
        for topic in request.topic_data {
            let mut partitions = Vec::new();
            for (data, (outcome, attempted)) in topic.partition_data.iter().zip(&mut outcomes) {
                if let Some(batch) = attempted {
                    self.retries.note(&topic.name, data.index, batch, outcome)?;
                }
                let (offset, start) = outcome.clone().unwrap_or((-1, -1));
                partitions.push(
                    (PartitionProduceResponse::default().with_index(data.index))
                        .with_error_code(outcome.code())
                        .with_error_message(outcome.message())
                        .with_base_offset(offset)
                        .with_log_start_offset(start),
                );
            }
            responses.push(
                TopicProduceResponse::default()
                    .with_name(topic.name)
                    .with_partition_responses(partitions),
            );
        }
        if request.acks == 0 {
            let is_stored = writer.outcomes.iter().all(Result::is_ok);
            return is_stored
                .then_some(None)
                .ok_or(Close("a batch with acks=0 has failed"));
        }
        Ok(Some(
            ProduceResponse::default()
                .with_responses(responses)
                .with_throttle_time_ms(throttle_ms(&writer.call)),
        ))
    }
}

impl<'a> Writer<'a> {
    async fn new(client: &'a LogClient, producers: &'a mut OpenProducers) -> Self {
        Self {
            client,
            call: client.call().await,
            producers,
            outcomes: Vec::new(),
            pending: Vec::new(),
            pending_bytes: 0,
            small_bytes_left: SMALL_BYTES,
            decoding: None,
        }
    }

    async fn add(
        &mut self,
        target: Result<Target, Failure>,
        index: i32,
        bytes: Bytes,
        decoded: Option<Decoded>,
    ) {
        let prepared = async {
            let target = target?;
            let partition = partition_of(target.log(), index)?;
            let start = target.log().start(partition);
            let Some((batch, bytes)) = decoded else {
                return Ok((self.prepare(target, partition, bytes).await?, start));
            };
            self.pending_bytes += bytes;
            Ok((batch?, start))
        };
        let outcome = prepared.await.map(|(batch, start)| {
            self.pending.push((self.outcomes.len(), batch));
            (-1, start as i64)
        });
        self.outcomes.push(outcome);
        if self.pending_bytes >= FLUSH_BYTES {
            self.flush().await;
        }
    }

    async fn prepare(
        &mut self,
        target: Target,
        partition: u32,
        bytes: Bytes,
    ) -> Result<Batch, Failure> {
        let batch = Incoming::check(bytes).map_err(|error| unreadable(error, 0))?;
        match decode(&target, partition, &batch, self.small_bytes_left) {
            Err(ReadError::TooLarge) => self.small_bytes_left = 0,
            Err(error) => {
                // It may have been inflated before it was found wanting.
                self.small_bytes_left = 0;
                return Err(unreadable(error, batch.count));
            }
            Ok((prepared, bytes)) => {
                self.small_bytes_left -= bytes;
                return prepared;
            }
        }
        if self.decoding.is_none() {
            self.decoding = Some(Arc::new(self.client.begin_decoding().await));
        }
        let (place, count) = (self.decoding.clone(), batch.count);
        let decoding = tokio::task::spawn_blocking(move || {
            let _place = place;
            decode(&target, partition, &batch, MAX_BATCH_BYTES)
        });
        let decoded = decoding
            .await
            .unwrap_or(Err(ReadError::Malformed("it cannot be decoded")));
        let (prepared, bytes) = decoded.map_err(|error| unreadable(error, count))?;
        self.pending_bytes += bytes;
        prepared
    }

    async fn flush(&mut self) {
        let (places, batches): (Vec<_>, Vec<_>) = self.pending.drain(..).unzip();
        let stored = self.call.append(self.producers, batches).await;
        for (place, stored) in places.into_iter().zip(stored) {
            let start = self.outcomes[place]
                .as_ref()
                .map_or(-1, |(_, start)| *start);
            self.outcomes[place] = stored
                .map(|offset| (offset as i64, start))
                .map_err(not_stored);
        }
        (self.pending_bytes, self.decoding) = (0, None);
    }
}

/// Also gives how much of `limit` it has used.
pub(super) fn decode(
    target: &Target,
    partition: u32,
    batch: &Incoming,
    limit: usize,
) -> Result<Decoded, ReadError> {
    let (records, bytes) = batch.read(limit)?;
    let prepared =
        target
            .prepare(partition, batch.sequenced, records)
            .map_err(|error| match error {
                Error::TooLarge { .. } => too_large(batch.count, error),
                _ => Failure::new(Code::PolicyViolation, error),
            });
    Ok((prepared, bytes))
}

/// Java splits a batch and sends it again on the first code, without end if one record is at fault.
fn too_large(count: usize, why: impl ToString) -> Failure {
    Failure::new(
        if count == 1 {
            Code::MessageTooLarge
        } else {
            Code::RecordListTooLarge
        },
        why,
    )
}

fn unreadable(error: ReadError, count: usize) -> Failure {
    match error {
        // Java retries this code, so nothing else gets it.
        ReadError::BadChecksum => {
            Failure::new(Code::CorruptMessage, "the batch's checksum is wrong")
        }
        ReadError::OldFormat => Failure::new(
            Code::UnsupportedForMessageFormat,
            "only format 2 is supported",
        ),
        ReadError::UnknownCodec => {
            Failure::new(Code::UnsupportedCompressionType, "the codec is unknown")
        }
        ReadError::TooLarge => too_large(
            count,
            "a batch has at most 16 MiB and 250,000 records, and a record 1,000 headers",
        ),
        ReadError::Malformed(why) => Failure::new(
            Code::InvalidRecord,
            format_args!("the batch is malformed: {why}"),
        ),
    }
}

fn not_stored(error: AppendError) -> Failure {
    match error {
        AppendError::Duplicate => {
            Failure::new(Code::DuplicateSequenceNumber, "the batch is stored already")
        }
        AppendError::OutOfOrder => Failure::new(
            Code::OutOfOrderSequenceNumber,
            "an earlier batch is missing",
        ),
        AppendError::StaleEpoch => {
            Failure::new(Code::InvalidProducerEpoch, "the producer has a later epoch")
        }
        AppendError::Failed(error) => Failure::of_topic(error, WHEN_AWAY),
    }
}
