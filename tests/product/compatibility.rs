//! Compatibility with the first release: its queue and trigger records, its key file, the tokens
//! and secrets that it handed out, and its metrics. The store's own format is tested in `store`.
//!
//! `tests/fixtures/make_data_directory.py` made the fixture, and shows what it holds. A lease lasts
//! at most 12 hours and a delay 30 days, so what is expected of those depends on the fixture's age.

use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::hmac;
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;
use crate::http_api::{assert_has, column};

/// The released items of `buslane_api` that another crate defines, which `scripts/semver` cannot
/// see under these paths. The test is that this compiles.
#[expect(unused_imports)]
mod released_paths {
    use buslane_api::identity::{
        Access, AuthError, Authenticator, IssuerConfig, IssuerError, Keyring, KeyringError, Prefix,
        Principal, Scope, TokenId, revoke,
    };
    use buslane_api::{Quota, Quotas};
}

const LEASE: Duration = Duration::from_secs(12 * 3600);
const LONG_DELAY: Duration = Duration::from_secs(30 * 86_400);
const FACTS: &str = include_str!("../fixtures/data-directory-1/facts.json");

fn fact(pointer: &str) -> Value {
    let facts: Value = serde_json::from_str(FACTS).unwrap();
    facts.pointer(pointer).unwrap().clone()
}

fn text(pointer: &str) -> String {
    fact(pointer).as_str().unwrap().to_owned()
}

fn has_elapsed(duration: Duration) -> bool {
    let made_at = Duration::from_secs(fact("/madeAt").as_u64().unwrap());
    UNIX_EPOCH.elapsed().unwrap() > made_at + duration
}

/// A server on a copy of the fixture, and a caller with a token that the release minted.
async fn start(args: &[&str]) -> (Server, Client) {
    let builder = Server::builder().embedded().args(args);
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/data-directory-1");
    let copy = builder
        .command()
        .get_current_dir()
        .unwrap()
        .join("buslane-data");
    fs::create_dir_all(copy.join("store")).unwrap();
    for file in ["signing-key.json", "store/000000000001.log"] {
        fs::copy(source.join(file), copy.join(file)).unwrap();
    }
    let server = builder.start().await;
    let tenant = server.anonymous().with_token(text("/tokens/full"));
    (server, tenant)
}

async fn call(tenant: &Client, operation: &str, body: Value) -> Value {
    let path = format!("/v1/queue/{operation}");
    tenant.post(&path, body).await.expect(200)
}

async fn group(tenant: &Client, name: &str) -> Value {
    let path = format!("/v1/queue/topic/jobs/group/{name}");
    tenant.get(&path).await.expect(200)
}

/// Asserts that exactly these payloads are ready, with these delivery counts, and acks them.
async fn assert_delivers(tenant: &Client, topic: &str, group: &str, expected: &[(Value, u64)]) {
    let mut delivered = Vec::new();
    loop {
        let wait = if delivered.len() < expected.len() {
            30_000
        } else {
            0
        };
        let body =
            json!({"topic": topic, "consumerGroup": group, "maxMessages": 10, "waitMs": wait});
        let messages = call(tenant, "consume", body).await["messages"].take();
        if messages == json!([]) {
            break;
        }
        for message in messages.as_array().unwrap() {
            let count = message["deliveryCount"].as_u64().unwrap();
            delivered.push((message["payload"].clone(), count));
            call(
                tenant,
                "ack",
                json!({"deliveryToken": message["deliveryToken"]}),
            )
            .await;
        }
    }
    delivered.sort_by_key(|(payload, _)| payload.to_string());
    assert_eq!(delivered, expected, "{topic}, {group}");
}

/// The first deliveries of the messages in `jobs`, from this one on.
fn undelivered(first: u64) -> Vec<(Value, u64)> {
    (first..5).map(|number| (json!(number), 1)).collect()
}

#[tokio::test]
async fn released_tokens_keep_their_rights_and_revocations() {
    let (server, tenant) = start(&[]).await;
    for (name, expected) in [
        ("full", [200, 200, 200]),
        ("oldKey", [200, 200, 200]),
        ("scoped", [200, 403, 403]),
        ("minted", [200, 403, 403]),
        ("revoked", [401, 401, 401]),
        ("mintedFromRevoked", [401, 401, 401]),
    ] {
        let caller = tenant.with_token(text(&format!("/tokens/{name}")));
        let message = json!({"topic": "jobs", "payload": 5});
        let statuses = [
            caller.get("/v1/queue/topic/jobs").await.status,
            caller.get("/v1/queue/topic/later").await.status,
            caller.post("/v1/queue/publish", message).await.status,
        ];
        assert_eq!(statuses, expected, "{name}");
    }
    let fresh = server.tenant_named("acme");
    fresh.get("/v1/queue/topic/jobs").await.expect(200);
}

