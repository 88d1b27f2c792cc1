//! Creating, listing, changing, purging and deleting streams.

use super::*;

const STREAMS: &str = "/v1/mq/stream";

fn defaults(name: &str) -> Value {
    json!({
        "name": name, "subjects": [name], "retention": "limits", "storage": "file",
        "max_msgs": -1, "max_bytes": -1, "max_age": "0", "max_msg_size": -1,
        "num_replicas": if on_cluster() { 3 } else { 1 },
    })
}

#[tokio::test]
async fn a_new_stream_shows_its_defaults() {
    let (_server, acme) = start().await;
    let stream = acme
        .post(STREAMS, json!({"name": "my-Stream_1"}))
        .await
        .expect(201);
    assert_recent(&stream["created"]);
    let expected = json!({
        "name": "my-Stream_1", "config": defaults("my-Stream_1"), "created": stream["created"],
        "state": {
            "messages": 0, "bytes": 0, "first_seq": 0, "first_ts": NEVER, "last_seq": 0,
            "last_ts": NEVER, "consumer_count": 0, "num_subjects": 0, "num_deleted": 0,
        },
    });
    assert_eq!(stream, expected);
    assert_eq!(
        acme.get("/v1/mq/stream/my-Stream_1").await.expect(200),
        expected
    );
    acme.get("/v1/mq/stream/my-stream_1").await.expect(404);
    assert_eq!(
        acme.publish("my-Stream_1", "").await["stream"],
        "my-Stream_1"
    );
}

#[tokio::test]
async fn an_identical_repeat_is_201_and_another_config_409() {
    let (_server, acme) = start().await;
    let zeroes = json!({
        "name": "S", "subjects": [], "retention": "", "storage": null, "max_msgs": 0,
        "max_bytes": -7, "max_age": "", "max_msg_size": 0, "num_replicas": 0,
    });
    for same in [json!({"name": "S"}), zeroes, defaults("S")] {
        assert_eq!(
            acme.post(STREAMS, same).await.expect(201)["config"],
            defaults("S")
        );
    }
    for other in [
        json!({"max_msgs": 5}),
        json!({"subjects": ["t"]}),
        json!({"storage": "memory"}),
    ] {
        acme.post(STREAMS, merged(defaults("S"), other))
            .await
            .expect(409);
    }
    assert_eq!(
        acme.get("/v1/mq/stream/S").await.expect(200)["config"],
        defaults("S")
    );
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let (_server, acme) = start_with_orders().await;
    let many: Vec<_> = (0..257).map(|number| number.to_string()).collect();
    for (field, values) in [
        (
            "subjects",
            json!([
                [""],
                ["a b"],
                ["a.>.b"],
                ["a*"],
                ["a", "a"],
                ["a.*", "*.b"],
                many
            ]),
        ),
        ("subjects", json!(["a", [1], [null]])),
        ("retention", json!(["forever", "Limits", 1])),
        ("storage", json!(["disk"])),
        ("max_msgs", json!(["1", 1.5])),
        ("max_msg_size", json!([2_147_483_648_u64])),
        (
            "max_age",
            json!([
                "99ms", "-1s", "5", "1w", "1.5d", "1d1h", " 1s", "40000d", 60
            ]),
        ),
        ("num_replicas", json!([-1, 4])),
    ] {
        for value in values.as_array().unwrap() {
            let config = json!({"name": "BAD", field: value});
            assert_refused(acme.post(STREAMS, config.clone()).await, 400, field);
            assert_refused(acme.put(STREAM, config).await, 400, field);
        }
    }
    let overlapping = json!({"name": "BAD", "subjects": ["*.created"]});
    assert_refused(acme.post(STREAMS, overlapping).await, 400, "overlap");
    assert_eq!(acme.get(STREAMS).await.expect(200)["total"], 1);
}

