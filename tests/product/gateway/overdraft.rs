//! What no quota refuses still has a bound.

use super::*;

const SEAM: &str = "/v1/host/sample/test/surface";
const MEBIBYTE: u64 = 1 << 20;

#[tokio::test]
async fn the_seams_namespaces_share_their_orgs_quotas() {
    let builder = Server::builder().args(["--conformance-seam"]);
    let quotas = "[quotas]\ntopics = 2\ndisk_bytes = 250_000";
    let mut server = builder.config(quotas).start().await;
    let owner = server.tenant();
    let store = async |client: &Client, namespace: &str, bytes: usize| {
        let args = json!({"topic": "t", "payload": "x".repeat(bytes)});
        let call =
            json!({"tenantId": namespace, "surface": "queueBus", "op": "publish", "args": args});
        client.post(SEAM, call).await
    };
    store(&owner, "a", 100_000).await.expect(200);
    store(&owner, "b", 100_000).await.expect(200);
    assert_over(store(&owner, "c", 0).await, "topics");
    assert_over(store(&owner, "a", 100_000).await, "disk_bytes");
    assert_eq!(used(&owner, "topics").await, 2);

    server.restart().await;
    assert_over(store(&owner.via(&server), "c", 0).await, "topics");
}

#[tokio::test]
async fn dead_letters_in_many_groups_stop_at_the_overdraft() {
    let (_server, owner) = start("disk_bytes = '3MiB'").await;
    let large = "x".repeat(2 * MEBIBYTE as usize);
    publish(&owner, "jobs", &large).await.expect(200);
    for number in 0..14 {
        let group =
            json!({"topic": "jobs", "consumerGroup": format!("g{number}"), "waitMs": 30_000});
        let mut leased = owner.post("/v1/queue/consume", group).await.expect(200);
        let delivery = json!({"deliveryToken": leased["messages"][0]["deliveryToken"].take()});
        (owner.post("/v1/queue/dead-letter", delivery).await).expect(200);
    }
    let disk = used(&owner, "disk_bytes").await;
    // The quota and the overdraft are 19 MiB, and a measurement can miss a copy that is under way.
    assert!((16 * MEBIBYTE..=21 * MEBIBYTE).contains(&disk), "{disk}");
}

#[tokio::test]
async fn markers_for_keys_without_a_value_stop_at_the_quota() {
    for quota in ["disk_bytes", "index_bytes"] {
        let (_server, owner) = start(&format!("{quota} = '32KiB'")).await;
        (owner.post("/v1/kv/app", json!({"history": 64})).await).expect(201);
        let long = "k".repeat(990);
        for number in 0..50 {
            // One key that never existed, and one that is already deleted.
            for key in [number, 0] {
                (owner.delete(&format!("/v1/kv/app/{long}{key}")).await).expect(204);
            }
        }
        let bytes = used(&owner, quota).await;
        assert!((1..=32 * 1024).contains(&bytes), "{quota}: {bytes}");
        owner.delete("/v1/kv/absent/a").await.expect(404);
    }
}

#[tokio::test]
async fn beyond_the_overdraft_a_deleted_key_loses_its_history() {
    let (server, owner) = start("disk_bytes = '1MiB'").await;
    (owner.post("/v1/kv/app", json!({"history": 64})).await).expect(201);
    for key in ["within", "beyond"] {
        (owner.put(&format!("/v1/kv/app/{key}"), json!({})).await).expect(200);
    }
    let revisions_left = async |key: &str| {
        owner.delete(&format!("/v1/kv/app/{key}")).await.expect(204);
        owner.get(&format!("/v1/kv/app/{key}")).await.expect(404);
        let history = owner.get(&format!("/v1/kv/app/{key}/history")).await;
        history.expect(200)["data"].as_array().unwrap().len()
    };
    assert_eq!(revisions_left("within").await, 2);

    // The broker port is counted but never refused.
    let jetstream = async_nats::jetstream::new(server.nats().await);
    for number in 0..20 {
        let subject = format!("$KV.t-{}-app.large{number}", owner.org);
        let sent = jetstream.publish(subject, vec![b'x'; 1_000_000].into());
        sent.await.unwrap().await.unwrap();
    }
    assert!(used(&owner, "disk_bytes").await > 17 * MEBIBYTE);
    assert_eq!(revisions_left("beyond").await, 1);
}

#[tokio::test]
async fn a_tenant_cannot_ask_for_the_disks_reserve() {
    let (_server, owner) = start("").await;
    make_stream(&owner, "app", "file").await.expect(201);
    for name in [
        "Nats-Reserve",
        "nats-reserve",
        " Nats-Reserve",
        "Nats-Reserve ",
    ] {
        let headers = json!({name: "free"});
        for (path, body) in [
            (
                "/v1/pubsub/publish",
                json!({"subject": "app", "headers": headers}),
            ),
            (
                "/v1/pubsub/request",
                json!({"subject": "app", "headers": headers}),
            ),
            (
                "/v1/queue/publish",
                json!({"topic": "app", "payload": 0, "headers": headers}),
            ),
        ] {
            owner.post(path, body).await.expect(400);
        }
    }
    let smuggled = json!({"subject": "app", "headers": {"a": "b\r\nNats-Reserve: free"}});
    owner.post("/v1/pubsub/publish", smuggled).await.expect(400);
    assert_eq!(used(&owner, "disk_bytes").await, 0);
}

#[tokio::test]
async fn beyond_the_index_overdraft_no_more_is_leased_but_leases_are_settled() {
    let builder = Server::builder().embedded();
    let server = builder
        .config("[quotas]\nindex_bytes = '64KiB'")
        .start()
        .await;
    let owner = server.tenant();
    owner.post("/v1/kv/app", json!({})).await.expect(201);
    for _ in 0..2 {
        publish(&owner, "jobs", "").await.expect(200);
    }
    let group = json!({"leaseMs": 3_600_000});
    (owner.put("/v1/queue/topic/jobs/group/default", group).await).expect(200);
    let delivery = json!({"deliveryToken": lease(&owner, "jobs").await});

    // Long keys through the broker port are the quickest way past 16 MiB.
    let (nats, long) = (server.nats().await, "k".repeat(3000));
    for number in 0..6000 {
        let subject = format!("$KV.t-{}-app.{long}{number}", owner.org);
        nats.publish(subject, "".into()).await.unwrap();
    }
    until("the keys to be stored", async || {
        used(&owner, "index_bytes").await > 17 * MEBIBYTE
    })
    .await;
    assert_over(consume(&owner, "jobs", 0).await, "index_bytes");
    owner.post("/v1/queue/ack", delivery).await.expect(200);
    owner.delete("/v1/kv/app").await.expect(204);
    lease(&owner, "jobs").await;
}
