//! Bad input is refused by name, before anything is made or changed.

use super::*;

const LONGEST_DELAY_MS: u64 = 30 * 24 * HOUR_MS;

/// Asserts that each value of a field, put on top of `valid`, is a 400 that names the field.
async fn assert_each_refused(tenant: &Tenant, route: &str, valid: Value, bad_values: Value) {
    let (method, path) = route.split_once(' ').unwrap();
    let path = format!("/v1/queue/{path}");
    let send = async |body: String| tenant.send(method.parse().unwrap(), &path, body).await;
    let bad_values = merged(bad_values, json!({"misspelt": [1]}));
    for (field, values) in bad_values.as_object().unwrap() {
        for value in list(values) {
            let body = merged(valid.clone(), json!({field: value})).to_string();
            let reply = send(body.clone()).await;
            assert_eq!(reply.status, 400, "{route} {body:.200}");
            assert_refused(reply, 400, field);
        }
    }
    for broken in ["{", "[]", "7", "{} {}"] {
        send(broken.to_owned()).await.expect(400);
    }
}

#[tokio::test]
async fn a_bad_field_is_named_and_makes_nothing() {
    let (_server, jobs) = start().await;
    let topics = json!([
        null,
        7,
        "",
        ".a",
        "a.",
        "a..b",
        "a b",
        "a/b",
        "*",
        "a.>",
        "é",
        "x".repeat(129)
    ]);
    let groups = json!([7, "", "a..b", "a b", "g".repeat(65)]);
    let delays = json!([-1, 1.5, "5", LONGEST_DELAY_MS + 1, u64::MAX]);
    let headers = json!([
        [], {"a": 1}, {"a": ["b"]}, {"": "b"}, {"a b": "c"}, {"a": "b\r\nc: d"}, {"a": "\0"},
        {"Nats-Msg-Id": "1"}, {"nATS-Rollup": "all"},
    ]);
    let long = "k".repeat(1025);
    let cases = [
        (
            "POST publish",
            json!({"topic": "jobs", "payload": 1}),
            json!({
                "topic": topics, "delayMs": delays, "delay_ms": [1], "headers": headers,
                "dedupId": [7, "", long], "partitionKey": [7, long],
            }),
        ),
        (
            "POST publish-batch",
            json!({"topic": "jobs", "messages": [{"payload": 1}]}),
            json!({"topic": topics, "messages": [null, {}, [], vec![json!({"payload": 1}); 1001]]}),
        ),
        (
            "POST consume",
            json!({"topic": "jobs"}),
            json!({
                "topic": topics, "consumerGroup": groups,
                "maxMessages": [0, -1, 1001, "1"], "waitMs": [-1, 30_001, u64::MAX],
                "leaseMs": [0, 99, 12 * HOUR_MS + 1],
            }),
        ),
        (
            "POST ack-batch",
            json!({}),
            json!({"deliveryTokens": [null, "t", [], vec!["t"; 1001]]}),
        ),
        (
            "POST redrive",
            json!({"topic": "jobs.dlq"}),
            json!({"topic": topics, "maxMessages": [0, -1, 100_001]}),
        ),
        (
            "PUT topic/jobs",
            json!({}),
            json!({
                "retentionMs": [-1, "7d", u64::MAX], "maxBytes": [-1], "storage": ["disk", 1],
                "ordered": ["yes"],
                "dedupWindowMs": [-1, 99, 24 * HOUR_MS + 1], "binding": [{"backend": "unknown"}],
            }),
        ),
        (
            "PUT topic/jobs/group/default",
            json!({}),
            json!({
                "leaseMs": [0, 99, 12 * HOUR_MS + 1], "maxDeliveries": [-1, u64::MAX],
                "deadLetterTopic": ["", "a b", "jobs"], "startAt": ["end"],
            }),
        ),
        (
            "POST topic/jobs/group/default/seek",
            json!({"to": "end"}),
            json!({"to": [null, 7, "", "-1", "yesterday", "2020-01-01"]}),
        ),
    ];
    for (route, valid, bad_values) in cases {
        assert_each_refused(&jobs.tenant, route, valid, bad_values).await;
    }
    assert_refused(jobs.call_on("publish", json!({})).await, 400, "payload");
    let heavy = json!({"payload": 1, "headers": {"a": "b".repeat(64 * 1024)}});
    assert_refused(jobs.call_on("publish", heavy).await, 413, "headers");
    let listing = jobs.tenant.get("/v1/queue/topic").await;
    assert_eq!(listing.expect(200)["total"], 0);
}

#[tokio::test]
async fn a_bad_settling_call_leaves_the_lease_alone() {
    let (_server, jobs) = start().await;
    jobs.publish("job").await;
    let held = jobs.take().await;
    let token = json!({"deliveryToken": held["deliveryToken"]});
    for (operation, bad_values) in [
        ("ack", json!({})),
        ("extend", json!({"leaseMs": [99, "1s", 12 * HOUR_MS + 1]})),
        ("dead-letter", json!({"reason": [7]})),
        (
            "nack",
            json!({"requeue": ["no"], "delayMs": [-1, LONGEST_DELAY_MS + 1]}),
        ),
    ] {
        let route = format!("POST {operation}");
        let bad_values = merged(bad_values, json!({"deliveryToken": [null, 7]}));
        assert_each_refused(&jobs.tenant, &route, token.clone(), bad_values).await;
    }
    let undecided = json!({"requeue": false, "delayMs": 1});
    assert_refused(jobs.settle("nack", &held, undecided).await, 400, "delayMs");
    let wordy = json!({"reason": "r".repeat(4097)});
    assert_refused(
        jobs.settle("dead-letter", &held, wordy).await,
        413,
        "reason",
    );
    jobs.await_counts(0, 1).await;
    jobs.ack(&held).await;
}

#[tokio::test]
async fn a_bad_path_or_query_is_refused_before_the_topic_is_looked_for() {
    let (_server, jobs) = start().await;
    for (path, cause) in [
        ("a..b", "topic name"),
        ("a%2Fb", "topic name"),
        ("%3E/message", "topic name"),
        ("%2A/stream", "topic name"),
        ("jobs/group/a..b", "group name"),
        ("jobs/message?after=soon", "after"),
        ("jobs/message?waitMs=30001", "waitMs"),
        ("jobs/stream?fromBeginning=maybe", "fromBeginning"),
    ] {
        let reply = jobs.tenant.get(&format!("/v1/queue/topic/{path}")).await;
        assert_refused(reply, 400, cause);
    }
    let stream = format!("{}/stream", jobs.path());
    let request = jobs.tenant.0.request(Method::GET, &stream);
    let reply = Reply::of(request.header("Last-Event-ID", "soon")).await;
    assert_refused(reply, 400, "Last-Event-ID");
    jobs.tenant.get("/v1/queue/publish").await.expect(405);
}

#[tokio::test]
async fn null_means_absent_except_as_a_payload() {
    let (_server, jobs) = start().await;
    let absent = json!({"headers": null, "partitionKey": null, "dedupId": null, "delayMs": null});
    jobs.publish_with(Value::Null, absent).await;
    jobs.publish("second").await;
    let absent = json!({"consumerGroup": null, "maxMessages": null, "waitMs": null});
    let messages = jobs.call_on("consume", absent).await.expect(200)["messages"].take();
    assert_eq!(list(&messages).len(), 1);
    assert_has(&messages[0], json!({"payload": null}));
    jobs.await_counts(1, 1).await;
}
