//! Metadata and FindCoordinator: both name the one broker.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use buslane_gateway::Refusal;
use buslane_gateway::identity::Scope;
use buslane_gateway::logs::LogCall;
use buslane_queue::Error;
use buslane_queue::partitions::Log;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::*;
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorRequest, FindCoordinatorResponse, MetadataRequest,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{
    BROKER, MAX_NEW_TOPICS, Session, concurrently, distinct, text, throttle_ms, topic_name,
};
use crate::failure::{Close, Code, Failure, Outcome as _};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const UNLISTED: Close = Close("the topics cannot be listed");

pub(super) fn topic_id(log: &Log) -> Uuid {
    Uuid::from_u64_pair(log.id(), !log.id())
}

pub(super) fn no_transactions() -> Failure {
    // Of the codes that could say so, only this one is final for every client.
    Failure::new(
        Code::TransactionalIdAuthorizationFailed,
        "transactions are not supported",
    )
}

impl Session<'_> {
    pub(super) async fn metadata(
        &self,
        request: MetadataRequest,
        version: i16,
    ) -> Result<MetadataResponse, Close> {
        let call = self.client.call().await;
        // An empty list would make a client forget its topics, so a failure closes the connection.
        let topics = match request
            .topics
            .filter(|named| version > 0 || !named.is_empty())
        {
            None => call
                .list()
                .await
                .map_err(|_| UNLISTED)?
                .iter()
                .map(describe)
                .collect(),
            Some(named) => {
                self.describe_named(&call, named, request.allow_auto_topic_creation)
                    .await?
            }
        };
        let broker = (MetadataResponseBroker::default().with_node_id(BROKER))
            .with_host(text(&self.peer.broker.host))
            .with_port(self.peer.broker.port.into());
        let cluster_id = BASE64_URL_SAFE_NO_PAD.encode(&self.client.org_hash()[..16]);
        Ok(
            (MetadataResponse::default().with_throttle_time_ms(throttle_ms(&call)))
                .with_brokers(vec![broker])
                .with_cluster_id(Some(cluster_id.into()))
                .with_controller_id(BROKER)
                .with_topics(topics),
        )
    }

    async fn describe_named(
        &self,
        call: &LogCall<'_>,
        named: Vec<MetadataRequestTopic>,
        may_create: bool,
    ) -> Result<Vec<MetadataResponseTopic>, Close> {
        let named = distinct(named, |it| (it.name.clone(), it.topic_id));
        // Java's admin client sends an empty name beside an id.
        let (by_id, by_name): (Vec<_>, Vec<_>) = named.into_iter().partition(|it| {
            it.name
                .as_ref()
                .is_none_or(|name| name.is_empty() && !it.topic_id.is_nil())
        });
        let names = Vec::from_iter(by_name.into_iter().filter_map(|it| it.name));
        let found = concurrently(names.iter().map(|name| call.find(name)).collect()).await;
        let (mut lookups, mut new_topics) = (Vec::new(), 0);
        for (name, found) in names.into_iter().zip(found) {
            let is_new = may_create && matches!(found, Err(Refusal::Queue(Error::TopicNotFound)));
            new_topics += usize::from(is_new);
            let is_allowed = new_topics <= MAX_NEW_TOPICS;
            lookups.push(async move {
                let away = |refusal| Failure::of_topic(refusal, Code::LeaderNotAvailable);
                let found = match is_new {
                    true if !is_allowed => Err(too_many_new_topics()),
                    true => (call
                        .create_on_demand(&name, self.endpoint.options.partitions)
                        .await)
                        .map_err(away),
                    false => found.map_err(away),
                };
                let refused = || {
                    MetadataResponseTopic::default()
                        .with_error_code(found.code())
                        .with_name(Some(name))
                };
                found.as_ref().map_or_else(|_| refused(), describe)
            });
        }
        let mut topics = concurrently(lookups).await;
        if !by_id.is_empty() {
            let all = call.list().await.map_err(|_| UNLISTED)?;
            let all = std::collections::HashMap::<_, _>::from_iter(
                all.iter().map(|log| (topic_id(log), log)),
            );
            topics.extend(distinct(by_id, |it| it.topic_id).iter().map(|asked| {
                match all.get(&asked.topic_id) {
                    Some(log) => describe(log),
                    None => (MetadataResponseTopic::default().with_topic_id(asked.topic_id))
                        .with_error_code(Code::UnknownTopicId.code()),
                }
            }));
        }
        Ok(topics)
    }

    pub(super) async fn find_coordinator(
        &self,
        request: FindCoordinatorRequest,
        version: i16,
    ) -> FindCoordinatorResponse {
        let call = self.client.call().await;
        let find = |key: StrBytes| {
            let outcome = match request.key_type {
                GROUP_KEY => self
                    .client
                    .check_group(Scope::Read, &key)
                    .map_err(Failure::of_group),
                TRANSACTION_KEY => Err(no_transactions()),
                _ => Err(Failure::new(
                    Code::InvalidRequest,
                    "share groups are not supported",
                )),
            };
            let (broker, found) = (&self.peer.broker, Coordinator::default().with_key(key));
            let found = found
                .with_error_code(outcome.code())
                .with_error_message(outcome.message());
            match outcome {
                Ok(()) => found
                    .with_node_id(BROKER)
                    .with_host(text(&broker.host))
                    .with_port(broker.port.into()),
                Err(_) => found.with_node_id(BrokerId(-1)).with_port(-1),
            }
        };
        let answer = FindCoordinatorResponse::default().with_throttle_time_ms(throttle_ms(&call));
        if version >= 4 {
            let keys = distinct(request.coordinator_keys.clone(), Clone::clone);
            return answer.with_coordinators(keys.into_iter().map(find).collect());
        }
        let found = find(request.key.clone());
        (answer
            .with_error_code(found.error_code)
            .with_error_message(found.error_message))
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
    }
}

pub(super) fn too_many_new_topics() -> Failure {
    Failure::new(
        Code::PolicyViolation,
        format_args!("one request makes at most {MAX_NEW_TOPICS} topics"),
    )
}

/// The leader epochs stay -1, which turns off clients' checks for truncation.
fn describe(log: &Log) -> MetadataResponseTopic {
    let partition = |index| {
        (MetadataResponsePartition::default().with_partition_index(index as i32))
            .with_leader_id(BROKER)
            .with_replica_nodes(vec![BROKER])
            .with_isr_nodes(vec![BROKER])
    };
    (MetadataResponseTopic::default().with_name(Some(topic_name(log.name()))))
        .with_topic_id(topic_id(log))
        .with_partitions((0..log.partitions()).map(partition).collect())
}
