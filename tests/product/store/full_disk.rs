//! Everything that settles, frees or protects works on a disk that a topic has filled.

use std::net::TcpListener;

use super::*;

const HOUR_MS: u64 = 3_600_000;
const JOBS: &str = "/v1/queue/topic/jobs";

async fn queue(tenant: &Client, operation: &str, body: Value) -> Reply {
    tenant.post(&format!("/v1/queue/{operation}"), body).await
}

async fn send(tenant: &Client, topic: &str, size: usize) -> Reply {
    let body = json!({"topic": topic, "payload": "-".repeat(size)});
    queue(tenant, "publish", body).await
}

async fn lease(tenant: &Client, topic: &str) -> Value {
    let body = json!({"topic": topic, "waitMs": 30_000});
    let delivery = queue(tenant, "consume", body).await.expect(200)["messages"][0].take();
    assert!(delivery.is_object(), "nothing to lease in {topic}");
    delivery
}

async fn settle(tenant: &Client, operation: &str, delivery: &Value) {
    let body = json!({"deliveryToken": delivery["deliveryToken"]});
    queue(tenant, operation, body).await.expect(200);
}

/// Publishes to the topic `filler` until even an empty message is refused.
async fn fill(tenant: &Client) {
    for size in [200_000, 10_000, 500, 0] {
        for count in 0.. {
            assert!(count < 10_000, "the disk does not fill");
            let reply = send(tenant, "filler", size).await;
            if reply.status != 200 {
                reply.expect(503);
                break;
            }
        }
    }
}

/// One of everything that can be deleted, all called `spare`.
async fn create_spares(tenant: &Client, webhook: &TcpListener) {
    tenant
        .post("/v1/mq/stream", json!({"name": "spare"}))
        .await
        .expect(201);
    let consumer = json!({"durable_name": "spare"});
    tenant
        .post("/v1/mq/stream/spare/consumer", consumer)
        .await
        .expect(201);
    publish(tenant, "spare", "data").await;
    tenant.post("/v1/kv/spare", json!({})).await.expect(201);
    tenant
        .put("/v1/kv/spare/spare", json!({"value": "data"}))
        .await
        .expect(200);
    send(tenant, "spare", 1).await.expect(200);
    tenant
        .put("/v1/queue/topic/spare/group/spare", json!({}))
        .await
        .expect(200);
    let url = format!("http://{}/", webhook.local_addr().unwrap());
    let trigger =
        json!({"topic": "spare", "target": {"kind": "webhook", "url": url}, "paused": true});
    tenant
        .put("/v1/queue/trigger/spare", trigger)
        .await
        .expect(200);
}

async fn settles_frees_and_recovers(restarts: bool) {
    let args = ["--max-disk", "32MiB", "--allow-target", "127.0.0.1/32"];
    let mut server = Server::builder().embedded().args(args).start().await;
    let webhook = TcpListener::bind("127.0.0.1:0").unwrap();
    let [filler, tenant, deleted, revoked] = [(); 4].map(|()| server.tenant());
    create_spares(&tenant, &webhook).await;
    create_spares(&deleted, &webhook).await;
    for topic in ["jobs", "brief"] {
        let path = format!("/v1/queue/topic/{topic}");
        tenant
            .put(&path, json!({"retentionMs": 1}))
            .await
            .expect(200);
        let settings = json!({"leaseMs": HOUR_MS});
        tenant
            .put(&format!("{path}/group/default"), settings)
            .await
            .expect(200);
    }
    for topic in ["jobs", "jobs", "jobs", "jobs", "brief"] {
        send(&tenant, topic, 100).await.expect(200);
    }
    let held = lease(&tenant, "jobs").await;

    fill(&filler).await;
    if restarts {
        server.kill().await;
        server.start_again().await;
    }
    // Maintenance gives a little back now and then, so each step fills the disk again.
    for operation in ["extend", "nack"] {
        fill(&filler).await;
        settle(&tenant, operation, &held).await;
    }
    fill(&filler).await;
    let mut leased = Vec::new();
    while leased
        .last()
        .is_none_or(|last: &Value| last["deliveryCount"] != 2)
    {
        leased.push(lease(&tenant, "jobs").await);
    }
    settle(&tenant, "ack", &leased.pop().unwrap()).await;
    leased.push(lease(&tenant, "jobs").await);
    fill(&filler).await;
    settle(&tenant, "dead-letter", &leased[0]).await;
    assert_eq!(
        tenant.get(&format!("{JOBS}.dlq")).await.expect(200)["messages"],
        1
    );
    fill(&filler).await;
    let seek = format!("{JOBS}/group/default/seek");
    tenant.post(&seek, json!({"to": "end"})).await.expect(200);

    fill(&filler).await;
    settle(&tenant, "ack", &lease(&tenant, "brief").await).await;
    until("retention to remove the settled message", async || {
        fill(&filler).await;
        tenant.get("/v1/queue/topic/brief").await.expect(200)["messages"] == 0
    })
    .await;

    for path in [
        "queue/trigger/spare",
        "queue/topic/spare/group/spare",
        "queue/topic/spare",
        "kv/spare/spare",
        "kv/spare",
        "mq/stream/spare/message/1",
        "mq/stream/spare/consumer/spare",
        "mq/stream/spare",
    ] {
        fill(&filler).await;
        let reply = tenant.delete(&format!("/v1/{path}")).await;
        assert_eq!(reply.status, 204, "{path}");
        let gone = match path {
            "kv/spare" => "kv/spare/spare/history",
            "mq/stream/spare/message/1" => "mq/stream/spare/message?seq=1",
            path => path,
        };
        tenant.get(&format!("/v1/{gone}")).await.expect(404);
    }

    fill(&filler).await;
    succeeds(server.directory(), &["token", "revoke", &revoked.token]).await;
    until("the token to be refused", async || {
        revoked.get("/v1/usage").await.status == 401
    })
    .await;
    fill(&filler).await;
    let report = succeeds(server.directory(), &["org", "delete", &deleted.org]).await;
    assert_says(&report, "streams=1 buckets=1 topics=1 triggers=1");

    fill(&filler).await;
    let files = fs::read_dir(server.directory().join(STORE)).unwrap();
    let size: u64 = files
        .filter_map(|file| Some(file.ok()?.metadata().ok()?.len()))
        .sum();
    assert!((20 << 20..32 << 20).contains(&size), "{size}");
    filler.delete("/v1/queue/topic/filler").await.expect(204);
    for _ in 0..16 {
        until("space to come back", async || {
            send(&tenant, "jobs", 1 << 20).await.status == 200
        })
        .await;
    }
    server.ops_get("/healthz").await.expect(200);
}

