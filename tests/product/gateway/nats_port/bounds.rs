//! Quotas and limits: each refuses in the way that clients survive, and disturbs nobody else.

use super::*;

async fn login_outcome(server: &Server, tenant: &Client) -> Option<Frame> {
    let mut client = RawNats::dial(server).await;
    client.log_in(&tenant.token, json!({})).await;
    client.send("PING\r\n").await;
    client.next().await
}

#[tokio::test]
async fn an_org_has_only_so_many_connections() {
    let (server, acme) = start_with("[quotas]\nnats_connections = 2").await;
    let held = [
        RawNats::connect(&server, &acme).await,
        RawNats::connect(&server, &acme).await,
    ];
    let refusal = Frame::Error("maximum account active connections exceeded".into());
    assert_eq!(login_outcome(&server, &acme).await, Some(refusal));
    assert_eq!(used(&acme, "nats_connections").await, 2);
    assert!(
        server
            .ops_get("/metrics")
            .await
            .text
            .contains("nats_connections 2\n")
    );
    RawNats::connect(&server, &server.tenant()).await;
    drop(held);
    until("a free place", async || {
        login_outcome(&server, &acme).await == Some(Frame::Pong)
    })
    .await;
}

#[tokio::test]
async fn connections_count_with_the_apis_and_twice_on_a_cluster() {
    let (server, acme) = start_with("max_connections = 4\n[quotas]\nnats_connections = 9").await;
    let mut held = Vec::new();
    for _ in 0..if on_cluster() { 2 } else { 4 } {
        held.push(RawNats::connect(&server, &acme).await);
    }
    let refusal = Frame::Error("maximum connections exceeded".into());
    assert_eq!(login_outcome(&server, &acme).await, Some(refusal));
    acme.get("/v1/mq/info").await.expect(503);
}

#[tokio::test]
async fn a_full_org_is_refused_in_receipts_and_can_still_talk_and_delete() {
    let (server, acme) = start_with("[quotas]\ndisk_bytes = 100000\nmemory_bytes = 50000").await;
    let (mut client, body) = (RawNats::connect(&server, &acme).await, "x".repeat(10_000));
    add_stream(&mut client, "s", json!({})).await;
    add_bucket(&mut client, "b").await;
    let mut in_memory = bucket_config("m");
    in_memory["storage"] = json!("memory");
    client.api("STREAM.CREATE.KV_m", in_memory).await;
    store(&mut client, "$KV.b.k", &[], "value").await;
    for (stem, room) in [("$KV.m.k", 4), ("s.k", 9)] {
        // All are sent before any receipt is read.
        for index in 0..30 {
            client.ask(&format!("{stem}{index}"), &[], &body).await;
        }
        let mut codes = Vec::new();
        for _ in 0..30 {
            codes.push(client.answer().await.json()["error"]["err_code"].as_u64());
        }
        assert_eq!(
            codes.iter().filter(|code| code.is_none()).count(),
            room,
            "{codes:?}"
        );
        assert!(
            codes.iter().flatten().all(|code| *code == 10002),
            "{codes:?}"
        );
    }
    assert_over(
        acme.put("/v1/kv/m/more", json!({"value": body})).await,
        "memory_bytes",
    );
    client.publish("s.unanswered", &[], &body).await;
    assert_eq!(client.flush().await, [denied("Publish", "s.unanswered")]);
    client.listen("live", 1).await;
    client.publish("live", &[], &body.repeat(20)).await;
    assert_eq!(client.hear().await.text.len(), 200_000);
    store(&mut client, "$KV.b.k", &["KV-Operation: DEL"], "").await;
    client.api("STREAM.PURGE.s", json!(null)).await;
    store(&mut client, "s.again", &[], &body).await;
}

