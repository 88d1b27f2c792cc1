//! Creating, growing and deleting topics.

use std::collections::HashSet;

use buslane_gateway::Refusal;
use buslane_gateway::identity::Scope;
use buslane_gateway::logs::LogCall;
use buslane_queue::partitions::{Log, MAX_PARTITIONS};
use buslane_queue::{Error, TopicSettings};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::*;

use super::metadata::{too_many_new_topics, topic_id};
use super::settings::{self, Config, Edit, Wanted};
use super::{MAX_NEW_TOPICS, Session, concurrently, distinct, throttle_ms};
use crate::failure::{Code, Failure, Outcome as _};

/// Admin clients look the controller up again and retry.
pub(super) fn failure(refusal: Refusal) -> Failure {
    Failure::of_topic(refusal, Code::NotController)
}

fn check_count(count: i32, above: u32) -> Result<u32, Failure> {
    let count = u32::try_from(count)
        .ok()
        .filter(|count| (above + 1..=MAX_PARTITIONS).contains(count));
    let rule =
        format_args!("the partitions must be more than {above}, and at most {MAX_PARTITIONS}");
    count.ok_or_else(|| Failure::new(Code::InvalidPartitions, rule))
}

impl Session<'_> {
    pub(super) async fn create_topics(&self, request: CreateTopicsRequest) -> CreateTopicsResponse {
        let (call, mut seen) = (&self.client.call().await, HashSet::new());
        let names = request.topics.iter().map(|topic| topic.name.clone());
        let repeated = HashSet::<_>::from_iter(names.filter(|name| !seen.insert(name.clone())));
        let mut creations = Vec::new();
        for (index, topic) in distinct(request.topics, |it| it.name.clone())
            .into_iter()
            .enumerate()
        {
            let is_repeated = repeated.contains(&topic.name);
            creations.push(async move {
                let outcome = match index {
                    _ if is_repeated => Err(Failure::new(
                        Code::InvalidRequest,
                        "the request names the topic twice",
                    )),
                    MAX_NEW_TOPICS.. => Err(too_many_new_topics()),
                    _ => self.create_topic(call, &topic, request.validate_only).await,
                };
                let refused = (CreatableTopicResult::default().with_error_code(outcome.code()))
                    .with_error_message(outcome.message());
                outcome.unwrap_or(refused).with_name(topic.name)
            });
        }
        (CreateTopicsResponse::default().with_topics(concurrently(creations).await))
            .with_throttle_time_ms(throttle_ms(call))
    }

    /// The replication factor and the replicas' places are the operator's, so they are ignored.
    async fn create_topic(
        &self,
        call: &LogCall<'_>,
        topic: &CreatableTopic,
        validate_only: bool,
    ) -> Result<CreatableTopicResult, Failure> {
        let exists = || Failure::new(Code::TopicAlreadyExists, "the topic exists");
        match call.load(Scope::Admin, &topic.name).await {
            Err(Refusal::Queue(Error::TopicNotFound)) => {}
            found => return Err(found.map_or_else(failure, |_| exists())),
        }
        let count = match (topic.num_partitions, topic.assignments.len()) {
            (-1, 0) => self.endpoint.options.partitions,
            (-1, assigned) => check_count(assigned as i32, 0)?,
            (count, _) => check_count(count, 0)?,
        };
        let mut wanted = Wanted::DEFAULT;
        for config in &topic.configs {
            wanted.edit(
                &config.name,
                config.value.as_deref().map_or(Edit::Reset, Edit::Set),
            )?;
        }
        let mut settings = wanted.settings();
        settings.partitions = Some(count);
        let (cleanup, retention) = (
            settings.cleanup.unwrap_or_default(),
            settings.retention.unwrap_or(Log::DEFAULT_RETENTION),
        );
        let describe = |it: Config| {
            (CreatableTopicConfigs::default()
                .with_name(it.name.into())
                .with_config_source(it.source()))
            .with_value(Some(it.value.into()))
        };
        let configs = settings::describe(cleanup, retention, self.max_message_bytes());
        let created = (CreatableTopicResult::default().with_error_message(None))
            .with_num_partitions(count as i32)
            .with_replication_factor(1)
            .with_configs(Some(configs.into_iter().map(describe).collect()));
        if validate_only {
            return Ok(created);
        }
        match call.create(&topic.name, settings).await.map_err(failure)? {
            (log, true) => Ok(created.with_topic_id(topic_id(&log))),
            (_, false) => Err(exists()),
        }
    }

    pub(super) async fn create_partitions(
        &self,
        request: CreatePartitionsRequest,
    ) -> CreatePartitionsResponse {
        let (call, mut results) = (self.client.call().await, Vec::new());
        for topic in request.topics {
            let outcome = grow(&call, &topic, request.validate_only).await;
            results.push(
                (CreatePartitionsTopicResult::default().with_name(topic.name))
                    .with_error_code(outcome.code())
                    .with_error_message(outcome.message()),
            );
        }
        CreatePartitionsResponse::default()
            .with_throttle_time_ms(throttle_ms(&call))
            .with_results(results)
    }

    pub(super) async fn delete_topics(&self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        let call = &self.client.call().await;
        let delete = |name: TopicName| async move {
            let outcome = call.delete(&name).await.map_err(failure);
            (DeletableTopicResult::default().with_name(Some(name)))
                .with_error_code(outcome.code())
                .with_error_message(outcome.message())
        };
        let deletions = distinct(request.topic_names, Clone::clone)
            .into_iter()
            .map(delete);
        (DeleteTopicsResponse::default().with_responses(concurrently(deletions.collect()).await))
            .with_throttle_time_ms(throttle_ms(call))
    }
}

async fn grow(
    call: &LogCall<'_>,
    topic: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<(), Failure> {
    let log = call
        .load(Scope::Admin, &topic.name)
        .await
        .map_err(failure)?;
    let mut settings = TopicSettings::default();
    settings.partitions = Some(check_count(topic.count, log.partitions())?);
    if validate_only {
        return Ok(());
    }
    call.change(&log, settings)
        .await
        .map_err(|refusal| match refusal {
            // Another request has made it larger meanwhile.
            Refusal::Queue(Error::Invalid(rule)) => Failure::new(Code::InvalidPartitions, rule),
            _ => failure(refusal),
        })
}
