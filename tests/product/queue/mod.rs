//! `/v1/queue` as tenants meet it, on either kind of bus.
//!
//! A behaviour is a function of a server and its topic `jobs`. [`on_every_storage`] runs it once on
//! a file topic and once on a memory topic. No test depends on speed: one that needs a lease to
//! run out waits for that, and one that needs a lease to hold takes a long one.

macro_rules! on_every_storage {
    ($($behaviour:ident),* $(,)?) => {$(
        mod $behaviour {
            #[tokio::test]
            async fn file() {
                let (server, jobs) = crate::queue::start_with("file").await;
                super::$behaviour(&server, jobs).await;
            }

            #[tokio::test]
            async fn memory() {
                let (server, jobs) = crate::queue::start_with("memory").await;
                super::$behaviour(&server, jobs).await;
            }
        }
    )*};
}

mod bad_input;
mod browsers;
mod choosing;
mod consuming;
mod dead_letters;
mod filters;
mod instances;
mod isolation;
mod leases;
mod library;
mod model;
mod one_message;
mod openwop;
mod order;
mod publishing;
mod restarts;
mod retention;
mod schedules;
mod streams;
mod topics;

use std::time::{Duration, SystemTime};

use buslane_bus::wire::Timestamp;
use futures_util::TryStreamExt as _;

use crate::harness::*;
use crate::http_api::{
    MAX_PAYLOAD, Tenant, UNUSUAL_TEXT, assert_fields, assert_has, assert_recent, assert_refused,
    column, merged,
};

/// Longer than any test.
const HOUR_MS: u64 = 3_600_000;

/// One group of one topic, as one caller sees it.
#[derive(Clone)]
struct Topic {
    tenant: Tenant,
    name: String,
    group: String,
}

/// A server, and the name `jobs`, which is no topic yet.
async fn start() -> (Server, Topic) {
    let server = Server::start().await;
    let jobs = Topic::of(server.tenant());
    (server, jobs)
}

async fn start_with(storage: &str) -> (Server, Topic) {
    let (server, jobs) = start().await;
    jobs.set(json!({"storage": storage})).await;
    (server, jobs)
}

impl Topic {
    fn of(client: Client) -> Self {
        Self {
            tenant: Tenant(client),
            name: "jobs".to_owned(),
            group: "default".to_owned(),
        }
    }

