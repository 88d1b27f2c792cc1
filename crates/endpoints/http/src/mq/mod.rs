//! `/v1/mq`: an org's streams, their messages and their pull consumers.

mod consumer_config;
mod consumers;
pub(crate) mod duration;
mod messages;
mod stream_config;
mod streams;

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use buslane_bus::wire::Nanoseconds;
use buslane_bus::wire::jetstream::ErrorCode;
use buslane_bus::{Error, Filter, Org, qualify};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Api;
use crate::http::need::Consume;
use crate::http::{Problem, Tenant};

/// How many entries of a list are looked up at once.
const LOOKUPS_IN_FLIGHT: usize = 32;

pub(crate) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(info))
        .merge(streams::routes())
        .merge(messages::routes())
        .merge(consumers::routes())
}

#[derive(Serialize, ToSchema)]
struct Health {
    /// `ok` or `degraded`.
    status: &'static str,
    /// The NATS version that the bus speaks; empty when degraded.
    version: String,
    /// How long this instance has run, as a duration in whole seconds.
    uptime: String,
}

#[derive(Serialize, ToSchema)]
struct Info {
    server_id: String,
    server_name: String,
    version: String,
    jetstream: bool,
    /// The most bytes of headers plus payload in one message.
    max_payload: usize,
    /// How many streams this org has.
    streams: usize,
}

/// Say whether the bus is usable, without calling it.
#[utoipa::path(
    get, path = "/v1/mq/health", tag = "mq", operation_id = "mq_health", security(()),
    responses((status = 200, body = Health, description = "The known state, good or bad.")),
)]
async fn health(State(api): State<Api>) -> Json<Health> {
    let (status, version) = match api.bus.health() {
        Ok(()) => ("ok", api.bus.info().version),
        Err(_) => ("degraded", String::new()),
    };
    let uptime = Duration::from_secs(api.started.elapsed().as_secs());
    Json(Health {
        status,
        version,
        uptime: Nanoseconds::from(uptime).to_string(),
    })
}

/// Describe the bus, and count the org's streams.
#[utoipa::path(
    get, path = "/v1/mq/info", tag = "mq", operation_id = "mq_info",
    responses((status = 200, body = Info, description = "The bus.")),
)]
async fn info(State(api): State<Api>, tenant: Tenant<Consume>) -> Result<Json<Info>, Problem> {
    let streams = streams::names(&api, &tenant).await?.len();
    let server = api.bus.info();
    Ok(Json(Info {
        server_id: server.id,
        server_name: server.name,
        version: server.version,
        jetstream: true,
        max_payload: server.max_payload,
        streams,
    }))
}

/// A filter in the named field, where empty means none.
fn filter(org: &Org, field: &str, text: Option<&str>) -> Result<Option<Filter>, Problem> {
    let filter = non_empty(text).map(|text| qualify(org, text));
    filter
        .transpose()
        .map_err(|rule| Problem::field(field, rule))
}

fn non_empty(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !text.is_empty())
}

/// The words of a setting. The first is its default.
struct Words<T: 'static>(&'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Words<T> {
    fn parse(&self, field: &str, text: Option<&str>) -> Result<T, Problem> {
        let wanted = |(word, _): &&(&str, T)| non_empty(text).is_none_or(|text| text == *word);
        self.0
            .iter()
            .find(wanted)
            .map(|(_, value)| *value)
            .ok_or_else(|| {
                let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
                Problem::field(field, format_args!("one of {}", words.join(", ")))
            })
    }

    fn show(&self, value: T) -> &'static str {
        let found = self.0.iter().find(|(_, known)| *known == value);
        found.map_or("", |(word, _)| word)
    }
}

/// Looks up a page of a list in order, leaving out what was deleted since it was listed.
async fn look_up<T>(
    lookups: Vec<impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Problem> {
    let mut outcomes = stream::iter(lookups).buffered(LOOKUPS_IN_FLIGHT);
    let mut found = Vec::new();
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(entry) => found.push(entry),
            Err(error) => match error.code() {
                Some(ErrorCode::STREAM_NOT_FOUND | ErrorCode::CONSUMER_NOT_FOUND) => {}
                _ => return Err(error.into()),
            },
        }
    }
    Ok(found)
}
