//! What holds on every route: which exist, who may call them, and how a body is read.

use super::*;

/// Every operation beneath `/v1/mq/stream/{name}`.
pub(super) const ON_A_STREAM: [(Method, &str); 11] = [
    (Method::GET, ""),
    (Method::PUT, ""),
    (Method::POST, "/purge"),
    (Method::GET, "/message?seq=1"),
    (Method::DELETE, "/message/1"),
    (Method::GET, "/consumer"),
    (Method::POST, "/consumer"),
    (Method::GET, "/consumer/c"),
    (Method::POST, "/consumer/c/next"),
    (Method::DELETE, "/consumer/c"),
    (Method::DELETE, ""),
];

/// Every operation beneath `/v1/kv/{bucket}/{key}`.
pub(super) const ON_A_KEY: [(Method, &str); 4] = [
    (Method::GET, ""),
    (Method::GET, "/history"),
    (Method::PUT, ""),
    (Method::DELETE, ""),
];

/// Subscriptions, object stores and server telemetry have no route, and no operation has two.
const REFUSED: &str = "
    GET /v1/pubsub/subscribe
    GET /v1/pubsub/objects/b
    GET PUT DELETE /v1/pubsub/objects/b/n
    GET /v1/pubsub/varz
    GET /v1/pubsub/connz
    GET /v1/pubsub/jsz
    GET /v1/pubsub/routez
    GET /v1/pubsub/gatewayz
    GET /v1/pubsub/leafz
    GET /v1/pubsub/subsz
    POST /v1/mq/publish
    POST /v1/mq/request
    GET /v1/mq/subscribe/s
    GET /v1/mq/subjects
    GET /v1/mq/subjects/s/info
    GET POST /v1/mq/kv
    GET DELETE /v1/mq/kv/b
    GET /v1/mq/kv/b/keys
    GET /v1/mq/kv/b/watch
    GET PUT DELETE /v1/mq/kv/b/k
    GET /v1/mq/kv/b/k/history
    GET POST /v1/mq/objects
    GET DELETE /v1/mq/objects/s
    GET /v1/mq/objects/s/list
    GET PUT DELETE /v1/mq/objects/s/n
    GET /v1/mq/accounts
    GET /v1/mq/accounts/i
    GET /v1/mq/accounts/i/connections";

const ALSO_ABSENT: &str = "
    GET POST /v1/pubsub/kv/b
    GET POST /v1/pubsub/jetstream/streams
    GET POST /v1/mq/streams
    GET /v1/mq/streams/ORDERS
    POST /v1/kv/publish/x/y
    GET /healthz
    GET /readyz
    GET /metrics
    POST /v1/mq/stream/ORDERS/snapshot
    POST /v1/mq/stream/ORDERS/restore
    POST /v1/mq/stream/ORDERS/consumer/c/ack";

fn listed(table: &str) -> Vec<(Method, &str)> {
    let lines = table
        .lines()
        .filter_map(|line| line.trim().rsplit_once(' '));
    let routes = lines.flat_map(|(methods, path)| {
        methods
            .split(' ')
            .map(move |method| (method.parse().unwrap(), path))
    });
    routes.collect()
}

/// The method, the path and the description of each operation of these three surfaces.
fn operations(document: &Value) -> Vec<(Method, &str, &Value)> {
    let mut found = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            if ["pubsub", "mq", "kv"]
                .map(Value::from)
                .contains(&operation["tags"][0])
            {
                found.push((method.to_uppercase().parse().unwrap(), &**path, operation));
            }
        }
    }
    found
}

#[tokio::test]
async fn refused_routes_are_like_any_unknown_path() {
    let (server, acme) = start().await;
    assert_eq!(listed(REFUSED).len(), 38);
    let unknown = acme.get("/v1/no-such-thing").await.expect(404);
    for caller in [acme, Tenant(server.anonymous())] {
        for (method, path) in [listed(REFUSED), listed(ALSO_ABSENT)].concat() {
            assert_eq!(caller.send(method, path, "").await.json, unknown, "{path}");
        }
    }
}

#[tokio::test]
async fn a_wrong_method_is_405_before_the_token_is_read() {
    let server = Server::start().await;
    for (method, path, allowed) in [
        (Method::GET, "/v1/pubsub/publish", "POST"),
        (Method::PATCH, STREAM, "PUT"),
        (Method::PUT, "/v1/kv/bucket", "DELETE"),
        (Method::PUT, "/v1/kv/health", "GET"),
    ] {
        let reply = Tenant(server.anonymous()).send(method, path, "").await;
        assert!(reply.headers["allow"].to_str().unwrap().contains(allowed));
        reply.expect(405);
    }
}

#[tokio::test]
async fn every_documented_operation_but_health_needs_a_token_before_its_input() {
    let server = Server::start().await;
    let (nobody, acme) = (Tenant(server.anonymous()), Tenant(server.tenant()));
    let forger = Tenant(acme.0.with_token(format!("{}x", acme.0.token)));
    let document = nobody.get("/openapi.json").await.expect(200);
    let operations = operations(&document);
    assert_eq!(operations.len(), 25 + 2);
    for (method, path, operation) in operations {
        let is_open = path.ends_with("/health");
        assert_eq!(operation["security"] == json!([{}]), is_open, "{path}");
        // The braces stay in the path, where they are a malformed name.
        for caller in [&nobody, &forger] {
            let reply = caller.send(method.clone(), path, "{broken").await;
            if is_open {
                reply.expect(200);
            } else {
                assert_eq!(reply.headers["www-authenticate"], "Bearer");
                assert_eq!(reply.expect(401)["code"], "unauthenticated");
            }
        }
        let status = acme.send(method, path, "{broken").await.status;
        assert!(
            operation["responses"][status.to_string()].is_object(),
            "{path}: {status}"
        );
    }
}

