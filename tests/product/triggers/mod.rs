//! Triggers, against targets that the tests run on loopback.
//!
//! Every URL here is the test's own target or server, so no test can reach anything else even if
//! the guard were broken. The guard's unit tests cover the other addresses, without a socket.

mod attempts;
mod connections;
mod fairness;
mod filters;
mod guard;
mod instances;
mod lifecycle;
mod openwop;
mod operator;
mod routes;
mod secrets;
mod stand_in_host;
mod target;
mod traces;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use self::target::{Answer, Call, Gate, Target};
use crate::harness::*;

const TRIGGER: &str = "/v1/queue/trigger/run";
const TOPIC: &str = "/v1/queue/topic/jobs";
const GROUP: &str = "/v1/queue/topic/jobs/group/run";

fn allowing_loopback() -> Builder {
    Server::builder().args(["--allow-target", "127.0.0.1/32"])
}

async fn start() -> (Server, Owner) {
    let server = allowing_loopback().start().await;
    let owner = Owner(server.tenant());
    (server, owner)
}

/// An org whose trigger `run` is on the topic `jobs`.
#[derive(Clone)]
struct Owner(Client);

impl std::ops::Deref for Owner {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Owner {
    /// Makes the trigger, with quick retries and these settings on top.
    async fn trigger(&self, target: Value, settings: Value) -> Value {
        let base = json!({"topic": "jobs", "target": target, "backoffMs": 10});
        self.change(merged(base, settings)).await
    }

    async fn change(&self, settings: Value) -> Value {
        self.put(TRIGGER, settings).await.expect(200)
    }

    async fn change_group(&self, settings: Value) {
        self.put(GROUP, settings).await.expect(200);
    }

    /// Publishes each number as a message.
    async fn publish(&self, numbers: Range<u64>) {
        self.publish_all(numbers.map(Value::from)).await;
    }

    async fn publish_all(&self, payloads: impl Iterator<Item = Value>) {
        let messages: Vec<_> = payloads.map(|json| json!({"payload": json})).collect();
        let batch = json!({"topic": "jobs", "messages": messages});
        let answer = self.settle("publish-batch", batch).await;
        assert!(!answer.text.contains("error"), "{:.400}", answer.text);
        answer.expect(200);
    }

    async fn settle(&self, verb: &str, body: Value) -> Reply {
        self.post(&format!("/v1/queue/{verb}"), body).await
    }

    async fn settle_token(&self, verb: &str, token: &Value) -> Reply {
        self.settle(verb, json!({"deliveryToken": token})).await
    }

    /// The group's backlog and its messages in flight.
    async fn unsettled(&self) -> [u64; 2] {
        let group = self.get(GROUP).await.expect(200);
        ["backlog", "inFlight"].map(|field| group[field].as_u64().unwrap())
    }

    /// Waits as long as the group makes progress, so that a slow machine does not fail the test.
    async fn await_drained(&self) {
        let mut left = u64::MAX;
        while left > 0 {
            left = eventually("the group to make progress", async || {
                Some(self.unsettled().await.iter().sum()).filter(|now| *now < left)
            })
            .await;
        }
    }

    async fn await_state(&self, state: &str) -> Value {
        eventually(state, async || {
            Some(self.get(TRIGGER).await.expect(200)).filter(|trigger| trigger["state"] == state)
        })
        .await
    }

    async fn dead_letters(&self) -> Vec<Value> {
        let answer = self.get(&format!("{TOPIC}.dlq/message?limit=1000")).await;
        if answer.status == 404 {
            return Vec::new();
        }
        answer.expect(200)["messages"].as_array().unwrap().clone()
    }

    /// Takes and acks the next message of the trigger's group, which the trigger has left alone.
    async fn consume_and_ack(&self) -> Value {
        let body = json!({"topic": "jobs", "consumerGroup": "run", "waitMs": 1000});
        let delivery = eventually("a message", async || {
            let answer = self.settle("consume", body.clone()).await.expect(200);
            answer["messages"].get(0).cloned()
        })
        .await;
        let ack = self.settle_token("ack", &delivery["deliveryToken"]).await;
        ack.expect(200);
        delivery
    }
}

fn merged(mut base: Value, more: Value) -> Value {
    for (name, value) in more.as_object().unwrap() {
        base[name] = value.clone();
    }
    base
}

/// The numbers that were published, once for each webhook call that carried one, in order.
fn numbers(calls: &[Call]) -> Vec<u64> {
    let mut numbers: Vec<_> = calls.iter().map(Call::number).collect();
    numbers.sort_unstable();
    numbers
}

/// Asserts that each of the numbers came, under one `webhook-id` that no other has.
#[track_caller]
fn assert_one_id_each(calls: &[Call], expected: Range<u64>) {
    let pairs = calls
        .iter()
        .map(|call| (call.number(), call.header("webhook-id")));
    let pairs: BTreeSet<_> = pairs.collect();
    let (numbers, ids): (Vec<_>, BTreeSet<_>) = pairs.into_iter().unzip();
    assert_eq!(numbers, Vec::from_iter(expected));
    assert_eq!(ids.len(), numbers.len());
}

#[track_caller]
fn assert_refused(reply: Reply, status: u16, cause: &str) {
    let problem = reply.expect(status);
    let detail = problem["detail"].as_str().unwrap();
    assert!(detail.contains(cause), "{detail:?} does not name {cause:?}");
}
