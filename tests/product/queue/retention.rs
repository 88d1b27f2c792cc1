//! Retention, and full topics.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::*;

on_every_storage!(
    retention_spares_what_any_group_has_not_settled,
    a_sweep_does_not_strand_a_nacked_message,
    a_full_topic_refuses_publishes_and_still_settles,
);

async fn retention_spares_what_any_group_has_not_settled(_: &Server, jobs: Topic) {
    let slow = jobs.in_group("slow");
    jobs.set_group(json!({})).await;
    slow.set_group(json!({})).await;
    jobs.set(json!({"retentionMs": 1})).await;
    let distant = json!({"delayMs": HOUR_MS});
    jobs.publish_with("delayed", distant).await;
    jobs.publish_all(0..4).await;
    jobs.ack_all(&jobs.await_many(4).await).await;

    // The sweep that takes the first has passed over the rest, the settled third included.
    let held = slow.await_many(3).await;
    slow.ack(&held[2]).await;
    slow.ack(&held[0]).await;
    jobs.await_stored(4).await;
    assert_eq!(payloads(&jobs.history().await), json!([1, 2, 3]));
    slow.nack(&held[1]).await;
    assert_eq!(payloads(&slow.await_many(2).await), json!([1, 3]));

    slow.tenant.delete(&slow.group_path()).await.expect(204);
    jobs.await_stored(1).await;
    assert_eq!(jobs.info().await["delayed"], 1);
    jobs.publish("next").await;
    assert_eq!(jobs.in_group("late").take().await["payload"], "next");
}

async fn sweep_past_a_nacked_message(jobs: &Topic) {
    jobs.set(json!({"retentionMs": 0})).await;
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish_all(["swept", "nacked"]).await;
    let held = jobs.await_many(2).await;
    jobs.nack(&held[1]).await;
    jobs.ack(&held[0]).await;
    jobs.await_stored(1).await;
}

async fn a_sweep_does_not_strand_a_nacked_message(_: &Server, jobs: Topic) {
    sweep_past_a_nacked_message(&jobs).await;
    let returned = jobs.await_one().await;
    assert_has(&returned, json!({"payload": "nacked", "deliveryCount": 2}));
}

/// Two sweeps close together: the first requeues the nacked messages, and the second meets them
/// while workers take them.
#[tokio::test]
async fn a_sweep_takes_no_message_from_its_holder() {
    const NACKED: usize = 150;
    let (server, jobs) = start().await;
    let sibling = server.sibling().await;
    let jobs = jobs.via(&sibling);
    jobs.set(json!({"retentionMs": 0})).await;
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish_all(0..NACKED + 2).await;
    let held = jobs.await_many(NACKED + 2).await;
    join_all(held[2..].iter().map(|delivery| jobs.nack(delivery))).await;
    // A publish to a full topic sweeps it at once.
    jobs.set(json!({"maxBytes": 1})).await;
    for delivery in &held[..2] {
        jobs.ack(delivery).await;
        let refused = jobs.call_on("publish", json!({"payload": 0})).await;
        refused.expect(429);
    }

    let mut taken = BTreeSet::new();
    while taken.len() < NACKED {
        let delivery = jobs.await_one().await;
        assert_eq!(delivery["deliveryCount"], 2, "{delivery}");
        assert!(taken.insert(delivery["payload"].as_u64()), "{delivery}");
    }
    jobs.assert_nothing_ready().await;
}

#[tokio::test]
async fn an_interrupted_sweep_does_not_strand_a_nacked_message() {
    let (mut server, jobs) = start().await;
    sweep_past_a_nacked_message(&jobs).await;
    server.kill().await;
    server.start_again().await;
    assert_eq!(jobs.await_one().await["payload"], "nacked");
}

#[tokio::test]
async fn with_no_group_age_alone_decides_and_zero_keeps_everything() {
    let (_server, jobs) = start().await;
    let [kept, young, dlq] = ["kept", "young", "jobs.dlq"].map(|name| jobs.named(name));
    for (topic, retention_ms) in [(&kept, 0), (&young, HOUR_MS), (&dlq, 1), (&jobs, 300)] {
        topic.set(json!({"retentionMs": retention_ms})).await;
        topic.publish("job").await;
    }
    young.ack(&young.take().await).await;
    jobs.await_stored(0).await;
    for topic in [&kept, &young, &dlq] {
        assert_eq!(topic.history().await.len(), 1, "{}", topic.name);
    }
    kept.ack(&kept.take().await).await;
    kept.await_stored(0).await;
}

#[tokio::test]
async fn retention_spares_a_redriven_message() {
    let (_server, jobs) = start().await;
    jobs.set(json!({"retentionMs": 0})).await;
    jobs.publish("job").await;
    jobs.dead_letter(&jobs.take().await, "").await;
    jobs.dlq().redrive().await;
    jobs.await_stored(1).await;
    assert!(jobs.history().await.is_empty());
    jobs.ack(&jobs.take().await).await;
    jobs.await_stored(0).await;
}

async fn a_full_topic_refuses_publishes_and_still_settles(_: &Server, jobs: Topic) {
    let slow = jobs.in_group("slow");
    jobs.set(json!({"retentionMs": 0, "maxBytes": 2500})).await;
    jobs.dlq().set(json!({"maxBytes": 1})).await;
    slow.set_group(json!({})).await;
    let entry = json!({"payload": "x".repeat(1000)});
    let reply = jobs.call_on("publish-batch", json!({"messages": [entry, entry, entry]}));
    let errors = column(&reply.await.expect(200)["results"], "error");
    assert_eq!(column(&errors, "status"), json!([null, null, 429]));

    jobs.ack(&jobs.take().await).await;
    assert_refused(jobs.call_on("publish", entry.clone()).await, 429, "slow");
    jobs.set(json!({"maxBytes": 1500})).await;
    assert_eq!(jobs.history().await.len(), 2);

    jobs.dead_letter(&jobs.take().await, "").await;
    assert_eq!(jobs.dlq().redrive().await["moved"], 1);
    jobs.ack(&jobs.take().await).await;
    slow.ack_all(&slow.await_many(2).await).await;
    // Space is freed as soon as every group has settled.
    jobs.await_counts(0, 0).await;
    slow.await_counts(0, 0).await;
    jobs.call_on("publish", entry).await.expect(200);
}
