//! Nothing of one org reaches another, and nothing of a topic reaches another surface.

use super::streams::Events;
use super::*;

on_every_storage!(
    two_orgs_share_nothing_under_one_topic_name,
    another_orgs_token_is_answered_like_a_forged_one,
);

async fn two_orgs_share_nothing_under_one_topic_name(server: &Server, ours: Topic) {
    // Its physical names begin with ours.
    let theirs = Topic::of(server.tenant_named(&format!("{}-jobs", ours.tenant.0.org)));
    let once = json!({"dedupId": "same"});
    ours.publish_with("ours", once.clone()).await;
    ours.dead_letter(&ours.take().await, "ours").await;

    for topic in [theirs.clone(), theirs.dlq()] {
        assert_no_topic(topic.read("").await);
        assert_no_topic(topic.tenant.get(&topic.path()).await);
        assert_no_topic(topic.tenant.get(&format!("{}/stream", topic.path())).await);
        assert_no_topic(topic.tenant.delete(&topic.path()).await);
        assert_no_topic(topic.call_on("redrive", json!({})).await);
        assert_no_topic(topic.seek("end").await);
    }
    let listing = async |topic: &Topic| topic.tenant.get("/v1/queue/topic").await.expect(200);
    assert_eq!(listing(&theirs).await, json!({"topics": [], "total": 0}));

    theirs.assert_nothing_ready().await;
    theirs.dlq().assert_nothing_ready().await;
    let mut events = Events::open(&theirs, "fromBeginning=true", None).await;
    ours.publish("ours, live").await;
    assert_fields(&theirs.publish_with("theirs", once).await, "messageId");
    assert_eq!(events.message().await["payload"], "theirs");
    assert_eq!(payloads(&theirs.history().await), json!(["theirs"]));
    theirs.dead_letter(&theirs.take().await, "theirs").await;
    assert_eq!(payloads(&theirs.dlq().history().await), json!(["theirs"]));
    assert_eq!(theirs.dlq().redrive().await["moved"], 1);
    theirs.remove().await;

    assert_eq!(payloads(&ours.consume(10, 0).await), json!(["ours, live"]));
    assert_eq!(payloads(&ours.dlq().consume(10, 0).await), json!(["ours"]));
    let names = column(&listing(&ours).await["topics"], "name");
    assert_eq!(names, json!(["jobs", "jobs.dlq"]));
}

async fn another_orgs_token_is_answered_like_a_forged_one(server: &Server, ours: Topic) {
    let theirs = Topic::of(server.tenant());
    ours.publish("ours").await;
    theirs.publish("theirs").await;
    let (held, _) = (ours.take().await, theirs.take().await);
    let mut edited = text(&held["deliveryToken"]).to_owned();
    edited.replace_range(9..10, if &edited[9..10] == "A" { "B" } else { "A" });

    for operation in ["ack", "nack", "extend", "dead-letter"] {
        let stolen = theirs.settle(operation, &held, json!({})).await.expect(404);
        assert_eq!(stolen["code"], "not_found");
        for token in [&edited, "", "forged", "$JS.ACK.a.b.1.1.1.1.1", UNUSUAL_TEXT] {
            let reply = ours.call(operation, json!({"deliveryToken": token})).await;
            assert_eq!(reply.expect(404), stolen);
        }
    }
    ours.await_counts(0, 1).await;
    theirs.await_counts(0, 1).await;
    ours.ack(&held).await;
}

#[tokio::test]
async fn the_other_surfaces_neither_see_nor_collide_with_a_topic() {
    let (_server, jobs) = start().await;
    let tenant = &jobs.tenant;
    jobs.publish("queued").await;
    assert_eq!(tenant.get("/v1/mq/stream").await.expect(200)["total"], 0);

    let everything = json!({"name": "jobs", "subjects": [">"]});
    tenant.post("/v1/mq/stream", everything).await.expect(201);
    jobs.publish("queued").await;
    let message = json!({"subject": "jobs", "data": "streamed"});
    let receipt = tenant.post("/v1/pubsub/publish", message).await;
    assert_eq!(receipt.expect(200)["seq"], 1);
    tenant.delete("/v1/mq/stream/jobs").await.expect(204);
    assert_eq!(payloads(&jobs.history().await), json!(["queued", "queued"]));
}

#[tokio::test]
async fn every_route_wants_a_token_before_it_reads_anything() {
    let server = Server::start().await;
    let nobody = Tenant(server.anonymous());
    let document = nobody.get("/openapi.json").await.expect(200);
    let mut refused = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        for method in methods.filter(|_| path.starts_with("/v1/queue/")) {
            let method = method.to_uppercase().parse().unwrap();
            nobody.send(method, path, "{broken").await.expect(401);
            refused += 1;
        }
    }
    assert!(refused >= 19, "{refused}");
}