#[tokio::test]
async fn a_malformed_name_is_400_on_every_route() {
    let (_server, acme) = start().await;
    for name in [
        json!(null),
        json!(""),
        json!("a.b"),
        json!("a~b"),
        json!("s".repeat(189)),
    ] {
        assert_refused(acme.post(STREAMS, json!({"name": name})).await, 400, "name");
    }
    for name in [
        "a.b", "a%20b", "%2A", "%3E", "a%2Fb", "a%0D%0Ab", "a~b", "%FF", "%2541",
    ] {
        for (method, tail) in routes::ON_A_STREAM {
            let (path, body) = (
                format!("{STREAMS}/{name}{tail}"),
                r#"{"durable_name": "c"}"#,
            );
            acme.send(method, &path, body).await.expect(400);
        }
    }
}

#[tokio::test]
async fn the_longest_names_work() {
    let server = Server::start().await;
    let acme = Tenant(server.tenant_named(&format!("{:x<64}", unique("long"))));
    let (name, consumer, subject) = ("-".repeat(188), "c".repeat(255), "s".repeat(256));
    acme.post(STREAMS, json!({"name": name, "subjects": [subject]}))
        .await
        .expect(201);
    assert_eq!(acme.publish(&subject, "far").await["stream"], name);
    let consumers = format!("{STREAMS}/{name}/consumer");
    let config = json!({"durable_name": consumer, "filter_subject": subject});
    acme.post(&consumers, config).await.expect(201);
    assert_eq!(
        words(
            acme.post(&format!("{consumers}/{consumer}/next"), json!({}))
                .await
        ),
        "far"
    );
}

#[tokio::test]
async fn durations_read_back_in_one_form() {
    let (_server, acme) = start_with_orders().await;
    for (given, shown) in [
        ("7d", "168h0m0s"),
        ("1h30m", "1h30m0s"),
        ("60s", "1m0s"),
        ("1.5s", "1.5s"),
        ("500000µs", "500ms"),
        ("100000000ns", "100ms"),
        ("0", "0"),
    ] {
        let stream = acme
            .put(STREAM, json!({"max_age": given}))
            .await
            .expect(200);
        assert_eq!(stream["config"]["max_age"], shown);
    }
}

#[tokio::test]
async fn the_list_is_sorted_by_the_callers_name_and_paged() {
    let (_server, acme) = start().await;
    assert_eq!(
        acme.get(STREAMS).await.expect(200),
        json!({"streams": [], "total": 0})
    );
    // Physically `a-b` is `a~b`, which would sort last.
    let sorted = ["B", "a-b", "a_b", "ab"];
    for name in sorted.iter().rev() {
        acme.post(STREAMS, json!({"name": name})).await.expect(201);
    }
    for (query, expected) in [
        ("", &sorted[..]),
        ("limit=2", &sorted[..2]),
        ("limit=2&offset=1", &sorted[1..3]),
        ("offset=9", &[]),
        ("limit=0&offset=-1", &sorted[..]),
        ("limit=1001", &sorted[..]),
        ("limit=two&offset=1.5", &sorted[..]),
    ] {
        let list = acme.get(&format!("{STREAMS}?{query}")).await.expect(200);
        assert_eq!(column(&list["streams"], "name"), json!(expected), "{query}");
        assert_eq!(list["total"], 4);
    }
    let info = acme.get("/v1/mq/info").await.expect(200);
    assert_has(
        &info,
        json!({"jetstream": true, "max_payload": MAX_PAYLOAD, "streams": 4}),
    );
    assert_fields(
        &info,
        "server_id server_name version jetstream max_payload streams",
    );
}

#[tokio::test]
async fn an_update_replaces_the_whole_config() {
    let (_server, acme) = start().await;
    acme.orders(json!({"max_bytes": 100_000, "max_age": "1h"}))
        .await;
    acme.publish_words("a1 a2 a3").await;
    let change = json!({"name": "IGNORED", "max_msgs": 2});
    let stream = acme.put(STREAM, change).await.expect(200);
    assert_eq!(
        stream["config"],
        merged(defaults("ORDERS"), json!({"max_msgs": 2}))
    );
    assert_eq!(acme.stored().await, "a2 a3");
    assert_eq!(acme.publish("orders.a", "").await, json!({"ok": true}));
    assert_eq!(acme.publish("ORDERS", "").await["seq"], 4);

    assert_refused(
        acme.put(STREAM, json!({"storage": "memory"})).await,
        400,
        "storage",
    );
    assert_refused(
        acme.put(STREAM, json!({"retention": "workqueue"})).await,
        400,
        "retention",
    );
    acme.put(STREAM, json!({"retention": "interest"}))
        .await
        .expect(200);
    acme.post(STREAMS, json!({"name": "JOBS", "retention": "workqueue"}))
        .await
        .expect(201);
    assert_refused(
        acme.put("/v1/mq/stream/JOBS", json!({})).await,
        400,
        "retention",
    );
    assert_refused(
        acme.put(STREAM, json!({"subjects": ["JOBS"]})).await,
        400,
        "overlap",
    );
}

