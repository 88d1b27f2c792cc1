//! A request that was plainly meant otherwise is refused, and changes nothing.

use super::*;

#[track_caller]
fn assert_names(reply: Reply, words: &[&str]) {
    let detail = reply.expect(400)["detail"].to_string();
    assert!(words.iter().all(|word| detail.contains(word)), "{detail}");
}

#[tokio::test]
async fn a_token_is_never_wider_than_was_asked() {
    let (_server, acme) = start_with_orders().await;
    for (asked, unknown) in [
        (json!({"scopes": ["consume"], "prefx": "a_"}), "prefx"),
        (json!({"permissions": ["consume"]}), "permissions"),
        (json!({"scopes": ["consume"], "expiresIn": 60}), "expiresIn"),
    ] {
        assert_names(acme.post("/v1/token", asked).await, &[unknown]);
    }
    for query in [
        "scopes=consume",
        "scopes[]=consume",
        "expires_in=60",
        "ttl=",
        "Permissions=read",
    ] {
        let reply = acme.post(&format!("/v1/token?{query}"), json!({})).await;
        assert_names(reply, &["query", "body"]);
    }
    let minted = acme
        .post("/v1/token?trace=1", json!({"scope": ["consume"]}))
        .await;
    assert_eq!(minted.expect(200)["scopes"], json!(["consume"]));
}

#[tokio::test]
async fn no_field_of_any_body_is_ignored_in_the_query() {
    let (_server, acme) = start_with_orders().await;
    let document = acme.0.get("/openapi.json").await.expect(200);
    let mut checked = 0;
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let Some(body) = operation.get("requestBody").map(Value::to_string) else {
                continue;
            };
            let (_, reference) = body.split_once("#/components/schemas/").unwrap();
            let schema = &document["components"]["schemas"][reference.split('"').next().unwrap()];
            let method = Method::from_bytes(method.to_uppercase().as_bytes()).unwrap();
            for field in schema["properties"].as_object().unwrap().keys() {
                let route = format!("{}?{field}=1", path.replace(['{', '}'], ""));
                let reply = acme.send(method.clone(), &route, "").await;
                assert_names(reply, &[field, "belongs in the JSON body"]);
                checked += 1;
            }
        }
    }
    assert!(checked > 60, "{checked}");

    let message = json!({"topic": "t", "payload": 1});
    for (query, field) in [("delay_ms=5", "delayMs"), ("headers[a]=b", "headers")] {
        let route = format!("/v1/queue/publish?{query}");
        assert_names(acme.post(&route, message.clone()).await, &[field, "body"]);
    }
    acme.get("/v1/queue/topic/t").await.expect(404);
    let traced = acme.post("/v1/queue/publish?trace=1", message).await;
    traced.expect(200);
}

#[tokio::test]
async fn a_purge_of_everything_takes_nothing_unknown() {
    let (_server, acme) = start_with_orders().await;
    let purge = async |query: &str, body: Value| {
        let route = format!("/v1/mq/stream/ORDERS/purge{query}");
        acme.post(&route, body).await
    };
    acme.publish_words("a1 b1 b2 b3 b4").await;
    for (query, body, named) in [
        ("?filter=orders.a", json!({}), "filter"),
        ("?keep=1", json!({}), "keep"),
        ("?subject=orders.a", json!({}), "subject"),
        ("", json!({"keep": 0, "subject": "orders.a"}), "subject"),
        ("", json!({"filter": "", "subject": "orders.a"}), "subject"),
        ("", json!({"filter": ">", "seq": 2}), "seq"),
    ] {
        assert_names(purge(query, body).await, &[named, "body"]);
    }
    for (query, body, purged) in [
        ("?trace=1", json!({"filter": "orders.a", "note": 1}), 1),
        ("", json!({"keep": 3, "note": 1}), 1),
        ("", json!({"filter": "", "keep": 0}), 3),
    ] {
        assert_eq!(purge(query, body).await.expect(200)["purged"], purged);
    }
}

#[tokio::test]
async fn an_answer_sent_back_does_not_reset_the_settings_in_its_config() {
    let (_server, acme) = start().await;
    let route = "/v1/mq/stream/ORDERS";
    let stream = acme.orders(json!({"max_msgs": 5})).await;
    let consumer = acme.consumer("c", json!({"max_deliver": 2})).await;
    let config = &stream["config"];
    for body in [
        stream.clone(),
        json!({"config": config}),
        merged(stream.clone(), json!({"max_age": "1h"})),
    ] {
        assert_names(acme.put(route, body).await, &["contents of config"]);
    }
    for (route, body) in [
        (
            "/v1/mq/stream",
            merged(stream.clone(), json!({"name": "B"})),
        ),
        (CONSUMERS, consumer.clone()),
        (CONSUMERS, merged(consumer, json!({"durable_name": "d"}))),
        ("/v1/kv/b", json!({"config": {"ttl": 5}})),
    ] {
        assert_names(acme.post(route, body).await, &["contents of config"]);
    }
    assert_eq!(acme.get(route).await.expect(200)["config"], *config);

    // None of these loses a setting.
    for extra in [
        json!({}),
        stream.clone(),
        json!({"config": {"owner": "me"}}),
        json!({"config": "prod"}),
        json!({"config": null}),
    ] {
        let updated = acme.put(route, merged(config.clone(), extra)).await;
        assert_eq!(updated.expect(200)["config"], *config);
    }
}

