//! Finding, describing, cancelling and retrying single messages.

use super::*;

on_every_storage!(
    a_message_shows_its_state_in_each_group,
    a_delayed_message_is_found_by_its_id_before_and_after_it_is_due,
    a_deleted_message_reaches_nobody,
    failing_messages_are_listed_and_retried,
    a_search_finds_by_time_and_text,
);

#[track_caller]
fn assert_no_message(reply: Reply, id: &str) {
    let problem = reply.expect(404);
    assert_eq!(problem["code"], "queue_message_not_found");
    assert!(text(&problem["detail"]).contains(id), "{problem}");
}

async fn a_message_shows_its_state_in_each_group(_: &Server, jobs: Topic) {
    let mail = jobs.in_group("mail.v2");
    jobs.set_group(json!({"maxDeliveries": 2, "leaseMs": HOUR_MS}))
        .await;
    mail.set_group(json!({})).await;
    let id = &jobs
        .publish_with("job", json!({"headers": {"a": "b"}}))
        .await["messageId"];
    let shown = jobs.tenant.get(&jobs.message_path(id)).await.expect(200);
    let waiting = json!({"state": "waiting"});
    let groups = json!({"default": waiting, "mail.v2": waiting});
    assert_eq!(
        shown,
        merged(jobs.history().await.remove(0), json!({"groups": groups}))
    );

    let held = jobs.await_one().await;
    assert_eq!(
        jobs.status(id).await,
        json!({"state": "delivered", "deliveryCount": 1})
    );
    let why = json!({"reason": "card declined"});
    jobs.settle("nack", &held, why).await.expect(200);
    let status = jobs.status(id).await;
    assert_has(
        &status,
        json!({"state": "retrying", "deliveryCount": 1, "lastError": "card declined"}),
    );
    assert_recent(&status["nextAttemptAt"]);

    jobs.nack(&jobs.await_one().await).await;
    let dead = json!({"state": "dead", "deliveryCount": 2, "lastError": "card declined"});
    assert_eq!(jobs.status(id).await, dead);
    let letter = jobs
        .tenant
        .get(&jobs.dlq().message_path(id))
        .await
        .expect(200);
    assert_has(
        &letter["deadLetter"],
        json!({"reason": "max_deliveries", "lastError": "card declined"}),
    );

    jobs.dlq().redrive().await;
    assert_eq!(jobs.status(id).await, waiting);
    assert_eq!(jobs.dlq().status(id).await["state"], "settled");
    jobs.ack(&jobs.await_one().await).await;
    assert_eq!(jobs.status(id).await["state"], "settled");
    assert_eq!(mail.status(id).await, waiting);

    let other = jobs.named("other").publish("job").await;
    let next = text(id).replace('-', "-9");
    for wrong in [
        text(&other),
        &next,
        &text(id).replace('-', "-0"),
        "nonsense",
    ] {
        let path = jobs.message_path(&wrong.into());
        assert_no_message(jobs.tenant.get(&path).await, wrong);
        assert_no_message(jobs.tenant.delete(&path).await, wrong);
    }
}

async fn a_delayed_message_is_found_by_its_id_before_and_after_it_is_due(_: &Server, jobs: Topic) {
    jobs.set_group(json!({})).await;
    let due = Timestamp::from(SystemTime::now() + Duration::from_secs(3600)).whole_seconds();
    let distant = jobs
        .publish_with("distant", json!({"deliverAt": due}))
        .await["messageId"]
        .take();
    let near = jobs.publish_with("near", json!({"delayMs": 50})).await["messageId"].take();
    let past = json!({"deliverAt": "2001-01-01T00:00:00+01:00"});
    jobs.publish_with("past", past).await;
    let shown = jobs
        .tenant
        .get(&jobs.message_path(&distant))
        .await
        .expect(200);
    assert_has(&shown, json!({"payload": "distant", "deliverAt": due}));
    assert_eq!(
        shown["groups"]["default"],
        json!({"state": "delayed", "nextAttemptAt": due})
    );

    assert_eq!(jobs.await_many(2).await.len(), 2);
    // Its copy can be delivered before it is indexed. The original goes after both.
    jobs.await_stored(3).await;
    let shown = jobs.tenant.get(&jobs.message_path(&near)).await.expect(200);
    assert_has(&shown, json!({"messageId": near, "payload": "near"}));
    assert_eq!(
        (shown.get("deliverAt"), &shown["groups"]["default"]["state"]),
        (None, &json!("delivered"))
    );
    let delayed = jobs.read("state=delayed").await.expect(200);
    assert_eq!(column(&delayed["messages"], "deliverAt"), json!([due]));
    assert_eq!(delayed["done"], true);
}

