//! The typed JetStream client: request and reply over the port, so it is written once.
//!
//! Names, subjects and filters are always separate, qualified arguments. They replace whatever a
//! config says in their place.

mod bucket;
mod client_calls;
mod consumers;
mod holdings;
mod keys;
mod limits;
mod listing;
mod local_pull;
mod messages;
mod name_search;
mod peek;
mod pull;
mod puller;
mod reserve;
mod runs;
mod scan;
#[cfg(test)]
mod server_tests;
mod steps;
mod streams;
pub mod transfer;

use std::fmt;
use std::time::Duration;

use buslane_node::extension::{ReadPage, ReadReply, ReadRequest};
use buslane_wire::Message;
use buslane_wire::jetstream::{API_PREFIX, ErrorCode, OtherFields, parse_reply};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

pub use bucket::{Bucket, BucketConfig, BucketInfo, Entry, Operation};
pub use client_calls::StreamDetails;
pub use holdings::Holding;
pub use keys::KeyPage;
pub use messages::Get;
pub use peek::Metadata;
pub use pull::{AckAddress, Delivery, Pull};
pub use reserve::Reserve;
pub use runs::Run;
pub use streams::Purge;

use crate::port::{ELECTION_BACKOFF, TIMEOUT, is_transient, no_answer, with_timeout};
use crate::{Bus, Error, StreamName};

/// A cluster drops a request that reaches it between two leaders, so one that is safe to repeat is
/// sent again.
const REPEAT_AFTER: Duration = Duration::from_secs(3);

/// What is remembered about a server that lacks buslane's own requests.
#[derive(Default)]
pub(crate) struct NatsHints {
    buckets: name_search::Offsets,
    object_stores: name_search::Offsets,
    queue_spaces: name_search::Offsets,
    large: peek::LargeMessages,
    last_seen: holdings::LastSeen,
    keys: keys::IndexCache,
}

/// Streams, consumers and buckets. Every request but a pull or a listing ends within about ten
/// seconds.
#[derive(Clone)]
pub struct JetStream {
    bus: Bus,
    reserve: Option<Reserve>,
}

impl JetStream {
    pub(crate) fn new(bus: Bus) -> Self {
        Self { bus, reserve: None }
    }

    pub(crate) fn bus(&self) -> &Bus {
        &self.bus
    }

    pub(crate) fn now(&self) -> std::time::SystemTime {
        self.bus.now()
    }

    /// Makes a call that changes nothing.
    async fn read<T: DeserializeOwned>(&self, request: Message) -> Result<T, Error> {
        self.call(request, REPEAT_AFTER, parse_json).await
    }

    /// Reads messages from a buslane node.
    async fn read_from_node(
        &self,
        stream: &StreamName,
        body: &ReadRequest,
    ) -> Result<ReadReply, Error> {
        let parse = |reply: &Bytes| ReadReply::decode(reply).ok_or_else(|| refused_read(reply));
        self.call(read_request(stream, body)?, REPEAT_AFTER, parse)
            .await
    }

    async fn read_page_from_node(
        &self,
        stream: &StreamName,
        body: &ReadRequest,
    ) -> Result<ReadPage, Error> {
        let parse = |reply: &Bytes| ReadPage::new(reply).ok_or_else(|| refused_read(reply));
        self.call(read_request(stream, body)?, REPEAT_AFTER, parse)
            .await
    }

    /// Makes a call that is repeated only if it was refused without being processed.
    async fn write<T: DeserializeOwned>(&self, request: Message) -> Result<T, Error> {
        self.change(request, 2 * TIMEOUT).await
    }

    /// Makes a call whose repeat only confirms what the first has made.
    async fn create<T: DeserializeOwned>(&self, request: Message) -> Result<T, Error> {
        self.change(request, REPEAT_AFTER).await
    }

    async fn change<T: DeserializeOwned>(
        &self,
        request: Message,
        again_after: Duration,
    ) -> Result<T, Error> {
        match self.call(request.clone(), again_after, parse_json).await {
            Err(error) if self.may_use_reserve(&error) => {
                self.call(self.mark_for_reserve(request), again_after, parse_json)
                    .await
            }
            outcome => outcome,
        }
    }

    async fn call<T>(
        &self,
        request: Message,
        again_after: Duration,
        parse: fn(&Bytes) -> Result<T, Error>,
    ) -> Result<T, Error> {
        with_timeout(self.call_until_answered(request, again_after, parse)).await
    }

