//! Publishing: payloads, headers, batches, deduplication and delay.

use std::collections::HashSet;

use futures_util::future::join_all;

use super::*;

on_every_storage!(
    a_message_arrives_with_all_that_it_was_given,
    payloads_survive_byte_for_byte,
    a_bad_entry_of_a_batch_fails_alone,
    a_repeated_dedup_id_stores_nothing,
    a_delayed_message_is_never_early_and_holds_nothing_up,
);

async fn a_message_arrives_with_all_that_it_was_given(_: &Server, jobs: Topic) {
    // A header of the bus would lose its padding, and the bus would act on these names.
    let headers = json!({"Trace": " é 🚌 ", "trace": "", "Status": "404", "Buslane-Queue": "x"});
    let given = json!({"headers": headers, "partitionKey": UNUSUAL_TEXT});
    let receipt = jobs.publish_with(UNUSUAL_TEXT, given.clone()).await;
    assert_fields(&receipt, "messageId");
    jobs.publish(2).await;

    let before = SystemTime::now();
    let mut first = jobs.take().await;
    let message = "messageId topic payload headers offset publishedAt";
    let lease = "deliveryToken deliveryCount leaseExpiresAt";
    assert_fields(&first, &format!("{message} partitionKey {lease}"));
    assert_has(&first, merged(given, receipt));
    let expected = json!({"topic": "jobs", "payload": UNUSUAL_TEXT, "deliveryCount": 1});
    assert_has(&first, expected);
    assert_recent(&first["publishedAt"]);
    let began = time(&first["leaseExpiresAt"]) - Duration::from_secs(30);
    assert!(began + Duration::from_millis(1) > before && began <= SystemTime::now());

    let second = jobs.take().await;
    assert_fields(&second, &format!("{message} {lease}"));
    assert_eq!(second["headers"], json!({}));
    assert_ne!(text(&first["offset"]), text(&second["offset"]));

    let fields = first.as_object_mut().unwrap();
    fields.retain(|name, _| !lease.contains(name));
    assert_eq!(jobs.history().await[0], first);
}

