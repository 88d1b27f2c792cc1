//! FIFO queues.

use super::*;

async fn start_fifo(attributes: Value) -> (Server, SqsQueue) {
    let (server, sqs) = start_with("").await;
    let attributes = merged(attributes, json!({"FifoQueue": "true"}));
    (server, sqs.create("jobs.fifo", attributes).await)
}

fn in_group(group: &str, id: &str) -> Value {
    json!({"MessageGroupId": group, "MessageDeduplicationId": id})
}

#[tokio::test]
async fn a_group_waits_for_its_first_message_whose_late_handle_deletes_nothing() {
    let (_server, jobs) = start_fifo(json!({"VisibilityTimeout": "1"})).await;
    for (body, group) in [("a1", "a"), ("a2", "a"), ("b1", "b")] {
        jobs.send_with(body, in_group(group, body))
            .await
            .expect(200);
    }
    let late = jobs.await_one().await;
    let long = json!({"VisibilityTimeout": 600});
    let mut held = [
        jobs.await_with(long.clone()).await,
        jobs.await_with(long.clone()).await,
    ];
    held.sort_by_key(|message| message["Body"].to_string());
    assert_eq!(bodies(&held), ["a1", "b1"]);
    assert_refused(jobs.delete(&late).await, 400, "InvalidParameterValue");
    jobs.assert_nothing_visible().await;
    for _ in 0..2 {
        jobs.delete(&held[0]).await.expect(200);
    }

    let renewed = jobs.await_with(json!({"VisibilityTimeout": 2})).await;
    assert_eq!(renewed["Body"], "a2");
    jobs.hide(&renewed, 600).await.expect(200);
    assert!(jobs.receive(json!({"WaitTimeSeconds": 3})).await.is_empty());
    jobs.delete(&renewed).await.expect(200);
    jobs.await_counts([0, 1, 0]).await;
}

#[tokio::test]
async fn a_repeat_is_dropped_by_its_id_or_its_content_within_its_scope() {
    let (_server, jobs) = start_fifo(json!({})).await;
    let id = async |body, more| jobs.send_with(body, more).await.expect(200)["MessageId"].take();
    let first = id("a", in_group("a", "1")).await;
    assert_eq!(id("other", in_group("b", "1")).await, first);
    let only_group = json!({"MessageGroupId": "a"});
    assert_refused(
        jobs.send_with("a", only_group.clone()).await,
        400,
        "InvalidParameterValue",
    );
    assert_refused(
        jobs.send_with("a", json!({})).await,
        400,
        "MissingParameter",
    );
    let delayed = merged(in_group("a", "2"), json!({"DelaySeconds": 1}));
    assert_refused(
        jobs.send_with("a", delayed).await,
        400,
        "InvalidParameterValue",
    );

    let attributes =
        json!({"ContentBasedDeduplication": "true", "DeduplicationScope": "messageGroup"});
    jobs.call("SetQueueAttributes", json!({"Attributes": attributes}))
        .await
        .expect(200);
    let by_content = id("same", only_group.clone()).await;
    assert_eq!(id("same", only_group).await, by_content);
    assert_ne!(id("same", json!({"MessageGroupId": "b"})).await, by_content);
    assert_eq!(jobs.topic().await["dedupWindowMs"], 300_000);
    assert_refused(
        jobs.sqs.try_create("b.fifo", json!({})).await,
        400,
        "InvalidParameterValue",
    );
}

#[tokio::test]
async fn the_queues_delay_keeps_order_and_sequence_numbers() {
    // Long enough for the messages to be moved twice.
    let (_server, jobs) = start_fifo(json!({"DelaySeconds": "9"})).await;
    let mut sent = Vec::new();
    for number in 0..40 {
        let text = number.to_string();
        let mut answer = jobs
            .send_with(&text, in_group("a", &text))
            .await
            .expect(200);
        sent.push((json!(text), answer["SequenceNumber"].take()));
    }
    for expected in sent {
        let mut message = jobs.await_one().await;
        jobs.delete(&message).await.expect(200);
        assert_eq!(
            (
                message["Body"].take(),
                message["Attributes"]["SequenceNumber"].take()
            ),
            expected
        );
    }
}
