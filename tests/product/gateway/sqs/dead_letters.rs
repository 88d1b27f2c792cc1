//! Redrive policies and move tasks.

use super::*;

fn policy(target: &str, count: Value) -> Value {
    let policy = json!({"deadLetterTargetArn": arn(target), "maxReceiveCount": count});
    json!({"RedrivePolicy": policy.to_string()})
}

/// Returns the source, and its dead-letter queue with so many messages.
async fn start_with_letters(count: u64) -> (Server, SqsQueue, SqsQueue) {
    with_letters(Server::start().await, count).await
}

/// For exact counts. On a shared cluster, another test's instance may be killed while it runs the task.
async fn start_alone_with_letters(count: u64) -> (Server, SqsQueue, SqsQueue) {
    with_letters(Server::embedded().await, count).await
}

async fn with_letters(server: Server, count: u64) -> (Server, SqsQueue, SqsQueue) {
    let sqs = Sqs::new(&server.tenant(), json!({})).await;
    let dead = sqs.create("dead", json!({"VisibilityTimeout": "5"})).await;
    let jobs = sqs.create("jobs", policy("dead", json!(1))).await;
    for number in 0..count {
        jobs.send(&number.to_string()).await;
    }
    until("the dead letters", async || {
        jobs.receive(json!({"MaxNumberOfMessages": 10, "VisibilityTimeout": 0}))
            .await;
        dead.counts().await == [count, 0, 0]
    })
    .await;
    (server, jobs, dead)
}

impl SqsQueue {
    async fn start_move(&self, more: Value) -> Reply {
        let input = merged(json!({"SourceArn": arn(&self.name)}), more);
        self.sqs.call("StartMessageMoveTask", input).await
    }

    async fn tasks(&self) -> Vec<Value> {
        let input = json!({"SourceArn": arn(&self.name), "MaxResults": 10});
        items(
            &self
                .sqs
                .call("ListMessageMoveTasks", input)
                .await
                .expect(200)["Results"],
        )
    }

    async fn await_task(&self, status: &str) -> Value {
        let newest = async || self.tasks().await.into_iter().next();
        eventually(status, async || {
            newest().await.filter(|it| it["Status"] == status)
        })
        .await
    }
}

#[tokio::test]
async fn a_message_is_moved_when_it_next_comes_up_after_its_last_receive() {
    let (_server, sqs) = start_with("").await;
    assert_refused(
        sqs.try_create("jobs", policy("dead", json!(2))).await,
        400,
        "InvalidParameterValue",
    );
    let dead = sqs.create("dead", json!({})).await;
    let jobs = sqs.create("jobs", policy("dead", json!("2"))).await;
    assert_eq!(
        jobs.attributes().await["RedrivePolicy"],
        policy("dead", json!(2))["RedrivePolicy"]
    );
    let typed = json!({"n": {"DataType": "Number.int", "StringValue": "1"}});
    let sent = jobs
        .send_with("a", json!({"MessageAttributes": typed}))
        .await
        .expect(200);
    for _ in 0..2 {
        jobs.hide(&jobs.await_one().await, 0).await.expect(200);
    }
    assert_eq!(dead.counts().await, [0, 0, 0]);
    until("the dead letter", async || {
        jobs.assert_nothing_visible().await;
        dead.counts().await == [1, 0, 0]
    })
    .await;
    let letter = dead.await_one().await;
    assert_eq!(
        (&letter["MessageId"], &letter["MessageAttributes"]),
        (&sent["MessageId"], &typed)
    );
    assert_eq!(
        letter["Attributes"]["DeadLetterQueueSourceArn"],
        arn("jobs")
    );

    let sources = async || {
        dead.call("ListDeadLetterSourceQueues", json!({}))
            .await
            .expect(200)
    };
    assert_eq!(items(&sources().await["queueUrls"]).len(), 1);
    let none = json!({"Attributes": {"RedrivePolicy": ""}});
    jobs.call("SetQueueAttributes", none).await.expect(200);
    assert_eq!(sources().await, json!({"queueUrls": []}));
}

#[tokio::test]
async fn a_task_survives_a_crash() {
    let (mut server, jobs, dead) = start_with_letters(6).await;
    let slowly = json!({"MaxNumberOfMessagesPerSecond": 1});
    dead.start_move(slowly).await.expect(200);
    assert_refused(
        dead.start_move(json!({})).await,
        400,
        "InvalidParameterValue",
    );
    server.kill().await;
    server.start_again().await;
    let task = dead.await_task("COMPLETED").await;
    assert_eq!(task["ApproximateNumberOfMessagesToMove"], 6);
    jobs.await_counts([6, 0, 0]).await;
    dead.await_counts([0, 0, 0]).await;
}

