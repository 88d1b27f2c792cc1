//! Buckets, keys and their history.

use super::*;

pub(super) const BUCKET: &str = "/v1/kv/settings";
pub(super) const KEY: &str = "/v1/kv/settings/theme";

pub(super) async fn start_with_bucket(settings: Value) -> (Server, Tenant) {
    let (server, acme) = start().await;
    acme.post(BUCKET, settings).await.expect(201);
    (server, acme)
}

pub(super) async fn set(acme: &Tenant, path: &str, value: &str) -> Value {
    acme.put(path, json!({"value": value})).await.expect(200)
}

#[tokio::test]
async fn a_bucket_is_created_once() {
    let (_server, acme) = start().await;
    for (name, given, history, ttl) in [
        ("plain", json!({}), 1, 0),
        (
            "negative",
            json!({"history": -1, "ttl": -5, "maxValue": -1}),
            1,
            0,
        ),
        (
            "chosen",
            json!({"history": 64, "ttl": 3600, "maxValue": i64::MAX}),
            64,
            3600,
        ),
        ("health", json!({"bucket": "ignored"}), 1, 0),
    ] {
        let path = format!("/v1/kv/{name}");
        let expected = json!({"bucket": name, "history": history, "ttl": ttl, "values": 0});
        assert_eq!(acme.post(&path, given.clone()).await.expect(201), expected);
        acme.post(&path, given).await.expect(409);
        acme.post(&path, json!({"history": 5})).await.expect(409);
        assert_eq!(
            set(&acme, &format!("{path}/k"), "v").await,
            json!({"revision": 1})
        );
        acme.delete(&path).await.expect(204);
    }
    for (field, value) in [
        ("history", json!(65)),
        ("ttl", json!(i64::MAX)),
        ("ttl", json!("1h")),
    ] {
        assert_refused(acme.post(BUCKET, json!({field: value})).await, 400, field);
    }
}

#[tokio::test]
async fn of_concurrent_creates_one_wins() {
    let (_server, acme) = start().await;
    let creates = (0..6).map(|_| acme.post(BUCKET, json!({})));
    let replies = futures_util::future::join_all(creates).await;
    let mut statuses: Vec<_> = replies.iter().map(|reply| reply.status).collect();
    statuses.sort();
    assert_eq!(statuses, [201, 409, 409, 409, 409, 409]);
}

#[tokio::test]
async fn revisions_count_across_the_bucket_and_history_is_bounded() {
    let (_server, acme) = start_with_bucket(json!({"history": 3})).await;
    let history = format!("{KEY}/history");
    assert_refused(acme.get(KEY).await, 404, "key not found");
    assert_refused(acme.get(&history).await, 404, "key not found");
    set(&acme, KEY, "light").await;
    set(&acme, KEY, "dark").await;
    acme.delete("/v1/kv/settings/unwritten").await.expect(204);
    assert_eq!(set(&acme, KEY, "sepia").await, json!({"revision": 4}));

    let entry = acme.get(KEY).await.expect(200);
    assert_recent(&entry["created"]);
    assert_eq!(entry["created"].as_str().unwrap().len(), NEVER.len());
    let expected = json!({"key": "theme", "value": "sepia", "revision": 4, "operation": "put"});
    assert_eq!(
        entry,
        merged(expected, json!({"created": entry["created"]}))
    );

    acme.delete(KEY).await.expect(204);
    assert_refused(acme.get(KEY).await, 404, "key not found");
    let data = &acme.get(&history).await.expect(200)["data"];
    assert_eq!(column(data, "revision"), json!([2, 4, 5]));
    assert_eq!(column(data, "value"), json!(["dark", "sepia", ""]));
    assert_eq!(column(data, "operation"), json!(["put", "put", "del"]));
}

#[tokio::test]
async fn the_longest_history_comes_back_whole() {
    let (_server, acme) = start_with_bucket(json!({"history": 64})).await;
    for _ in 0..66 {
        set(&acme, KEY, "").await;
    }
    let data = &acme.get(&format!("{KEY}/history")).await.expect(200)["data"];
    assert_eq!(column(data, "revision"), Value::from_iter(3..=66));
}

