//! The boundary on every route in `/openapi.json`. A route that is missing below fails the test.

use std::collections::BTreeSet;

use super::*;

/// Method, path and the narrowest scope. `list` shows only what lies within a prefix, `whole` is
/// closed to a token with one, and `any` names nothing. The other routes name something.
const ROUTES: &str = "
    GET /v1/pubsub/health open
    POST /v1/pubsub/publish publish
    POST /v1/pubsub/request publish
    GET /v1/mq/health open
    GET /v1/mq/info read list
    GET /v1/mq/stream read list
    POST /v1/mq/stream admin
    GET /v1/mq/stream/{name} read
    PUT /v1/mq/stream/{name} admin
    DELETE /v1/mq/stream/{name} admin
    POST /v1/mq/stream/{name}/purge admin
    GET /v1/mq/stream/{name}/message read
    DELETE /v1/mq/stream/{name}/message/{seq} admin
    GET /v1/mq/stream/{stream}/consumer read
    POST /v1/mq/stream/{stream}/consumer admin
    GET /v1/mq/stream/{stream}/consumer/{name} read
    DELETE /v1/mq/stream/{stream}/consumer/{name} admin
    POST /v1/mq/stream/{stream}/consumer/{name}/next consume
    GET /v1/kv/health open
    GET /v1/kv read list
    GET /v1/kv/{bucket} read
    POST /v1/kv/{bucket} admin
    DELETE /v1/kv/{bucket} admin
    PUT /v1/kv/{bucket}/{key} publish
    GET /v1/kv/{bucket}/{key} read
    DELETE /v1/kv/{bucket}/{key} admin
    GET /v1/kv/{bucket}/{key}/history read
    POST /v1/queue/publish publish
    POST /v1/queue/publish-batch publish
    POST /v1/queue/consume consume
    POST /v1/queue/ack consume
    POST /v1/queue/ack-batch consume
    POST /v1/queue/nack consume
    POST /v1/queue/extend consume
    POST /v1/queue/dead-letter consume
    POST /v1/queue/redrive admin
    POST /v1/queue/discard admin
    GET /v1/queue/topic read list
    GET /v1/queue/topic/{topic} read
    PUT /v1/queue/topic/{topic} admin
    DELETE /v1/queue/topic/{topic} admin
    GET /v1/queue/topic/{topic}/group/{group} read
    PUT /v1/queue/topic/{topic}/group/{group} admin
    DELETE /v1/queue/topic/{topic}/group/{group} admin
    POST /v1/queue/topic/{topic}/group/{group}/seek admin
    GET /v1/queue/topic/{topic}/group/{group}/failing read
    POST /v1/queue/topic/{topic}/group/{group}/retry admin
    GET /v1/queue/topic/{topic}/dead-letters read
    GET /v1/queue/topic/{topic}/message/{messageId} read
    DELETE /v1/queue/topic/{topic}/message/{messageId} admin
    GET /v1/queue/topic/{topic}/message read
    GET /v1/queue/topic/{topic}/stream read
    GET /v1/queue/trigger admin list
    GET /v1/queue/trigger/{name} admin
    PUT /v1/queue/trigger/{name} admin
    DELETE /v1/queue/trigger/{name} admin
    GET /v1/queue/trigger/{name}/attempts admin
    POST /v1/queue/trigger/{name}/rotate-secret admin
    GET /v1/queue/schedule read list
    GET /v1/queue/schedule/{name} read
    PUT /v1/queue/schedule/{name} admin
    DELETE /v1/queue/schedule/{name} admin
    POST /v1/queue/schedule/{name}/run admin
    GET /v1/queue/backend read any
    GET /v1/endpoints any any
    GET /v1/token any any
    POST /v1/token any any
    GET /v1/usage read whole
    GET /.well-known/openwop open";

const OPERATOR_ROUTES: [(Method, &str); 4] = [
    (Method::GET, "/v1/operator/orgs"),
    (Method::GET, "/v1/operator/orgs/nobody"),
    (Method::PUT, "/v1/operator/orgs/nobody"),
    (Method::POST, "/v1/operator/reload"),
];

struct Route {
    method: Method,
    pattern: &'static str,
    scope: &'static str,
    names: &'static str,
}

impl Route {
    fn all() -> impl Iterator<Item = Self> {
        ROUTES.trim().lines().map(|line| {
            let mut words = line.split_whitespace();
            let mut word = || words.next().unwrap_or("named");
            Self {
                method: word().parse().unwrap(),
                pattern: word(),
                scope: word(),
                names: word(),
            }
        })
    }

