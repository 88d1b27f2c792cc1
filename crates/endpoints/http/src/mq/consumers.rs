//! Consumers, and the pull that acknowledges what it returns.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use buslane_bus::wire::jetstream::SequencePair;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::consumer_config::{ConsumerSettings, ShownConsumerConfig};
use super::messages::Messages;
use crate::http::need::{Consume, Manage, Read, Remove};
use crate::http::{
    Api, Extensible, ExtensibleBody, PageQuery, Path, Problem, Query, Tenant, duration,
};

const DEFAULT_WAIT: Duration = Duration::from_secs(30);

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
    fn new(stream: &str, info: buslane_gateway::Consumer) -> Self {
        let position = |pair: SequencePair| Position {
            consumer_seq: pair.consumer_seq,
            stream_seq: pair.stream_seq,
        };
        Self {
            config: ShownConsumerConfig::new(&info),
            name: info.name,
            stream_name: stream.to_owned(),
            delivered: position(info.delivered),
            ack_floor: position(info.ack_floor),
            num_pending: info.pending,
            num_ack_pending: info.ack_pending,
            num_redelivered: info.redelivered,
            num_waiting: info.waiting,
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

impl Extensible for Pull {}

impl Pull {
    fn wait(&self) -> Result<Duration, Problem> {
        let expires = duration::parse("expires", self.expires.as_deref())?;
        Ok(match expires.to_duration() {
            _ if self.no_wait == Some(true) => Duration::ZERO,
            Duration::ZERO => DEFAULT_WAIT,
            given => given,
        })
    }
}

/// List a stream's consumers by name.
#[utoipa::path(
    get, path = "/v1/mq/stream/{stream}/consumer", tag = "mq",
    params(("stream" = String, Path), PageQuery),
    responses(
        (status = 200, body = ConsumerList, description = "One page."),
        (status = 404, description = "No such stream."),
    ),
)]
async fn list_consumers(
    tenant: Tenant<Read>,
    Path(stream): Path<String>,
    query: Query,
) -> Result<Json<ConsumerList>, Problem> {
    let listing = tenant.list_consumers(&stream, query.paging()?).await?;
    let show = |consumer| Consumer::new(&stream, consumer);
    Ok(Json(ConsumerList {
        consumers: listing.entries.into_iter().map(show).collect(),
        total: listing.total,
    }))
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
    tenant: Tenant<Manage>,
    Path(stream): Path<String>,
    ExtensibleBody(body): ExtensibleBody<ConsumerSettings>,
) -> Result<(StatusCode, Json<Consumer>), Problem> {
    tenant.check_prefix(&stream)?;
    let (name, settings) = body.parse()?;
    let consumer = tenant.create_consumer(&stream, &name, settings).await?;
    Ok((StatusCode::CREATED, Json(Consumer::new(&stream, consumer))))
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
    tenant: Tenant<Read>,
    Path(path): Path<ConsumerPath>,
) -> Result<Json<Consumer>, Problem> {
    let consumer = tenant.get_consumer(&path.stream, &path.name).await?;
    Ok(Json(Consumer::new(&path.stream, consumer)))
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
    tenant: Tenant<Remove>,
    Path(path): Path<ConsumerPath>,
) -> Result<StatusCode, Problem> {
    tenant.delete_consumer(&path.stream, &path.name).await?;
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
    tenant: Tenant<Consume>,
    Path(path): Path<ConsumerPath>,
    ExtensibleBody(body): ExtensibleBody<Pull>,
) -> Result<Response, Problem> {
    tenant.check_prefix(&path.stream)?;
    let batch = body.batch.unwrap_or(0).try_into().unwrap_or(0);
    let pulling = tenant.pull(&path.stream, &path.name, batch, body.wait()?);
    Ok(tenant.answer(&Messages::new(pulling.await?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_has_a_default() {
        for (expires, seconds) in [("", 30), ("0", 30), ("-5s", 30), ("2s", 2), ("7d", 604_800)] {
            let pull = Pull {
                batch: None,
                expires: Some(expires.into()),
                no_wait: None,
            };
            assert_eq!(pull.wait().unwrap().as_secs(), seconds, "{expires}");
        }
    }
}
