//! A queue is a topic: both directions with HTTP, other groups, and a trigger.

use axum::routing::post;

use super::*;

#[tokio::test]
async fn what_sqs_sends_is_read_on_http_and_by_every_other_group() {
    let (mut server, jobs) = start_with_queue(json!({"DelaySeconds": "0"})).await;
    let (http, topic) = (&jobs.sqs.http, jobs.topic().await);
    assert_eq!(
        (&topic["retentionMs"], &topic["groups"][0]["maxDeliveries"]),
        (&json!(0), &json!(0))
    );
    http.put("/v1/queue/topic/jobs/group/audit", json!({}))
        .await
        .expect(200);
    let attributes = json!({
        "kind": {"DataType": "String", "StringValue": "mail"},
        "raw": {"DataType": "Binary", "BinaryValue": "AP8="},
    });
    let more = json!({"MessageAttributes": attributes, "MessageGroupId": "key"});
    jobs.send_with(r#"{"a": 1}"#, more).await.expect(200);
    jobs.send("ZXlK").await;
    jobs.send_with("later", json!({"DelaySeconds": 900}))
        .await
        .expect(200);
    jobs.call("TagQueue", json!({"Tags": {"team": "mail"}}))
        .await
        .expect(200);
    jobs.call("PurgeQueue", json!({})).await.expect(200);
    http.put("/v1/queue/topic/jobs", json!({"maxBytes": 9_000_000}))
        .await
        .expect(200);
    server.restart().await;

    assert_eq!(
        jobs.call("ListQueueTags", json!({})).await.json["Tags"]["team"],
        "mail"
    );
    assert_eq!(jobs.counts().await, [0, 0, 1]);
    let asked = json!({"topic": "jobs", "consumerGroup": "audit", "waitMs": 30_000});
    let next = async || {
        http.post("/v1/queue/consume", asked.clone())
            .await
            .expect(200)["messages"][0]
            .take()
    };
    let (json, text) = (next().await, next().await);
    assert_eq!(
        (&json["payload"], &json["partitionKey"]),
        (&json!({"a": 1}), &json!("key"))
    );
    assert_eq!(json["headers"], json!({"kind": "mail", "raw": "AP8="}));
    assert_eq!(
        (&text["payload"], &text["encoding"]),
        (&json!("ZXlK"), &json!("text"))
    );
}

#[tokio::test]
async fn a_topic_from_http_is_a_queue_that_keeps_its_settings_and_encodes_what_sqs_cannot_carry() {
    let (_server, sqs) = start_with("").await;
    let many = Value::from_iter((0..12).map(|number| (format!("h{number:02}"), "v")));
    for fields in [
        json!({"payload": "quoted", "headers": {"kind": "mail"}}),
        json!({"payload": "plain", "encoding": "text"}),
        json!({"payload": "AP8=", "encoding": "base64", "headers": many}),
    ] {
        let message = merged(json!({"topic": "jobs"}), fields);
        sqs.http
            .post("/v1/queue/publish", message)
            .await
            .expect(200);
    }
    let jobs = sqs.create("jobs", json!({})).await;
    assert_eq!(jobs.counts().await, [3, 0, 0]);
    let received = [
        jobs.await_one().await,
        jobs.await_one().await,
        jobs.await_one().await,
    ];
    assert_eq!(bodies(&received), ["\"quoted\"", "plain", "AP8="]);
    let text = |value| json!({"DataType": "String", "StringValue": value});
    assert_eq!(
        received[0]["MessageAttributes"],
        json!({"kind": text("mail")})
    );
    let packed = received[2]["MessageAttributes"].as_object().unwrap();
    assert_eq!(
        (packed.len(), &packed["buslane-encoding"]),
        (10, &text("base64"))
    );
    assert!(packed.contains_key("buslane-headers"));
    assert_eq!(jobs.topic().await["retentionMs"], 604_800_000);
    assert!(
        jobs.attributes().await["RedrivePolicy"]
            .as_str()
            .unwrap()
            .contains("jobs.dlq")
    );
}

#[tokio::test]
async fn a_trigger_calls_its_webhook_with_what_sqs_sends() {
    let (_server, jobs) = start_with_queue(json!({})).await;
    let (calls, mut called) = tokio::sync::mpsc::unbounded_channel();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let hook = post(async move |body: String| calls.send(body).unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", hook)).into_future());
    let trigger = json!({"topic": "jobs", "target": {"kind": "webhook", "url": url}});
    jobs.sqs
        .http
        .put("/v1/queue/trigger/hook", trigger)
        .await
        .expect(200);
    jobs.send(r#"{"resize":7}"#).await;
    assert!(
        within("the call", called.recv())
            .await
            .unwrap()
            .contains(r#"{"resize":7}"#)
    );
}
