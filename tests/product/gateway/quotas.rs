//! Each quota refuses by name, spares other orgs, and never blocks settling or deleting.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn usage_shows_an_org_its_own_figures_and_limits() {
    let (name, target) = (unique("org"), Target::new());
    let config = format!(
        "streams = 7\ntopics = 8\n[quotas.orgs.{name}]\ndisk_bytes = '1MiB'\ntopics = 'unlimited'"
    );
    let (server, other) = start(&config).await;
    let owner = server.tenant_named(&name);
    populate(&owner, &target).await;

    let mut shown = owner.get("/v1/usage").await.expect(200);
    assert!(shown["usage"]["disk_bytes"].take().as_u64().unwrap() > 0);
    assert!(shown["usage"]["index_bytes"].take().as_u64().unwrap() > 0);
    let expected = json!({
        "disk_bytes": null, "index_bytes": null,
        "memory_bytes": 0, "streams": 1, "topics": 2, "buckets": 1,
        "consumers": 4, "triggers": 1, "schedules": 1, "parked_requests": 0,
        "nats_connections": 0,
    });
    assert_eq!((&shown["org"], &shown["usage"]), (&json!(name), &expected));
    let limits = |shown: &Value| {
        json!(
            ["disk_bytes", "streams", "topics", "requests_per_second"]
                .map(|key| &shown["limits"][key])
        )
    };
    assert_eq!(limits(&shown), json!([1 << 20, 7, null, null]));

    let shown = other.get("/v1/usage").await.expect(200);
    assert!(
        shown["usage"]
            .as_object()
            .unwrap()
            .values()
            .all(|used| used == 0)
    );
    assert_eq!(limits(&shown), json!([64_u64 << 30, 7, 8, null]));
}

#[tokio::test]
async fn counts_are_exact_and_a_repeat_or_a_delete_always_passes() {
    let target = Target::new();
    let (server, owner) =
        start("streams = 1\ntopics = 2\nbuckets = 1\nconsumers = 4\ntriggers = 1").await;
    let delivery = populate(&owner, &target).await;
    let consumer = |name| {
        owner.post(
            "/v1/mq/stream/app/consumer",
            json!({"durable_name": name, "description": SECRET}),
        )
    };
    let mut second_trigger = target.trigger_on("app");
    second_trigger["consumerGroup"] = json!("app");

    assert_over(make_stream(&owner, "more", "file").await, "streams");
    assert_over(owner.post("/v1/kv/more", json!({})).await, "buckets");
    assert_over(consumer("more").await, "consumers");
    assert_over(
        owner.put("/v1/queue/topic/app/group/more", json!({})).await,
        "consumers",
    );
    let as_new_group = json!({"topic": "app", "consumerGroup": "more"});
    assert_over(
        owner.post("/v1/queue/consume", as_new_group).await,
        "consumers",
    );
    assert_over(
        owner
            .put("/v1/queue/trigger/app", json!({"consumerGroup": "more"}))
            .await,
        "consumers",
    );
    assert_over(publish(&owner, "more", "").await, "topics");
    assert_over(consume(&owner, "more", 0).await, "topics");
    assert_over(owner.put("/v1/queue/topic/more", json!({})).await, "topics");
    let elsewhere = json!({"deadLetterTopic": "more"});
    assert_over(
        owner.put("/v1/queue/topic/app/group/app", elsewhere).await,
        "topics",
    );
    assert_over(
        owner
            .put("/v1/queue/trigger/more", second_trigger.clone())
            .await,
        "triggers",
    );

    make_stream(&owner, "app", "file").await.expect(201);
    owner.post("/v1/kv/app", json!({})).await.expect(409);
    consumer("app").await.expect(201);
    owner
        .put("/v1/queue/trigger/app", json!({"concurrency": 2}))
        .await
        .expect(200);
    populate(&server.tenant(), &target).await;

    // Dead-lettering makes its topic whatever the quota says.
    owner.delete("/v1/queue/topic/app.dlq").await.expect(204);
    publish(&owner, "more", "").await.expect(200);
    owner
        .post("/v1/queue/dead-letter", json!({"deliveryToken": delivery}))
        .await
        .expect(200);
    assert_eq!(usage(&owner).await["topics"], 3);

    for path in ["/v1/mq/stream/app", "/v1/kv/app", "/v1/queue/trigger/app"] {
        owner.delete(path).await.expect(204);
    }
    make_stream(&owner, "more", "file").await.expect(201);
    owner.post("/v1/kv/more", json!({})).await.expect(201);
    owner
        .put("/v1/queue/trigger/more", second_trigger)
        .await
        .expect(200);
}

