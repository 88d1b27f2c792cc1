//! `--bus-url`: connecting to a bus that is not this process's own, and losing it.

mod connecting;
mod dead_node;
mod failures;
mod limits;
pub(crate) mod operator_mode;
mod slow_link;
mod slow_listing;

use crate::harness::*;

/// Asserts that a tenant can store a message and read it back, also on the NATS port if that is on.
async fn assert_round_trip(server: &Server) {
    let tenant = server.tenant();
    assert_round_trip_with(&tenant).await;
    if !server.nats_port.is_empty() {
        let mut client = RawNats::connect(server, &tenant).await;
        assert_eq!(client.request("s", &[], "again").await.json()["seq"], 2);
    }
}

async fn assert_round_trip_with(tenant: &Client) {
    tenant
        .post("/v1/mq/stream", json!({"name": "s"}))
        .await
        .expect(201);
    tenant
        .post("/v1/pubsub/publish", json!({"subject": "s", "data": "hi"}))
        .await
        .expect(200);
    let read = tenant
        .get("/v1/mq/stream/s/message?seq=1")
        .await
        .expect(200);
    assert_eq!(read["messages"][0]["data"], "hi");
}

async fn publish_all(tenant: &Client, topic: &str, payloads: impl Iterator<Item = Value>) {
    let messages = Vec::from_iter(payloads.map(|payload| json!({"payload": payload})));
    let batch = json!({"topic": topic, "messages": messages});
    let reply = tenant.post("/v1/queue/publish-batch", batch).await;
    assert!(!reply.text.contains("error"), "{:.400}", reply.text);
    reply.expect(200);
}