#[tokio::test]
async fn an_absent_value_or_message_is_an_empty_one() {
    let (_server, acme) = start_with_orders().await;
    acme.post("/v1/kv/b", json!({})).await.expect(201);
    for body in ["", "{}", r#"{"value": null}"#] {
        let key = "/v1/kv/b/k";
        acme.put(key, json!({"value": "old"})).await.expect(200);
        acme.send(Method::PUT, key, body).await.expect(200);
        assert_eq!(acme.get(key).await.expect(200)["value"], "");
    }
    let message = json!({"subject": "orders.a"});
    acme.post("/v1/pubsub/publish", message).await.expect(200);
    let read = acme.get("/v1/mq/stream/ORDERS/message?seq=1").await;
    assert_eq!(read.expect(200)["messages"][0]["data"], "");
}

#[tokio::test]
async fn an_unknown_field_does_not_stand_in_for_the_main_one() {
    let (_server, acme) = start_with_orders().await;
    let (key, purge) = ("/v1/kv/b/k", "/v1/mq/stream/ORDERS/purge");
    acme.post("/v1/kv/b", json!({})).await.expect(201);
    let (value, message) = (
        json!({"value": "kept", "x": 1}),
        json!({"subject": "orders.a"}),
    );
    acme.put(key, value).await.expect(200);
    acme.post("/v1/pubsub/publish", message).await.expect(200);

    for body in [json!({"theme": "dark"}), json!({"value": null, "theme": 1})] {
        assert_names(acme.put(key, body).await, &["value", "theme"]);
    }
    for route in ["/v1/pubsub/publish", "/v1/pubsub/request"] {
        let body = json!({"subject": "orders.a", "payload": "hello"});
        assert_names(acme.post(route, body).await, &["data", "payload"]);
    }
    let body = json!({"subject": "orders.b"});
    assert_names(acme.post(purge, body).await, &["filter", "subject"]);

    assert_eq!(acme.get(key).await.expect(200)["value"], "kept");
    assert_eq!(acme.post(purge, json!({})).await.expect(200)["purged"], 1);
}

#[tokio::test]
async fn a_misspelt_field_or_parameter_is_refused_and_any_other_is_ignored() {
    let (_server, acme) = start_with_orders().await;
    let consumers = "/v1/mq/stream/ORDERS/consumer";
    let consumer = json!({"durable_name": "c", "backoff": [1]});
    acme.post(consumers, consumer).await.expect(201);
    for (route, mut body, given, known) in [
        ("/v1/mq/stream", json!({"name": "S"}), "maxAge", "max_age"),
        (
            "/v1/mq/stream",
            json!({"name": "S"}),
            "max-msgs",
            "max_msgs",
        ),
        (
            consumers,
            json!({"durable_name": "d"}),
            "AckWait",
            "ack_wait",
        ),
        (
            &format!("{consumers}/c/next"),
            json!({}),
            "noWait",
            "no_wait",
        ),
        (
            "/v1/mq/stream/ORDERS/purge",
            json!({"keep": 0}),
            "Filter",
            "filter",
        ),
        ("/v1/kv/b", json!({"a": 1}), "max_value", "maxValue"),
        (
            "/v1/pubsub/publish",
            json!({"subject": "a", "data": ""}),
            "Headers",
            "headers",
        ),
        (
            "/v1/pubsub/request",
            json!({"subject": "a", "data": ""}),
            "timeout_ms",
            "timeoutMs",
        ),
    ] {
        body[given] = json!("1h");
        assert_names(acme.post(route, body).await, &[given, known]);
    }
    for (route, given, known) in [
        ("/v1/mq/stream", "Limit", "limit"),
        (
            "/v1/mq/stream/ORDERS/message",
            "lastBySubject",
            "last_by_subject",
        ),
        ("/v1/queue/topic/jobs/message", "wait_ms", "waitMs"),
        (
            "/v1/queue/topic/jobs/stream",
            "from_beginning",
            "fromBeginning",
        ),
    ] {
        let reply = acme.get(&format!("{route}?{given}=1")).await;
        assert_names(reply, &[given, known]);
    }
    let listed = acme.get("/v1/mq/stream?cache=1").await.expect(200);
    assert_eq!(listed["total"], 1);
}

#[tokio::test]
async fn a_compressed_body_is_refused_by_name() {
    let (_server, acme) = start_with_orders().await;
    let send = |route, encoding, body: &'static [u8]| {
        let request = acme.0.request(Method::POST, route).body(body);
        Reply::of(request.header("content-encoding", encoding))
    };
    for route in ["/v1/pubsub/publish", "/v1/queue/publish"] {
        let reply = send(route, "gzip", b"\x1f\x8b\x08\0").await;
        assert_eq!(reply.headers["accept-encoding"], "identity");
        assert_eq!(reply.expect(415)["code"], "unsupported_encoding");
    }
    for encoding in ["identity", "UTF-8"] {
        let reply = send("/v1/pubsub/publish", encoding, br#"{"subject": "a"}"#);
        reply.await.expect(200);
    }
}
