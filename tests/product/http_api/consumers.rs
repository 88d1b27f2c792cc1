//! Creating, listing and deleting consumers.

use super::*;

fn defaults() -> Value {
    json!({
        "durable_name": "c", "filter_subject": "", "ack_policy": "explicit",
        "deliver_policy": "all", "opt_start_seq": 0, "opt_start_time": null, "ack_wait": "30s",
        "max_deliver": -1, "max_ack_pending": 1000, "replay_policy": "instant", "description": "",
    })
}

#[tokio::test]
async fn a_new_consumer_shows_its_defaults() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("a1 a2").await;
    let consumer = acme.consumer("c", json!({})).await;
    assert_recent(&consumer["created"]);
    let start = json!({"consumer_seq": 0, "stream_seq": 0});
    let expected = json!({
        "name": "c", "stream_name": "ORDERS", "config": defaults(), "delivered": start,
        "ack_floor": start, "num_pending": 2, "num_ack_pending": 0, "num_redelivered": 0,
        "num_waiting": 0, "created": consumer["created"],
    });
    assert_eq!(consumer, expected);
    assert_eq!(
        acme.get(&format!("{CONSUMERS}/c")).await.expect(200),
        expected
    );
}

#[tokio::test]
async fn an_identical_repeat_is_201_and_another_config_409() {
    let (_server, acme) = start_with_orders().await;
    let zeroes = json!({
        "ack_policy": "", "ack_wait": "0", "max_deliver": 0, "max_ack_pending": 0,
        "opt_start_time": NEVER, "description": null,
    });
    for same in [json!({}), zeroes, defaults()] {
        assert_eq!(acme.consumer("c", same).await["config"], defaults());
    }
    for other in [
        json!({"description": "new"}),
        json!({"deliver_policy": "new"}),
    ] {
        acme.post(CONSUMERS, merged(defaults(), other))
            .await
            .expect(409);
    }
    let chosen = json!({
        "durable_name": "d", "filter_subject": "orders.*", "ack_policy": "all",
        "deliver_policy": "by_start_time", "opt_start_seq": 0,
        "opt_start_time": "2020-01-02T03:04:05.5Z", "ack_wait": "1m30s", "max_deliver": 3,
        "max_ack_pending": 7, "replay_policy": "instant", "description": "é".repeat(2048),
    });
    for _ in 0..2 {
        assert_eq!(acme.consumer("d", chosen.clone()).await["config"], chosen);
    }
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let (_server, acme) = start_with_orders().await;
    let time = "2020-01-02T03:04:05Z";
    for (field, settings) in [
        ("durable_name", json!({"durable_name": null})),
        ("durable_name", json!({"durable_name": "a.b"})),
        ("durable_name", json!({"durable_name": "c".repeat(256)})),
        ("filter_subject", json!({"filter_subject": "a b"})),
        (
            "filter_subject",
            json!({"deliver_policy": "last_per_subject"}),
        ),
        ("ack_policy", json!({"ack_policy": "some"})),
        ("deliver_policy", json!({"deliver_policy": "first"})),
        ("replay_policy", json!({"replay_policy": "fast"})),
        (
            "opt_start_seq",
            json!({"deliver_policy": "by_start_sequence"}),
        ),
        ("opt_start_seq", json!({"opt_start_seq": 1})),
        ("opt_start_seq", json!({"opt_start_seq": -1})),
        ("opt_start_time", json!({"deliver_policy": "by_start_time"})),
        ("opt_start_time", json!({"opt_start_time": time})),
        (
            "opt_start_time",
            json!({"deliver_policy": "by_start_time", "opt_start_time": "noon"}),
        ),
        ("ack_wait", json!({"ack_wait": "soon"})),
        ("ack_wait", json!({"ack_wait": "-1s"})),
        ("description", json!({"description": "x".repeat(4097)})),
    ] {
        assert_refused(
            acme.post(CONSUMERS, merged(defaults(), settings)).await,
            400,
            field,
        );
    }
    assert_eq!(
        acme.get(CONSUMERS).await.expect(200),
        json!({"consumers": [], "total": 0})
    );
    for name in ["a.b", "%2A", "a%20b"] {
        acme.get(&format!("{CONSUMERS}/{name}")).await.expect(400);
        acme.delete(&format!("{CONSUMERS}/{name}"))
            .await
            .expect(400);
        acme.pull(name, json!({})).await.expect(400);
    }
}

