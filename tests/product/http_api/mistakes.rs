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
    let in_the_query = acme.post("/v1/token?scopes=consume", json!({})).await;
    assert_names(in_the_query, &["query"]);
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