#[tokio::test]
async fn streams_buckets_and_consumers_have_their_quotas_and_abandoned_watches_go_away() {
    let (server, acme) = start_with("[quotas]\nstreams = 1\nbuckets = 1\nconsumers = 5").await;
    let mut client = RawNats::connect(&server, &acme).await;
    for _ in 0..2 {
        add_stream(&mut client, "s", json!({})).await;
        add_bucket(&mut client, "b").await;
    }
    assert_eq!(
        client
            .refusal("STREAM.CREATE.t", json!({"name": "t"}))
            .await,
        [400, 10027]
    );
    assert_eq!(
        client
            .refusal("STREAM.CREATE.OBJ_o", object_store_config("o"))
            .await,
        [400, 10027]
    );
    let mut watchers = Vec::new();
    for index in 0..5 {
        let (mut watcher, subject) = (
            RawNats::connect(&server, &acme).await,
            format!("_INBOX.watch{index}"),
        );
        watcher.listen(&subject, 1).await;
        let config = json!({"deliver_subject": subject, "inactive_threshold": 1_000_000_000});
        watcher
            .api(
                "CONSUMER.CREATE.KV_b",
                json!({"stream_name": "KV_b", "config": config}),
            )
            .await;
        watchers.push(watcher);
    }
    let (operation, body) = consumer("s", "c", json!({}));
    assert_eq!(client.refusal(&operation, body.clone()).await, [400, 10026]);
    drop(watchers);
    until("the watches to go", async || {
        client.api("CONSUMER.NAMES.KV_b", json!(null)).await["total"] == 0
    })
    .await;
    until("their places to be free", async || {
        client.try_api(&operation, body.clone()).await["error"].is_null()
    })
    .await;
}

#[tokio::test]
async fn over_its_rate_a_client_is_read_more_slowly_and_loses_nothing() {
    let (server, acme) = start_with("[quotas]\nrequests_per_second = 50").await;
    let (mut client, began) = (
        RawNats::connect(&server, &acme).await,
        std::time::Instant::now(),
    );
    client.listen("a", 1).await;
    client.send("PUB a 0\r\n\r\n".repeat(100)).await;
    assert_eq!(client.flush().await.len(), 100);
    assert!(began.elapsed().as_millis() >= 950);
}

#[tokio::test]
async fn subscriptions_and_queue_groups_are_bounded() {
    let (server, acme, mut client) = connected().await;
    let lines = |count: u64, line: fn(u64) -> String| String::from_iter((1..=count).map(line));
    client
        .send(lines(1000, |index| format!("SUB a.* g{index} {index}\r\n")))
        .await;
    let mut second = RawNats::connect(&server, &acme).await;
    client.publish("a.b", &[], "").await;
    assert_eq!(client.flush().await.len(), 1000);
    second.send("SUB b g1 1\r\nSUB b one-more 2\r\n").await;
    let refusal = r#"Permissions Violation for Subscription to "b" using queue "one-more""#;
    assert_eq!(second.flush().await, [Frame::Error(refusal.into())]);

    // Each connection has one for its requests, and a long subject counts twice.
    client
        .send(lines(8998, |index| {
            format!("SUB c.{index}.* {}\r\n", index + 1000)
        }))
        .await;
    client
        .send("SUB a.b.c.d.e.f.g.h.i 10001\r\nSUB last 10002\r\nSUB too.many 10003\r\nUNSUB 1\r\n")
        .await;
    assert_eq!(
        client.flush().await,
        [
            denied("Subscription", "a.b.c.d.e.f.g.h.i"),
            denied("Subscription", "too.many")
        ]
    );
    client.listen("too.many", 10003).await;
}

#[tokio::test]
async fn a_batch_of_direct_gets_ends_early_and_says_what_is_left() {
    let (_server, _, mut client) = connected().await;
    add_stream(&mut client, "s", json!({})).await;
    client.send("PUB s.small 0\r\n\r\n".repeat(4100)).await;
    for _ in 0..7 {
        store(&mut client, "s.large", &[], &"x".repeat(1 << 20)).await;
    }
    for (subject, sent, left) in [("s.small", 4096, "4"), ("s.large", 4, "3")] {
        let request = json!({"batch": 1_000_000, "next_by_subj": subject}).to_string();
        client.ask("$JS.API.DIRECT.GET.s", &[], &request).await;
        for _ in 0..sent {
            assert_eq!(client.answer().await.header("Nats-Subject"), Some(subject));
        }
        let end = client.answer().await;
        assert_eq!(
            (end.status(), end.header("Nats-Num-Pending")),
            ("204 EOB", Some(left))
        );
    }
}

