//! Raw bytes, a lease for one delivery, and several topics in order of urgency.

use super::*;

on_every_storage!(
    raw_bytes_keep_their_encoding,
    a_delivery_has_the_lease_that_it_asked_for
);

async fn raw_bytes_keep_their_encoding(_: &Server, jobs: Topic) {
    for sent in [
        json!({"payload": "AP/+", "encoding": "base64"}),
        json!({"payload": "MTIz", "encoding": "base64"}),
        json!({"payload": "{\"a\": 1}", "encoding": "text"}),
        json!({"payload": "", "encoding": "text"}),
    ] {
        jobs.call_on("publish", merged(sent.clone(), json!({"delayMs": 1})))
            .await
            .expect(200);
        let first = jobs.await_one().await;
        jobs.dead_letter(&first, "").await;
        jobs.dlq().redrive().await;
        let redriven = jobs.await_one().await;
        assert_has(&first, sent.clone());
        assert_has(&redriven, sent);
        jobs.ack(&redriven).await;
    }
    for (bad, cause) in [
        (
            json!({"payload": "a b", "encoding": "base64"}),
            "not base64",
        ),
        (json!({"payload": 7, "encoding": "text"}), "string"),
        (json!({"payload": "", "encoding": "hex"}), "encoding"),
        (json!({"payload": 1, "deliverAt": "soon"}), "deliverAt"),
        (
            json!({"payload": 1, "deliverAt": "2999-01-01T00:00:00Z"}),
            "30 days",
        ),
        (
            json!({"payload": 1, "deliverAt": "2001-01-01T00:00:00Z", "delayMs": 1}),
            "not both",
        ),
    ] {
        assert_refused(jobs.call_on("publish", bad).await, 400, cause);
    }
    jobs.await_counts(0, 0).await;
}

async fn a_delivery_has_the_lease_that_it_asked_for(_: &Server, jobs: Topic) {
    let lease = async |lease_ms: u64| {
        let body = json!({"leaseMs": lease_ms, "waitMs": 30_000});
        jobs.call_on("consume", body).await.expect(200)["messages"][0].take()
    };
    let is_long = |lease: &Value| {
        time(&lease["leaseExpiresAt"]) > SystemTime::now() + Duration::from_secs(3000)
    };
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish("short").await;
    assert!(!is_long(&lease(100).await));
    let again = jobs.await_one().await;
    assert_has(&again, json!({"payload": "short", "deliveryCount": 2}));
    jobs.ack(&again).await;

    jobs.set_group(json!({"leaseMs": 1500, "maxDeliveries": 0}))
        .await;
    jobs.publish_all(["long", "timer"]).await;
    let long = lease(HOUR_MS).await;
    let renewed = jobs.settle("extend", &long, json!({})).await.expect(200);
    assert!(is_long(&long) && is_long(&renewed));
    // Once the group's lease has run out for a later message, it would have for the first.
    for _ in 0..2 {
        assert_eq!(jobs.await_one().await["payload"], "timer");
    }
    jobs.nack(&renewed).await;
    let back = eventually("the nacked message", async || {
        Some(jobs.await_one().await).filter(|job| job["payload"] == "long")
    });
    assert_eq!(back.await["deliveryCount"], 2);
}

#[tokio::test]
async fn an_urgent_job_passes_a_bulk_import_and_a_wait_covers_every_topic() {
    let (server, bulk) = start().await;
    let urgent = bulk.named("urgent");
    let consume = async |topics: Value, wait_ms: u64| {
        let body = json!({"topics": topics, "maxMessages": 3, "waitMs": wait_ms});
        bulk.call("consume", body).await
    };
    let take = async |wait_ms| {
        let mut answer = consume(json!(["urgent", "jobs"]), wait_ms)
            .await
            .expect(200);
        answer["messages"].take()
    };
    assert_eq!(take(0).await, json!([]));
    for topic in [&bulk, &urgent] {
        let publish = async {
            bulk.await_waiting(&server, 2).await;
            topic.publish("woken").await;
        };
        let (taken, ()) = tokio::join!(take(30_000), publish);
        assert_eq!(column(&taken, "topic"), json!([topic.name]));
        bulk.await_waiting(&server, 0).await;
    }
    bulk.publish_all(0..100).await;
    urgent.publish("now").await;
    assert_eq!(column(&take(0).await, "payload"), json!(["now"]));
    assert_eq!(take(0).await[0]["payload"], 0);

    let many = Value::from_iter((0..17).map(|number| format!("t{number}")));
    for topics in [json!([]), many, json!(["a", "a"]), json!(["a", "b c"])] {
        assert_refused(consume(topics, 0).await, 400, "topics");
    }
    let both = json!({"topics": ["a"]});
    assert_refused(bulk.call_on("consume", both).await, 400, "not both");
    assert_eq!(
        bulk.tenant.get("/v1/queue/topic").await.expect(200)["total"],
        2
    );
}
