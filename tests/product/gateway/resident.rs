//! The quotas on what an org keeps in memory, and on what a cluster reserves for it.

use super::*;

const QUOTA: u64 = 64 * 1024;

/// Sends numbered requests until one is refused, and returns how many passed.
async fn fill(quota: &str, most: u64, send: impl AsyncFn(u64) -> Reply) -> u64 {
    for number in 0..most {
        let reply = send(number).await;
        if !(200..300).contains(&reply.status) {
            assert_over(reply, quota);
            return number;
        }
    }
    panic!("{most} requests passed {quota}");
}

#[tokio::test]
async fn keys_subjects_streams_and_consumers_fill_the_index_quota() {
    let (server, _) = start("index_bytes = '64KiB'").await;
    let long = "k".repeat(200);
    for kind in ["key", "subject", "stream", "consumer", "topic"] {
        let owner = server.tenant();
        owner.post("/v1/kv/app", json!({})).await.expect(201);
        let stream = json!({"name": "app", "subjects": ["app.>"]});
        owner.post("/v1/mq/stream", stream).await.expect(201);
        let add = async |number| match kind {
            "key" => (owner.put(&format!("/v1/kv/app/{long}{number}"), json!({}))).await,
            "subject" => send(&owner, &format!("app.{long}{number}"), 0).await,
            "stream" => make_stream(&owner, &format!("s{number}"), "file").await,
            "consumer" => {
                let consumer = json!({"durable_name": format!("c{number}")});
                owner.post("/v1/mq/stream/app/consumer", consumer).await
            }
            _ => (owner.put(&format!("/v1/queue/topic/t{number}"), json!({}))).await,
        };
        fill("index_bytes", 1000, add).await;
        let index = used(&owner, "index_bytes").await;
        assert!((QUOTA * 3 / 4..=QUOTA).contains(&index), "{kind}: {index}");

        owner.delete("/v1/kv/app").await.expect(204);
        owner.delete("/v1/mq/stream/app").await.expect(204);
        make_stream(&owner, "app", "file").await.expect(201);
    }
}

#[tokio::test]
async fn a_streams_subjects_are_charged_by_the_token_on_create_and_update() {
    let (_server, owner) = start("index_bytes = '64KiB'").await;
    let deep = |number| format!("s{number}{}", ".a".repeat(100));
    let config = json!({"name": "app", "subjects": Value::from_iter((0..10).map(deep))});
    assert_over(
        owner.post("/v1/mq/stream", config.clone()).await,
        "index_bytes",
    );
    make_stream(&owner, "app", "file").await.expect(201);
    assert_over(owner.put("/v1/mq/stream/app", config).await, "index_bytes");
}

/// Only the embedded node says how many ids a stream remembers.
#[tokio::test]
async fn dedup_ids_fill_the_index_quota_and_the_backlog_can_still_be_settled() {
    let builder = Server::builder().embedded();
    let server = builder
        .config("[quotas]\nindex_bytes = '64KiB'")
        .start()
        .await;
    let owner = server.tenant();
    consume(&owner, "jobs", 0).await.expect(200);
    let batch = async |number| {
        let entry = |index| json!({"payload": 0, "dedupId": format!("{number}.{index}")});
        let body = json!({"topic": "jobs", "messages": Value::from_iter((0..20).map(entry))});
        owner.post("/v1/queue/publish-batch", body).await
    };
    fill("index_bytes", 100, batch).await;
    assert!(used(&owner, "index_bytes").await <= QUOTA);

    let all = json!({"topic": "jobs", "maxMessages": 1000});
    let leased = owner.post("/v1/queue/consume", all).await.expect(200);
    assert!(used(&owner, "index_bytes").await > QUOTA);
    for (index, verb) in ["ack", "nack", "extend", "dead-letter"].iter().enumerate() {
        let token = json!({"deliveryToken": leased["messages"][index]["deliveryToken"]});
        (owner.post(&format!("/v1/queue/{verb}"), token).await).expect(200);
    }
    lease(&owner, "jobs").await;
    publish(&server.tenant(), "jobs", "").await.expect(200);
}

#[tokio::test]
async fn small_messages_take_no_more_of_the_nodes_memory_than_the_quota() {
    let builder = Server::builder()
        .embedded()
        .args(["--max-memory", "256KiB"]);
    let server = builder
        .config("[quotas]\nmemory_bytes = '64KiB'")
        .start()
        .await;
    // Together the four may take all of the node's memory, so any excess gets a 503.
    for kind in ["empty", "subject", "id", "header"] {
        let owner = server.tenant();
        let stream = json!({"name": "app", "subjects": ["app.>"], "storage": "memory"});
        owner.post("/v1/mq/stream", stream).await.expect(201);
        let topic = json!({"storage": "memory"});
        owner.put("/v1/queue/topic/app", topic).await.expect(200);
        let add = async |number| match kind {
            "empty" => send(&owner, "app.a", 0).await,
            "subject" => send(&owner, &format!("app.{number}"), 0).await,
            "id" => {
                let body = json!({"topic": "app", "payload": 0, "dedupId": format!("{number}")});
                owner.post("/v1/queue/publish", body).await
            }
            _ => {
                let headers = json!({"a": "\u{1}".repeat(500)});
                let body = json!({"topic": "app", "payload": 0, "headers": headers});
                owner.post("/v1/queue/publish", body).await
            }
        };
        fill("memory_bytes", QUOTA / 128, add).await;
        let memory = used(&owner, "memory_bytes").await;
        assert!(
            (QUOTA * 9 / 10..=QUOTA).contains(&memory),
            "{kind}: {memory}"
        );
    }
}

#[tokio::test]
async fn what_a_cluster_reserves_for_max_bytes_counts_against_the_quota() {
    let (server, _) = start("disk_bytes = 1_000_000\nmemory_bytes = 1_000_000").await;
    for (storage, quota) in [("file", "disk_bytes"), ("memory", "memory_bytes")] {
        let owner = server.tenant();
        let config =
            |name, max_bytes| json!({"name": name, "storage": storage, "max_bytes": max_bytes});
        let create = |name, max_bytes: u64| owner.post("/v1/mq/stream", config(name, max_bytes));
        let update = |max_bytes| owner.put("/v1/mq/stream/second", config("second", max_bytes));
        create("first", 600_000).await.expect(201);
        if !on_cluster() {
            // The embedded node reserves nothing.
            create("second", 2_000_000).await.expect(201);
            assert_eq!(used(&owner, quota).await, 0);
            continue;
        }
        assert_eq!(used(&owner, quota).await, 600_000);
        assert_over(create("second", 600_000).await, quota);
        create("second", 2_000_000).await.expect(400);
        create("first", 600_000).await.expect(201);
        create("second", 100_000).await.expect(201);
        assert_over(update(500_000).await, quota);
        update(390_000).await.expect(200);

        // A reservation is the org's to use, and is charged only once.
        for _ in 0..10 {
            send(&owner, "first", 100_000).await.expect(200);
        }
        make_stream(&owner, "third", storage).await.expect(201);
        assert_over(send(&owner, "third", 100_000).await, quota);
        update(100_000).await.expect(200);
        send(&owner, "third", 100_000).await.expect(200);
    }
}
