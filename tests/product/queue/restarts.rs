//! What a stop, a crash and a restart of the bus leave behind.

use super::streams::Events;
use super::*;

#[tokio::test]
async fn leases_counts_delays_and_ids_survive_a_crash() {
    let (mut server, jobs) = start().await;
    let settings = jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish_all(["held", "acked", "dead", "waiting", "nacked"])
        .await;
    let held = jobs.await_many(5).await;
    jobs.ack(&held[1]).await;
    jobs.dead_letter(&held[2], "").await;
    let distant = json!({"delayMs": HOUR_MS});
    jobs.settle("nack", &held[3], distant).await.expect(200);
    jobs.nack(&held[4]).await;
    let began = SystemTime::now();
    let delayed = json!({"delayMs": 1000, "dedupId": "once"});
    let receipt = jobs.publish_with("delayed", delayed.clone()).await;

    server.kill().await;
    server.start_again().await;
    let repeat = jobs.publish_with("delayed", delayed).await;
    assert_eq!(repeat, merged(receipt, json!({"duplicate": true})));
    let returned = jobs.await_many(2).await;
    assert!(began.elapsed().unwrap() >= Duration::from_secs(1));
    assert_eq!(payloads(&returned), json!(["nacked", "delayed"]));
    assert_eq!(column(&returned.into(), "deliveryCount"), json!([2, 1]));
    jobs.assert_nothing_ready().await;
    jobs.ack(&held[0]).await;
    jobs.await_counts(1, 2).await;
    assert_eq!(jobs.group_info().await["leaseMs"], settings["leaseMs"]);
    assert_eq!(payloads(&jobs.dlq().history().await), json!(["dead"]));
}

#[tokio::test]
async fn a_clean_stop_ends_the_waits_and_costs_no_delivery() {
    let (mut server, jobs) = start().await;
    let poll = jobs.park(&server).await;
    let mut events = Events::open(&jobs, "", None).await;
    server.terminate().await;
    assert!(poll.await.unwrap().is_empty());
    assert_eq!(events.next().await, None);
    assert!(!server.log().contains("still busy"), "{}", server.log());

    server.start_again().await;
    jobs.publish("job").await;
    assert_eq!(jobs.await_one().await["deliveryCount"], 1);
}

/// Asserts that `restart` empties a memory topic and leaves it usable, with its settings.
async fn a_memory_topic_starts_afresh(jobs: Topic, restart: impl AsyncFnOnce()) {
    jobs.set(json!({"storage": "memory"})).await;
    jobs.publish_all(0..3).await;
    // This group starts above the sequences that a recreated stream assigns.
    let settings = json!({"startAt": "new", "maxDeliveries": 7});
    jobs.set_group(settings.clone()).await;
    jobs.publish("old").await;
    let (old, ids) = (jobs.take().await, jobs.history().await);

    restart().await;
    until("the bus to be back", async || {
        let new = json!({"payload": "new", "dedupId": "once"});
        jobs.call_on("publish", new).await.status == 200
    })
    .await;
    let new = jobs.await_one().await;
    assert_has(&new, json!({"payload": "new", "deliveryCount": 1}));
    assert!(ids.iter().all(|old| old["messageId"] != new["messageId"]));
    jobs.assert_token_expired(&old).await;
    assert_has(
        &jobs.info().await,
        json!({"storage": "memory", "messages": 1}),
    );
    assert_has(&jobs.group_info().await, settings);
}

#[tokio::test]
async fn a_restart_of_the_node_empties_a_memory_topic() {
    let mut server = Server::embedded().await;
    let jobs = Topic::of(server.tenant());
    a_memory_topic_starts_afresh(jobs, async || server.restart().await).await;
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn a_restart_of_a_cluster_empties_a_memory_topic() {
    let mut cluster = NatsCluster::start().await;
    let server = Server::builder().on_bus(&cluster.seeds(), 1).start().await;
    let restart = async || {
        for node in &mut cluster.nodes {
            node.process.signal(Signal::TERM);
            node.process.exit().await;
        }
        for node in &mut cluster.nodes {
            node.start_again().await;
        }
    };
    a_memory_topic_starts_afresh(Topic::of(server.tenant()), restart).await;
}
