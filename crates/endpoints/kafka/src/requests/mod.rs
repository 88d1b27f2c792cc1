//! The requests of a client that is logged in. Each parses, calls the gateway, and answers.

mod configs;
mod fetch;
mod groups;
mod metadata;
mod offsets;
mod predecode;
mod produce;
mod settings;
mod topics;

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use buslane_gateway::logs::{LogCall, LogClient, OpenProducers};
use buslane_queue::partitions::Log;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt as _, stream};
use kafka_protocol::messages::{BrokerId, TopicName};
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::predecode::Predecoded;
use self::produce::Retries;
use crate::codec::{Head, Request};
use crate::failure::{Close, Failure};
use crate::{Address, Endpoint};

/// All instances together are this one broker.
const BROKER: BrokerId = BrokerId(1);
/// How many of a request's topics or groups are worked on at once.
const FAN_OUT: usize = 32;
const MAX_NEW_TOPICS: usize = 100;

/// What is known of a connection from the start.
#[derive(Clone)]
pub(crate) struct Peer {
    /// Where its client is told that the broker is.
    pub(crate) broker: Address,
    /// The client's own address, as Kafka writes it.
    pub(crate) host: String,
}

/// What a connection keeps between its requests.
pub(crate) struct Session<'a> {
    endpoint: &'a Endpoint,
    client: Arc<LogClient>,
    peer: Peer,
    producers: OpenProducers,
    retries: Retries,
    /// Chooses the partition at which a fetch begins.
    fetches: usize,
}

impl<'a> Session<'a> {
    pub(crate) fn new(endpoint: &'a Endpoint, client: LogClient, peer: Peer) -> Self {
        Self {
            endpoint,
            producers: client.open_producers(),
            client: client.into(),
            peer,
            retries: Retries::default(),
            fetches: 0,
        }
    }

    pub(crate) fn client(&self) -> &Arc<LogClient> {
        &self.client
    }

    /// Takes a new login of the same org.
    pub(crate) fn renew(&mut self, client: LogClient) {
        self.client = client.into();
        self.client.resume();
    }

    /// Gives a whole frame, or nothing if the request has no answer. Each is boxed, so that a
    /// connection takes only the memory of the one that it serves.
    pub(crate) fn answer<'b>(
        &'b mut self,
        head: &'b Head,
        request: Request,
        predecoded: Predecoded,
    ) -> BoxFuture<'b, Result<Vec<u8>, Close>> {
        macro_rules! answer {
            ($work:expr) => {
                Box::pin(async move { head.answer(&$work) })
            };
        }
        let version = head.version;
        match request {
            Request::Produce(it) => Box::pin(async move {
                let answer = self.produce(it, predecoded).await?;
                answer.map_or(Ok(Vec::new()), |answer| head.answer(&answer))
            }),
            Request::InitProducerId(it) => answer!(self.init_producer_id(&it).await?),
            Request::Fetch(it) => answer!(self.fetch(it).await),
            Request::ListOffsets(it) => answer!(self.list_offsets(it).await),
            Request::Metadata(it) => answer!(self.metadata(it, version).await?),
            Request::FindCoordinator(it) => answer!(self.find_coordinator(it, version).await),
            Request::JoinGroup(it) => answer!(self.join_group(it, head).await),
            Request::SyncGroup(it) => answer!(self.sync_group(it).await),
            Request::Heartbeat(it) => answer!(self.heartbeat(it).await),
            Request::LeaveGroup(it) => answer!(self.leave_group(it, version).await),
            Request::DescribeGroups(it) => answer!(self.describe_groups(it).await),
            Request::ListGroups(it) => answer!(self.list_groups(&it).await?),
            Request::DeleteGroups(it) => answer!(self.delete_groups(it).await),
            Request::OffsetCommit(it) => answer!(self.offset_commit(it).await),
            Request::OffsetFetch(it) => answer!(self.offset_fetch(it, version).await),
            Request::OffsetDelete(it) => answer!(self.offset_delete(it).await),
            Request::ConsumerGroupHeartbeat(it) => answer!(groups::refuse_new_protocol(&it)),
            Request::CreateTopics(it) => answer!(self.create_topics(it).await),
            Request::DeleteTopics(it) => answer!(self.delete_topics(it).await),
            Request::CreatePartitions(it) => answer!(self.create_partitions(it).await),
            Request::DescribeConfigs(it) => answer!(self.describe_configs(it).await),
            Request::AlterConfigs(it) => answer!(self.alter_configs(it).await),
            Request::IncrementalAlterConfigs(it) => {
                answer!(self.incremental_alter_configs(it).await)
            }
            Request::ApiVersions(_)
            | Request::TooNew
            | Request::SaslHandshake(_)
            | Request::SaslAuthenticate(_) => {
                Box::pin(async { Err(Close("a request of the login has reached the session")) })
            }
        }
    }
}

/// Runs the futures a few at a time, and keeps their order.
async fn concurrently<Work: Future>(work: Vec<Work>) -> Vec<Work::Output> {
    stream::iter(work).buffered(FAN_OUT).collect().await
}

/// Drops each item that repeats an earlier one, which would make a small request's answer large.
fn distinct<T, Key: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> Key) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// The highest of the partitions that a request names.
fn highest(partitions: impl Iterator<Item = i32>) -> u32 {
    partitions.max().unwrap_or(0).max(0).unsigned_abs()
}

fn partition_of(log: &Log, index: i32) -> Result<u32, Failure> {
    let partition = u32::try_from(index)
        .ok()
        .filter(|it| *it < log.partitions());
    partition.ok_or_else(Failure::no_partition)
}

fn throttle_ms(call: &LogCall<'_>) -> i32 {
    call.throttled.as_millis().try_into().unwrap_or(i32::MAX)
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

fn topic_name(name: &buslane_queue::TopicName) -> TopicName {
    TopicName(text(name.as_str()))
}