#[tokio::test]
async fn at_a_limit_the_oldest_messages_go() {
    for storage in ["file", "memory"] {
        let (_server, acme) = start().await;
        acme.orders(json!({"max_msgs": 2, "storage": storage}))
            .await;
        acme.publish_words("a1 a2 a3").await;
        assert_eq!(acme.stored().await, "a2 a3");

        let two = acme.get(STREAM).await.expect(200)["state"]["bytes"].clone();
        let base = json!({"subjects": ["orders.>"], "storage": storage});
        acme.put(STREAM, merged(base.clone(), json!({"max_bytes": two})))
            .await
            .expect(200);
        acme.publish_words("a4").await;
        assert_eq!(acme.stored().await, "a3 a4");

        acme.put(STREAM, merged(base, json!({"max_age": "100ms"})))
            .await
            .expect(200);
        until("expiry", async || acme.stored().await.is_empty()).await;
    }
}

#[tokio::test]
async fn a_purge_takes_a_filter_and_spares_the_newest() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("a1 b1 a2 b2 a3 c1").await;
    let path = format!("{STREAM}/purge");
    for bad in [json!({"filter": "a b"}), json!({"keep": -1})] {
        acme.post(&path, bad).await.expect(400);
    }
    for (body, purged, left) in [
        (json!({"filter": "nothing.>"}), 0, "a1 b1 a2 b2 a3 c1"),
        (json!({"keep": u64::MAX}), 0, "a1 b1 a2 b2 a3 c1"),
        (json!({"filter": "orders.a", "keep": 1}), 2, "b1 b2 a3 c1"),
        (json!({"filter": "*.c"}), 1, "b1 b2 a3"),
        (json!({"keep": 2}), 1, "b2 a3"),
        (json!({"filter": ""}), 2, ""),
    ] {
        assert_eq!(
            acme.post(&path, body).await.expect(200),
            json!({"purged": purged})
        );
        assert_eq!(acme.stored().await, left);
    }
    assert_eq!(acme.publish("orders.a", "").await["seq"], 7);
}

#[tokio::test]
async fn deleting_a_stream_takes_its_messages_and_consumers() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("a1").await;
    acme.consumer("c", json!({})).await;
    acme.delete(STREAM).await.expect(204);
    for (method, tail) in routes::ON_A_STREAM {
        let reply = acme
            .send(
                method,
                &format!("{STREAM}{tail}"),
                r#"{"durable_name": "c"}"#,
            )
            .await;
        assert_refused(reply, 404, "stream not found");
    }
    let state = &acme.orders(json!({})).await["state"];
    assert_has(state, json!({"messages": 0, "consumer_count": 0}));
}

#[tokio::test]
async fn streams_consumers_and_keys_outlive_a_killed_server() {
    let (mut server, acme) = start_with_orders().await;
    acme.publish_words("a1 a2 a3").await;
    acme.consumer("c", json!({})).await;
    assert_eq!(words(acme.pull("c", json!({})).await), "a1");
    acme.post("/v1/kv/b", json!({})).await.expect(201);
    acme.put("/v1/kv/b/k", json!({"value": "v"}))
        .await
        .expect(200);
    server.kill().await;
    server.start_again().await;
    assert_eq!(acme.drain("c").await, "a2 a3");
    assert_eq!(acme.get("/v1/kv/b/k").await.expect(200)["value"], "v");
}
