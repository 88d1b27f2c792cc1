//! Following one message: request ids, trace context, and spans at a collector.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message as _;

use super::*;

const TRACE: &str = "0123456789abcdef0123456789abcdef";
const CALLER: &str = "00000000000000aa";
const PAYLOAD: &str = "nobody-elses-business";

async fn publish_traced(owner: &Owner) -> Reply {
    let request = (owner.request(Method::POST, "/v1/queue/publish"))
        .header("traceparent", format!("00-{TRACE}-{CALLER}-01"))
        .header("tracestate", "vendor=1");
    Reply::of(request.json(&json!({"topic": "jobs", "payload": PAYLOAD}))).await
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn one_trace_runs_from_a_publish_to_a_webhook() {
    let (collector, target) = (Target::accepting(), Target::accepting());
    let server = allowing_loopback()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
        .env("OTEL_BSP_SCHEDULE_DELAY", "20")
        .env("no_proxy", "*");
    let server = server.start().await;
    let owner = Owner(server.tenant());
    owner.trigger(target.webhook(), json!({})).await;
    publish_traced(&owner).await.expect(200);
    let call = target.await_calls(1).await.remove(0);

    let spans = eventually("both spans", async || {
        let exports = collector.calls().into_iter();
        let spans = exports
            .flat_map(|call| {
                ExportTraceServiceRequest::decode(call.body)
                    .unwrap()
                    .resource_spans
            })
            .flat_map(|resource| resource.scope_spans)
            .flat_map(|scope| scope.spans)
            .filter(|span| hex(&span.trace_id) == TRACE);
        Some(Vec::from_iter(spans)).filter(|spans| spans.len() == 2)
    });
    let spans = spans.await;
    let beneath = |parent: &str| {
        spans
            .iter()
            .find(|span| hex(&span.parent_span_id) == parent)
            .unwrap()
    };
    let request = beneath(CALLER);
    let calling = beneath(&hex(&request.span_id));
    assert_eq!(request.name, "POST /v1/queue/publish");
    assert_eq!(
        call.header("traceparent"),
        format!("00-{TRACE}-{}-01", hex(&calling.span_id))
    );
    assert_eq!(call.header("tracestate"), "vendor=1");
    for export in collector.calls() {
        assert!(export.route.ends_with("/v1/traces"), "{}", export.route);
        let text = String::from_utf8_lossy(&export.body);
        assert!(!text.contains(PAYLOAD) && !text.contains(&owner.token));
    }
}

#[tokio::test]
async fn without_a_collector_the_context_is_passed_on_as_it_came_and_the_log_names_the_request() {
    let server = allowing_loopback()
        .args(["--log-level", "debug"])
        .start()
        .await;
    let (owner, target) = (Owner(server.tenant()), Target::accepting());
    owner.trigger(target.webhook(), json!({})).await;
    let published = publish_traced(&owner).await;
    let parent = format!("00-{TRACE}-{CALLER}-01");
    assert_eq!(target.await_calls(1).await[0].header("traceparent"), parent);
    let consumed = owner.settle("consume", json!({"topic": "jobs"})).await;
    assert_eq!(consumed.json["messages"][0]["traceparent"], parent);
    assert_eq!(consumed.json["messages"][0]["headers"], json!({}));

    let id = |reply: &Reply| reply.headers["x-request-id"].to_str().unwrap().to_owned();
    assert_ne!(id(&published), id(&consumed));
    for reply in [&published, &consumed] {
        let words = [
            &id(reply),
            "jobs",
            published.json["messageId"].as_str().unwrap(),
        ];
        let names_all = |line: &str| words.iter().all(|word| line.contains(word));
        assert!(server.log().lines().any(names_all), "{}", server.log());
    }
    for reply in [
        server.anonymous().get("/v1/usage").await,
        owner.get("/nowhere").await,
        server.ops_get("/readyz").await,
        server.ops_get("/v1/operator/orgs").await,
    ] {
        assert_eq!(id(&reply).len(), 20);
    }
    for (given, is_kept) in [
        ("from-a.proxy_1", true),
        ("two words", false),
        (&"x".repeat(65), false),
    ] {
        let request = owner
            .request(Method::GET, "/v1/token")
            .header("x-request-id", given);
        assert_eq!(id(&Reply::of(request).await) == given, is_kept);
    }
}
