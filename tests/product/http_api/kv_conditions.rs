//! Compare-and-set on keys.

use futures_util::future::join_all;

use super::kv::{BUCKET, KEY, set, start_with_bucket};
use super::*;

async fn put_if(acme: &Tenant, value: &str, revision: impl Into<Value>) -> Reply {
    let body = json!({"value": value, "revision": revision.into()});
    acme.put(KEY, body).await
}

async fn with_header(acme: &Tenant, method: Method, name: &str, value: &str) -> Reply {
    let request = acme.0.request(method, KEY).header(name, value);
    Reply::of(request.json(&json!({"value": value}))).await
}

#[track_caller]
fn assert_mismatch(reply: Reply) {
    assert_eq!(reply.expect(412)["code"], "revision_mismatch");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn four_threads_that_each_add_25_reach_100() {
    let (server, acme) = start_with_bucket(json!({"maxValue": 3})).await;
    let sibling = server.sibling().await;
    let add_25 = |acme: Tenant| async move {
        let mut added = 0;
        while added < 25 {
            let entry = acme.get(KEY).await;
            let (count, revision) = match entry.status {
                404 => (0, json!(0)),
                _ => {
                    let mut entry = entry.expect(200);
                    let count: u32 = entry["value"].as_str().unwrap().parse().unwrap();
                    (count, entry["revision"].take())
                }
            };
            let reply = put_if(&acme, &(count + 1).to_string(), revision).await;
            match reply.status {
                200 => added += 1,
                _ => assert_mismatch(reply),
            }
        }
    };
    let threads = [&server, &sibling, &server, &sibling]
        .map(|instance| tokio::spawn(add_25(Tenant(acme.0.via(instance)))));
    for thread in threads {
        thread.await.unwrap();
    }
    let entry = acme.get(KEY).await.expect(200);
    assert_has(&entry, json!({"value": "100", "revision": 100}));
}

#[tokio::test]
async fn a_write_at_another_revision_changes_nothing() {
    let (mut server, acme) = start_with_bucket(json!({"history": 9})).await;
    assert_mismatch(put_if(&acme, "early", 1).await);
    assert_mismatch(acme.delete(&format!("{KEY}?revision=1")).await);
    acme.delete(&format!("{KEY}?revision=0")).await.expect(204);
    assert_eq!(put_if(&acme, "one", 0).await.expect(200)["revision"], 1);
    set(&acme, &format!("{BUCKET}/other"), "").await;
    assert_eq!(put_if(&acme, "two", 1).await.expect(200)["revision"], 3);

    server.kill().await;
    server.start_again().await;
    for stale in [0, 1, 2, 4, 1 << 63, u64::MAX] {
        assert_mismatch(put_if(&acme, "lost", stale).await);
        assert_mismatch(acme.delete(&format!("{KEY}?revision={stale}")).await);
    }
    acme.delete(&format!("{KEY}?revision=3")).await.expect(204);
    assert_mismatch(acme.delete(&format!("{KEY}?revision=3")).await);
    assert_mismatch(put_if(&acme, "lost", 3).await);
    put_if(&acme, "again", 0).await.expect(200);
    let history = acme.get(&format!("{KEY}/history")).await.expect(200);
    let values = column(&history["data"], "value");
    assert_eq!(values, json!(["one", "two", "", "again"]));
}

#[tokio::test]
async fn of_those_who_take_or_free_a_lock_one_wins() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    // First unwritten, and then deleted.
    for _ in 0..3 {
        let mut takers = join_all((0..6).map(|_| put_if(&acme, "mine", 0))).await;
        takers.sort_by_key(|reply| reply.status);
        let revision = takers.remove(0).expect(200)["revision"].take();
        takers.into_iter().for_each(assert_mismatch);

        let path = format!("{KEY}?revision={revision}");
        let mut freers = join_all((0..6).map(|_| acme.delete(&path))).await;
        freers.sort_by_key(|reply| reply.status);
        freers.remove(0).expect(204);
        freers.into_iter().for_each(assert_mismatch);
    }
}

#[tokio::test]
async fn an_expired_key_has_no_value() {
    let (_server, acme) = start_with_bucket(json!({"ttl": 1})).await;
    put_if(&acme, "brief", 0).await.expect(200);
    until("expiry", async || acme.get(KEY).await.status == 404).await;
    assert_mismatch(put_if(&acme, "late", 1).await);
    put_if(&acme, "again", 0).await.expect(200);
}