#[tokio::test]
async fn racing_requests_neither_pass_a_quota_nor_fall_short_of_it() {
    let (_server, owner) = start("streams = 3\ntopics = 1").await;
    let names: Vec<_> = (0..16).map(|index| format!("s{index}")).collect();
    let made = join_all(names.iter().map(|name| make_stream(&owner, name, "file"))).await;
    let count = |status| made.iter().filter(|reply| reply.status == status).count();
    assert_eq!([count(201), count(429)], [3, 13]);
    for reply in join_all(names.iter().map(|name| publish(&owner, "one", name))).await {
        reply.expect(200);
    }
}

#[tokio::test]
async fn a_full_org_stores_nothing_more_but_settles_and_deletes() {
    let (server, owner) = start("disk_bytes = '1MiB'").await;
    let delivery = populate(&owner, &Target::new()).await;
    make_stream(&owner, "volatile", "memory").await.expect(201);
    let sent = join_all((0..20).map(|_| send(&owner, "app", 100_000))).await;
    assert!(sent.iter().filter(|reply| reply.status == 200).count() <= 10);
    while send(&owner, "app", 100_000).await.status == 200 {}
    assert!((1_000_000..=1 << 20).contains(&usage(&owner).await["disk_bytes"].as_u64().unwrap()));

    let large = "x".repeat(100_000);
    assert_over(send(&owner, "app", 100_000).await, "disk_bytes");
    assert_over(publish(&owner, "app", &large).await, "disk_bytes");
    let batch = json!({"topic": "app", "messages": [{"payload": large}]});
    assert_over(
        owner.post("/v1/queue/publish-batch", batch).await,
        "disk_bytes",
    );
    assert_over(
        owner.put("/v1/kv/app/app", json!({"value": large})).await,
        "disk_bytes",
    );
    send(&owner, "uncaptured", 100_000).await.expect(200);
    send(&owner, "volatile", 100_000).await.expect(200);
    publish(&server.tenant(), "app", &large).await.expect(200);

    while send(&owner, "app", 2000).await.status == 200 {}
    while send(&owner, "app", 0).await.status == 200 {}
    owner
        .post("/v1/queue/dead-letter", json!({"deliveryToken": delivery}))
        .await
        .expect(200);
    let redriven = owner
        .post("/v1/queue/redrive", json!({"topic": "app.dlq"}))
        .await;
    assert_eq!(redriven.expect(200)["moved"], 1);
    let delivery = lease(&owner, "app").await;
    owner
        .post("/v1/queue/ack", json!({"deliveryToken": delivery}))
        .await
        .expect(200);
    owner.delete("/v1/kv/app/app").await.expect(204);
    owner
        .post("/v1/mq/stream/app/purge", json!({}))
        .await
        .expect(200);
    publish(&owner, "app", &large).await.expect(200);
}

#[tokio::test]
async fn memory_has_its_own_quota_and_what_a_stream_drops_does_not_count() {
    let (_server, owner) = start("memory_bytes = 250_000\ndisk_bytes = '1MiB'").await;
    make_stream(&owner, "volatile", "memory").await.expect(201);
    owner
        .put("/v1/queue/topic/volatile", json!({"storage": "memory"}))
        .await
        .expect(200);
    let large = "x".repeat(100_000);
    send(&owner, "volatile", 100_000).await.expect(200);
    publish(&owner, "volatile", &large).await.expect(200);
    assert_over(send(&owner, "volatile", 100_000).await, "memory_bytes");
    assert_over(publish(&owner, "volatile", &large).await, "memory_bytes");

    owner
        .post("/v1/mq/stream", json!({"name": "latest", "max_msgs": 1}))
        .await
        .expect(201);
    for _ in 0..25 {
        send(&owner, "latest", 100_000).await.expect(200);
    }
}

#[tokio::test]
async fn instances_learn_what_the_others_admitted() {
    let (server, here) = start("disk_bytes = '1MiB'\nstreams = 2").await;
    let other = server.sibling().await;
    let there = here.via(&other);
    make_stream(&there, "first", "file").await.expect(201);
    make_stream(&here, "second", "file").await.expect(201);
    while send(&here, "first", 100_000).await.status == 200 {}
    send(&here, "first", 40_000).await.expect(200);

    // Small enough that this instance alone would never come near the limit.
    let refused =
        async || Some(send(&there, "first", 200).await).filter(|reply| reply.status != 200);
    assert_over(eventually("a refusal", refused).await, "disk_bytes");
    assert_over(make_stream(&there, "third", "file").await, "streams");
}

