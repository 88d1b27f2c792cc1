//! `/v1/pubsub`, `/v1/mq` and `/v1/kv`, as tenants meet them, on either kind of bus.
//!
//! Every answer that passes through [`Tenant`] is also checked for what holds of all of them: it
//! shows no physical name, and a refusal is a well-formed problem.

mod consumers;
mod cors;
mod isolation;
mod kv;
mod kv_conditions;
mod kv_listing;
mod messages;
mod mistakes;
mod pubsub;
mod pulls;
mod riders;
mod routes;
mod streams;

use futures_util::StreamExt as _;

use crate::harness::*;

pub(crate) const MAX_PAYLOAD: usize = 8 * 1024 * 1024;
const STREAM: &str = "/v1/mq/stream/ORDERS";
const CONSUMERS: &str = "/v1/mq/stream/ORDERS/consumer";
const NEVER: &str = "0001-01-01T00:00:00Z";
/// Text that a careless codec would change.
pub(crate) const UNUSUAL_TEXT: &str =
    "naïve 日本語 🚌 \0 \r\n\r\nPUB x 0\r\n \"\\ \u{feff}\u{fffd}\u{10ffff} ";

#[derive(Clone)]
pub(crate) struct Tenant(pub(crate) Client);

/// A server, and one org on it.
async fn start() -> (Server, Tenant) {
    let server = Server::start().await;
    let tenant = Tenant(server.tenant());
    (server, tenant)
}

/// The same, with the stream `ORDERS` on `orders.>`.
async fn start_with_orders() -> (Server, Tenant) {
    let (server, tenant) = start().await;
    tenant.orders(json!({})).await;
    (server, tenant)
}

impl Tenant {
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: impl Into<reqwest::Body>,
    ) -> Reply {
        let reply = Reply::of(self.0.request(method, path).body(body)).await;
        let (text, media_type) = (&reply.text, reply.headers.get("content-type"));
        for secret in [&self.0.org, "_INBOX", "$JS.ACK"] {
            let leaks = !secret.is_empty() && text.contains(secret);
            assert!(!leaks, "{path} shows {secret}: {text:.2000}");
        }
        match reply.status {
            204 => assert_eq!(text, ""),
            ..400 => assert_eq!(media_type.unwrap(), "application/json"),
            status => {
                assert_eq!(media_type.unwrap(), "application/problem+json", "{path}");
                let reason = reqwest::StatusCode::from_u16(status).unwrap();
                let title = reason.canonical_reason();
                let fixed = json!({"type": "about:blank", "title": title, "status": status});
                assert_has(&reply.json, fixed);
                assert_fields(&reply.json, "type title status code detail");
            }
        }
        reply
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, "").await
    }

    pub(crate) async fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, "").await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Reply {
        self.send(Method::POST, path, body.to_string()).await
    }

    pub(crate) async fn put(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PUT, path, body.to_string()).await
    }

    /// Creates `ORDERS` on `orders.>`, with these settings on top.
    async fn orders(&self, settings: Value) -> Value {
        let config = merged(
            json!({"name": "ORDERS", "subjects": ["orders.>"]}),
            settings,
        );
        self.post("/v1/mq/stream", config).await.expect(201)
    }

    async fn consumer(&self, name: &str, settings: Value) -> Value {
        let config = merged(json!({"durable_name": name}), settings);
        self.post(CONSUMERS, config).await.expect(201)
    }

    async fn publish(&self, subject: &str, data: &str) -> Value {
        self.publish_with(subject, data, Value::Null)
            .await
            .expect(200)
    }

    async fn publish_with(&self, subject: &str, data: &str, headers: Value) -> Reply {
        let body = json!({"subject": subject, "data": data, "headers": headers});
        self.post("/v1/pubsub/publish", body).await
    }

    /// Publishes each word on `orders.<its first letter>`.
    async fn publish_words(&self, words: &str) {
        for word in words.split(' ') {
            self.publish(&format!("orders.{}", &word[..1]), word).await;
        }
    }

    async fn pull(&self, consumer: &str, body: Value) -> Reply {
        self.post(&format!("{CONSUMERS}/{consumer}/next"), body)
            .await
    }

    /// The data of everything that a consumer has ready, joined by spaces.
    async fn drain(&self, consumer: &str) -> String {
        words(
            self.pull(consumer, json!({"batch": 1000, "no_wait": true}))
                .await,
        )
    }

    /// Waits until the consumer has been offered this many messages. A stream's receipt does not
    /// wait for that, and on a cluster the consumer may be led by another server.
    async fn await_pending(&self, consumer: &str, count: u64) {
        self.await_consumer(consumer, "num_pending", count).await;
    }

    async fn await_consumer(&self, consumer: &str, field: &str, count: u64) {
        let path = format!("{CONSUMERS}/{consumer}");
        until(field, async || {
            self.get(&path).await.expect(200)[field] == count
        })
        .await;
    }

    async fn read(&self, query: &str) -> Reply {
        self.get(&format!("{STREAM}/message?{query}")).await
    }

    /// The data of everything in `ORDERS`, joined by spaces.
    async fn stored(&self) -> String {
        words(self.read("next_by_subject=%3E&limit=1000").await)
    }

    fn physical(&self, subject: &str) -> String {
        format!("pub.{}.{subject}", self.0.org)
    }

    fn physical_stream(&self, name: &str) -> String {
        format!("t-{}-{name}", self.0.org)
    }

    /// Subscribes on the broker port, and returns once this org's publishes arrive there. On a
    /// cluster, interest takes a moment to reach the server that buslane is connected to.
    async fn listen(&self, nats: &async_nats::Client, subject: &str) -> async_nats::Subscriber {
        let subscriber = nats.subscribe(self.physical(subject)).await.unwrap();
        let probe = unique("probe");
        let mut probes = nats.subscribe(self.physical(&probe)).await.unwrap();
        let sending = until("a probe", async || {
            self.publish(&probe, "").await;
            false
        });
        tokio::select! {
            _ = probes.next() => subscriber,
            () = sending => unreachable!(),
        }
    }
}

pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    for (name, value) in more.as_object().unwrap() {
        base[name] = value.clone();
    }
    base
}

/// One field of every entry of a list.
pub(crate) fn column(list: &Value, field: &str) -> Value {
    let entries = list.as_array().unwrap().iter();
    entries.map(|entry| entry[field].clone()).collect()
}

#[track_caller]
fn words(reply: Reply) -> String {
    let data = column(&reply.expect(200)["messages"], "data");
    let words = data
        .as_array()
        .unwrap()
        .iter()
        .map(|word| word.as_str().unwrap());
    words.collect::<Vec<_>>().join(" ")
}

/// Asserts the given fields, and ignores the others.
#[track_caller]
pub(crate) fn assert_has(actual: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(name), Some(value), "{name} in {actual}");
    }
}

/// Asserts that an object has exactly these fields.
#[track_caller]
pub(crate) fn assert_fields(object: &Value, names: &str) {
    let mut actual: Vec<_> = object.as_object().unwrap().keys().collect();
    let mut expected: Vec<_> = names.split_whitespace().collect();
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected);
}

/// Asserts a refusal whose detail names its cause.
#[track_caller]
pub(crate) fn assert_refused(reply: Reply, status: u16, cause: &str) {
    let problem = reply.expect(status);
    let detail = problem["detail"].as_str().unwrap();
    assert!(detail.contains(cause), "{detail:?} does not name {cause:?}");
}

#[track_caller]
pub(crate) fn assert_recent(time: &Value) {
    let text = time.as_str().unwrap();
    let time: buslane_bus::wire::Timestamp = text.parse().unwrap();
    let an_hour_ago = std::time::SystemTime::now() - 60 * TIMEOUT;
    assert!(text.ends_with('Z') && time > an_hour_ago.into(), "{text}");
}