#[tokio::test]
async fn forty_released_groups_keep_their_settings_and_positions() {
    let (mut server, tenant) = start(&[]).await;
    // A write by this release must leave the groups that it does not touch as they were.
    for name in ["g7", "new"] {
        let path = format!("/v1/queue/topic/jobs/group/{name}");
        let settings = json!({"deadLetterTopic": "failed"});
        tenant.put(&path, settings).await.expect(200);
    }
    tenant
        .delete("/v1/queue/topic/jobs/group/g39")
        .await
        .expect(204);
    server.restart().await;

    let topic = tenant.get("/v1/queue/topic/jobs").await.expect(200);
    assert_eq!(topic["retentionMs"], 36_500 * 86_400_000_u64);
    assert_eq!(topic["groups"].as_array().unwrap().len(), 40);
    assert_eq!(group(&tenant, "g7").await["deadLetterTopic"], "failed");
    tenant
        .get("/v1/queue/topic/jobs/group/g39")
        .await
        .expect(404);
    for number in 4..39 {
        let (name, acked) = (format!("g{number}"), 1 + number % 4);
        let expected = json!({"leaseMs": 43_200_000, "maxDeliveries": number, "backlog": 5 - acked, "inFlight": 0});
        assert_has(&group(&tenant, &name).await, expected);
        assert_delivers(&tenant, "jobs", &name, &undelivered(acked)).await;
    }
    assert_delivers(&tenant, "jobs", "new", &undelivered(0)).await;
}

#[tokio::test]
async fn released_leases_nacks_and_delays_run_on() {
    let (_server, tenant) = start(&[]).await;
    let mut returned = Vec::new();
    if has_elapsed(LONG_DELAY) {
        returned.extend([(json!(1), 2), (json!(2), 2)]);
    }
    // A token that this release could not verify would be a 404.
    let delivery = json!({"deliveryToken": fact("/deliveryToken")});
    let ack = tenant.post("/v1/queue/ack", delivery).await;
    if has_elapsed(LEASE) {
        ack.expect(410);
        returned.push((json!(4), 2));
    } else {
        ack.expect(200);
    }
    assert_delivers(&tenant, "jobs", "g0", &returned).await;
    let waiting = if has_elapsed(LONG_DELAY) { 0 } else { 2 };
    assert_has(
        &group(&tenant, "g0").await,
        json!({"backlog": waiting, "inFlight": 0}),
    );

    let mut retried = undelivered(0);
    retried[0].1 = 2;
    assert_delivers(&tenant, "jobs", "g2", &retried).await;

    let mut due = vec![(json!("in a month"), 1), (json!("while stopped"), 1)];
    if !has_elapsed(LONG_DELAY) {
        due.remove(0);
    }
    assert_delivers(&tenant, "later", "default", &due).await;
    until("the delayed count to settle", async || {
        tenant.get("/v1/queue/topic/later").await.expect(200)["delayed"] == 2 - due.len()
    })
    .await;
}

#[tokio::test]
async fn released_dead_letters_are_read_and_redriven() {
    let (_server, tenant) = start(&[]).await;
    let letters = tenant.get("/v1/queue/topic/jobs.dlq/message").await;
    let letters = letters.expect(200)["messages"].take();
    // The release had redriven an earlier one, which retention removes after a week.
    let [.., poison, exhausted] = &letters.as_array().unwrap()[..] else {
        panic!("{letters}");
    };
    assert_has(poison, json!({"payload": 3, "headers": {"n": "3"}}));
    let origins = column(&json!([poison, exhausted]), "deadLetter");
    assert_eq!(
        column(&origins, "reason"),
        json!(["poison", "max_deliveries"])
    );
    assert_eq!(column(&origins, "consumerGroup"), json!(["g0", "g1"]));

    let redriven = call(&tenant, "redrive", json!({"topic": "jobs.dlq"})).await;
    assert_eq!(redriven, json!({"moved": 2, "remaining": 0}));
    for name in ["g1", "g3"] {
        assert_delivers(&tenant, "jobs", name, &undelivered(0)).await;
    }
}