    fn named(&self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::of(self.tenant.0.clone())
        }
    }

    fn dlq(&self) -> Self {
        self.named(&format!("{}.dlq", self.name))
    }

    fn in_group(&self, group: &str) -> Self {
        Self {
            group: group.to_owned(),
            ..self.clone()
        }
    }

    fn via(&self, server: &Server) -> Self {
        Self {
            tenant: Tenant(self.tenant.0.via(server)),
            ..self.clone()
        }
    }

    fn path(&self) -> String {
        format!("/v1/queue/topic/{}", self.name)
    }

    fn group_path(&self) -> String {
        format!("{}/group/{}", self.path(), self.group)
    }

    async fn call(&self, operation: &str, body: Value) -> Reply {
        let path = format!("/v1/queue/{operation}");
        self.tenant.post(&path, body).await
    }

    /// Calls an operation that takes `topic`.
    async fn call_on(&self, operation: &str, body: Value) -> Reply {
        let body = merged(json!({"topic": self.name}), body);
        self.call(operation, body).await
    }

    async fn set(&self, settings: Value) -> Value {
        self.tenant.put(&self.path(), settings).await.expect(200)
    }

    async fn set_group(&self, settings: Value) -> Value {
        let path = self.group_path();
        self.tenant.put(&path, settings).await.expect(200)
    }

    async fn info(&self) -> Value {
        self.tenant.get(&self.path()).await.expect(200)
    }

    async fn group_info(&self) -> Value {
        self.tenant.get(&self.group_path()).await.expect(200)
    }

    async fn remove(&self) {
        self.tenant.delete(&self.path()).await.expect(204);
    }

    /// Waits for the group's counts, which on a cluster follow a publish by a moment.
    async fn await_counts(&self, backlog: u64, in_flight: u64) {
        let what = format!("a backlog of {backlog} and {in_flight} in flight");
        until(&what, async || {
            let group = self.group_info().await;
            group["backlog"] == backlog && group["inFlight"] == in_flight
        })
        .await;
    }

    async fn await_stored(&self, count: u64) {
        let what = format!("the topic to hold {count} messages");
        until(&what, async || self.info().await["messages"] == count).await;
    }

    /// Publishes one message, and returns its id.
    async fn publish(&self, payload: impl Into<Value>) -> Value {
        self.publish_with(payload, json!({})).await["messageId"].take()
    }

    async fn publish_with(&self, payload: impl Into<Value>, fields: Value) -> Value {
        let body = merged(json!({"payload": payload.into()}), fields);
        self.call_on("publish", body).await.expect(200)
    }

    async fn publish_all(&self, payloads: impl IntoIterator<Item = impl Into<Value>>) {
        let entry = |payload: Value| json!({"payload": payload});
        let messages: Value = payloads.into_iter().map(Into::into).map(entry).collect();
        let reply = self.call_on("publish-batch", json!({"messages": messages}));
        for result in list(&reply.await.expect(200)["results"]) {
            assert_fields(result, "messageId");
        }
    }

    /// Publishes whole entries, and returns their results.
    async fn publish_entries(&self, entries: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let messages = Value::from_iter(entries);
        let reply = self.call_on("publish-batch", json!({"messages": messages}));
        list(&reply.await.expect(200)["results"]).to_vec()
    }

    fn message_path(&self, id: &Value) -> String {
        format!("{}/message/{}", self.path(), text(id))
    }

    /// What this group has made of a message.
    async fn status(&self, id: &Value) -> Value {
        let mut message = self.tenant.get(&self.message_path(id)).await.expect(200);
        message["groups"][&self.group].take()
    }

    async fn consume(&self, most: usize, wait_ms: u64) -> Vec<Value> {
        let body = json!({"consumerGroup": self.group, "maxMessages": most, "waitMs": wait_ms});
        list(&self.call_on("consume", body).await.expect(200)["messages"]).to_vec()
    }

    /// Leases one message, which must be there already.
    async fn take(&self) -> Value {
        self.consume(1, 0).await.pop().expect("a ready message")
    }

    /// Leases one message, however long it takes to come.
    async fn await_one(&self) -> Value {
        eventually("a message", async || self.consume(1, 5000).await.pop()).await
    }

    /// Leases `count` messages, however many calls that takes.
    async fn await_many(&self, count: usize) -> Vec<Value> {
        let mut taken = Vec::new();
        until("the messages", async || {
            taken.extend(self.consume((count - taken.len()).min(1000), 5000).await);
            taken.len() == count
        })
        .await;
        taken
    }

    async fn assert_nothing_ready(&self) {
        assert_eq!(self.consume(10, 0).await, [(); 0].map(|()| Value::Null));
    }

    /// Calls an operation that takes `deliveryToken`.
    async fn settle(&self, operation: &str, delivery: &Value, more: Value) -> Reply {
        let token = json!({"deliveryToken": delivery["deliveryToken"]});
        self.call(operation, merged(token, more)).await
    }

    async fn ack(&self, delivery: &Value) {
        let reply = self.settle("ack", delivery, json!({})).await;
        assert_eq!(reply.expect(200), json!({"ok": true}));
    }

    async fn ack_all(&self, deliveries: &[Value]) {
        let tokens = column(&deliveries.into(), "deliveryToken");
        let reply = self.call("ack-batch", json!({"deliveryTokens": tokens}));
        let all = vec![json!({"ok": true}); deliveries.len()];
        assert_eq!(reply.await.expect(200), json!({"results": all}));
    }

    async fn nack(&self, delivery: &Value) {
        let reply = self.settle("nack", delivery, json!({})).await;
        assert_eq!(reply.expect(200), json!({"ok": true}));
    }

    async fn dead_letter(&self, delivery: &Value, reason: &str) -> Value {
        let reply = self.settle("dead-letter", delivery, json!({"reason": reason}));
        reply.await.expect(200)
    }

    async fn redrive(&self) -> Value {
        self.call_on("redrive", json!({})).await.expect(200)
    }

    /// Asserts that no call takes this delivery's token any more.
    async fn assert_token_expired(&self, delivery: &Value) {
        for operation in ["ack", "nack", "extend", "dead-letter"] {
            assert_gone(self.settle(operation, delivery, json!({})).await);
        }
    }

    async fn seek(&self, to: impl Into<Value>) -> Reply {
        let path = format!("{}/seek", self.group_path());
        self.tenant.post(&path, json!({"to": to.into()})).await
    }

    async fn read(&self, query: &str) -> Reply {
        let path = format!("{}/message?{query}", self.path());
        self.tenant.get(&path).await
    }

    /// What a stream reader finds, up to a thousand messages.
    async fn history(&self) -> Vec<Value> {
        list(&self.read("limit=1000").await.expect(200)["messages"]).to_vec()
    }

    /// Starts a long poll, and returns once it is waiting on the bus.
    async fn park(&self, server: &Server) -> tokio::task::JoinHandle<Vec<Value>> {
        let worker = self.clone();
        let poll = tokio::spawn(async move { worker.consume(10, 30_000).await });
        self.await_waiting(server, 1).await;
        poll
    }

    /// Waits until this many long polls of the org have reached the bus.
    async fn await_waiting(&self, server: &Server, count: usize) {
        let jetstream = async_nats::jetstream::new(server.nats().await);
        let subjects = json!({"subject": format!("queue.{}.>", self.tenant.0.org)});
        until("the long polls", async || {
            let names: Value = jetstream.request("STREAM.NAMES", &subjects).await.unwrap();
            let mut waiting = 0;
            for name in names["streams"].as_array().into_iter().flatten() {
                let stream = jetstream.get_stream_no_info(text(name)).await.unwrap();
                let consumers: Vec<_> = stream.consumers().try_collect().await.unwrap_or_default();
                waiting += consumers.iter().map(|info| info.num_waiting).sum::<usize>();
            }
            waiting == count
        })
        .await;
    }
}

#[track_caller]
fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn payloads(messages: &[Value]) -> Value {
    column(&messages.into(), "payload")
}

#[track_caller]
fn time(value: &Value) -> SystemTime {
    let nanoseconds = text(value).parse::<Timestamp>().unwrap().unix_nanoseconds();
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds.unsigned_abs())
}

async fn await_expiry(delivery: &Value) {
    let end = time(&delivery["leaseExpiresAt"]);
    until("the lease to end", async || SystemTime::now() > end).await;
}

#[track_caller]
fn assert_gone(reply: Reply) {
    assert_eq!(reply.expect(410)["code"], "queue_delivery_token_expired");
}

#[track_caller]
fn assert_no_topic(reply: Reply) {
    assert_eq!(reply.expect(404)["code"], "queue_topic_not_found");
}