#[tokio::test]
async fn the_headers_mean_the_same() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    let put = async |name, value| with_header(&acme, Method::PUT, name, value).await;
    let delete = async |name, value| with_header(&acme, Method::DELETE, name, value).await;
    assert_mismatch(put("If-Match", "*").await);
    assert_eq!(put("If-None-Match", "*").await.headers["etag"], "\"1\"");
    assert_mismatch(put("If-None-Match", "*").await);
    assert_mismatch(delete("If-None-Match", "*").await);
    for tag in ["\"1\"", "W/\"2\"", "3", "*"] {
        put("If-Match", tag).await.expect(200);
    }
    assert_mismatch(put("If-Match", "\"4\"").await);
    assert_mismatch(delete("If-Match", "\"4\"").await);
    let entry = acme.get(KEY).await;
    assert_eq!(entry.headers["etag"], "\"5\"");
    assert_eq!(entry.headers["cache-control"], "no-store");
    delete("If-Match", "\"5\"").await.expect(204);
    assert_mismatch(delete("If-Match", "*").await);
    assert_mismatch(put("If-Match", "*").await);
}

#[tokio::test]
async fn a_condition_that_is_not_understood_refuses_the_write() {
    let (_server, acme) = start_with_bucket(json!({})).await;
    set(&acme, KEY, "kept").await;
    for revision in [json!(-1), json!(1.5), json!("1"), json!(1e30), json!([1])] {
        assert_refused(put_if(&acme, "lost", revision).await, 400, "revision");
    }
    for query in ["revision=", "revision=-1", "revision=x", "Revision=1"] {
        assert_refused(
            acme.delete(&format!("{KEY}?{query}")).await,
            400,
            "revision",
        );
    }
    let misspelt = json!({"value": "lost", "Revision": 9});
    assert_refused(acme.put(KEY, misspelt).await, 400, "revision");
    let in_query = format!("{KEY}?revision=9");
    assert_refused(
        acme.put(&in_query, json!({})).await,
        400,
        "in the JSON body",
    );
    let in_body = acme.send(Method::DELETE, KEY, r#"{"revision": 9}"#).await;
    assert_refused(in_body, 400, "in the query");
    for method in [Method::PUT, Method::DELETE] {
        for (name, value) in [
            ("If-Match", ""),
            ("If-Match", "\"abc\""),
            ("If-Match", "\"1\", \"2\""),
            ("If-None-Match", "\"1\""),
        ] {
            let reply = with_header(&acme, method.clone(), name, value).await;
            assert_refused(reply, 400, name);
        }
    }
    let both = acme.0.request(Method::PUT, KEY).header("If-Match", "\"1\"");
    let both = Reply::of(both.json(&json!({"value": "lost", "revision": 2}))).await;
    assert_refused(both, 400, "disagree");
    let entry = acme.get(KEY).await.expect(200);
    assert_has(&entry, json!({"value": "kept", "revision": 1}));

    for revision in [0, 1] {
        let absent = acme
            .put("/v1/kv/none/k", json!({"revision": revision}))
            .await;
        assert_refused(absent, 404, "bucket not found");
        let path = format!("/v1/kv/none/k?revision={revision}");
        assert_refused(acme.delete(&path).await, 404, "bucket not found");
    }
}

#[tokio::test]
async fn a_condition_does_not_count_towards_max_value() {
    for limit in [1, 1000] {
        let (server, acme) = start_with_bucket(json!({"maxValue": limit, "ttl": 900})).await;
        let (largest, over) = ("x".repeat(limit), "x".repeat(limit + 1));
        set(&acme, KEY, &largest).await;
        acme.delete(&format!("{KEY}?revision=1")).await.expect(204);
        put_if(&acme, &largest, 0).await.expect(200);
        let sibling = server.sibling().await;
        for acme in [Tenant(acme.0.via(&sibling)), acme] {
            assert_refused(put_if(&acme, &over, 3).await, 400, "maxValue");
            assert_refused(acme.put(KEY, json!({"value": over})).await, 400, "maxValue");
            let listed = acme.get("/v1/kv").await.expect(200);
            let settings = json!({"maxValue": limit, "ttl": 900, "history": 1});
            assert_has(&listed["buckets"][0], settings);
        }
    }
}
