//! Redriving and discarding some dead letters, and seeing which of them wait.

use futures_util::future::join_all;

use super::*;

/// Dead-letters `count` messages, whose reasons are `even` and `odd`. Returns their ids.
async fn fail(jobs: &Topic, count: usize) -> Vec<Value> {
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish_all(0..count).await;
    let held = jobs.await_many(count).await;
    for (number, job) in held.iter().enumerate() {
        jobs.dead_letter(job, ["even", "odd"][number % 2]).await;
    }
    list(&column(&held.into(), "messageId")).to_vec()
}

async fn waiting(dlq: &Topic) -> Value {
    let page = dlq.read("state=waiting&limit=1000").await.expect(200);
    column(&page["messages"], "payload")
}

async fn summary(dlq: &Topic) -> Value {
    let path = format!("{}/dead-letters", dlq.path());
    dlq.tenant.get(&path).await.expect(200)
}

#[tokio::test]
async fn one_dead_letter_among_many_is_redriven_once() {
    let (mut server, jobs) = start().await;
    let (dlq, ids) = (jobs.dlq(), fail(&jobs, 150).await);
    let one = json!({"messageIds": [ids[140]]});
    let sibling = server.sibling().await;
    let both = [dlq.clone(), dlq.via(&sibling)];
    let answers = join_all(both.iter().map(|dlq| dlq.call_on("redrive", one.clone()))).await;
    let moved = answers
        .into_iter()
        .map(|answer| answer.expect(200)["moved"].as_u64());
    assert_eq!(moved.sum::<Option<u64>>(), Some(1));
    let back = jobs.await_one().await;
    assert_has(&back, json!({"messageId": ids[140], "deliveryCount": 1}));
    jobs.assert_nothing_ready().await;

    drop(sibling);
    server.kill().await;
    server.start_again().await;
    let again = dlq.call_on("redrive", one).await.expect(200);
    assert_eq!(again, json!({"moved": 0, "remaining": 149}));
    assert_eq!(
        waiting(&dlq).await,
        Value::from_iter((0..150).filter(|number| *number != 140))
    );
    assert_eq!(dlq.history().await.len(), 150);
    assert_eq!(dlq.status(&ids[140]).await["state"], "settled");
    assert_eq!(
        jobs.dlq().redrive().await,
        json!({"moved": 149, "remaining": 0})
    );
    assert!(
        jobs.await_many(149)
            .await
            .iter()
            .all(|job| job["payload"] != 140)
    );
    jobs.assert_nothing_ready().await;
}

#[tokio::test]
async fn a_reason_chooses_and_an_ordinary_job_is_never_discarded() {
    let (_server, jobs) = start().await;
    let dlq = jobs.dlq();
    let ordinary = dlq.publish("ordinary").await;
    let ids = fail(&jobs, 7).await;
    let count = |reason, count| json!({"reason": reason, "topic": "jobs", "consumerGroup": "default", "count": count});
    let expected =
        json!({"total": 7, "reasons": [count("even", 4), count("odd", 3)], "partial": false});
    assert_eq!(summary(&dlq).await, expected);
    let found = dlq.read("contains=odd").await.expect(200);
    assert_eq!(column(&found["messages"], "payload"), json!([1, 3, 5]));

    let discard = async |choice| dlq.call_on("discard", choice).await;
    let foreign = jobs.publish("alive").await;
    assert_refused(
        discard(json!({"messageIds": [ids[0], foreign]})).await,
        404,
        text(&foreign),
    );
    assert_refused(discard(json!({"messageIds": []})).await, 400, "messageIds");
    assert_refused(
        discard(json!({"messageIds": [ids[0]], "reason": "odd"})).await,
        400,
        "not both",
    );
    assert_refused(
        jobs.call_on("discard", json!({})).await,
        400,
        "dead-letter topic",
    );
    let chosen = discard(json!({"messageIds": [ordinary, ids[6]]})).await;
    assert_eq!(chosen.expect(200), json!({"discarded": 1, "remaining": 7}));

    let odd = json!({"reason": "odd", "maxMessages": 2});
    assert_eq!(
        dlq.call_on("redrive", odd).await.expect(200),
        json!({"moved": 2, "remaining": 5})
    );
    assert_eq!(payloads(&jobs.await_many(3).await), json!(["alive", 1, 3]));
    assert_eq!(waiting(&dlq).await, json!(["ordinary", 0, 2, 4, 5]));
    assert_eq!(
        summary(&dlq).await["reasons"],
        json!([count("even", 3), count("odd", 1)])
    );

    assert_eq!(
        discard(json!({})).await.expect(200),
        json!({"discarded": 4, "remaining": 1})
    );
    assert_eq!(
        (waiting(&dlq).await, &summary(&dlq).await["total"]),
        (json!(["ordinary"]), &json!(0))
    );
    assert_has(
        &dlq.await_one().await,
        json!({"payload": "ordinary", "deliveryCount": 1}),
    );
    jobs.assert_nothing_ready().await;
}

#[tokio::test]
async fn a_held_letter_stays_and_retention_takes_the_discarded() {
    let (_server, jobs) = start().await;
    let (dlq, ids) = (jobs.dlq(), fail(&jobs, 4).await);
    dlq.set(json!({"retentionMs": 0})).await;
    dlq.set_group(json!({"leaseMs": HOUR_MS})).await;
    let held = dlq.await_one().await;
    let all = dlq.call_on("discard", json!({"messageIds": ids})).await;
    assert_eq!(all.expect(200), json!({"discarded": 3, "remaining": 1}));
    dlq.ack(&held).await;
    dlq.await_stored(0).await;
}
