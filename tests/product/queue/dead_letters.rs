//! Dead letters and redrives.

use futures_util::future::join_all;

use super::*;

on_every_storage!(
    a_poison_message_reaches_the_dead_letter_topic_with_its_reason,
    a_last_lease_that_runs_out_dead_letters_too,
    an_explicit_dead_letter_is_copied_once,
    only_its_own_group_sees_a_redriven_message,
    a_seek_replays_a_redriven_message_once,
);

async fn a_poison_message_reaches_the_dead_letter_topic_with_its_reason(_: &Server, jobs: Topic) {
    let (mail, dlq) = (jobs.in_group("mail"), jobs.dlq());
    mail.set_group(json!({"maxDeliveries": 3})).await;
    let given = json!({"headers": {"a": "b"}, "partitionKey": "k"});
    let receipt = jobs.publish_with("poison", given.clone()).await;
    for count in 1..=3 {
        assert_no_topic(dlq.read("").await);
        let delivery = mail.take().await;
        assert_eq!(delivery["deliveryCount"], count);
        mail.nack(&delivery).await;
    }
    mail.assert_nothing_ready().await;
    mail.await_counts(0, 0).await;

    assert_eq!(dlq.group_info().await["maxDeliveries"], 0);
    let dead = dlq.take().await;
    assert_has(&dead, merged(given, receipt));
    let expected = json!({"topic": "jobs.dlq", "payload": "poison", "deliveryCount": 1});
    assert_has(&dead, expected);
    let letter = json!({
        "reason": "max_deliveries", "topic": "jobs", "consumerGroup": "mail", "deliveryCount": 3,
        "at": dead["deadLetter"]["at"],
    });
    assert_eq!(dead["deadLetter"], letter);
    assert_recent(&letter["at"]);

    // A dead letter may fail more often than the usual cap.
    let mut dead = dead;
    for _ in 0..11 {
        dlq.nack(&dead).await;
        dead = dlq.take().await;
    }
    assert_eq!(dead["deliveryCount"], 12);
}

async fn a_last_lease_that_runs_out_dead_letters_too(_: &Server, jobs: Topic) {
    let settings = json!({"maxDeliveries": 2, "leaseMs": 100});
    jobs.set_group(settings).await;
    jobs.publish("poison").await;
    jobs.take().await;
    assert_eq!(jobs.await_one().await["deliveryCount"], 2);
    let dead = eventually("the dead letter", async || {
        assert!(jobs.consume(1, 50).await.is_empty());
        jobs.dlq().consume(1, 0).await.pop()
    });
    let expected = json!({"reason": "max_deliveries", "deliveryCount": 2});
    assert_has(&dead.await["deadLetter"], expected);
    jobs.await_counts(0, 0).await;
}

async fn an_explicit_dead_letter_is_copied_once(_: &Server, jobs: Topic) {
    jobs.publish_all(["explained", "rejected"]).await;
    let first = jobs.take().await;
    for answer in join_all((0..4).map(|_| jobs.dead_letter(&first, UNUSUAL_TEXT))).await {
        assert_eq!(answer, json!({"ok": true, "topic": "jobs.dlq"}));
    }
    jobs.nack(&first).await;
    let second = jobs.take().await;
    for _ in 0..2 {
        let reply = jobs.settle("nack", &second, json!({"requeue": false}));
        assert_eq!(reply.await.expect(200), json!({"ok": true}));
    }
    jobs.await_counts(0, 0).await;
    let letters = column(&jobs.dlq().history().await.into(), "deadLetter");
    assert_eq!(
        column(&letters, "reason"),
        json!([UNUSUAL_TEXT, "rejected"])
    );
}

async fn only_its_own_group_sees_a_redriven_message(_: &Server, jobs: Topic) {
    let [mail, audit, late] = ["mail", "audit", "late"].map(|name| jobs.in_group(name));
    let id = jobs.publish("job").await;
    audit.ack(&audit.take().await).await;
    // Twice, so that the second trip is not taken for a repeat of the first.
    for _ in 0..2 {
        let delivery = mail.take().await;
        assert_has(&delivery, json!({"messageId": id, "deliveryCount": 1}));
        assert_eq!(delivery.get("deadLetter"), None);
        mail.nack(&delivery).await;
        mail.dead_letter(&mail.take().await, "broken").await;
        let redriven = jobs.dlq().redrive().await;
        assert_eq!(redriven, json!({"moved": 1, "remaining": 0}));
    }
    assert_eq!(payloads(&mail.consume(10, 0).await), json!(["job"]));
    audit.assert_nothing_ready().await;
    assert_eq!(payloads(&late.consume(10, 0).await), json!(["job"]));
    assert_eq!(payloads(&jobs.history().await), json!(["job"]));
    jobs.dlq().assert_nothing_ready().await;
}

