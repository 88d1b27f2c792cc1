//! Several instances on one bus are interchangeable.

use futures_util::future::join_all;

use super::streams::Events;
use super::*;

on_every_storage!(a_delivery_from_one_instance_is_settled_on_another);

async fn a_delivery_from_one_instance_is_settled_on_another(server: &Server, here: Topic) {
    let sibling = server.sibling().await;
    let there = here.via(&sibling);
    let mut events = Events::open(&there, "", None).await;
    here.publish_all(["acked", "nacked", "dead"]).await;
    assert_eq!(events.message().await["payload"], "acked");

    let held = here.await_many(3).await;
    let lease = there.settle("extend", &held[0], json!({})).await;
    there.ack(&lease.expect(200)).await;
    assert_gone(here.settle("dead-letter", &held[0], json!({})).await);
    tokio::join!(here.nack(&held[1]), there.nack(&held[1]));
    let again = there.take().await;
    assert_has(&again, json!({"payload": "nacked", "deliveryCount": 2}));
    here.nack(&held[1]).await;
    here.assert_nothing_ready().await;
    here.ack(&again).await;
    join_all([&here, &there].map(|jobs| jobs.dead_letter(&held[2], ""))).await;
    assert_eq!(payloads(&here.dlq().history().await), json!(["dead"]));
    there.await_counts(0, 0).await;
}

#[tokio::test]
async fn instances_that_race_to_make_or_remake_a_topic_agree_on_it() {
    let (server, here) = start().await;
    let sibling = server.sibling().await;
    let both = [here.clone(), here.via(&sibling)];
    for round in 0..4 {
        join_all(both.iter().map(|jobs| jobs.publish(round))).await;
        let taken = join_all(both.iter().map(Topic::await_one)).await;
        assert_eq!(payloads(&taken), json!([round, round]));
        assert_ne!(taken[0]["messageId"], taken[1]["messageId"]);
        both[round % 2].remove().await;
    }
}

#[tokio::test]
async fn a_delayed_message_outlives_the_instance_that_took_it() {
    let (server, here) = start().await;
    let mut sibling = server.sibling().await;
    let there = here.via(&sibling);
    there.publish_with("job", json!({"delayMs": 500})).await;
    sibling.terminate().await;
    assert_eq!(here.await_one().await["payload"], "job");
}

#[tokio::test]
async fn an_instance_without_its_bus_reports_it_unavailable() {
    let mut node = Server::embedded().await;
    let front = node.sibling().await;
    let jobs = Topic::of(node.tenant()).via(&front);
    jobs.publish("job").await;
    let held = jobs.take().await;
    node.kill().await;
    until("the probe to follow", async || {
        front.ops_get("/readyz").await.status == 503
    })
    .await;
    for reply in [
        jobs.call_on("publish", json!({"payload": 1})).await,
        jobs.call_on("consume", json!({})).await,
        jobs.settle("ack", &held, json!({})).await,
        jobs.settle("nack", &held, json!({})).await,
        jobs.read("").await,
        jobs.tenant.get("/v1/queue/topic").await,
    ] {
        assert_eq!(reply.expect(503)["code"], "queue_backend_unavailable");
    }
}
