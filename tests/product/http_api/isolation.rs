//! Every known way out of a namespace, tried through the tenant routes.

use async_nats::jetstream::stream::Config;

use super::*;

/// Orgs `a` and `a-b`, whose physical names are as close as two orgs' can be.
async fn neighbours() -> (Server, Tenant, Tenant) {
    let server = Server::start().await;
    let name = unique("a");
    let a = Tenant(server.tenant_named(&name));
    let a_b = Tenant(server.tenant_named(&format!("{name}-b")));
    (server, a, a_b)
}

/// A call of the JetStream API on the broker port, which shows what the bus really holds.
async fn inspect(server: &Server, operation: String) -> Value {
    let nats = server.nats().await;
    let reply = nats
        .request(format!("$JS.API.{operation}"), "".into())
        .await;
    serde_json::from_slice(&reply.unwrap().payload).unwrap()
}

async fn create_on_the_broker_port(server: &Server, name: String, subjects: Vec<String>) {
    let config = Config {
        name,
        subjects,
        ..Default::default()
    };
    let jetstream = async_nats::jetstream::new(server.nats().await);
    jetstream.create_stream(config).await.unwrap();
}

#[tokio::test]
async fn orgs_a_and_a_b_see_nothing_of_each_other() {
    let (_server, a, a_b) = neighbours().await;
    a_b.post("/v1/mq/stream", json!({"name": "c", "subjects": [">"]}))
        .await
        .expect(201);
    a_b.post("/v1/mq/stream/c/consumer", json!({"durable_name": "c"}))
        .await
        .expect(201);
    a_b.publish("secret", "theirs").await;
    a_b.post("/v1/kv/c", json!({})).await.expect(201);
    a_b.put("/v1/kv/c/k", json!({"value": "theirs"}))
        .await
        .expect(200);

    assert_eq!(
        a.get("/v1/mq/stream").await.expect(200),
        json!({"streams": [], "total": 0})
    );
    assert_eq!(a.get("/v1/mq/info").await.expect(200)["streams"], 0);
    let never_existed = a.get("/v1/mq/stream/nothing").await.expect(404);
    for name in ["c", "b-c", &a_b.physical_stream("c")] {
        for (method, tail) in routes::ON_A_STREAM {
            let path = format!("/v1/mq/stream/{name}{tail}");
            assert_eq!(
                a.send(method, &path, r#"{"durable_name": "c"}"#).await.json,
                never_existed
            );
        }
        for (method, tail) in routes::ON_A_KEY {
            a.send(method, &format!("/v1/kv/{name}/k{tail}"), "")
                .await
                .expect(404);
        }
        a.delete(&format!("/v1/kv/{name}")).await.expect(404);
    }

    // Neither the name nor the subjects are taken, and a conflict would have revealed the other org.
    a.post("/v1/mq/stream", json!({"name": "b-c", "subjects": [">"]}))
        .await
        .expect(201);
    a.post("/v1/kv/c", json!({})).await.expect(201);
    assert_eq!(
        a.publish("secret", "ours").await,
        json!({"ok": true, "stream": "b-c", "seq": 1})
    );
    for (tenant, name, data) in [(&a, "b-c", "ours"), (&a_b, "c", "theirs")] {
        let list = tenant.get("/v1/mq/stream").await.expect(200);
        assert_eq!(column(&list["streams"], "name"), json!([name]));
        let path = format!("/v1/mq/stream/{name}/message?next_by_subject=%3E");
        assert_eq!(words(tenant.get(&path).await), data);
    }
    assert_eq!(a_b.get("/v1/kv/c/k").await.expect(200)["value"], "theirs");
}

#[tokio::test]
async fn a_dash_in_a_buckets_name_reaches_no_other_org() {
    let (server, a, a_b) = neighbours().await;
    a_b.post("/v1/kv/c", json!({})).await.expect(201);
    kv::set(&a_b, "/v1/kv/c/theirs", "").await;
    a.get("/v1/kv/b-c").await.expect(404);
    let none = json!({"buckets": [], "total": 0});
    assert_eq!(a.get("/v1/kv").await.expect(200), none);

    a.post("/v1/kv/b-c", json!({})).await.expect(201);
    let first = json!({"value": "", "revision": 0});
    a.put("/v1/kv/b-c/ours", first).await.expect(200);
    a.delete("/v1/kv/b-c/theirs?revision=1").await.expect(412);
    for (tenant, name, key) in [(&a, "b-c", "ours"), (&a_b, "c", "theirs")] {
        let list = tenant.get("/v1/kv").await.expect(200);
        assert_eq!(column(&list["buckets"], "bucket"), json!([name]));
        let keys = tenant.get(&format!("/v1/kv/{name}")).await.expect(200);
        assert_eq!(keys, json!({"keys": [key]}));
    }
    for physical in ["b~c", "b-c"] {
        let operation = format!("STREAM.INFO.KV_{}", a.physical_stream(physical));
        assert_eq!(inspect(&server, operation).await["state"]["messages"], 1);
    }
    a.delete("/v1/kv/b-c").await.expect(204);
    a_b.get("/v1/kv/c/theirs").await.expect(200);
}

#[tokio::test]
async fn orgs_that_differ_in_case_are_two_orgs() {
    let server = Server::start().await;
    let name = unique("case");
    let lower = Tenant(server.tenant_named(&name));
    let upper = Tenant(server.tenant_named(&name.to_uppercase()));
    lower.orders(json!({})).await;
    upper.get(STREAM).await.expect(404);
    assert_eq!(upper.publish("orders.a", "").await, json!({"ok": true}));
}

#[tokio::test]
async fn nothing_in_a_request_selects_the_org() {
    let (_server, a, a_b) = neighbours().await;
    a_b.orders(json!({})).await;
    let other = &a_b.0.org;
    let body =
        json!({"subject": "orders.a", "data": "", "org": other, "owner": other, "tenantId": other});
    let request =
        a.0.request(Method::POST, &format!("/v1/pubsub/publish?org={other}"));
    let request = request
        .header("X-Org-Id", other)
        .header("X-User-Id", other)
        .json(&body);
    assert_eq!(Reply::of(request).await.expect(200), json!({"ok": true}));
    assert_eq!(a_b.stored().await, "");
}

#[tokio::test]
async fn a_subject_that_looks_physical_stays_in_the_callers_namespace() {
    let (server, a, _) = neighbours().await;
    let victim = Tenant(server.tenant());
    victim.orders(json!({})).await;
    victim.post("/v1/kv/b", json!({})).await.expect(201);
    let nats = server.nats().await;
    let _responder = victim.listen(&nats, "orders.a").await;
    let subjects = [
        victim.physical("orders.a"),
        format!("$JS.API.STREAM.DELETE.{}", victim.physical_stream("ORDERS")),
        format!("$KV.{}.k", victim.physical_stream("b")),
        "$JS.API.STREAM.NAMES".into(),
        "$JS.API.INFO".into(),
        "$SYS.REQ.ACCOUNT.PING.CONNZ".into(),
        "$SRV.PING".into(),
        "event.signup".into(),
    ];
    for subject in &subjects {
        a.post("/v1/pubsub/request", json!({"subject": subject}))
            .await
            .expect(404);
    }
    a.orders(json!({"subjects": [">"]})).await;
    for subject in &subjects {
        a.publish(subject, "mine").await;
    }
    let stored = a.read("next_by_subject=%3E").await.expect(200);
    assert_eq!(column(&stored["messages"], "subject"), json!(subjects));
    assert_eq!(victim.stored().await, "");
    victim.get("/v1/kv/b/k").await.expect(404);
}

#[tokio::test]
async fn the_root_is_added_once_and_stripped_once() {
    let (server, acme) = start().await;
    acme.orders(json!({"subjects": [">"]})).await;
    let rooted = acme.physical("x");
    acme.publish(&rooted, "").await;
    // This answer rightly holds the org's name, since the caller wrote it.
    let read = acme
        .0
        .get(&format!("{STREAM}/message?seq=1"))
        .await
        .expect(200);
    assert_eq!(read["messages"][0]["subject"], rooted);
    let operation = format!("STREAM.INFO.{}", acme.physical_stream("ORDERS"));
    assert_eq!(
        inspect(&server, operation).await["config"]["subjects"],
        json!([acme.physical(">")])
    );
}

#[tokio::test]
async fn subjects_and_filters_capture_only_the_orgs_own() {
    let (server, a, _) = neighbours().await;
    let victim = Tenant(server.tenant());
    let theirs = victim.physical(">");
    a.orders(json!({"subjects": [theirs, "$KV.>", "$JS.EVENT.>", "event.>", "orders.>"]}))
        .await;
    a.consumer("c", json!({"filter_subject": theirs})).await;
    victim.orders(json!({})).await;
    victim.publish_words("a1").await;
    victim.post("/v1/kv/b", json!({})).await.expect(201);
    victim
        .put("/v1/kv/b/k", json!({"value": "v"}))
        .await
        .expect(200);

    assert_eq!(a.get(STREAM).await.expect(200)["state"]["messages"], 0);
    assert_eq!(a.drain("c").await, "");
    assert_eq!(
        words(a.read(&format!("next_by_subject={theirs}")).await),
        ""
    );
    a.read(&format!("last_by_subject={theirs}"))
        .await
        .expect(404);
    let purged = a
        .post(&format!("{STREAM}/purge"), json!({"filter": theirs}))
        .await;
    assert_eq!(purged.expect(200)["purged"], 0);
    assert_eq!(victim.stored().await, "a1");
}

#[tokio::test]
async fn a_malformed_or_control_header_is_refused() {
    let (_server, acme) = start_with_orders().await;
    acme.publish_words("kept").await;
    let reserved = "Nats-Trace-Dest Nats-Trace-Only Nats-Trace-Hop Nats-Trace-Origin-Account \
        Nats-Expected-Last-Subject-Sequence-Subject Nats-Rollup Nats-TTL Nats-Schedule \
        Nats-Schedule-Target Nats-Schedule-Source Nats-Schedule-Rollup Nats-Schedule-TTL \
        Nats-Schedule-Time-Zone Nats-Schedule-Next Nats-Scheduler Nats-Batch-Id Nats-Incr \
        Nats-Counter-Sources Nats-Required-Api-Level Nats-Marker-Reason Nats-Stream Nats-Subject \
        Nats-Sequence Nats-Time-Stamp Nats-Stream-Source Nats-Request-Info Nats-Service-Error \
        Nats-Not-Invented-Yet nats-msg-id NATS-ROLLUP KV-Operation kv-operation Status Description";
    let malformed_names = [
        "",
        "a b",
        "a:b",
        " Nats-Rollup",
        "a\r\nNats-Rollup",
        "é",
        "a\0",
        "(a)",
    ];
    let names = reserved
        .split(' ')
        .chain(malformed_names)
        .map(|name| (name, "all"));
    let values = ["a\r\nNats-Rollup: all", "a\nb", "a\rb", "a\0b"].map(|value| ("Tag", value));
    let streams = [
        ("Nats-Expected-Stream", "a.b"),
        ("Nats-Msg-Id", "a\r\nNats-Rollup: all"),
    ];
    for (name, value) in names.chain(values).chain(streams) {
        for path in ["/v1/pubsub/publish", "/v1/pubsub/request"] {
            let body = json!({"subject": "orders.a", "headers": {name: value}});
            assert_refused(acme.post(path, body).await, 400, "headers");
        }
    }
    let harmless = json!({"X-Nats-Rollup": "all", "Note": "Nats-Rollup: all", "status": "paid"});
    acme.publish_with("orders.a", "added", harmless)
        .await
        .expect(200);
    assert_eq!(acme.stored().await, "kept added");
}

#[tokio::test]
async fn an_expected_stream_is_mapped_in_and_hidden_on_the_way_out() {
    let (_server, a, a_b) = neighbours().await;
    a.orders(json!({})).await;
    a_b.orders(json!({})).await;
    a.consumer("c", json!({})).await;
    let probe = async |name: &str| {
        let headers = json!({"Nats-Expected-Stream": name});
        a.publish_with("orders.a", "", headers).await.expect(400)
    };
    for name in [
        "b-ORDERS",
        &a_b.physical_stream("ORDERS"),
        &a.physical_stream("ORDERS"),
    ] {
        assert_eq!(probe(name).await, probe("NOTHING").await);
    }
    let headers = json!({"Nats-Expected-Stream": "ORDERS", "Nats-Msg-Id": "7"});
    a.publish_with("orders.a", "", headers).await.expect(200);
    for reply in [a.read("seq=1").await, a.pull("c", json!({})).await] {
        assert_eq!(
            reply.expect(200)["messages"][0]["headers"],
            json!({"Nats-Msg-Id": ["7"]})
        );
    }
}

#[tokio::test]
async fn a_platform_stream_on_a_tenants_subject_is_neither_shown_nor_controlled() {
    let (server, a, a_b) = neighbours().await;
    let subjects = vec![a.physical("audit.>"), a_b.physical("audit.>")];
    let name = format!("AUDIT{}", a.0.org);
    create_on_the_broker_port(&server, name.clone(), subjects).await;
    assert_eq!(a.publish("audit.x", "").await, json!({"ok": true}));
    for name in [
        "Nats-Msg-Id",
        "Nats-Expected-Last-Sequence",
        "Nats-Expected-Last-Msg-Id",
    ] {
        let reply = a_b.publish_with("audit.x", "", json!({name: "0"})).await;
        assert_refused(reply, 400, "a stream of this org");
    }
    let request = json!({"subject": "audit.x", "timeoutMs": 1000});
    a.post("/v1/pubsub/request", request).await.expect(408);
    assert_eq!(a.get("/v1/mq/stream").await.expect(200)["total"], 0);
    a.get(&format!("/v1/mq/stream/{name}")).await.expect(404);
}

#[tokio::test]
async fn subjects_outside_the_root_stay_hidden_even_in_the_orgs_stream() {
    let (server, acme) = start().await;
    let outside = unique("platform");
    let subjects = vec![outside.clone(), acme.physical("orders.>")];
    create_on_the_broker_port(&server, acme.physical_stream("ORDERS"), subjects).await;
    let jetstream = async_nats::jetstream::new(server.nats().await);
    let stored = async || {
        jetstream
            .publish(outside.clone(), "secret".into())
            .await
            .ok()?
            .await
            .ok()
    };
    eventually("the platform's publish", stored).await;
    acme.publish_words("a1").await;
    acme.consumer("c", json!({})).await;
    assert_eq!(
        acme.get(STREAM).await.expect(200)["config"]["subjects"],
        json!(["orders.>"])
    );
    acme.read("seq=1").await.expect(404);
    assert_eq!(acme.stored().await, "a1");
    assert_eq!(acme.drain("c").await, "a1");
}

#[tokio::test]
async fn settings_outside_the_allow_list_never_reach_the_bus() {
    let (server, a, a_b) = neighbours().await;
    let theirs = json!({"name": a_b.physical_stream("ORDERS"), "external": {"api": "$JS.x.API"}});
    let outward = json!({"src": ">", "dest": a_b.physical(">")});
    let stream_extras = json!({
        "mirror": theirs, "sources": [theirs], "republish": outward, "subject_transform": outward,
        "placement": {"tags": ["x"]}, "duplicate_window": 1_000_000_000, "first_seq": 9,
        "no_ack": true, "persist_mode": "async", "metadata": {"_nats.req.level": "9"},
        "allow_rollup_hdrs": true, "allow_msg_ttl": true, "allow_msg_schedules": true,
    });
    let consumer_extras = json!({
        "name": "other", "deliver_subject": a_b.physical("orders.a"), "deliver_group": "g",
        "filter_subjects": [a_b.physical(">")], "direct": true, "sourcing": true,
        "sample_freq": "100%", "mem_storage": true, "max_waiting": 1_000_000, "num_replicas": 2,
    });
    a.orders(stream_extras.clone()).await;
    let update = merged(json!({"subjects": ["orders.>"]}), stream_extras.clone());
    a.put(STREAM, update).await.expect(200);
    a.consumer("c", consumer_extras.clone()).await;

    let stream = a.physical_stream("ORDERS");
    for (operation, extras) in [
        (format!("STREAM.INFO.{stream}"), stream_extras),
        (format!("CONSUMER.INFO.{stream}.c"), consumer_extras),
    ] {
        let config = &inspect(&server, operation).await["config"];
        assert!(config.is_object());
        for (field, value) in extras.as_object().unwrap() {
            let is_unset =
                matches!(value, Value::Object(_) | Value::Array(_)) && field != "metadata";
            assert!(
                &config[field] != value && (!is_unset || config[field].is_null()),
                "{field}"
            );
        }
    }
    for greedy in [-1, i64::MAX] {
        let consumer = a
            .consumer("greedy", json!({"max_ack_pending": greedy}))
            .await;
        assert_eq!(consumer["config"]["max_ack_pending"], 100_000);
    }
}

#[tokio::test]
async fn the_reply_subject_is_the_servers_own_choice() {
    let (server, a, a_b) = neighbours().await;
    let nats = server.nats().await;
    let mut requests = a.listen(&nats, "ask").await;
    let target = a_b.physical("orders.a");
    let body = json!({"subject": "ask", "data": "", "reply": target, "replyTo": target, "timeoutMs": 1000});
    a.post("/v1/pubsub/request", body).await.expect(408);
    let reply = within("the request", requests.next())
        .await
        .unwrap()
        .reply
        .unwrap();
    assert!(reply.starts_with("_INBOX."), "{reply}");
}

#[tokio::test]
async fn buckets_and_streams_have_separate_namespaces() {
    let (_server, acme) = start().await;
    acme.post("/v1/kv/ORDERS", json!({})).await.expect(201);
    acme.put("/v1/kv/ORDERS/k", json!({"value": "v"}))
        .await
        .expect(200);
    assert_eq!(acme.get("/v1/mq/stream").await.expect(200)["total"], 0);
    for name in [
        "ORDERS",
        "KV_ORDERS",
        &format!("KV_{}", acme.physical_stream("ORDERS")),
    ] {
        acme.delete(&format!("/v1/mq/stream/{name}"))
            .await
            .expect(404);
    }
    acme.orders(json!({"subjects": [">"]})).await;
    let key = format!("$KV.{}.k", acme.physical_stream("ORDERS"));
    assert_eq!(acme.publish(&key, "overwritten").await["stream"], "ORDERS");
    assert_eq!(acme.get("/v1/kv/ORDERS/k").await.expect(200)["value"], "v");
    acme.delete("/v1/kv/ORDERS").await.expect(204);
    assert_eq!(acme.get(STREAM).await.expect(200)["state"]["messages"], 1);
}

#[tokio::test]
#[ignore = "needs nats-server; run by scripts/interop"]
async fn reserving_more_than_the_bus_has_is_the_callers_mistake() {
    let cluster = NatsCluster::start().await;
    let single = NatsServer::start("").await;
    for (seeds, replicas) in [(cluster.seeds(), 3), (single.url.clone(), 1)] {
        let server = Server::builder().on_bus(&seeds, replicas).start().await;
        for storage in ["file", "memory"] {
            let config = json!({"name": "GREEDY", "storage": storage, "max_bytes": 1_u64 << 60});
            let reply = Tenant(server.tenant()).post("/v1/mq/stream", config).await;
            assert_refused(reply, 400, "max_bytes");
        }
    }
}
