//! Limits that the operator of a NATS server has set.

use super::publish_all;
use crate::harness::*;

async fn with_server_limits(limits: &str) -> NatsServer {
    NatsServer::start(&format!(
        "jetstream {{ store_dir: store, limits {{ {limits} }} }}"
    ))
    .await
}

async fn with_account(settings: &str) -> NatsServer {
    NatsServer::start(&format!(
        "accounts {{ A {{ users: [{{user: a, password: a}}], {settings} }}, B {{ jetstream: enabled }} }}\n\
         no_auth_user: a"
    ))
    .await
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_setting_that_would_refuse_every_topic_stops_start_up_by_name() {
    for (bus, setting) in [
        (
            with_account("jetstream { max_bytes_required: true }").await,
            "max_bytes_required",
        ),
        (
            with_account("jetstream: disabled").await,
            "not enabled for the account",
        ),
        (
            with_server_limits("duplicate_window: '1m'").await,
            "duplicate_window",
        ),
    ] {
        let log = Server::builder().on_bus(&bus.url, 1).refusal().await;
        assert!(log.contains(setting), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn queues_and_consumers_work_under_limits_on_pulls() {
    for bus in [
        with_server_limits("max_request_batch: 7, max_ack_pending: 50, duplicate_window: '2m'")
            .await,
        with_account(
            "jetstream { max_ack_pending: 50, max_streams: 20, store_max_stream_bytes: 1MB }",
        )
        .await,
    ] {
        let server = Server::builder().on_bus(&bus.url, 1).start().await;
        let tenant = server.tenant();
        publish_all(&tenant, "jobs", (0..100).map(Value::from)).await;
        let consume = json!({"topic": "jobs", "maxMessages": 1000, "waitMs": 1000});
        let mut payloads = Vec::new();
        until("every message", async || {
            let answer = tenant
                .post("/v1/queue/consume", consume.clone())
                .await
                .expect(200);
            let messages = answer["messages"].as_array().unwrap();
            payloads.extend(messages.iter().map(|one| one["payload"].clone()));
            payloads.len() >= 100
        })
        .await;
        assert_eq!(Value::from(payloads), Value::from_iter(0..100));

        // Retention runs on timers, which are pulled too.
        let (topic, expiring) = ("/v1/queue/topic/old", json!({"retentionMs": 1}));
        tenant.put(topic, expiring).await.expect(200);
        publish_all(&tenant, "old", (0..1).map(Value::from)).await;
        until("retention", async || {
            tenant.get(topic).await.expect(200)["messages"] == 0
        })
        .await;

        super::assert_round_trip_with(&tenant).await;
        let consumers = "/v1/mq/stream/s/consumer";
        let too_many = json!({"durable_name": "c", "max_ack_pending": 51});
        let problem = tenant.post(consumers, too_many).await.expect(400);
        assert!(problem.to_string().contains("max_ack_pending"), "{problem}");
        tenant
            .post(consumers, json!({"durable_name": "c"}))
            .await
            .expect(201);
        let pulled = tenant
            .post(&format!("{consumers}/c/next"), json!({"batch": 100}))
            .await;
        assert_eq!(pulled.expect(200)["messages"][0]["data"], "hi");
    }
}