    /// A well-formed call on what [`populate`] made. The status of a batch is that of its one entry.
    async fn call(&self, caller: &Client, delivery: &Value) -> (u16, String) {
        let fill = |segment| match segment {
            "{seq}" => "1",
            "{group}" => "default",
            "{messageId}" => delivery["messageId"].as_str().unwrap(),
            "{topic}" if self.pattern.ends_with("/dead-letters") => "app.dlq",
            _ if segment.starts_with('{') => "app",
            _ => segment,
        };
        let path = self
            .pattern
            .split('/')
            .map(fill)
            .collect::<Vec<_>>()
            .join("/");
        let body = match path.rsplit_once("/v1/").map_or("", |(_, rest)| rest) {
            "pubsub/publish" | "pubsub/request" => {
                json!({"subject": "app", "data": "", "timeoutMs": 1})
            }
            "mq/stream" => json!({"name": "app"}),
            "mq/stream/app/consumer" => json!({"durable_name": "new"}),
            "queue/publish" => json!({"topic": "app", "payload": 1}),
            "queue/publish-batch" => json!({"topic": "app", "messages": [{"payload": 1}]}),
            "queue/consume" => json!({"topic": "app", "consumerGroup": "new"}),
            "queue/ack" | "queue/nack" | "queue/extend" | "queue/dead-letter" => {
                json!({"deliveryToken": delivery["deliveryToken"]})
            }
            "queue/ack-batch" => json!({"deliveryTokens": [delivery["deliveryToken"]]}),
            "queue/redrive" | "queue/discard" => json!({"topic": "app.dlq"}),
            "queue/topic/app/group/default/seek" => json!({"to": "end"}),
            _ => json!({}),
        };
        let request = caller.request(self.method.clone(), &format!("{path}?seq=1"));
        let answer = request.json(&body).send().await.unwrap();
        let status = answer.status().as_u16();
        if answer
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind == "text/event-stream")
        {
            return (status, String::new());
        }
        let text = answer.text().await.unwrap();
        let json: Value = serde_json::from_str(&text).unwrap_or_default();
        let entry = json["results"][0]["error"]["status"].as_u64();
        (entry.map_or(status, |status| status as u16), text)
    }

    /// What the owner gets: nobody answers the request, and the bucket is there already.
    fn succeeded(&self, status: u16) -> bool {
        match (self.method.as_str(), self.pattern) {
            ("POST", "/v1/pubsub/request") => status == 408,
            ("POST", "/v1/kv/{bucket}") => status == 409,
            _ => (200..300).contains(&status),
        }
    }
}

/// All that the owner can see of what it holds, less the one figure that moves by itself.
async fn holdings(owner: &Client) -> Vec<Value> {
    let paths = [
        "/v1/mq/stream",
        "/v1/mq/stream/app/consumer",
        "/v1/kv/app/app/history",
        "/v1/queue/trigger",
    ];
    let mut seen = Vec::new();
    for path in paths {
        seen.push(owner.get(path).await.expect(200));
    }
    let mut topics = owner.get("/v1/queue/topic").await.expect(200);
    for topic in topics["topics"].as_array_mut().unwrap() {
        for group in topic["groups"].as_array_mut().unwrap() {
            group["oldestAgeMs"].take();
        }
    }
    seen.push(topics);
    seen.push(owner.get("/v1/queue/schedule").await.expect(200));
    seen
}

