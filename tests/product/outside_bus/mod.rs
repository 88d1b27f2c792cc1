//! `--bus-url`: connecting to a bus that is not this process's own, and losing it.

mod connecting;
mod failures;
mod operator_mode;

use crate::harness::*;

/// Asserts that a tenant can store a message and read it back.
async fn assert_round_trip(server: &Server) {
    let tenant = server.tenant();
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
