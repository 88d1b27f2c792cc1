//! What a trigger shows of its calls.

use super::stand_in_host::{Fault, StandInHost};
use super::*;
use crate::http_api::{assert_fields, assert_recent, column};

const ATTEMPTS: &str = "/v1/queue/trigger/run/attempts";

impl Owner {
    /// Waits for these counts, and returns the attempts.
    async fn await_calls_counted(&self, successes: u64, failures: u64) -> Value {
        until("the calls to be counted", async || {
            let trigger = self.get(TRIGGER).await.expect(200);
            trigger["successes"] == successes && trigger["failures"] == failures
        })
        .await;
        self.get(ATTEMPTS).await.expect(200)["attempts"].take()
    }
}

#[tokio::test]
async fn every_instance_shows_the_latest_calls_and_counts_them_all() {
    let (server, owner) = start().await;
    let sibling = server.sibling().await;
    let elsewhere = Owner(owner.via(&sibling));
    let target = Target::answering(|call| match call.index {
        0 => Answer::new(500, "a private body"),
        _ => Answer::status(202),
    });
    let hook = merged(target.webhook(), json!({"headers": {"X-Key": "private"}}));
    let made = owner.trigger(hook, json!({})).await;
    assert_eq!(made["target"]["headerNames"], json!(["X-Key"]));
    assert_eq!(owner.await_calls_counted(0, 0).await, json!([]));

    owner.publish(0..1).await;
    let attempts = owner.await_calls_counted(1, 1).await;
    assert_eq!(elsewhere.await_calls_counted(1, 1).await, attempts);
    assert_eq!(column(&attempts, "status"), json!([202, 500]));
    for attempt in attempts.as_array().unwrap() {
        assert_fields(attempt, "at messageId status durationMs");
        assert_eq!(attempt["messageId"], target.calls()[0].json["messageId"]);
        assert_recent(&attempt["at"]);
    }

    owner.publish(1..201).await;
    let attempts = elsewhere.await_calls_counted(201, 1).await;
    assert_eq!(column(&attempts, "status"), json!(vec![202; 50]));
    assert_eq!(
        owner.change(json!({"paused": true})).await["successes"],
        201
    );

    owner.delete(TRIGGER).await.expect(204);
    owner.get(ATTEMPTS).await.expect(404);
    owner
        .trigger(target.webhook(), json!({"paused": true}))
        .await;
    assert_eq!(owner.await_calls_counted(0, 0).await, json!([]));
}

#[tokio::test]
async fn a_call_without_an_answer_says_why() {
    let (_server, owner) = start().await;
    let target = Target::behind(&Gate::default());
    let settings = json!({"timeoutMs": 50, "backoffMs": 3_600_000});
    owner.trigger(target.webhook(), settings).await;
    owner.publish(0..1).await;
    let attempt = &owner.await_calls_counted(0, 1).await[0];
    assert_fields(attempt, "at messageId error durationMs");
    assert!(attempt["error"].to_string().contains("timeout"));
    assert!(attempt["durationMs"].as_u64() >= Some(50));
}

#[tokio::test]
async fn a_clean_stop_keeps_the_last_calls_to_a_host() {
    let (mut server, owner) = start().await;
    let host = StandInHost::start(2, |_| Fault::None);
    owner.trigger(host.workflow(), json!({})).await;
    for number in 0..3 {
        owner.publish(number..number + 1).await;
        host.await_runs(number as usize + 1).await;
        owner.await_drained().await;
    }
    server.restart().await;
    for attempt in owner.await_calls_counted(3, 0).await.as_array().unwrap() {
        assert_fields(attempt, "at messageId status durationMs");
    }
}