async fn payloads_survive_byte_for_byte(_: &Server, jobs: Topic) {
    let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
    let samples = [
        "null",
        "false",
        r#""""#,
        "123456789012345678901234567890.10",
        "1e999",
        "{\"z\": 1,\n \"a\": [ ], \"z\": \"\\u00e9\\ud800\"}",
        &deep,
    ];
    for sample in samples {
        let single = format!(r#"{{"topic": "jobs", "payload": {sample}}}"#);
        let batch = format!(r#"{{"topic": "jobs", "messages": [{{"payload": {sample}}}]}}"#);
        for (operation, body) in [("publish", single), ("publish-batch", batch)] {
            let path = format!("/v1/queue/{operation}");
            let receipt = jobs.tenant.send(Method::POST, &path, body).await;
            receipt.expect(200);
            let reply = jobs.call_on("consume", json!({})).await;
            let expected = format!(r#""payload":{sample},"headers""#);
            assert!(reply.text.contains(&expected), "{}", reply.text);
        }
    }
}

async fn a_bad_entry_of_a_batch_fails_alone(_: &Server, jobs: Topic) {
    let bad = [
        (json!({"payload": 0, "delayMS": 1}), 400, "delayMS"),
        (json!({"payload": 0, "topic": "other"}), 400, "topic"),
        (json!({"payload": 0, "delayMs": u64::MAX}), 400, "delayMs"),
        (json!({"payload": 0, "headers": {"a": 1}}), 400, "headers"),
        (json!({}), 400, "payload"),
        (json!(7), 400, "object"),
        (json!({"payload": "x".repeat(MAX_PAYLOAD)}), 413, "ceiling"),
    ];
    let mut messages = Vec::new();
    for (index, (entry, ..)) in bad.iter().enumerate() {
        messages.extend([entry.clone(), json!({"payload": index})]);
    }
    let reply = jobs.call_on("publish-batch", json!({"messages": messages}));
    let results = reply.await.expect(200)["results"].take();
    assert_eq!(list(&results).len(), messages.len());
    let stored = jobs.history().await;
    assert_eq!(payloads(&stored), json!([0, 1, 2, 3, 4, 5, 6]));
    for ((pair, (_, status, cause)), stored) in list(&results).chunks(2).zip(bad).zip(stored) {
        let error = &pair[0]["error"];
        assert_fields(error, "status code detail");
        assert_eq!(error["status"], status);
        assert!(text(&error["detail"]).contains(cause), "{error}");
        assert_eq!(pair[1], json!({"messageId": stored["messageId"]}));
    }
}

async fn a_repeated_dedup_id_stores_nothing(_: &Server, jobs: Topic) {
    let once = json!({"dedupId": UNUSUAL_TEXT});
    let first = jobs.publish_with(1, once.clone()).await;
    jobs.ack(&jobs.take().await).await;
    let duplicate = merged(first, json!({"duplicate": true}));
    assert_eq!(jobs.publish_with(2, once.clone()).await, duplicate);
    let elsewhere = jobs.named("other").publish_with(1, once).await;
    assert_fields(&elsewhere, "messageId");

    let twin = json!({"payload": 3, "dedupId": "twin"});
    let reply = jobs.call_on("publish-batch", json!({"messages": [twin, twin]}));
    let twins = reply.await.expect(200)["results"].take();
    assert_eq!(
        twins[1],
        merged(twins[0].clone(), json!({"duplicate": true}))
    );

    let racers = join_all((0..16).map(|_| jobs.publish_with(4, json!({"dedupId": "race"})))).await;
    let ids: HashSet<_> = racers.iter().map(|receipt| &receipt["messageId"]).collect();
    let firsts = racers.iter().filter(|racer| racer["duplicate"].is_null());
    assert_eq!((ids.len(), firsts.count()), (1, 1));
    assert_eq!(payloads(&jobs.history().await), json!([1, 3, 4]));
}

#[tokio::test]
async fn a_dedup_id_is_forgotten_after_the_window() {
    let (_server, jobs) = start().await;
    let is_stored = async || {
        let receipt = jobs.publish_with(1, json!({"dedupId": "a"})).await;
        receipt["duplicate"].is_null()
    };
    jobs.set(json!({"dedupWindowMs": 100})).await;
    assert!(is_stored().await);
    until("the window to pass", is_stored).await;
    jobs.set(json!({"dedupWindowMs": 0})).await;
    assert!(is_stored().await && is_stored().await);
}

async fn a_delayed_message_is_never_early_and_holds_nothing_up(_: &Server, jobs: Topic) {
    let longest = json!({"delayMs": 30 * 24 * HOUR_MS, "dedupId": "distant"});
    let distant = jobs.publish_with("distant", longest.clone()).await;
    let repeat = jobs.publish_with("distant", longest).await;
    assert_eq!(repeat, merged(distant, json!({"duplicate": true})));
    jobs.publish("now").await;
    assert_eq!(jobs.take().await["payload"], "now");

    let began = SystemTime::now();
    let soon = json!({"delayMs": 400, "headers": {"a": "b"}});
    let receipt = jobs.publish_with("soon", soon).await;
    let delivery = jobs.await_one().await;
    assert!(began.elapsed().unwrap() >= Duration::from_millis(400));
    let expected = json!({"payload": "soon", "headers": {"a": "b"}, "deliveryCount": 1});
    assert_has(&delivery, merged(expected, receipt));
    jobs.assert_nothing_ready().await;
    assert_eq!(payloads(&jobs.history().await), json!(["now", "soon"]));
    jobs.await_stored(3).await;
    assert_eq!(jobs.info().await["delayed"], 1);
}

#[tokio::test]
async fn delayed_messages_beyond_one_batch_arrive_once_each() {
    let (_server, jobs) = start().await;
    for batch in 0..3 {
        let entry = |index| json!({"payload": batch * 500 + index, "delayMs": 300 + index % 3});
        let messages: Value = (0..500).map(entry).collect();
        let reply = jobs.call_on("publish-batch", json!({"messages": messages}));
        reply.await.expect(200);
    }
    let arrived = payloads(&jobs.await_many(1500).await);
    assert_eq!(list(&arrived).iter().collect::<HashSet<_>>().len(), 1500);
    jobs.await_stored(1500).await;
}

#[tokio::test]
async fn the_largest_message_can_be_dead_lettered_and_redriven() {
    let (_server, jobs) = start().await;
    let quotes = 2;
    let largest = "x".repeat(MAX_PAYLOAD - 8 * 1024 - quotes);
    let too_large = json!({"payload": format!("{largest}x")});
    assert_refused(jobs.call_on("publish", too_large).await, 413, "ceiling");
    assert_no_topic(jobs.read("").await);

    jobs.publish(largest.as_str()).await;
    let reason = "r".repeat(4096);
    jobs.dead_letter(&jobs.take().await, &reason).await;
    assert_eq!(jobs.dlq().redrive().await["moved"], 1);
    assert!(jobs.take().await["payload"] == largest);
}
