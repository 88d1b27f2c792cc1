//! Consumers, and the pull that acknowledges what it returns.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use buslane_bus::wire::jetstream::{AckVerb, ConsumerInfo, ErrorCode, ReplayPolicy, SequencePair};
use buslane_bus::{ConsumerName, Error, Org, StreamName, qualify};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::consumer_config::{ConsumerSettings, ShownConsumerConfig};
use super::duration;
use super::messages::{MAX_ANSWER_BYTES, Message, Messages};
use crate::http::need::Consume;
use crate::http::{Body, Paging, Path, Problem, Query, Tenant, exists};
use crate::{Api, Quota};

const MAX_BATCH: i64 = 1000;
const DEFAULT_WAIT: Duration = Duration::from_secs(30);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(list_consumers, create_consumer))
        .routes(routes!(get_consumer, delete_consumer))
        .routes(routes!(pull))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ConsumerPath {
    stream: String,
    name: String,
}

impl ConsumerPath {
    fn qualify<N>(&self, tenant: &Tenant<N>) -> Result<(StreamName, ConsumerName), Problem> {
        tenant.reach(&self.stream)?;
        let org = tenant.org();
        Ok((qualify(org, &self.stream)?, ConsumerName::new(&self.name)?))
    }
}

#[derive(Serialize, ToSchema)]
struct Consumer {
    name: String,
    stream_name: String,
    config: ShownConsumerConfig,
    delivered: Position,
    ack_floor: Position,
    num_pending: u64,
    num_ack_pending: u64,
    num_redelivered: u64,
    num_waiting: u64,
    #[schema(format = DateTime)]
    created: String,
}

#[derive(Serialize, ToSchema)]
struct Position {
    consumer_seq: u64,
    stream_seq: u64,
}

impl Consumer {
    fn new(org: &Org, stream: &str, info: ConsumerInfo) -> Self {
        let position = |pair: SequencePair| Position {
            consumer_seq: pair.consumer_seq,
            stream_seq: pair.stream_seq,
        };
        Self {
            name: info.name,
            stream_name: stream.to_owned(),
            config: ShownConsumerConfig::new(org, info.config),
            delivered: position(info.delivered),
            ack_floor: position(info.ack_floor),
            num_pending: info.num_pending,
            num_ack_pending: info.num_ack_pending,
            num_redelivered: info.num_redelivered,
            num_waiting: info.num_waiting,
            created: info.created.to_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ConsumerList {
    consumers: Vec<Consumer>,
    /// How many there are, before paging.
    total: usize,
}

#[derive(Deserialize, ToSchema)]
struct Pull {
    /// The most messages. Outside 1 to 1000 it means 1.
    batch: Option<i64>,
    /// How long to wait for the first message: `30s` by default, `60s` at most.
    expires: Option<String>,
    /// Answer at once, with an empty list if nothing is ready.
    no_wait: Option<bool>,
}

impl Pull {
    fn resolve(self) -> Result<buslane_bus::Pull, Problem> {
        let batch = self.batch.filter(|batch| (1..=MAX_BATCH).contains(batch));
        let expires = duration::parse("expires", self.expires.as_deref())?.to_duration();
        Ok(buslane_bus::Pull {
            batch: batch.unwrap_or(1) as usize,
            max_bytes: MAX_ANSWER_BYTES,
            wait: match expires {
                _ if self.no_wait == Some(true) => Duration::ZERO,
                Duration::ZERO => DEFAULT_WAIT,
                _ => expires.min(LONGEST_WAIT),
            },
        })
    }
}

/// List a stream's consumers by name.
#[utoipa::path(
    get, path = "/v1/mq/stream/{stream}/consumer", tag = "mq",
    params(("stream" = String, Path), Paging),
    responses(
        (status = 200, body = ConsumerList, description = "One page."),
        (status = 404, description = "No such stream."),
    ),
)]
async fn list_consumers(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Json<ConsumerList>, Problem> {
    tenant.reach(&name)?;
    let stream = qualify(tenant.org(), &name)?;
    let names = api.jetstream.consumer_names(&stream).await?;
    let total = names.len();
    let page = query.paging().of(names);
    let lookups = page
        .iter()
        .map(|consumer| api.jetstream.consumer_info(&stream, consumer));
    let found = super::look_up(lookups.collect()).await?.into_iter();
    let consumers = found
        .map(|info| Consumer::new(tenant.org(), &name, info))
        .collect();
    Ok(Json(ConsumerList { consumers, total }))
}

/// Create a durable pull consumer.
#[utoipa::path(
    post, path = "/v1/mq/stream/{stream}/consumer", tag = "mq", params(("stream" = String, Path)),
    request_body = ConsumerSettings,
    responses(
        (status = 201, body = Consumer, description = "The consumer; also for an identical repeat."),
        (status = 404, description = "No such stream."),
        (status = 409, description = "The name is taken by a consumer with other settings."),
    ),
)]
async fn create_consumer(
    State(api): State<Api>,
    tenant: Tenant,
    Path(name): Path<String>,
    Body(settings): Body<ConsumerSettings>,
) -> Result<(StatusCode, Json<Consumer>), Problem> {
    tenant.reach(&name)?;
    let stream = qualify(tenant.org(), &name)?;
    let (consumer, filter, config) = settings.resolve(tenant.org())?;
    let exists = || exists(api.jetstream.consumer_info(&stream, &consumer));
    let _admitted = tenant.account.create(Quota::Consumers, exists).await?;
    let is_paced = config.replay_policy == ReplayPolicy::Original;
    let created = (api.jetstream).create_consumer(&stream, &consumer, filter.as_slice(), config);
    match created.await {
        Ok(info) => Ok((
            StatusCode::CREATED,
            Json(Consumer::new(tenant.org(), &name, info)),
        )),
        Err(error) if is_paced && error.code() == Some(ErrorCode::CONSUMER_CREATE) => Err(
            Problem::field("replay_policy", "this bus does not support original"),
        ),
        Err(error) => Err(error.into()),
    }
}

