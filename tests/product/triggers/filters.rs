//! A trigger with a filter, on an ordered topic.

use super::*;
use crate::http_api::assert_has;

#[tokio::test]
async fn a_filtered_webhook_keeps_the_order_and_its_failure_reaches_the_dead_letter() {
    let (_server, owner) = start().await;
    let target = Target::answering(|call| match call.number() {
        2 => Answer::status(500),
        _ => Answer::status(204),
    });
    let even = json!({"filter": {"headers": {"parity": ["even"]}}});
    let huge = json!({"topic": "jobs", "target": target.webhook(), "filter": {"headers": {"a": ["b".repeat(3000)]}}});
    assert_refused(owner.put(TRIGGER, huge).await, 400, "filter is too large");
    owner.get(TOPIC).await.expect(404);
    assert_has(
        &owner.trigger(target.webhook(), even.clone()).await,
        even.clone(),
    );
    let rival = json!({"topic": "jobs", "consumerGroup": "run", "target": target.webhook(), "filter": {"headers": {"a": ["b"]}}});
    let rival = owner.put("/v1/queue/trigger/rival", rival).await;
    assert_refused(rival, 400, "has another");
    owner.change_group(json!({"maxDeliveries": 3})).await;
    owner.put(TOPIC, json!({"ordered": true})).await.expect(200);
    let publish = async |numbers: Range<usize>| {
        let entry = |number: usize| {
            let parity = ["even", "odd"][number % 2];
            json!({"payload": number, "partitionKey": "one", "headers": {"parity": parity}})
        };
        let batch = json!({"topic": "jobs", "messages": Value::from_iter(numbers.map(entry))});
        owner.settle("publish-batch", batch).await.expect(200);
    };
    let called =
        async |count| Vec::from_iter(target.await_calls(count).await.iter().map(Call::number));
    publish(0..7).await;
    assert_eq!(called(6).await, [0, 2, 2, 2, 4, 6]);
    let letter = &owner.dead_letters().await[0]["deadLetter"];
    assert_eq!(letter["lastError"], "the target answered 500");

    assert_has(&owner.change(json!({"concurrency": 2})).await, even);
    assert_eq!(
        owner.change(json!({"filter": null})).await.get("filter"),
        None
    );
    publish(7..8).await;
    assert_eq!(called(7).await[6], 7);
}