    async fn call_until_answered<T>(
        &self,
        request: Message,
        again_after: Duration,
        parse: fn(&Bytes) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = ELECTION_BACKOFF;
        loop {
            // The wait for a turn is not timed, since asking again would lose the place.
            let answer = self.bus.call(request.clone()).await?;
            let outcome = timeout(again_after, answer).await;
            match outcome.map(|reply| parse(&reply?.payload)) {
                Ok(Err(error)) if error == Error::NoResponders || is_transient(&error) => {}
                Ok(outcome) => return outcome,
                Err(_) => {}
            }
            backoff.wait().await;
        }
    }

    /// Gathers a listing. `page` gives the names from an offset, and how many there are in all.
    async fn all_names<Page>(page: impl Fn(i64) -> Page) -> Result<Vec<String>, Error>
    where
        Page: Future<Output = Result<(Vec<String>, u64), Error>>,
    {
        let mut names = Vec::new();
        loop {
            let (more, total) = page(names.len() as i64).await?;
            let is_last = more.is_empty() || (names.len() + more.len()) as u64 >= total;
            names.extend(more);
            if is_last {
                // Pages shift when something is created between two of them.
                names.sort_unstable();
                names.dedup();
                return Ok(names);
            }
        }
    }
}

fn parse_json<T: DeserializeOwned>(reply: &Bytes) -> Result<T, Error> {
    Ok(parse_reply(reply)?)
}

/// Checks the fields of a config that have no type here. Fields such as `mirror`, `sources` and
/// `republish` name streams and subjects, and a later NATS may add more, so only those that are
/// known to name none pass. An empty field asks for nothing, and is dropped.
fn allowed_fields(mut fields: OtherFields) -> Result<OtherFields, Error> {
    const ALLOWED: [&str; 3] = ["pedantic", "placement", "sample_freq"];
    let is_empty = |value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    };
    fields.retain(|_, value| !is_empty(value));
    match fields.keys().find(|name| !ALLOWED.contains(&name.as_str())) {
        Some(name) => {
            let text = format!("the config field {name:?} is not allowed through the bus");
            Err(ErrorCode::BAD_REQUEST.because(text).into())
        }
        None => Ok(fields),
    }
}

pub(crate) fn api_request(
    operation: fmt::Arguments<'_>,
    body: &impl Serialize,
) -> Result<Message, Error> {
    let mut request = bare_request(operation);
    request.payload = serde_json::to_vec(body).map_err(Error::unavailable)?.into();
    Ok(request)
}

fn bare_request(operation: fmt::Arguments<'_>) -> Message {
    Message::new(format!("{API_PREFIX}{operation}"), "")
}

/// Sends everything in order, then gathers the answers in the same order, all by one deadline.
async fn pipeline<T, Answer, Sent>(
    deadline: tokio::time::Instant,
    sends: Vec<Sent>,
) -> Vec<Result<T, Error>>
where
    Sent: Future<Output = Result<Answer, Error>>,
    Answer: Future<Output = Result<T, Error>>,
{
    let mut answers = Vec::with_capacity(sends.len());
    for send in sends {
        answers.push(by(deadline, send).await);
    }
    let mut outcomes = Vec::with_capacity(answers.len());
    for answer in answers {
        outcomes.push(match answer {
            Ok(answer) => by(deadline, answer).await,
            Err(error) => Err(error),
        });
    }
    outcomes
}

async fn by<T>(
    deadline: tokio::time::Instant,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let outcome = tokio::time::timeout_at(deadline, work).await;
    outcome.unwrap_or_else(|_| Err(no_answer()))
}

fn read_request(stream: &StreamName, body: &ReadRequest) -> Result<Message, Error> {
    api_request(format_args!("BUSLANE.READ.{stream}"), body)
}

fn refused_read(reply: &Bytes) -> Error {
    (parse_json::<Value>(reply).err()).unwrap_or_else(|| Error::unavailable("unreadable messages"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_config_field_that_could_name_another_owners_data_is_refused_by_name() {
        let check = |fields| allowed_fields(serde_json::from_value(fields).expect("an object"));
        for name in [
            "mirror",
            "sources",
            "republish",
            "subject_transform",
            "later",
        ] {
            let error = check(json!({name: {"name": "t-globex-ORDERS"}})).expect_err(name);
            assert!(error.to_string().contains(name), "{error}");
        }
        let kept = check(json!({"placement": {"tags": ["ssd"]}, "mirror": null, "sources": []}));
        assert_eq!(Vec::from_iter(kept.expect("allowed").keys()), ["placement"]);
    }
}
