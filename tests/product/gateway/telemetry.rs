//! Metrics and logs.

use std::collections::BTreeMap;

use super::*;

pub(super) async fn scrape(server: &Server) -> BTreeMap<String, f64> {
    let page = server.ops_get("/metrics").await;
    assert!(
        page.headers["content-type"]
            .to_str()
            .unwrap()
            .starts_with("text/plain")
    );
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (
            series.strip_prefix("buslane_").unwrap().to_owned(),
            value.parse().unwrap(),
        )
    };
    page.text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(sample)
        .collect()
}

#[tokio::test]
async fn metrics_count_what_happened_under_labels_that_no_tenant_chooses() {
    let server = Server::builder()
        .embedded()
        .config("[quotas]\nbuckets = 0")
        .start()
        .await;
    let tenant = server.tenant();
    for _ in 0..3 {
        publish(&tenant, SECRET, SECRET).await.expect(200);
    }
    let delivery = json!({"deliveryToken": lease(&tenant, SECRET).await});
    tenant
        .post("/v1/queue/dead-letter", delivery)
        .await
        .expect(200);
    lease(&tenant, SECRET).await;
    tenant
        .post(&format!("/v1/kv/{SECRET}"), json!({}))
        .await
        .expect(429);
    Reply::of(tenant.request(SECRET.parse().unwrap(), &format!("/{SECRET}")))
        .await
        .expect(404);
    tenant.get("/metrics").await.expect(404);

    let metrics = scrape(&server).await;
    let route = r#"route="/v1/queue/publish",method="POST""#;
    for (series, expected) in [
        (
            &*format!(r#"http_requests_total{{{route},status="200"}}"#),
            3,
        ),
        (
            &format!(r#"http_request_duration_seconds_bucket{{{route},le="+Inf"}}"#),
            3,
        ),
        (
            r#"http_requests_total{route="unknown",method="other",status="404"}"#,
            1,
        ),
        (r#"quota_refusals_total{quota="buckets"}"#, 1),
        ("queue_dead_letters_total", 1),
        // One in the topic, and one in its dead-letter topic.
        ("queue_backlog_messages", 2),
        ("queue_unsettled_messages", 1),
        ("http_parked_requests", 0),
        ("ready", 1),
    ] {
        assert_eq!(metrics.get(series), Some(&f64::from(expected)), "{series}");
    }
    for series in [
        "sync_duration_seconds_count",
        "disk_used_bytes",
        "disk_free_bytes",
    ] {
        assert!(metrics[series] > 0.0, "{series}");
    }
    assert!(
        !metrics
            .keys()
            .any(|series| series.contains(SECRET) || series.contains(&tenant.org))
    );
}

#[tokio::test]
async fn a_warning_names_its_request_at_the_default_level() {
    let args = [
        "--log-format",
        "json",
        "--log-level",
        "info",
        "--max-memory",
        "1MiB",
    ];
    let mut server = Server::builder().embedded().args(args).start().await;
    let tenant = server.tenant();
    let settings = json!({"storage": "memory"});
    tenant
        .put("/v1/queue/topic/jobs", settings)
        .await
        .expect(200);
    let body = json!({"topic": "jobs", "payload": "-".repeat(2 << 20)});
    let reply = tenant.post("/v1/queue/publish", body).await;
    let id = reply.headers["x-request-id"].to_str().unwrap().to_owned();
    reply.expect(503);
    server.terminate().await;

    let span = json!({"name": "request", "id": id, "method": "POST", "route": "/v1/queue/publish", "org": tenant.org});
    let log = server.log();
    let mut lines = log
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert!(
        lines.any(|line| line["level"] == "WARN" && line["span"] == span),
        "{log}"
    );
}

#[tokio::test]
async fn json_logs_carry_the_span_and_neither_tokens_nor_payloads() {
    let args = ["--log-format", "json", "--log-level", "trace"];
    let (mut server, target) = (with_triggers().args(args).start().await, Target::new());
    let tenant = server.tenant();
    let delivery = populate(&tenant, &target).await;
    let child = narrowed(&tenant, json!({})).await;
    let put = tenant.put("/v1/kv/app/app", json!({"value": SECRET})).await;
    let id = put.headers["x-request-id"].to_str().unwrap();
    let forged = tenant.with_token(format!("{}x", tenant.token));
    publish(&forged, "app", SECRET).await.expect(401);
    tenant
        .post(
            "/v1/queue/publish",
            json!({"topic": "app", "delayMs": SECRET}),
        )
        .await
        .expect(400);
    server.terminate().await;

    let log = server.log();
    for secret in [
        SECRET,
        &tenant.token,
        &child.token,
        delivery.as_str().unwrap(),
    ] {
        assert!(!log.contains(secret), "{secret}");
    }
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let span = json!({"name": "request", "id": id, "method": "PUT", "route": "/v1/kv/{bucket}/{key}", "org": tenant.org});
    let is_answer = |line: &&Value| line["span"] == span && line["message"] == "answered";
    let line = lines.iter().find(is_answer).unwrap();
    assert_eq!(
        (&line["status"], &line["level"]),
        (&json!(200), &json!("DEBUG"))
    );
    assert!(line["timestamp"].is_string());
}