#[tokio::test]
async fn input_that_cannot_be_framed_or_is_too_large_ends_only_its_own_connection() {
    let (server, acme, mut bystander) = connected().await;
    add_stream(&mut bystander, "s", json!({})).await;
    let largest = bystander.info["max_payload"].as_u64().unwrap() as usize;
    for (sent, text) in [
        ("nonsense\r\n".to_owned(), "Unknown Protocol Operation"),
        ("PUB a 1\r\nxx\r\n".to_owned(), "Unknown Protocol Operation"),
        (
            format!("PUB a {}\r\n", largest + 1),
            "Maximum Payload Violation",
        ),
        (
            format!("SUB {} 1\r\n", "a".repeat(5000)),
            "maximum control line exceeded",
        ),
    ] {
        let mut client = RawNats::connect(&server, &acme).await;
        client.send(format!("PUB s.before 0\r\n\r\n{sent}")).await;
        assert_eq!(client.rest().await, [Frame::Error(text.into())]);
    }
    until("what came before to be stored", async || {
        bystander.api("STREAM.INFO.s", json!(null)).await["state"]["messages"] == 4
    })
    .await;
    // The limit leaves room for the usual mapping, and is applied again after it.
    let condition = "Nats-Expected-Stream: s";
    store(
        &mut bystander,
        "s.a",
        &[condition],
        &"x".repeat(largest - condition.len() - 14),
    )
    .await;
    let growing = vec![condition; 100];
    let body = "x".repeat(largest - 100 * (condition.len() + 2) - 12);
    assert_eq!(
        not_stored(&mut bystander, "s.a", &growing, &body).await,
        [400, 10054]
    );
    assert_eq!(
        bystander
            .refusal("STREAM.CREATE.t", json!({"name": "t", "description": body}))
            .await,
        BAD_REQUEST
    );
}

#[tokio::test]
async fn a_reader_that_has_stopped_is_cut_off_and_holds_up_no_publisher_or_other_reader() {
    let (server, acme, mut stopped) = connected().await;
    let mut reading = RawNats::connect(&server, &acme).await;
    let (other, body) = (server.tenant(), "x".repeat(1 << 20));
    stopped.listen("a", 1).await;
    reading.listen("a", 1).await;
    for _ in 0..100 {
        reading.publish("a", &[], &body).await;
        assert_eq!(reading.hear().await.text.len(), body.len());
        send(&other, "a", 1).await.expect(200);
    }
    until("the reader to be cut off", async || {
        used(&acme, "nats_connections").await == 1
    })
    .await;
    let rest = stopped.rest().await;
    assert!(rest.len() < 64 && rest.iter().all(|frame| matches!(frame, Frame::Message(_))));
}

#[tokio::test]
async fn a_reader_that_takes_no_byte_for_ten_seconds_is_cut_off_however_little_waits() {
    let (server, acme, mut stopped) = connected().await;
    stopped.listen("a", 1).await;
    let mut publisher = RawNats::connect(&server, &acme).await;
    for _ in 0..30 {
        publisher.publish("a", &[], &"x".repeat(1 << 20)).await;
    }
    until("the reader to be cut off", async || {
        used(&acme, "nats_connections").await == 1
    })
    .await;
}

#[tokio::test]
async fn one_message_to_many_stopped_readers_takes_no_more_than_the_orgs_budget() {
    let (server, acme, mut publisher) = connected().await;
    let mut stopped = Vec::new();
    for _ in 0..150 {
        stopped.push(RawNats::connect(&server, &acme).await);
        stopped.last_mut().unwrap().listen("a", 1).await;
    }
    for _ in 0..3 {
        publisher.publish("a", &[], &"x".repeat(8_000_000)).await;
    }
    until("most to be cut off", async || {
        // Until they are, the readers hold the budget that this answer needs too.
        let reply = acme.get("/v1/usage").await;
        reply.status != 429
            && reply.expect(200)["usage"]["nats_connections"]
                .as_u64()
                .unwrap()
                < 40
    })
    .await;
    if cfg!(target_os = "linux") {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
        let peak = status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap();
        assert!(peak.parse::<u64>().unwrap() < 800 << 10, "{peak} KiB");
    }
}
