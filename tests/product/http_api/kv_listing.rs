//! Listing buckets and keys.

use super::kv::{BUCKET, KEY, set, start_with_bucket};
use super::*;

async fn page(acme: &Tenant, query: &str) -> Value {
    acme.get(&format!("{BUCKET}?{query}")).await.expect(200)
}

async fn all_keys(acme: &Tenant, query: &str) -> Vec<String> {
    let (mut keys, mut next) = (Vec::new(), Some(String::new()));
    while let Some(after) = next {
        let mut page = page(acme, &format!("{query}&after={after}")).await;
        keys.extend(serde_json::from_value::<Vec<String>>(page["keys"].take()).unwrap());
        next = page["next"].as_str().map(str::to_owned);
    }
    keys
}

/// Writes on the broker port, which is faster. An `operation` of `DEL` makes markers.
async fn write_all(server: &Server, acme: &Tenant, keys: &[String], operation: &str) {
    let jetstream = async_nats::jetstream::new(server.nats().await);
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("KV-Operation", operation);
    for batch in keys.chunks(500) {
        let mut receipts = Vec::new();
        for key in batch {
            let subject = format!("$KV.{}.{key}", acme.physical_stream("settings"));
            let sent = jetstream.publish_with_headers(subject, headers.clone(), "".into());
            receipts.push(sent.await.unwrap());
        }
        for receipt in receipts {
            receipt.await.unwrap();
        }
    }
}

#[tokio::test]
async fn buckets_are_listed_by_name_with_their_settings() {
    let (_server, acme) = start().await;
    // Physically `a-b` is `a~b`, which would sort last.
    let sorted = ["-", "B", "a-b", "a_b", "ab"];
    for name in sorted.iter().rev() {
        let settings = json!({"history": 3, "ttl": 600, "maxValue": 20});
        let settings = if *name == "a-b" { settings } else { json!({}) };
        acme.post(&format!("/v1/kv/{name}"), settings)
            .await
            .expect(201);
    }
    set(&acme, "/v1/kv/a-b/k", "one").await;
    set(&acme, "/v1/kv/a-b/k", "two").await;

    let all = acme.get("/v1/kv").await.expect(200);
    assert_eq!(column(&all["buckets"], "bucket"), json!(sorted));
    let empty =
        json!({"bucket": "-", "history": 1, "ttl": 0, "maxValue": 0, "values": 0, "bytes": 0});
    assert_eq!(all["buckets"][0], empty);
    let one = acme.get("/v1/kv?offset=2&limit=1").await.expect(200);
    assert_eq!(one, json!({"buckets": [all["buckets"][2]], "total": 5}));
    let chosen = json!({"history": 3, "ttl": 600, "maxValue": 20, "values": 2});
    assert_has(&one["buckets"][0], chosen);
    assert!(one["buckets"][0]["bytes"].as_u64() > Some(6));

    let narrow = json!({"scopes": ["read"], "prefix": "a-"});
    let minted = acme.post("/v1/token", narrow).await.expect(200);
    let customer = Tenant(acme.0.with_token(minted["token"].as_str().unwrap()));
    let own = customer.get("/v1/kv").await.expect(200);
    assert_eq!(own, json!({"buckets": one["buckets"], "total": 1}));
}

#[tokio::test]
async fn keys_that_have_a_value_are_listed_in_order() {
    let (mut server, acme) = start_with_bucket(json!({"history": 2})).await;
    assert_eq!(page(&acme, "").await, json!({"keys": []}));
    for key in ["b", "a.c", "a%2Fz", "gone", "a", "a.b", "B", "ab", "back"] {
        set(&acme, &format!("{BUCKET}/{key}"), "").await;
    }
    for key in ["gone", "back", "unwritten"] {
        acme.delete(&format!("{BUCKET}/{key}")).await.expect(204);
    }
    set(&acme, &format!("{BUCKET}/back"), &"x".repeat(300_000)).await;

    let sorted = ["B", "a", "a.b", "a.c", "a/z", "ab", "b", "back"];
    for (query, expected) in [
        ("", json!({"keys": sorted})),
        ("limit=8", json!({"keys": sorted})),
        ("limit=2", json!({"keys": ["B", "a"], "next": "a"})),
        (
            "limit=2&after=a",
            json!({"keys": ["a.b", "a.c"], "next": "a.c"}),
        ),
        ("after=aa", json!({"keys": ["ab", "b", "back"]})),
        ("after=back", json!({"keys": []})),
        ("prefix=a", json!({"keys": sorted[1..6]})),
        ("prefix=a.", json!({"keys": ["a.b", "a.c"]})),
        ("prefix=a.b", json!({"keys": ["a.b"]})),
        ("prefix=a%2F", json!({"keys": ["a/z"]})),
        ("prefix=b&after=a", json!({"keys": ["b", "back"]})),
        ("prefix=a&after=b", json!({"keys": []})),
        ("prefix=g", json!({"keys": []})),
    ] {
        assert_eq!(page(&acme, query).await, expected, "{query}");
    }
    server.kill().await;
    server.start_again().await;
    assert_eq!(all_keys(&acme, "limit=1").await, sorted);
}

