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
use buslane_queue::{Message, Page, Search, SearchPage, SearchState};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{milliseconds, offset, topic_name};
use super::topics::TopicPath;
use crate::http::need::Read;
use crate::http::{Api, EventReader, Path, Problem, Query, Tenant};

const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEP_ALIVE: Bytes = Bytes::from_static(b": keep-alive\n\n");

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(read_topic))
        .routes(routes!(stream_topic))
}

/// The conditions of a search, if the query has any.
fn search(query: &Query) -> Result<Option<Search>, Problem> {
    let mut search = Search::default();
    // A `+` that was not percent-encoded arrives as a space.
    let from = query
        .text("from")
        .map(|time| time.replace(' ', "+").parse());
    search.from = (from.transpose()).map_err(|rule| Problem::field("from", rule))?;
    search.contains = query.text("contains").map(str::to_owned);
    search.state = match query.text("state") {
        None => None,
        Some("delayed") => Some(SearchState::Delayed),
        Some("waiting") => Some(SearchState::Waiting),
        Some(_) => return Err(Problem::field("state", "expected delayed or waiting")),
    };
    let is_given = |name| query.given(name).is_some();
    Ok((["from", "contains", "state"].into_iter().any(is_given)).then_some(search))
}

/// A search also says whether it is `done`.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the answer")]
enum QueueRead {
    Search(SearchPage),
    Page(Page),
}

/// Read a page of a topic, or search it. It takes no lease and moves no group.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/message", tag = "queue",
    params(
        TopicPath,
        ("after" = Option<String>, Query, description = "An offset. By default, from the oldest."),
        ("limit" = Option<i64>, Query, description = "Outside 1 to 1000 it means 100."),
        ("waitMs" = Option<u64>, Query, description = "How long to wait for one: up to 30000."),
        ("from" = Option<String>, Query, description = "Search from this RFC 3339 time on."),
        ("state" = Option<String>, Query, description = "Search for `delayed` messages, or for `waiting` dead letters."),
        ("contains" = Option<String>, Query, description = "Search for text in the payload, a header or a reason."),
    ),
    responses(
        (status = 200, body = QueueRead, description = "Oldest first."),
        (status = 404, description = "No such topic."),
    ),
)]
async fn read_topic(
    tenant: Tenant<Read>,
    Path(topic): Path<String>,
    query: Query,
) -> Result<Response, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    query.check_spelling(&["after", "limit", "waitMs", "from", "state", "contains"])?;
    let after = query
        .text("after")
        .map(|text| offset("after", text))
        .transpose()?;
    let wait = milliseconds(query.number("waitMs"));
    if let Some(mut search) = search(&query)? {
        if !wait.is_zero() {
            return Err(Problem::field(
                "waitMs",
                "a search does not wait; read on from its next",
            ));
        }
        search.after = after.unwrap_or_default();
        let found = tenant.search_topic(&topic, &search, query.limit()).await?;
        return Ok(tenant.answer(&found));
    }
    let from = after.map_or(ReadFrom::Beginning, ReadFrom::After);
    let page = tenant.read_topic(&topic, from, query.limit(), wait).await?;
    Ok(tenant.answer(&page))
}

/// Follow a topic as server-sent events, until the token expires or is revoked.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/stream", tag = "queue",
    params(
        TopicPath,
        ("fromBeginning" = Option<bool>, Query, description = "Whether history comes first."),
        ("wait" = Option<bool>, Query, description = "Whether to wait while there is no topic."),
        (
            "access_token" = Option<String>, Query,
            description = "In place of the header, for `EventSource`: a token that has only the \
                `read` scope and at most an hour left.",
        ),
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
    EventReader(caller): EventReader,
    Path(topic): Path<String>,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let topic = topic_name(&caller, &topic)?;
    query.check_spelling(&["fromBeginning", "wait"])?;
    let (from_beginning, waits) = (query.switch("fromBeginning")?, query.switch("wait")?);
    let resumed = headers.get("Last-Event-ID").filter(|id| !id.is_empty());
    let resumed = resumed
        .map(|id| offset("Last-Event-ID", id.to_str().unwrap_or("")))
        .transpose()?;
    let from = match resumed {
        Some(offset) => ReadFrom::After(offset),
        None if from_beginning => ReadFrom::Beginning,
        None => ReadFrom::End,
    };
    let follower = match waits {
        true => caller.follow_topic_or_wait(topic, from).await?,
        false => caller.follow_topic(topic, from).await?,
    };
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
