//! Records across restarts and instances, as jobs, and under quotas.

use axum::routing::post;

use super::*;

fn batch(first: i32, values: &[&str]) -> Vec<Record> {
    let sequenced = |value: &&str| Record {
        producer_id: 7,
        producer_epoch: 0,
        sequence: first,
        ..record(value)
    };
    values.iter().map(sequenced).collect()
}

#[tokio::test]
async fn a_retry_is_stored_once_after_a_crash_and_through_another_instance() {
    let (mut server, tenant, mut kafka) = start_with("").await;
    let no_window = json!({"dedupWindowMs": 0});
    (tenant.put("/v1/queue/topic/orders", no_window).await).expect(200);
    assert_eq!(kafka.produce(1, batch(0, &["a", "b"])).await, Ok(0));
    assert_eq!(kafka.produce(1, batch(2, &["c"])).await, Ok(2));
    server.kill().await;
    server.start_again().await;
    let mut kafka = Kafka::connect(&server, &tenant).await;
    assert_eq!(kafka.produce(1, batch(2, &["c"])).await, Ok(2));

    let sibling = server.sibling().await;
    let mut there = Kafka::connect(&sibling, &tenant).await;
    assert_eq!(there.produce(1, batch(0, &["a", "b"])).await, Ok(0));
    assert_eq!(there.produce(1, batch(9, &["gap"])).await, Err(45));
    assert_eq!(there.produce(1, batch(3, &["d"])).await, Ok(3));
    assert_eq!(kafka.produce(1, batch(3, &["d"])).await, Ok(3));
    assert_eq!(kafka.produce(1, batch(4, &["e"])).await, Ok(4));
    assert_eq!(values(&there.fetch(1, 0).await), ["a", "b", "c", "d", "e"]);
}

#[tokio::test]
async fn a_record_is_whole_in_its_dead_letter_and_a_redrive_is_not_fetched() {
    let (_server, tenant, mut kafka) = start_with("").await;
    let mut sent = Record {
        key: Some(vec![0xff].into()),
        value: None,
        ..record("")
    };
    sent.headers.insert("null".into(), None);
    assert_eq!(kafka.produce(1, vec![sent.clone()]).await, Ok(0));
    let letter = json!({"deliveryToken": lease(&tenant, TOPIC).await, "reason": "no"});
    (tenant.post("/v1/queue/dead-letter", letter).await).expect(200);
    let read = async |topic: &str| {
        let path = format!("/v1/queue/topic/{topic}/message");
        tenant.get(&path).await.expect(200)["messages"][0].take()
    };
    let dead = read("orders.dlq").await;
    let redrive = tenant.post("/v1/queue/redrive", json!({"topic": "orders.dlq"}));
    assert_eq!(redrive.await.expect(200)["moved"], 1);
    let again = consume(&tenant, TOPIC, 30_000).await.expect(200)["messages"][0].take();
    let expected = json!({
        "payload": null, "encoding": "none", "timestamp": sent.timestamp,
        "partitionKey": "/w==", "partitionKeyEncoding": "base64",
        "rawHeaders": [{"name": "null", "value": null}],
    });
    for message in [read(TOPIC).await, dead, again] {
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(message.get(field), Some(value), "{field} of {message}");
        }
    }
    assert_eq!(kafka.fetch(0, 0).await, []);
    let [fetched] = kafka.fetch(1, 0).await.try_into().unwrap();
    assert_eq!(
        (fetched.key, fetched.value, fetched.headers),
        (sent.key, sent.value, sent.headers)
    );
}