#[tokio::test]
async fn a_released_dead_letter_is_found_and_chosen_by_its_id() {
    let (_server, tenant) = start(&[]).await;
    let letters = tenant
        .get("/v1/queue/topic/jobs.dlq/message?contains=poison")
        .await;
    let id = letters.expect(200)["messages"][0]["messageId"].take();
    let path = format!("/v1/queue/topic/jobs.dlq/message/{}", id.as_str().unwrap());
    assert_eq!(
        tenant.get(&path).await.expect(200)["groups"]["default"]["state"],
        "waiting"
    );
    let one = json!({"topic": "jobs.dlq", "messageIds": [id]});
    assert_eq!(
        call(&tenant, "redrive", one).await,
        json!({"moved": 1, "remaining": 1})
    );
}

#[tokio::test]
async fn released_triggers_call_their_target_with_their_headers_and_secrets() {
    // The address is part of the stored target. Another run of this test may hold it for a while.
    let bind = async || TcpListener::bind(text("/webhook")).await.ok();
    let listener = eventually("the webhook's port to be free", bind).await;
    let (sender, mut calls) = mpsc::unbounded_channel();
    let record =
        async move |headers: HeaderMap, body: String| sender.send((headers, body)).unwrap();
    let serving = axum::serve(
        listener,
        axum::Router::new().route("/run", axum::routing::post(record)),
    );
    let _serving = AbortOnDropHandle::new(tokio::spawn(serving.into_future()));
    let mut assert_called = async |trigger: &str, payload: &str| {
        let (headers, body) = within("a call", calls.recv()).await.unwrap();
        let header = |name: &str| headers[name].to_str().unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(&body).unwrap()["payload"],
            payload
        );
        assert_eq!(header("x-key"), "sealed");
        let secret = text(&format!("/secrets/{trigger}"));
        let key = BASE64_STANDARD.decode(&secret["whsec_".len()..]).unwrap();
        let signed = format!(
            "{}.{}.{body}",
            header("webhook-id"),
            header("webhook-timestamp")
        );
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
        assert_eq!(
            header("webhook-signature"),
            format!("v1,{}", BASE64_STANDARD.encode(tag))
        );
    };

    let (_server, tenant) = start(&["--allow-target", "127.0.0.1"]).await;
    // Before any trigger route is called, so that the server must find the trigger by itself.
    call(
        &tenant,
        "publish",
        json!({"topic": "events", "payload": "new"}),
    )
    .await;
    assert_called("active", "new").await;

    let triggers = tenant.get("/v1/queue/trigger").await.expect(200)["triggers"].take();
    assert_eq!(column(&triggers, "state"), json!(["active", "paused"]));
    assert_eq!(column(&triggers, "concurrency"), json!([3, 8]));
    let resume = json!({"paused": false});
    tenant
        .put("/v1/queue/trigger/paused", resume)
        .await
        .expect(200);
    assert_called("paused", "held").await;
}

#[tokio::test]
async fn released_metrics_keep_their_names_and_types() {
    let page = Server::embedded().await.ops_get("/metrics").await;
    let content_type = "text/plain; version=0.0.4; charset=utf-8";
    assert_eq!(page.headers["content-type"], content_type);
    let counters = "http_requests_total quota_refusals_total queue_dead_letters_total \
        stored_messages_total stored_bytes_total deliveries_total damaged_messages_total";
    let gauges = "build_info ready http_parked_requests queue_backlog_messages \
        queue_unsettled_messages broker_connections streams consumers messages disk_used_bytes \
        disk_free_bytes memory_stream_bytes";
    let histograms = "http_request_duration_seconds sync_duration_seconds";
    for (kind, names) in [
        ("counter", counters),
        ("gauge", gauges),
        ("histogram", histograms),
    ] {
        for name in names.split_whitespace() {
            let line = format!("# TYPE buslane_{name} {kind}\n");
            assert!(page.text.contains(&line), "{line}");
        }
    }
    // A bound is a label, so `1.0` would be another series than `1`.
    for bound in ["0.0001", "0.0025", "1", "+Inf"] {
        let series = format!("buslane_sync_duration_seconds_bucket{{le=\"{bound}\"}} ");
        assert!(page.text.contains(&series), "{series}");
    }
}