#[tokio::test]
async fn values_come_back_exactly() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    let largest = "x".repeat(MAX_PAYLOAD);
    for value in [UNUSUAL_TEXT, &largest] {
        set(&acme, KEY, value).await;
        assert!(acme.get(KEY).await.expect(200)["value"] == value);
    }
    acme.put(KEY, json!({"value": largest + "x"}))
        .await
        .expect(413);
    assert_refused(acme.put(KEY, json!({"value": 7})).await, 400, "value");
    acme.send(Method::PUT, KEY, "").await.expect(200);
    assert_has(
        &acme.get(KEY).await.expect(200),
        json!({"value": "", "revision": 3}),
    );
}

#[tokio::test]
async fn max_value_is_exact_and_never_blocks_a_delete() {
    for limit in [1, MAX_PAYLOAD - 5] {
        let (_server, acme) = start_with_bucket(json!({"maxValue": limit})).await;
        set(&acme, KEY, &"x".repeat(limit)).await;
        let over = json!({"value": "x".repeat(limit + 1)});
        assert_refused(acme.put(KEY, over).await, 400, "maxValue");
        acme.delete(KEY).await.expect(204);
        acme.get(KEY).await.expect(404);
    }
}

#[tokio::test]
async fn revisions_expire() {
    let (_server, acme) = start_with_bucket(json!({"ttl": 1})).await;
    set(&acme, KEY, "brief").await;
    until("expiry", async || acme.get(KEY).await.status == 404).await;
    acme.get(&format!("{KEY}/history")).await.expect(404);
    assert_eq!(set(&acme, KEY, "again").await["revision"], 2);
}

#[tokio::test]
async fn keys_are_decoded_once_and_checked() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    let longest = "k".repeat(1024);
    for (written, key) in [
        ("a%2Fb.c-d_e%3D", "a/b.c-d_e="),
        ("history", "history"),
        (&longest, &longest),
    ] {
        let path = format!("{BUCKET}/{written}");
        acme.put(&path, json!({"value": "v", "key": "ignored"}))
            .await
            .expect(200);
        assert_eq!(acme.get(&path).await.expect(200)["key"], key);
    }
    for key in [
        "%2A",
        "%3E",
        "a.%3E",
        ".a",
        "a.",
        "a..b",
        "a%20b",
        "a%252Fb",
        "%C3%A9",
        &(longest + "k"),
    ] {
        for (method, tail) in routes::ON_A_KEY {
            let reply = acme
                .send(method, &format!("{BUCKET}/{key}{tail}"), "")
                .await;
            assert_refused(reply, 400, "key");
        }
    }
}

#[tokio::test]
async fn a_deleted_or_malformed_bucket_does_not_exist() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    set(&acme, KEY, "old").await;
    acme.delete(BUCKET).await.expect(204);
    let malformed = ["a~b", "a.b", "%2A", &"b".repeat(65)];
    for name in ["settings"].iter().chain(&malformed) {
        let bucket = format!("/v1/kv/{name}");
        assert_refused(acme.delete(&bucket).await, 404, "bucket not found");
        for (method, tail) in routes::ON_A_KEY {
            let reply = acme
                .send(method, &format!("{bucket}/theme{tail}"), "")
                .await;
            assert_refused(reply, 404, "bucket not found");
        }
    }
    for name in malformed {
        assert_refused(
            acme.post(&format!("/v1/kv/{name}"), json!({})).await,
            400,
            "bucket name",
        );
    }
    acme.post(BUCKET, json!({})).await.expect(201);
    acme.get(KEY).await.expect(404);
}

#[tokio::test]
async fn a_nats_client_sees_the_same_bucket() {
    let (server, acme) = start_with_bucket(json!({"history": 5})).await;
    let jetstream = async_nats::jetstream::new(server.nats().await);
    let bucket = jetstream
        .get_key_value(acme.physical_stream("settings"))
        .await
        .unwrap();
    set(&acme, KEY, "dark").await;
    let theme = async || bucket.get("theme").await.unwrap_or_default();
    assert_eq!(eventually("the value", theme).await, "dark");

    bucket.put("theme", (&b"\xffx"[..]).into()).await.unwrap();
    assert_eq!(acme.get(KEY).await.expect(200)["value"], "\u{fffd}x");
    bucket.purge("theme").await.unwrap();
    acme.get(KEY).await.expect(404);
    let data = &acme.get(&format!("{KEY}/history")).await.expect(200)["data"];
    assert_eq!(column(data, "operation"), json!(["purge"]));
}
