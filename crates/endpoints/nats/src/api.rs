//! The subjects and the JSON of `$JS.API`. A call that is not listed here is refused by name.

use std::sync::Arc;

use buslane_gateway::link::{Call, CallError, PendingCall};
use buslane_wire::MessageRef;
use buslane_wire::jetstream::{
    API_PREFIX, ApiError, CreateConsumerRequest, ErrorCode, GetResponse, PurgeResponse, StreamInfo,
    Success, encode_response, expect_empty, parse_optional_request as optional, parse_request,
};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

const CALLS_PER_CONNECTION: usize = 16;

/// The calls of one connection. They run side by side, and further ones hold up its reader.
pub(crate) struct Calls {
    places: Arc<Semaphore>,
    requests: mpsc::UnboundedSender<Box<Request>>,
}

struct Request {
    call: PendingCall,
    operation: String,
    body: Vec<u8>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Calls {
    /// Also returns the work of answering them, which lasts as long as they do.
    pub(crate) fn new() -> (Self, impl Future<Output = ()>) {
        let (requests, mut received) = mpsc::unbounded_channel();
        let places = Arc::new(Semaphore::new(CALLS_PER_CONNECTION));
        let received = stream::poll_fn(move |context| received.poll_recv(context));
        let answering = received.for_each_concurrent(None, |request| Box::pin(answer(request)));
        (Self { places, requests }, answering)
    }

    pub(crate) async fn start(&self, call: PendingCall, message: &MessageRef<'_>) {
        let request = Request {
            _place: self.places.clone().acquire_owned().await.ok(),
            operation: message.subject[API_PREFIX.len()..].to_owned(),
            body: if call.is_refused() {
                Vec::new()
            } else {
                message.payload.to_vec()
            },
            call,
        };
        drop(self.requests.send(Box::new(request)));
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.places.available_permits() == CALLS_PER_CONNECTION
    }

    /// Returns once every call has been answered.
    pub(crate) async fn finished(&self) {
        drop(self.places.acquire_many(CALLS_PER_CONNECTION as u32).await);
    }
}

async fn answer(mut request: Box<Request>) {
    let tokens = Vec::from_iter(request.operation.split('.'));
    let (kind, names) = route(&tokens);
    let fields = match request.call.ready().await {
        Ok(call) => perform(call, kind, names, &request.body).await,
        Err(refusal) => Err(refusal.into()),
    };
    let kind = if kind == DURABLE_CREATE {
        CONSUMER_CREATE
    } else {
        kind
    };
    request.call.answer(&encode_response(kind, fields));
}

const CONSUMER_CREATE: &str = "consumer_create";
const DURABLE_CREATE: &str = "durable_create";

/// The kind of a call, which is also that of its response, and the names in its subject.
fn route<'a>(tokens: &'a [&'a str]) -> (&'static str, &'a [&'a str]) {
    let (kind, verbs) = match tokens {
        ["INFO"] => ("account_info", 1),
        ["STREAM", "NAMES"] => ("stream_names", 2),
        ["STREAM", "LIST"] => ("stream_list", 2),
        ["STREAM", "CREATE", _] => ("stream_create", 2),
        ["STREAM", "UPDATE", _] => ("stream_update", 2),
        ["STREAM", "INFO", _] => ("stream_info", 2),
        ["STREAM", "DELETE", _] => ("stream_delete", 2),
        ["STREAM", "PURGE", _] => ("stream_purge", 2),
        ["STREAM", "MSG", "GET", _] => ("stream_msg_get", 3),
        ["STREAM", "MSG", "DELETE", _] => ("stream_msg_delete", 3),
        ["CONSUMER", "CREATE", _, ..] => (CONSUMER_CREATE, 2),
        ["CONSUMER", "DURABLE", "CREATE", _, _] => (DURABLE_CREATE, 3),
        ["CONSUMER", "NAMES", _] => ("consumer_names", 2),
        ["CONSUMER", "LIST", _] => ("consumer_list", 2),
        ["CONSUMER", "INFO", _, _] => ("consumer_info", 2),
        ["CONSUMER", "DELETE", _, _] => ("consumer_delete", 2),
        ["CONSUMER", "PAUSE", _, _] => ("consumer_pause", 2),
        _ => ("system", 0),
    };
    (kind, &tokens[verbs..])
}

/// As on nats-server, `did_create` is also set for a stream that was only confirmed.
#[derive(Serialize)]
struct Created {
    #[serde(flatten)]
    info: StreamInfo,
    did_create: bool,
}

fn json(outcome: Result<impl Serialize, CallError>) -> Result<Vec<u8>, ApiError> {
    serde_json::to_vec(&outcome?).map_err(|_| ErrorCode::STREAM_GENERAL.into())
}

async fn perform(
    call: Call<'_>,
    kind: &str,
    names: &[&str],
    body: &[u8],
) -> Result<Vec<u8>, ApiError> {
    let [stream, consumer] = [0, 1].map(|index| names.get(index).copied().unwrap_or_default());
    let success = |()| Success { success: true };
    if matches!(kind, "stream_delete" | "consumer_info" | "consumer_delete") {
        expect_empty(body)?;
    } else if kind.starts_with("stream_msg_") && expect_empty(body).is_ok() {
        return Err(ErrorCode::BAD_REQUEST.into());
    }
    match kind {
        "account_info" => json(call.account_info().await),
        "stream_names" => json(call.stream_names(optional(body)?).await),
        "stream_list" => json(call.stream_list(optional(body)?).await),
        "stream_create" => {
            let created = call.create_stream(stream, parse_request(body)?).await;
            json(created.map(|info| Created {
                info,
                did_create: true,
            }))
        }
        "stream_update" => json(call.update_stream(stream, parse_request(body)?).await),
        "stream_info" => json(call.stream_info(stream, optional(body)?).await),
        "stream_delete" => json(call.delete_stream(stream).await.map(success)),
        "stream_purge" => {
            let purged = call.purge(stream, optional(body)?).await;
            json(purged.map(|purged| PurgeResponse {
                success: true,
                purged,
            }))
        }
        "stream_msg_get" => {
            let found = call.get_message(stream, parse_request(body)?).await;
            json(found.map(|message| GetResponse { message }))
        }
        "stream_msg_delete" => json(
            call.delete_message(stream, parse_request(body)?)
                .await
                .map(success),
        ),
        CONSUMER_CREATE | DURABLE_CREATE => {
            let mut request: CreateConsumerRequest = parse_request(body)?;
            request.apply_subject(names, kind == DURABLE_CREATE)?;
            json(call.configure_consumer(request).await)
        }
        "consumer_names" => json(call.consumer_names(stream, optional(body)?).await),
        "consumer_list" => json(call.consumer_list(stream, optional(body)?).await),
        "consumer_info" => json(call.consumer_info(stream, consumer).await),
        "consumer_delete" => json(call.delete_consumer(stream, consumer).await.map(success)),
        "consumer_pause" => json(call.pause_consumer(stream, consumer, optional(body)?).await),
        _ => {
            let text = format!("{API_PREFIX}{} is not supported", names.join("."));
            Err(ErrorCode::BAD_REQUEST.because(text))
        }
    }
}