#[tokio::test]
async fn a_shared_dead_letter_topic_returns_each_message_to_its_origin() {
    let (_server, jobs) = start().await;
    let [gone, mail, failed] = ["gone", "mail", "failed"].map(|name| jobs.named(name));
    for topic in [&gone, &jobs, &mail] {
        topic.set_group(json!({"deadLetterTopic": "failed"})).await;
        topic.publish_all([&*topic.name; 2]).await;
        for delivery in topic.await_many(2).await {
            assert_eq!(topic.dead_letter(&delivery, "").await["topic"], "failed");
        }
    }
    assert_eq!(failed.group_info().await["maxDeliveries"], 0);
    gone.remove().await;
    failed.publish("no dead letter").await;

    let three = failed.call_on("redrive", json!({"maxMessages": 3})).await;
    assert_eq!(three.expect(200), json!({"moved": 3, "remaining": 4}));
    assert_eq!(failed.redrive().await, json!({"moved": 1, "remaining": 3}));
    assert_eq!(payloads(&jobs.await_many(2).await), json!(["jobs", "jobs"]));
    assert_eq!(payloads(&mail.await_many(2).await), json!(["mail", "mail"]));

    // A dead letter that cannot be redriven stays, and no delivery is counted for it.
    let left = failed.await_many(3).await;
    assert_eq!(column(&left.into(), "deliveryCount"), json!([1, 1, 1]));
    assert_no_topic(gone.read("").await);
}

#[tokio::test]
async fn only_a_dead_letter_topic_can_be_redriven() {
    let (_server, jobs) = start().await;
    assert_no_topic(jobs.dlq().call_on("redrive", json!({})).await);
    jobs.publish("job").await;
    assert_refused(jobs.call_on("redrive", json!({})).await, 400, "dead-letter");
    assert_eq!(jobs.take().await["deliveryCount"], 1);
}

/// Dead-letters the next `count` messages, and redrives them.
async fn fail_and_redrive(jobs: &Topic, count: usize) {
    for deliveries in jobs.await_many(count).await.chunks(30) {
        join_all(deliveries.iter().map(|one| jobs.dead_letter(one, ""))).await;
    }
    assert_eq!(jobs.dlq().redrive().await["moved"], count);
}

/// Seeks, and returns all that the group then gets.
async fn replay(jobs: &Topic, to: impl Into<Value>, count: usize) -> Vec<Value> {
    jobs.seek(to).await.expect(200);
    jobs.await_counts(count as u64, 0).await;
    let deliveries = jobs.await_many(count).await;
    jobs.assert_nothing_ready().await;
    deliveries
}

async fn a_seek_replays_a_redriven_message_once(_: &Server, jobs: Topic) {
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish_all(0..300).await;
    fail_and_redrive(&jobs, 300).await;
    // Some copies are settled, some are leased and some wait.
    jobs.ack_all(&jobs.await_many(200).await[..100]).await;
    for _ in 0..2 {
        let deliveries = replay(&jobs, "beginning", 300).await;
        assert_eq!(payloads(&deliveries), Value::from_iter(0..300));
    }
    assert_eq!(jobs.history().await.len(), 300);
}

#[tokio::test]
async fn a_seek_keeps_one_copy_of_a_message_whose_original_it_does_not_replay() {
    let (_server, jobs) = start().await;
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    // A delayed message has the id of its place among the waiting ones.
    jobs.publish_with("late", json!({"delayMs": 1})).await;
    let late = jobs.await_one().await;
    jobs.publish("next").await;
    let next = jobs.await_one().await;
    jobs.seek("beginning").await.expect(200);
    for _ in 0..2 {
        fail_and_redrive(&jobs, 2).await;
    }
    let deliveries = replay(&jobs, next["offset"].clone(), 2).await;
    assert_eq!(payloads(&deliveries), json!(["next", "late"]));
    let deliveries = replay(&jobs, late["offset"].clone(), 2).await;
    assert_eq!(payloads(&deliveries), json!(["late", "next"]));
}

#[tokio::test]
async fn a_seek_keeps_a_redriven_message_whose_original_is_gone() {
    let (_server, jobs) = start().await;
    jobs.set(json!({"retentionMs": 0})).await;
    jobs.publish("purged").await;
    jobs.dead_letter(&jobs.take().await, "").await;
    jobs.await_stored(0).await;
    jobs.dlq().redrive().await;
    let deliveries = replay(&jobs, "beginning", 1).await;
    assert_eq!(payloads(&deliveries), json!(["purged"]));

    jobs.dead_letter(&deliveries[0], "").await;
    jobs.remove().await;
    jobs.set_group(json!({})).await;
    jobs.publish("new").await;
    jobs.dlq().redrive().await;
    let deliveries = replay(&jobs, "beginning", 2).await;
    assert_eq!(payloads(&deliveries), json!(["new", "purged"]));
}
