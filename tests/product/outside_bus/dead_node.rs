//! A cluster that loses the only copy of some streams, for a time.

use futures_util::TryStreamExt as _;

use super::publish_all;
use crate::harness::*;

const SIZE: usize = 100_000;

/// The org's streams, each with the node that holds it.
async fn placement(server: &Server, org: &str) -> Vec<(String, String)> {
    let jetstream = async_nats::jetstream::new(server.nats().await);
    let streams: Vec<_> = eventually("a list", async || {
        jetstream.streams().try_collect().await.ok()
    })
    .await;
    let own = streams
        .into_iter()
        .filter(|info| info.config.name.contains(org));
    Vec::from_iter(own.map(|info| {
        (
            info.config.name,
            info.cluster.unwrap().leader.unwrap_or_default(),
        )
    }))
}

async fn usage(tenant: &Client) -> Value {
    eventually("the org's usage", async || {
        let reply = tenant.get("/v1/usage").await;
        (reply.status != 503).then(|| reply.expect(200)["usage"].take())
    })
    .await
}

/// Whether it succeeded, and its stderr.
async fn delete_org(server: &Server, org: &str) -> (bool, String) {
    let mut command = buslane();
    command.current_dir(server.directory());
    command.args(["org", "delete", org, "--bus-url", &server.bus]);
    let mut process = Process::spawn(&mut command);
    (process.exit().await.success(), process.stderr())
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn usage_counts_what_a_dead_node_holds_and_org_delete_waits_for_it() {
    let mut cluster = NatsCluster::start().await;
    let server = Server::builder().on_bus(&cluster.seeds(), 1).start().await;
    let tenant = server.tenant();
    // The node with the org's records is to hold a topic and a bucket too.
    let mut count = 0;
    let doomed = eventually("a node with one of each", async || {
        count += 1;
        publish_all(
            &tenant,
            &format!("t{count}"),
            [json!("x".repeat(SIZE))].into_iter(),
        )
        .await;
        tenant
            .post(&format!("/v1/kv/b{count}"), json!({}))
            .await
            .expect(201);
        let streams = placement(&server, &tenant.org).await;
        let (_, node) = streams.iter().find(|(name, _)| name.ends_with("-state"))?;
        let held = |prefix| {
            let there = streams.iter().filter(|(_, holder)| holder == node);
            there.filter(|(name, _)| name.starts_with(prefix)).count()
        };
        (!node.is_empty() && held("q-") > 1 && held("KV_") > 0).then(|| node.clone())
    })
    .await;
    assert_eq!(usage(&tenant).await["topics"], count);

    let node = cluster
        .nodes
        .iter_mut()
        .find(|node| node.name == doomed)
        .unwrap();
    node.process.kill().await;
    let during = usage(&tenant).await;
    assert_eq!([&during["topics"], &during["buckets"]], [count, count]);
    assert!(during["disk_bytes"].as_u64().unwrap() > (count * SIZE) as u64);
    let bus = buslane_bus::dial(buslane_bus::Cluster::new(&server.bus)).await;
    let backlog = bus.unwrap().jetstream().queue_consumers().await;
    assert!(backlog.is_err(), "a partial list passed for a whole one");
    until("the deletion to be refused by name", async || {
        let (is_deleted, log) = delete_org(&server, &tenant.org).await;
        assert!(!is_deleted);
        log.contains("no server answers")
    })
    .await;

    node.start_again().await;
    until("the deletion", async || {
        delete_org(&server, &tenant.org).await.0
    })
    .await;
    assert_eq!(placement(&server, &tenant.org).await, []);
}