#[tokio::test]
async fn each_deliver_policy_starts_where_it_says() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("a1 b1 a2 c1").await;
    let third = acme.read("seq=3").await.expect(200)["messages"][0]["timestamp"].clone();
    let cases = [
        ("all", json!({"filter_subject": "*.a"}), "a1 a2 a3"),
        ("last", json!({}), "c1 a3"),
        ("new", json!({}), "a3"),
        (
            "by_start_sequence",
            json!({"opt_start_seq": 2}),
            "b1 a2 c1 a3",
        ),
        (
            "by_start_time",
            json!({"opt_start_time": third}),
            "a2 c1 a3",
        ),
        (
            "last_per_subject",
            json!({"filter_subject": "orders.>"}),
            "b1 a2 c1 a3",
        ),
    ];
    for (policy, settings, _) in &cases {
        acme.consumer(
            policy,
            merged(json!({"deliver_policy": policy}), settings.clone()),
        )
        .await;
    }
    acme.publish_words("a3").await;
    for (policy, _, expected) in cases {
        acme.await_pending(policy, expected.split(' ').count() as u64)
            .await;
        assert_eq!(acme.drain(policy).await, expected, "{policy}");
    }
}

#[tokio::test]
async fn the_original_replay_policy_is_honoured() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("a1").await;
    let config = json!({"durable_name": "c", "replay_policy": "original"});
    let reply = acme.post(CONSUMERS, config).await;
    assert_eq!(reply.expect(201)["config"]["replay_policy"], "original");
    assert_eq!(words(acme.pull("c", json!({"batch": 5})).await), "a1");
}

#[tokio::test]
async fn consumers_are_listed_and_deleted() {
    let (_server, acme) = start_with_orders().await;
    for name in ["b", "a-1", "C"] {
        acme.consumer(name, json!({})).await;
    }
    for (query, names) in [
        ("", json!(["C", "a-1", "b"])),
        ("limit=1&offset=1", json!(["a-1"])),
    ] {
        let list = acme.get(&format!("{CONSUMERS}?{query}")).await.expect(200);
        assert_eq!(
            (column(&list["consumers"], "name"), &list["total"]),
            (names, &json!(3))
        );
    }
    let path = format!("{CONSUMERS}/b");
    acme.delete(&path).await.expect(204);
    assert_refused(acme.delete(&path).await, 404, "consumer not found");
    assert_refused(acme.get(&path).await, 404, "consumer not found");
    assert_refused(acme.pull("b", json!({})).await, 404, "consumer not found");
    let count = async || acme.get(STREAM).await.expect(200)["state"]["consumer_count"] == 2;
    until("the stream's count", count).await;
}

#[tokio::test]
async fn a_work_queue_has_one_reader_per_subject_and_forgets_what_is_pulled() {
    let (_server, acme) = start().await;
    acme.orders(json!({"retention": "workqueue"})).await;
    acme.publish_words("a1 b1 a2").await;
    for refused in [
        json!({"ack_policy": "none"}),
        json!({"deliver_policy": "new"}),
    ] {
        assert_refused(
            acme.post(CONSUMERS, merged(defaults(), refused)).await,
            400,
            "workqueue",
        );
    }
    acme.consumer("a", json!({"filter_subject": "orders.a"}))
        .await;
    let overlapping = merged(defaults(), json!({"filter_subject": "orders.*"}));
    assert_refused(acme.post(CONSUMERS, overlapping).await, 400, "workqueue");
    assert_eq!(acme.drain("a").await, "a1 a2");
    until("removal", async || acme.stored().await == "b1").await;
}

#[tokio::test]
async fn an_interest_stream_keeps_a_message_until_every_consumer_has_it() {
    let (_server, acme) = start().await;
    acme.orders(json!({"retention": "interest"})).await;
    acme.publish_words("unwanted").await;
    until("removal", async || acme.stored().await.is_empty()).await;
    acme.consumer("one", json!({})).await;
    acme.consumer("two", json!({})).await;
    acme.publish_words("wanted").await;
    assert_eq!(words(acme.pull("one", json!({})).await), "wanted");
    assert_eq!(acme.stored().await, "wanted");
    assert_eq!(words(acme.pull("two", json!({})).await), "wanted");
    until("removal", async || acme.stored().await.is_empty()).await;
}
