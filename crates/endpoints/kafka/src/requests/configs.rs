//! Describing and altering configs.

use buslane_gateway::identity::Scope;
use buslane_gateway::logs::LogCall;
use buslane_queue::partitions::Log;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::*;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::settings::{self, Config, Edit, Kind, Wanted};
use super::topics::failure;
use super::{Session, concurrently, distinct, throttle_ms};
use crate::failure::{Code, Failure, Outcome as _};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;

fn other_resource() -> Failure {
    Failure::new(
        Code::InvalidRequest,
        "only topics have configs, and broker 1 some that cannot be changed",
    )
}

impl Session<'_> {
    pub(super) fn configs_of(&self, log: &Log) -> Vec<Config> {
        settings::describe(log.cleanup(), log.retention(), self.max_message_bytes())
    }

    pub(super) fn max_message_bytes(&self) -> usize {
        Log::max_record_bytes(self.endpoint.gateway.max_payload())
    }

    pub(super) async fn describe_configs(
        &self,
        request: DescribeConfigsRequest,
    ) -> DescribeConfigsResponse {
        let call = self.client.call().await;
        let resources = distinct(request.resources, |it| {
            (it.resource_type, it.resource_name.clone())
        });
        let results = resources
            .into_iter()
            .map(|it| self.describe_resource(&call, it, request.include_synonyms));
        let results = concurrently(results.collect()).await;
        DescribeConfigsResponse::default()
            .with_throttle_time_ms(throttle_ms(&call))
            .with_results(results)
    }

    async fn describe_resource(
        &self,
        call: &LogCall<'_>,
        asked: DescribeConfigsResource,
        with_synonyms: bool,
    ) -> DescribeConfigsResult {
        let configs = match (asked.resource_type, asked.resource_name.as_str()) {
            (TOPIC, name) => (call.load(Scope::Read, name).await)
                .map(|log| self.configs_of(&log))
                .map_err(failure),
            (BROKER, _) if !self.client.allows(Scope::Read) => Err(Failure::new(
                Code::ClusterAuthorizationFailed,
                "this needs the read scope",
            )),
            // The defaults of all brokers, of which none is set.
            (BROKER, "") => Ok(Vec::new()),
            (BROKER, "1") => Ok(vec![
                Config::fixed("default.replication.factor", 1, Kind::Int),
                Config::fixed("message.max.bytes", self.max_message_bytes(), Kind::Int),
                Config::fixed(
                    "num.partitions",
                    self.endpoint.options.partitions,
                    Kind::Int,
                ),
            ]),
            _ => Err(other_resource()),
        };
        let keys = asked.configuration_keys.unwrap_or_default();
        let is_wanted =
            |it: &&Config| keys.is_empty() || keys.iter().any(|key| key.as_str() == it.name);
        let describe = |config: &Config| {
            let (name, value) = (
                StrBytes::from(config.name),
                Some(StrBytes::from(config.value.clone())),
            );
            let synonym = DescribeConfigsSynonym::default()
                .with_name(name.clone())
                .with_value(value.clone());
            (DescribeConfigsResourceResult::default()
                .with_name(name)
                .with_value(value))
            .with_read_only(asked.resource_type == BROKER)
            .with_config_source(config.source())
            .with_config_type(config.kind as i8)
            .with_documentation(None)
            .with_synonyms(Vec::from_iter(
                with_synonyms.then(|| synonym.with_source(config.source())),
            ))
        };
        (DescribeConfigsResult::default().with_error_code(configs.code()))
            .with_error_message(configs.message())
            .with_configs(
                configs
                    .iter()
                    .flatten()
                    .filter(is_wanted)
                    .map(describe)
                    .collect(),
            )
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
    }

    /// What the request does not name goes back to its default.
    pub(super) async fn alter_configs(&self, request: AlterConfigsRequest) -> AlterConfigsResponse {
        let (call, mut responses) = (self.client.call().await, Vec::new());
        for resource in request.resources {
            let edits = resource.configs.iter().map(|it| {
                Ok((
                    it.name.as_str(),
                    it.value.as_deref().map_or(Edit::Reset, Edit::Set),
                ))
            });
            let target = (resource.resource_type, resource.resource_name.as_str());
            let outcome = alter(
                &call,
                target,
                |_| Wanted::DEFAULT,
                edits.collect(),
                request.validate_only,
            )
            .await;
            responses.push(
                (alter_configs_response::AlterConfigsResourceResponse::default()
                    .with_error_code(outcome.code()))
                .with_error_message(outcome.message())
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
            );
        }
        AlterConfigsResponse::default()
            .with_throttle_time_ms(throttle_ms(&call))
            .with_responses(responses)
    }

    pub(super) async fn incremental_alter_configs(
        &self,
        request: IncrementalAlterConfigsRequest,
    ) -> IncrementalAlterConfigsResponse {
        use incremental_alter_configs_response::AlterConfigsResourceResponse;
        let (call, mut responses) = (self.client.call().await, Vec::new());
        for resource in request.resources {
            let edits = resource.configs.iter().map(|it| {
                let edit = match (it.config_operation, it.value.as_deref()) {
                    (0, Some(value)) => Edit::Set(value),
                    (1, _) => Edit::Reset,
                    (2, Some(value)) => Edit::Append(value),
                    (3, Some(value)) => Edit::Subtract(value),
                    _ => {
                        return Err(Failure::new(
                            Code::InvalidRequest,
                            "an operation is unknown, or lacks its value",
                        ));
                    }
                };
                Ok((it.name.as_str(), edit))
            });
            let target = (resource.resource_type, resource.resource_name.as_str());
            let outcome = alter(
                &call,
                target,
                Wanted::of,
                edits.collect(),
                request.validate_only,
            )
            .await;
            responses.push(
                (AlterConfigsResourceResponse::default().with_error_code(outcome.code()))
                    .with_error_message(outcome.message())
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name),
            );
        }
        IncrementalAlterConfigsResponse::default()
            .with_throttle_time_ms(throttle_ms(&call))
            .with_responses(responses)
    }
}

async fn alter(
    call: &LogCall<'_>,
    (kind, name): (i8, &str),
    start: fn(&Log) -> Wanted,
    edits: Result<Vec<(&str, Edit<'_>)>, Failure>,
    validate_only: bool,
) -> Result<(), Failure> {
    if kind != TOPIC {
        return Err(other_resource());
    }
    let log = call.load(Scope::Admin, name).await.map_err(failure)?;
    let mut wanted = start(&log);
    edits?
        .into_iter()
        .try_for_each(|(name, edit)| wanted.edit(name, edit))?;
    match validate_only {
        true => Ok(()),
        false => call.change(&log, wanted.settings()).await.map_err(failure),
    }
}
