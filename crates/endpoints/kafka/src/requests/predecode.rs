//! Decoding a Produce while the one before it is stored, so that a busy producer uses two cores.
//!
//! It decides nothing: the request is still authorised, counted and answered in its turn, and what
//! is not decoded here is decoded then.

use buslane_gateway::logs::LogClient;
use buslane_queue::partitions::Batch;
use kafka_protocol::messages::ProduceRequest;
use tokio::task::{JoinHandle, spawn_blocking};

use super::produce::decode;
use super::{highest, partition_of};
use crate::failure::Failure;
use crate::records::Incoming;

/// Nor is more decoded than twice the request's size, so its body's permit bounds the memory.
const MAX_BYTES: usize = 4 << 20;
const MAX_TOPICS: usize = 1000;

/// A batch, and how many bytes it counts for.
pub(super) type Decoded = (Result<Batch, Failure>, usize);

/// A request's first batches, in its order.
#[derive(Default)]
pub(crate) struct Predecoded(Option<JoinHandle<Vec<Decoded>>>);

impl Predecoded {
    /// `size` is that of the request's frame.
    pub(crate) async fn start(client: &LogClient, request: &ProduceRequest, size: usize) -> Self {
        let mut batches = Vec::new();
        for topic in request.topic_data.iter().take(MAX_TOPICS) {
            let partitions = highest(topic.partition_data.iter().map(|it| it.index));
            let Ok(target) = client.open_to_write(&topic.name, partitions).await else {
                break;
            };
            let each = topic.partition_data.iter();
            batches.extend(each.map(|it| (target.clone(), it.index, it.records.clone())));
        }
        if batches.is_empty() {
            return Self::default();
        }
        let place = client.begin_decoding().await;
        Self(Some(spawn_blocking(move || {
            let (_place, mut left) = (place, MAX_BYTES.min(2 * size));
            let decoded = batches.into_iter().map_while(|(target, index, bytes)| {
                let partition = partition_of(target.log(), index).ok()?;
                let batch = Incoming::check(bytes?).ok()?;
                let decoded = decode(&target, partition, &batch, left).ok()?;
                left -= decoded.1;
                Some(decoded)
            });
            decoded.collect()
        })))
    }

    pub(super) async fn finish(self) -> Vec<Decoded> {
        match self.0 {
            Some(job) => job.await.unwrap_or_default(),
            None => Vec::new(),
        }
    }
}
