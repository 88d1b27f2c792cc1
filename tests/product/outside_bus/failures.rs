//! A bus that goes away, and a cluster that loses a node.

use crate::harness::*;

async fn publish(tenant: &Client, data: &str) -> Reply {
    tenant
        .post(
            "/v1/pubsub/publish",
            json!({"subject": "jobs", "data": data}),
        )
        .await
}

async fn await_health(server: &Server, readiness: u16, health: &str) {
    until("the probe to follow", async || {
        server.ops_get("/readyz").await.status == readiness
    })
    .await;
    assert_eq!(
        server.anonymous().get("/v1/mq/health").await.expect(200)["status"],
        health
    );
    server.ops_get("/healthz").await.expect(200);
}

async fn stored(tenant: &Client) -> Vec<Value> {
    let read = tenant
        .get("/v1/mq/stream/jobs/message?next_by_subject=jobs")
        .await
        .expect(200);
    read["messages"]
        .as_array()
        .unwrap()
        .iter()
        .map(|message| message["data"].clone())
        .collect()
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn an_outage_is_refused_reported_and_survived() {
    let mut bus = NatsServer::start("jetstream { store_dir: store, sync_interval: always }").await;
    let server = Server::builder().on_bus(&bus.url, 1).start().await;
    let tenant = server.tenant();
    tenant
        .post("/v1/mq/stream", json!({"name": "jobs"}))
        .await
        .expect(201);
    publish(&tenant, "before").await.expect(200);

    bus.process.kill().await;
    // The first of these race with the detection of the outage, and the last come after it.
    let racing = (0..20).map(|_| publish(&tenant, "refused"));
    for reply in futures_util::future::join_all(racing).await {
        reply.expect(503);
    }
    await_health(&server, 503, "degraded").await;
    // Together they would outlast the deadline if each waited for the bus's ten seconds.
    let refusals = async {
        for _ in 0..10 {
            publish(&tenant, "refused").await.expect(503);
            tenant.get("/v1/mq/stream").await.expect(503);
            tenant.get("/v1/kv/bucket/key").await.expect(503);
        }
    };
    within("prompt refusals", refusals).await;

    bus.start_again().await;
    await_health(&server, 200, "ok").await;
    assert_eq!(publish(&tenant, "after").await.expect(200)["seq"], 2);
    assert_eq!(stored(&tenant).await, ["before", "after"]);
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn an_unresponsive_bus_counts_as_unreachable() {
    let mut bus = NatsServer::start("").await;
    let mut server = Server::builder().on_bus(&bus.url, 1).start().await;
    bus.process.signal(Signal::STOP);
    await_health(&server, 503, "degraded").await;
    bus.process.signal(Signal::CONT);
    await_health(&server, 200, "ok").await;
    super::assert_round_trip(&server).await;

    bus.process.kill().await;
    server.terminate().await;
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn losing_the_leader_and_then_an_instance_loses_no_acknowledged_publish() {
    let mut cluster = NatsCluster::start().await;
    let mut first = Server::builder().on_bus(&cluster.seeds(), 3).start().await;
    let second = first.sibling().await;
    let at_first = first.tenant();
    let at_second = at_first.via(&second);
    let mut ledger = Ledger::create(&at_first).await;
    let jetstream = async_nats::jetstream::new(first.nats().await);
    let stream = jetstream
        .get_stream(format!("t-{}-ledger", at_first.org))
        .await
        .unwrap();
    assert_eq!(stream.cached_info().config.num_replicas, 3);

    ledger.publish_over_http(&at_first, 8);
    ledger.publish_over_http(&at_second, 8);
    ledger.advance(500).await;
    let leader = stream
        .get_info()
        .await
        .unwrap()
        .cluster
        .unwrap()
        .leader
        .unwrap();
    let leader = cluster
        .nodes
        .iter_mut()
        .find(|node| node.name == leader)
        .unwrap();
    leader.process.kill().await;
    ledger.advance(500).await;
    first.kill().await;
    ledger.advance(500).await;
    ledger.stop().await;
    ledger.audit(&at_second).await;
}
