//! Single messages, those that are failing, and dead letters.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use buslane_queue::{
    Choice, DeadLetterSummary, Discarded, FailingPage, MessageInfo, Redriven, TopicName,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::input::{names, offset, topic_name};
use super::topics::{GroupPath, TopicPath};
use crate::http::need::{Manage, Read, Remove};
use crate::http::{Api, Body, Path, Problem, Query, Tenant};

const DEFAULT_REDRIVEN: usize = 1000;

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(get_queue_message, delete_queue_message))
        .routes(routes!(list_failing))
        .routes(routes!(retry_failing))
        .routes(routes!(count_dead_letters))
        .routes(routes!(queue_redrive))
        .routes(routes!(queue_discard))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Path, rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the path")]
struct MessagePath {
    /// The id that its publish gave.
    message_id: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueRetry {
    /// 1 to 1000. By default, all that are failing.
    message_ids: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
struct QueueRetried {
    /// The messages whose backoff was ended.
    retried: usize,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueRedrive {
    /// A dead-letter topic.
    #[schema(value_type = String)]
    topic: TopicName,
    /// 1 to 100000; by default 1000.
    max_messages: Option<usize>,
    /// Only the dead letters with these ids: 1 to 1000.
    message_ids: Option<Vec<String>>,
    /// Only the dead letters with exactly this reason.
    reason: Option<String>,
    /// Only the dead letters at these offsets: 1 to 1000. One that no longer waits is passed over.
    offsets: Option<Vec<String>>,
    /// Only the dead letters up to and with this offset. It may go with `reason`.
    up_to: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct QueueDiscard {
    /// A dead-letter topic.
    #[schema(value_type = String)]
    topic: TopicName,
    /// Only the dead letters with these ids: 1 to 1000.
    message_ids: Option<Vec<String>>,
    /// Only the dead letters with exactly this reason.
    reason: Option<String>,
    /// Only the dead letters at these offsets: 1 to 1000. One that no longer waits is passed over.
    offsets: Option<Vec<String>>,
    /// Only the dead letters up to and with this offset. It may go with `reason`.
    up_to: Option<String>,
}

fn choice(
    (ids, offsets): (Option<Vec<String>>, Option<Vec<String>>),
    (reason, up_to): (Option<String>, Option<String>),
) -> Result<Choice, Problem> {
    match (ids, offsets, reason, up_to) {
        (None, None, None, None) => Ok(Choice::All),
        (Some(ids), None, None, None) => Ok(Choice::Ids(ids)),
        (None, Some(offsets), None, None) => {
            let parsed = offsets.iter().map(|text| offset("offsets", text));
            parsed.collect::<Result<_, _>>().map(Choice::Offsets)
        }
        (None, None, Some(reason), None) => Ok(Choice::Reason(reason)),
        (None, None, reason, Some(end)) => Ok(Choice::UpTo(offset("upTo", &end)?, reason)),
        (Some(_), None, Some(_), None) => {
            Err(Problem::bad_request("give messageIds or reason, not both"))
        }
        _ => Err(Problem::bad_request(
            "messageIds and offsets each go alone, without reason or upTo",
        )),
    }
}

/// Describe a message, with its state in each group.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/message/{messageId}", tag = "queue",
    params(TopicPath, MessagePath),
    responses(
        (status = 200, body = MessageInfo, description = "The message."),
        (status = 404, description = "No such topic or message."),
    ),
)]
async fn get_queue_message(
    tenant: Tenant<Read>,
    Path((topic, id)): Path<(String, String)>,
) -> Result<Response, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    Ok(tenant.answer(&tenant.get_queue_message(&topic, &id).await?))
}

/// Delete a message, delayed or not.
#[utoipa::path(
    delete, path = "/v1/queue/topic/{topic}/message/{messageId}", tag = "queue",
    params(TopicPath, MessagePath),
    responses(
        (status = 204, description = "No group or reader gets it any more."),
        (status = 404, description = "No such topic or message."),
    ),
)]
async fn delete_queue_message(
    tenant: Tenant<Remove>,
    Path((topic, id)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    tenant.delete_queue_message(&topic, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a group's messages that have failed and are not settled.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/group/{group}/failing", tag = "queue",
    params(
        TopicPath, GroupPath,
        ("after" = Option<String>, Query, description = "The `next` of the page before."),
        ("limit" = Option<i64>, Query, description = "Outside 1 to 1000 it means 100."),
    ),
    responses(
        (status = 200, body = FailingPage, description = "Oldest first."),
        (status = 404, description = "No such topic or group."),
    ),
)]
async fn list_failing(
    tenant: Tenant<Read>,
    Path(path): Path<(String, String)>,
    query: Query,
) -> Result<Response, Problem> {
    let (topic, group) = names(&tenant, path)?;
    query.check_spelling(&["after", "limit"])?;
    let after = query.text("after").map(|text| offset("after", text));
    let after = after.transpose()?.unwrap_or_default();
    let page = tenant.list_failing(&topic, &group, after, query.limit());
    Ok(tenant.answer(&page.await?))
}

/// End the backoff of failing messages now.
#[utoipa::path(
    post, path = "/v1/queue/topic/{topic}/group/{group}/retry", tag = "queue",
    params(TopicPath, GroupPath), request_body = QueueRetry,
    responses(
        (status = 200, body = QueueRetried, description = "They can be delivered at once."),
        (status = 404, description = "No such topic, group or message."),
    ),
)]
async fn retry_failing(
    tenant: Tenant<Manage>,
    Path(path): Path<(String, String)>,
    Body(body): Body<QueueRetry>,
) -> Result<Json<QueueRetried>, Problem> {
    let (topic, group) = names(&tenant, path)?;
    let retried = tenant.retry(&topic, &group, body.message_ids).await?;
    Ok(Json(QueueRetried { retried }))
}