/// Describe a consumer.
#[utoipa::path(
    get, path = "/v1/mq/stream/{stream}/consumer/{name}", tag = "mq", params(ConsumerPath),
    responses(
        (status = 200, body = Consumer, description = "The consumer."),
        (status = 404, description = "No such stream or consumer."),
    ),
)]
async fn get_consumer(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(path): Path<ConsumerPath>,
) -> Result<Json<Consumer>, Problem> {
    let (stream, consumer) = path.qualify(&tenant)?;
    let info = api.jetstream.consumer_info(&stream, &consumer).await?;
    Ok(Json(Consumer::new(tenant.org(), &path.stream, info)))
}

/// Delete a consumer. Its stream stays.
#[utoipa::path(
    delete, path = "/v1/mq/stream/{stream}/consumer/{name}", tag = "mq", params(ConsumerPath),
    responses(
        (status = 204, description = "Deleted."),
        (status = 404, description = "No such stream or consumer."),
    ),
)]
async fn delete_consumer(
    State(api): State<Api>,
    tenant: Tenant,
    Path(path): Path<ConsumerPath>,
) -> Result<StatusCode, Problem> {
    let (stream, consumer) = path.qualify(&tenant)?;
    api.jetstream.delete_consumer(&stream, &consumer).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pull the next messages, and acknowledge them.
///
/// It answers as soon as there is one message, with all that are ready up to `batch`. To
/// acknowledge after processing, use `/v1/queue`.
#[utoipa::path(
    post, path = "/v1/mq/stream/{stream}/consumer/{name}/next", tag = "mq", params(ConsumerPath),
    request_body = Option<Pull>,
    responses(
        (status = 200, body = Messages, description = "The messages, already acknowledged."),
        (status = 404, description = "No such stream or consumer."),
        (status = 408, description = "Nothing came in time."),
    ),
)]
async fn pull(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(path): Path<ConsumerPath>,
    Body(pull): Body<Pull>,
) -> Result<Response, Problem> {
    let (stream, consumer) = path.qualify(&tenant)?;
    let (pull, stop) = (pull.resolve()?, api.shutdown.cancelled());
    let pulling = api.jetstream.pull_until(&stream, &consumer, pull, stop);
    let deliveries = tenant.park(&api, pull.wait, pulling).await?;
    if deliveries.is_empty() && !pull.wait.is_zero() {
        return Err(if api.shutdown.is_cancelled() {
            Problem::shutting_down()
        } else {
            Problem::timeout("no message came in time")
        });
    }
    // An ack that seems to have failed may have counted, so its message is returned all the same:
    // a second delivery is better than none. A consumer that takes no acks has no responder.
    let addresses = deliveries.iter().map(|delivery| &delivery.ack);
    let acks = api.jetstream.ack_batch(addresses, AckVerb::Ack).await;
    let mut failures = acks.into_iter().filter_map(Result::err);
    if let Some(error) = failures.find(|error| *error != Error::NoResponders) {
        tracing::warn!("pulled messages may be delivered again: {error}");
    }
    let show = |delivery| Message::delivered(tenant.org(), delivery);
    let messages = deliveries.iter().filter_map(show).collect();
    Ok(tenant.answer(&Messages { messages }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_has_a_default_and_a_cap() {
        for (expires, seconds) in [("", 30), ("0", 30), ("-5s", 30), ("2s", 2), ("7d", 60)] {
            let pull = Pull {
                batch: None,
                expires: Some(expires.into()),
                no_wait: None,
            };
            assert_eq!(pull.resolve().unwrap().wait.as_secs(), seconds, "{expires}");
        }
    }
}