#[tokio::test]
async fn a_task_waits_for_a_message_that_is_taken_from_under_it() {
    let (_server, jobs, dead) = start_alone_with_letters(20).await;
    let held = dead.await_with(json!({"VisibilityTimeout": 3600})).await;
    dead.start_move(json!({"MaxNumberOfMessagesPerSecond": 4}))
        .await
        .expect(200);
    let taken = dead.await_with(json!({"VisibilityTimeout": 3600})).await;
    jobs.await_counts([18, 0, 0]).await;
    dead.delete(&held).await.expect(200);
    dead.hide(&taken, 3).await.expect(200);
    let task = dead.await_task("COMPLETED").await;
    assert_eq!(task["ApproximateNumberOfMessagesMoved"], 19);
}

#[tokio::test]
async fn a_task_stops_at_the_count_that_it_began_with_and_needs_somewhere_to_move_to() {
    let (_server, jobs, dead) = start_alone_with_letters(0).await;
    let other = jobs.sqs.create("other", json!({})).await;
    for body in ["a", "b", "c"] {
        dead.send(body).await;
    }
    dead.await_counts([3, 0, 0]).await;
    dead.start_move(json!({})).await.expect(200);
    assert!(dead.await_task("FAILED").await["FailureReason"].is_string());
    dead.await_counts([3, 0, 0]).await;
    let elsewhere = json!({"DestinationArn": arn("other"), "MaxNumberOfMessagesPerSecond": 1});
    dead.start_move(elsewhere).await.expect(200);
    dead.send("later").await;
    assert_eq!(
        dead.await_task("COMPLETED").await["ApproximateNumberOfMessagesMoved"],
        3
    );
    other.await_counts([3, 0, 0]).await;
    dead.await_counts([1, 0, 0]).await;
}

#[tokio::test]
async fn a_task_can_be_cancelled_and_the_last_ten_are_listed() {
    let (_server, jobs, dead) = start_alone_with_letters(60).await;
    let started = dead
        .start_move(json!({"MaxNumberOfMessagesPerSecond": 1}))
        .await
        .expect(200);
    jobs.sqs
        .call("CancelMessageMoveTask", started)
        .await
        .expect(200);
    let moved = dead.await_task("CANCELLED").await["ApproximateNumberOfMessagesMoved"].take();
    let moved = moved.as_u64().unwrap();
    jobs.await_counts([moved, 0, 0]).await;
    dead.await_counts([60 - moved, 0, 0]).await;
    for _ in 0..10 {
        dead.start_move(json!({})).await.expect(200);
        dead.await_task("COMPLETED").await;
    }
    let statuses = dead
        .tasks()
        .await
        .into_iter()
        .map(|mut task| task["Status"].take());
    assert_eq!(Vec::from_iter(statuses), ["COMPLETED"; 10]);

    assert_refused(
        jobs.start_move(json!({})).await,
        400,
        "InvalidParameterValue",
    );
    for unknown in [
        dead.start_move(json!({"DestinationArn": arn("none")}))
            .await,
        jobs.sqs.queue("none").start_move(json!({})).await,
        jobs.sqs
            .call("CancelMessageMoveTask", json!({"TaskHandle": "none"}))
            .await,
    ] {
        assert_refused(unknown, 404, "ResourceNotFoundException");
    }
}

#[tokio::test]
async fn a_deleted_dead_letter_queue_comes_back_as_the_kind_that_it_was() {
    let (_server, sqs) = start_with("").await;
    let fifo = json!({"FifoQueue": "true"});
    let dead = sqs.create("dead.fifo", fifo.clone()).await;
    let attributes = merged(policy("dead.fifo", json!(1)), fifo.clone());
    let jobs = sqs.create("jobs.fifo", attributes).await;
    dead.call("DeleteQueue", json!({})).await.expect(200);
    let ids = json!({"MessageGroupId": "a", "MessageDeduplicationId": "1"});
    jobs.send_with("job", ids).await.expect(200);
    until("the dead letter", async || {
        jobs.receive(json!({"VisibilityTimeout": 0})).await;
        sqs.names().await.len() == 2
    })
    .await;
    sqs.create("dead.fifo", fifo).await;
    assert_eq!(dead.await_one().await["Body"], "job");
}