#[tokio::test]
async fn a_trigger_calls_its_webhook_with_a_record() {
    let (_server, tenant, mut kafka) = start_with("").await;
    let (calls, mut called) = tokio::sync::mpsc::unbounded_channel();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let hook = post(async move |body: String| calls.send(body).unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", hook)).into_future());
    let trigger = json!({"topic": TOPIC, "target": {"kind": "webhook", "url": url}});
    (tenant.put("/v1/queue/trigger/hook", trigger).await).expect(200);
    assert_eq!(kafka.produce(1, vec![record("not JSON")]).await, Ok(0));
    let body = within("the call", called.recv()).await.unwrap();
    assert!(
        body.contains(r#""payload":"not JSON","encoding":"text""#),
        "{body}"
    );
}

#[tokio::test]
async fn quotas_refuse_with_a_final_code_and_only_their_own_org() {
    let (server, _tenant, mut kafka) = start_with("topics = 1\ndisk_bytes = 100000").await;
    assert_eq!(kafka.create("second", 1).await, POLICY_VIOLATION);
    let large = vec![record(&"x".repeat(60_000)); 3];
    assert_eq!(kafka.produce(0, large).await, Err(POLICY_VIOLATION));
    assert_eq!(kafka.fetch(0, 0).await, []);
    let mut neighbour = Kafka::connect(&server, &server.tenant()).await;
    assert_eq!(neighbour.create(TOPIC, 1).await, 0);
    assert_eq!(neighbour.produce(0, vec![record("a")]).await, Ok(0));
}

#[tokio::test]
async fn over_its_rate_a_client_is_delayed_and_told_so() {
    let (_server, _tenant, mut kafka) = start_with("requests_per_second = 2").await;
    until("a delay", async || {
        let answer = kafka.call(12, Kafka::fetching(0, 0, 0)).await;
        assert_eq!(answer.responses[0].partitions[0].error_code, 0);
        answer.throttle_time_ms > 0
    })
    .await;
}

#[tokio::test]
async fn large_requests_that_are_sent_together_are_each_judged_in_their_turn() {
    let (server, tenant, _kafka) = start_with("").await;
    let prefixed = narrowed(&tenant, json!({"prefix": "ord"})).await;
    let mut kafka = Kafka::connect(&server, &prefixed).await;
    let value = "x".repeat(1000);
    let large = |partition, first| Kafka::producing(partition, batch(first, &[&*value; 100]));
    let mut outside = large(0, 0);
    outside.topic_data[0].name = text("other").into();
    let cases = [
        (large(0, 0), Ok(0)),
        (large(0, 100), Ok(100)),
        (large(0, 0), Ok(0)),
        (outside, Err(29)),
        (large(2, 0), Err(3)),
        (large(0, 200), Ok(200)),
        (large(0, 301), Err(45)),
        (large(1, 0), Ok(300)),
    ];
    for (request, _) in &cases {
        kafka.send(9, request).await;
    }
    kafka.send(12, &Kafka::fetching(0, 0, 0)).await;
    kafka.send(9, &large(1, 100)).await;
    kafka.0.write_all(b"\0\0\0\x01!").await.unwrap();
    for (_, expected) in cases {
        assert_eq!(kafka.produced().await, expected);
    }
    assert_eq!(kafka.fetched().await.len(), 300);
    assert_eq!(kafka.produced().await, Ok(400));
    assert!(kafka.answer::<ProduceRequest>(9).await.is_none());
}

#[tokio::test]
async fn a_topic_that_stops_being_compacted_loses_nothing_until_it_is_given_a_retention() {
    use kafka_protocol::messages::incremental_alter_configs_request::*;

    let (_server, tenant, mut kafka) = start_with("").await;
    for policy in ["compact", "delete"] {
        let config = AlterableConfig::default().with_name("cleanup.policy".into());
        let topic = (AlterConfigsResource::default().with_resource_type(2))
            .with_resource_name(text(TOPIC))
            .with_configs(vec![config.with_value(Some(policy.into()))]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic]);
        assert_eq!(kafka.call(1, request).await.responses[0].error_code, 0);
        let topic = tenant.get("/v1/queue/topic/orders").await.expect(200);
        assert_eq!(topic["retentionMs"], 36_500_u64 * 86_400_000);
    }
}
