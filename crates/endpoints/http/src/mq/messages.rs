//! Reading and deleting stored messages, which moves no consumer.

use axum::http::StatusCode;
use axum::response::Response;
use buslane_gateway::{ReceivedHeaders, Selection, StreamMessage};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::need::{Read, Remove};
use crate::http::{Api, Path, Problem, Query, Tenant, text};

pub(super) fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new()
        .routes(routes!(read_messages))
        .routes(routes!(delete_message))
}

#[derive(Serialize, ToSchema)]
struct Message {
    subject: String,
    /// The text that was published. Bytes that are not UTF-8 become U+FFFD.
    data: String,
    #[serde(skip_serializing_if = "ReceivedHeaders::is_empty")]
    #[schema(value_type = BTreeMap<String, Vec<String>>)]
    headers: ReceivedHeaders,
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

impl From<StreamMessage> for Message {
    fn from(message: StreamMessage) -> Self {
        Self {
            subject: message.subject,
            data: text(&message.payload),
            headers: message.headers,
            sequence: message.sequence,
            timestamp: message.time.to_string(),
            num_delivered: message.deliveries,
            num_pending: message.pending,
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Serialize, ToSchema)]
pub(super) struct Messages {
    messages: Vec<Message>,
}

impl Messages {
    pub(super) fn new(messages: Vec<StreamMessage>) -> Self {
        let messages = messages.into_iter().map(Message::from).collect();
        Self { messages }
    }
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
    tenant: Tenant<Read>,
    Path(name): Path<String>,
    query: Query,
) -> Result<Response, Problem> {
    tenant.check_prefix(&name)?;
    query.check_spelling(&["next_by_subject", "last_by_subject", "seq", "limit"])?;
    let sequence = query.number::<u64>("seq").filter(|sequence| *sequence > 0);
    let next = query.text("next_by_subject").map(|filter| Selection::Next {
        filter,
        from: sequence.unwrap_or(1),
        limit: query.limit(),
    });
    let selection = next
        .or(query.text("last_by_subject").map(Selection::Last))
        .or(sequence.map(Selection::Sequence))
        .ok_or_else(|| Problem::bad_request("give next_by_subject, last_by_subject or seq"))?;
    let messages = tenant.read_messages(&name, selection).await?;
    Ok(tenant.answer(&Messages::new(messages)))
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
    tenant: Tenant<Remove>,
    Path((name, sequence)): Path<(String, String)>,
) -> Result<StatusCode, Problem> {
    // The gateway refuses zero by name, which also serves for what is not a number.
    let sequence = sequence.parse().unwrap_or(0);
    tenant.delete_message(&name, sequence).await?;
    Ok(StatusCode::NO_CONTENT)
}