async fn a_deleted_message_reaches_nobody(_: &Server, jobs: Topic) {
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    let mut ids = vec![jobs.publish("redriven").await];
    jobs.dead_letter(&jobs.await_one().await, "").await;
    jobs.publish("kept").await;
    ids.push(jobs.publish("waiting").await);
    for delay_ms in [HOUR_MS, 20_000, 1] {
        ids.push(
            jobs.publish_with("delayed", json!({"delayMs": delay_ms}))
                .await["messageId"]
                .take(),
        );
    }
    jobs.dlq().redrive().await;
    // This leaves the messages in the readers' cache.
    assert!(jobs.history().await.len() >= 3);
    for id in &ids {
        let path = jobs.message_path(id);
        jobs.tenant.delete(&path).await.expect(204);
        assert_no_message(jobs.tenant.get(&path).await, text(id));
        assert_no_message(jobs.tenant.delete(&path).await, text(id));
    }
    assert_eq!(payloads(&jobs.history().await), json!(["kept"]));
    assert_has(&jobs.info().await, json!({"messages": 1, "delayed": 0}));
    assert_eq!(jobs.await_one().await["payload"], "kept");
    jobs.assert_nothing_ready().await;
}

async fn failing_messages_are_listed_and_retried(_: &Server, jobs: Topic) {
    jobs.set_group(json!({"leaseMs": HOUR_MS})).await;
    jobs.publish_all(0..5).await;
    let held = jobs.await_many(5).await;
    for (number, job) in held.iter().enumerate().skip(1) {
        let failure = json!({"delayMs": HOUR_MS, "reason": format!("error {number}")});
        jobs.settle("nack", job, failure).await.expect(200);
    }
    let failing = async |query: &str| {
        let path = format!("{}/failing?{query}", jobs.group_path());
        jobs.tenant.get(&path).await.expect(200)
    };
    let first = failing("limit=3").await;
    assert_eq!(
        column(&first["messages"], "lastError"),
        json!(["error 1", "error 2", "error 3"])
    );
    assert_has(
        &first["messages"][0],
        json!({"messageId": held[1]["messageId"], "deliveryCount": 1}),
    );
    assert!(
        time(&first["messages"][0]["nextAttemptAt"])
            > SystemTime::now() + Duration::from_secs(3000)
    );
    let rest = failing(&format!("after={}", text(&first["next"]))).await;
    assert_eq!(
        (column(&rest["messages"], "payload"), rest.get("next")),
        (json!([4]), None)
    );

    let retry = format!("{}/retry", jobs.group_path());
    let foreign = jobs.named("other").publish("job").await;
    let mixed = json!({"messageIds": [held[1]["messageId"], foreign]});
    assert_no_message(jobs.tenant.post(&retry, mixed).await, text(&foreign));
    jobs.assert_nothing_ready().await;
    let two = json!({"messageIds": [held[0]["messageId"], held[2]["messageId"]]});
    assert_eq!(
        jobs.tenant.post(&retry, two).await.expect(200),
        json!({"retried": 1})
    );
    let again = jobs.await_one().await;
    assert_has(&again, json!({"payload": 2, "deliveryCount": 2}));
    assert_eq!(failing("").await["messages"][1].get("nextAttemptAt"), None);
    jobs.ack(&again).await;
    assert_eq!(
        column(&failing("").await["messages"], "payload"),
        json!([1, 3, 4])
    );
    assert_eq!(jobs.status(&again["messageId"]).await["state"], "settled");
    assert_eq!(
        jobs.tenant.post(&retry, json!({})).await.expect(200),
        json!({"retried": 3})
    );
    assert_eq!(jobs.await_many(3).await.len(), 3);
}

