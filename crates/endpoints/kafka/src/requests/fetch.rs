//! Fetch and ListOffsets.

use std::time::Duration;

use buslane_gateway::identity::Scope;
use buslane_gateway::logs::LogCall;
use buslane_queue::partitions::{Boundary, Cursor, FetchLimits, Log, Slice};
use bytes::Bytes;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::*;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ListOffsetsRequest};

use super::{Session, concurrently, distinct, highest, partition_of, throttle_ms};
use crate::failure::{Code, Failure, Outcome as _};
use crate::records;

const MAX_FETCH_BYTES: usize = 16 << 20;
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// Clients look the leader up again and retry, where other codes would make them reset their offsets.
fn failure(refusal: impl Into<buslane_gateway::Refusal>) -> Failure {
    Failure::of_topic(refusal, Code::NotLeaderOrFollower)
}

fn size(given: i32) -> usize {
    (given.max(0) as usize).min(MAX_FETCH_BYTES)
}

impl Session<'_> {
    /// Sessions are declined with id 0, so every request names all its partitions.
    pub(super) async fn fetch(&mut self, request: FetchRequest) -> FetchResponse {
        let call = self.client.call().await;
        let answer = FetchResponse::default().with_throttle_time_ms(throttle_ms(&call));
        if request.session_epoch > 0 {
            return answer.with_error_code(Code::FetchSessionIdNotFound.code());
        }
        let (mut cursors, mut outcomes) = (Vec::new(), Vec::<Result<Slice, Failure>>::new());
        for topic in &request.topics {
            let partitions = highest(topic.partitions.iter().map(|it| it.partition));
            let log = call
                .open_to_read(&topic.topic, partitions)
                .await
                .map_err(failure);
            for asked in &topic.partitions {
                let cursor = log.clone().and_then(|log| {
                    Ok(Cursor {
                        partition: partition_of(&log, asked.partition)?,
                        log,
                        offset: asked.fetch_offset,
                        max_bytes: size(asked.partition_max_bytes),
                    })
                });
                let place = outcomes.len();
                outcomes.push(
                    cursor
                        .map(|it| cursors.push((place, it)))
                        .map(|()| Slice::default()),
                );
            }
        }
        let is_all_known = cursors.len() == outcomes.len();
        let limits = FetchLimits {
            min_bytes: size(request.min_bytes),
            max_bytes: size(request.max_bytes),
            wait: match is_all_known && request.min_bytes > 0 {
                true => Duration::from_millis(request.max_wait_ms.max(0) as u64),
                false => Duration::ZERO,
            },
        };
        // Each fetch begins at another partition, so that a busy one cannot starve the rest.
        self.fetches = self.fetches.wrapping_add(1);
        let first = self.fetches.checked_rem(cursors.len()).unwrap_or(0);
        cursors.rotate_left(first);
        let (places, cursors): (Vec<_>, Vec<_>) = cursors.into_iter().unzip();
        match call.fetch(&cursors, limits).await.map_err(failure) {
            Ok(slices) => (places.into_iter().zip(slices))
                .for_each(|(at, it)| outcomes[at] = it.map_err(failure)),
            Err(failure) => places
                .into_iter()
                .for_each(|at| outcomes[at] = Err(failure.clone())),
        }
        let (mut outcomes, mut responses) = (outcomes.into_iter(), Vec::new());
        for topic in request.topics {
            let partitions = topic.partitions.iter().zip(&mut outcomes);
            let partitions = partitions
                .map(|(asked, outcome)| fetched(outcome).with_partition_index(asked.partition));
            responses.push(
                FetchableTopicResponse::default()
                    .with_partitions(partitions.collect())
                    .with_topic(topic.topic),
            );
        }
        answer.with_responses(responses)
    }

    pub(super) async fn list_offsets(&self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let call = self.client.call().await;
        let topics = request
            .topics
            .into_iter()
            .map(|topic| list_topic(&call, topic));
        let topics = concurrently(topics.collect()).await;
        ListOffsetsResponse::default()
            .with_throttle_time_ms(throttle_ms(&call))
            .with_topics(topics)
    }
}

/// The records are never null, which would break librdkafka, and a failure's offsets never 0.
fn fetched(outcome: Result<Slice, Failure>) -> PartitionData {
    let data = PartitionData::default()
        .with_error_code(outcome.code())
        .with_records(Some(Bytes::new()));
    let Ok(slice) = outcome else {
        return data.with_high_watermark(-1);
    };
    let code = slice
        .is_out_of_range
        .then_some(Code::OffsetOutOfRange.code());
    (data
        .with_error_code(code.unwrap_or(0))
        .with_records(Some(records::write(&slice.records))))
    .with_high_watermark(slice.end as i64)
    .with_last_stable_offset(slice.end as i64)
    .with_log_start_offset(slice.start as i64)
}

async fn list_topic(call: &LogCall<'_>, topic: ListOffsetsTopic) -> ListOffsetsTopicResponse {
    let log = call.load(Scope::Read, &topic.name).await.map_err(failure);
    let asked = distinct(topic.partitions, |it| it.partition_index);
    let partitions = concurrently(
        asked
            .iter()
            .map(|it| list_partition(call, &log, it))
            .collect(),
    )
    .await;
    ListOffsetsTopicResponse::default()
        .with_name(topic.name)
        .with_partitions(partitions)
}

async fn list_partition(
    call: &LogCall<'_>,
    log: &Result<Log, Failure>,
    asked: &ListOffsetsPartition,
) -> ListOffsetsPartitionResponse {
    let found = async {
        let log = log.as_ref().map_err(Failure::clone)?;
        let boundary = match asked.timestamp {
            LATEST => Boundary::End,
            EARLIEST => Boundary::Start,
            time @ 0.. => Boundary::Time(time as u64),
            _ => {
                return Err(Failure::new(
                    Code::UnsupportedVersion,
                    "this search is not supported",
                ));
            }
        };
        (call
            .offset_at(log, partition_of(log, asked.partition_index)?, boundary)
            .await)
            .map_err(failure)
    };
    let found = found.await;
    let (offset, time) = found.clone().ok().flatten().unzip();
    (ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index))
        .with_error_code(found.code())
        .with_offset(offset.map_or(-1, |offset| offset as i64))
        .with_timestamp(time.flatten().map_or(-1, |time| time as i64))
}