#[tokio::test]
async fn every_route_keeps_out_strangers_other_orgs_and_narrow_tokens() {
    let (server, target) = (with_triggers().start().await, Target::new());
    let nobody = server.anonymous();
    let document = nobody.get("/openapi.json").await.expect(200);
    let mut described = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys();
        described.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    let name = |route: &Route| format!("{} {}", route.method, route.pattern);
    let listed: BTreeSet<_> = Route::all().map(|route| name(&route)).collect();
    let unmatched: Vec<_> = described.symmetric_difference(&listed).collect();
    assert!(
        unmatched.is_empty(),
        "ROUTES and /openapi.json differ in {unmatched:?}"
    );

    for route in Route::all() {
        let name = name(&route);
        if route.scope == "open" {
            assert_eq!(route.call(&nobody, &Value::Null).await.0, 200, "{name}");
            continue;
        }
        let owner = server.tenant();
        let token = populate(&owner, &target).await;
        let stored = owner.get("/v1/queue/topic/app/message").await.expect(200);
        let id = &stored["messages"][0]["messageId"];
        let delivery = &json!({"deliveryToken": token, "messageId": id});
        // A cluster's consumers count a message some time after its publish is answered.
        let before = eventually("the consumers to count their message", async || {
            let seen = holdings(&owner).await;
            let counts = [
                &seen[1]["consumers"][0]["num_pending"],
                &seen[4]["topics"][0]["groups"][0]["backlog"],
                &seen[4]["topics"][0]["groups"][1]["inFlight"],
            ];
            counts.iter().all(|count| **count == 1).then_some(seen)
        })
        .await;

        assert_eq!(route.call(&nobody, delivery).await.0, 401, "{name}");
        let operator = server.operator();
        let (status, text) = route
            .call(&nobody.with_token(&operator.token), delivery)
            .await;
        assert_eq!(status, 403, "{name}: {text}");
        for on_ops_port in [operator.with_token(&owner.token), operator] {
            assert_eq!(route.call(&on_ops_port, delivery).await.0, 404, "{name}");
        }

        server.set_suspended(&owner.org, true).await;
        let (status, text) = route.call(&owner, delivery).await;
        assert!(
            status == 403 && text.contains(r#""code":"suspended""#),
            "{name}: {text}"
        );
        server.set_suspended(&owner.org, false).await;

        // Its org's name starts with the owner's, which no decoding may take for the same.
        let neighbour = server.tenant_named(&format!("{}-app", owner.org));
        let (status, text) = route.call(&neighbour, delivery).await;
        assert!(
            status < 500 && !text.contains(SECRET),
            "{name}: {status} {text}"
        );
        if route.method == Method::DELETE || route.method == Method::GET && route.names == "named" {
            assert_eq!(status, 404, "{name}");
        }

        let too_narrow: &[&[&str]] = match route.scope {
            "read" => &[&["publish"]],
            "publish" => &[&["read"], &["consume"]],
            "consume" => &[&["read"], &["publish"]],
            "admin" => &[
                &["read"],
                &["publish"],
                &["consume"],
                &["publish", "consume"],
            ],
            _ => &[],
        };
        for scopes in too_narrow {
            let narrow = narrowed(&owner, json!({"scopes": scopes})).await;
            assert_eq!(
                route.call(&narrow, delivery).await.0,
                403,
                "{name} {scopes:?}"
            );
        }

        let elsewhere = narrowed(&owner, json!({"prefix": "app2"})).await;
        let (status, text) = route.call(&elsewhere, delivery).await;
        match route.names {
            "list" => assert!(
                text.contains(r#""total":0"#) || text.contains(r#""streams":0"#),
                "{name}: {text}"
            ),
            "any" => assert_eq!(status, 200, "{name}"),
            _ => assert_eq!(status, 403, "{name}: {text}"),
        }
        assert_eq!(holdings(&owner).await, before, "{name}");

        // The narrowest token that suffices succeeds, so it was the token that the others lacked.
        let scope = route.scope.replace("any", "publish");
        let prefix = (route.names != "whole").then_some("ap");
        let enough = narrowed(&owner, json!({"scopes": [scope], "prefix": prefix})).await;
        let (status, text) = route.call(&enough, delivery).await;
        assert!(route.succeeded(status), "{name}: {status} {text}");
    }
}

#[tokio::test]
async fn only_the_operators_token_reaches_the_operators_routes_and_only_on_the_ops_port() {
    let server = Server::start().await;
    let printed = run(&server, &["token", "--operator"]).await;
    let operator = server.operator().with_token(printed);
    let tenant = server.tenant_named("operator");
    let minted = narrowed(&tenant, json!({"scopes": ["admin"]})).await;
    let revoked = server.operator();
    run(&server, &["token", "revoke", &revoked.token]).await;
    until("the revocation", async || {
        revoked.get("/v1/operator/orgs/nobody").await.status == 401
    })
    .await;
    let foreign = Server::embedded().await.operator();
    for (method, path) in OPERATOR_ROUTES {
        let call =
            async |caller: &Client| Reply::of(caller.request(method.clone(), path)).await.status;
        for (token, status) in [
            ("", 401),
            (&revoked.token, 401),
            (&foreign.token, 401),
            (&tenant.token, 403),
            (&minted.token, 403),
            (&operator.token, 200),
        ] {
            assert_eq!(
                call(&operator.with_token(token)).await,
                status,
                "{method} {path}"
            );
            assert_eq!(
                call(&tenant.with_token(token)).await,
                404,
                "{method} {path}"
            );
        }
    }
}

#[tokio::test]
async fn a_prefix_covers_the_names_inside_settings_too() {
    let (server, target) = (with_triggers().start().await, Target::new());
    let owner = server.tenant();
    populate(&owner, &target).await;
    let customer = narrowed(&owner, json!({"prefix": "mine"})).await;

    let stream = |subjects| json!({"name": "mine", "subjects": subjects});
    customer
        .post("/v1/mq/stream", stream(json!(["mine.>"])))
        .await
        .expect(201);
    for subjects in [json!([">"]), json!(["*.x"]), json!(["mine.a", "other"])] {
        customer
            .post("/v1/mq/stream", stream(subjects.clone()))
            .await
            .expect(403);
        customer
            .put("/v1/mq/stream/mine", stream(subjects))
            .await
            .expect(403);
    }
    let group = "/v1/queue/topic/mine/group/default";
    customer
        .put(group, json!({"deadLetterTopic": "app"}))
        .await
        .expect(403);
    customer
        .put(group, json!({"deadLetterTopic": "mine.dead"}))
        .await
        .expect(200);

    let (own, others) = ("/v1/queue/trigger/own", "/v1/queue/trigger/app");
    customer
        .put(own, target.trigger_on("app"))
        .await
        .expect(403);
    customer
        .put(own, target.trigger_on("mine"))
        .await
        .expect(200);
    customer.put(own, json!({"topic": "app"})).await.expect(403);
    customer
        .put(others, json!({"topic": "mine"}))
        .await
        .expect(403);
    let list = customer.get("/v1/queue/trigger").await.expect(200);
    assert_eq!(
        (&list["total"], &list["triggers"][0]["name"]),
        (&json!(1), &json!("own"))
    );
}