#[tokio::test]
async fn a_full_disk_settles_frees_and_recovers() {
    settles_frees_and_recovers(false).await;
}

#[tokio::test]
async fn so_does_one_that_the_server_starts_on() {
    settles_frees_and_recovers(true).await;
}

#[tokio::test]
async fn an_org_that_uses_up_the_reserve_does_not_stop_anothers_settling() {
    let server = (Server::builder().embedded().args(["--max-disk", "16MiB"]))
        .start()
        .await;
    let [noisy, quiet] = [(); 2].map(|()| server.tenant());
    let batch = json!({"topic": "jobs", "messages": vec![json!({"payload": 0}); 1000]});
    queue(&noisy, "publish-batch", batch).await.expect(200);
    let settings = json!({"leaseMs": HOUR_MS});
    let mut held = Vec::new();
    for (tenant, count) in [(&noisy, 1000), (&quiet, 2)] {
        let group = format!("{JOBS}/group/default");
        tenant.put(&group, settings.clone()).await.expect(200);
        for _ in 0..2 {
            send(tenant, "jobs", 1).await.expect(200);
        }
        let body = json!({"topic": "jobs", "maxMessages": count});
        held.push(queue(tenant, "consume", body).await.expect(200)["messages"].take());
    }
    fill(&noisy).await;
    // The record of a dead letter holds its reason.
    let mut refusals = 0;
    for delivery in held[0].as_array().unwrap() {
        for size in [4000, 0] {
            let reason = "-".repeat(size + 1);
            let body = json!({"deliveryToken": delivery["deliveryToken"], "reason": reason});
            match queue(&noisy, "dead-letter", body).await.status {
                200 => break,
                _ => refusals += usize::from(size == 0),
            }
        }
    }
    assert!(refusals > 0, "the reserve was not used up");
    settle(&quiet, "nack", &held[1][0]).await;
    settle(&quiet, "dead-letter", &held[1][1]).await;
    let group = format!("{JOBS}/group/second");
    quiet.put(&group, json!({})).await.expect(200);
}

#[tokio::test]
async fn delayed_messages_fall_due_in_a_memory_that_they_fill() {
    let server = (Server::builder().embedded().args(["--max-memory", "1MiB"]))
        .start()
        .await;
    let tenant = server.tenant();
    let settings = json!({"storage": "memory"});
    tenant.put(JOBS, settings).await.expect(200);
    let body = json!({"topic": "jobs", "payload": "-".repeat(100_000), "delayMs": 3000});
    let mut sent = 0;
    while queue(&tenant, "publish", body.clone()).await.status == 200 {
        sent += 1;
        assert!(sent < 100, "the memory does not fill");
    }
    assert!(sent > 0);
    for _ in 0..sent {
        settle(&tenant, "ack", &lease(&tenant, "jobs").await).await;
    }
}

#[tokio::test]
async fn a_size_limit_too_small_for_a_reserve_is_refused() {
    let builder = Server::builder().embedded().args(["--max-disk", "1MiB"]);
    assert_says(&builder.refusal().await, "at least 16 MiB");
}