/// Count the dead letters that wait in a topic, by reason.
#[utoipa::path(
    get, path = "/v1/queue/topic/{topic}/dead-letters", tag = "queue", params(TopicPath),
    responses(
        (status = 200, body = DeadLetterSummary, description = "The most frequent reason first."),
        (status = 404, description = "No such topic."),
    ),
)]
async fn count_dead_letters(
    tenant: Tenant<Read>,
    Path(topic): Path<String>,
) -> Result<Response, Problem> {
    let topic = topic_name(&tenant, &topic)?;
    Ok(tenant.answer(&tenant.count_dead_letters(&topic).await?))
}

/// Send dead letters back, each to the one group that it came from.
#[utoipa::path(
    post, path = "/v1/queue/redrive", tag = "queue", request_body = QueueRedrive,
    responses(
        (status = 200, body = Redriven, description = "How many went back, and how many are left."),
        (status = 404, description = "No such topic or message."),
    ),
)]
async fn queue_redrive(
    tenant: Tenant<Manage>,
    Body(body): Body<QueueRedrive>,
) -> Result<Json<Redriven>, Problem> {
    let count = body.max_messages.unwrap_or(DEFAULT_REDRIVEN);
    let choice = choice((body.message_ids, body.offsets), (body.reason, body.up_to))?;
    Ok(Json(tenant.redrive(&body.topic, choice, count).await?))
}

/// Settle dead letters without sending them back.
#[utoipa::path(
    post, path = "/v1/queue/discard", tag = "queue", request_body = QueueDiscard,
    responses(
        (status = 200, body = Discarded, description = "How many were settled, and how many are left."),
        (status = 404, description = "No such topic or message."),
    ),
)]
async fn queue_discard(
    tenant: Tenant<Manage>,
    Body(body): Body<QueueDiscard>,
) -> Result<Json<Discarded>, Problem> {
    let choice = choice((body.message_ids, body.offsets), (body.reason, body.up_to))?;
    Ok(Json(tenant.discard(&body.topic, choice).await?))
}