#[tokio::test]
async fn the_openapi_description_is_complete() {
    let server = Server::start().await;
    let reply = Tenant(server.anonymous()).get("/openapi.json").await;
    let references = reply.text.split("\"#/components/schemas/").skip(1);
    let names: Vec<_> = references
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    assert!(names.contains(&"Problem") && names.contains(&"StreamConfig"));
    for name in names {
        assert!(
            reply.json["components"]["schemas"][name].is_object(),
            "{name}"
        );
    }
    let mut ids = std::collections::HashSet::new();
    for item in reply.json["paths"].as_object().unwrap().values() {
        for operation in item.as_object().unwrap().values() {
            assert!(ids.insert(&operation["operationId"]), "{operation}");
        }
    }
    let receipt = &reply.json["components"]["schemas"]["Receipt"];
    assert_eq!(receipt["required"], json!(["ok"]));
}

#[tokio::test]
async fn health_needs_no_token() {
    let server = Server::start().await;
    let nobody = Tenant(server.anonymous());
    for service in ["pubsub", "kv"] {
        let health = nobody
            .get(&format!("/v1/{service}/health"))
            .await
            .expect(200);
        assert_eq!(health, json!({"service": service, "status": "ok"}));
    }
    let health = nobody.get("/v1/mq/health").await.expect(200);
    assert_fields(&health, "status version uptime");
    assert_eq!(health["status"], "ok");
    assert!(health["version"].as_str().unwrap().starts_with("2."));
    let uptime = health["uptime"].as_str().unwrap();
    assert!(uptime.ends_with('s') && !uptime.contains('.'), "{uptime}");
}

#[tokio::test]
async fn a_body_is_accepted_in_its_common_variants() {
    let (_server, acme) = start_with_orders().await;
    for body in [
        "\u{feff}{\"subject\": \"orders.a\"}",
        "\r\n {\r\n\t\"subject\": \"orders.a\"\r\n}\r\n",
        r#"{"subject": "orders.a", "data": null, "headers": null}"#,
        r#"{"subject": "orders.a", "data": "", "headers": {}, "unknown": [{"x": 1}], "timeoutMs": "n/a"}"#,
    ] {
        let request = acme
            .0
            .request(Method::POST, "/v1/pubsub/publish")
            .body(body);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        assert_eq!(Reply::of(request).await.expect(200)["stream"], "ORDERS");
    }
}

#[tokio::test]
async fn a_bad_body_is_refused_with_its_cause_and_changes_nothing() {
    let (_server, acme) = start_with_orders().await;
    let deep = format!(
        r#"{{"subject": "orders.a", "data": {}"#,
        "[".repeat(100_000)
    );
    let bodies: [(&[u8], &str); 13] = [
        (b"", "subject"),
        (b"{", "not valid JSON"),
        (br#"{"subject": "orders.a"} {}"#, "not valid JSON"),
        (br#"["orders.a", "", {}]"#, "one JSON object"),
        (b"null", "one JSON object"),
        (b"subject=orders.a", "one JSON object"),
        (b"{\"subject\": \"orders.a\", \"other\": \"\xff\"}", "UTF-8"),
        (br#"{"subject": 7}"#, "subject"),
        (
            br#"{"subject": "orders.a", "subject": "orders.b"}"#,
            "subject",
        ),
        (br#"{"subject": "orders.a", "data": {"a": 1}}"#, "data"),
        (br#"{"subject": "orders.a", "data": "\ud800"}"#, "data"),
        (
            br#"{"subject": "orders.a", "headers": {"Tag": ["a"]}}"#,
            "headers.Tag",
        ),
        (deep.as_bytes(), "data"),
    ];
    for (body, cause) in bodies {
        let reply = acme
            .send(Method::POST, "/v1/pubsub/publish", body.to_vec())
            .await;
        assert_refused(reply, 400, cause);
    }
    let wordy = json!({"subject": "a", "timeoutMs": "x".repeat(100_000)});
    let reply = acme.post("/v1/pubsub/request", wordy).await;
    assert!(reply.text.len() < 1000);
    assert_refused(reply, 400, "timeoutMs");
    assert_eq!(acme.publish("orders.a", "").await["seq"], 1);
}

#[tokio::test]
async fn a_body_may_be_16_mib_and_no_more() {
    let (_server, acme) = start().await;
    let mut body = br#"{"subject": "a"}"#.to_vec();
    body.resize(16 << 20, b' ');
    acme.send(Method::POST, "/v1/pubsub/publish", body.clone())
        .await
        .expect(200);
    for size in [(16 << 20) + 1, 24 << 20] {
        body.resize(size, b' ');
        let reply = acme
            .send(Method::POST, "/v1/pubsub/publish", body.clone())
            .await;
        assert_refused(reply, 413, "16 MiB");
    }
}
