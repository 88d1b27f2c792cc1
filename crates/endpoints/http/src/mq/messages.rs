//! Reading and deleting stored messages, which moves no consumer.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use buslane_bus::wire::jetstream::StoredMessage;
use buslane_bus::{Delivery, Filter, Get, Org, StreamName, Subject, qualify};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Api;
use crate::http::headers::{self, Shown};
use crate::http::need::Consume;
use crate::http::{Path, Problem, Query, Tenant, text};

/// A pull or a walk stops short at this many bytes, but never before its first message.
pub(super) const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(read_messages))
        .routes(routes!(delete_message))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Message {
    subject: String,
    /// The text that was published. Bytes that are not UTF-8 become U+FFFD.
    data: String,
    #[serde(skip_serializing_if = "Shown::is_empty")]
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    headers: Shown,
    sequence: u64,
    #[schema(format = DateTime)]
    timestamp: String,
    /// In a pull: how often it has been delivered, from 1.
    #[serde(skip_serializing_if = "is_zero")]
    num_delivered: u64,
    /// In a pull: how many messages wait after it. Omitted at 0.
    #[serde(skip_serializing_if = "is_zero")]
    num_pending: u64,
}

// Both give `None` for a subject outside the org's root. Only a client on the broker port can
// point a tenant's stream at one, and the tenant is still not shown it.
impl Message {
    fn stored(org: &Org, message: &StoredMessage) -> Option<Self> {
        Some(Self {
            subject: Subject::local(org, &message.subject)?.to_owned(),
            data: text(&message.data),
            headers: headers::outbound(&message.headers()),
            sequence: message.seq,
            timestamp: message.time.to_string(),
            num_delivered: 0,
            num_pending: 0,
        })
    }

    pub(super) fn delivered(org: &Org, delivery: &Delivery) -> Option<Self> {
        Some(Self {
            subject: Subject::local(org, &delivery.subject)?.to_owned(),
            data: text(&delivery.payload),
            headers: headers::outbound(&delivery.headers),
            sequence: delivery.stream_sequence,
            timestamp: delivery.time.to_string(),
            num_delivered: delivery.deliveries,
            num_pending: delivery.pending,
        })
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Serialize, ToSchema)]
pub(super) struct Messages {
    pub(super) messages: Vec<Message>,
}

/// Read stored messages.
///
/// The first that is given of `next_by_subject`, `last_by_subject` and `seq` decides which.
#[utoipa::path(
    get, path = "/v1/mq/stream/{name}/message", tag = "mq",
    params(
        ("name" = String, Path),
        ("next_by_subject" = Option<String>, Query, description = "Up to `limit` matches, from `seq` upward."),
        ("last_by_subject" = Option<String>, Query, description = "The newest match."),
        ("seq" = Option<u64>, Query, description = "That message, or where a walk starts."),
        ("limit" = Option<i64>, Query, description = "Outside 1 to 1000 it means 100."),
    ),
    responses(
        (status = 200, body = Messages, description = "The messages, oldest first."),
        (status = 404, description = "No such stream or message."),
    ),
)]
async fn read_messages(
    State(api): State<Api>,
    tenant: Tenant<Consume>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Problem> {
    tenant.reach(&name)?;
    let org = tenant.org();
    let stream = qualify(org, &name)?;
    let filter = |field| super::filter(org, field, query.text(field));
    let sequence = query.number::<u64>("seq").filter(|sequence| *sequence > 0);
    if let Some(next) = filter("next_by_subject")? {
        let (from, limit) = (sequence.unwrap_or(1), query.paging().limit);
        return tenant.answer_read(&walk(&api, org, &stream, &next, from, limit).await?);
    }
    let last = filter("last_by_subject")?;
    let which = (last.as_ref().map(Get::Last))
        .or(sequence.map(Get::Sequence))
        .ok_or_else(|| Problem::bad_request("give next_by_subject, last_by_subject or seq"))?;
    let found = api.jetstream.get(&stream, which).await?;
    let message = found.and_then(|message| Message::stored(org, &message));
    let messages = vec![message.ok_or_else(|| Problem::not_found("message not found"))?];
    tenant.answer_read(&Messages { messages })
}

async fn walk(
    api: &Api,
    org: &Org,
    stream: &StreamName,
    filter: &Filter,
    mut from: u64,
    limit: usize,
) -> Result<Messages, Problem> {
    let (mut messages, mut bytes) = (Vec::new(), 0);
    for _ in 0..limit {
        let Some(found) = api.jetstream.get(stream, Get::Next(filter, from)).await? else {
            break;
        };
        bytes += found.hdrs.len() + found.data.len();
        if bytes > MAX_ANSWER_BYTES && !messages.is_empty() {
            break;
        }
        from = found.seq + 1;
        messages.extend(Message::stored(org, &found));
    }
    Ok(Messages { messages })
}

/// Delete one message. Its sequence stays a gap.
#[utoipa::path(
    delete, path = "/v1/mq/stream/{name}/message/{seq}", tag = "mq",
    params(("name" = String, Path), ("seq" = u64, Path)),
    responses(
        (status = 204, description = "Deleted."),
        (status = 404, description = "No such stream or message."),
    ),
)]
async fn delete_message(
    State(api): State<Api>,
    tenant: Tenant,
    Path((name, sequence)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    tenant.reach(&name)?;
    let stream = qualify(tenant.org(), &name)?;
    let Ok(sequence @ 1..) = sequence.parse::<u64>() else {
        return Err(Problem::field("seq", "a positive integer"));
    };
    api.jetstream.delete_message(&stream, sequence).await?;
    Ok(StatusCode::NO_CONTENT)
}