#[tokio::test]
async fn a_large_bucket_is_listed_whole_and_a_listing_sees_every_earlier_write() {
    let (server, acme) = start_with_bucket(json!({})).await;
    let key = |number: usize| format!("k.{number:05}");
    let scattered = Vec::from_iter((0..20_000).map(|number| key(number * 7 % 20_000)));
    write_all(&server, &acme, &scattered, "PUT").await;
    let sorted = Vec::from_iter((0..20_000).map(key));
    assert!(all_keys(&acme, "limit=1000").await == sorted);
    assert_eq!(page(&acme, "").await["keys"], json!(sorted[..100]));

    // More deleted keys in a row than one page passes over.
    write_all(&server, &acme, &sorted[1..19_999], "DEL").await;
    set(&acme, &format!("{BUCKET}/k.5"), "").await;
    let sibling = server.sibling().await;
    for acme in [&acme, &Tenant(acme.0.via(&sibling))] {
        assert_eq!(all_keys(acme, "").await, ["k.00000", "k.19999", "k.5"]);
        assert_eq!(all_keys(acme, "prefix=k.1").await, ["k.19999"]);
    }

    acme.delete(BUCKET).await.expect(204);
    acme.post(BUCKET, json!({})).await.expect(201);
    write_all(&server, &acme, &sorted[5000..6000], "PUT").await;
    assert!(all_keys(&acme, "limit=1000").await == sorted[5000..6000]);
}

#[tokio::test]
async fn a_key_that_is_being_rewritten_is_always_listed() {
    let (server, acme) = start_with_bucket(json!({})).await;
    let others = Vec::from_iter((0..2000).map(|number| format!("k{number}")));
    write_all(&server, &acme, &others, "PUT").await;
    set(&acme, KEY, "").await;
    let rewriting = async {
        for _ in 0..20_000 {
            set(&acme, KEY, "").await;
        }
    };
    let listing = async {
        for _ in 0..20 {
            assert_eq!(all_keys(&acme, "prefix=t").await, ["theme"]);
        }
    };
    tokio::select! {
        () = rewriting => {}
        () = listing => {}
    }
}

#[tokio::test]
async fn expired_and_purged_keys_are_not_listed() {
    let (server, acme) = start_with_bucket(json!({"ttl": 2})).await;
    let keys = Vec::from_iter((0..600).map(|number| format!("k{number}")));
    write_all(&server, &acme, &keys, "PUT").await;
    until("expiry", async || all_keys(&acme, "").await.is_empty()).await;
    set(&acme, KEY, "").await;
    write_all(&server, &acme, &["theme".to_owned()], "PURGE").await;
    assert_eq!(page(&acme, "").await, json!({"keys": []}));
}

#[tokio::test]
async fn a_bad_listing_is_refused_with_its_cause() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    let longest = "k".repeat(1024);
    page(&acme, &format!("prefix={longest}&after={longest}")).await;
    for (query, cause) in [
        ("prefix=a.*", "prefix"),
        ("prefix=%3E", "prefix"),
        ("prefix=a..", "prefix"),
        ("prefix=a%20b", "prefix"),
        (&format!("prefix={longest}k"), "prefix"),
        (&format!("after={longest}k"), "after"),
        ("Prefix=a", "write prefix"),
    ] {
        assert_refused(acme.get(&format!("{BUCKET}?{query}")).await, 400, cause);
    }
    for name in ["none", "a.b", "%2A"] {
        let reply = acme.get(&format!("/v1/kv/{name}")).await;
        assert_refused(reply, 404, "bucket not found");
    }
}

#[tokio::test]
async fn the_bucket_called_health_is_listed_only_with_a_query() {
    let (server, acme) = start().await;
    let nobody = Tenant(server.anonymous());
    acme.post("/v1/kv/health", json!({})).await.expect(201);
    set(&acme, "/v1/kv/health/k", "").await;
    for probe in ["/v1/kv/health", "/v1/kv/health?nocache=1"] {
        for caller in [&acme, &nobody] {
            assert_eq!(caller.get(probe).await.expect(200)["status"], "ok");
        }
    }
    for listing in ["/v1/kv/health?limit=5", "/v1/kv/health?prefix="] {
        assert_eq!(acme.get(listing).await.expect(200), json!({"keys": ["k"]}));
        nobody.get(listing).await.expect(401);
    }
}
