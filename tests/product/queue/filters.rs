//! A group's filter.

use super::*;

on_every_storage!(
    a_group_gets_only_what_its_filter_lets_through,
    what_a_filter_passes_over_holds_back_no_retention,
);

fn event(kind: &str) -> Value {
    json!({"payload": kind, "headers": {"type": kind}, "partitionKey": "one"})
}

fn orders() -> Value {
    json!({"filter": {"headers": {"type": ["order.*", "refund"]}}})
}

async fn a_group_gets_only_what_its_filter_lets_through(_: &Server, jobs: Topic) {
    assert_has(&jobs.set_group(orders()).await, orders());
    jobs.publish_all(0..1000).await;
    jobs.set(json!({"ordered": true})).await;
    let sent = jobs
        .publish_entries(["user.new", "order.paid", "refunds", "refund"].map(event))
        .await;
    assert_eq!(jobs.status(&sent[0]["messageId"]).await["state"], "settled");
    for kind in ["order.paid", "refund"] {
        let next = jobs.await_one().await;
        assert_has(&next, json!({"payload": kind, "deliveryCount": 1}));
        jobs.assert_nothing_ready().await;
        jobs.ack(&next).await;
    }
    jobs.await_counts(0, 0).await;

    for (filter, cause) in [
        (
            json!({"headers": {"type": ["x".repeat(3000)]}}),
            "too large",
        ),
        (json!({"headers": {"type": []}}), "no value"),
        (json!({"headers": {"type": "order"}}), "filter"),
        (json!({"header": {}}), "filter"),
    ] {
        let reply = jobs
            .tenant
            .put(&jobs.group_path(), json!({"filter": filter}))
            .await;
        assert_refused(reply, 400, cause);
    }
    assert_has(&jobs.set_group(json!({"maxDeliveries": 4})).await, orders());
    assert_eq!(
        jobs.set_group(json!({"filter": null})).await.get("filter"),
        None
    );
    jobs.publish("anything").await;
    assert_eq!(jobs.await_one().await["payload"], "anything");
}

async fn what_a_filter_passes_over_holds_back_no_retention(_: &Server, jobs: Topic) {
    jobs.set(json!({"retentionMs": 0})).await;
    jobs.set_group(orders()).await;
    jobs.publish_all(0..1000).await;
    jobs.publish_entries(["order.new", "user.new"].map(event))
        .await;
    jobs.await_stored(2).await;
    jobs.ack(&jobs.await_one().await).await;
    jobs.await_stored(0).await;
}
