//! Visibility timeouts and receipt handles.

use std::time::{Duration, Instant};

use super::*;

fn count(message: &Value) -> &str {
    message["Attributes"]["ApproximateReceiveCount"]
        .as_str()
        .unwrap()
}

#[tokio::test]
async fn a_job_is_renewed_past_three_timeouts_by_one_handle_on_two_instances_though_one_is_killed()
{
    let (server, here) = start_with_queue(json!({"VisibilityTimeout": "1"})).await;
    let mut sibling = server.sibling().await;
    let there = here.via(&sibling);
    here.send("slow").await;
    let job = there.await_one().await;
    for round in 0..4 {
        let holder = if round < 2 { &there } else { &here };
        holder.hide(&job, 60).await.expect(200);
        if round == 1 {
            sibling.kill().await;
        }
        assert_eq!(
            here.receive(json!({"WaitTimeSeconds": 1})).await,
            [] as [Value; 0]
        );
        assert_eq!(here.counts().await, [0, 1, 0]);
    }
    here.hide(&job, 1).await.expect(200);
    let again = here.await_one().await;
    assert_eq!(count(&again), "2");
    here.delete(&again).await.expect(200);
    here.await_counts([0, 0, 0]).await;
}

#[tokio::test]
async fn each_message_has_its_own_timeout_which_a_crash_keeps() {
    let (mut server, jobs) = start_with_queue(json!({"VisibilityTimeout": "1"})).await;
    jobs.send("long").await;
    let long = jobs.await_with(json!({"VisibilityTimeout": 600})).await;
    jobs.send("short").await;
    let began = Instant::now();
    jobs.await_with(json!({"VisibilityTimeout": 2})).await;
    server.kill().await;
    server.start_again().await;
    let short = jobs.await_with(json!({"VisibilityTimeout": 600})).await;
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_eq!((&short["Body"], count(&short)), (&json!("short"), "2"));
    assert_eq!(jobs.counts().await, [0, 2, 0]);
    for message in [long, short] {
        jobs.delete(&message).await.expect(200);
    }
    jobs.await_counts([0, 0, 0]).await;
}

#[tokio::test]
async fn zero_shows_a_message_to_a_waiting_receive_and_a_superseded_handle_only_deletes() {
    let (_server, jobs) = start_with_queue(json!({"VisibilityTimeout": "600"})).await;
    jobs.send("a").await;
    let first = jobs.await_one().await;
    let waiting = jobs.park().await;
    jobs.hide(&first, 0).await.expect(200);
    let second = waiting.await.unwrap().expect(200)["Messages"][0].take();
    assert_eq!(second["MessageId"], first["MessageId"]);
    assert_refused(jobs.hide(&first, 0).await, 400, "MessageNotInflight");
    assert_refused(
        jobs.hide(&second, 43_201).await,
        400,
        "InvalidParameterValue",
    );
    jobs.assert_nothing_visible().await;
    for message in [&first, &first, &second] {
        jobs.delete(message).await.expect(200);
    }
    assert_refused(jobs.hide(&second, 0).await, 400, "InvalidParameterValue");
    jobs.await_counts([0, 0, 0]).await;
}

#[tokio::test]
async fn a_timeout_that_has_run_out_counts_as_visible_with_no_receive_and_its_handle_still_deletes()
{
    let (_server, jobs) = start_with_queue(json!({"VisibilityTimeout": "1"})).await;
    for body in ["held", "lapsed"] {
        jobs.send(body).await;
    }
    jobs.await_with(json!({"VisibilityTimeout": 600})).await;
    let lapsed = jobs.await_one().await;
    jobs.await_counts([1, 1, 0]).await;
    jobs.delete(&lapsed).await.expect(200);
    jobs.await_counts([0, 1, 0]).await;
    jobs.assert_nothing_visible().await;

    let long = jobs
        .sqs
        .create("long", json!({"VisibilityTimeout": "600"}))
        .await;
    long.send("brief").await;
    long.await_with(json!({"VisibilityTimeout": 1})).await;
    long.await_counts([1, 0, 0]).await;
}

