//! Quotas and limits.

use super::*;

#[tokio::test]
async fn usage_falls_behind_one_held_message() {
    let (_server, sqs) = start_with("disk_bytes = 400000").await;
    let (jobs, body) = (
        sqs.create("jobs", json!({"VisibilityTimeout": "600"}))
            .await,
        "x".repeat(50_000),
    );
    jobs.send("held").await;
    let held = jobs.await_one().await;
    let mut count = 0;
    let refusal = loop {
        match jobs.send_with(&body, json!({})).await {
            sent if sent.status == 200 => count += 1,
            refusal => break refusal,
        }
    };
    assert!(assert_refused(refusal, 403, "OverLimit").contains("disk_bytes"));
    for _ in 0..count {
        jobs.delete(&jobs.await_one().await).await.expect(200);
    }
    until("free space", async || {
        used(&sqs.http, "disk_bytes").await < 50_000
    })
    .await;
    assert_eq!(jobs.topic().await["messages"], 1);
    jobs.send(&body).await;
    jobs.hide(&held, 0).await.expect(200);
    let mut left = [jobs.await_one().await, jobs.await_one().await].map(|mut it| it["Body"].take());
    left.sort_by_key(Value::to_string);
    assert_eq!(left, ["held", &body]);
}

#[tokio::test]
async fn over_a_quota_a_receive_gets_503_and_a_forged_request_uses_none_of_it() {
    let (_server, sqs) = start_with("parked_requests = 1\ntopics = 1").await;
    let jobs = sqs.create("jobs", json!({})).await;
    assert!(
        assert_refused(sqs.try_create("more", json!({})).await, 403, "OverLimit")
            .contains("topics")
    );
    let _waiting = jobs.park().await;
    let second = jobs
        .call("ReceiveMessage", json!({"WaitTimeSeconds": 1}))
        .await;
    assert_eq!(
        second.headers["x-amzn-query-error"],
        "ServiceUnavailable;Receiver"
    );
    assert_refused(second, 503, "ServiceUnavailable");

    let (server, sqs) = start_with("requests_per_second = 1").await;
    let forger = Sqs {
        secret: "wrong".into(),
        ..sqs.clone()
    };
    for _ in 0..20 {
        assert_refused(
            forger.call("ListQueues", json!({})).await,
            403,
            "SignatureDoesNotMatch",
        );
    }
    let metrics = server.ops_get("/metrics").await.text;
    assert!(
        metrics.contains("{quota=\"requests_per_second\"} 0\n"),
        "{metrics}"
    );
    for (action, status, name) in [
        ("SendMessage", 403, "RequestThrottled"),
        ("ReceiveMessage", 503, "ServiceUnavailable"),
    ] {
        let refusal = eventually("the rate to be used up", async || {
            Some(sqs.queue("none").call(action, json!({})).await).filter(|it| it.status != 400)
        });
        assert_refused(refusal.await, status, name);
    }
}

#[tokio::test]
async fn a_message_of_a_mebibyte_passes_and_nothing_larger_or_longer_than_its_limit() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let largest = "\"".repeat(1 << 20);
    jobs.send(&largest).await;
    assert_eq!(jobs.await_one().await["Body"], largest);
    let attribute = |bytes| json!({"DataType": "String", "StringValue": "x".repeat(bytes)});
    let eleven = Value::from_iter((0..11).map(|number| (format!("a{number}"), attribute(1))));
    let tags = |count| json!({"Tags": Value::from_iter((0..count).map(|key: u32| (key.to_string(), "v")))});
    jobs.call("TagQueue", tags(50)).await.expect(200);
    for reply in [
        jobs.send_with(&format!("{largest}x"), json!({})).await,
        jobs.send_with(&largest.repeat(3), json!({})).await,
        jobs.send_with("a", json!({"MessageAttributes": eleven}))
            .await,
        jobs.send_with("a", json!({"MessageAttributes": {"a": attribute(40_000)}}))
            .await,
        jobs.call("ReceiveMessage", json!({"MaxNumberOfMessages": 11}))
            .await,
        jobs.call("ReceiveMessage", json!({"WaitTimeSeconds": 21}))
            .await,
        jobs.call("TagQueue", tags(51)).await,
        jobs.call("TagQueue", tags(5000)).await,
    ] {
        assert_refused(reply, 400, "InvalidParameterValue");
    }
    assert_eq!(jobs.counts().await, [0, 1, 0]);
}

#[tokio::test]
async fn while_the_bus_is_away_no_queue_is_said_to_be_missing() {
    let mut node = Server::embedded().await;
    let front = node.sibling().await;
    let sqs = Sqs::new(&front.tenant(), json!({})).await;
    sqs.create("jobs", json!({})).await;
    node.kill().await;
    let calls = ["GetQueueUrl", "SendMessage", "ReceiveMessage"].map(async |action| {
        let input = json!({"QueueName": "jobs", "MessageBody": "a"});
        assert_refused(
            sqs.queue("jobs").call(action, input).await,
            503,
            "ServiceUnavailable",
        );
    });
    futures_util::future::join_all(calls).await;
}