async fn a_search_finds_by_time_and_text(_: &Server, jobs: Topic) {
    jobs.publish("an early needle").await;
    let first = time(&jobs.history().await[0]["publishedAt"]);
    until("the clock to move", async || {
        SystemTime::now() > first + Duration::from_millis(5)
    })
    .await;
    jobs.publish_all(0..1000).await;
    jobs.publish_with("header", json!({"headers": {"found": "a needle"}}))
        .await;
    jobs.publish(json!({"deep": ["needle"]})).await;
    jobs.publish("last").await;
    let found = async |query: String| {
        let (mut messages, mut after) = (Vec::new(), String::new());
        loop {
            let page = jobs
                .read(&format!("{query}&after={after}"))
                .await
                .expect(200);
            messages.extend_from_slice(list(&page["messages"]));
            after = text(&page["next"]).to_owned();
            if page["done"] == true {
                return payloads(&messages);
            }
        }
    };
    let all = json!(["an early needle", "header", {"deep": ["needle"]}]);
    assert_eq!(found("contains=needle&limit=2".to_owned()).await, all);
    let since = Timestamp::from(first + Duration::from_millis(1));
    assert_eq!(
        found(format!("contains=needle&from={since}")).await,
        json!(list(&all)[1..])
    );
    assert_eq!(
        found("from=2999-01-01T00:00:00+02:00".to_owned()).await,
        json!([])
    );
    assert_eq!(jobs.read("contains=").await.expect(200)["done"], false);
    for (query, cause) in [
        ("from=yesterday", "from"),
        ("state=dead", "state"),
        ("state=waiting", "dead-letter topic"),
        ("contains=a&waitMs=5", "waitMs"),
        (&format!("contains={}", "a".repeat(1025)), "contains"),
    ] {
        assert_refused(jobs.read(query).await, 400, cause);
    }
}

#[tokio::test]
async fn no_reason_keeps_a_nack_from_working() {
    let (_server, jobs) = start().await;
    jobs.set_group(json!({"maxDeliveries": 0})).await;
    let id = &jobs.publish("job").await;
    let long = format!("\"{}\"", "é".repeat(100_000));
    for (given, kept) in [
        (long.as_str(), "é".repeat(512)),
        (r#""a\u0000\r\n""#, "a\0\r\n".to_owned()),
        (
            r#""half \ud83d""#,
            "half \u{fffd}\u{fffd}\u{fffd}".to_owned(),
        ),
        (r#"{"code":7}"#, r#"{"code":7}"#.to_owned()),
        ("null", r#"{"code":7}"#.to_owned()),
    ] {
        let token = &jobs.await_one().await["deliveryToken"];
        let body = format!(r#"{{"deliveryToken": {token}, "reason": {given}}}"#);
        let reply = jobs.tenant.send(Method::POST, "/v1/queue/nack", body).await;
        reply.expect(200);
        assert_eq!(jobs.status(id).await["lastError"], kept);
    }
    let last = json!({"requeue": false, "reason": "for good"});
    jobs.settle("nack", &jobs.await_one().await, last)
        .await
        .expect(200);
    let letter = &jobs.dlq().history().await[0]["deadLetter"];
    assert_has(
        letter,
        json!({"reason": "rejected", "lastError": "for good"}),
    );
}