#[tokio::test]
async fn a_message_is_hidden_for_twelve_hours_in_all() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    jobs.send("a").await;
    let message = jobs.await_one().await;
    let is_refused = async || jobs.hide(&message, 43_200).await.status == 400;
    until("a second to pass", is_refused).await;
    jobs.hide(&message, 43_000).await.expect(200);
}

#[tokio::test]
async fn a_queue_without_a_timeout_shows_its_messages_again_at_once() {
    let (_server, jobs) = start_with_queue(json!({"VisibilityTimeout": "0"})).await;
    assert_eq!(jobs.attributes().await["VisibilityTimeout"], "0");
    jobs.send("a").await;
    for expected in ["1", "2", "3"] {
        assert_eq!(count(&jobs.await_one().await), expected);
        assert_eq!(jobs.counts().await, [1, 0, 0]);
    }
}

#[tokio::test]
async fn a_waiting_receive_takes_nothing_from_a_queue_that_is_made_anew() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let waiting = jobs.park().await;
    jobs.call("DeleteQueue", json!({})).await.expect(200);
    assert_refused(
        jobs.send_with("a", json!({})).await,
        400,
        "QueueDoesNotExist",
    );
    assert_refused(
        jobs.call("ReceiveMessage", json!({})).await,
        400,
        "QueueDoesNotExist",
    );
    jobs.sqs.create("jobs", json!({})).await.send("new").await;
    assert_eq!(waiting.await.unwrap().json.get("Messages"), None);
    assert_eq!(count(&jobs.await_one().await), "1");
}

#[tokio::test]
async fn the_queues_delay_and_wait_hold_unless_a_request_says_zero() {
    let attributes = json!({"DelaySeconds": "900", "ReceiveMessageWaitTimeSeconds": "20"});
    let (_server, jobs) = start_with_queue(attributes).await;
    jobs.send("later").await;
    assert!(jobs.receive(json!({"WaitTimeSeconds": 0})).await.is_empty());
    let send = async {
        jobs.sqs.await_parked(1).await;
        jobs.send_with("now", json!({"DelaySeconds": 0}))
            .await
            .expect(200);
    };
    assert_eq!(
        bodies(&tokio::join!(jobs.receive(json!({})), send).0),
        ["now"]
    );
    assert_eq!(jobs.counts().await, [0, 1, 1]);
}

#[tokio::test]
async fn a_purge_drops_visible_hidden_and_delayed_messages_and_old_handles_delete_nothing() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    jobs.send("hidden").await;
    let hidden = jobs.await_one().await;
    jobs.send("visible").await;
    jobs.send_with("delayed", json!({"DelaySeconds": 900}))
        .await
        .expect(200);
    for _ in 0..2 {
        jobs.call("PurgeQueue", json!({})).await.expect(200);
        assert_eq!(jobs.counts().await, [0, 0, 0]);
    }
    jobs.send("after").await;
    jobs.delete(&hidden).await.expect(200);
    assert_refused(jobs.hide(&hidden, 0).await, 400, "MessageNotInflight");
    assert_eq!(jobs.await_one().await["Body"], "after");
}

#[tokio::test]
async fn a_held_message_counts_as_not_visible_after_a_restart() {
    let (mut server, jobs) = start_with_queue(json!({"VisibilityTimeout": "3600"})).await;
    jobs.send("held").await;
    jobs.await_one().await;
    jobs.send("waiting").await;
    server.restart().await;
    assert_eq!(jobs.counts().await, [1, 1, 0]);
    let other = jobs.sqs.try_create(
        "jobs",
        json!({"DelaySeconds": "0", "VisibilityTimeout": "1"}),
    );
    let refusal = assert_refused(other.await, 400, "QueueNameExists");
    assert!(refusal.ends_with("VisibilityTimeout"), "{refusal}");
}
