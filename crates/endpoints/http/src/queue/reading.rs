//! Stream reads: pages, and server-sent events.
//!
//! An event stream reads its next page only when the last has been taken by the connection, so a
//! slow reader costs one page of memory and misses nothing that retention keeps. Streams at the
//! same place share that page and its encoding.

use std::convert::Infallible;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use buslane_gateway::{ReadFrom, TopicFollower};
use buslane_queue::{Message, Offset, Page};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{milliseconds, topic_name};
use super::topics::TopicPath;
use crate::http::need::Consume;
use crate::http::{Api, Path, Problem, Query, Tenant};

const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEP_ALIVE: Bytes = Bytes::from_static(b": keep-alive\n\n");

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(read_topic))
        .routes(routes!(stream_topic))
}

fn offset(field: &str, text: &str) -> Result<Offset, Problem> {
    text.parse().map_err(|rule| Problem::field(field, rule))
}

/// Read a page of a topic. It takes no lease and moves no group.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/message", tag = "queue",
    params(
        TopicPath,
        ("after" = Option<String>, Query, description = "An offset. By default, from the oldest."),
        ("limit" = Option<i64>, Query, description = "Outside 1 to 1000 it means 100."),
        ("waitMs" = Option<u64>, Query, description = "How long to wait for one: up to 30000."),
    ),
    responses(
        (status = 200, body = Page, description = "Oldest first."),
        (status = 404, description = "No such topic."),
    ),
)]
async fn read_topic(
    tenant: Tenant<Consume>,
    Path(topic): Path<String>,
    query: Query,
) -> Result<Response, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    query.check_spelling(&["after", "limit", "waitMs"])?;
    let after = query
        .text("after")
        .map(|text| offset("after", text))
        .transpose()?;
    let from = after.map_or(ReadFrom::Beginning, ReadFrom::After);
    let wait = milliseconds(query.number("waitMs"));
    let page = tenant.read_topic(&topic, from, query.limit(), wait).await?;
    Ok(tenant.answer(&page))
}

/// Follow a topic as server-sent events, until the token expires or is revoked.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/stream", tag = "queue",
    params(
        TopicPath,
        ("fromBeginning" = Option<bool>, Query, description = "Whether history comes first."),
        ("Last-Event-ID" = Option<String>, Header, description = "Resume after this offset."),
    ),
    responses(
        (
            status = 200, content_type = "text/event-stream", body = String,
            description = "Each event has a message as its `data` and the offset as its `id`.",
        ),
        (status = 404, description = "No such topic."),
    ),
)]
async fn stream_topic(
    tenant: Tenant<Consume>,
    Path(topic): Path<String>,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    query.check_spelling(&["fromBeginning"])?;
    let from_beginning = match query.text("fromBeginning") {
        None | Some("false") => false,
        Some("true") => true,
        Some(_) => return Err(Problem::field("fromBeginning", "expected true or false")),
    };
    let resumed = headers.get("Last-Event-ID").filter(|id| !id.is_empty());
    let resumed = resumed
        .map(|id| offset("Last-Event-ID", id.to_str().unwrap_or("")))
        .transpose()?;
    let from = match resumed {
        Some(offset) => ReadFrom::After(offset),
        None if from_beginning => ReadFrom::Beginning,
        None => ReadFrom::End,
    };
    let follower = tenant.into_caller().follow_topic(topic, from).await?;
    // The first bytes get the answer's head through proxies. A reader that starts live is told
    // where, by an id without an event, or a break before its first message would leave a gap.
    let opening = match from {
        ReadFrom::End => format!(": live\nid: {}\n\n", follower.position()).into(),
        _ => KEEP_ALIVE,
    };
    let events = stream::iter([opening]).chain(stream::unfold(follower, next_events));
    let head = [
        (CONTENT_TYPE.as_str(), "text/event-stream"),
        (CACHE_CONTROL.as_str(), "no-store"),
        ("x-accel-buffering", "no"),
    ];
    let body = axum::body::Body::from_stream(events.map(Ok::<_, Infallible>));
    Ok((head, body).into_response())
}

/// Any failure ends the stream. The client resumes, and is then told what is wrong.
async fn next_events(mut follower: TopicFollower) -> Option<(Bytes, TopicFollower)> {
    let events = follower.next_page(KEEP_ALIVE_AFTER, "text/event-stream", write_event);
    let events = events.await.ok()?;
    Some((events.unwrap_or(KEEP_ALIVE), follower))
}

/// JSON holds line breaks only between its tokens. Each line gets a `data` field of its own, which
/// the client joins again, so no payload can end the event or add a field.
fn write_event(out: &mut Vec<u8>, message: &Message) {
    let json = serde_json::to_string(message).expect("a message has only string keys");
    out.extend_from_slice(format!("id: {}\n", message.offset).as_bytes());
    for line in json.lines().flat_map(|line| line.split('\r')) {
        for part in ["data: ", line, "\n"] {
            out.extend_from_slice(part.as_bytes());
        }
    }
    out.push(b'\n');
}