#[tokio::test]
async fn every_kind_of_wait_is_a_parked_request() {
    const PULL: &str = "/v1/mq/stream/app/consumer/app/next";
    const EVENTS: &str = "/v1/queue/topic/app/stream";
    let (server, owner) = start("parked_requests = 1").await;
    let delivery = populate(&owner, &Target::new()).await;
    let events = owner.request(Method::GET, EVENTS).send().await.unwrap();
    assert_eq!(usage(&owner).await["parked_requests"], 1);
    for reply in [
        owner.get(EVENTS).await,
        consume(&owner, "app", 1000).await,
        owner.get("/v1/queue/topic/app/message?waitMs=1000").await,
        owner.post(PULL, json!({})).await,
        owner
            .post("/v1/pubsub/request", json!({"subject": "app"}))
            .await,
    ] {
        assert_over(reply, "parked_requests");
    }
    consume(&owner, "app", 0).await.expect(200);
    owner.post(PULL, json!({"no_wait": true})).await.expect(200);
    owner
        .post("/v1/queue/ack", json!({"deliveryToken": delivery}))
        .await
        .expect(200);
    consume(&server.tenant(), "app", 1).await.expect(200);

    drop(events);
    until("the place to be free", async || {
        consume(&owner, "app", 1).await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_rate_says_when_to_retry_and_spares_settling_and_deleting() {
    let (server, owner) = start("requests_per_second = 1").await;
    let burst = async || {
        let replies = join_all((0..8).map(|_| owner.get("/v1/mq/stream"))).await;
        replies.into_iter().find(|reply| reply.status != 200)
    };
    let refusal = eventually("a refusal", burst).await;
    assert_eq!(refusal.headers["retry-after"], "1");
    assert_over(refusal, "requests_per_second");
    server.tenant().get("/v1/mq/stream").await.expect(200);
    for _ in 0..4 {
        for verb in ["ack", "nack", "extend", "dead-letter"] {
            owner
                .post(&format!("/v1/queue/{verb}"), json!({"deliveryToken": "x"}))
                .await
                .expect(404);
        }
        owner.delete("/v1/queue/topic/absent").await.expect(404);
        owner
            .post("/v1/mq/stream/absent/purge", json!({}))
            .await
            .expect(404);
    }
    until("the rate to recover", async || {
        owner.get("/v1/mq/stream").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn a_wrong_quota_stops_start_up_and_is_named() {
    for (config, named) in [
        ("[quotas]\nstream = 1", "stream"),
        ("[quotas]\nstreams = -1", "quotas.streams"),
        ("[quotas]\ndisk_bytes = '1 lot'", "quotas.disk_bytes"),
        ("[quotas]\ntriggers = 1001", "quotas.triggers"),
        ("[quotas]\nschedules = 100001", "quotas.schedules"),
        ("[quotas]\nrequests_per_second = 0", "requests_per_second"),
        ("[quotas.orgs.'a.b']\nstreams = 1", "a.b"),
        (
            "[quotas.orgs.acme]\ntopics = '1KiB'",
            "quotas.orgs.acme.topics",
        ),
    ] {
        let complaint = Server::builder().config(config).refusal().await;
        assert!(complaint.contains(named), "{complaint}");
    }
}

#[tokio::test]
async fn a_refusal_for_size_names_retention_and_the_largest_holders_that_the_token_may_see() {
    let (_server, owner) = start("disk_bytes = '1MiB'").await;
    let kibibytes = |count: usize| "x".repeat(count << 10);
    for (topic, size) in [("tiny", 1), ("a.jobs", 400), ("small", 2)] {
        publish(&owner, topic, &kibibytes(size)).await.expect(200);
    }
    make_stream(&owner, "b-log", "file").await.expect(201);
    send(&owner, "b-log", 200 << 10).await.expect(200);
    owner.post("/v1/kv/c", json!({})).await.expect(201);
    let value = json!({"value": kibibytes(100)});
    owner.put("/v1/kv/c/k", value).await.expect(200);

    let holders = async |client: &Client| {
        let refusal = publish(client, "a.jobs", &kibibytes(400)).await.expect(429);
        let detail = refusal["detail"].as_str().unwrap();
        assert!(detail.contains("lower its retentionMs"), "{detail}");
        let list = detail.split("The largest: ").skip(1);
        let named = list.flat_map(|list| list.split(", "));
        Vec::from_iter(named.map(|one| one.split(" (").next().unwrap().to_owned()))
    };
    assert_eq!(
        holders(&owner).await,
        ["topic a.jobs", "stream b-log", "bucket c"]
    );
    let within_a = narrowed(&owner, json!({"prefix": "a."})).await;
    assert_eq!(holders(&within_a).await, ["topic a.jobs"]);
    let publisher = narrowed(&owner, json!({"scopes": ["publish"]})).await;
    assert!(holders(&publisher).await.is_empty());
}
